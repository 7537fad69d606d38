//! Plans the membership changes that turn the observed cluster into the one in the inventory, and puts the operations
//! in a safe order.

pub mod blocker;
pub mod classify;
pub mod convert_container;
pub mod convert_localhost;
pub mod join;
pub mod remove;
pub mod same_cluster;

use self::classify::{CurrentMember, MembershipDiff};
use super::tls::policy::Security;
use super::{Conversion, Disarming, Join, MemberConfig, Operation, OperationKind, Plan};
use crate::etcd::Alarm;
use crate::model::KnownAuthority;
use crate::plan::MembershipBlocker;
use crate::plan::findings::{Findings, followed_by};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{awaited_voter, classify};
use crate::plan::membership::convert_localhost::plan_conversion;
use crate::plan::membership::join::plan_joins;
use crate::plan::membership::remove::{plan_departures, require_safe_removals, retire_non_members};
use crate::plan::preflight::cluster::{check_cluster, no_quorum_blocker, refuse_duplicates, refuse_force_flag};
use crate::plan::preflight::etcd_auth::refuse_authentication;
use crate::plan::preflight::restartable::require_way_back;
use crate::plan::recovery::stored_data::usable_copies;
use crate::plan::tls::add_ca::{plan_client_bundle, trust_roll};
use crate::plan::tls::ca_key::plan_key_copies;
use crate::plan::tls::key_deletion::plan_key_deletions;

#[derive(Clone, Debug)]
pub struct Start {
    pub config: MemberConfig,
    /// True if its etcd is running already, and is only waiting for the other members.
    pub is_running: bool,
    /// True if it can't become healthy until an unfinished join is finished, which the next plan does.
    pub awaits_join: bool,
}

#[derive(Default)]
struct Growth {
    conversion: Option<Conversion>,
    joins: Vec<Join>,
    signers: Vec<KnownAuthority>,
}

pub fn plan_convergence(inputs: &Inputs<'_>, findings: &mut Findings) -> Option<Plan> {
    let (diff, awaited) = (classify(inputs), awaited_voter(inputs));
    if diff.gains_by_starting(inputs.cluster) {
        return Some(plan_starts(inputs, findings, &diff, false));
    }
    let is_joining = diff.new_members.iter().any(|new_member| new_member.pending.is_some());
    let has_stopped_member = diff.stopped().next().is_some();
    if awaited.is_some() && has_stopped_member && is_joining && diff.danger_of_starting.is_none() {
        return Some(plan_starts(inputs, findings, &diff, true));
    }
    if !inputs.cluster.has_quorum() && (awaited.is_none() || has_stopped_member) {
        return findings.block(no_quorum_blocker(inputs, &diff));
    }
    let plan = plan_changes(inputs, findings, &diff);
    // The outage is the most pressing thing to say, whatever else is wrong.
    if let Some(observed) = awaited.filter(|_| !is_joining || !findings.blockers.is_empty()) {
        findings.refuse(MembershipBlocker::VoterNeverStarted {
            host: observed.host.clone().unwrap_or_else(|| observed.member.peer_urls.join(",")),
        });
    }
    plan
}

fn plan_starts<'a>(inputs: &Inputs<'a>, findings: &mut Findings, diff: &MembershipDiff<'a>, awaits_join: bool) -> Plan {
    diff.stopped().for_each(|member| refuse_force_flag(findings, member.host));
    // Members that are taking writes can't be compared on disk. They are compared by hash, and etcd gives hashes
    // only to root, so scaleup must be able to log in.
    if inputs.cluster.has_quorum() || usable_copies(inputs).iter().any(|copy| copy.storage.is_changing) {
        refuse_authentication(inputs, findings);
    }
    let start = |member: &CurrentMember<'_>| {
        Operation::Start(Start {
            config: MemberConfig::as_found(member.host),
            is_running: member.host.facts.runs_etcd(),
            awaits_join,
        })
    };
    let starts = diff.unhealthy().map(start).collect();
    let mut later = Findings::default();
    let rest = plan_changes(inputs, &mut later, diff);
    followed_by(findings, starts, inputs.cluster.voters().count(), later.finish(rest))
}

