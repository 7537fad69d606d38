//! What must happen before an upgrade to 3.6 or 3.7, which crash on what the v2 API leaves in the log.

use super::Roll;
use crate::etcd::{Feature, Settings};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::rolling::may_be_rolled;
use crate::plan::rolling::step::checked_roll;
use crate::plan::{HostOnly, Operation};
use crate::problem::Problem;
use crate::spec::{OperationFilter, Purpose};
use crate::wording::count;

const ENABLE_V2: &str = "enable-v2";

fn gains(roll: &Roll, feature: Feature) -> bool {
    roll.config.version.has(feature) && !roll.before.etcd_version.has(feature)
}

pub fn raft_snapshot_before(rolls: &[Operation]) -> Option<Operation> {
    let mut rolls = rolls.iter().filter_map(Operation::roll);
    let first = rolls.find(|roll| gains(roll, Feature::NoV2Keys) || gains(roll, Feature::NoV2Entries))?;
    Some(Operation::RaftSnapshot(HostOnly { config: first.config.clone() }))
}

/// Plans the rolls that turn `enable-v2` off before an upgrade to 3.6. While any member has the v2 API on, even a
/// health check there puts a v2 entry into every log.
pub fn v2_rolls(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    members: &[CurrentMember<'_>],
    rolls: &[Operation],
) -> Vec<Operation> {
    if !rolls.iter().filter_map(Operation::roll).any(|roll| gains(roll, Feature::NoV2Keys)) {
        return Vec::new();
    }
    refuse_v2_on_others(inputs, findings, members);
    let mut off = Settings::default();
    off.set(ENABLE_V2, "");
    let mut operations = Vec::new();
    for member in members.iter().filter(|member| !member.version.has(Feature::NoV2Keys)) {
        refuse_v2_keys(findings, member);
        if !member.settings.is_on(ENABLE_V2) {
            continue;
        }
        if let Some(installed) = member.installed_version().filter(|installed| installed.has(Feature::NoV2Keys)) {
            let cause =
                format!("this member must restart without enable-v2 first, but a restart would bring up {installed}");
            findings.refuse_update(
                member.host.name,
                cause,
                &format!("Install etcd {} there again, and run this again.", member.version),
            );
        } else if may_be_rolled(inputs, member, Purpose::DisableV2) {
            operations.push(checked_roll(
                inputs,
                findings,
                member,
                Roll::with_settings(member, Purpose::DisableV2, &off),
            ));
        } else {
            let cause = "this member has enable-v2 on, which must be off on every member before any runs 3.6";
            let remedy = "Run without --limit. Or first remove the setting from every member with \
                          etcd_settings={'enable-v2': None}.";
            findings.refuse_update(member.host.name, cause, remedy);
        }
    }
    operations
}

/// Refuses the upgrade if a member that this run doesn't roll may have `enable-v2` on, such as one that leaves in a
/// later run.
fn refuse_v2_on_others(inputs: &Inputs<'_>, findings: &mut Findings, members: &[CurrentMember<'_>]) {
    let run_options = &inputs.spec.run_options;
    let stays_for_now = |name: &str| {
        run_options.outside_limit.contains(name) || run_options.left_out.contains(&OperationFilter::Remove)
    };
    for observed in inputs.cluster.members.iter().filter(|observed| stays_for_now(&observed.name())) {
        let found = inputs.host_of(observed).and_then(|host| host.facts.instance());
        let is_rolled = members.iter().any(|member| member.observed.member.id == observed.member.id);
        if !is_rolled && found.is_none_or(|found| found.settings().is_on(ENABLE_V2)) {
            let cause = "this member may have enable-v2 on, which must be off on every member before any runs 3.6";
            findings.refuse_update(&observed.name(), cause, "Run without --limit, --only and --skip.");
        }
    }
}

/// Refuses to turn `enable-v2` on for a 3.5 member while another member runs 3.6 or later.
pub fn refuse_v2_beside_3_6(inputs: &Inputs<'_>, findings: &mut Findings, changes: &Settings, host: &str) {
    if changes.is_on(ENABLE_V2) && inputs.cluster.versions().any(|version| version.has(Feature::NoV2Keys)) {
        let cause = "enable-v2 would crash the members that run 3.6";
        findings.refuse_update(host, cause, "Take enable-v2 out of etcd_settings until every member runs 3.5.");
    }
}

fn refuse_v2_keys(findings: &mut Findings, member: &CurrentMember<'_>) {
    let facts = member.host.facts;
    let cause = match facts.v2_key_count {
        _ if member.settings.get("experimental-enable-v2v3").is_some() => {
            let cause = "experimental-enable-v2v3 serves v2 clients, which etcd 3.6 can't";
            let remedy = "Once those clients use the v3 API, remove that setting with a null in etcd_settings, and \
                          then upgrade.";
            return findings.refuse(RollBlocker::CannotUpdateMember(Problem::new(cause).remedy(remedy)));
        }
        Some(0) => return,
        Some(keys) => format!("the cluster holds {}, counting folders", count(keys, "v2 key")),
        None if facts.data().iter().any(|folder| folder.has_v2_keys) => "the cluster may hold v2 keys".to_owned(),
        None => return,
    };
    findings.refuse(RollBlocker::CannotUpdateMember(
        Problem::new(format!("{cause}, and etcd 3.6 doesn't start while there are any")).remedy(
            "Move the clients that use those keys to the v3 API. Then, with enable-v2 on, delete each key with \
             `ETCDCTL_API=2 etcdctl rm --recursive KEY`. `scaleup snapshot FILE` lists them all in FILE.cluster.json.",
        ),
    ));
}
