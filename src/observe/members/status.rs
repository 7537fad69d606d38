//! Asks the running members for their status, each through an SSH connection.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::etcd::comparison::latest_hash;
use crate::etcd::{Alarm, Answer, AuthStatus, Client, Feature, Role, Route, Url};
use crate::model::{Cluster, EtcdInstance, HostFacts, Observed, ObservedMember};
use crate::observe::{ConnectedCluster, RaftWrites};
use crate::problem::{Problem, Result};

/// How long to wait for an election. This covers two of the longest election timeouts in common use.
pub const ELECTION_TIMEOUT: Duration = Duration::from_secs(12);
/// An etcd younger than this may still be starting, for example after a run that was killed.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
const ELECTION_POLL: Duration = Duration::from_millis(200);
/// The timeout for connecting from one member's host to another member. It is short because a timeout only makes that
/// member count as down.
const PROBE_DEADLINE: Duration = Duration::from_secs(1);

impl ConnectedCluster {
    /// Returns a route to the etcd on the host `name` or, if `url` is given, to that URL from that host.
    pub fn route(&self, name: &str, url: Option<Url>) -> Result<Route> {
        let unseen = || Problem::new("no etcd was seen running").at(name);
        let (host, facts) = self.hosts.get(name).zip(self.observation.host(name)).ok_or_else(unseen)?;
        let listeners =
            facts.instance().filter(|_| url.is_none()).map(|found| found.settings().listeners(Role::Client));
        let tls_url = listeners.into_iter().flatten().find(|url| url.tls && !facts.has_lost(&url.address));
        let tls_url = tls_url.map(|url| url.dialled_locally());
        let url = url.map_or_else(|| local_client_url(facts, facts.instance().ok_or_else(unseen)?), Ok)?;
        let (certificates, borrowed) = (&facts.client, self.keyring.identities_of(name));
        self.keyring.admin_route(host, url, tls_url, &certificates.trust, certificates.chain.first(), &borrowed)
    }

    /// Returns a route to a member through its own host. If that host is unlisted or can't be reached by SSH, the route
    /// goes through another member's host.
    pub fn route_to(&self, cluster: &Cluster, observed: &ObservedMember) -> Result<Route> {
        let seen_host = |observed: &ObservedMember| observed.host.clone().filter(|host| self.hosts.contains_key(host));
        if let Some(host) = seen_host(observed) {
            return self.route(&host, None);
        }
        let source_host = cluster.members.iter().filter(|observed| observed.status().is_some()).find_map(seen_host);
        let (source_host, url) = (source_host.zip(observed.member.routable_client_url()))
            .ok_or_else(|| Problem::new("there is no way to reach it").at(observed.label()))?;
        self.route(&source_host, Some(url))
    }

