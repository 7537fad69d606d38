//! Applies `--limit`. Work on the hosts outside it is put off if it can wait. If it can't, the plan is refused.
//!
//! The work that can wait is taken out of the spec, so the usual planner still counts the voters and checks every
//! member's health.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::model::{Cluster, Observation};
use crate::plan::inputs::Inputs;
use crate::plan::quorum::VoterCount;
use crate::plan::resume::has_unfinished_recovery;
use crate::plan::{Blocker, MembershipBlocker, Operation, OperationKind, Plan, Planned};
use crate::problem::Problem;
use crate::spec::ClusterSpec;
use crate::wording::{count, joined};

/// The work that is left for a later run.
#[derive(Default)]
struct Backlog {
    new_members: Vec<String>,
    /// Members that would leave.
    leaving_members: Vec<String>,
    /// Leaving hosts that are not members.
    non_members: Vec<String>,
}

/// How `--limit` narrows the planner's inputs. Without that flag it changes nothing.
pub struct Limit<'a> {
    /// The spec without the work that can wait.
    pub spec: Cow<'a, ClusterSpec>,
    pub observation: Cow<'a, Observation>,
    /// The inputs before they were narrowed. This is `None` if there is no cluster, or no host outside `--limit`.
    whole: Option<Inputs<'a>>,
    backlog: Backlog,
}

impl<'a> Limit<'a> {
    pub fn new(spec: &'a ClusterSpec, observation: &'a Observation) -> Self {
        match &observation.cluster {
            Ok(cluster) if !spec.run_options.outside_limit.is_empty() => {
                let backlog = Backlog::of(spec, observation, cluster);
                let (narrow_spec, narrow_observation) = backlog.taken_out_of(spec, observation);
                Self {
                    spec: Cow::Owned(narrow_spec),
                    observation: Cow::Owned(narrow_observation),
                    whole: Some(Inputs { spec, observation, cluster }),
                    backlog,
                }
            }
            _ => Self {
                spec: Cow::Borrowed(spec),
                observation: Cow::Borrowed(observation),
                whole: None,
                backlog: Backlog::default(),
            },
        }
    }

    /// Refuses a plan that changes a host outside `--limit`, or that shrinks the cluster for want of a new member.
    pub fn check(&self, planned: Planned) -> Planned {
        let Some(Inputs { spec, observation, cluster }) = self.whole else { return planned };
        let (outside_limit, backlog) = (&spec.run_options.outside_limit, &self.backlog);
        refuse_unfinished_recovery(observation)?;
        let mut plan = planned.map_err(|blockers| {
            let lacks_only_new_members =
                blockers == [MembershipBlocker::NoWantedHost.into()] && !backlog.new_members.is_empty();
            if lacks_only_new_members { vec![backlog.too_few(0)] } else { blockers }
        })?;

        // Don't start a running member outside `--limit`. It is only waiting for the others, and the playbook could
        // still change its host by enabling its unit.
        plan.operations.retain(|operation| {
            let is_running = matches!(operation, Operation::Start(start) if start.is_running);
            !(is_running && outside_limit.contains(operation.subject()))
        });
        let mut blockers = changes_outside_limit(&plan, outside_limit, cluster);
        let removes_a_healthy_voter = plan.all_operations().any(|operation| {
            matches!(operation, Operation::Remove(removal) if removal.unhealthy_reason.is_none() && !removal.is_learner)
        });
        let fewest = VoterCount::of(cluster).healthy.min(spec.members.len());
        if removes_a_healthy_voter && plan.voters_after < fewest && !backlog.new_members.is_empty() {
            blockers.push(backlog.too_few(plan.voters_after));
        }
        plan.warnings.extend(backlog.notices());
        if blockers.is_empty() { Ok(plan) } else { Err(blockers) }
    }
}

/// Refuses a creation that would change a host outside `--limit`. The initial members start together or not at all.
pub fn refuse_partial_creation(spec: &ClusterSpec, creation: Plan) -> Planned {
    let first_part = Plan { predicted: None, ..creation.clone() };
    let blockers = changes_outside_limit(&first_part, &spec.run_options.outside_limit, &Cluster::default());
    if blockers.is_empty() { Ok(creation) } else { Err(blockers) }
}

