//! Works out a new member's config: from the inventory, else from what it had as a member, else from the members.

pub mod listeners;
pub mod paths;
pub mod reference_member;
pub mod shared_names;
pub mod tuning;

use self::listeners::Listeners;
pub use self::listeners::on_same_network;
use self::reference_member::{ReferenceMember, ReferenceMembers};
use super::Inheritance;
use super::addresses::Addresses;
use super::copy_layout::{Layout, NewMemberIdentity, member_like};
use super::previous_identity::PreviousIdentity;
use super::runtime::Software;
use crate::address::Address;
use crate::etcd::{Feature, Role, Settings, Url};
use crate::model::{ConfigFormat, Runtime, Unit, waiting_place};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::addresses::choose_addresses;
use crate::plan::member_config::new_member::listeners::{add_listeners, shared_listeners};
use crate::plan::member_config::new_member::paths::{choose_log_dir, inherit_files};
use crate::plan::member_config::new_member::tuning::inherited_tuning;
use crate::plan::member_config::previous_identity::previous_identity;
use crate::plan::member_config::runtime::choose_software;
use crate::plan::membership::classify::{CurrentMember, MembershipDiff, NewMember};
use crate::plan::membership::convert_localhost::{keep_files_apart, refuse_fixed_settings};
use crate::plan::preflight::etcd_auth::with_token_keys;
use crate::plan::recovery::saved_settings::{saved_cluster_file, saved_listeners};
use crate::plan::tls::ca_key::cas_to_keep;
use crate::plan::tls::certificate_source::{Placement, plan_tls};
use crate::plan::tls::policy::Security;
use crate::plan::{ConfigBlocker, Endpoint, MemberConfig, Provision};

/// The inputs that all new members of one plan share.
pub struct JoinContext<'a> {
    pub diff: &'a MembershipDiff<'a>,
    pub reference_member: &'a CurrentMember<'a>,
    pub security: &'a Security,
    pub member_addresses: Vec<Address>,
}

