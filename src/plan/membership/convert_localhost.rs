//! Plans the move of a sole member from localhost to an address that new members can reach.

use super::classify::{CurrentMember, MembershipDiff};
use crate::address::Address;
use crate::etcd::{MemberId, Role, Url, settings};
use crate::model::{ConfigFormat, Unit};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::addresses::{Addresses, choose_addresses};
use crate::plan::membership::convert_container::plan_container_conversion;
use crate::plan::preflight::colocated_etcd::{refuse_duplicate_manifests, refuse_overlap_with_other_etcd};
use crate::plan::preflight::restartable::{USE_A_UNIT, not_mounted};
use crate::plan::tls::ca_key::cas_to_keep;
use crate::plan::tls::certificate_source::{Placement, plan_tls};
use crate::plan::tls::policy::Security;
use crate::plan::{ConfigBlocker, Endpoint, MemberConfig, MembershipBlocker, Provision};
use crate::problem::Problem;
use crate::wording::joined;

#[derive(Clone, Debug)]
pub struct Conversion {
    pub config: MemberConfig,
    pub member_id: MemberId,
    pub stored_peer_url: String,
    /// False when someone has already edited the config, and only the stored URL is stale.
    pub needs_restart: bool,
    pub has_v2_keys: bool,
    pub fallback_config: Option<Fallback>,
}

/// The config to go back to if the conversion fails, for cases where putting the old file back won't work.
#[derive(Clone, Debug)]
pub enum Fallback {
    /// An env file with the running settings. The config on disk may have been edited since etcd started, and may not
    /// work.
    Settings(String),
    Manifest(String),
}

impl CurrentMember<'_> {
    pub fn port(&self, role: Role) -> u16 {
        let listener = self.settings.listeners(role).into_iter().min_by_key(|url| url.address.is_loopback());
        listener.map_or(role.default_port(), |url| url.port)
    }

    /// Whether one of the member's listeners serves `url`. Behind NAT, or if the URL has a host name, the addresses
    /// differ. Then any listener that is not on loopback and has the same scheme counts.
    fn answers_at(&self, role: Role, url: &Url) -> bool {
        let listeners = self.settings.listeners(role);
        if self.host.facts.owns(&url.address) {
            listeners.iter().any(|listener| listener.serves(url))
        } else {
            listeners.iter().any(|listener| !listener.address.is_loopback() && listener.tls == url.tls)
        }
    }

    fn address_in_use(&self) -> Option<Address> {
        let configured = [self.settings.advertised(Role::Peer), self.settings.listeners(Role::Peer)].concat();
        let stored = self
            .observed
            .member
            .routable_peer_url()
            .filter(|url| url.address.ip().is_none() || self.host.facts.owns(&url.address));
        configured.into_iter().chain(stored).map(|url| url.address).find(Address::is_routable)
    }
}

impl MembershipDiff<'_> {
    pub fn needs_conversion(&self) -> bool {
        let is_alone =
            self.serving_voters() == 1 && self.new_members.iter().all(|new_member| new_member.pending.is_none());
        let ([member], true) = (&self.serving[..], is_alone && self.unresolved.is_empty()) else { return false };
        let record = &member.observed.member;
        let is_reachable = |role, url: Option<Url>| url.is_some_and(|url| member.answers_at(role, &url));
        !is_reachable(Role::Peer, record.routable_peer_url())
            || !is_reachable(Role::Client, record.routable_client_url())
    }
}

