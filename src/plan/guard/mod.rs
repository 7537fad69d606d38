//! Decides whether a host may go down now.

pub mod holds;
pub mod pdb;

use std::collections::BTreeMap;

use self::holds::{Hold, Holds, member_on};
use super::Blocker;
use super::quorum::quorum;
use crate::etcd::MemberId;
use crate::model::{Cluster, HoldId, Observation, ObservedMember};
use crate::problem::Problem;
use crate::wording::count;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub host: &'a str,
    /// False if the caller only asks, and takes no hold.
    pub takes_hold: bool,
    pub reboots: bool,
    /// The holds of the guards that this one runs under.
    pub own: &'a [HoldId],
    /// The holds whose guard and command are known to have died.
    pub abandoned: &'a [HoldId],
}

/// The answer to a `Request`. The serialized field names are public.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuardVerdict {
    pub host: String,
    pub may_go_down: bool,
    /// `voter`, `learner`, or `None` if the host is not a member.
    pub role: Option<&'static str>,
    pub voters: usize,
    pub quorum: usize,
    /// The other voters that are healthy and not held.
    pub remaining: Vec<String>,
    pub held: Vec<String>,
    pub unhealthy: Vec<String>,
    pub objections: Vec<Problem>,
    /// True if too few voters would be left, however long the guard waited.
    pub is_final: bool,
    /// The remaining voter that should take over as leader: the one that has applied the most entries.
    pub transferee: Option<MemberId>,
    /// The verdict of each other cluster on the host, by its name or its unit. This one includes their objections.
    pub other_clusters: BTreeMap<String, GuardVerdict>,
}

pub fn decide(request: Request<'_>, observation: &Observation) -> Result<GuardVerdict, Vec<Blocker>> {
    let holds = Holds::of(observation);
    let Ok(cluster) = &observation.cluster else {
        let held = holds.active.iter().map(|hold| Blocker::HeldByGuard(hold.explain()));
        return Err(held.chain(Blocker::for_no_cluster(observation)).collect());
    };
    let (host, observed) = (request.host, cluster.member_on(request.host));
    let is_on = |hold: &Hold, observed: &ObservedMember| {
        member_on(&hold.record, observation).is_some_and(|held| held.member.id == observed.member.id)
    };
    let others = || cluster.voters().filter(|observed| observed.host.as_deref() != Some(host));
    let (held, free): (Vec<&ObservedMember>, Vec<_>) =
        others().partition(|observed| holds.active.iter().any(|hold| is_on(hold, observed)));
    let (remaining, unhealthy): (Vec<&ObservedMember>, Vec<_>) =
        free.into_iter().partition(|observed| observed.is_healthy());
    let voters = cluster.voters().count();
    let is_ours = |observed: &&ObservedMember| {
        holds.active.iter().any(|hold| request.own.contains(&hold.id) && is_on(hold, observed))
    };
    // The number of voters may still grow: another guard's command may be rebuilding its host, and be between the
    // removal and the join.
    let may_grow = (holds.active.iter().filter(|hold| !request.own.contains(&hold.id)))
        .any(|hold| !cluster.voters().any(|observed| is_on(hold, observed)));
    let mut verdict = GuardVerdict {
        host: host.to_owned(),
        may_go_down: false,
        role: observed.map(|observed| if observed.member.is_learner { "learner" } else { "voter" }),
        voters,
        quorum: quorum(voters),
        remaining: names(&remaining),
        held: names(&held),
        unhealthy: names(&unhealthy),
        objections: holds.unreadable.clone(),
        is_final: !may_grow && others().filter(|observed| !is_ours(observed)).count() < quorum(voters),
        transferee: (remaining.iter().filter_map(|observed| observed.status()))
            .max_by_key(|status| status.applied_index)
            .map(|status| status.member),
        other_clusters: BTreeMap::new(),
    };

    let is_short = remaining.len() < verdict.quorum;
    if is_short {
        verdict.objections.push(verdict.shortfall(&unhealthy));
    }
    let is_in_the_way = |hold: &&Hold| {
        if hold.host == host {
            request.takes_hold && !request.own.contains(&hold.id) && !request.abandoned.contains(&hold.id)
        } else {
            is_short && held.iter().any(|observed| is_on(hold, observed))
        }
    };
    verdict.objections.extend(holds.active.iter().filter(is_in_the_way).map(Hold::explain));
    verdict.objections.extend(blind_spots(request, observation, cluster));
    verdict.may_go_down = verdict.objections.is_empty();
    Ok(verdict)
}

