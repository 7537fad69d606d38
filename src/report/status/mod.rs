//! The output of `status`. The serialized field names are public.

mod clients;
mod prometheus;

use console::style;
use serde::Serialize;

pub(super) use self::prometheus::{NamedStatus, family, metrics};
use super::backup::status_line;
use super::guard::HoldStatus;
use super::set_aside::{self, SetAside};
use super::text;
use super::text::printable;
use crate::backup::BackupStatus;
use crate::etcd::Comparison;
use crate::etcd::comparison::Method;
use crate::etcd::{Alarm, ClusterId, MemberId, Version};
use crate::model::{Cluster, HostFacts, Observation, Observed, ObservedMember, Runtime};
use crate::plan::quorum::VoterCount;
use crate::plan::{ClientStatus, Holds, client_statuses, diagnose, is_full, split_off_hosts};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, DataCheck};
use crate::wording::{bytes, count, joined};

const DAY: i64 = 24 * 3600;

#[derive(Serialize)]
pub struct Status {
    #[serde(skip)]
    headline: String,
    #[serde(skip)]
    now: i64,
    cluster_id: ClusterId,
    /// True only if every check could be made and passed.
    pub healthy: bool,
    has_quorum: Option<bool>,
    voters: usize,
    failures_tolerated: Option<usize>,
    /// The active alarms, or null if they could not be read.
    alarms: Option<Vec<Alarm>>,
    /// The target series, if a downgrade is under way.
    downgrade_target: Option<String>,
    members: Vec<MemberStatus>,
    clients: Vec<ClientStatus>,
    holds: Vec<HoldStatus>,
    /// The result of comparing the members' data, or null if it was not compared.
    verification: Option<Comparison>,
    /// This is null if the inventory names no backup store.
    backup: Option<BackupStatus>,
    /// What scaleup has set aside on each etcd host that could be read.
    pub set_aside: SetAside,
    pub warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct MemberStatus {
    id: MemberId,
    name: String,
    host: Option<String>,
    role: &'static str,
    /// Whether the member is healthy, or null if it couldn't be asked.
    healthy: Option<bool>,
    etcd_version: Option<Version>,
    runtime: Option<Runtime>,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
    db_bytes: Option<u64>,
    db_used_bytes: Option<u64>,
    quota_bytes: Option<u64>,
    /// This and `commit_seconds` are 99th percentiles since the member started, rounded up to a bucket
    /// of etcd's histogram.
    wal_sync_seconds: Option<f64>,
    commit_seconds: Option<f64>,
    /// Log entries that the leader has committed and this member has yet to apply.
    lag: Option<u64>,
    /// Unix time at which the first of its own certificates, or of their CAs, expires.
    certificates_expire: Option<i64>,
}

impl Status {
    pub fn of(spec: &ClusterSpec, observation: &Observation, cluster: &Cluster, now: i64) -> Self {
        let voter_count = VoterCount::of(cluster);
        let mut members: Vec<MemberStatus> =
            cluster.members.iter().map(|observed| member(observation, cluster, observed)).collect();
        members.sort_by(|a, b| (&a.host, a.id).cmp(&(&b.host, b.id)));
        let alarms: Option<Vec<Alarm>> =
            cluster.alarms.as_ref().and_then(Observed::known).map(|alarms| alarms.iter().copied().collect());
        let mut hosts = cluster.members.iter().filter_map(|observed| observation.host(observed.host.as_deref()?));
        let takes_writes = cluster.unwritable.is_empty() && !hosts.any(is_full);
        let verification = cluster.comparison.as_ref().and_then(Observed::known).cloned();
        let is_due = cluster.comparison.is_some() || spec.observe_options.data_check == DataCheck::Always;
        let is_unverified = is_due && verification.is_none();
        // An expired certificate is unhealthy: open connections go on working, but no client can make a new one.
        let has_expired = members.iter().any(|member| member.certificates_expire.is_some_and(|at| at < now));
        let (clients, about_clients) = client_statuses(spec, observation, now);
        Self {
            headline: text::headline(cluster),
            now,
            cluster_id: cluster.id,
            healthy: cluster.members.iter().all(ObservedMember::is_healthy)
                && alarms.as_ref().is_some_and(Vec::is_empty)
                && !cluster.has_different_data()
                && !cluster.has_different_member_lists()
                && split_off_hosts(observation, cluster).next().is_none()
                && takes_writes
                && !is_unverified
                && !has_expired
                && !clients.iter().any(|client| client.is_locked_out(now)),
            has_quorum: cluster.known_quorum(),
            voters: voter_count.voters,
            failures_tolerated: cluster.known_quorum().map(|_| voter_count.failures_tolerated()),
            warnings: [diagnose(spec, observation, cluster, now), about_clients].concat(),
            clients,
            verification,
            downgrade_target: cluster.downgrade_target().map(Version::series),
            holds: Holds::of(observation).active.iter().map(HoldStatus::of).collect(),
            backup: None,
            set_aside: SetAside::new(),
            alarms,
            members,
        }
    }