pub fn plan_conversion(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    diff: &MembershipDiff<'_>,
    security: &Security,
) -> Option<Conversion> {
    let (host, instance) = (member.host, member.instance);
    let unit = editable_unit(findings, member)?;
    if unit.config_file.is_none() {
        return plan_container_conversion(inputs, findings, member, unit, diff, security);
    }
    let mut others: Vec<Address> =
        diff.new_members.iter().filter_map(|new_member| new_member.host.spec.stated_address()).collect();
    if others.is_empty() {
        others.extend(
            diff.new_members.iter().filter_map(|new_member| new_member.host.facts.ssh_address).map(Address::from),
        );
    }
    let addresses = choose_addresses(findings, host, member.address_in_use(), &others)?;
    let conf_dir = host.spec.conf_dir.clone().unwrap_or_else(|| instance.conf_dir());
    let [client, mut peer] =
        Role::BOTH.map(|role| opened_endpoint(findings, member, role, &addresses, &conf_dir, security));
    keep_files_apart(&client, &mut peer, &conf_dir);
    let is_kept = |key: &str, value: &str| {
        !value.is_empty() && settings::is_carried_over(key) && unit.fixed_settings.get(key).is_none()
    };
    let mut config = MemberConfig {
        version: member.version,
        conf_dir,
        client,
        peer,
        settings: member.settings.clone().overlaid_with(&host.spec.settings).filtered(is_kept),
        ..MemberConfig::as_found(host)
    };
    config.kept_cas = cas_to_keep(inputs, host, &config, &security.kept_authorities());
    let has_edits = has_unapplied_edits(findings, member, unit);
    // A manifest can't be put back like other files, because starting the pod moves it. So it always needs a
    // fallback.
    let is_manifest = unit.config_format == ConfigFormat::Manifest;
    let fallback_config = match unit.frame().filter(|_| is_manifest && member.why_restart_is_unsafe(false).is_none()) {
        Some(manifest) => Some(Fallback::Manifest(manifest.to_owned())),
        None => {
            (has_edits || is_manifest).then(|| Fallback::Settings(member.running_config(unit, &config.other_variables)))
        }
    };
    let has_new_file = instance.process.iter().any(|process| process.config_edit.is_some());
    let needs_restart = has_edits || has_new_file || differs_from_running(&config, member);
    if needs_restart {
        refuse_fixed_settings(findings, host.name, unit, true);
        refuse_hidden_paths(findings, &config, unit);
        refuse_duplicate_manifests(findings, host);
        refuse_overlap_with_other_etcd(findings, host, &config);
    }
    // Members must not talk through a proxy.
    config.other_variables.extend(unit.has_proxy.then(|| ("NO_PROXY".to_owned(), "*".to_owned())));
    let has_v2_keys = host.facts.data().iter().any(|folder| folder.has_v2_keys);

    Some(Conversion {
        config,
        member_id: member.observed.member.id,
        stored_peer_url: member.observed.member.peer_urls.join(","),
        needs_restart,
        has_v2_keys,
        fallback_config,
    })
}

fn editable_unit<'m>(findings: &mut Findings, member: &CurrentMember<'m>) -> Option<&'m Unit> {
    let why = match &member.instance.unit {
        None => Problem::new("no systemd unit or static pod runs its etcd").remedy(USE_A_UNIT),
        Some(unit) if unit.container.as_ref().is_some_and(|container| !container.has_host_network) => {
            Problem::new(format!("the container of {} is not on the host's network", unit.name))
                .remedy("Run the container with host networking.")
        }
        Some(unit) if unit.config_file.is_some() || unit.is_standalone() => return Some(unit),
        Some(unit) => Problem::new(format!("{} does not keep its settings anywhere that scaleup can edit", unit.name))
            .remedy(USE_A_UNIT),
    };
    findings.block(MembershipBlocker::CannotConvert { host: member.host.name.to_owned(), why })
}

/// Returns the port's endpoint after the conversion. It keeps every listener that existing clients may use, and
/// adds the routable one.
fn opened_endpoint(
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    role: Role,
    addresses: &Addresses,
    conf_dir: &str,
    security: &Security,
) -> Endpoint {
    let (settings, policy) = (&member.settings, security.policy(role));
    let (url, local_url) = addresses.urls(policy.is_some(), member.port(role));
    let mut listen_urls: Vec<String> =
        settings.listen_text(role).split(',').map(|text| text.trim().to_owned()).collect();
    if !settings.listeners(role).iter().any(|listener| listener.serves(&local_url)) {
        // Drop the old peer listeners. Nothing needs them on a sole member, and one in plain text would bypass the
        // client port's checks.
        listen_urls.retain(|_| role == Role::Client);
        listen_urls.push(local_url.to_string());
    }
    let mut advertised = settings.advertised(role);
    advertised.retain(|old| role == Role::Client && old.address.is_routable() && member.answers_at(role, old));
    if !advertised.contains(&url) {
        advertised.push(url.clone());
    }
    let tls = policy.map(|policy| {
        let usual = Placement::usual(role, conf_dir, security);
        let kept = |file: Option<&str>, usual: String| file.map_or(usual, |file| member.instance.absolute(file));
        let clients_trust = settings.trust_file(Role::Client).filter(|_| security.shares_bundle());
        let has_tls = settings.listeners(role).iter().any(|url| url.tls);
        let present = member.host.facts.certificates(role).chain.first().filter(|_| has_tls);
        let in_use = settings.advertised(role).into_iter().filter(|_| role == Role::Client);
        let placement = Placement {
            cert_file: kept(settings.get(&role.key("cert-file")), usual.cert_file),
            key_file: kept(settings.get(&role.key("key-file")), usual.key_file),
            trusted_ca_file: kept(settings.trust_file(role).or(clients_trust), usual.trusted_ca_file),
            present,
            earlier: present,
            names_in_use: in_use
                .map(|url| url.address)
                .filter(|name| present.is_some_and(|old| old.covers(name)))
                .collect(),
            role,
        };
        plan_tls(findings, member.host, member.host.name, addresses, policy, placement)
    });
    Endpoint { url, local_url, listen_urls, advertise_urls: advertised.iter().map(Url::to_string).collect(), tls }
}

