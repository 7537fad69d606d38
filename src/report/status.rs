//! What `status` says. The serialized field names are public.

use console::style;
use serde::Serialize;

use super::guard::HoldStatus;
use super::text::{self, printable};
use crate::etcd::{Alarm, ClusterId, MemberId, Role, Version};
use crate::host::Runtime;
use crate::observe::{Cluster, Observation, Observed, Seat};
use crate::plan::quorum::Tally;
use crate::plan::{Holds, key_warning};
use crate::problem::Problem;
use crate::spec::Wish;
use crate::wording::{bytes, count, date, joined};

const DAY: i64 = 24 * 3600;
const EXPIRY_NOTICE: i64 = 30 * DAY;

#[derive(Serialize)]
pub struct Status {
    #[serde(skip)]
    headline: String,
    #[serde(skip)]
    now: i64,
    cluster_id: ClusterId,
    pub healthy: bool,
    has_quorum: bool,
    voters: usize,
    failures_tolerated: usize,
    /// Null when they could not be read.
    alarms: Option<Vec<Alarm>>,
    members: Vec<MemberStatus>,
    holds: Vec<HoldStatus>,
    pub warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct MemberStatus {
    id: MemberId,
    name: String,
    host: Option<String>,
    role: &'static str,
    healthy: bool,
    etcd_version: Option<Version>,
    runtime: Option<Runtime>,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
    db_bytes: Option<u64>,
    /// Log entries that the leader has committed and this member has yet to apply.
    lag: Option<u64>,
    /// Unix time at which the first of its own certificates, or of their CAs, expires.
    certificates_expire: Option<i64>,
}

impl Status {
    pub fn of(wish: &Wish, observation: &Observation, cluster: &Cluster, now: i64) -> Self {
        let tally = Tally::of(cluster);
        let mut members: Vec<MemberStatus> =
            cluster.seats.iter().map(|seat| member(observation, cluster, seat)).collect();
        members.sort_by(|a, b| (&a.host, a.id).cmp(&(&b.host, b.id)));
        let alarms: Option<Vec<Alarm>> =
            cluster.alarms.as_ref().and_then(Observed::known).map(|alarms| alarms.iter().copied().collect());
        Self {
            headline: text::headline(cluster),
            now,
            cluster_id: cluster.id,
            healthy: members.iter().all(|member| member.healthy) && alarms.as_ref().is_some_and(Vec::is_empty),
            has_quorum: tally.has_quorum(),
            voters: tally.voters,
            failures_tolerated: tally.failures_tolerated(),
            warnings: warnings(wish, observation, cluster, &members, now),
            holds: Holds::of(observation).standing.iter().map(HoldStatus::of).collect(),
            alarms,
            members,
        }
    }