    pub fn with_backup(mut self, backup: Option<BackupStatus>) -> Self {
        self.warnings.extend(backup.iter().flat_map(|backup| backup.warnings.clone()));
        Self { backup, ..self }
    }

    pub fn has_different_data(&self) -> bool {
        self.verification.as_ref().is_some_and(|comparison| !comparison.agree)
    }

    pub fn human(&self) -> String {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let shows_names = self.members.iter().any(|member| member.host.as_ref() != Some(&member.name));
        let row = |member: &MemberStatus| {
            vec![
                or_dash(member.host.clone()),
                or_dash(Some(printable(&member.name)).filter(|name| !name.is_empty())),
                member.id.to_string().chars().take(8).collect(),
                member.role.to_owned(),
                match member.healthy {
                    Some(true) => style("healthy").green().to_string(),
                    Some(false) => style("UNHEALTHY").red().to_string(),
                    None => style("unknown").yellow().to_string(),
                },
                or_dash(member.etcd_version.map(|version| version.to_string())),
                or_dash(member.db_bytes.map(bytes)),
                or_dash(member.lag.map(|lag| lag.to_string())),
                or_dash(member.certificates_expire.map(|at| days_until(at, self.now))),
            ]
        };
        let header =
            ["HOST", "NAME", "ID", "ROLE", "HEALTH", "ETCD", "SIZE", "LAG", "CERTS"].map(str::to_owned).to_vec();
        let mut rows: Vec<Vec<String>> = [header].into_iter().chain(self.members.iter().map(row)).collect();
        rows.iter_mut().filter(|_| !shows_names).for_each(|row| drop(row.remove(1)));
        let alarms = match self.alarms.as_deref() {
            None => "unknown".to_owned(),
            Some([]) => "none".to_owned(),
            Some(alarms) => style(joined(alarms, ", ")).red().to_string(),
        };
        let holds: String = self.holds.iter().map(|hold| format!("\n{}", hold.human())).collect();
        let data = self.verification.as_ref().map(|Comparison { agree, revision, method, values, .. }| {
            let verdict = if *agree { style("the same") } else { style("DIFFERS").red() };
            format!(
                "\nData: {verdict} on {} at revision {revision}, by {}.",
                count(values.len(), "member"),
                match method {
                    Method::Hash => "hash",
                    Method::KeyCount => "key count",
                    Method::Records => "records",
                }
            )
        });
        let uncompared = if self.voters > 1 { "\nData: not compared." } else { "" };
        let data = data.unwrap_or_else(|| uncompared.to_owned());
        let downgrade = self.downgrade_target.as_ref().map(|series| format!("\nDowngrade: under way to {series}."));
        let downgrade = downgrade.unwrap_or_default();
        let backup: String = self.backup.iter().map(|backup| format!("\n{}", status_line(backup, self.now))).collect();
        let set_aside = set_aside::status_line(&self.set_aside).map(|line| format!("\n{line}")).unwrap_or_default();
        format!(
            "{}\n\n{}{}\n\nAlarms: {alarms}.{data}{downgrade}{backup}{set_aside}{holds}",
            style(&self.headline).bold(),
            text::table(&rows).join("\n"),
            clients::human(&self.clients, self.now)
        )
    }
}

fn days_until(expiry: i64, now: i64) -> String {
    if expiry < now { "expired".to_owned() } else { format!("{} d", (expiry - now) / DAY) }
}

fn member(observation: &Observation, cluster: &Cluster, observed: &ObservedMember) -> MemberStatus {
    let (status, facts) = (observed.status(), observed.host.as_deref().and_then(|host| observation.host(host)));
    let leader = cluster.members.iter().filter_map(ObservedMember::status).find(|status| status.is_leader());
    let metrics = facts.and_then(|facts| facts.metrics.as_ref());
    MemberStatus {
        id: observed.member.id,
        name: observed.member.name.clone(),
        host: observed.host.clone(),
        role: match status {
            _ if observed.member.is_learner => "learner",
            Some(status) if status.is_leader() => "leader",
            Some(_) => "follower",
            None => "unknown",
        },
        healthy: observed
            .known_health()
            .map(|is_healthy| is_healthy && !cluster.unwritable.contains(&observed.member.id)),
        etcd_version: status.map(|status| status.version),
        runtime: facts.and_then(|facts| facts.instance()?.runtime()),
        peer_urls: observed.member.peer_urls.clone(),
        client_urls: observed.member.client_urls.clone(),
        db_bytes: status.map(|status| status.db_bytes),
        lag: leader.zip(status).map(|(leader, own)| leader.committed_index.saturating_sub(own.applied_index)),
        db_used_bytes: facts.and_then(HostFacts::db_used_bytes),
        quota_bytes: facts.and_then(|facts| facts.instance()?.settings().quota_bytes()),
        wal_sync_seconds: metrics.and_then(|metrics| metrics.wal_sync_seconds),
        commit_seconds: metrics.and_then(|metrics| metrics.commit_seconds),
        certificates_expire: facts.and_then(HostFacts::certificates_expire),
    }
}
