//! Plans changes to the members that stay. They are changed one at a time, and the leader last.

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
pub(super) use self::downgrade::allow_joins_during_downgrade;
pub use self::resume::ResumedRoll;
pub use self::step::Roll;
use super::member_config::runtime::names_a_build;
use super::membership::classify::CurrentMember;
pub use super::tls::renew::{Renewal, Source};
use super::{Blocker, Operation, OperationKind, Plan, Planner};
use crate::etcd::{Alarm, Role};
use crate::model::{Observation, ObservedMember};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal, Maintenance, OperationFilter, Purpose};

/// Plans the end of an unfinished roll, which comes before anything else, or else a maintenance command. Returns `None`
/// if there is neither.
pub(super) fn plan_unfinished_roll_or_maintenance(
    spec: &ClusterSpec,
    observation: &Observation,
) -> Option<Result<Plan, Vec<Blocker>>> {
    let Ok(cluster) = &observation.cluster else {
        return spec.run_options.maintenance.map(|_| Err(Blocker::for_no_cluster(observation)));
    };
    let mut planner = Planner::new(spec, observation, cluster);
    let plan = match (planner.unfinished_rolls(), spec.run_options.maintenance) {
        (Some(plan), _) => Some(plan),
        (None, None) if planner.blockers.is_empty() => return None,
        (None, None) => None,
        (None, Some(Maintenance::Restart)) => planner.restarts(),
        (None, Some(Maintenance::Defrag)) => planner.defragmentation(),
        (None, Some(Maintenance::Renew(within))) => planner.renewal(within),
        (None, Some(maintenance @ (Maintenance::RotateCa | Maintenance::DropOldCa))) => {
            planner.rotation(maintenance == Maintenance::DropOldCa)
        }
    };
    // The plan is partial, so the marks of an unfinished repair stay on the hosts for a plain run to find.
    Some(planner.finish(plan.map(|plan| Plan { voters_after: cluster.voters().count(), is_partial: true, ..plan })))
}

/// Returns the spec that the joins are planned with. If the members have yet to get TLS, or all have yet to move to
/// another series, newcomers join as the members are now, and are rolled with them afterwards.
pub(super) fn spec_for_newcomers<'w>(spec: &'w ClusterSpec, observation: &Observation) -> Cow<'w, ClusterSpec> {
    let (Ok(cluster), Goal::Converge) = (&observation.cluster, &spec.run_options.goal) else {
        return Cow::Borrowed(spec);
    };
    let members = Planner::new(spec, observation, cluster).wanted_members();
    let mut spec = Cow::Borrowed(spec);
    // An etcd that listens only on loopback gets TLS as it is converted.
    let is_on_network = |member: &&CurrentMember<'_>| {
        Role::BOTH.iter().flat_map(|role| member.settings.listeners(*role)).any(|url| !url.address.is_loopback())
    };
    if spec.tls == Some(true) && members.iter().filter(is_on_network).any(CurrentMember::lacks_tls) {
        spec.to_mut().tls = None;
    }
    let is_to_change = |member: &CurrentMember<'_>| !member.requested_version().is_same_series(member.version);
    if !members.is_empty() && members.iter().all(is_to_change) {
        for host in spec.to_mut().members.values_mut() {
            (host.version, host.archive) = (None, None);
            host.image.take_if(|image| names_a_build(image));
        }
    }
    spec
}

/// Puts the certificates that `etcd_cert_alt_names` asks for in front of the rest of a plan.
pub(super) fn prepend_alt_name_renewals(
    spec: &ClusterSpec,
    observation: &Observation,
    rest: Plan,
) -> Result<Plan, Vec<Blocker>> {
    let (Ok(cluster), Goal::Converge, false) = (&observation.cluster, &spec.run_options.goal, rest.starts_afresh())
    else {
        return Ok(rest);
    };
    let mut planner = Planner::new(spec, observation, cluster);
    let operations = planner.rolls_for_alt_names(|host| {
        rest.all_operations().any(|operation| operation.sets_up_member() && operation.subject() == host)
    });
    let signers = planner.signers_of(&operations);
    let first = planner.finish(Some(Plan { operations, signers, ..Plan::default() }))?;
    Ok(first.before(rest))
}

