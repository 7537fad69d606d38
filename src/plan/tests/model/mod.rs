//! The tests' model: the true state of a cluster, whatever scaleup can see of it, and the command that is run on it.

mod etcd_rules;
pub mod invariants;
pub mod notation;
mod observe;
pub mod oracle;
pub mod run;
pub mod start_states;

use self::oracle::can_decide;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Listing {
    Wanted,
    /// In `[new_etcd]`.
    New,
    /// In `[broken_etcd]`.
    Broken,
    /// Wanted, and named with `--replace`.
    Replaced,
    Leaving,
    Unlisted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemberKind {
    Voter,
    Learner,
    /// Added but never started. It is a learner if etcd has learners, and otherwise a voter.
    Unstarted,
    Outside,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Disk {
    Own,
    Blank,
    /// The data of a member that has been removed.
    Stale,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    Open,
    /// scaleup can't log in, but the other members still reach its etcd.
    NoSsh,
    /// The machine is off, or behind a partition together with the others that are cut off.
    CutOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exposure {
    Routable,
    /// It listens on the network, but its stored peer URL still says localhost.
    HalfConverted,
    Localhost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Machine {
    pub listing: Listing,
    pub member_kind: MemberKind,
    pub disk: Disk,
    pub is_running: bool,
    pub reach: Reach,
    pub exposure: Exposure,
    pub is_assumed_dead: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Command {
    Plain,
    Recover,
    /// The second part of `recover`, which grows the cluster again once the survivor is its only member.
    Regrow,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Model {
    pub has_learners: bool,
    pub command: Command,
    pub prunes: bool,
    /// The hosts h1, h2 and so on. While there is quorum, the first voter that is up is the leader.
    pub machines: Vec<Machine>,
}

/// The result of a check. The error is the rule that was broken.
pub type Verdict<T = ()> = Result<T, String>;

pub fn require(holds: bool, rule: &str) -> Verdict {
    holds.then_some(()).ok_or_else(|| rule.to_owned())
}

impl Machine {
    pub fn is_wanted(&self) -> bool {
        !matches!(self.listing, Listing::Leaving | Listing::Unlisted)
    }

    pub fn is_member(&self) -> bool {
        self.member_kind != MemberKind::Outside
    }

    /// Whether scaleup logs in to this machine.
    pub fn is_seen(&self) -> bool {
        self.reach == Reach::Open && self.listing != Listing::Unlisted
    }

    /// Whether its etcd runs, on scaleup's side of any partition.
    pub fn is_up(&self) -> bool {
        self.is_running && self.reach != Reach::CutOff
    }

    pub fn is_up_as_voter(&self) -> bool {
        self.member_kind == MemberKind::Voter && self.is_up()
    }

    /// Returns this machine after its member is removed: etcd stops, and its data goes stale.
    pub fn dismissed(self) -> Self {
        let disk = if self.disk == Disk::Own { Disk::Stale } else { self.disk };
        Self { member_kind: MemberKind::Outside, disk, is_running: false, ..self }
    }
}

impl Model {
    pub fn votes(&self, machine: &Machine) -> bool {
        machine.member_kind == MemberKind::Voter || machine.member_kind == MemberKind::Unstarted && !self.has_learners
    }

    /// Returns the result of `is_so` for each voter.
    pub fn poll(&self, is_so: impl Fn(&Machine) -> bool) -> Vec<bool> {
        self.machines.iter().filter(|machine| self.votes(machine)).map(is_so).collect()
    }

    pub fn voters(&self) -> usize {
        self.count(|machine| self.votes(machine))
    }

    pub fn count(&self, is_so: impl Fn(&Machine) -> bool) -> usize {
        self.machines.iter().filter(|machine| is_so(machine)).count()
    }

    pub fn any(&self, is_so: impl Fn(&Machine) -> bool) -> bool {
        self.machines.iter().any(is_so)
    }

    pub fn has_quorum(&self) -> bool {
        can_decide(&self.poll(Machine::is_up))
    }

    /// A voter is healthy only while it has a leader.
    pub fn is_healthy(&self, machine: &Machine) -> bool {
        machine.is_up_as_voter() && self.has_quorum()
    }

    pub fn with(&self, at: usize, machine: Machine) -> Self {
        let mut next = self.clone();
        next.machines[at] = machine;
        next
    }
}
