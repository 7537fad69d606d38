//! Stores a member's new peer URL in the cluster's member list, after a conversion or a move to TLS.

use futures::future::try_join_all;

use crate::engine::Run;
use crate::engine::target::Target;
use crate::etcd::{Role, Route, Url};
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::poll;
use crate::plan::Operation;
use crate::problem::{Problem, Result};

/// The `member_update` task. It first checks that every other member can reach the new URL with its own peer
/// certificate.
pub async fn store(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let url = match target.operation {
        Operation::Roll(roll) => roll.new_peer_url.as_ref(),
        _ => Some(&target.config.peer.url),
    };
    let (id, Some(url)) = (target.member_id()?, url) else { return Ok(false) };
    let is_conversion = target.conversion().is_some();
    if !is_conversion {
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

async fn reach(run: &Run<'_>, from: &str, url: &Url) -> Result<()> {
    let connected = run.inputs.connected;
    let found = connected.hosts.get(from).zip(connected.observation.host(from));
    let (host, facts) = found.ok_or_else(|| Problem::new("this host can't be observed").at(from))?;
    let route = Route::as_peer(&host.network, url, &facts.peer.trust, connected.keyring.identity(from, Role::Peer))?;
    route.version().await.map(drop).map_err(|error| {
        Problem::new(format!("{from} can't reach this member at {url}: {error}"))
            .remedy("Each peer certificate must name the address that its host sends from: see etcd_cert_alt_names.")
    })
}