fn has_unapplied_edits(findings: &mut Findings, member: &CurrentMember<'_>, unit: &Unit) -> bool {
    let keys = member.unapplied_edits(unit);
    let dropped: Vec<&&str> =
        keys.iter().filter(|key| !settings::is_managed(key) && member.host.spec.settings.get(key).is_none()).collect();
    if !dropped.is_empty() {
        let cause =
            format!("{} changed on disk since etcd started; the running values will be kept", joined(dropped, ", "));
        findings.warn(Problem::new(cause).at(member.host.name).remedy("To apply the change, put it in etcd_settings."));
    }
    !keys.is_empty()
}

/// Refuses a unit whose command line fixes a setting that scaleup manages. A conversion keeps the name and the data
/// folder, so those two may be fixed if `is_converted`.
pub fn refuse_fixed_settings(findings: &mut Findings, host: &str, unit: &Unit, is_converted: bool) {
    let stays = |key: &str| is_converted && ["name", "data-dir"].contains(&key);
    let fixed = unit.fixed_settings.iter().map(|(key, _)| key).filter(|key| settings::is_managed(key) && !stays(key));
    let keys: Vec<String> = fixed.map(str::to_owned).collect();
    if !keys.is_empty() {
        findings.refuse(ConfigBlocker::FixedSettings { host: host.to_owned(), unit: unit.name.clone(), keys });
    }
}

/// Refuses to write a certificate to a path that the container doesn't mount from the host.
fn refuse_hidden_paths(findings: &mut Findings, config: &MemberConfig, unit: &Unit) {
    let written = Role::BOTH
        .into_iter()
        .filter_map(|role| config.endpoint(role).tls.as_ref())
        .filter(|tls| !matches!(tls.provision, Provision::Keep));
    if let Some(path) = written.map(|tls| &tls.cert_file).find(|path| unit.host_path(path).is_none()) {
        let why = not_mounted(&unit.name, path);
        findings.refuse(MembershipBlocker::CannotConvert { host: config.host.clone(), why });
    }
}

/// Gives a new peer certificate other file names if it would overwrite the server's files, which existing clients
/// depend on.
pub fn keep_files_apart(client: &Endpoint, peer: &mut Endpoint, conf_dir: &str) {
    let (Some(server), Some(peer)) = (&client.tls, &mut peer.tls) else { return };
    let taken = [&server.cert_file, &server.key_file];
    for stem in ["peer", "peer-only"] {
        if !matches!(peer.provision, Provision::Keep)
            && (taken.contains(&&peer.cert_file) || taken.contains(&&peer.key_file))
        {
            (peer.cert_file, peer.key_file) = (format!("{conf_dir}/{stem}.crt"), format!("{conf_dir}/{stem}.key"));
        }
    }
}

fn differs_from_running(config: &MemberConfig, member: &CurrentMember<'_>) -> bool {
    let running = &member.settings;
    let endpoint_differs = |role: Role| {
        let endpoint = config.endpoint(role);
        !running.listeners(role).iter().any(|listener| listener.serves(&endpoint.local_url))
            || !running.advertised(role).contains(&endpoint.url)
            || endpoint.tls.as_ref().is_some_and(|tls| {
                let cert_file = running.get(&role.key("cert-file")).map(|file| member.instance.absolute(file));
                tls.client_cert_auth != running.demands_certificates(role, member.version)
                    || cert_file.as_ref() != Some(&tls.cert_file)
            })
    };
    Role::BOTH.into_iter().any(endpoint_differs)
        || config.settings.iter().any(|(key, value)| running.get(key).unwrap_or_default() != value)
}
