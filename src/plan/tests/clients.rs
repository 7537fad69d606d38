//! Plans for every small cluster with every list that a client could have, and again from every state that a run passes
//! through.

use std::collections::HashSet;

use super::model::invariants::place_of;
use super::model::run::run;
use super::model::start_states::Sweep;
use super::model::{Command, Listing, Machine, MemberKind, Model, Verdict, require};
use super::*;
use crate::model::ClientFacts;
use crate::model::clients::Program;
use crate::spec::{ClientSpec, OperationFilter};

/// One client shares a member's host, and the other has a host of its own.
const CLIENT_HOSTS: [&str; 2] = ["h2", "app"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Choice {
    All,
    SkipClients,
    OnlyClients,
}

/// A client's list as written in its file, and as loaded by its process. Both hold indexes of machines.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Client {
    written: Vec<usize>,
    loaded: Vec<usize>,
    is_marked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    model: Model,
    clients: [Client; 2],
    choice: Choice,
}

pub fn url(at: usize) -> String {
    format!("http://{}:2379", ip(at + 1))
}

pub fn add_client(spec: &mut ClusterSpec, observation: &mut Observation, host: &str, program: Program) {
    let mut facts = ClientFacts { programs: vec![program], ..ClientFacts::default() };
    facts.host.basic_facts.system.boot = host.into();
    spec.clients.insert(host.into(), ClientSpec::default());
    observation.clients.insert(host.into(), Observed::Known(facts));
}

impl State {
    fn plan(&self) -> Result<Plan, Vec<Blocker>> {
        let mut spec = self.model.spec();
        spec.run_options.left_out = match self.choice {
            Choice::All => BTreeSet::new(),
            Choice::SkipClients => OperationFilter::left_out(&[], &[OperationFilter::Clients]),
            Choice::OnlyClients => OperationFilter::left_out(&[OperationFilter::Clients], &[]),
        };
        let mut observation = self.model.observation(&spec);
        for (host, client) in CLIENT_HOSTS.into_iter().zip(&self.clients) {
            let (entries, unfinished) =
                (client.written.iter().copied().map(url).collect(), client.is_marked.then(String::new));
            add_client(
                &mut spec,
                &mut observation,
                host,
                Program { entries, unfinished, is_running: true, ..Program::default() },
            );
        }
        plan(&spec, &observation)
    }

    fn healthy_among(&self, list: impl IntoIterator<Item = usize>) -> usize {
        list.into_iter().filter(|at| self.model.is_healthy(&self.model.machines[*at])).count()
    }

    fn voters(&self) -> Vec<usize> {
        (0..self.model.machines.len()).filter(|at| self.model.machines[*at].member_kind == MemberKind::Voter).collect()
    }

    fn fewest(&self) -> usize {
        self.model.count(Machine::is_wanted).min(2)
    }

    fn lacks_a_member(&self) -> bool {
        self.model.any(|machine| machine.is_wanted() && !machine.is_up_as_voter())
    }

    fn is_held(&self, list: impl IntoIterator<Item = usize>) -> bool {
        self.healthy_among(list) < self.fewest() || self.model.command != Command::Plain && self.lacks_a_member()
    }

    fn repoint(&mut self, operation: &ClientUpdate, passed: &mut Vec<Self>) -> Verdict {
        let index = CLIENT_HOSTS.iter().position(|host| *host == operation.config.host).unwrap();
        let list: Vec<usize> =
            operation.endpoints.iter().map(|entry| (0..9).find(|at| url(*at) == *entry).unwrap()).collect();
        require(self.choice != Choice::SkipClients, "a skipped client is left alone")?;
        require(
            operation.changes_list == (list != self.clients[index].written),
            "the plan says whether the list changes",
        )?;
        require(operation.changes_list || self.clients[index].is_marked, "no client restarts for nothing")?;
        if operation.changes_list {
            require(list.iter().all(|at| self.voters().contains(at)), "only voters are listed")?;
            require(self.healthy_among(list.clone()) >= self.fewest(), "a new list names two healthy members")?;
            let stays = |at: &usize| self.model.machines[*at].listing == Listing::Wanted;
            require(
                self.voters().into_iter().filter(stays).all(|at| list.contains(&at)),
                "one that is down stays listed",
            )?;
            let has_own = index == 0 && list.contains(&1) && self.healthy_among([1]) == 1;
            require(!has_own || list[0] == 1, "its own member comes first")?;
            let is_stranded = self.healthy_among(self.clients[index].written.iter().copied().filter(stays)) == 0;
            require(!self.is_held(list.clone()) || is_stranded, "after a recovery it waits for every wanted member")?;
        }
        self.clients[index] = Client { written: list.clone(), is_marked: true, ..self.clients[index].clone() };
        passed.push(self.clone());
        self.clients[index] = Client { written: list.clone(), loaded: list, is_marked: false };
        Ok(())
    }

