//! Sets a member up for another runtime, keeping its data and its certificates.

use crate::etcd::settings::catalogue::is_removed;
use crate::etcd::{Feature, Role, Settings};
use crate::model::{DEFAULT_PROGRAM, Runtime};
use crate::plan::MemberConfig;
use crate::plan::findings::Findings;
use crate::plan::member_config::new_member::usual_places;
use crate::plan::member_config::runtime::{Software, package_config_file};
use crate::plan::membership::classify::CurrentMember;

/// The user that etcd runs as in both kinds of package.
const USER: &str = "etcd";

fn is_path(key: &str) -> bool {
    key.ends_with("-file") && key != "config-file" || key == "wal-dir"
}

impl MemberConfig {
    /// Returns every path that etcd reads or writes, except its config.
    pub fn owned_paths(&self) -> Vec<String> {
        let tls = self.client.tls.iter().chain(&self.peer.tls);
        let files = tls.flat_map(|tls| [&tls.cert_file, &tls.key_file].into_iter().chain(&tls.trusted_ca_file));
        let others = self.settings.iter().filter(|(key, _)| is_path(key)).map(|(_, path)| path);
        let token_keys = self.settings.token_key_files().into_iter().map(|(_, path)| path);
        let all = [&self.data_dir].into_iter().chain(files).map(String::as_str).chain(others).chain(token_keys);
        all.map(str::to_owned).collect()
    }
}

/// Returns the member's config for `runtime`. Every path becomes the host's path, and the templates mount each at
/// the same place in a container.
pub fn plan_runtime_change(
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    runtime: Runtime,
    changes: &Settings,
) -> Option<MemberConfig> {
    let (instance, system) = (member.instance, &member.host.facts.basic_facts.system);
    let unit = instance.unit.as_ref()?;
    let outside = |path: &str| instance.readable_path(path);
    let mut settings = member.settings.clone().overlaid_with(changes).with_token_key_files(|_, path| outside(path));
    settings = settings.filtered(|key, _| !is_removed(key, member.requested_version()) || changes.get(key).is_some());
    for (key, path) in settings.filtered(|key, value| is_path(key) && !value.is_empty()).iter() {
        settings.set(key, outside(path));
    }
    settings.set("data-dir", instance.host_data_dir());
    if settings.get(Role::Client.advertise_key()).is_none() {
        settings.set(Role::Client.advertise_key(), member.observed.member.client_urls.join(","));
    }

    let mut config = member.config_with(settings.clone(), false);
    for role in Role::BOTH {
        // Where a CA file already makes etcd demand certificates, leave `client-cert-auth` as it is. Turning it on
        // would also make a certificate's name an etcd user.
        let is_implied = member.requested_version().has(Feature::TrustImpliesClientAuth);
        let tls = role.pick(&mut config.client.tls, &mut config.peer.tls).iter_mut().filter(|_| is_implied);
        tls.for_each(|tls| tls.client_cert_auth = settings.is_on(&role.key("client-cert-auth")));
    }
    if let Some(path) = config.owned_paths().iter().find(|path| path.starts_with("/proc/")) {
        let remedy = format!("Move that path into {} or {} on the host.", config.conf_dir, config.data_dir);
        findings.refuse_update(member.host.name, format!("as {runtime}, etcd would not see {path}"), &remedy);
        return None;
    }
    if unit.container.as_ref().is_some_and(|container| !container.has_host_network) {
        let cause = format!("the container of {} is not on the host's network", unit.name);
        findings.refuse_update(member.host.name, cause, "Rebuild this member in the new runtime with --replace.");
        return None;
    }

    let package_config_file = (runtime == Runtime::Package).then(|| package_config_file(system.package_manager));
    let software = Software { runtime, package_config_file, ..Software::default() };
    let (name, config_file, config_format) =
        usual_places(&software, system.manifest_folder.as_deref(), &config.conf_dir);
    let mut other_variables = unit.other_variables();
    other_variables.retain(|name, _| !name.starts_with("DAEMON_"));
    other_variables.extend((system.has_proxy || unit.has_proxy).then(|| ("NO_PROXY".to_owned(), "*".to_owned())));
    if system.is_arm64() && !member.requested_version().has(Feature::Arm64) {
        other_variables.insert("ETCD_UNSUPPORTED_ARCH".to_owned(), "arm64".to_owned());
    }
    Some(MemberConfig {
        runtime,
        engine: system.engine(runtime).map(str::to_owned),
        program: (runtime == Runtime::Binary).then(|| DEFAULT_PROGRAM.to_owned()),
        user: (!runtime.is_container()).then(|| USER.to_owned()),
        unit: name,
        config_file,
        config_format,
        other_variables,
        ..config
    })
}
