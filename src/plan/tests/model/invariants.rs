//! Applies an operation to the model, step by step as its playbook would, and fails if it breaks a safety rule.

use super::oracle::{can_decide, voter_count};
use super::{Command, Disk, Exposure, Listing, Machine, MemberKind, Model, Verdict, require};
use crate::plan::quorum::Change;
use crate::plan::{Blocker, Conversion, Join, Operation, Removal, Retirement};

/// Returns the index of the machine that an operation is about.
pub fn place_of(operation: &Operation) -> usize {
    match operation {
        // An unlisted member that never started has no name.
        Operation::Remove(removal) => removal.member_id.0 as usize - 1,
        _ => operation.subject()[1..].parse::<usize>().unwrap() - 1,
    }
}

impl Model {
    /// Returns every state that `operation` passes through, ending with its outcome. `planned` is the state in which it
    /// was planned.
    pub fn carry_out(&self, operation: &Operation, planned: &Self) -> Verdict<Vec<Self>> {
        let at = place_of(operation);
        let machine = self.machines[at];
        require(machine.is_seen() || matches!(operation, Operation::Remove(_)), "no step needs an unseen host")?;
        let states = match operation {
            Operation::Start(_) => {
                require(machine.disk == Disk::Own, "only a member's own data is started")?;
                vec![self.with(at, Machine { is_running: true, ..machine })]
            }
            Operation::Stop(_) => vec![self.with(at, Machine { is_running: false, ..machine })],
            Operation::Retire(retirement) => self.retire(at, retirement)?,
            Operation::Remove(removal) => vec![self.remove(at, removal)?],
            Operation::Convert(conversion) => self.convert(at, conversion)?,
            Operation::Join(join) => self.join(at, join)?,
            Operation::Recover(force_single) => self.recover(at, force_single.may_lose_writes, planned)?,
            _ => return Err("this job has no place in a plaintext cluster".into()),
        };
        let pauses = self.has_quorum() && !states.iter().all(Self::has_quorum);
        let names_a_pause = match operation {
            Operation::Join(join) => join.costs_quorum && !join.is_registered,
            Operation::Convert(conversion) => conversion.needs_restart,
            _ => false,
        };
        require(pauses == names_a_pause, "quorum is lost only where the plan says so")?;
        Ok(states)
    }

    /// Runs the quorum check that the engine runs before each step. A plan that it rejects would fail part-way.
    fn ask_quorum_check(&self, change: Change, has_snapshot: bool) -> Verdict {
        let has_quorum = self.has_quorum();
        let verdict = voter_count(&self.poll(|voter| voter.is_up() && has_quorum)).permit(change, has_snapshot);
        verdict.map_err(|violation| format!("the engine would refuse {change:?}: {violation}"))
    }

    fn is_given_up(&self, machine: &Machine) -> bool {
        // A running voter still counts as sound if quorum is only waiting for a new member to start.
        let only_waits = !self.any(|other| other.member_kind == MemberKind::Voter && !other.is_up());
        let is_intact = self.is_healthy(machine) || machine.is_up_as_voter() && only_waits;
        machine.listing == Listing::Replaced || machine.listing == Listing::Broken && !is_intact
    }

    fn retire(&self, at: usize, retirement: &Retirement) -> Verdict<Vec<Self>> {
        let stopped = Machine { is_running: false, ..self.machines[at] };
        require(!stopped.is_member(), "a member's data stays")?;
        if retirement.data.is_empty() {
            return Ok(vec![self.with(at, stopped)]);
        }
        require(stopped.disk != Disk::Foreign || self.is_given_up(&stopped), "foreign data goes only on request")?;
        Ok(vec![self.with(at, Machine { disk: Disk::Blank, exposure: Exposure::Routable, ..stopped })])
    }

    fn remove(&self, at: usize, removal: &Removal) -> Verdict<Self> {
        let (machine, next) = (self.machines[at], self.member_remove(at)?);
        if machine.is_wanted() {
            require(machine.is_seen(), "a wanted host that is merely unreachable stays")?;
            let may_go = machine.disk == Disk::Blank || self.is_given_up(&machine);
            require(may_go, "a wanted member goes only if its data is gone or given up")?;
        }
        require(machine.listing != Listing::Unlisted || self.prunes, "an unlisted member goes only with --prune")?;
        let is_awaited = |other: &Machine| other.is_wanted() && other.is_seen() && !other.is_up_as_voter();
        require(!machine.is_up_as_voter() || !self.any(is_awaited), "the healthy go after the joins")?;
        require(removal.voters_before == self.voters(), "the plan counts the voters right")?;
        if self.votes(&machine) {
            self.ask_quorum_check(Change::RemoveVoter { is_healthy: self.is_healthy(&machine) }, false)?;
        }
        Ok(next)
    }

