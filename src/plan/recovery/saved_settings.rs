//! Reads the settings for a blank host in a restore from the cluster file that was saved beside the snapshot.

use crate::etcd::settings::translation::translated;
use crate::etcd::upgrade::Usage;
use crate::etcd::{ClusterFile, Feature, Role, Settings, Url, Version, settings};
use crate::model::path::beneath;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::copy_layout::NewMemberIdentity;
use crate::plan::member_config::new_member::on_same_network;
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::tls::policy::Policy;
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal, MemberSpec};

pub fn saved_cluster_file<'a>(inputs: &Inputs<'a>) -> Option<&'a ClusterFile> {
    if let Goal::Restore(file) = &inputs.spec.run_options.goal { file.cluster_file.as_deref() } else { None }
}

fn all_saved_settings(inputs: &Inputs<'_>) -> Settings {
    saved_cluster_file(inputs).and_then(|file| file.settings.clone()).unwrap_or_default()
}

/// Returns the spec, with the saved ports and TLS choice wherever the inventory doesn't set them.
pub fn spec_as_saved(inputs: &Inputs<'_>) -> ClusterSpec {
    let saved = all_saved_settings(inputs);
    let port = |role: Role| Some(saved.advertised(role).into_iter().find(|url| url.address.is_routable())?.port);
    let mut spec =
        ClusterSpec { tls: inputs.spec.tls.or_else(|| saved_cluster_file(inputs)?.has_tls), ..inputs.spec.clone() };
    for member in spec.members.values_mut() {
        member.client_port = member.client_port.or(port(Role::Client));
        member.peer_port = member.peer_port.or(port(Role::Peer));
    }
    spec
}

pub fn settings_as_saved(inputs: &Inputs<'_>, findings: &mut Findings, version: Version) -> Settings {
    let all = all_saved_settings(inputs);
    let saved_version = saved_cluster_file(inputs).and_then(|file| file.etcd_version);
    let all = saved_version.and_then(|from| translated(&all, from, version, Usage::default()).ok()).unwrap_or(all);
    let is_in_data_dir = |log: &str| all.get("data-dir").is_some_and(|data| beneath(log, data).is_some());
    let saved = all.filtered(|key, value| {
        settings::is_carried_over(key)
            && !settings::is_for_first_start(key)
            && !(key == "wal-dir" && is_in_data_dir(value))
    });
    let lacks_its_file = |key: &str| match key {
        "auth-token" => saved.token_key_files().iter().any(|(option, _)| inputs.spec.saved_token_key(option).is_none()),
        _ => ClusterFile::saves_file_of(key) && saved_cluster_file(inputs).and_then(|file| file.file(key)).is_none(),
    };
    let lacking = saved.filtered(|key, value| !value.is_empty() && lacks_its_file(key));
    for (key, _) in lacking.iter() {
        let is_stated = |host: &MemberSpec| host.settings.iter().any(|(stated, _)| stated == key);
        if !inputs.spec.members.values().all(is_stated) {
            let cause = format!("the saved setting {key} names a file that was not saved with the snapshot");
            findings.refuse(RecoveryBlocker::CannotRestore(Problem::new(cause).remedy(format!(
                "Put the file on these hosts, and give {key} in etcd_settings. To do without it, set etcd_settings={{'{key}': None}}."
            ))));
        }
    }
    saved.filtered(|key, _| lacking.get(key).is_none())
}

/// Has the restored client port check its clients as the saved one did, so that the same clients get in as the same users.
pub fn check_clients_as_saved(inputs: &Inputs<'_>, policy: &mut Policy, version: Version) {
    let Goal::Restore(file) = &inputs.spec.run_options.goal else { return };
    let saved = all_saved_settings(inputs);
    if !saved.listeners(Role::Client).iter().any(|url| url.tls && !url.address.is_loopback()) {
        return;
    }
    let saved_version = saved_cluster_file(inputs).and_then(|file| file.etcd_version).unwrap_or(version);
    if !saved.demands_certificates(Role::Client, saved_version) {
        policy.bundle.clear();
        policy.demands_certificates = false;
    } else if file.contents.has_authentication && version.has(Feature::TrustImpliesClientAuth) {
        // The trusted CA file alone demands a certificate. With this setting, its name would also log a user in.
        policy.demands_certificates = saved.is_on("client-cert-auth");
    }
}

/// Returns the saved listeners for the new member `new_member`. Each address on a second network of the old host is
/// changed to the new member's address on that network.
pub fn saved_listeners(inputs: &Inputs<'_>, findings: &mut Findings, new_member: &NewMemberIdentity<'_>) -> Settings {
    let saved = all_saved_settings(inputs);
    let main_urls =
        [saved.listeners(Role::Peer), saved.advertised(Role::Peer), saved.advertised(Role::Client)].concat();
    let is_on_second_network =
        |url: &Url| url.address.is_routable() && main_urls.iter().all(|main| main.address != url.address);
    let mut listeners = Settings::default();
    // The advertised peer URL marks which of the new member's addresses is its main one.
    listeners.set(Role::Peer.advertise_key(), new_member.addresses.urls(false, Role::Peer.default_port()).1);
    for (key, list) in saved.iter().filter(|(key, _)| key.starts_with("listen-") && *key != Role::Peer.listen_key()) {
        let mut moved = Vec::new();
        for text in list.split(',') {
            let Some(url) = text.parse().ok().filter(is_on_second_network) else {
                moved.push(text.to_owned());
                continue;
            };
            match url
                .address
                .ip()
                .and_then(|ip| on_same_network(ip, &new_member.host.facts.basic_facts.system.addresses))
            {
                Some(ip) => moved.push(Url { address: ip.into(), ..url }.to_string()),
                None => {
                    let cause = format!("the saved {key} has {text}, on a network where this host has no address");
                    findings.warn(Problem::new(cause).at(new_member.host.name));
                }
            }
        }
        listeners.set(key, moved.join(","));
    }
    listeners
}
