//! `clean`: deletes what scaleup has set aside on the hosts.
//!
//! A machine has one backup folder for all its clusters. So this works on machines, and asks every cluster that lists one.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};

use super::apply::terminal::approve;
use super::clusters::Selection;
use super::{Exit, Stop, dry_exit};
use crate::cli::{Options, Sources};
use crate::host::{Connections, Host, Lock, SetAsideItem};
use crate::model::{EtcdInstance, HostFacts, Observation};
use crate::observe::{ConnectedCluster, RaftWrites, observe_with_clients};
use crate::problem::{Problem, Result};
use crate::reconcile::Ending;
use crate::report::{Report, SetAside};
use crate::spec::{Access, ClusterSpec};

/// What may be deleted, and why the rest may not.
#[derive(Default)]
struct Survey {
    items: SetAside,
    hosts: BTreeMap<String, Rc<Host>>,
    problems: Vec<Problem>,
}

struct Cleaner<'a> {
    /// The clusters that have a machine in common with a selected one, each with its own connections.
    clusters: Vec<(&'a ClusterSpec, Connections)>,
    chosen: BTreeSet<&'a str>,
    older_than: Duration,
    report: &'a Report,
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    older_than: Duration,
    report: &Report,
) -> Result<Exit, Stop> {
    let selection = Selection::load(sources, report)?;
    // A cluster with a mistake in its variables can't be asked whether it needs what is on a shared machine.
    let mistakes: Vec<Problem> = selection.listed.iter().filter_map(|one| one.spec.clone().err()).flatten().collect();
    if !mistakes.is_empty() {
        return Err(Stop::bad_input(mistakes));
    }
    let mut chosen: BTreeSet<&str> =
        selection.specs().flat_map(|spec| spec.accesses().into_keys()).map(|name| &**name).collect();
    if let Some(pattern) = &sources.limit {
        chosen =
            &chosen & &selection.inventory.select(pattern).map_err(|problem| Stop::mistaken(problem.at("--limit")))?;
    }
    let machines: BTreeSet<_> =
        selection.specs().flat_map(|spec| spec.accesses().into_values()).map(|one| one.machine()).collect();
    let is_affected = |spec: &&ClusterSpec| spec.accesses().values().any(|access| machines.contains(&access.machine()));
    let shared = &selection.connections(options, report).await?;
    let affected = selection.listed.iter().flat_map(|cluster| &cluster.spec).filter(is_affected);
    let cleaner =
        Cleaner { clusters: affected.map(|spec| (spec, shared.for_cluster())).collect(), chosen, older_than, report };

    let shown = cleaner.survey().await.map_err(Stop::refused)?;
    if shown.items.is_empty() {
        return if shown.problems.is_empty() {
            finish(Ending::NoMaintenanceDue, options, report)
        } else {
            Err(Stop::untouched(shown.problems))
        };
    }
    report.warnings(&shown.problems);
    report.cleaning_planned(&shown.items);
    if options.dry_run {
        return finish(Ending::DryRun, options, report);
    }
    if !options.yes {
        approve(report).await?;
    }
    let locking = Lock::take(shared, shown.hosts.values().cloned().collect(), |host| report.waiting(host));
    let lock = locking.await.map_err(|problem| Stop::untouched(vec![problem]))?;
    let deleted =
        lock.while_held(cleaner.delete(&shown, shared)).await.map_err(|lost| Stop::new(Exit::Failed, lost))??;
    report.cleaned(&deleted);
    if !shown.problems.is_empty() {
        return Err(Stop {
            exit: Exit::Failed,
            problems: Vec::new(),
            epilogue: Some("Some hosts were left out.".into()),
        });
    }
    Ok(Exit::Done)
}

fn finish(ending: Ending, options: &Options, report: &Report) -> Result<Exit, Stop> {
    let exit = dry_exit(options, ending.leaves_changes_pending());
    report.ending(ending, exit.status());
    Ok(exit)
}