pub fn new_member_config(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    new_member: &NewMember<'_>,
    has_own_data: bool,
    pattern: &JoinContext<'_>,
) -> Option<MemberConfig> {
    let (host, reference_member, previous_identity) =
        (new_member.host, pattern.reference_member, previous_identity(inputs, new_member));
    let registered = new_member.pending.and_then(|observed| observed.member.routable_peer_url()).map(|url| url.address);
    let software = choose_software(findings, host, pattern.diff, reference_member);
    let addresses = choose_addresses(
        findings,
        host,
        registered.or_else(|| previous_identity.address()),
        &pattern.member_addresses,
    )?;
    let suffix = if inputs.spec.holds_events_of.is_some() { "-events" } else { "" };
    let name =
        host.spec.name.clone().or(previous_identity.name.clone()).unwrap_or_else(|| format!("{}{suffix}", host.name));
    let (has_software, software) = (software.is_some(), software.unwrap_or_default());
    let like = member_like(pattern.diff, reference_member, software.runtime);
    let (source, instance) = previous_identity.setup.map_or((like.host, like.instance), |own| (host, own));
    let is_rebuilt = previous_identity.setup.is_some() && previous_identity.was_member;
    let identity = &NewMemberIdentity { host, name: &name, addresses: &addresses, software: &software, is_rebuilt };
    let layout = Layout::new(source, instance, identity);
    // A reference member that is on no host stands for a cluster that is yet to be created or restored.
    let saved = saved_cluster_file(inputs).filter(|_| reference_member.observed.host.is_none());
    let saved_listeners =
        if saved.is_some() { saved_listeners(inputs, findings, identity) } else { Settings::default() };
    let reference = |member| {
        let reference = ReferenceMember::of_member(member, identity);
        ReferenceMember { settings: reference.settings.overlaid_with(&saved_listeners), ..reference }
    };
    let references = &ReferenceMembers {
        own: previous_identity
            .setup
            .filter(|_| previous_identity.was_member)
            .map(|own| ReferenceMember::new(host, own, identity)),
        members: pattern.diff.serving.iter().map(reference).collect(),
        reference_member: ReferenceMember::of_member(reference_member, identity),
        like: ReferenceMember::of_member(like, identity),
    };
    let listeners = &Listeners { references, new_member: identity, layout: &layout };
    let [mut client, mut peer] = Role::BOTH.map(|role| {
        let mut endpoint = endpoint(new_member, role, &addresses, &previous_identity, pattern);
        add_listeners(findings, listeners, role, &mut endpoint);
        endpoint.tls = pattern.security.policy(role).map(|policy| {
            let advertised = endpoint.advertise_urls.iter().filter_map(|url| url.parse::<Url>().ok());
            let usual = Placement::usual(role, &layout.conf_dir, pattern.security);
            let demands_domain = role == Role::Peer && !reference_member.version.has(Feature::DiscoveryKeepsPeerNames);
            let domain = reference_member.settings.get("discovery-srv").filter(|_| demands_domain);
            let placement = Placement {
                names_in_use: advertised
                    .map(|url| url.address)
                    .chain(domain.and_then(|domain| domain.parse().ok()))
                    .filter(|name| *name != addresses.advertised)
                    .collect(),
                earlier: previous_identity.setup.and(host.facts.certificates(role).chain.first()),
                ..layout.placement(role, software.runtime, pattern.security).beside_other_instances(host, policy, usual)
            };
            let placement = placement.or_left_on(host, &layout.conf_dir, policy);
            let mut tls = plan_tls(findings, host, &name, &addresses, policy, placement);
            if let Provision::Issue { request, .. } = &mut tls.provision {
                shared_names::add_shared_names(request, role, &pattern.diff.serving);
            }
            tls
        });
        endpoint
    });
    if !share_certificate(&mut client, &mut peer) {
        keep_files_apart(&client, &mut peer, &layout.conf_dir);
    }
    if !has_software {
        return None;
    }

    let (system, runtime) = (&host.facts.basic_facts.system, software.runtime);
    let is_packaged = |unit: &&Unit| unit.name == runtime.usual_unit() && runtime == Runtime::Package;
    let present = host.facts.basic_facts.units.iter().find(is_packaged).filter(|_| layout.unit.is_none());
    if let Some(unit) = present.filter(|_| !has_own_data) {
        refuse_fixed_settings(findings, host.name, unit, false);
    }
    let unit = layout.unit.as_ref().or(present);
    // With `wal-dir` fixed in the unit, the trial start could not keep its log apart from the member's.
    if let Some(unit) = unit.filter(|unit| !has_own_data && unit.fixed_settings.get("wal-dir").is_some()) {
        let host = if layout.unit.is_some() { source.name } else { host.name }.to_owned();
        findings.refuse(ConfigBlocker::FixedSettings { host, unit: unit.name.clone(), keys: vec!["wal-dir".into()] });
    }
    let (unit_name, config_file, config_format) = match unit.and_then(|unit| Some((unit, unit.config_file.clone()?))) {
        Some((unit, file)) => (unit.name.clone(), file, unit.config_format),
        None => usual_places(&software, system.manifest_folder.as_deref(), &layout.conf_dir),
    };
    let mut inherited = inherited_settings(inputs, findings, listeners, reference_member);
    let copies = inherit_files(inputs, findings, &mut inherited, listeners, saved, [&client, &peer]);
    let output_folders = paths::output_folders(&inherited);
    let inherited = inherited.overlaid_with(&host.spec.settings);
    let mut other_variables = layout.other_variables(identity);
    other_variables.extend(saved.into_iter().flat_map(|file| file.go_variables.clone()));
    if system.has_proxy || unit.is_some_and(|unit| unit.has_proxy) {
        other_variables.insert("NO_PROXY".to_owned(), "*".to_owned());
    }
    if system.is_arm64() && !software.version.has(Feature::Arm64) {
        other_variables.insert("ETCD_UNSUPPORTED_ARCH".to_owned(), "arm64".to_owned());
    }
    let config = MemberConfig {
        host: host.name.to_owned(),
        name,
        runtime,
        version: software.version,
        image: software.image,
        engine: system.engine(runtime).map(str::to_owned),
        program: software.program,
        user: layout
            .unit
            .as_ref()
            .map_or((runtime == Runtime::Binary).then(|| "etcd".into()), |unit| unit.user.clone()),
        unit: unit_name,
        inherits_unit: layout.unit.is_some(),
        config_file,
        config_format,
        conf_dir: layout.conf_dir.clone(),
        data_dir: layout.data_dir.clone(),
        client,
        peer,
        // From 3.4, a setting given as both a flag and a variable is fatal.
        settings: inherited
            .filtered(|key, value| !value.is_empty() && unit.is_none_or(|unit| unit.fixed_settings.get(key).is_none())),
        other_variables,
        kept_unit: unit.cloned(),
        kept_cas: Vec::new(),
        program_source: software.program_source,
        inheritance: Default::default(),
    };
    let mut inheritance =
        Inheritance { copies, output_folders, ..layout.inheritance(&config, pattern.diff, pattern.security) };
    // The etcd whose certificate this member shares has already brought the installer's other certificates.
    let mut own_files = config.client.tls.iter().map(|tls| config.host_path(&tls.cert_file));
    if own_files.any(|file| host.facts.other_instances_tls.certificates.contains_key(&file)) {
        inheritance.client_certificates.clear();
    }
    let kept_cas = cas_to_keep(inputs, host, &config, &pattern.security.kept_authorities());
    Some(MemberConfig { inheritance, kept_cas, ..config })
}