/// Plans the membership changes in a safe order. Members that don't serve are removed first. Then come a new CA,
/// the conversion and the joins. Serving members leave last, or just before their own host joins again.
fn plan_changes<'a>(inputs: &Inputs<'a>, findings: &mut Findings, diff: &MembershipDiff<'a>) -> Option<Plan> {
    check_cluster(inputs, findings, diff);
    require_safe_removals(inputs, findings, diff);
    let roll = trust_roll(inputs, findings, diff);
    let Growth { conversion, joins, signers } =
        plan_growth(inputs, findings, diff, roll.as_ref().map(|roll| &roll.authority))?;
    let voters_after = diff.staying().count() + joins.len();
    let staying = diff.staying().next().map(|member| MemberConfig::as_found(member.host));
    let anchor = staying.or_else(|| joins.first().map(|join| join.config.clone()));
    let anchor =
        anchor.or_else(|| findings.blockers.is_empty().then(|| findings.block(MembershipBlocker::NoWantedHost))?)?;

    // A voter that is registered but not running weakens the cluster now, so its join runs as early as it can.
    let can_join_at_once = diff.departures.iter().all(|departure| departure.is_serving);
    let (urgent, joins): (Vec<Join>, _) =
        joins.into_iter().partition(|join| can_join_at_once && join.is_registered && !join.as_learner);
    let (early_copies, mut late_copies): (Vec<Operation>, _) =
        plan_key_copies(inputs, findings, diff, &anchor).into_iter().partition(|_| diff.staying().next().is_some());
    let mut operations: Vec<Operation> = urgent.into_iter().map(Operation::Join).chain(early_copies).collect();
    operations.extend(retire_non_members(inputs, findings, diff));
    operations.extend(plan_departures(inputs, findings, diff, &anchor, |departure| !departure.is_serving));
    operations.extend(roll.into_iter().flat_map(|roll| roll.members).map(Operation::Trust));
    let first_part = operations.len();

    // Drop a copy of a CA's key if a join places that key anyway, as it does for a CA that scaleup made.
    let is_kept = |ca| joins.iter().flat_map(|join| &join.config.kept_cas).any(|kept| kept.certificate == ca);
    late_copies.retain(|operation| !matches!(operation, Operation::CopyCa(copy) if is_kept((*copy.authority).clone())));
    operations.extend(conversion.map(Operation::Convert));
    for join in joins {
        let host = Some(&join.config.host);
        operations.extend(plan_departures(inputs, findings, diff, &anchor, |one| {
            one.is_serving && one.observed.host.as_ref() == host
        }));
        operations.push(Operation::Join(join));
    }
    operations.extend(late_copies);
    let is_replaced = |host: &String| inputs.spec.members.contains_key(host);
    operations.extend(plan_departures(inputs, findings, diff, &anchor, |one| {
        one.is_serving && !one.observed.host.iter().any(is_replaced)
    }));
    operations.extend(plan_key_deletions(inputs, findings, &operations));
    let disarming = Disarming { config: anchor, alarm: Alarm::Corrupt };
    operations.extend(inputs.cluster.has_alarm(Alarm::Corrupt).then_some(Operation::Disarm(disarming)));
    count_voters(inputs, &mut operations);

    // New members are checked against the CAs that the members are observed to trust. So after adding a CA, the rest
    // is planned again from a new observation.
    let rolls = operations.iter().any(|operation| operation.kind() == OperationKind::Trust);
    let predicted = rolls.then(|| operations.split_off(first_part));
    let client_bundle = plan_client_bundle(inputs, diff).filter(|_| !rolls);
    Some(Plan { operations, predicted, signers, client_bundle, voters_after, ..Plan::default() })
}

fn plan_growth<'a>(
    inputs: &Inputs<'a>,
    findings: &mut Findings,
    diff: &MembershipDiff<'a>,
    new_authority: Option<&KnownAuthority>,
) -> Option<Growth> {
    let converts = !diff.new_members.is_empty() && diff.needs_conversion();
    if diff.new_members.is_empty() {
        return Some(Growth { signers: new_authority.into_iter().cloned().collect(), ..Growth::default() });
    }
    let reference_member = diff.reference_member().or_else(|| findings.block(MembershipBlocker::NoReferenceMember))?;
    let security = Security::decide(inputs, reference_member, converts, new_authority)
        .map_err(|blocker| findings.refuse(blocker))
        .ok()?;
    let conversion =
        if converts { Some(plan_conversion(inputs, findings, reference_member, diff, &security)?) } else { None };
    let mut joins = plan_joins(inputs, findings, diff, reference_member, conversion.as_ref(), &security);
    require_way_back(inputs, findings, reference_member, conversion.as_ref(), &mut joins);
    let configs: Vec<&MemberConfig> =
        conversion.iter().map(|conversion| &conversion.config).chain(joins.iter().map(|join| &join.config)).collect();
    refuse_duplicates(findings, diff, &configs);
    Some(Growth { signers: security.signers_used(&configs), conversion, joins })
}

fn count_voters(inputs: &Inputs<'_>, operations: &mut [Operation]) {
    let mut voters = inputs.cluster.voters().count();
    for operation in operations {
        match operation {
            Operation::Remove(removal) => {
                removal.voters_before = voters;
                voters = voters.saturating_sub(usize::from(!removal.is_learner));
            }
            Operation::Join(join) => voters += usize::from(join.as_learner || !join.is_registered),
            _ => {}
        }
    }
}