impl Cleaner<'_> {
    /// Deletes what was shown, if a new look under the lock still allows all of it.
    async fn delete(&self, shown: &Survey, connections: &Connections) -> Result<SetAside, Stop> {
        let now = self.survey().await.map_err(Stop::refused)?;
        let is_allowed = |host: &String, item| now.items.get(host).is_some_and(|items| items.contains(item));
        if !shown.items.iter().all(|(host, items)| items.iter().all(|item| is_allowed(host, item))) {
            let problem = Problem::new("the hosts changed after the plan was shown").remedy("Run this again.");
            return Err(Stop::untouched([now.problems, vec![problem]].concat()));
        }
        let _permit = connections.approval.allow_changes();
        let deletions =
            shown.hosts.values().zip(shown.items.values()).map(|(host, items)| host.delete_set_aside(items));
        let problems: Vec<Problem> = join_all(deletions).await.into_iter().filter_map(Result::err).collect();
        if problems.is_empty() {
            Ok(shown.items.clone())
        } else {
            Err(Stop { exit: Exit::Failed, problems, epilogue: None })
        }
    }

    async fn survey(&self) -> Result<Survey> {
        let observing = self.clusters.iter().map(|(spec, connections)| {
            Box::pin(observe_with_clients(spec, connections, self.report, RaftWrites::Forbidden))
        });
        let all: Vec<ConnectedCluster> = self.report.looking(self.chosen.len(), try_join_all(observing)).await?;
        let (mut survey, mut machines, mut spared) = (Survey::default(), BTreeMap::new(), BTreeSet::new());
        let mut spared_logins = BTreeSet::new();
        for ((spec, connections), connected) in self.clusters.iter().zip(&all) {
            let objection = objection_of(spec, &connected.observation);
            for (name, access) in spec.accesses() {
                let as_member = connected.hosts.get(name).zip(connected.observation.host(name));
                let is_chosen = self.chosen.contains(name.as_str());
                match as_member.or_else(|| connected.client(name)) {
                    Some((_, facts)) if objection.is_some() => drop(spared.insert(&facts.basic_facts.system.boot)),
                    Some((host, facts)) if is_chosen => {
                        machines.entry(&facts.basic_facts.system.boot).or_insert((host, facts, connections, access));
                    }
                    None if is_chosen && objection.is_none() => {
                        let problem = Problem::new("left out, because it can't be inspected").at(name);
                        survey
                            .problems
                            .push(problem.remedy(format!("Run this again once it is up, or add --limit '!{name}'.")));
                    }
                    _ => {}
                }
            }
            // A machine that this cluster can't inspect may still be reached through another cluster.
            spared_logins.extend(spec.accesses().into_values().filter(|_| objection.is_some()).map(Access::machine));
            survey.problems.extend(objection);
        }
        machines.retain(|boot, (.., access)| !spared.contains(boot) && !spared_logins.contains(&access.machine()));
        for (host, listed) in join_all(machines.into_values().map(async |(host, facts, connections, _)| {
            (host, connections.visit(&host.name, self.old_items(host, facts)).await)
        }))
        .await
        {
            match listed {
                Ok(items) if items.is_empty() => {}
                Ok(items) => {
                    survey.items.insert(host.name.clone(), items);
                    survey.hosts.insert(host.name.clone(), host.clone());
                }
                Err(problem) => survey.problems.push(problem),
            }
        }
        Ok(survey)
    }

    async fn old_items(&self, host: &Host, facts: &HostFacts) -> Result<Vec<SetAsideItem>> {
        let mut list = host.list_set_aside(&facts.basic_facts).await?;
        let latest = facts.basic_facts.system.clock.now.saturating_sub_unsigned(self.older_than.as_secs());
        list.items.retain(|item| item.time <= latest);
        let is_down = |other: &&EtcdInstance| other.process.is_none() && other.unit.iter().any(|unit| unit.is_enabled);
        let (why, remedy) = match (list.mark, facts.basic_facts.other_instances.iter().find(is_down)) {
            _ if list.items.is_empty() => return Ok(list.items),
            (Some(mark), _) => (format!("{mark} shows unfinished work"), "Run `scaleup` to finish that work."),
            (_, Some(other)) => (format!("{} is down", other.label()), "Repair that etcd, or disable its unit."),
            _ => return Ok(list.items),
        };
        Err(Problem::new(format!("left out, because {why}, and its backups may be needed"))
            .at(&host.name)
            .remedy(remedy))
    }
}

/// Returns why nothing may be deleted on this cluster's hosts. Until the cluster is sound, what was set aside may be the
/// best data that there is.
fn objection_of(spec: &ClusterSpec, observation: &Observation) -> Option<Problem> {
    let is_sound = observation.cluster.as_ref().is_ok_and(|cluster| {
        cluster.members.iter().all(|observed| observed.is_healthy())
            && !cluster.has_different_data()
            && !cluster.has_copies()
    });
    let (why, remedy) = if spec.is_unmanaged {
        ("etcd_management_state is unmanaged", "Set it to managed.")
    } else if !is_sound {
        ("not every member is healthy", "Run `scaleup` to repair the cluster first.")
    } else {
        return None;
    };
    Some(Problem::new(format!("the hosts of the cluster {} are left out, because {why}", spec.name)).remedy(remedy))
}
