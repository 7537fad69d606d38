//! A pure function from a wish and an observation to jobs, or to everything that blocks them.

mod blocker;
mod clients;
mod create;
mod filter;
mod guard;
mod member_config;
mod membership;
mod operation;
mod preflight;
pub mod quorum;
mod recovery;
mod resume;
mod rolling;
mod status_warnings;
#[cfg(test)]
mod tests;
mod tls;
mod users;

use serde_json::json;

pub use self::blocker::Blocker;
pub use self::clients::{ClientStatus, Held, KubeadmUpdate, Repointing, client_statuses, managed_patronis};
pub use self::create::Founder;
pub use self::create::bootstrap_host::Pods;
use self::filter::only_skip;
pub use self::guard::holds::{Awaited, Hold, Holds, awaited, release_command, respect_holds};
pub use self::guard::pdb::{DrainGuard, drain_guard};
pub use self::guard::{Request, Ruling, is_majority, rule};
pub use self::member_config::firewall::Opening;
pub use self::member_config::{Endpoint, FileSource, MemberConfig, ProgramSource, Provision, Tls};
pub use self::membership::Start;
pub use self::membership::convert_localhost::{Conversion, Fallback};
pub use self::membership::join::Join;
pub use self::membership::remove::{Removal, Retirement};
pub use self::operation::{Errand, Job, Operation};
pub use self::preflight::etcd_auth::token_key_place;
pub use self::recovery::from_database::{best_database, restore_from};
pub use self::recovery::from_snapshot::Restoration;
pub use self::recovery::from_survivor::Secession;
pub use self::recovery::restart_notice;
pub use self::resume::resume;
pub use self::rolling::{Defragmentation, Disarming, Downgrade, Renewal, Roll, Settlement, Source, reclaimable};
pub use self::status_warnings::{diagnose, is_full};
pub use self::tls::add_ca::Trust;
pub use self::tls::ca_key::{KeyCopy, key_warning};
pub use self::tls::key_deletion::{KeptKey, KeyDeletion};
pub use self::tls::policy::{Signing, signing_for};
pub use self::users::{AuthSwitch, UserChange, UserChanges};
use crate::model::{Cluster, HostFacts, KnownAuthority, NoCluster, Observation, Seat, Unfinished};
use crate::pki::Certificate;
use crate::problem::Problem;
use crate::spec::{Goal, Wish};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// In the order of running.
    pub jobs: Vec<Job>,
    /// Set when the jobs change what can be seen, so that the rest is planned afresh. It holds what is foreseen.
    pub sequel: Option<Vec<Job>>,
    /// The CAs that will sign certificates.
    pub signers: Vec<KnownAuthority>,
    /// What clients must trust from now on, once the members trust a new CA.
    pub client_bundle: Option<Vec<Certificate>>,
    pub openings: Vec<Opening>,
    pub voters_after: usize,
    /// The sequel is foreseen to be blocked.
    pub stops_short: bool,
    /// Wanted hosts of a new cluster that can't be reached yet. The run waits for them once the jobs are done.
    pub awaited: Vec<String>,
    /// `--only` or `--skip` has left some jobs for a later run.
    pub is_partial: bool,
    /// Goes on every host before the first job.
    pub mark: Option<Unfinished>,
    pub held_clients: Vec<Held>,
    /// The Patroni clusters that are paused during some of the jobs, by the prefixes of their keys.
    pub paused_patronis: Vec<String>,
    /// Once the jobs are done, the hosts' marks of a CA's rotation go.
    pub ends_rotation: bool,
    pub warnings: Vec<Problem>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Its own jobs, then the foreseen ones.
    pub fn all_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().chain(self.sequel.iter().flatten())
    }

    pub fn has(&self, operation: Operation) -> bool {
        self.jobs.iter().any(|job| job.operation() == operation)
    }

    /// Whether it creates a cluster, and doesn't just carry on a creation that has begun.
    fn starts_afresh(&self) -> bool {
        self.jobs.iter().any(|job| matches!(job, Job::Create(one) if !one.join.is_registered))
    }

    /// This plan's jobs, and after another look all of `rest`.
    fn before(mut self, mut rest: Self) -> Self {
        rest.warnings.append(&mut self.warnings);
        if self.is_empty() {
            return rest;
        }
        self.signers.retain(|signer| rest.signers.iter().all(|other| other.certificate != signer.certificate));
        rest.signers.append(&mut self.signers);
        let sequel = Some(rest.all_jobs().cloned().collect());
        Self { jobs: self.jobs, sequel, mark: None, client_bundle: None, ..rest }
    }

    /// The one that the jobs work on. An etcd that a package started is none, if it gives way to a new cluster.
    pub fn cluster_in(&self, observation: &Observation) -> Cluster {
        observation.cluster.clone().ok().filter(|_| !self.starts_afresh()).unwrap_or_default()
    }

    /// What a yes is a yes to: the members and the jobs, less the figures that move in a cluster left to itself.
    pub fn gist(&self, cluster: &Cluster) -> serde_json::Value {
        let seat = |seat: &Seat| {
            let member = &seat.member;
            (member.id.to_string(), json!([member.name, member.peer_urls, member.is_learner, seat.is_healthy()]))
        };
        let job = |job: &Job| {
            let mut details = json!(job);
            for moving in ["members", "present_revision", "is_leader", "ailment", "db_bytes", "reclaimable_bytes"] {
                details[moving].take();
            }
            json!([job.operation(), job.subject(), details, job.subject().eq(&job.config().host).then(|| job.config())])
        };
        let seats: serde_json::Map<_, _> = cluster.seats.iter().map(seat).collect();
        json!([cluster.id, seats, self.all_jobs().map(job).collect::<Vec<_>>()])
    }

    /// Whether approving this plan was to approve `next` as well.
    pub fn foresaw(&self, next: &Self) -> bool {
        let identity = |job: &Job| job.join().map(|join| (join.config.name.clone(), join.config.peer.url.clone()));
        // A bootstrap host has no key yet when its retirement is foreseen.
        let operation = |job: &Job| if matches!(job, Job::DeleteCa(_)) { Operation::Retire } else { job.operation() };
        let is_same =
            |a: &Job, b: &Job| (operation(a), a.subject(), identity(a)) == (operation(b), b.subject(), identity(b));
        next.all_jobs().all(|job| self.sequel.iter().flatten().any(|foreseen| is_same(job, foreseen)))
    }
}

