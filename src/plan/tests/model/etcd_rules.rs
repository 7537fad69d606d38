//! The membership changes that etcd itself accepts, with its strict reconfiguration check on.

use super::oracle::{can_decide, with};
use super::{Disk, Exposure, Machine, MemberKind, Model, Verdict, require};

fn has_started(machine: &Machine) -> bool {
    machine.member_kind != MemberKind::Unstarted
}

impl Model {
    /// Adds a member under etcd's older and stricter rule, which requires every voter to be connected.
    pub fn member_add(&self, at: usize) -> Verdict<Self> {
        let machine = self.machines[at];
        require(self.has_quorum(), "etcd commits an add only with quorum")?;
        require(!machine.is_member(), "etcd refuses a peer URL that is in use")?;
        require(!self.poll(Machine::is_up).contains(&false), "etcd adds only while every voter is connected")?;
        if self.has_learners {
            require(!self.any(|other| other.is_member() && !self.votes(other)), "etcd has room for one learner")?;
        } else {
            let started = self.poll(has_started);
            let are_enough = started == [true] || can_decide(&with(&started, false));
            require(are_enough, "etcd adds a voter only while the started ones stay a majority")?;
        }
        Ok(self.with(at, Machine { member_kind: MemberKind::Unstarted, ..machine }))
    }

    /// A new member fetches the member list from the others, at their stored peer URLs.
    pub fn first_start(&self, at: usize) -> Verdict<Self> {
        let is_hidden = |other: &Machine| other.is_member() && other.exposure != Exposure::Routable;
        require(self.any(Machine::is_up_as_voter) && !self.any(is_hidden), "a new member must reach the members")?;
        let member_kind = if self.has_learners { MemberKind::Learner } else { MemberKind::Voter };
        Ok(self.with(at, Machine { member_kind, disk: Disk::Own, is_running: true, ..self.machines[at] }))
    }

    pub fn member_promote(&self, at: usize) -> Verdict<Self> {
        let machine = self.machines[at];
        require(self.has_quorum(), "etcd commits a promotion only with quorum")?;
        require(machine.member_kind == MemberKind::Learner && machine.is_up(), "etcd promotes only a learner in sync")?;
        require(can_decide(&with(&self.poll(has_started), true)), "etcd promotes only into a started majority")?;
        Ok(self.with(at, Machine { member_kind: MemberKind::Voter, ..machine }))
    }

    pub fn member_remove(&self, at: usize) -> Verdict<Self> {
        let machine = self.machines[at];
        let next = self.with(at, machine.dismissed());
        require(self.has_quorum(), "etcd commits a removal only with quorum")?;
        require(machine.is_member(), "etcd removes only a member")?;
        if self.votes(&machine) {
            require(can_decide(&next.poll(has_started)), "etcd removes a voter only if a started majority is left")?;
            require(
                !machine.is_up() || next.has_quorum(),
                "etcd removes an active voter only if a connected majority is left",
            )?;
        }
        Ok(next)
    }
}
