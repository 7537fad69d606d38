//! Finds what is wrong with a cluster, and says which of that autopilot can repair.

use super::Evidence;
use super::member_faults::{member_faults, unfinished_repair};
use crate::etcd::Alarm;
use crate::model::clients::Patroni;
use crate::model::{ClientFacts, HostFacts};
use crate::plan::inputs::Inputs;
use crate::plan::preflight::data_mismatch::{different_data, failed_comparison, no_writes};
use crate::plan::preflight::member_lists::different_member_lists;
use crate::plan::space::near_quota;
use crate::plan::status_warnings::EXPIRY_NOTICE_SECONDS;
use crate::plan::{Blocker, ClientStatus, PreflightBlocker, client_statuses, key_warning, reclaimable};
use crate::problem::Problem;
use crate::wording::{bytes, date};

/// A member is defragmented once this much of its file is free, if the file is not small. OpenShift uses these figures.
const DEFRAG_PERCENT: u64 = 45;
const SMALLEST_DEFRAG_BYTES: u64 = 100 << 20;
pub const SEE_THE_PLAN: &str = "Run `scaleup` to see the plan.";

/// What a fault is about. The grace period runs for as long as there is a fault with the same subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The member on a host that is up.
    Member(String),
    DeadHost(String),
    /// A host whose member is sound, or that has none.
    Host(String),
    /// A wanted host that is up, and is not a member.
    Absent(String),
    Cluster(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cure {
    Start(String),
    Rebuild(String),
    UseSpareFor(String),
    UpdateClients,
    Defrag,
    Renew,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub subject: Subject,
    /// The reason, and what a person would do about it.
    pub problem: Problem,
    /// This is `None` if the fault is left to a person.
    pub cure: Option<Cure>,
    /// Whether the member's database must be read before the fault is acted on.
    pub needs_database: bool,
}

impl Fault {
    pub(super) fn new(subject: Subject, problem: Problem, cure: Option<Cure>) -> Self {
        Self { subject, problem, cure, needs_database: false }
    }

    pub(super) fn is_about_a_member(&self) -> bool {
        matches!(self.subject, Subject::Member(_) | Subject::DeadHost(_))
    }
}

pub fn find_faults(evidence: &Evidence<'_>) -> Vec<Fault> {
    let Evidence { spec, observation, .. } = *evidence;
    let Ok(cluster) = &observation.cluster else {
        let reasons = Blocker::for_no_cluster(observation).into_iter().map(|blocker| blocker.explain().to_string());
        let problem = Problem::new("no cluster was found").evidence(reasons).remedy(SEE_THE_PLAN);
        return vec![Fault::new(Subject::Cluster("missing"), problem, None)];
    };
    let inputs = &Inputs { spec, observation, cluster };
    let mut faults = [member_faults(inputs, evidence), unfinished_repair(inputs, evidence)].concat();
    faults.extend(of_hosts(inputs, &faults));
    faults.extend(of_cluster(inputs, &faults));
    let (clients, _) = client_statuses(spec, observation, evidence.now_ms / 1000);
    faults.extend(of_clients(inputs, evidence, &clients));
    faults.extend(of_space(inputs).into_iter().chain(of_certificates(inputs, &clients, evidence.now_ms / 1000)));
    faults
}

/// Returns the faults that only a person can mend, apart from those of single members.
fn of_cluster(inputs: &Inputs<'_>, of_members: &[Fault]) -> Vec<Fault> {
    let cluster = inputs.cluster;
    let will = |is_it: fn(&Cure) -> bool| of_members.iter().flat_map(|fault| &fault.cure).any(is_it);
    let (starts, rebuilds) =
        (will(|cure| matches!(cure, Cure::Start(_))), will(|cure| matches!(cure, Cure::Rebuild(_))));
    let no_quorum = Problem::new("no member that can be reached has quorum").remedy(SEE_THE_PLAN);
    let corrupt = Problem::new("the CORRUPT alarm is active").remedy(SEE_THE_PLAN);
    // A spare needs new certificates, and the host that it stands in for may be the one with the key.
    let may_need_key =
        of_members.is_empty() && inputs.spec.leaving.values().any(|host| host.is_spare && host.certificates.is_none());
    let problems = [
        ("quorum", (!cluster.has_quorum() && !starts).then_some(no_quorum)),
        ("data", different_data(cluster).filter(|_| !rebuilds)),
        ("comparison", failed_comparison(inputs.observation, cluster)),
        ("corrupt", (cluster.has_alarm(Alarm::Corrupt) && !rebuilds).then_some(corrupt)),
        ("full", cluster.has_alarm(Alarm::NoSpace).then(|| Blocker::from(PreflightBlocker::NoSpace).explain())),
        ("CA key", key_warning(inputs.observation, cluster).filter(|_| may_need_key)),
        ("writes", no_writes(cluster)),
        ("member lists", different_member_lists(cluster)),
    ];
    problems
        .into_iter()
        .filter_map(|(name, problem)| Some(Fault::new(Subject::Cluster(name), problem?, None)))
        .collect()
}

/// Returns the hosts that can't be reached though nothing depends on that yet, and the edits of the inventory.
fn of_hosts(inputs: &Inputs<'_>, of_members: &[Fault]) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, host) in inputs.spec.hosts() {
        let has_fault = [Subject::Member(name.clone()), Subject::DeadHost(name.clone())]
            .iter()
            .any(|subject| of_members.iter().any(|fault| fault.subject == *subject));
        let (member, facts) = (inputs.cluster.member_on(name), inputs.observation.host(name));
        let unknown = inputs.observation.hosts.get(name).and_then(|facts| facts.why_unknown()).cloned();
        let edit = |cause: &str| Some(Problem::new(cause).at(name).remedy(SEE_THE_PLAN));
        let differs = |facts: &HostFacts| {
            let settings = facts.instance().map(|found| found.settings()).unwrap_or_default();
            host.settings_beyond(&settings).iter().next().is_some()
                || host.stated_version().is_some_and(|version| Some(version) != facts.version())
        };
        let (subject, problem) = match (member, inputs.is_wanted(name)) {
            _ if has_fault => continue,
            (None, false) if host.is_spare => {
                (Subject::Host(name.clone()), unknown.map(|problem| problem.context("this spare can't be used")))
            }
            (None, false) => continue,
            (None, true) if facts.is_some() => {
                (Subject::Absent(name.clone()), edit("this host is listed and up, but is not a member"))
            }
            (None, true) => {
                (Subject::Host(name.clone()), unknown.map(|problem| problem.context("this host is not a member")))
            }
            (Some(_), false) if !host.is_spare => {
                (Subject::Host(name.clone()), edit("the inventory says that this member is to leave"))
            }
            (Some(_), _) if facts.is_some_and(differs) => {
                (Subject::Host(name.clone()), edit("this member's version or settings differ from the inventory's"))
            }
            (Some(_), _) => (
                Subject::Host(name.clone()),
                unknown.map(|problem| problem.context("its member is healthy, but this host can't be inspected")),
            ),
        };
        faults.extend(problem.map(|problem| Fault::new(subject, problem, None)));
    }
    faults
}

