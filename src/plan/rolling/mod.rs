//! Changes to members that keep their place: one at a time, followers first.

mod change_runtime;
mod defrag;
mod downgrade;
mod resume;
mod step;
mod upgrade;
mod v2;
mod versions;

use std::borrow::Cow;

pub use self::defrag::{Defragmentation, Disarming, reclaimable};
pub use self::downgrade::Downgrade;
pub(super) use self::downgrade::with_joins_allowed;
pub use self::resume::Settlement;
pub use self::step::Roll;
use super::member_config::runtime::names_a_build;
use super::membership::classify::Settled;
pub use super::tls::renew::{Renewal, Source};
use super::{Blocker, Job, Operation, Plan, Planner};
use crate::etcd::Alarm;
use crate::model::{Observation, Seat};
use crate::problem::Problem;
use crate::spec::{Chore, Goal, Kind, Purpose, Wish};

/// The plan of a chore, or of what must come before any other: the end of an unfinished roll.
pub(super) fn instead(wish: &Wish, observation: &Observation) -> Option<Result<Plan, Vec<Blocker>>> {
    let Ok(cluster) = &observation.cluster else {
        return wish.orders.chore.map(|_| Err(Blocker::for_no_cluster(observation)));
    };
    let mut planner = Planner::new(wish, observation, cluster);
    let plan = match (planner.unfinished_rolls(), wish.orders.chore) {
        (Some(plan), _) => Some(plan),
        (None, None) if planner.blockers.is_empty() => return None,
        (None, None) => None,
        (None, Some(Chore::Restart)) => planner.restarts(),
        (None, Some(Chore::Defrag)) => planner.defragmentation(),
        (None, Some(Chore::Renew(within))) => planner.renewal(within),
        (None, Some(chore @ (Chore::RotateCa | Chore::DropOldCa))) => planner.rotation(chore == Chore::DropOldCa),
    };
    // What an unfinished repair has noted on the hosts stays for the main job.
    Some(planner.finish(plan.map(|plan| Plan { voters_after: cluster.voters().count(), is_partial: true, ..plan })))
}

/// Where all the members are yet to get another series or TLS, newcomers join as the members are, and roll with them.
pub(super) fn for_newcomers<'w>(wish: &'w Wish, observation: &Observation) -> Cow<'w, Wish> {
    let (Ok(cluster), Goal::Converge) = (&observation.cluster, &wish.orders.goal) else { return Cow::Borrowed(wish) };
    let members = Planner::new(wish, observation, cluster).wanted_members();
    let mut wish = Cow::Borrowed(wish);
    if wish.tls == Some(true) && members.iter().any(Settled::lacks_tls) {
        wish.to_mut().tls = None;
    }
    let is_to_change = |member: &Settled<'_>| !member.wished_version().is_same_series(member.version);
    if !members.is_empty() && members.iter().all(is_to_change) {
        for host in wish.to_mut().members.values_mut() {
            (host.version, host.archive) = (None, None);
            host.image.take_if(|image| names_a_build(image));
        }
    }
    wish
}

/// Puts the certificates that `etcd_cert_alt_names` asks for in front of the rest of a plan.
pub(super) fn with_alt_names(wish: &Wish, observation: &Observation, rest: Plan) -> Result<Plan, Vec<Blocker>> {
    let (Ok(cluster), Goal::Converge, false) = (&observation.cluster, &wish.orders.goal, rest.starts_afresh()) else {
        return Ok(rest);
    };
    let mut planner = Planner::new(wish, observation, cluster);
    let jobs =
        planner.rolls_for_alt_names(|host| rest.all_jobs().any(|job| job.sets_up_member() && job.subject() == host));
    let signers = planner.signers_of(&jobs);
    let first = planner.finish(Some(Plan { jobs, signers, ..Plan::default() }))?;
    Ok(first.before(rest))
}

/// Adds to a plan for the membership what the inventory asks of the members that stay.
pub(super) fn after(wish: &Wish, observation: &Observation, mut plan: Plan) -> Result<Plan, Vec<Blocker>> {
    let is_young = plan.has(Operation::Create) || !plan.awaited.is_empty() || plan.stops_short;
    let (Ok(cluster), Goal::Converge, false) = (&observation.cluster, &wish.orders.goal, is_young) else {
        return Ok(plan);
    };
    let mut planner = Planner::new(wish, observation, cluster);
    let rolls = planner.wished_rolls(&plan);
    let closes = rolls.jobs.iter().filter_map(Job::roll).any(|roll| roll.purpose == Purpose::ClosePlaintext);
    let is_due = !rolls.is_empty() || !planner.blockers.is_empty();
    if is_due && wish.orders.left_out.contains(if closes { &Kind::ClosePlaintext } else { &Kind::Roll }) {
        let what = if closes { "closing the plaintext ports" } else { "what the inventory changes on the members" };
        plan.warnings.push(Problem::new(format!("left out by --only or --skip: {what}")));
        return Ok(plan);
    }
    if is_due && plan.is_empty() {
        planner.require_all_well();
    }
    let Planner { blockers, warnings, .. } = planner;
    if !blockers.is_empty() {
        if cluster.seats.iter().all(|seat| seat.is_healthy() && !seat.member.is_pending()) || plan.is_empty() {
            return Err(blockers);
        }
        plan.warnings.extend(blockers.iter().map(|blocker| blocker.explain().context("left for after the repair")));
        return Ok(plan);
    }
    plan.warnings.extend(warnings);
    if rolls.is_empty() {
        return Ok(plan);
    }
    if !plan.is_empty() {
        plan.sequel.get_or_insert_default().extend(rolls.all_jobs().cloned());
        return Ok(plan);
    }
    Ok(Plan { jobs: rolls.jobs, sequel: rolls.sequel, signers: rolls.signers, ..plan })
}