/// Returns the inherited settings, except the `*-file` ones. A setting that the new member doesn't get may be present
/// with an empty value.
fn inherited_settings(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    listeners: &Listeners<'_>,
    reference_member: &CurrentMember<'_>,
) -> Settings {
    let Listeners { references, new_member, layout } = listeners;
    let mut inherited = inherited_tuning(inputs, findings, references, new_member.software.version);
    for key in ["listen-client-http-urls", "listen-metrics-urls"] {
        inherited.set(key, shared_listeners(findings, listeners, key));
    }
    inherited.set("wal-dir", choose_log_dir(findings, references, new_member, layout).unwrap_or_default());

    let keeps_keys = |own: &&ReferenceMember<'_>| {
        own.host.facts.unreadable_token_key.is_none()
            && own.settings.get("auth-token") == inherited.get("auth-token")
            && own.settings.token_key_files().iter().all(|(_, path)| paths::stays_in_place(own, path, layout))
    };
    if let Some(own) = references.own.as_ref().filter(keeps_keys) {
        return inherited
            .with_token_key_files(|_, path| paths::new_members_path(own, path, layout).unwrap_or_default());
    }
    inherited.set("auth-token", reference_member.settings.get("auth-token").unwrap_or_default());
    with_token_keys(findings, inherited, new_member.host, reference_member, &layout.conf_dir)
}

/// Returns the default unit, config file and config format, for a new member that has no existing unit to use.
pub fn usual_places(
    software: &Software,
    manifest_folder: Option<&str>,
    conf_dir: &str,
) -> (String, String, ConfigFormat) {
    let unit = software.runtime.usual_unit();
    let env_file = software.package_config_file.map_or_else(|| format!("{conf_dir}/etcd.conf"), str::to_owned);
    match software.runtime {
        Runtime::Package | Runtime::Binary => (unit.to_owned(), env_file, ConfigFormat::Environment),
        Runtime::Docker | Runtime::Podman => (unit.to_owned(), env_file, ConfigFormat::ContainerEnvironment),
        Runtime::StaticPod => {
            let manifest = format!("{}/{unit}", manifest_folder.unwrap_or_default());
            (manifest.clone(), waiting_place(&manifest), ConfigFormat::Manifest)
        }
    }
}

/// Merges the two certificate requests into one, if both ports use the same files and the same CA. Returns whether it
/// did.
fn share_certificate(client: &mut Endpoint, peer: &mut Endpoint) -> bool {
    let (Some(client), Some(peer)) = (&mut client.tls, &mut peer.tls) else { return false };
    let (Provision::Issue { authority, request }, Provision::Issue { authority: peers, request: own }) =
        (&mut client.provision, &mut peer.provision)
    else {
        return false;
    };
    let is_shared = (&client.cert_file, &client.key_file, &*authority) == (&peer.cert_file, &peer.key_file, &*peers);
    if is_shared {
        own.names.extend(request.names.iter().filter(|name| !own.names.contains(name)).cloned().collect::<Vec<_>>());
        *request = own.clone();
        client.requirement.allowed.common_names = peer.requirement.allowed.common_names.clone();
    }
    is_shared
}

/// Builds the new member's endpoint for `role`, without TLS files and with only the listeners that its advertised URLs
/// need.
fn endpoint(
    new_member: &NewMember<'_>,
    role: Role,
    addresses: &Addresses,
    previous_identity: &PreviousIdentity<'_>,
    pattern: &JoinContext<'_>,
) -> Endpoint {
    let spec = new_member.host.spec;
    let port = role
        .pick(spec.client_port, spec.peer_port)
        .or(previous_identity.port(role))
        .unwrap_or_else(|| pattern.reference_member.port(role));
    let (url, local_url) = addresses.urls(pattern.security.policy(role).is_some(), port);
    let listen_urls = vec![local_url.to_string()];
    let mut endpoint = Endpoint { advertise_urls: vec![url.to_string()], url, local_url, listen_urls, tls: None };
    if role == Role::Client && previous_identity.address().as_ref() == Some(&addresses.advertised) {
        previous_identity.extend_client(&mut endpoint);
    }
    endpoint
}
