//! Runs the real planner on every small set of hosts that may have no cluster, and again on every state that a creation
//! passes through.

use std::collections::{BTreeMap, BTreeSet};

use super::model::invariants::{place_of, require_remedies};
use super::model::notation::{machine, parse};
use super::model::{Disk, Listing, Machine, MemberKind, Model, Reach, Verdict, require};
use super::*;

/// The conditions that a host starts in. An emptied voter still has its certificates, since its data volume may only be
/// unmounted.
const CONDITIONS: [&str; 6] =
    ["blank host", "unreachable host", "partitioned voter", "emptied voter", "stopped voter", "running voter"];
/// A run has at most three plans: one that starts the cluster or resumes its start, one for the joins, and one that
/// finds nothing left to do.
const MOST_PARTS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    model: Model,
    /// The first machine is in `[bootstrap_etcd]`.
    has_bootstrap_host: bool,
    /// The operator passes `--bootstrap`.
    passes_bootstrap: bool,
    /// The indexes of the initial members that are marked because their creation is unfinished.
    marked: BTreeSet<usize>,
}

impl Site {
    fn plan(&self) -> Result<Plan, Vec<Blocker>> {
        let mut spec = self.model.spec();
        spec.run_options.bootstrap = self.passes_bootstrap;
        for host in spec.members.values_mut().chain(spec.leaving.values_mut()) {
            (host.version, host.data_dir) = (self.model.version().parse().ok(), Some("/data".into()));
        }
        spec.leaving.values_mut().for_each(|host| host.is_bootstrap = true);
        let mut observation = self.model.observation(&spec);
        for (n, machine) in self.model.numbered() {
            let (name, is_marked) = (format!("h{n}"), self.marked.contains(&(n - 1)));
            let Some(Observed::Known(facts)) = observation.hosts.get_mut(&name) else { continue };
            facts.create_facts.creation_mark = is_marked.then(|| "/data/mark".into());
            if machine.disk == Disk::Blank && is_marked {
                let mut unit = member_unit(n);
                unit.settings.set("initial-cluster-state", "new");
                facts.basic_facts.instance = Some(EtcdInstance { unit: Some(unit), process: None });
                let members = observation.cluster.iter_mut().flat_map(|cluster| &mut cluster.members);
                members
                    .filter(|observed| observed.member.name == name)
                    .for_each(|observed| observed.member.client_urls.clear());
            } else if machine.disk == Disk::Blank && machine.member_kind == MemberKind::Voter {
                facts.create_facts.leftover_files.push("/peer.crt".into());
            }
        }
        plan(&spec, &observation)
    }

    /// Returns every state that a creation passes through, ending with its outcome. Any of the initial members may be
    /// the first to be marked, to start, or to lose its mark.
    fn found(&self, initial_members: &[usize], is_fresh: bool) -> Verdict<Vec<Self>> {
        if is_fresh {
            let machines = || self.model.machines.iter();
            let is_blank = |one: &Machine| !one.is_member() && one.disk == Disk::Blank;
            require(machines().all(|one| is_blank(one) || !one.is_seen()), "only blank hosts get a new cluster")?;
            require(machines().all(Machine::is_seen) || self.passes_bootstrap, "an unseen host needs --bootstrap")?;
            let seen = (0..machines().count()).filter(|at| self.model.machines[*at].is_seen());
            let expected: Vec<usize> = if self.has_bootstrap_host { vec![0] } else { seen.collect() };
            require(initial_members == expected, "the bootstrap host starts alone, and else all start together")?;
        }
        let subsets = || {
            let of = |bits: u32| {
                (0..initial_members.len()).filter(move |at| bits >> at & 1 == 1).map(|at| initial_members[at])
            };
            (1..1_u32 << initial_members.len()).map(move |bits| of(bits).collect::<BTreeSet<usize>>())
        };
        let started = |running: &BTreeSet<usize>| {
            let mut next = Self { marked: initial_members.iter().copied().collect(), ..self.clone() };
            initial_members.iter().for_each(|at| next.model.machines[*at].member_kind = MemberKind::Voter);
            for at in running {
                (next.model.machines[*at].disk, next.model.machines[*at].is_running) = (Disk::Own, true);
            }
            next
        };
        let marking = subsets().filter(|_| is_fresh).map(|marked| Self { marked, ..self.clone() });
        let all = started(&initial_members.iter().copied().collect());
        let unmarking = subsets().map(|done| Self { marked: &all.marked - &done, ..all.clone() });
        Ok(marking.chain(subsets().map(|running| started(&running))).chain(unmarking).collect())
    }