    fn judge_removal(&self, leaving_member: usize) -> Verdict {
        let others = |list: &[usize]| list.iter().copied().filter(|at| *at != leaving_member).collect::<Vec<_>>();
        let may_stay_listed = self.choice == Choice::SkipClients || self.is_held(others(&self.voters()));
        for client in self.clients.iter().filter(|client| client.loaded.contains(&leaving_member)) {
            require(self.healthy_among(others(&client.loaded)) > 0, "no client loses its last healthy endpoint")?;
            require(may_stay_listed, "a healthy member is dropped before it is removed")?;
        }
        Ok(())
    }

    fn judge_end(&self, plan: &Plan) -> Verdict {
        for (host, client) in CLIENT_HOSTS.into_iter().zip(&self.clients) {
            let is_current = client.loaded.iter().collect::<BTreeSet<_>>() == self.voters().iter().collect();
            let is_named = plan.held_clients.iter().any(|held| held.host == host);
            let awaits = |at: &usize| self.model.machines[*at].is_wanted() && !self.voters().contains(at);
            let has_cause =
                self.choice == Choice::SkipClients || self.is_held(self.voters()) || client.written.iter().any(awaits);
            require(is_current && !client.is_marked || is_named, "a client is current, or the plan says why not")?;
            require(!is_named || has_cause, "a client is held only for a cause")?;
        }
        Ok(())
    }

    /// Returns false if the run was refused.
    fn run(mut self, passed: &mut Vec<Self>) -> Verdict<bool> {
        let may_repeat = self.model.any(|machine| machine.listing == Listing::Replaced && machine.is_member());
        let mut repointed = BTreeSet::new();
        for _part in 0..3 {
            let plan = match self.plan() {
                Ok(plan) => plan,
                Err(blockers) => {
                    require(
                        blockers.iter().all(|blocker| blocker.explain().remedy.is_some()),
                        "a refusal has a remedy",
                    )?;
                    let is_urgent = self
                        .model
                        .plan()
                        .is_ok_and(|plan| plan.has(OperationKind::Start) || plan.has(OperationKind::Recover));
                    return require(!is_urgent, "no client holds up a repair").map(|()| false);
                }
            };
            let planned = self.model.clone();
            for operation in &plan.operations {
                if let Operation::Repoint(operation) = operation {
                    require(repointed.insert(operation.config.host.clone()) || may_repeat, "one restart is enough")?;
                    self.repoint(operation, passed)?;
                } else {
                    require(self.choice != Choice::OnlyClients, "no member is touched")?;
                    let at = place_of(operation);
                    if matches!(operation, Operation::Remove(_)) && self.healthy_among([at]) == 1 {
                        self.judge_removal(at)?;
                    }
                    self.model = self.model.carry_out(operation, &planned)?.pop().unwrap();
                    if matches!(operation, Operation::Join(_)) {
                        self.model.machines[at].listing = Listing::Wanted;
                    }
                }
                passed.push(self.clone());
            }
            if plan.predicted.is_none() {
                return self.judge_end(&plan).map(|()| true);
            }
        }
        Err("a run ends".into())
    }
}

/// Whether the test covers `model`: up to three hosts in any condition, or four that are healthy or blank.
fn is_tried(model: &Model) -> bool {
    let is_plain = |machine: &Machine| machine.is_up_as_voter() || !machine.is_member();
    model.machines.len() <= 3
        || model.has_learners && model.command == Command::Plain && model.machines.iter().all(is_plain)
}

#[test]
fn clients_stay_served_whatever_they_list() {
    let mut pending = Vec::new();
    for model in Sweep::clients().starts(4).into_iter().filter(is_tried) {
        let choices = [Choice::All, Choice::SkipClients, Choice::OnlyClients];
        for choice in choices.into_iter().filter(|choice| model.command == Command::Plain || *choice == Choice::All) {
            for bits in 1..1_u32 << model.machines.len() {
                let list: Vec<usize> = (0..model.machines.len()).filter(|at| bits >> at & 1 == 1).collect();
                let client = Client { written: list.clone(), loaded: list, is_marked: false };
                pending.push(State { model: model.clone(), clients: [client.clone(), client], choice });
            }
        }
    }
    let (starts, mut finished) = (pending.len(), 0);
    let (mut seen, mut faults) = (pending.iter().cloned().collect::<HashSet<_>>(), BTreeMap::new());
    while let Some(state) = pending.pop() {
        let mut passed = Vec::new();
        let verdict = state.clone().run(&mut passed).and_then(|is_finished| {
            finished += usize::from(is_finished);
            let may_stop = || state.choice != Choice::All || !run(&state.model).is_ok_and(|run| run.converges);
            require(is_finished || may_stop(), "clients that can be changed stop no run")
        });
        if let Err(rule) = verdict {
            faults.insert(rule, format!("{}\n{:?} {:?}", state.model, state.choice, state.clients));
        }
        pending.extend(passed.into_iter().filter(|state| seen.insert(state.clone())));
    }
    println!("Clients: {starts} start states, {} more resumed, {finished} finished", seen.len() - starts);
    let described = faults.iter().map(|(rule, state)| format!("{rule}\n{state}"));
    assert!(faults.is_empty(), "\n{}", crate::wording::joined(described, "\n\n"));
    assert!(finished > 1000, "nothing was checked");
}
