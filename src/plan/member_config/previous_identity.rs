//! The name and URLs that a former member keeps when it joins again, since clients know it by them.

use crate::address::Address;
use crate::etcd::{Member, Role, Url};
use crate::model::EtcdInstance;
use crate::plan::Endpoint;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{NewMember, ReachableHost};
use crate::plan::membership::same_cluster::is_same_cluster;
use crate::spec::Goal;

/// What a host had as a member. Any value in the inventory overrides it.
pub struct PreviousIdentity<'a> {
    pub name: Option<String>,
    peer_url: Option<Url>,
    client_urls: Vec<Url>,
    /// The host's former etcd, if its config has survived.
    pub setup: Option<&'a EtcdInstance>,
    /// The host really was a member, so `setup` is not just left over from a failed attempt to join.
    pub was_member: bool,
}

pub fn previous_identity<'h>(inputs: &Inputs<'_>, new_member: &NewMember<'h>) -> PreviousIdentity<'h> {
    let host = new_member.host;
    // The URLs that copied hosts list are the original's.
    let cluster = inputs.observation.cluster.as_ref().ok().filter(|cluster| !cluster.has_copies());
    let seen = cluster.and_then(|cluster| cluster.member_on(host.name));
    let record = seen.map(|observed| &observed.member).or_else(|| inputs.spec.run_state.former_members.get(host.name));
    let record = record.filter(|member| member.routable_peer_url().is_some());
    let is_own = |url: &Url| url.address.is_routable() && is_address_of(host, &url.address);
    let own = |urls: &[String]| urls.iter().filter_map(|url| url.parse().ok()).filter(is_own).collect::<Vec<Url>>();
    // After a restore, only the host's config is left to show that it was a member.
    let is_restored = matches!(inputs.spec.run_options.goal, Goal::Restore(_) | Goal::Regrow(_));
    let is_recorded = record.is_some_and(Member::has_started);
    // A rebuild that was killed during its trial has left the member's settings in the trial's config.
    let is_ours = |found: &EtcdInstance| {
        if found.is_trial() {
            is_recorded
        } else {
            is_same_cluster(inputs, host) || record.is_some() && host.facts.local_view().is_none() || is_restored
        }
    };
    let setup = host
        .facts
        .instance()
        .filter(|found| is_ours(found) && found.settings().advertised(Role::Peer).iter().any(is_own));
    let configured = setup.map(EtcdInstance::settings);
    let advertised = |role| configured.iter().flat_map(move |settings| settings.advertised(role)).filter(is_own);
    let recorded =
        |urls: fn(&Member) -> &[String]| record.map(|member| own(urls(member))).filter(|urls| !urls.is_empty());
    PreviousIdentity {
        name: (record.filter(|member| member.has_started()).map(|member| member.name.clone()))
            .or_else(|| Some(configured.as_ref()?.name().to_owned())),
        peer_url: recorded(|member| &member.peer_urls).into_iter().flatten().chain(advertised(Role::Peer)).next(),
        client_urls: recorded(|member| &member.client_urls).unwrap_or_else(|| advertised(Role::Client).collect()),
        setup,
        was_member: is_recorded
            || !new_member.discards.is_empty()
            || is_restored && setup.iter().flat_map(|found| &found.unit).any(|unit| unit.is_enabled),
    }
}

fn is_address_of(host: ReachableHost<'_>, address: &Address) -> bool {
    host.facts.answers_to(address) || host.spec.stated_address().as_ref() == Some(address)
}

impl PreviousIdentity<'_> {
    pub fn address(&self) -> Option<Address> {
        self.peer_url.as_ref().map(|url| url.address.clone())
    }

    pub fn port(&self, role: Role) -> Option<u16> {
        role.pick(self.client_urls.first(), self.peer_url.as_ref()).map(|url| url.port)
    }

    /// Gives `endpoint` the client URLs that the member had before, unless its scheme or port has changed.
    pub fn extend_client(&self, endpoint: &mut Endpoint) {
        let (tls, port) = (endpoint.url.tls, endpoint.url.port);
        if !self.client_urls.iter().any(|old| (old.tls, old.port) == (tls, port)) {
            return;
        }
        let advertised = || self.client_urls.iter().filter(|old| old.tls == tls);
        endpoint.advertise_urls = advertised().map(Url::to_string).collect();
        let on_own_interface =
            advertised().filter(|old| old.address.ip().is_some() && old.address != endpoint.url.address);
        endpoint.listen_urls.extend(on_own_interface.map(Url::to_string));
    }
}
