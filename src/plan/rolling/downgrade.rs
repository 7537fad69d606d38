//! etcd's downgrade procedure: the cluster lowers its version first, and only then can an older etcd start.

use serde::Serialize;

use super::Roll;
use crate::etcd::Version;
use crate::model::{Observation, Seat};
use crate::plan::membership::classify::Settled;
use crate::plan::{Blocker, Job, MemberConfig, Plan, Planner};
use crate::problem::Problem;

/// The field names are public.
#[derive(Clone, Debug, Serialize)]
pub struct Downgrade {
    /// Of any member.
    #[serde(skip)]
    pub config: MemberConfig,
    /// Of the older series, with a patch number of zero.
    pub target: Version,
    /// Otherwise it ends the downgrade.
    pub enables: bool,
}

fn job(config: &MemberConfig, target: Version, enables: bool) -> Job {
    Job::Downgrade(Downgrade { config: config.clone(), target: target.without_patch(), enables })
}

/// No member can join while a downgrade is enabled. If it is still wanted afterwards, it is enabled again.
pub fn with_joins_allowed(mut plan: Plan, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    let Ok(cluster) = &observation.cluster else { return Ok(plan) };
    let joiner = plan.jobs.iter().find(|job| matches!(job, Job::Join(_))).map(Job::config);
    let Some((joiner, newest)) = joiner.zip(cluster.versions().max()) else { return Ok(plan) };

    // The cluster's version rises as soon as its last older member has gone.
    let is_removed =
        |seat: &Seat| plan.jobs.iter().any(|job| matches!(job, Job::Remove(one) if one.member_id == seat.member.id));
    let is_older = |seat: &&Seat| seat.status().is_some_and(|status| status.version.is_same_series(joiner.version));
    let mut older = cluster.seats.iter().filter(is_older).peekable();
    if joiner.version < newest.without_patch() && older.peek().is_some() && older.all(is_removed) {
        let cause = format!("no member on etcd {} would be left for it to join", joiner.version.series());
        let remedy =
            "First bring every member to one etcd_version, without --replace and with no host added or removed.";
        return Err(vec![Blocker::Upkeep(Problem::new(cause).at(&joiner.host).remedy(remedy))]);
    }
    if let Some(cancel) = cluster.downgrade_target().map(|target| job(joiner, target, false)) {
        plan.jobs.insert(0, cancel);
    }
    Ok(plan)
}

impl Planner<'_> {
    /// While any member runs the older series, the cluster's version can't be above it.
    pub fn needs_downgrade(&self, roll: &Roll) -> bool {
        self.cluster.versions().all(|version| version.without_patch() > roll.config.version)
            && roll.before.etcd_version.without_patch() > roll.config.version
    }

    /// The preparations and then the rolls, with the start and the end of a downgrade wherever they need one.
    pub fn with_downgrade(&mut self, members: &[Settled<'_>], mut jobs: Vec<Job>, rolls: Vec<Job>) -> Vec<Job> {
        let first = rolls.iter().filter_map(Job::roll).find(|roll| self.needs_downgrade(roll));
        let enabled = first.map(|roll| roll.config.version);
        let anchor = members.first().map(|member| MemberConfig::as_found(member.host));
        let Some((anchor, target)) = anchor.zip(enabled.or(self.cluster.downgrade_target())) else {
            return [jobs, rolls].concat();
        };
        if enabled.is_some() {
            for member in members.iter().filter(|member| !member.wished_version().is_same_series(target)) {
                let cause =
                    format!("it is to run {}, and a downgrade is for the whole cluster", member.wished_version());
                self.object(member.host.name, cause, "Give every member the same etcd_version.");
            }
            jobs.push(job(&anchor, target, true));
        }

        let will_be_back = |member: &Settled<'_>| {
            let roll = rolls.iter().find(|roll| roll.subject() == member.host.name);
            roll.map_or(member.version, |roll| roll.config().version).is_same_series(target)
        };
        let is_to_stay_ahead = |member: &Settled<'_>| {
            member.host.wish.stated_version().is_some() && member.wished_version().without_patch() > target
        };
        let end = || vec![job(&anchor, target, false)];
        if members.iter().all(will_be_back) {
            [jobs, rolls, end()].concat()
        } else if members.iter().all(is_to_stay_ahead) {
            [end(), jobs, rolls].concat()
        } else {
            [jobs, rolls].concat()
        }
    }
}
