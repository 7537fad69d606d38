//! Checks `etcd_settings`: each key and value against the version that is to read it, and all against the cluster.

use crate::etcd::settings::catalogue::{Support, conflicts, expected_instead, is_complete_for, is_removed, support};
use crate::etcd::{Feature, Role, Settings, Url, Version};
use crate::model::redaction::shown;
use crate::pki::Allowed;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::rolling::v2::refuse_v2_beside_3_6;
use crate::plan::rolling::wanted_members;
use crate::plan::{MemberConfig, Operation, OperationKind, Plan};
use crate::problem::Problem;
use crate::spec::Goal;

const PLACE: &str = "etcd_settings";

impl MemberConfig {
    /// Returns the member's settings, together with its listeners and the settings that its unit fixes.
    fn effective_settings(&self) -> Settings {
        let fixed = self.kept_unit.as_ref().map(|unit| unit.fixed_settings.clone()).unwrap_or_default();
        let mut all = fixed.overlaid_with(&self.settings).filtered(|key, _| !is_removed(key, self.version));
        for role in Role::BOTH {
            all.set(role.listen_key(), self.endpoint(role).listen_urls.join(","));
        }
        all
    }
}

/// Checks that `version` has each setting. etcd would ignore an unknown one, or fail to start. A key that scaleup
/// has never heard of is refused only if `is_strict`.
pub fn check_keys(findings: &mut Findings, settings: &Settings, version: Version, is_strict: bool) {
    let is_sure = is_complete_for(version);
    for (key, _) in settings.iter().filter(|(_, value)| !value.is_empty()) {
        let (remedy, refuses) = match support(key, version) {
            Support::Present => continue,
            Support::Misspelt(meant) => (format!("Did you mean {meant}?"), true),
            Support::Since(first) => (
                format!("That setting was added in etcd {}. Upgrade etcd, or remove the setting.", first.series()),
                is_sure,
            ),
            Support::Removed(first) => {
                (format!("That setting was removed in etcd {}. Remove it.", first.series()), true)
            }
            Support::Unheard => ("Check the setting's name against `etcd --help`.".to_owned(), is_sure && is_strict),
        };
        let has = if refuses { "has no" } else { "is not known to have a" };
        let problem = Problem::new(format!("etcd {version} {has} setting {key}")).at(PLACE).remedy(remedy);
        if refuses { findings.refuse(RollBlocker::CannotUpdateMember(problem)) } else { findings.warn(problem) }
    }
}

/// Checks the values in `changes`, where an empty value removes a setting. A fault is refused only if one of
/// `changes` is involved in it.
pub fn check_values(inputs: &Inputs<'_>, findings: &mut Findings, changes: &Settings, config: &MemberConfig) {
    let (all, version) = (config.effective_settings(), config.version);
    let is_changed = |key: &str| changes.iter().any(|(changed, _)| changed == key);
    let mut problems = Vec::new();
    for (key, value) in changes.iter().filter(|(_, value)| !value.is_empty()) {
        if let Some(expected) = expected_instead(key, value, version) {
            let cause = format!("etcd {version} can't use `{}` for {key}", shown(value));
            problems.push(Problem::new(cause).remedy(format!("Give {expected}.")));
        }
    }
    let involved = conflicts(&all).into_iter().filter(|conflict| conflict.keys.iter().any(|key| is_changed(key)));
    problems.extend(involved.map(|conflict| conflict.problem));
    if is_changed("quota-backend-bytes") {
        // A restore replaces the database, and checks the quota against its snapshot.
        let is_replaced = matches!(inputs.spec.run_options.goal, Goal::Restore(_));
        problems.extend(all.check_quota(if is_replaced { 0 } else { inputs.cluster.db_bytes() }).err());
    }
    if !version.has(Feature::NoV2Keys) {
        refuse_v2_beside_3_6(inputs, findings, changes, &config.host);
    }
    problems.extend(peers_locked_out(inputs, changes, version));
    problems.extend(missing_files(inputs, changes, &config.host));
    problems.extend(foreign_listeners(inputs, changes, &config.host));
    problems.into_iter().for_each(|problem| findings.refuse(RollBlocker::CannotUpdateMember(problem.at(PLACE))));
}

