//! Finds the members whose addresses have changed, or are to change because the inventory says so.

use std::borrow::Cow;

use crate::address::Address;
use crate::etcd::{Role, Settings, Url};
use crate::model::{AtStoredAddress, ObservedMember};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::ReachableHost;

/// A host whose member has moved, or must move.
pub struct MovedHost<'a> {
    pub host: ReachableHost<'a>,
    /// A placeholder if the host holds no member's data, and only its config is left.
    pub observed: Cow<'a, ObservedMember>,
    /// The peer URL that the cluster knows it by.
    pub stored: Url,
    /// True if `stored` is still right, and only the config has an old address.
    pub keeps_stored_url: bool,
    /// True if it can't work as it is. Otherwise it still has its old address, and can take its time.
    pub has_lost_address: bool,
}

/// Returns the wanted members that have moved, and whose hosts still hold their data.
pub fn moved_members<'a>(inputs: &Inputs<'a>) -> Vec<MovedHost<'a>> {
    let mut moved: Vec<_> = inputs.cluster.members.iter().filter_map(|one| as_moved_member(inputs, one)).collect();
    moved.sort_by_key(|one| one.host.name);
    moved
}

/// Like `moved_members`, but also returns the hosts that have only a member's config left, with an old address in it.
pub fn moved_hosts<'a>(inputs: &Inputs<'a>) -> Vec<MovedHost<'a>> {
    let from_config = |host: ReachableHost<'a>| {
        let settings = host.facts.instance().filter(|found| !found.is_trial())?.settings();
        let advertised = settings.advertised(Role::Peer).into_iter().find(|url| url.address.is_routable())?;
        MovedHost::new(inputs, host, Cow::Owned(ObservedMember::on_no_host()), advertised)
    };
    let as_moved = |host: ReachableHost<'a>| {
        let member = inputs.cluster.member_on(host.name).and_then(|observed| as_moved_member(inputs, observed));
        member.or_else(|| from_config(host).filter(|_| !host.facts.serves()))
    };
    inputs.reachable_hosts().into_iter().filter(|host| inputs.is_wanted(host.name)).filter_map(as_moved).collect()
}

/// Whether the member is down, and starting it would not help, since it has lost its address.
pub fn has_lost_its_address(inputs: &Inputs<'_>, observed: &ObservedMember) -> bool {
    !observed.is_healthy() && as_moved_member(inputs, observed).is_some_and(|moved| moved.has_lost_address)
}

fn as_moved_member<'a: 'o, 'o>(inputs: &Inputs<'a>, observed: &'o ObservedMember) -> Option<MovedHost<'o>> {
    let host = inputs.host_of(observed).filter(|host| inputs.is_wanted(host.name) && !observed.member.is_pending())?;
    host.facts.local_view().filter(|own| (own.cluster, own.member) == (inputs.cluster.id, observed.member.id))?;
    let stored = host.facts.stored_peer_url(&observed.member, host.spec.stated_address())?;
    MovedHost::new(inputs, host, Cow::Borrowed(observed), stored)
}

impl<'a> MovedHost<'a> {
    fn new(
        inputs: &Inputs<'_>,
        host: ReachableHost<'a>,
        observed: Cow<'a, ObservedMember>,
        stored: Url,
    ) -> Option<Self> {
        let (facts, found) = (host.facts, inputs.cluster.stored_addresses.get(&observed.member.id).copied());
        let settings = facts.instance()?.settings();
        let has_lost_listener = facts.has_lost_peer_listener();
        let is_wrong = is_stored_address_wrong(inputs, host, &stored.address, found);
        // Someone has stored the new URL by hand, or a run was interrupted after it had done so.
        let advertised = settings.advertised(Role::Peer);
        let has_old_config = host.spec.stated_address().as_ref() == Some(&stored.address)
            && !advertised.is_empty()
            && advertised.iter().all(|url| url.address != stored.address && url.address.ip().is_some())
            && advertised.iter().all(|url| url.address.is_routable())
            && stored.address.ip().is_some();
        let leads_elsewhere = matches!(found, Some(AtStoredAddress::Nothing | AtStoredAddress::Original));
        let has_lost_address = has_lost_listener || is_wrong && leads_elsewhere;
        (is_wrong || has_lost_listener || has_old_config).then_some(Self {
            host,
            observed,
            stored,
            keeps_stored_url: !is_wrong,
            has_lost_address,
        })
    }

    /// The settings that its etcd would start with, which may already have been edited.
    pub fn configured(&self) -> Settings {
        configured(self.host)
    }
}

fn configured(host: ReachableHost<'_>) -> Settings {
    let instance = host.facts.instance();
    let of_unit = instance.and_then(|found| found.unit.as_ref()).map(|unit| unit.settings.clone());
    of_unit.or_else(|| Some(instance?.settings())).unwrap_or_default()
}

/// Whether the other members must know this one by another address than `stored`.
fn is_stored_address_wrong(
    inputs: &Inputs<'_>,
    host: ReachableHost<'_>,
    stored: &Address,
    found: Option<AtStoredAddress>,
) -> bool {
    if found == Some(AtStoredAddress::Original) {
        return true;
    }
    if let Some(stated) = &host.spec.access_address {
        // A name that leads to the host is as good as the host's IP address.
        let is_name_for_stated =
            stored.ip().is_none() && stated.ip().is_some() && found != Some(AtStoredAddress::Nothing);
        return stated != stored && !is_name_for_stated;
    }
    let may_lead_here = matches!(found, Some(AtStoredAddress::Itself | AtStoredAddress::Unknown));
    if stored.ip().is_none() || may_lead_here || host.spec.ip == stored.ip() {
        return false;
    }
    if host.facts.owns(stored) {
        return host.spec.ip.is_some();
    }
    has_moved_from(inputs, host, stored, found == Some(AtStoredAddress::Nothing))
}

/// Whether a host has moved from an IP address that it doesn't have. That takes more evidence, since the address may lead
/// to the host through NAT. `is_silent` says that nothing answered there.
fn has_moved_from(inputs: &Inputs<'_>, host: ReachableHost<'_>, stored: &Address, is_silent: bool) -> bool {
    let (facts, settings) = (host.facts, configured(host));
    // The other hosts tried to connect while its etcd was running, so the address can't lead here.
    let is_proven_gone = is_silent && facts.runs_etcd() && inputs.reachable_hosts().len() > 1;
    let is_listened_on = |address: &Address| settings.listeners(Role::Peer).iter().any(|url| url.address == *address);
    let advertised = settings.advertised(Role::Peer);
    let is_edited = advertised.iter().all(|url| url.address != *stored)
        && advertised.iter().any(|url| url.address.is_routable() && facts.answers_to(&url.address));
    if let Some(ip) = host.spec.ip {
        return is_edited || is_proven_gone || !is_listened_on(&ip.into());
    }
    let is_reached_directly = facts.ssh_address.is_some_and(|address| facts.owns(&address.into()));
    is_listened_on(stored) || is_silent && is_edited || is_proven_gone && is_reached_directly
}
