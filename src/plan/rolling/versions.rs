//! Checks whether a member may move to another version, and works out which of its settings must change.

use crate::etcd::settings::translation::translated;
use crate::etcd::upgrade::Usage;
use crate::etcd::{Feature, Role, Settings, Version, upgrade};
use crate::model::config_format::flags;
use crate::model::{Runtime, Unit};
use crate::pki;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::preflight::etcd_auth::is_authentication_on;
use crate::plan::preflight::member_lists::shared_peer_url;
use crate::plan::rolling::blocker::RollBlocker;
use crate::problem::Problem;
use crate::spec::OperationFilter;

/// Returns the settings that must change with the version, or `None` if the member can't move to `to`.
pub fn settings_for(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    to: Version,
) -> Option<Settings> {
    let from = member.version;
    let (oldest, newest) = (inputs.cluster.versions().min(), inputs.cluster.versions().max());
    let (oldest, newest) = (oldest.unwrap_or(from), newest.unwrap_or(from));
    let objection = if to < from {
        upgrade::objection_to_going_back(oldest, newest, to)
    } else {
        upgrade::objection(oldest, to, setting_usage(inputs))
    };
    if let Some((cause, remedy)) = objection {
        return findings.block(RollBlocker::CannotUpdateMember(Problem::new(cause).remedy(remedy)));
    }
    if to.without_patch() > from {
        check_next_series(inputs, findings, member, oldest, to);
    }
    translated_settings(inputs, findings, member, to)
}

pub fn translated_settings(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    to: Version,
) -> Option<Settings> {
    let translated = translated(&member.settings, member.version, to, setting_usage(inputs));
    let remedy = "Put both CAs in one file, and name that file in both settings.";
    let translated = translated.map_err(|why| findings.refuse_update(member.host.name, why, remedy)).ok()?;
    Some(translated.filtered(|key, value| member.settings.get(key).unwrap_or_default() != value))
}

fn setting_usage(inputs: &Inputs<'_>) -> Usage {
    let has_v2_keys =
        inputs.reachable_hosts().iter().flat_map(|host| host.facts.data()).any(|folder| folder.has_v2_keys);
    // In this case the plan turns authentication off before any member restarts.
    let goes_off = inputs.spec.auth.is_on == Some(false)
        && !inputs.spec.run_options.left_out.contains(&OperationFilter::Auth)
        && inputs.cluster.users.iter().any(|users| users.known().is_some());
    Usage { has_authentication: is_authentication_on(inputs) && !goes_off, has_v2_keys }
}

fn check_next_series(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    oldest: Version,
    to: Version,
) {
    for version in [oldest, to] {
        if let Some(latest) = upgrade::latest_patch(version).filter(|latest| version < *latest) {
            let cause =
                format!("etcd {version} is not the latest patch release of its series, which is {latest} or later");
            findings
                .warn(Problem::new(cause).remedy("etcd recommends upgrading from, and to, the latest patch release."));
        }
    }
    if let Some(problem) = shared_peer_url(inputs.cluster) {
        findings.refuse(RollBlocker::CannotUpdateMember(problem));
    }
    let host = member.host.name;
    if member.version.has(Feature::StrictFlags) || !to.has(Feature::StrictFlags) {
        return;
    }
    // A package's own unit is replaced along with the package, so only a unit that is kept needs checking.
    let is_kept = |unit: &&Unit| {
        unit.config_format.is_env_file()
            && member.requested_runtime() == unit.runtime
            && (unit.runtime != Runtime::Package || unit.own_files.iter().any(|file| flags::has_command(&file.text)))
    };
    if let Some(unit) = member.instance.unit.as_ref().filter(is_kept).filter(|unit| !unit.doubled_settings.is_empty()) {
        let keys = unit.doubled_settings.join(", --");
        let cause =
            format!("{} passes --{keys} both as flags and as environment variables, which etcd 3.4 refuses", unit.name);
        findings.refuse_update(host, cause, "Take those flags out of the unit.");
    }
    let peer = member.host.facts.certificates(Role::Peer);
    if !peer.trust.is_empty() && peer.chain.first().is_some_and(|leaf| !leaf.allows(pki::Usage::Client)) {
        let cause = "its peer certificate lacks the clientAuth usage, which etcd 3.4 requires";
        findings.refuse_update(
            host,
            cause,
            "Give this member a peer certificate that has both the serverAuth and clientAuth usages.",
        );
    }
}
