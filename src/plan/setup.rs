//! Works out a newcomer's config: from the inventory, else from what it had as a member, else from the members.

use super::addresses::Addresses;
use super::convert::keep_files_apart;
use super::heritage::Heritage;
use super::layout::{Heir, Layout, member_like};
use super::provision::Placement;
use super::roster::{Newcomer, Roster, Settled};
use super::security::Security;
use super::software::Software;
use super::{Endpoint, MemberConfig, Planner, Provision};
use crate::address::Address;
use crate::etcd::{Feature, Role, Settings, Url, settings};
use crate::host::{ConfigFormat, Runtime, Unit, waiting_place};
use crate::problem::Problem;

/// What every newcomer of one plan is measured against.
pub struct Pattern<'a> {
    pub roster: &'a Roster<'a>,
    pub model: &'a Settled<'a>,
    pub security: &'a Security,
    pub member_addresses: Vec<Address>,
}

impl Planner<'_> {
    pub(super) fn newcomer_config(
        &mut self,
        newcomer: &Newcomer<'_>,
        has_own_data: bool,
        pattern: &Pattern<'_>,
    ) -> Option<MemberConfig> {
        let (host, model, heritage) = (newcomer.host, pattern.model, self.heritage(newcomer));
        let registered = newcomer.pending.and_then(|seat| seat.member.routable_peer_url()).map(|url| url.address);
        let software = self.software(host, pattern.roster, model);
        let addresses = self.addresses(host, registered.or_else(|| heritage.address()), &pattern.member_addresses)?;
        let name = host.wish.name.clone().or(heritage.name.clone()).unwrap_or_else(|| host.name.to_owned());
        let (has_software, software) = (software.is_some(), software.unwrap_or_default());
        let like = member_like(pattern.roster, model, software.runtime);
        let (source, installation) = heritage.setup.map_or((like.host, like.installation), |own| (host, own));
        let layout =
            Layout::new(source, installation, &Heir { host, name: &name, addresses: &addresses, software: &software });
        let [mut client, mut peer] = Role::BOTH.map(|role| {
            let mut endpoint = endpoint(newcomer, role, &addresses, &heritage, pattern);
            endpoint.tls = pattern.security.policy(role).map(|policy| {
                let advertised = endpoint.advertise_urls.iter().filter_map(|url| url.parse::<Url>().ok());
                let usual = Placement::usual(role, &layout.conf_dir, pattern.security);
                let demands_domain = role == Role::Peer && !model.version.has(Feature::DiscoveryKeepsPeerNames);
                let domain = model.settings.get("discovery-srv").filter(|_| demands_domain);
                let placement = Placement {
                    names_in_use: advertised
                        .map(|url| url.address)
                        .chain(domain.and_then(|domain| domain.parse().ok()))
                        .filter(|name| *name != addresses.advertised)
                        .collect(),
                    earlier: heritage.setup.and(host.facts.certificates(role).chain.first()),
                    ..layout.placement(role, software.runtime, pattern.security).beside_neighbours(host, usual)
                };
                self.tls(host, &name, &addresses, policy, placement.or_left_on(host, &layout.conf_dir, policy))
            });
            endpoint
        });
        if !share_certificate(&mut client, &mut peer) {
            keep_files_apart(&client, &mut peer, &layout.conf_dir);
        }
        has_software.then_some(())?;

        let (system, runtime) = (&host.facts.survey.system, software.runtime);
        let is_packaged = |unit: &&Unit| unit.name == runtime.usual_unit() && runtime == Runtime::Package;
        let present = host.facts.survey.units.iter().find(is_packaged).filter(|_| layout.unit.is_none());
        if let Some(unit) = present.filter(|_| !has_own_data) {
            self.refuse_fixed_settings(host.name, unit, false);
        }
        let unit = layout.unit.as_ref().or(present);
        let (unit_name, config_file, config_format) =
            match unit.and_then(|unit| Some((unit, unit.config_file.clone()?))) {
                Some((unit, file)) => (unit.name.clone(), file, unit.config_format),
                None => usual_places(&software, system.manifest_folder.as_deref(), &layout.conf_dir),
            };
        let inherited = self.inherited_settings(model, &addresses);
        let inherited =
            self.with_token_keys(inherited, host, model, &layout.conf_dir).overlaid_with(&host.wish.settings);
        let mut other_variables = layout.other_variables();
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
            settings: inherited.filtered(|key, value| {
                !value.is_empty() && unit.is_none_or(|unit| unit.fixed_settings.get(key).is_none())
            }),
            other_variables,
            kept_unit: unit.cloned(),
            kept_authority: pattern.security.kept_authority(),
            program_source: software.program_source,
            inheritance: Default::default(),
        };
        Some(MemberConfig { inheritance: layout.inheritance(&config, pattern.roster, pattern.security), ..config })
    }

    fn inherited_settings(&mut self, model: &Settled<'_>, addresses: &Addresses) -> Settings {
        let mut inherited = Settings::default();
        for (key, value) in model.settings.iter().filter(|(key, _)| settings::is_carried_over(key)) {
            if key.ends_with("-file") || key == "wal-dir" {
                let warning = Problem::new(format!("newcomers don't inherit {key}, which names a path on this host"))
                    .at(model.host.name);
                self.warn(warning);
                continue;
            }
            let rehomed = |text: &str| match text.parse::<Url>() {
                Ok(url) if key.starts_with("listen-") && url.address.is_routable() => {
                    Url { address: addresses.listen.clone(), ..url }.to_string()
                }
                _ => text.to_owned(),
            };
            inherited.set(key, value.split(',').map(rehomed).collect::<Vec<_>>().join(","));
        }
        inherited
    }
}

/// The unit, the config file and its format, for a newcomer that takes them from no member.
pub(super) fn usual_places(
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

/// Where the layout has one pair of files for both ports, asks for one certificate that does for both, if one can.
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

/// Still without its certificates.
fn endpoint(
    newcomer: &Newcomer<'_>,
    role: Role,
    addresses: &Addresses,
    heritage: &Heritage<'_>,
    pattern: &Pattern<'_>,
) -> Endpoint {
    let wish = newcomer.host.wish;
    let port =
        role.pick(wish.client_port, wish.peer_port).or(heritage.port(role)).unwrap_or_else(|| pattern.model.port(role));
    let (url, local_url) = addresses.urls(pattern.security.policy(role).is_some(), port);
    let mut listen_urls = vec![local_url.to_string()];
    let serves_loopback = pattern.model.settings.listeners(role).iter().any(|url| !url.address.is_routable());
    if role == Role::Client && serves_loopback && !local_url.address.is_wildcard() {
        listen_urls.push(Url::loopback(url.tls, port).to_string());
    }
    let mut endpoint = Endpoint { advertise_urls: vec![url.to_string()], url, local_url, listen_urls, tls: None };
    if role == Role::Client && heritage.address().as_ref() == Some(&addresses.advertised) {
        heritage.extend_client(&mut endpoint);
    }
    endpoint
}
