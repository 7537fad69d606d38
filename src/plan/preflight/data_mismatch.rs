//! Members that serve reads, and yet hold different data or take no writes.

use crate::etcd::Alarm;
use crate::model::{Cluster, Observation, Observed, Seat};
use crate::plan::membership::classify::Roster;
use crate::plan::quorum::Tally;
use crate::plan::recovery::from_database::restore_from;
use crate::plan::{Blocker, Job, Plan, Planner};
use crate::problem::Problem;
use crate::wording::{enumerated, joined};

fn names<'s>(seats: impl Iterator<Item = &'s Seat>) -> Vec<String> {
    let mut names: Vec<String> = seats.map(Seat::name).collect();
    names.sort();
    names
}

/// Nothing if the members agree, or were not compared.
pub fn different_data(cluster: &Cluster) -> Option<Problem> {
    let compared = || cluster.seats.iter().filter_map(|seat| Some((seat, seat.fingerprint?)));
    let (richest, most) = compared().max_by_key(|(seat, one)| (one.revision, std::cmp::Reverse(seat.name())))?;
    let least = compared().map(|(_, one)| one.revision).min().filter(|_| cluster.has_different_data())?;
    let outvoted = names(cluster.seats.iter().filter(|seat| cluster.is_outvoted(seat)));
    let others = names(compared().filter(|(_, one)| *one != most).map(|(seat, _)| seat));
    let alike = names(compared().filter(|(_, one)| *one == most).map(|(seat, _)| seat));
    let (name, replace) = (richest.name(), |hosts: &[String]| format!("`scaleup --replace {}`", joined(hosts, ",")));
    let remedy = if most.revision > least && cluster.is_odd_one_out(richest) {
        format!(
            "{name} has revisions that others lack. To keep its data, {}. That gives up whatever only the others have. \
             To give up its data instead, run {}.",
            restore_from(&name),
            replace(&alike)
        )
    } else if !outvoted.is_empty() {
        format!("Rebuild what differs from the majority: {}.", replace(&outvoted))
    } else {
        format!(
            "No majority agrees, so decide whose data is right. To keep that of {name}, run {}. To give it up, run {}.",
            replace(&others),
            replace(&alike)
        )
    };
    let mut lines: Vec<String> =
        compared().map(|(seat, one)| format!("{}: {} at revision {}", seat.name(), one.hash, one.revision)).collect();
    lines.sort();
    lines.extend(cluster.comparison.iter().filter_map(Observed::known).flat_map(|one| one.evidence.clone()));
    Some(Problem::new(format!("the members' data differs at revision {least}")).evidence(lines).remedy(remedy))
}

/// Returns `None` if the members were compared, or if no comparison was due.
pub fn failed_comparison(observation: &Observation, cluster: &Cluster) -> Option<Problem> {
    let problem = cluster.comparison.as_ref()?.why_unknown()?.clone();
    if cluster.seats.iter().all(|seat| observation.is_admitted(seat)) {
        return Some(problem);
    }
    let problem = Problem::new("the members' data can't be compared without a login to etcd");
    Some(problem.remedy("Give etcd_root_password, or etcd_root_cert_file with etcd_root_key_file."))
}

pub fn no_writes(cluster: &Cluster) -> Option<Problem> {
    let stuck = || cluster.seats.iter().filter(|seat| cluster.unwritable.contains(&seat.member.id));
    let richest = stuck().max_by_key(|seat| seat.status().map(|status| status.revision))?;
    let mending = match Tally::of(cluster).healthy > 2 * stuck().count() {
        true => format!("run `scaleup --replace {}`", joined(names(stuck()), ",")),
        false => restore_from(&richest.name()),
    };
    let remedy = match cluster.has_different_data() {
        true => "Mend the difference in the members' data.".to_owned(),
        false => format!("Check whether its disk is stalled. If it isn't, its log has lost its end: {mending}."),
    };
    Some(
        Problem::new(format!("a write would time out on {}, though reads work", enumerated(names(stuck()))))
            .remedy(remedy),
    )
}

impl Planner<'_> {
    /// Only `--replace` settles a tie: a group says where a host should be, not whose data is right.
    pub fn judge_data_of_members(&mut self, roster: &Roster<'_>, is_converging: bool) {
        let cluster = self.cluster;
        let is_given_up = |seat: &Seat| self.wish.orders.replace.contains(&seat.name());
        let odd: Vec<&Seat> =
            cluster.seats.iter().filter(|seat| cluster.is_odd_one_out(seat) && !is_given_up(seat)).collect();
        let is_disputed = roster.staying().any(|member| {
            cluster.is_odd_one_out(member.seat) && odd.iter().any(|other| other.fingerprint != member.seat.fingerprint)
        });
        let is_uncompared = cluster.seats.len() == 1 && roster.newcomers.is_empty() && is_converging;
        let is_outvoted = roster.staying().any(|member| cluster.is_outvoted(member.seat));
        if cluster.has_alarm(Alarm::Corrupt) && (is_disputed || is_outvoted || is_uncompared) {
            self.refuse(Blocker::Corrupt { is_outvoted, suspects: names(odd.into_iter()) });
        } else if let Some(problem) = different_data(cluster).filter(|_| is_disputed || is_outvoted) {
            self.refuse(Blocker::Data(problem));
        } else if roster.staying().any(|member| cluster.unwritable.contains(&member.seat.member.id)) {
            no_writes(cluster).into_iter().for_each(|problem| self.refuse(Blocker::Data(problem)));
        }
    }

    /// If the members could not be compared, refuses a join, the removal of a healthy voter, and an empty plan while a
    /// comparison is owed. Other repairs go ahead, with a warning.
    pub fn require_comparison(&mut self, plan: &Plan) {
        let is_owed =
            self.cluster.seats.iter().any(|seat| self.host_of(seat).is_some_and(|host| host.facts.owes_comparison));
        let Some(problem) = failed_comparison(self.observation, self.cluster) else { return };
        let relies_on_it = |job: &Job| match job {
            Job::Remove(removal) => removal.ailment.is_none() && !removal.is_learner,
            job => matches!(job, Job::Join(_)),
        };
        // Where etcd's authentication is the cause, the blocker for that says more.
        if plan.jobs.iter().any(relies_on_it) && self.blockers.is_empty() {
            self.refuse(Blocker::Data(problem));
        } else if is_owed && plan.is_empty() {
            self.refuse(Blocker::Data(problem.context("a member has joined or started, and has yet to be checked")));
        } else {
            self.warn(problem);
        }
    }
}
