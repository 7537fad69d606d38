//! Weaves the clients' jobs into a finished plan. A client gets a turn before a serving member that it lists is
//! removed, before a step that would lock it out, before the rolls, and at the end. Each turn gives it as much as it
//! can, so most need one.

mod client_state;
mod kubeadm;
mod logins;
mod patroni;
mod projected_members;
mod restriction;
mod rotate_certs;
mod schedule;
mod status;
mod tls;
mod update;

use std::sync::LazyLock;

use serde::Serialize;

use self::client_state::Follower;
pub use self::kubeadm::KubeadmUpdate;
pub use self::patroni::managed_patronis;
pub(super) use self::patroni::with_pauses;
use self::projected_members::{Post, Posts};
pub(super) use self::rotate_certs::{Turnover, new_ca_with_issuers, turn_over, unlisted_with_old_ca};
use self::schedule::{Obstacle, Weaver};
pub use self::status::{ClientStatus, client_statuses};
use self::tls::Grant;
use self::update::Occasion;
use super::resume::has_unfinished_recovery;
use super::{Blocker, Job, MemberConfig, Plan};
use crate::etcd::Url;
use crate::model::clients::ProgramKind;
use crate::model::{Cluster, Observation, Observed, OtherClients};
use crate::pki::Certificate;
use crate::spec::{ClientWish, Goal, Kind, ListedMember, Wish};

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
    pub adds_tls_settings: bool,
    /// For Patroni, whose entries have no scheme: set if its protocol changes.
    pub uses_tls: Option<bool>,
    /// The user that it is to log in as, if that or its password changes.
    pub login: Option<String>,
    pub removes_login: bool,
    pub is_running: bool,
    pub restarts: bool,
    /// Patroni reads its config again, with no restart.
    pub reloads: bool,
    /// An earlier run has left Patroni's cluster paused.
    pub unpauses: bool,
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
    has_authentication: bool,
    others: &'a OtherClients,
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
    let setting = Setting::new(wish, observation, &plan);
    let others = &setting.others;
    if observation.clients.is_empty() && others.hosts.is_empty() && others.connections.is_empty() {
        return Ok(plan);
    }
    let jobs: Vec<Job> = plan.all_jobs().cloned().collect();
    let posts = Posts::new(&setting, &plan.cluster_in(observation), &jobs);
    let mut weaver = Weaver::new(&setting, posts.clone());
    weaver.admit(&posts.clone().after(&jobs, wish), setting.is_recovering || setting.is_urgent(&jobs))?;

    let mut parts = [Vec::new(), Vec::new()];
    let outcome = add_turns(&mut weaver, &setting, &jobs, plan.jobs.len(), &mut parts);
    if let Err(blockers) = outcome {
        if parts[0].is_empty() || setting.skips_clients() && !setting.is_urgent(&parts[0]) {
            return Err(blockers);
        }
        let warnings = blockers.iter().map(|blocker| blocker.explain().context("the run will stop short"));
        plan.warnings.extend(weaver.warnings.into_iter().chain(warnings));
        let voters_after = posts.after(&parts.concat(), wish).all.iter().filter(|post| post.votes).count();
        let [jobs, sequel] = parts;
        return Ok(Plan { jobs, sequel: Some(sequel), stops_short: true, voters_after, ..plan });
    }
    if !plan.stops_short {
        let (turns, held) = weaver.catch_up(Occasion::after(&jobs));
        let (updates, unread) = setting.kubeadm_updates(&weaver.posts);
        parts[usize::from(plan.sequel.is_some())].extend(turns.into_iter().chain(updates));
        plan.held_clients = held;
        if observation.cluster.as_ref().is_ok_and(Cluster::has_quorum) {
            weaver.warn_of_clients_left_cut_off();
        }
        plan.warnings.extend(unread);
    }
    plan.warnings.extend(weaver.warnings);
    let [jobs, sequel] = parts;
    Ok(Plan { jobs, sequel: plan.sequel.is_some().then_some(sequel), ..plan })
}