fn of_space(inputs: &Inputs<'_>) -> Option<Fault> {
    let members = || inputs.reachable_hosts().into_iter().filter(|host| inputs.cluster.member_on(host.name).is_some());
    let fragmented = members().find_map(|host| {
        let (size, (gain, is_worth_it)) = (host.facts.answer()?.status.db_bytes, reclaimable(host.facts)?);
        let is_fragmented = size >= SMALLEST_DEFRAG_BYTES && gain >= size / 100 * DEFRAG_PERCENT;
        let problem = Problem::new(format!("{} of its database's {} is free space", bytes(gain), bytes(size)));
        (is_fragmented || is_worth_it && near_quota(host.facts).is_some())
            .then(|| problem.at(host.name).remedy("Run `scaleup defrag`."))
    });
    match fragmented {
        // Clearing NOSPACE discards the history, which is for a person to decide.
        _ if inputs.cluster.has_alarm(Alarm::NoSpace) => None,
        Some(problem) => Some(Fault::new(Subject::Cluster("space"), problem, Some(Cure::Defrag))),
        None => {
            let problem = members().find_map(|host| Some(near_quota(host.facts)?.at(host.name)))?;
            Some(Fault::new(Subject::Cluster("quota"), problem, None))
        }
    }
}

/// Finds a Patroni that is left paused, or a client whose list is out of date. Autopilot mends what its own repairs have caused.
fn of_clients(inputs: &Inputs<'_>, evidence: &Evidence<'_>, clients: &[ClientStatus]) -> Option<Fault> {
    let is_paused =
        |facts: &ClientFacts| facts.programs.iter().flat_map(|one| &one.patroni).any(Patroni::is_paused_by_scaleup);
    let paused = inputs.observation.clients.iter().find(|(_, facts)| facts.known().is_some_and(is_paused));
    let (host, cause, is_own) = if let Some((host, _)) = paused {
        (
            host,
            "scaleup has left Patroni paused, so it can't fail over",
            evidence.tries.is_last_unfinished(evidence.now_ms),
        )
    } else {
        let outdated = clients.iter().find(|client| client.list_is_current == Some(false))?;
        let has_spare =
            inputs.spec.leaving.iter().any(|(name, host)| host.is_spare && inputs.cluster.member_on(name).is_some());
        (&outdated.host, "this client's endpoints are out of date", has_spare)
    };
    let problem = Problem::new(cause).at(host).remedy(SEE_THE_PLAN);
    Some(Fault::new(Subject::Cluster("clients"), problem, is_own.then_some(Cure::UpdateClients)))
}

fn of_certificates(inputs: &Inputs<'_>, clients: &[ClientStatus], now: i64) -> Option<Fault> {
    let members = inputs.reachable_hosts().into_iter().filter(|host| inputs.cluster.member_on(host.name).is_some());
    let of_members = members.filter_map(|host| Some((host.facts.certificates_expire()?, host.name.to_owned())));
    let of_clients = clients.iter().filter_map(|client| Some((client.certificate_expires?, client.host.clone())));
    let (expires, host) = of_members.chain(of_clients).min().filter(|(at, _)| *at < now + EXPIRY_NOTICE_SECONDS)?;
    let problem = Problem::new(format!("a certificate is valid only until {}", date(expires))).at(host);
    let problem = problem.remedy("Run `scaleup rotate-certs`. If it is the CA's own certificate, add --ca.");
    Some(Fault::new(Subject::Cluster("certificates"), problem, Some(Cure::Renew)))
}
