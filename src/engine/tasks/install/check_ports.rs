//! Tests each network path that etcd will need, from the host that will need it.
//!
//! The test of a peer port makes a full TLS request with the dialling member's own certificate, so etcd itself judges
//! the names, the CA and the source address.

use crate::engine::tasks::watch::is_trial_noise;
use std::time::Duration;

use futures::future::join_all;

use super::firewall;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::outcome::Outcome;
use crate::engine::tasks::tls::certificates;
use crate::etcd::{ConnectError, Role, Route, Url, Version};
use crate::gate::PollError;
use crate::gate::poll;
use crate::host::Host;
use crate::model::{HostFacts, ObservedMember};
use crate::pki::{Certificate, Identity};
use crate::plan::{Blocker, ConfigBlocker, Operation};
use crate::problem::{Problem, Result};
use crate::ssh::DialError;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Etcd,
    /// A member that is yet to be converted. The test can only show that its ports are reachable.
    PortsOnly,
    Absent,
}

struct PortCheckEnd<'p> {
    host: &'p Host,
    facts: &'p HostFacts,
    unit: &'p str,
    client_url: Option<Url>,
    peer_url: Option<Url>,
    identity: Option<&'p Identity>,
    trust: &'p [Certificate],
    presence: Presence,
}

/// Tests the paths, and returns one result for each of `targets`.
pub async fn check_ports(run: &Run<'_>, targets: &[&Target<'_>]) -> Vec<Result<Outcome, Vec<Problem>>> {
    // Test again if an SSH connection drops, since a test that was cut off says nothing about its path.
    let found = run.inputs.connections.again_if_dropped(async || findings(run, targets).await).await;
    let result = |target: &&Target<'_>| {
        let own = |(host, _): &&(String, Problem)| host == target.host_name();
        let problems: Vec<Problem> = found
            .as_ref()
            .map_err(|problem| vec![problem.clone()])?
            .iter()
            .filter(own)
            .map(|(_, problem)| problem.clone())
            .collect();
        if problems.is_empty() { Ok(Outcome::default()) } else { Err(problems) }
    };
    targets.iter().map(result).collect()
}

/// Returns each fault, with the name of the target that it is reported for.
async fn findings(run: &Run<'_>, targets: &[&Target<'_>]) -> Result<Vec<(String, Problem)>> {
    let is_playing = |name: &str| targets.iter().any(|target| target.host_name() == name);
    let mut ends: Vec<PortCheckEnd<'_>> =
        run.inputs.cluster.members.iter().filter_map(|observed| unchanged_member(run, observed)).collect();
    let mut held = None;
    for target in run.targets.iter().filter(|target| is_set_up(target)) {
        let progress = &target.progress;
        let presence = match target.join() {
            Some(_) if progress.service.is_on_trial.get() || progress.service.has_started.get() => Presence::Etcd,
            Some(join) if join.has_own_data && target.facts.answer().is_some() => Presence::Etcd,
            // This host will be prepared later in the run, and is tested then.
            Some(_) if progress.service.started_at.get().is_none() && !is_playing(target.host_name()) => continue,
            Some(_) => Presence::Absent,
            None if is_playing(target.host_name()) => Presence::Etcd,
            None => {
                let state = target.host.service_state(&target.config.unit).await?;
                let closed: Vec<&Url> = Role::BOTH
                    .iter()
                    .map(|role| &target.config.endpoint(*role).local_url)
                    .filter(|url| !state.is_listening(url))
                    .collect();
                held = if closed.is_empty() { None } else { target.host.hold_ports(&closed).await? };
                if closed.is_empty() || held.is_some() { Presence::PortsOnly } else { Presence::Absent }
            }
        };
        ends.push(planned_member(run, target, presence).await?);
    }

    let pairs = ends.iter().flat_map(|from| ends.iter().map(move |to| (from, to)));
    let links = pairs.filter(|(from, to)| from.host.name != to.host.name && to.presence != Presence::Absent).flat_map(
        |(from, to)| {
            let blamed = [to, from].into_iter().map(|end| &end.host.name).find(|name| is_playing(name));
            blamed.into_iter().flat_map(move |blamed| {
                Role::BOTH.map(|role| async move { Some((blamed.clone(), link(run, from, to, role).await.err()?)) })
            })
        },
    );
    let findings = join_all(links).await.into_iter().flatten().collect();
    if let Some(held) = held {
        held.release().await;
    }
    Ok(findings)
}

fn is_set_up(target: &Target<'_>) -> bool {
    target.join().is_some() || target.conversion().is_some()
}

/// Describes an existing member as a peer of the new ones. Returns `None` if this run sets it up again, restores over
/// it, or removes it as unhealthy or half-joined.
fn unchanged_member<'p>(run: &'p Run<'_>, observed: &ObservedMember) -> Option<PortCheckEnd<'p>> {
    let (connected, name) = (run.inputs.connected, observed.host.as_deref()?);
    let takes_it_away = |target: &Target<'_>| match target.operation {
        Operation::Remove(removal) => {
            removal.member_id == observed.member.id
                && (removal.unhealthy_reason.is_some() || observed.member.is_pending())
        }
        Operation::Restore(_) => true,
        _ => is_set_up(target) && target.host_name() == name,
    };
    if run.targets.iter().any(takes_it_away) {
        return None;
    }
    let facts = connected.observation.host(name)?;
    Some(PortCheckEnd {
        host: connected.hosts.get(name)?,
        facts,
        unit: facts.instance()?.unit.as_ref().map_or("etcd.service", |unit| &unit.name),
        client_url: observed.member.routable_client_url(),
        peer_url: observed.member.routable_peer_url(),
        identity: connected.keyring.identity(name, Role::Peer),
        trust: &facts.peer.trust,
        presence: Presence::Etcd,
    })
}