    fn carry_out(&self, operation: &Operation, planned: &Self) -> Verdict<Vec<Self>> {
        let (at, model) = (place_of(operation), &self.model);
        if matches!(operation, Operation::Remove(_))
            && self.has_bootstrap_host
            && at == 0
            && model.machines[0].disk == Disk::Own
        {
            let is_lacking = model.any(|one| one.is_wanted() && !model.is_healthy(one));
            require(!is_lacking, "the bootstrap member leaves only when all the wanted are healthy voters")?;
        }
        Ok(model
            .carry_out(operation, &planned.model)?
            .into_iter()
            .map(|model| Self { model, ..self.clone() })
            .collect())
    }

    /// Returns the states that a run passes through, or `None` if it is refused.
    fn run(&self) -> Verdict<Option<Vec<Self>>> {
        let mut states = vec![self.clone()];
        for _ in 0..MOST_PARTS {
            let planned = states.last().unwrap().clone();
            let plan = match planned.plan() {
                Ok(plan) => plan,
                Err(blockers) => return require_remedies(&blockers).map(|()| None),
            };
            let creates = |operation: &&Operation| matches!(operation, Operation::Create(_));
            let initial_members: Vec<usize> = plan.operations.iter().filter(creates).map(place_of).collect();
            if let Some(first) = plan.operations.iter().find(creates).and_then(Operation::join) {
                states.extend(planned.found(&initial_members, !first.is_registered)?);
            }
            for operation in plan.operations.iter().filter(|operation| !creates(operation)) {
                states.extend(states.last().unwrap().carry_out(operation, &planned)?);
            }
            if plan.predicted.is_none() {
                return states.last().unwrap().judge_end(&plan).map(|()| Some(states));
            }
        }
        Err("a run has three parts at most".into())
    }

    fn judge_end(&self, plan: &Plan) -> Verdict {
        let model = &self.model;
        let lacking = model.numbered().filter(|(_, one)| one.is_wanted() && !model.is_healthy(one));
        let lacking: Vec<String> = lacking.map(|(n, _)| format!("h{n}")).collect();
        require(lacking == plan.awaited, "every wanted host is a healthy voter, or is waited for")?;
        require(plan.voters_after == model.voters(), "the plan counts the voters that it leaves right")?;
        if !lacking.is_empty() {
            return Ok(());
        }
        require(!model.any(|one| one.is_member() && !one.is_wanted()), "in the end the bootstrap member has left")?;
        let mut later = self.clone();
        for reach in [Reach::Open, Reach::CutOff] {
            later.model.machines.iter_mut().filter(|one| !one.is_wanted()).for_each(|one| one.reach = reach);
            let is_idle = |plan: Plan| plan.is_empty() && plan.warnings.iter().all(|one| one.place.is_none());
            require(!model.machines[0].is_seen() || later.plan().is_ok_and(is_idle), "later runs do nothing")?;
        }
        Ok(())
    }

    fn is_blank(&self) -> bool {
        self.model.machines.iter().all(|one| !one.is_member())
    }