/// Refuses `--limit` while a recovery is unfinished. The end of the run would clear the marks, and the recovery would
/// then look finished.
fn refuse_unfinished_recovery(observation: &Observation) -> Result<(), Vec<Blocker>> {
    if has_unfinished_recovery(observation) {
        let problem = Problem::new("a recovery is unfinished, and --limit can't be used to finish it");
        return Err(vec![Blocker::UnsafeToNarrow(
            problem.remedy("Run this again without --limit to finish the recovery."),
        )]);
    }
    Ok(())
}

impl Backlog {
    fn of(spec: &ClusterSpec, observation: &Observation, cluster: &Cluster) -> Self {
        let mut backlog = Self::default();
        for name in &spec.run_options.outside_limit {
            let is_seen = observation.host(name).is_some();
            match (spec.members.get(name), cluster.member_on(name)) {
                // A host that isn't listed as new and can't be reached stays in the spec: it may hold the cluster that
                // the operator really means.
                (Some(member), None) if is_seen || member.is_only_new => backlog.new_members.push(name.clone()),
                (None, None) => backlog.non_members.push(name.clone()),
                (None, Some(observed)) if is_seen && observed.status().is_some() && !observed.member.is_pending() => {
                    backlog.leaving_members.push(name.clone());
                }
                _ => {}
            }
        }
        backlog
    }

    fn taken_out_of(&self, spec: &ClusterSpec, observation: &Observation) -> (ClusterSpec, Observation) {
        let (mut spec, mut observation) = (spec.clone(), observation.clone());
        for name in self.new_members.iter().chain(&self.non_members) {
            spec.members.remove(name);
            spec.leaving.remove(name);
            observation.hosts.remove(name);
        }
        spec.members.extend(self.leaving_members.iter().filter_map(|name| spec.leaving.remove_entry(name)));
        (spec, observation)
    }

    fn too_few(&self, voters: usize) -> Blocker {
        let cause = format!(
            "a healthy member would be removed before its replacement has joined, leaving {}",
            count(voters, "voter")
        );
        Blocker::UnsafeToNarrow(
            Problem::new(cause).remedy(format!("Add {} to --limit.", joined(&self.new_members, " or "))),
        )
    }

    fn notices(&self) -> impl Iterator<Item = Problem> {
        let notice = |hosts: &Vec<String>, what: &str| {
            (!hosts.is_empty()).then(|| Problem::new(format!("outside --limit, and {what}: {}", joined(hosts, ", "))))
        };
        [notice(&self.new_members, "still to join"), notice(&self.leaving_members, "still to be removed")]
            .into_iter()
            .flatten()
    }
}

/// Returns one blocker for each host outside `--limit` that the plan would change.
fn changes_outside_limit(plan: &Plan, outside_limit: &BTreeSet<String>, cluster: &Cluster) -> Vec<Blocker> {
    let need = |host: &String| {
        let is_voter = cluster.member_on(host).is_some_and(|observed| !observed.member.is_pending());
        plan.all_operations().find_map(|operation| {
            match operation {
            // The alarm belongs to the whole cluster, so disarming it doesn't count as a change to the host that is
            // asked.
            Operation::Disarm(_) => None,
            _ if operation.subject() == host => Some(need_of(operation.kind())),
            Operation::Join(join) if join.costs_quorum && is_voter => Some(
                "it is the only member, so it must be backed up before a join that interrupts quorum, and restarted if \
                 that join fails".into(),
            ),
            _ => None,
        }
        })
    };
    let blocker = |host: &String| {
        let problem = Problem::new(format!("this host is outside --limit, but {}", need(host)?)).at(host);
        Some(Blocker::UnsafeToNarrow(problem.remedy(format!("Add {host} to --limit, or run without --limit."))))
    };
    outside_limit.iter().filter_map(blocker).collect()
}

fn need_of(operation_kind: OperationKind) -> String {
    match operation_kind {
        OperationKind::Create => "it is one of the new cluster's initial members".into(),
        OperationKind::Convert => "it must be converted before another host can join".into(),
        OperationKind::Start => "its member is stopped, and must be started first".into(),
        OperationKind::Join => "its join is unfinished, and etcd allows only one join at a time".into(),
        OperationKind::Remove => "its member is unhealthy or can't be inspected, and must be removed first".into(),
        OperationKind::Trust => "every member must restart to trust a new CA".into(),
        OperationKind::CopyCa => "it must take over the CA's key from a host that leaves".into(),
        other => format!("the run needs `{other}` on it"),
    }
}