fn names(members: &[&ObservedMember]) -> Vec<String> {
    let mut names: Vec<String> = members.iter().map(|observed| observed.name()).collect();
    names.sort();
    names
}

/// Whether `includes` is true for the hosts of a majority of the voters. Holds are written to and read from such a
/// majority, so every reader sees every hold.
pub fn is_majority(cluster: &Cluster, includes: impl Fn(&str) -> bool) -> bool {
    cluster.voters().filter(|observed| observed.host.as_deref().is_some_and(&includes)).count()
        >= quorum(cluster.voters().count())
}

fn blind_spots(request: Request<'_>, observation: &Observation, cluster: &Cluster) -> Vec<Problem> {
    let unseen = || observation.hosts.values().filter_map(|facts| facts.why_unknown());
    let mut problems = Vec::new();
    if !is_majority(cluster, |host| observation.host(host).is_some()) {
        problems.push(
            Problem::new("too few of the voters' hosts can be reached to find every guard's hold")
                .evidence(unseen().map(Problem::to_string))
                .remedy("List every member's host, and restore SSH access to a majority of them."),
        );
    }
    let Some(why) = observation.hosts.get(request.host).and_then(|facts| facts.why_unknown()) else { return problems };
    if cluster.member_on(request.host).is_none() {
        let problem =
            Problem::new("this host can't be inspected, and could be a voter under another name").at(request.host);
        let remedy = "Restore SSH access to this host, or set its etcd_ip. List every member's host exactly once.";
        problems.push(problem.evidence([why.cause.clone()]).remedy(remedy));
    }
    if request.reboots {
        problems.push(
            why.clone()
                .context("--reboot needs to read this host's boot ID")
                .remedy("Restore access to this host first."),
        );
    }
    problems
}

impl GuardVerdict {
    /// Takes in the verdict of another cluster that has a member on the host.
    pub fn include(&mut self, label: &str, other: Self) {
        self.objections
            .extend(other.objections.iter().map(|problem| problem.clone().context(format!("because of {label}"))));
        self.may_go_down &= other.may_go_down;
        self.is_final |= other.is_final;
        self.other_clusters.insert(label.to_owned(), other);
    }

    fn shortfall(&self, unhealthy: &[&ObservedMember]) -> Problem {
        let remedy = match (self.is_final, self.held.is_empty()) {
            (true, _) if self.voters <= 2 => {
                "A cluster needs three voters to keep quorum with one down. List more hosts, and run scaleup."
            }
            (true, _) => {
                "This command runs under another guard, whose hold lasts until the command ends. Guard one host after \
                 the other."
            }
            (false, true) => "Bring the other members back first, or add --wait.",
            (false, false) => "Add --wait to wait until the other hold ends.",
        };
        let unhealthy_reason = |observed: &&ObservedMember| {
            format!("{}: {}", observed.label(), observed.unhealthy_reason().unwrap_or_default())
        };
        Problem::new(format!("this host may not go down: {}", self.numbers()))
            .at(&self.host)
            .evidence(unhealthy.iter().map(unhealthy_reason))
            .remedy(remedy)
    }

    pub fn numbers(&self) -> String {
        let list = |what: &str, hosts: &[String]| match hosts {
            [] => String::new(),
            _ => format!("; {what}: {}", hosts.join(", ")),
        };
        format!(
            "{} of {} would be left, and quorum is {}{}{}",
            self.remaining.len(),
            count(self.voters, "voter"),
            self.quorum,
            list("held", &self.held),
            list("unhealthy", &self.unhealthy)
        )
    }
}