    /// Whether a wanted host is missing and the run may not wait for it. A run waits only under `--bootstrap`, or while
    /// the bootstrap host is a member.
    fn lacks_a_host_permanently(&self) -> bool {
        let may_wait = self.passes_bootstrap || self.has_bootstrap_host && self.model.machines[0].is_member();
        !may_wait && self.model.any(|one| one.is_wanted() && !one.is_member() && !one.is_seen())
    }

    /// Returns this state after the blank hosts that were off have come up.
    fn with_latecomers(&self) -> Self {
        let mut next = self.clone();
        next.model.machines.iter_mut().filter(|one| !one.is_member()).for_each(|one| one.reach = Reach::Open);
        next
    }
}

fn sites(most_hosts: usize) -> Vec<Site> {
    let (mut mixes, mut sites) = (vec![Vec::<Machine>::new()], Vec::new());
    for _ in 0..most_hosts {
        // Only the first host's position matters, so the others are tried in one order.
        let fits = |mix: &Vec<Machine>, next: &Machine| mix.len() < 2 || mix.last() <= Some(next);
        let kinds = CONDITIONS.map(|condition| machine(condition, Listing::Wanted));
        let longer = |mix: &Vec<Machine>| -> Vec<Vec<Machine>> {
            kinds.iter().filter(|next| fits(mix, next)).map(|next| [&mix[..], &[*next]].concat()).collect()
        };
        mixes = mixes.iter().flat_map(longer).collect();
        for (mix, bits) in mixes.iter().flat_map(|mix| (0..8).map(move |bits| (mix, bits))) {
            let [has_learners, has_bootstrap_host, passes_bootstrap] = [1, 2, 4].map(|bit| bits & bit != 0);
            let mut model = Model { has_learners, machines: mix.clone(), ..parse("") };
            if has_bootstrap_host {
                model.machines[0].listing = Listing::Leaving;
            }
            // The operator is assumed not to pass `--bootstrap` while a member exists that can't be seen.
            let is_lie = passes_bootstrap && model.any(|one| one.is_member() && !one.is_seen());
            if !is_lie && model.any(Machine::is_wanted) {
                sites.push(Site { model, has_bootstrap_host, passes_bootstrap, marked: BTreeSet::new() });
            }
        }
    }
    sites
}

#[test]
fn a_cluster_is_created_only_on_blank_hosts_and_its_creation_can_be_resumed() {
    // Each pending site is paired with whether a run from it must converge.
    let starts = sites(4);
    let is_routine = |site: &Site| {
        let can_start =
            site.model.machines[0].is_seen() || !site.has_bootstrap_host && site.model.any(Machine::is_seen);
        site.is_blank() && can_start && (site.passes_bootstrap || site.model.machines.iter().all(Machine::is_seen))
    };
    let mut pending: Vec<(Site, bool)> = starts.iter().map(|site| (site.clone(), is_routine(site))).collect();
    let mut checked = BTreeMap::<Site, bool>::new();
    while let Some((site, must_converge)) = pending.pop() {
        if checked.get(&site).is_some_and(|earlier| *earlier >= must_converge) {
            continue;
        }
        let states = site.run().and_then(|states| match states {
            None if must_converge => Err(format!("it is refused: {:?}", site.plan().err())),
            states => Ok(states.unwrap_or_default()),
        });
        let Site { model, has_bootstrap_host, passes_bootstrap, marked } = &site;
        let states = states.unwrap_or_else(|rule| {
            panic!("{rule}\n{model}\nh1 bootstraps: {has_bootstrap_host}, --bootstrap: {passes_bootstrap}, marked: {marked:?}")
        });
        let states = states.into_iter().flat_map(|state| [state.with_latecomers(), state]);
        pending.extend(states.map(|state| (state.clone(), !state.lacks_a_host_permanently())));
        checked.insert(site, must_converge);
    }
    let resumed = checked.len() - starts.len();
    println!("Creation on up to 4 hosts: {} start states, {resumed} prefix states resumed", starts.len());
    assert!(resumed > 100, "nothing was checked");
}