async fn planned_member<'p>(run: &Run<'_>, target: &'p Target<'_>, presence: Presence) -> Result<PortCheckEnd<'p>> {
    let config = target.config;
    Ok(PortCheckEnd {
        host: &target.host,
        facts: target.facts,
        unit: &config.unit,
        client_url: Some(config.client.url.clone()),
        peer_url: Some(config.peer.url.clone()),
        identity: certificates::identity(run, target, Role::Peer).await?,
        trust: config.peer.tls.as_ref().map(|tls| &tls.bundle[..]).unwrap_or_default(),
        presence,
    })
}

async fn link(run: &Run<'_>, from: &PortCheckEnd<'_>, to: &PortCheckEnd<'_>, role: Role) -> Result<()> {
    let Some(url) = role.pick(&to.client_url, &to.peer_url) else { return Ok(()) };
    let failure = if role == Role::Peer && to.presence == Presence::Etcd {
        let route = Route::as_peer(&from.host.network, url, from.trust, from.identity)?;
        match route.version().await {
            Ok(version) => return same_series(run, to, version),
            Err(failure) => failure,
        }
    } else {
        match from.host.network.dial(&url.address, url.port).await {
            Ok(_) => return Ok(()),
            Err(failure) => failure.into(),
        }
    };
    let (source, destination) = (&from.host.name, &to.host.name);
    let path = format!("{} port {} from {source} to {destination} ({})", role.port_name(), url.port, url.address);
    if !from.host.can_resolve(&url.address).await? {
        let problem = Problem::new(format!("{source} can't resolve {}, the address of {destination}", url.address));
        return Err(problem.remedy("Correct the name, or add it to DNS."));
    }
    Err(match failure {
        ConnectError::Dial(error @ (DialError::Refused | DialError::Dropped | DialError::Unreachable(_))) => Problem::new(format!("the {path} is blocked: {error}"))
            .evidence(crash_lines(to).await)
            .remedy(format!("Allow TCP {} from {source} to {destination}, in their firewalls and any between them.{}", url.port, firewall::hint(run, to.host).await)),
        ConnectError::Dial(error) => Problem::new(error).at(source).remedy("Check sshd on this host."),
        ConnectError::Conversation(cause) => Problem::new(format!("the {path} is open, but the request over it \
                                                                   fails: {cause}"))
            .evidence(rejections(to).await)
            .remedy(format!("etcd checks a peer's source address against its certificate. If {source}'s traffic arrives from another address, add that to its etcd_cert_alt_names.")),
    })
}

/// Checks that the running etcd is of a series that the members run. An image tag or a package name could be wrong, so
/// `version` is what the program itself reports.
fn same_series(run: &Run<'_>, end: &PortCheckEnd<'_>, version: Version) -> Result<()> {
    let members: Vec<Version> = run
        .inputs
        .cluster
        .members
        .iter()
        .filter(|observed| !observed.member.is_pending())
        .filter_map(ObservedMember::status)
        .map(|status| status.version)
        .chain(
            run.targets
                .iter()
                .filter(|target| matches!(target.operation, Operation::Create(_)))
                .map(|one| one.config.version),
        )
        .collect();
    match members.iter().min() {
        Some(oldest) if !members.iter().any(|member| member.is_same_series(version)) => {
            Err(Blocker::from(ConfigBlocker::WrongVersion { host: end.host.name.clone(), version, members: *oldest })
                .explain())
        }
        _ => Ok(()),
    }
}

async fn journal(end: &PortCheckEnd<'_>) -> Vec<String> {
    end.host.telling_journal(end.unit, end.facts.basic_facts.system.clock.now, is_trial_noise).await
}

/// Returns lines from the journal if etcd is down, since a port also refuses connections when its etcd has just died.
async fn crash_lines(end: &PortCheckEnd<'_>) -> Vec<String> {
    let is_down =
        end.presence == Presence::Etcd && end.host.service_state(end.unit).await.is_ok_and(|state| state.is_down);
    if is_down { journal(end).await } else { Vec::new() }
}

/// Returns lines from the journal, after a short wait for a rejected connection to show there. etcd logs the source
/// address that it saw a moment after it hangs up.
async fn rejections(end: &PortCheckEnd<'_>) -> Vec<String> {
    let logged = poll(Duration::from_secs(2), async || {
        let lines = journal(end).await;
        if lines.iter().any(|line| line.contains("rejected connection")) {
            Ok(lines)
        } else {
            Err(PollError::NotYet(Problem::default().evidence(lines)))
        }
    });
    logged.await.unwrap_or_else(|problem| problem.evidence)
}
