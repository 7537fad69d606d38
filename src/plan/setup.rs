//! Works out a newcomer's config: from the inventory, else from what it had as a member, else from the members.

use super::addresses::Addresses;
use super::heritage::Heritage;
use super::provision::Placement;
use super::roster::{Newcomer, Roster, Settled};
use super::security::Security;
use super::{Endpoint, MemberConfig, Planner};
use crate::address::Address;
use crate::etcd::{Feature, Role, Settings, Url, settings};
use crate::host::Installation;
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
        let layout: &Installation = heritage.setup.unwrap_or(model.installation);
        let conf_dir = host.wish.conf_dir.clone().unwrap_or_else(|| layout.conf_dir());
        let [client, peer] = Role::BOTH.map(|role| {
            let mut endpoint = endpoint(newcomer, role, &addresses, &heritage, pattern);
            endpoint.tls = pattern.security.policy(role).map(|policy| {
                let advertised = endpoint.advertise_urls.iter().filter_map(|url| url.parse::<Url>().ok());
                let placement = Placement {
                    names_in_use: advertised
                        .map(|url| url.address)
                        .filter(|name| *name != addresses.advertised)
                        .collect(),
                    earlier: heritage.setup.and(host.facts.certificates(role).chain.first()),
                    ..Placement::usual(role, &conf_dir, pattern.security)
                };
                self.tls(host, &name, &addresses, policy, placement.or_left_on(host, &conf_dir, policy))
            });
            endpoint
        });
        let software = software?;
        let unit = host
            .facts
            .survey
            .units
            .iter()
            .find(|unit| unit.name == software.runtime.usual_unit() && !software.runtime.is_container());
        if let Some(unit) = unit.filter(|_| !has_own_data) {
            self.refuse_fixed_settings(host.name, unit);
        }
        let inherited = self.inherited_settings(model, &addresses).overlaid_with(&host.wish.settings);
        let needs_override = host.facts.survey.system.is_arm64 && !software.version.has(Feature::Arm64);
        Some(MemberConfig {
            host: host.name.to_owned(),
            name,
            runtime: software.runtime,
            version: software.version,
            engine: host.facts.survey.system.engine(software.runtime).map(str::to_owned),
            unit: software.runtime.usual_unit().to_owned(),
            config_file: (unit
                .and_then(|unit| unit.config_file.clone())
                .or(software.package_config_file.map(str::to_owned)))
            .unwrap_or_else(|| format!("{conf_dir}/etcd.conf")),
            image: software.image,
            conf_dir,
            data_dir: host.wish.data_dir.clone().unwrap_or_else(|| layout.host_data_dir()),
            client,
            peer,
            // From 3.4, a setting given as both a flag and a variable is fatal.
            settings: inherited.filtered(|key, _| unit.is_none_or(|unit| unit.fixed_settings.get(key).is_none())),
            other_variables: needs_override
                .then(|| ("ETCD_UNSUPPORTED_ARCH".to_owned(), "arm64".to_owned()))
                .into_iter()
                .collect(),
            kept_unit: None,
            kept_authority: pattern.security.kept_authority(),
        })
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
    if role == Role::Client && pattern.model.settings.listeners(role).iter().any(|url| !url.address.is_routable()) {
        listen_urls.push(Url::loopback(url.tls, port).to_string());
    }
    let mut endpoint = Endpoint { advertise_urls: vec![url.to_string()], url, local_url, listen_urls, tls: None };
    if role == Role::Client && heritage.address().as_ref() == Some(&addresses.advertised) {
        heritage.extend_client(&mut endpoint);
    }
    endpoint
}
