//! Judges the space in the members' databases: the quota, free pages, and history that is never compacted.

use super::reclaimable;
use crate::model::HostFacts;
use crate::problem::Problem;
use crate::wording::bytes;

const QUOTA_NOTICE_PERCENT: u64 = 80;
/// A shorter history is no cause for a warning. The cluster may be new, and its client may not have compacted it yet.
const NOTABLE_REVISIONS: i64 = 1000;
/// Whoever compacts a cluster from outside does so more often than this.
const LONGEST_COMPACTION_INTERVAL_SECONDS: i64 = 7 * 24 * 3600;

/// Whether the host's database has reached its quota. etcd raises the alarm only once the next write fails.
pub fn is_full(facts: &HostFacts) -> bool {
    let quota = facts.instance().and_then(|found| found.settings().quota_bytes());
    facts.answer().zip(quota).is_some_and(|(answer, quota)| answer.status.db_bytes >= quota)
}

pub fn near_quota(facts: &HostFacts) -> Option<Problem> {
    let (size, quota) = (facts.answer()?.status.db_bytes, facts.instance()?.settings().quota_bytes()?);
    let problem = Problem::new(format!("its database takes {} of its quota of {}", bytes(size), bytes(quota)));
    (size >= quota / 100 * QUOTA_NOTICE_PERCENT).then(|| {
        problem.remedy(
            "`scaleup usage` shows what fills it. If that is history, run `scaleup defrag --compact`. Or raise \
             quota-backend-bytes in etcd_settings, and run scaleup.",
        )
    })
}

pub fn fragmentation(facts: &HostFacts) -> Option<Problem> {
    let (size, (gain, is_worth_it)) = (facts.answer()?.status.db_bytes, reclaimable(facts)?);
    let problem = Problem::new(format!("{} of its database's {} is free space", bytes(gain), bytes(size)));
    (is_worth_it && gain >= size / 2).then(|| problem.remedy("Run `scaleup defrag`."))
}

/// Warns if no member is set to compact the history, and no client does it either.
pub fn never_compacted(members: &[&HostFacts]) -> Option<Problem> {
    let compacts_by_itself = |facts: &&HostFacts| {
        let settings = facts.instance().map(|found| found.settings()).unwrap_or_default();
        settings.get("auto-compaction-retention").is_some_and(|value| value.contains(|c| ('1'..='9').contains(&c)))
    };
    let uncompacted_revisions = |facts: &&HostFacts| {
        let (metrics, now) = (facts.metrics.as_ref()?, facts.basic_facts.system.clock.now);
        let started = now.saturating_sub_unsigned(facts.instance()?.process.as_ref()?.age_seconds);
        let quiet_seconds = metrics.compacted_at.map(|at| now.saturating_sub(at.max(started)));
        let is_neglected = metrics.compacted? == 0 || quiet_seconds > Some(LONGEST_COMPACTION_INTERVAL_SECONDS);
        is_neglected.then_some(facts.answer()?.status.revision.saturating_sub(metrics.compacted?))
    };
    let revisions = members.iter().filter_map(uncompacted_revisions).max()?;
    (revisions >= NOTABLE_REVISIONS && !members.iter().any(compacts_by_itself)).then(|| {
        Problem::new(format!(
            "nothing compacts the history of {revisions} revisions, so it grows until the quota is reached"
        ))
        .remedy("Set auto-compaction-retention to 24 in etcd_settings, and run scaleup. That keeps one day.")
    })
}