/// Fills `parts` with the first `first_part` of `jobs` and with the rest, each job after the turns that it needs.
/// If a job can't run, `parts` holds what should run all the same.
fn add_turns(
    weaver: &mut Weaver<'_>,
    setting: &Setting<'_>,
    jobs: &[Job],
    first_part: usize,
    parts: &mut [Vec<Job>; 2],
) -> Result<(), Vec<Blocker>> {
    let first_upkeep = jobs.iter().position(Job::is_upkeep);
    for (index, job) in jobs.iter().enumerate() {
        let part = usize::from(index >= first_part);
        if first_upkeep == Some(index) {
            let restarts_members = jobs.iter().filter_map(Job::roll).any(|roll| roll.restarts);
            let occasion = if restarts_members { Occasion::BeforeLosingMembers } else { Occasion::after(jobs) };
            parts[usize::from(index > first_part)].extend(weaver.catch_up(occasion).0);
        }
        match weaver.before_restriction(job) {
            Ok(turns) => parts[part].extend(turns),
            Err(Obstacle::Wait(turns, blockers)) => {
                parts[part].extend(turns);
                return Err(blockers);
            }
            Err(Obstacle::Refusal(blockers)) => {
                // Only an urgent repair goes ahead, and nothing is restarted for a change that can't be finished.
                let is_urgent = setting.is_urgent(&parts.concat());
                parts.iter_mut().for_each(|jobs| jobs.retain(|job| is_urgent && !job.is_upkeep()));
                return Err(blockers);
            }
        }
        match weaver.before_removal(&jobs[index..]) {
            Ok(turns) => parts[part].extend(turns.into_iter().chain([job.clone()])),
            Err(blockers) => {
                // An urgent repair waits for no client. Nor do a first part, which a new plan follows, and the joins that
                // relieve a bootstrap member. But a choice that is unsafe is refused before anything is done.
                let relieves = matches!(job, Job::Remove(removal) if removal.is_bootstrap);
                if !relieves && !setting.is_urgent(&parts[part]) {
                    parts[part].clear();
                }
                return Err(blockers);
            }
        }
        weaver.posts.pass(job, setting.wish);
    }
    Ok(())
}

impl<'a> Setting<'a> {
    fn new(wish: &'a Wish, observation: &'a Observation, plan: &Plan) -> Self {
        let added = |job: &Job| if let Job::Trust(trust) = job { trust.added_ca() } else { None };
        static NO_OTHERS: LazyLock<OtherClients> = LazyLock::new(OtherClients::default);
        let cluster = observation.cluster.as_ref().ok().filter(|_| !plan.starts_afresh());
        let has_authentication = |cluster: &Cluster| match cluster.users.as_ref().and_then(Observed::known) {
            Some(users) => users.has_authentication,
            None => observation.has_authentication(cluster),
        };
        Self {
            wish,
            observation,
            has_authentication: cluster.is_some_and(has_authentication),
            others: cluster.map_or(&NO_OTHERS, |cluster| &cluster.other_clients),
            fewest_healthy: wish.members.len().clamp(1, 2),
            is_recovering: !matches!(wish.orders.goal, Goal::Converge) || has_unfinished_recovery(observation),
            creates: plan.starts_afresh(),
            turnover: None,
            bundle: plan.client_bundle.iter().flatten().cloned().chain(plan.all_jobs().filter_map(added)).collect(),
        }
    }

    /// The running programs that use this cluster from members' hosts which the inventory doesn't list as clients.
    fn unlisted_followers(&self, posts: &Posts) -> Vec<Follower<'a>> {
        static NO_WISH: LazyLock<ClientWish> = LazyLock::new(ClientWish::default);
        let (members, mut followers): (Vec<&Post>, _) =
            (posts.all.iter().filter(|post| post.votes).collect(), Vec::new());
        for (host, facts) in self.others.hosts.iter().filter(|(host, _)| !self.is_assumed_ready(host)) {
            let Some(facts) = facts.known() else { continue };
            let programs = facts.programs.iter().filter(|program| program.is_running && program.obstacle.is_none());
            followers.extend(programs.map(|program| Follower::new(host, &NO_WISH, facts, program, posts)));
        }
        followers.retain(|follower| follower.sign_of_another_cluster(posts, &members, false).is_none());
        followers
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