/// The inputs, and what has been found wrong so far.
struct Planner<'a> {
    wish: &'a Wish,
    observation: &'a Observation,
    cluster: &'a Cluster,
    blockers: Vec<Blocker>,
    warnings: Vec<Problem>,
}

pub fn plan(wish: &Wish, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    let plan = rolling::instead(wish, observation).unwrap_or_else(|| main_job(wish, observation))?;
    Ok(clients::with_pauses(wish, observation, plan))
}

fn main_job(wish: &Wish, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    let membership = only_skip::plan(&rolling::for_newcomers(wish, observation), observation);
    let membership = membership.or_else(|blockers| clients::despite(blockers, wish, observation))?;
    let plan = rolling::after(wish, observation, rolling::with_joins_allowed(membership, observation)?)?;
    let plan = clients::weave(wish, observation, users::with_users(wish, observation, plan)?)?;
    rolling::with_alt_names(wish, observation, plan)
}

/// As if there were no `--limit`.
fn plan_all(wish: &Wish, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    let nothing_left = Cluster::default();
    // What a package started on a rebuilt host says nothing of where the old members are.
    let is_in_use = |seat: &Seat| {
        seat.host.as_deref().and_then(|host| observation.host(host)).is_none_or(HostFacts::holds_used_data)
    };
    let cluster = match (&observation.cluster, &wish.orders.goal) {
        (Ok(cluster), goal) if !goal.starts_over() || cluster.seats.iter().any(is_in_use) => cluster,
        (Ok(_) | Err(NoCluster::NoneRunning), Goal::Restore(_)) => &nothing_left,
        _ => return Err(Planner::new(wish, observation, &nothing_left).no_cluster()),
    };
    let mut planner = Planner::new(wish, observation, cluster);
    // They explain whatever else is wrong.
    let expired = planner.expired_members();
    if !expired.is_empty() {
        return Err(expired);
    }
    let plan = match &wish.orders.goal {
        Goal::Converge | Goal::Regrow(_) => planner.converge(),
        Goal::Recover => planner.recover(),
        Goal::Restore(file) => planner.restore(file),
    };
    planner.complete(plan)
}

impl<'a> Planner<'a> {
    fn new(wish: &'a Wish, observation: &'a Observation, cluster: &'a Cluster) -> Self {
        Self { wish, observation, cluster, blockers: Vec::new(), warnings: Vec::new() }
    }

    /// Adds what every whole plan has.
    fn complete(mut self, plan: Option<Plan>) -> Result<Plan, Vec<Blocker>> {
        let plan = plan.map(|plan| Plan { mark: self.mark_for(&plan), openings: self.openings(&plan), ..plan });
        plan.iter().for_each(|plan| self.require_comparison(plan));
        plan.iter().for_each(|plan| self.mention_neighbours(plan));
        plan.iter().for_each(|plan| self.check_newcomers_settings(plan));
        if !self.blockers.is_empty() {
            // They may be the cause.
            self.candidates().into_iter().for_each(|host| self.refuse_twins(host));
        }
        let mut plan = self.finish(plan)?;
        let size = quorum::Tally::all_healthy(plan.voters_after);
        plan.warnings.extend(size.evenness_warning().filter(|_| plan.awaited.is_empty()));
        Ok(plan)
    }

    /// A plan is missing only where a blocker left too little to go on.
    fn finish(self, plan: Option<Plan>) -> Result<Plan, Vec<Blocker>> {
        match plan.filter(|_| self.blockers.is_empty()) {
            Some(plan) => Ok(Plan { warnings: self.warnings, ..plan }),
            None => Err(self.blockers),
        }
    }

    /// Bringing members back is urgent, so whatever stands in the way of the rest only warns for now.
    fn followed_by(&mut self, jobs: Vec<Job>, voters: usize, rest: Result<Plan, Vec<Blocker>>) -> Plan {
        let rest = rest.unwrap_or_else(|blockers| Plan {
            warnings: blockers.iter().map(|blocker| blocker.explain().context("the run will stop short")).collect(),
            voters_after: voters,
            stops_short: true,
            ..Plan::default()
        });
        rest.warnings.iter().for_each(|warning| self.warn(warning.clone()));
        Plan { jobs, sequel: Some(rest.all_jobs().cloned().collect()), client_bundle: None, ..rest }
    }

    fn block<T>(&mut self, blocker: Blocker) -> Option<T> {
        if !self.blockers.contains(&blocker) {
            self.blockers.push(blocker);
        }
        None
    }

    fn refuse(&mut self, blocker: Blocker) {
        self.block::<()>(blocker);
    }

    fn warn(&mut self, warning: Problem) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