    pub async fn ask_hosts(&mut self, is_chosen: impl Fn(&HostFacts) -> bool, reads_metrics: bool) {
        let ask = async |name: &str| {
            let route = self.route(name, None).map_err(|problem| (problem, AuthStatus::Open))?;
            let client = Client::new(route.clone());
            let reading = async { Ok(if reads_metrics { route.metrics().await } else { None }) };
            tokio::try_join!(client.ask(), reading)
                .map_err(|error| (error.clone().into(), client.auth_status_despite(&error)))
        };
        let chosen = self.observation.known_hosts().filter(|(_, facts)| is_chosen(facts));
        for (name, answer) in join_all(chosen.map(async |(name, _)| (name.to_owned(), ask(name).await))).await {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&name) {
                let answer = match answer {
                    Ok((answer, metrics)) => {
                        (facts.metrics, facts.auth_status) = (metrics, AuthStatus::Open);
                        Ok(answer)
                    }
                    Err((problem, auth_status)) => {
                        facts.auth_status = auth_status;
                        Err(problem)
                    }
                };
                facts.answer = Some(answer.map_err(|problem| problem.context("etcd does not answer").at(&name)).into());
            }
        }
    }

    /// Asks every running etcd. It waits briefly for a member that is starting, or a cluster that is electing a leader.
    pub async fn ask_running(&mut self, reads_metrics: bool) {
        let began = Instant::now();
        self.ask_hosts(HostFacts::runs_etcd, reads_metrics).await;
        let is_starting = |facts: &HostFacts| {
            let age = facts.instance().and_then(|found| Some(Duration::from_secs(found.process.as_ref()?.age_seconds)));
            facts.runs_etcd()
                && !matches!(facts.auth_status, AuthStatus::Denied(_))
                && facts.answer().is_none_or(|answer| answer.unhealthy_reason.is_some())
                && age.is_some_and(|age| age.saturating_add(began.elapsed()) < STARTUP_TIMEOUT)
        };
        while self.observation.known_hosts().any(|(_, facts)| is_starting(facts))
            || self.may_be_electing() && began.elapsed() < ELECTION_TIMEOUT
        {
            sleep(ELECTION_POLL).await;
            self.ask_hosts(|facts| is_starting(facts) || facts.answer().is_some() && !facts.serves(), reads_metrics)
                .await;
        }
    }

    fn may_be_electing(&self) -> bool {
        let answers = || self.observation.known_hosts().filter_map(|(_, facts)| facts.answer());
        answers().filter(|answer| answer.unhealthy_reason.is_some()).any(|ailing: &Answer| {
            let voters = || ailing.members.iter().filter(|member| !member.is_learner);
            let running = voters().filter(|voter| answers().any(|answer| answer.status.member == voter.id));
            2 * running.count() > voters().count()
        })
    }

    /// Asks the members whose hosts are unlisted or can't be reached by SSH, since they may still be healthy.
    pub async fn ask_unseen(&self, cluster: &mut Cluster) {
        let seen = &*cluster;
        let ask = async |observed: &ObservedMember| {
            if observed.host.as_ref().is_some_and(|host| self.hosts.contains_key(host)) {
                return None;
            }
            let route = self.route_to(seen, observed).ok()?;
            route.from.dial_within(&route.url.address, route.url.port, PROBE_DEADLINE).await.ok()?;
            let answer = Client::new(route).ask().await.ok()?;
            ((answer.status.cluster, answer.status.member) == (seen.id, observed.member.id)).then_some(answer)
        };
        let answers = join_all(seen.members.iter().map(ask)).await;
        for (observed, answer) in cluster.members.iter_mut().zip(answers) {
            observed.answer = answer.map_or_else(|| observed.answer.clone(), Observed::Known);
        }
    }

    pub async fn alarms(&self, cluster: &Cluster, raft_writes: RaftWrites) -> Result<Option<BTreeSet<Alarm>>> {
        let statuses = || cluster.members.iter().filter_map(ObservedMember::status);
        if statuses().any(|status| status.version.has(Feature::AlarmsInStatus)) {
            return Ok(Some(statuses().flat_map(|status| status.alarms.clone()).collect()));
        }
        if raft_writes == RaftWrites::Forbidden && statuses().next().is_some() {
            return Ok(None);
        }
        let healthy = cluster
            .voters()
            .find(|observed| observed.is_healthy())
            .ok_or_else(|| Problem::new("there is no quorum"))?;
        let alarms = Client::new(self.route_to(cluster, healthy)?).list_alarms().await?;
        Ok(Some(alarms.into_iter().map(|(_, alarm)| alarm).collect()))
    }

    pub async fn take_kv_hashes(&self, cluster: &mut Cluster) {
        let seen = &*cluster;
        let take = async |observed: &ObservedMember| {
            // A member that has applied the alarm has applied every write, so its hash is usable even
            // if it is unhealthy.
            let status =
                observed.status().filter(|status| observed.is_healthy() || status.alarms.contains(&Alarm::Corrupt))?;
            latest_hash(&Client::new(self.route_to(seen, observed).ok()?), status).await.ok()
        };
        let taken = join_all(seen.members.iter().map(take)).await;
        cluster.members.iter_mut().zip(taken).for_each(|(observed, kv_hash)| observed.kv_hash = kv_hash);
    }
}

fn local_client_url(facts: &HostFacts, instance: &EtcdInstance) -> Result<Url> {
    let settings = instance.settings();
    if let Some(file) = settings.get("config-file") {
        return Err(Problem::new(format!(
            "etcd takes its settings from {file}, which is missing or is not a YAML map"
        ))
        .remedy("Restore that file."));
    }
    let url = settings.local_url_avoiding(Role::Client, |address| facts.has_lost(address));
    url.ok_or_else(|| Problem::new("etcd has no TCP client listener"))
}
