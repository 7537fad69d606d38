//! Plans around the ways in which members check their callers: etcd's own users, and the names allowed in certificates.

use crate::address::Address;
use crate::etcd::{AuthStatus, Feature, Role, Settings, Version};
use crate::model::EtcdInstance;
use crate::pki::Allowed;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{CurrentMember, ReachableHost};
use crate::plan::{Blocker, PreflightBlocker};
use crate::problem::Problem;

/// Returns where a new member keeps its copy of the token key that `member` has at `path`. That is always inside
/// `conf_dir`, the only folder that a container is sure to see.
pub fn token_key_place(member: &EtcdInstance, option: &str, path: &str, conf_dir: &str) -> String {
    match member.absolute(path).strip_prefix(&format!("{}/", member.conf_dir())) {
        Some(inside) => format!("{conf_dir}/{inside}"),
        None => format!("{conf_dir}/jwt-{option}.pem"),
    }
}

pub fn is_authentication_on(inputs: &Inputs<'_>) -> bool {
    inputs.observation.has_authentication(inputs.cluster)
}

pub fn refuse_authentication(inputs: &Inputs<'_>, findings: &mut Findings) {
    inputs
        .observation
        .denials(inputs.cluster)
        .into_iter()
        .for_each(|denial| findings.refuse(PreflightBlocker::Authentication(denial)));
    if inputs.cluster.members.iter().any(|observed| *inputs.observation.auth_status(observed) == AuthStatus::Untested) {
        findings.warn(
            Problem::new("etcd's own authentication is on, and scaleup's login can't be tested without quorum").remedy(
                "If etcd_root_password is wrong, the run stops once there is quorum. In that case, correct it and run \
                 this again.",
            ),
        );
    }
}

/// Whether a new member must not treat a certificate's name as an etcd user, because the reference member doesn't.
/// From 3.4 a port can demand certificates without doing so. A new member that did would give root's rights to
/// whoever holds a certificate named root.
pub fn keeps_names_from_users(inputs: &Inputs<'_>, reference_member: &CurrentMember<'_>, role: Role) -> bool {
    role == Role::Client
        && is_authentication_on(inputs)
        && reference_member.version.has(Feature::TrustImpliesClientAuth)
        && !reference_member.settings.is_on("client-cert-auth")
}

/// Points the inherited `auth-token` at the new member's copies of the token keys. The members check each other's
/// tokens, so a new member needs the same keys.
pub fn with_token_keys(
    findings: &mut Findings,
    inherited: Settings,
    new_member: ReachableHost<'_>,
    reference_member: &CurrentMember<'_>,
    conf_dir: &str,
) -> Settings {
    let is_inherited = new_member.spec.settings.get("auth-token").is_none();
    if let Some(path) = reference_member.host.facts.unreadable_token_key.as_ref().filter(|_| is_inherited) {
        let problem = Problem::new(format!("its auth-token names {path}, which is missing"))
            .at(reference_member.host.name)
            .remedy("Put the keys on the joining hosts yourself, and set auth-token for them in etcd_settings.");
        findings.refuse(PreflightBlocker::Authentication(problem));
    }
    inherited.with_token_key_files(|option, path| token_key_place(reference_member.instance, option, path, conf_dir))
}

/// The names that a port's new certificate may have.
pub fn allowed_names(
    inputs: &Inputs<'_>,
    reference_member: &CurrentMember<'_>,
    role: Role,
) -> Result<Allowed, Blocker> {
    let names = |key| -> Result<Vec<Address>, Blocker> {
        Ok(names_allowed_by_all(inputs, reference_member, key)?.iter().filter_map(|name| name.parse().ok()).collect())
    };
    if role == Role::Peer {
        let common_names = names_allowed_by_all(inputs, reference_member, "peer-cert-allowed-cn")?;
        return Ok(Allowed { common_names, names: names("peer-cert-allowed-hostname")? });
    }
    // A server certificate acts as a client certificate only for etcd's own gateway. So it needs an allowed name
    // only if the reference member's certificate has one.
    let allowed = Allowed { names: names("client-cert-allowed-hostname").unwrap_or_default(), ..Allowed::default() };
    let members_get_in =
        reference_member.host.facts.client.chain.first().is_none_or(|leaf| allowed.defects(leaf).is_empty());
    Ok(if members_get_in { allowed } else { Allowed::default() })
}

/// Returns the names that every member with the setting `key` allows. The list is empty if no member has that
/// setting.
fn names_allowed_by_all(
    inputs: &Inputs<'_>,
    reference_member: &CurrentMember<'_>,
    key: &str,
) -> Result<Vec<String>, Blocker> {
    let members = inputs.cluster.members.iter().filter(|observed| observed.is_healthy()).filter_map(|observed| {
        let host = inputs.host_of(observed).filter(|host| inputs.is_wanted(host.name))?;
        Some((host.facts.instance()?.settings(), observed.status()?.version))
    });
    let all = [(reference_member.settings.clone(), reference_member.version)].into_iter().chain(members);
    let common = all
        .filter_map(|(settings, version)| Some(listed(settings.get(key)?, version)))
        .reduce(|common, list| common.into_iter().filter(|name| list.contains(name)).collect());
    if common.as_ref().is_some_and(Vec::is_empty) {
        let problem = Problem::new(format!(
            "the members' {key} settings have no name in common, so no new member could connect to them all"
        ));
        return Err(PreflightBlocker::Authentication(
            problem.remedy("Allow one common name on every member, and restart the members one at a time."),
        )
        .into());
    }
    Ok(common.unwrap_or_default())
}

fn listed(text: &str, version: Version) -> Vec<String> {
    if version.has(Feature::SeveralAllowedNames) {
        text.split(',').map(str::to_owned).collect()
    } else {
        vec![text.to_owned()]
    }
}