    fn convert(&self, at: usize, conversion: &Conversion) -> Verdict<Vec<Self>> {
        let machine = self.machines[at];
        require(machine.exposure != Exposure::Routable, "growing leaves a routable member alone")?;
        require(conversion.needs_restart == (machine.exposure == Exposure::Localhost), "it restarts only to listen")?;
        let listening = Machine { exposure: Exposure::HalfConverted, ..machine };
        let mut steps = Vec::new();
        if conversion.needs_restart {
            self.ask_quorum_check(Change::RestartVoter { is_healthy: self.is_healthy(&machine) }, true)?;
            steps.extend([Machine { is_running: false, ..listening }, listening]);
        }
        steps.push(Machine { exposure: Exposure::Routable, ..machine });
        Ok(steps.into_iter().map(|step| self.with(at, step)).collect())
    }

    fn join(&self, at: usize, join: &Join) -> Verdict<Vec<Self>> {
        let machine = self.machines[at];
        require(machine.is_wanted() && machine.member_kind != MemberKind::Voter, "only a wanted new member joins")?;
        require(matches!(machine.disk, Disk::Blank | Disk::Own), "other data is set aside first")?;
        require(join.as_learner == self.has_learners, "a new member is a learner wherever it can be")?;
        require(join.is_registered == machine.is_member(), "an unfinished join is resumed")?;
        let other_voters = self.voters() - usize::from(self.votes(&machine));
        require(join.voters_before == other_voters, "the plan counts the voters right")?;

        let (mut now, mut states) = (self.clone(), Vec::new());
        let mut step = |next: Self| {
            states.push(next.clone());
            next
        };
        // A learner that has lost its log would panic under its old ID.
        if machine.member_kind == MemberKind::Learner && machine.disk == Disk::Blank {
            now = step(now.member_remove(at)?);
        }
        if !now.machines[at].is_member() {
            let added = now.member_add(at)?;
            let change = if join.as_learner { Change::AddLearner } else { Change::AddVoter };
            now.ask_quorum_check(change, join.costs_quorum && !join.is_registered)?;
            now = step(added);
        }
        now = step(now.first_start(at)?);
        if join.as_learner {
            step(now.member_promote(at)?);
            now.ask_quorum_check(Change::Promote, false)?;
        }
        Ok(states)
    }

    fn recover(&self, at: usize, may_lose_writes: bool, planned: &Self) -> Verdict<Vec<Self>> {
        let survivor = self.machines[at];
        let is_fit = |one: &Machine| {
            one.member_kind == MemberKind::Voter && one.disk == Disk::Own && one.is_seen() && !planned.is_given_up(one)
        };
        require(self.command == Command::Recover, "only `recover` forces a new cluster")?;
        let is_last_resort = survivor.disk == Disk::Stale && !planned.is_given_up(&survivor) && !planned.any(is_fit);
        require(
            is_fit(&planned.machines[at]) || is_last_resort,
            "the survivor has the best data that is not given up",
        )?;
        require(!self.any(|one| one.is_seen() && one.is_running), "every old member in reach is stopped first")?;
        let may_run = self.poll(|voter| !voter.is_seen() && !voter.is_assumed_dead);
        require(!can_decide(&may_run), "the unseen can't be a second cluster")?;
        let may_have_decided_alone = can_decide(&planned.poll(|voter| !is_fit(voter)));
        require(may_lose_writes == may_have_decided_alone, "the plan says whether writes may be lost")?;

        let machines = self.machines.iter().map(|machine| machine.dismissed()).collect();
        let alone = Self { machines, command: Command::Regrow, ..*self };
        let survivor = Machine { member_kind: MemberKind::Voter, disk: Disk::Own, ..survivor };
        let started = Machine { is_running: true, ..survivor };
        Ok(vec![alone.with(at, survivor), alone.with(at, started)])
    }
}

pub fn require_remedies(blockers: &[Blocker]) -> Verdict {
    require(!blockers.is_empty() && blockers.iter().all(|one| one.explain().remedy.is_some()), "a refusal has a remedy")
}