/// Returns a problem for each member whose peer certificate the new settings would reject. A member that rejects
/// its peers can still look healthy, so a roll would go on until quorum was lost.
fn peers_locked_out(inputs: &Inputs<'_>, changes: &Settings, version: Version) -> Vec<Problem> {
    let names = |key: &str| match changes.get(key) {
        Some(list) if version.has(Feature::SeveralAllowedNames) => list.split(',').map(str::to_owned).collect(),
        name => Vec::from_iter(name.map(str::to_owned)),
    };
    let allowed = Allowed {
        common_names: names("peer-cert-allowed-cn"),
        names: names("peer-cert-allowed-hostname").iter().filter_map(|name| name.parse().ok()).collect(),
    };
    let problem = |member: &CurrentMember<'_>| {
        // This member shows its peers a separate client certificate, which scaleup has not read.
        if member.settings.get("peer-client-cert-file").is_some() {
            return None;
        }
        let defect = allowed.defects(member.host.facts.peer.chain.first()?).into_iter().next()?;
        let cause = format!("{} would be locked out, since its peer certificate {defect}", member.host.name);
        Some(Problem::new(cause).remedy("Allow a name that every member's peer certificate has."))
    };
    wanted_members(inputs).iter().filter_map(problem).collect()
}

/// Returns a problem for each setting that names a missing file. etcd would start without its revocation list, for
/// example, and then reject every new connection.
fn missing_files(inputs: &Inputs<'_>, changes: &Settings, host: &str) -> Vec<Problem> {
    let Some(facts) = inputs.observation.host(host).filter(|facts| facts.holds_used_data()) else {
        return Vec::new();
    };
    let problem = |key: &String| {
        let cause = format!("{key} names {}, and etcd on {host} sees no such file", changes.get(key)?);
        Some(Problem::new(cause).remedy("Put the file there first, or correct the path."))
    };
    facts.installer_files.missing_requested_files.iter().filter_map(problem).collect()
}

/// Returns a problem for each listener on an address that the host doesn't have. That happens when a value that is
/// set for a whole group names one host's address.
fn foreign_listeners(inputs: &Inputs<'_>, changes: &Settings, host: &str) -> Vec<Problem> {
    let Some(facts) = inputs.observation.host(host) else { return Vec::new() };
    // The hosts that `render` plans for have not been seen, and a container may have a network of its own.
    let containers = facts.instance().and_then(|found| found.unit.as_ref()?.container.as_ref());
    if facts.basic_facts.system.boot.is_empty() || containers.is_some_and(|container| !container.has_host_network) {
        return Vec::new();
    }
    let mut problems = Vec::new();
    for (key, list) in changes.iter().filter(|(key, _)| key.starts_with("listen-")) {
        let addresses = list.split(',').filter_map(|url| url.parse::<Url>().ok()).map(|url| url.address);
        for address in addresses.filter(|one| one.ip().is_some() && one.is_routable() && !facts.owns(one)) {
            let cause = format!("{key} names {address}, which is not an address of {host}");
            problems.push(Problem::new(cause).remedy("Use 0.0.0.0 or 127.0.0.1, or give each host its own value."));
        }
    }
    problems
}

/// Checks `etcd_settings` for each host that gets a new member config. A setting that the members already run with
/// is skipped: it is not a new mistake, and must not hold up a repair.
pub fn check_new_members_settings(inputs: &Inputs<'_>, findings: &mut Findings, plan: &Plan) {
    let running: Vec<Settings> = wanted_members(inputs).into_iter().map(|member| member.settings).collect();
    // For a new cluster, check the predicted joins too, so that no bootstrap member is started if the others could
    // never join it.
    let operations: Vec<&Operation> = if plan.has(OperationKind::Create) {
        plan.all_operations().collect()
    } else {
        plan.operations.iter().collect()
    };
    for config in operations.into_iter().filter(|operation| operation.sets_up_member()).map(Operation::config) {
        let requested = inputs.spec.host(&config.host).map(|host| host.settings.clone()).unwrap_or_default();
        let new = requested.filtered(|key, _| running.iter().all(|settings| settings.get(key).is_none()));
        check_keys(findings, &new, config.version, false);
        let untried = requested.filtered(|key, value| running.iter().all(|settings| !settings.has_value(key, value)));
        check_values(inputs, findings, &untried, config);
    }
}