/// Adds the rolls that the inventory asks for to a plan of membership changes.
pub(super) fn add_rolls(spec: &ClusterSpec, observation: &Observation, mut plan: Plan) -> Result<Plan, Vec<Blocker>> {
    let is_young = plan.has(OperationKind::Create) || !plan.awaited.is_empty() || plan.stops_short;
    let (Ok(cluster), Goal::Converge, false) = (&observation.cluster, &spec.run_options.goal, is_young) else {
        return Ok(plan);
    };
    let mut planner = Planner::new(spec, observation, cluster);
    let rolls = planner.requested_rolls(&plan);
    let closes =
        rolls.operations.iter().filter_map(Operation::roll).any(|roll| roll.purpose == Purpose::ClosePlaintext);
    let is_due = !rolls.is_empty() || !planner.blockers.is_empty();
    if is_due
        && spec.run_options.left_out.contains(if closes {
            &OperationFilter::ClosePlaintext
        } else {
            &OperationFilter::Roll
        })
    {
        let what = if closes { "closing the plaintext ports" } else { "what the inventory changes on the members" };
        plan.warnings.push(Problem::new(format!("left out by --only or --skip: {what}")));
        return Ok(plan);
    }
    if is_due && plan.is_empty() {
        planner.require_all_well();
    }
    let Planner { blockers, warnings, .. } = planner;
    if !blockers.is_empty() {
        if cluster.members.iter().all(|observed| observed.is_healthy() && !observed.member.is_pending())
            || plan.is_empty()
        {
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
        plan.predicted.get_or_insert_default().extend(rolls.all_operations().cloned());
        return Ok(plan);
    }
    Ok(Plan { operations: rolls.operations, predicted: rolls.predicted, signers: rolls.signers, ..plan })
}

impl<'a> Planner<'a> {
    /// Returns the voters that are wanted and can be reached, in the order in which they are rolled: by name, with the
    /// leader last.
    pub(super) fn wanted_members(&self) -> Vec<CurrentMember<'a>> {
        let settled = |observed: &'a ObservedMember| {
            self.host_of(observed)
                .filter(|host| self.is_wanted(host.name) && !observed.member.is_pending())?
                .as_current_member(observed)
        };
        let mut members: Vec<CurrentMember<'a>> = self.cluster.members.iter().filter_map(settled).collect();
        members.retain(|member| member.host.facts.holds_used_data() || member.observed.status().is_some());
        members.sort_by_key(|member| (member.observed.status().is_some_and(|one| one.is_leader()), member.host.name));
        members
    }

    /// Whether the member may be rolled for `purpose`: it is within `--limit`, and this run has not yet rolled it for
    /// that.
    pub fn is_open_to(&self, member: &CurrentMember<'_>, purpose: Purpose) -> bool {
        let run_options = &self.spec.run_options;
        !run_options.outside_limit.contains(member.host.name)
            && !run_options.rolled.contains(&(member.host.name.to_owned(), purpose))
    }

    /// Plans the rolls that the inventory asks for. A member that the `membership` plan sets up anew is skipped,
    /// because it gets what the inventory asks for in that plan.
    fn requested_rolls(&mut self, membership: &Plan) -> Plan {
        let mut members = self.wanted_members();
        let closing = self.closing_after_conversion(&members, membership);
        members.retain(|member| {
            !membership
                .all_operations()
                .any(|operation| operation.sets_up_member() && operation.subject() == member.host.name)
        });
        let (changes, mut encryption) = (self.reconfiguration(&members), self.encryption(&members));
        encryption.operations.extend(closing);
        match (changes.is_empty(), encryption.is_empty()) {
            (true, _) => encryption,
            (false, true) => changes,
            (false, false) => {
                let predicted =
                    changes.predicted.iter().flatten().chain(encryption.all_operations()).cloned().collect();
                Plan { operations: changes.operations, predicted: Some(predicted), ..encryption }
            }
        }
    }

    fn restarts(&mut self) -> Option<Plan> {
        self.require_all_well();
        let mut members = self.wanted_members();
        members.retain(|member| self.is_open_to(member, Purpose::Restart));
        let operations =
            members.iter().map(|member| self.checked(member, Roll::new(member, Purpose::Restart))).collect();
        Some(Plan { operations, ..Plan::default() })
    }

    /// Requires every member to be healthy. A roll takes one member down at a time, so no other may be down.
    pub fn require_all_well(&mut self) {
        let first = "Run scaleup with no command first, which starts or rebuilds it, or says what it needs.";
        for observed in &self.cluster.members {
            let unseen = observed.host.as_ref().and_then(|host| self.observation.hosts.get(host)?.why_unknown());
            let is_spared = observed.host.iter().any(|host| self.spec.run_options.outside_limit.contains(host));
            let cause = match (&observed.host, observed.unhealthy_reason()) {
                _ if let Some(problem) = unseen.filter(|_| !is_spared) => {
                    self.refuse(Blocker::HostUnknown(problem.clone()));
                    continue;
                }
                _ if observed.member.is_pending() => "it has not finished joining".to_owned(),
                (_, Some(unhealthy_reason)) => format!("this member is unhealthy: {unhealthy_reason}"),
                (Some(host), _) if self.is_wanted(host) || is_spared => continue,
                // A plain run may have been told to keep this leaving member for now.
                (Some(_), _) if self.spec.run_options.maintenance.is_none() => continue,
                _ => "this member is not among the wanted hosts".to_owned(),
            };
            self.object(&observed.label(), cause, first);
        }
        if self.cluster.has_alarm(Alarm::Corrupt) {
            self.refuse(Blocker::CannotUpdateMember(Problem::new("the CORRUPT alarm is active").remedy(first)));
        }
        self.refuse_authentication();
    }

    pub fn object(&mut self, host: &str, cause: impl std::fmt::Display, remedy: &str) {
        self.refuse(Blocker::CannotUpdateMember(Problem::new(cause).at(host).remedy(remedy)));
    }
}
