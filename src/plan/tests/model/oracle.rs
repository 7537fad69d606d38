//! Computes quorum by brute force, over every subset of the voters, and tests the real quorum check against that.
//!
//! It shares no formula with `quorum.rs`. A voter is a `bool` that says whether it is up.

use crate::plan::quorum::{Change, VoterCount};

/// Every way for this many voters to be up or down.
fn subsets(voters: usize) -> impl Iterator<Item = Vec<bool>> {
    (0..1_u32 << voters).map(move |bits| (0..voters).map(|voter| bits >> voter & 1 == 1).collect())
}

fn size(subset: &[bool]) -> usize {
    subset.iter().filter(|is_in| **is_in).count()
}

/// Whether the voters that are up have quorum. They do unless some group of the other voters is as large, and so could
/// claim the same right.
pub fn can_decide(up: &[bool]) -> bool {
    let is_apart = |rival: &[bool]| rival.iter().zip(up).all(|(in_rival, is_up)| !(*in_rival && *is_up));
    !subsets(up.len()).any(|rival| is_apart(&rival) && size(&rival) >= size(up))
}

pub fn with(voters: &[bool], new_member: bool) -> Vec<bool> {
    [voters, &[new_member]].concat()
}

/// Whether `change` is safe for quorum. If the change has a target, that is the last voter.
fn is_safe(voters: &[bool], change: Change, has_snapshot: bool) -> bool {
    let (others, is_whole) = (&voters[..voters.len() - 1], !voters.contains(&false));
    match change {
        Change::AddLearner => is_whole && can_decide(voters),
        Change::Promote => is_whole && can_decide(&with(voters, true)),
        Change::RemoveVoter { .. } => can_decide(voters) && can_decide(others),
        Change::StopVoter { .. } => can_decide(&with(others, false)),
        Change::RestartVoter { is_healthy: false } => true,
        // A pause is allowed, given a snapshot, only if it would happen even with every voter up.
        Change::AddVoter => is_whole && (can_decide(&with(voters, false)) || has_snapshot),
        Change::RestartVoter { is_healthy: true } => can_decide(&with(others, false)) || is_whole && has_snapshot,
    }
}

pub fn voter_count(voters: &[bool]) -> VoterCount {
    VoterCount { voters: voters.len(), healthy: size(voters) }
}

fn clusters() -> impl Iterator<Item = Vec<bool>> {
    (1..=7).flat_map(subsets)
}

#[test]
fn the_quorum_check_permits_exactly_what_is_safe() {
    for voters in clusters() {
        let is_healthy = *voters.last().unwrap();
        let changes = [
            Change::AddLearner,
            Change::AddVoter,
            Change::Promote,
            Change::RemoveVoter { is_healthy },
            Change::StopVoter { is_healthy },
            Change::RestartVoter { is_healthy },
        ];
        for (change, has_snapshot) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
            assert_eq!(
                voter_count(&voters).permit(change, has_snapshot).is_ok(),
                is_safe(&voters, change, has_snapshot),
                "{change:?} among {voters:?}, with a snapshot: {has_snapshot}"
            );
        }
    }
}

#[test]
fn quorum_and_the_failures_tolerated_are_those_found_by_trying() {
    for voters in clusters() {
        let (claimed, mut left, mut survived) = (voter_count(&voters), voters.clone(), 0);
        while let Some(victim) = left.iter().position(|is_up| *is_up) {
            left[victim] = false;
            survived += usize::from(can_decide(&left));
        }
        assert_eq!((claimed.has_quorum(), claimed.failures_tolerated()), (can_decide(&voters), survived), "{voters:?}");
    }
}
