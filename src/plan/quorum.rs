//! Decides whether quorum allows a change to the membership, or to a running member, now.

use crate::model::Cluster;
use crate::problem::Problem;
use crate::wording::count;

/// How many voters there are, and how many of them are healthy. Learners are never counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VoterCount {
    pub voters: usize,
    pub healthy: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    AddLearner,
    AddVoter,
    Promote,
    RemoveVoter { is_healthy: bool },
    StopVoter { is_healthy: bool },
    RestartVoter { is_healthy: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuorumViolation {
    #[error("only {healthy} of {voters} voters are healthy")]
    Degraded { healthy: usize, voters: usize },
    #[error("that would leave {healthy} healthy voters where quorum is {quorum}")]
    BelowQuorum { healthy: usize, quorum: usize },
    #[error("that interrupts quorum, and no snapshot has been taken")]
    NoSnapshot,
}

pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

impl std::fmt::Display for VoterCount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let quorum = if self.has_quorum() { "" } else { ", and NO QUORUM" };
        write!(f, "The cluster has {}, {} healthy{quorum}", count(self.voters, "voter"), self.healthy)
    }
}

impl VoterCount {
    pub fn of(cluster: &Cluster) -> Self {
        Self {
            voters: cluster.voters().count(),
            healthy: cluster.voters().filter(|observed| observed.is_healthy()).count(),
        }
    }

    pub fn all_healthy(voters: usize) -> Self {
        Self { voters, healthy: voters }
    }

    pub fn has_quorum(self) -> bool {
        self.healthy >= quorum(self.voters)
    }

    pub fn failures_tolerated(self) -> usize {
        self.healthy.saturating_sub(quorum(self.voters))
    }

    pub fn evenness_warning(self) -> Option<Problem> {
        let cause = format!("{} voters tolerate no more failures than {}", self.voters, self.voters.checked_sub(1)?);
        self.voters
            .is_multiple_of(2)
            .then(|| Problem::new(cause).remedy("An odd number of voters is better: list one more host."))
    }

    /// Checks that `change` keeps quorum.
    ///
    /// etcd leaves no way to keep it in two cases: adding a second voter without a learner stage, and restarting a
    /// voter in a cluster of one or two. Those are allowed only after a snapshot.
    pub fn permit(self, change: Change, has_snapshot: bool) -> Result<(), QuorumViolation> {
        let Self { voters, healthy } = self;
        let without = |is_healthy: bool| healthy.saturating_sub(usize::from(is_healthy));
        let forced = if has_snapshot { Ok(()) } else { Err(QuorumViolation::NoSnapshot) };
        match change {
            Change::AddLearner | Change::AddVoter | Change::Promote if healthy < voters => {
                Err(QuorumViolation::Degraded { healthy, voters })
            }
            Change::AddVoter if voters == 1 => forced,
            Change::AddLearner => self.require_quorum(),
            Change::AddVoter => Self { voters: voters + 1, healthy }.require_quorum(),
            Change::Promote => Self::all_healthy(voters + 1).require_quorum(),
            Change::RemoveVoter { .. } if !self.has_quorum() => Err(QuorumViolation::Degraded { healthy, voters }),
            Change::RemoveVoter { is_healthy } => {
                Self { voters: voters.saturating_sub(1), healthy: without(is_healthy) }.require_quorum()
            }
            Change::RestartVoter { is_healthy: false } => Ok(()),
            Change::RestartVoter { .. } if voters <= 2 && healthy == voters => forced,
            Change::StopVoter { is_healthy } | Change::RestartVoter { is_healthy } => {
                Self { voters, healthy: without(is_healthy) }.require_quorum()
            }
        }
    }

    fn require_quorum(self) -> Result<(), QuorumViolation> {
        if self.has_quorum() {
            Ok(())
        } else {
            Err(QuorumViolation::BelowQuorum { healthy: self.healthy, quorum: quorum(self.voters) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_excuses_only_what_etcd_forces() {
        let restart = Change::RestartVoter { is_healthy: true };
        assert_eq!(VoterCount::all_healthy(1).permit(Change::AddVoter, true), Ok(()));
        assert_eq!(VoterCount::all_healthy(1).permit(Change::AddVoter, false), Err(QuorumViolation::NoSnapshot));
        assert_eq!(VoterCount::all_healthy(2).permit(restart, true), Ok(()));
        assert_eq!(VoterCount::all_healthy(3).permit(restart, false), Ok(()));
        assert_eq!(
            VoterCount { voters: 3, healthy: 2 }.permit(restart, true),
            Err(QuorumViolation::BelowQuorum { healthy: 1, quorum: 2 })
        );
        assert!(VoterCount::all_healthy(1).permit(Change::StopVoter { is_healthy: true }, true).is_err());
        assert!(VoterCount { voters: 5, healthy: 4 }.permit(Change::AddLearner, true).is_err());
    }
}
