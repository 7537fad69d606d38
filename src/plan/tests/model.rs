//! A small model of etcd's membership rules, which carries jobs out and objects to any that is unsafe.
//!
//! It shares no arithmetic with the planner.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    Wanted,
    Replaced,
    Leaving,
    Pruned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seating {
    Outside,
    Unstarted,
    Learner,
    Voter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disk {
    Blank,
    Own,
    /// Of a member that has been removed.
    Stale,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    pub listing: Listing,
    pub seating: Seating,
    pub disk: Disk,
    pub is_running: bool,
    pub is_reachable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Model {
    pub has_learners: bool,
    pub machines: Vec<Machine>,
}

type Verdict = Result<(), String>;

fn require(holds: bool, rule: &str) -> Verdict {
    holds.then_some(()).ok_or_else(|| rule.to_owned())
}

impl Machine {
    pub fn is_wanted(&self) -> bool {
        matches!(self.listing, Listing::Wanted | Listing::Replaced)
    }

    pub fn is_serving_voter(&self) -> bool {
        self.seating == Seating::Voter && self.is_running
    }
}

impl Model {
    pub fn votes(&self, machine: &Machine) -> bool {
        machine.seating == Seating::Voter || machine.seating == Seating::Unstarted && !self.has_learners
    }

    pub fn voters(&self) -> usize {
        self.machines.iter().filter(|machine| self.votes(machine)).count()
    }

    pub fn has_quorum(&self) -> bool {
        let up = self.machines.iter().filter(|machine| machine.is_serving_voter()).count();
        up > self.voters() - up
    }

    /// Every state that the job passes through, the last being its outcome.
    pub fn carry_out(&self, job: &Job) -> Result<Vec<Self>, String> {
        let at = job.subject()[1..].parse::<usize>().ok().map(|number| number - 1);
        // A pruned member that never started goes by its ID.
        let at = if let Job::Remove(removal) = job { removal.member_id.0 as usize - 1 } else { at.unwrap() };
        let machine = self.machines[at];
        let becomes = |machine: Machine| {
            let mut next = self.clone();
            next.machines[at] = machine;
            next
        };
        require(machine.is_reachable || matches!(job, Job::Remove(_)), "no step needs a dead host")?;
        match job {
            Job::Start(_) => {
                require(machine.disk == Disk::Own, "only a member's own data is started")?;
                Ok(vec![becomes(Machine { is_running: true, ..machine })])
            }
            Job::Stop(_) => {
                require(!self.has_quorum(), "a cluster with quorum is not stopped")?;
                Ok(vec![becomes(Machine { is_running: false, ..machine })])
            }
            Job::Retire(retirement) => {
                require(machine.seating == Seating::Outside, "a member's data stays")?;
                let takes_data = !retirement.data.is_empty();
                let is_ours = machine.disk != Disk::Foreign || machine.listing == Listing::Replaced;
                require(is_ours || !takes_data, "another cluster's data goes only on request")?;
                let disk = if takes_data { Disk::Blank } else { machine.disk };
                Ok(vec![becomes(Machine { disk, is_running: false, ..machine })])
            }
            Job::Remove(_) => {
                let next = becomes(dismissed(machine));
                self.permit_removal(machine, &next).map(|()| vec![next])
            }
            Job::Join(join) => {
                self.permit_join(machine, join)?;
                let started = Machine { disk: Disk::Own, is_running: true, ..machine };
                let mut states = vec![becomes(Machine { seating: Seating::Unstarted, disk: Disk::Blank, ..machine })];
                states.retain(|_| machine.seating == Seating::Outside);
                states.extend(self.has_learners.then(|| becomes(Machine { seating: Seating::Learner, ..started })));
                states.push(becomes(Machine { seating: Seating::Voter, ..started }));
                Ok(states)
            }
            Job::Recover(_) => {
                require(machine.seating == Seating::Voter && machine.disk == Disk::Own, "the survivor is a voter")?;
                require(machine.listing != Listing::Replaced, "data that was given up is not recovered from")?;
                let may_run = |other: &&Machine| other.is_running && other.listing != Listing::Pruned;
                require(self.machines.iter().find(may_run).is_none(), "every old member is stopped first")?;
                let mut next = Self { machines: self.machines.iter().copied().map(dismissed).collect(), ..*self };
                next.machines[at] = machine;
                let stopped = next.clone();
                next.machines[at].is_running = true;
                Ok(vec![stopped, next])
            }
            _ => Err("this job has no place in a plaintext cluster".into()),
        }
    }

    fn permit_removal(&self, machine: Machine, next: &Self) -> Verdict {
        require(self.has_quorum() && next.has_quorum(), "a removal needs quorum, and keeps it")?;
        let is_lost = machine.is_reachable && machine.disk == Disk::Blank;
        require(machine.listing != Listing::Wanted || is_lost, "a wanted member goes only if its data is gone")?;
        require(machine.is_reachable || !machine.is_wanted(), "a wanted host that is merely unreachable stays")?;
        let is_awaited = |other: &Machine| other.is_wanted() && other.is_reachable && !other.is_serving_voter();
        require(!machine.is_serving_voter() || !self.machines.iter().any(is_awaited), "the healthy go after the joins")
    }

    fn permit_join(&self, machine: Machine, join: &Join) -> Verdict {
        require(machine.is_wanted() && machine.seating != Seating::Voter, "only a wanted newcomer joins")?;
        require(matches!(machine.disk, Disk::Blank | Disk::Own), "other data is set aside first")?;
        require(join.as_learner == self.has_learners, "a newcomer is a learner wherever it can be")?;
        let members = self.machines.iter().filter(|other| other.seating != Seating::Outside).count();
        let serving = self.machines.iter().filter(|other| other.is_serving_voter()).count();
        let others = members - usize::from(machine.seating != Seating::Outside);
        require(serving == others && serving > 0, "etcd adds a member only while all the others serve")?;
        require(join.voters_before == serving, "the plan counts the voters right")?;
        require(join.costs_quorum == (!self.has_learners && serving == 1), "a pause in quorum is named in the plan")
    }
}

/// A removed member stops, and its data goes stale.
fn dismissed(machine: Machine) -> Machine {
    let disk = if machine.disk == Disk::Own { Disk::Stale } else { machine.disk };
    Machine { seating: Seating::Outside, disk, is_running: false, ..machine }
}
