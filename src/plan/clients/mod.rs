//! Weaves the clients' jobs into a finished plan. A client gets a turn before a serving member that it lists is
//! removed, and at the end; each turn gives it as much of the final list as it can, so most need one.

mod credentials;
mod follower;
mod posts;
mod turnover;
mod weaver;

use serde::Serialize;
pub(super) use turnover::{Turnover, turn_over};

use self::credentials::Grant;
use self::posts::Posts;
use self::weaver::Weaver;
use super::resume::has_unfinished_recovery;
use super::{Blocker, Job, MemberConfig, Plan};
use crate::etcd::Url;
use crate::host::clients::ProgramKind;
use crate::observe::Observation;
use crate::pki::Certificate;
use crate::spec::{Goal, Kind, ListedMember, Wish};

/// One turn of one program. The field names are public.
#[derive(Clone, Debug, Serialize)]
pub struct Repointing {
    /// Blank but for its host, which need have no etcd.
    #[serde(skip)]
    pub config: MemberConfig,
    /// Tells a host's turns apart. They are counted from 1.
    #[serde(skip)]
    pub turn: usize,
    pub program: ProgramKind,
    pub file: String,
    pub endpoints_before: Vec<String>,
    pub endpoints: Vec<String>,
    #[serde(skip)]
    pub members: Vec<ListedMember>,
    /// Of those members, by which they are looked for in the live cluster.
    #[serde(skip)]
    pub peer_urls: Vec<Url>,
    #[serde(skip)]
    pub fewest_healthy: usize,
    pub changes_list: bool,
    pub adds_ca: bool,
    pub drops_ca: bool,
    pub issues_certificate: bool,
    pub restarts: bool,
    /// An earlier run changed its files, and never saw it healthy with them.
    pub resumes: bool,
    #[serde(skip)]
    pub grant: Grant,
}

/// A program that the plan leaves out of date. The field names are public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Held {
    pub host: String,
    pub program: ProgramKind,
    pub why: String,
}

/// What stays the same throughout a plan.
struct Setting<'a> {
    wish: &'a Wish,
    observation: &'a Observation,
    /// How many distinct healthy members a new list must name.
    fewest_healthy: usize,
    is_recovering: bool,
    /// The cluster is a new and empty one.
    creates: bool,
    bundle: Vec<Certificate>,
    turnover: Option<&'a Turnover<'a>>,
}

/// `--only clients` changes no member, so what would block that only warns.
pub(super) fn despite(blockers: Vec<Blocker>, wish: &Wish, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    let is_all = wish.orders.left_out == Kind::left_out(&[Kind::Clients], &[]);
    let Some(cluster) = observation.cluster.as_ref().ok().filter(|cluster| is_all && cluster.has_quorum()) else {
        return Err(blockers);
    };
    let warnings = blockers.iter().map(|blocker| blocker.explain().context("left for a later run")).collect();
    Ok(Plan { voters_after: cluster.voters().count(), is_partial: true, warnings, ..Plan::default() })
}

/// `wish` is the whole one, however `plan` was narrowed.
pub(super) fn weave(wish: &Wish, observation: &Observation, mut plan: Plan) -> Result<Plan, Vec<Blocker>> {
    if observation.clients.is_empty() {
        return Ok(plan);
    }
    let jobs: Vec<Job> = plan.all_jobs().cloned().collect();
    let setting = Setting::new(wish, observation, &plan);
    let posts = Posts::new(&setting, &plan.cluster_in(observation), &jobs);
    let mut weaver = Weaver::new(&setting, posts.clone());
    weaver.admit(&posts.clone().after(&jobs, wish), setting.is_recovering || setting.is_urgent(&jobs))?;

    let (first_part, mut parts) = (plan.jobs.len(), [Vec::new(), Vec::new()]);
    for (index, job) in jobs.iter().enumerate() {
        let part = usize::from(index >= first_part);
        match weaver.before(&jobs[index..]) {
            Ok(turns) => parts[part].extend(turns.into_iter().chain([job.clone()])),
            Err(blockers) => {
                // An urgent repair waits for no client. Nor do a first part, which a new plan follows, and the joins that
                // relieve a bootstrap member. But a choice that is unsafe is refused before anything is done.
                let relieves = matches!(job, Job::Remove(removal) if removal.is_bootstrap);
                if !relieves && !setting.is_urgent(&parts[part]) {
                    parts[part].clear();
                }
                if parts[0].is_empty() || setting.skips_clients() && !setting.is_urgent(&parts[0]) {
                    return Err(blockers);
                }
                let warnings = blockers.iter().map(|blocker| blocker.explain().context("the run will stop short"));
                plan.warnings.extend(weaver.warnings.into_iter().chain(warnings));
                let voters_after = posts.after(&parts.concat(), wish).0.iter().filter(|post| post.votes).count();
                let [jobs, sequel] = parts;
                return Ok(Plan { jobs, sequel: Some(sequel), stops_short: true, voters_after, ..plan });
            }
        }
        weaver.posts.pass(job, wish);
    }
    if !plan.stops_short {
        let (turns, held) = weaver.at_the_end();
        parts[usize::from(plan.sequel.is_some())].extend(turns);
        plan.held_clients = held;
    }
    plan.warnings.extend(weaver.warnings);
    let [jobs, sequel] = parts;
    Ok(Plan { jobs, sequel: plan.sequel.is_some().then_some(sequel), ..plan })
}

impl<'a> Setting<'a> {
    fn new(wish: &'a Wish, observation: &'a Observation, plan: &Plan) -> Self {
        let added = |job: &Job| if let Job::Trust(trust) = job { trust.config.kept_authority.clone() } else { None };
        Self {
            wish,
            observation,
            fewest_healthy: wish.members.len().clamp(1, 2),
            is_recovering: !matches!(wish.orders.goal, Goal::Converge) || has_unfinished_recovery(observation),
            creates: plan.starts_afresh(),
            turnover: None,
            bundle: plan.client_bundle.iter().flatten().cloned().chain(plan.all_jobs().filter_map(added)).collect(),
        }
    }

    fn skips_clients(&self) -> bool {
        self.wish.orders.left_out.contains(&Kind::Clients)
    }

    /// Whether the cluster is the weaker for as long as these wait.
    fn is_urgent(&self, jobs: &[Job]) -> bool {
        jobs.iter().any(|job| match job {
            Job::Start(_) => true,
            Job::Remove(removal) => removal.ailment.is_some(),
            Job::Join(join) if join.is_registered => true,
            _ => self.is_recovering,
        })
    }
}