    pub(super) fn human(&self) -> String {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let shows_names = self.members.iter().any(|member| member.host.as_ref() != Some(&member.name));
        let row = |member: &MemberStatus| {
            vec![
                or_dash(member.host.clone()),
                or_dash(Some(printable(&member.name)).filter(|name| !name.is_empty())),
                member.id.to_string().chars().take(8).collect(),
                member.role.to_owned(),
                if member.healthy { style("healthy").green() } else { style("UNHEALTHY").red() }.to_string(),
                or_dash(member.etcd_version.map(|version| version.to_string())),
                or_dash(member.db_bytes.map(bytes)),
                or_dash(member.lag.map(|lag| lag.to_string())),
                or_dash(member.certificates_expire.map(|at| {
                    if at < self.now { "expired".to_owned() } else { format!("{} d", (at - self.now) / DAY) }
                })),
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
        format!("{}\n\n{}\n\nAlarms: {alarms}.{holds}", style(&self.headline).bold(), text::table(&rows).join("\n"))
    }
}

fn member(observation: &Observation, cluster: &Cluster, seat: &Seat) -> MemberStatus {
    let (status, facts) = (seat.status(), seat.host.as_deref().and_then(|host| observation.host(host)));
    let leader = cluster.seats.iter().filter_map(Seat::status).find(|status| status.is_leader());
    let expiries =
        facts.into_iter().flat_map(|facts| Role::BOTH.map(|role| facts.certificates(role))).flat_map(|own| {
            let issuers =
                own.trust.iter().filter(|ca| own.chain.iter().any(|certificate| certificate.was_issued_by(ca)));
            own.chain.iter().chain(issuers).map(|certificate| certificate.not_after)
        });
    MemberStatus {
        id: seat.member.id,
        name: seat.member.name.clone(),
        host: seat.host.clone(),
        role: match (seat.member.is_learner, status.is_some_and(|status| status.is_leader())) {
            (true, _) => "learner",
            (false, true) => "leader",
            (false, false) => "follower",
        },
        healthy: seat.is_healthy(),
        etcd_version: status.map(|status| status.version),
        runtime: facts.and_then(|facts| facts.installation()?.runtime()),
        peer_urls: seat.member.peer_urls.clone(),
        client_urls: seat.member.client_urls.clone(),
        db_bytes: status.map(|status| status.db_bytes),
        lag: leader.zip(status).map(|(leader, own)| leader.committed_index.saturating_sub(own.applied_index)),
        certificates_expire: expiries.min(),
    }
}

fn warnings(
    wish: &Wish,
    observation: &Observation,
    cluster: &Cluster,
    members: &[MemberStatus],
    now: i64,
) -> Vec<Problem> {
    let matters = |name: &str| wish.bootstrap_host() != Some(name) || cluster.seat_of(name).is_some();
    let hosts = observation.hosts.iter().filter(|(name, _)| matters(name));
    let mut warnings: Vec<Problem> = hosts.filter_map(|(_, facts)| facts.why_unknown().cloned()).collect();
    for seat in &cluster.seats {
        let is_explained = seat.host.as_deref().is_some_and(|host| observation.host(host).is_none());
        let causes = [
            seat.ailment().filter(|_| !is_explained),
            seat.host.is_none().then(|| "is none of the hosts in the inventory".to_owned()),
            seat.host.as_ref().and_then(|host| wish.leaving.get(host)).map(|host| {
                let group = if host.is_bootstrap { "bootstrap_etcd" } else { "old_etcd" };
                format!("is in [{group}], and has yet to be removed")
            }),
            seat.member.is_pending().then(|| "has not finished joining".to_owned()),
        ];
        warnings.extend(causes.into_iter().flatten().map(|cause| Problem::new(cause).at(seat.label())));
    }
    for member in members {
        let expiring = member.certificates_expire.filter(|at| *at < now + EXPIRY_NOTICE).zip(member.host.as_ref());
        warnings.extend(
            expiring.map(|(at, host)| Problem::new(format!("a certificate is valid only until {}", date(at))).at(host)),
        );
    }
    let waiting: Vec<&str> = observation
        .known_hosts()
        .map(|(name, _)| name)
        .filter(|name| wish.members.contains_key(*name) && cluster.seat_of(name).is_none())
        .collect();
    if !waiting.is_empty() {
        let cause = format!(
            "{} not joined: {}",
            count(waiting.len(), "listed host") + if waiting.len() == 1 { " has" } else { " have" },
            waiting.join(", ")
        );
        warnings.push(Problem::new(cause).remedy("Run scaleup without `status` to see the plan."));
    }
    if !cluster.has_quorum() {
        let remedy = "Run scaleup without `status`: it starts the members that are stopped, or says how to recover.";
        warnings.push(Problem::new("the cluster has NO QUORUM").remedy(remedy));
    }
    warnings.extend(Holds::of(observation).unreadable);
    warnings.extend(observation.denials(cluster));
    warnings.extend(key_warning(observation, cluster));
    warnings.extend(Tally::of(cluster).evenness_warning());
    warnings
}
