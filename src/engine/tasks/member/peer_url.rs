//! Stores a member's new peer URL in the cluster's member list, after a conversion, a move to TLS or a change of
//! address.

use futures::future::try_join_all;

use super::stall_timeout::StallTimeout;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::watch::watched;
use crate::etcd::{Role, Route, Url};
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::poll;
use crate::host::Host;
use crate::model::HostFacts;
use crate::pki::Identity;
use crate::plan::Operation;
use crate::problem::{Problem, Result};

/// The `member_update` task. It first checks that every other member can reach the new URL with its own peer
/// certificate.
pub async fn store(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let url = target.operation.roll().map_or(Some(&target.config.peer.url), |roll| roll.new_peer_url.as_ref());
    let (id, Some(url)) = (target.member_id()?, url) else { return Ok(false) };
    let is_conversion = target.conversion().is_some();
    if let Operation::Renumber(_) = target.operation {
        watched(target, await_new_address(run, target, url)).await?;
    } else if !is_conversion {
        let others = || run.inputs.cluster.members.iter().filter(|observed| observed.member.id != id);
        let reach_from_all = async || {
            try_join_all(others().filter_map(|observed| observed.host.as_deref()).map(|host| reach(run, host, url)))
                .await
        };
        run.inputs.connections.despite_drops(reach_from_all).await?;
    }
    let (urls, mut changed) = ([url.to_string()], false);
    poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        view.require_leader()?;
        if is_conversion && view.members.len() != 1 {
            return Err(Problem::new("this member is no longer the only member").into());
        }
        if view.member(id).is_some_and(|member| member.peer_urls == urls) {
            return Ok(());
        }
        changed = true;
        run.gate.send(&view, Request::SetPeerUrls(id, &urls)).await?;
        Err(PollError::not_yet("the old peer URL is still listed"))
    })
    .await?;
    Ok(changed)
}

/// Waits until the cluster has a leader, and every other healthy member reaches the restarted one at `url`. Members that
/// are down are left out, since they may be waiting for their own moves.
async fn await_new_address(run: &Run<'_>, target: &Target<'_>, url: &Url) -> Result<()> {
    let (id, connected) = (target.member_id()?, run.inputs.connected);
    let time_limit = StallTimeout::for_health(run, target, None);
    let waiting = time_limit.poll(async || {
        let view = run.gate.live.view().await;
        view.require_leader()?;
        let others = view.healthy_others(id).filter_map(|other| run.inputs.cluster.host_of(other));
        for (name, host) in others.filter_map(|name| connected.hosts.get_key_value(name)) {
            let unreached = |problem: Problem| problem.remedy("Check the network, and the firewalls on both hosts.");
            let dialled = host.network.dial(&url.address, url.port).await;
            let cause = |error| Problem::new(format!("{name} can't reach this member at {url}: {error}"));
            dialled.map_err(|error| PollError::NotYet(unreached(cause(error))))?;
            // With `peer-auto-tls`, members don't verify each other's certificates.
            if !url.tls || target.config.peer.tls.is_some() {
                reach(run, name, url).await.map_err(PollError::NotYet)?;
            }
        }
        Ok(())
    });
    waiting.await
}

async fn reach(run: &Run<'_>, from: &str, url: &Url) -> Result<()> {
    let connected = run.inputs.connected;
    let found = connected.hosts.get(from).zip(connected.observation.host(from));
    let (host, facts) = found.ok_or_else(|| Problem::new("this host can't be observed").at(from))?;
    let renewed = peer_identity(host, facts).await?;
    let identity = renewed.as_ref().or(connected.keyring.identity(from, Role::Peer));
    let route = Route::as_peer(&host.network, url, &facts.peer.trust, identity)?;
    route.version().await.map(drop).map_err(|error| {
        Problem::new(format!("{from} can't reach this member at {url}: {error}"))
            .remedy("Each peer certificate must name the address that its host sends from: see etcd_cert_alt_names.")
    })
}

/// Reads a member's peer certificate and key as they are now, since an earlier operation may have renewed them.
async fn peer_identity(host: &Host, facts: &HostFacts) -> Result<Option<Identity>> {
    let path = |setting: &str| {
        let instance = facts.instance()?;
        Some(instance.readable_path(instance.settings().get(&Role::Peer.key(setting))?))
    };
    let Some((certificate, key)) = path("cert-file").zip(path("key-file")) else { return Ok(None) };
    host.read_identity(&certificate, &key).await
}