impl<'a> Planner<'a> {
    /// The voters that are wanted and can be seen, in the order of their turns.
    pub(super) fn wanted_members(&self) -> Vec<Settled<'a>> {
        let settled = |seat: &'a Seat| {
            self.host_of(seat).filter(|host| self.is_wanted(host.name) && !seat.member.is_pending())?.settled_as(seat)
        };
        let mut members: Vec<Settled<'a>> = self.cluster.seats.iter().filter_map(settled).collect();
        members.retain(|member| member.host.facts.holds_used_data() || member.seat.status().is_some());
        members.sort_by_key(|member| (member.seat.status().is_some_and(|one| one.is_leader()), member.host.name));
        members
    }

    /// Whether it may have a turn for this purpose, as far as `--limit` and the run so far go.
    pub fn is_open_to(&self, member: &Settled<'_>, purpose: Purpose) -> bool {
        let orders = &self.wish.orders;
        !orders.spared.contains(member.host.name) && !orders.rolled.contains(&(member.host.name.to_owned(), purpose))
    }

    /// A member that the membership's plan sets up anew gets what the inventory asks for there.
    fn wished_rolls(&mut self, membership: &Plan) -> Plan {
        let mut members = self.wanted_members();
        let closing = self.closing_after_conversion(&members, membership);
        members.retain(|member| {
            !membership.all_jobs().any(|job| job.sets_up_member() && job.subject() == member.host.name)
        });
        let (changes, mut encryption) = (self.reconfiguration(&members), self.encryption(&members));
        encryption.jobs.extend(closing);
        match (changes.is_empty(), encryption.is_empty()) {
            (true, _) => encryption,
            (false, true) => changes,
            (false, false) => {
                let sequel = changes.sequel.iter().flatten().chain(encryption.all_jobs()).cloned().collect();
                Plan { jobs: changes.jobs, sequel: Some(sequel), ..encryption }
            }
        }
    }

    fn restarts(&mut self) -> Option<Plan> {
        self.require_all_well();
        let mut members = self.wanted_members();
        members.retain(|member| self.is_open_to(member, Purpose::Restart));
        let jobs = members.iter().map(|member| self.checked(member, Roll::new(member, Purpose::Restart))).collect();
        Some(Plan { jobs, ..Plan::default() })
    }

    /// A roll spends the failure that a cluster can bear, so there must be no other.
    pub fn require_all_well(&mut self) {
        let first = "Run scaleup with no command first, which starts or rebuilds it, or says what it needs.";
        for seat in &self.cluster.seats {
            let unseen = seat.host.as_ref().and_then(|host| self.observation.hosts.get(host)?.why_unknown());
            let is_spared = seat.host.iter().any(|host| self.wish.orders.spared.contains(host));
            let cause = match (&seat.host, seat.ailment()) {
                _ if let Some(problem) = unseen.filter(|_| !is_spared) => {
                    self.refuse(Blocker::Unseen(problem.clone()));
                    continue;
                }
                _ if seat.member.is_pending() => "it has not finished joining".to_owned(),
                (_, Some(ailment)) => format!("this member is unhealthy: {ailment}"),
                (Some(host), _) if self.is_wanted(host) || is_spared => continue,
                // The main job may have been told to leave it for now.
                (Some(_), _) if self.wish.orders.chore.is_none() => continue,
                _ => "this member is not among the wanted hosts".to_owned(),
            };
            self.object(&seat.label(), cause, first);
        }
        if self.cluster.has_alarm(Alarm::Corrupt) {
            self.refuse(Blocker::Upkeep(Problem::new("the CORRUPT alarm is active").remedy(first)));
        }
        self.refuse_authentication();
    }

    pub fn object(&mut self, host: &str, cause: impl std::fmt::Display, remedy: &str) {
        self.refuse(Blocker::Upkeep(Problem::new(cause).at(host).remedy(remedy)));
    }
}
