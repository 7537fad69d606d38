//! A run that changes several clusters. It shows all their plans, asks once, and then takes one cluster after another.

use std::path::PathBuf;

use super::terminal::{Terminal, approve};
use super::{Invocation, check_bundle_file};
use crate::commands::clusters::{Outcomes, SelectedCluster, Selection};
use crate::commands::{Exit, Stop, plan_from_facts};
use crate::engine::Playbooks;
use crate::host::Connections;
use crate::problem::Problem;
use crate::reconcile::{Context, Ending, Failure, Policy, ShownPlan, reconcile, show_plan};
use crate::report::Report;
use crate::spec::ListedCluster;
use crate::spec::{ClusterName, ClusterSpec, Maintenance};
use crate::wording::{choices, enumerated};

/// What the runs of all the clusters share.
struct Several<'a> {
    invocation: &'a Invocation<'a>,
    selection: &'a Selection,
    playbooks: &'a Playbooks,
    /// Each cluster's connections, in the order of `selection.clusters`.
    connections: Vec<Connections>,
    report: &'a Report,
}

pub(super) async fn run(invocation: &Invocation<'_>, mut selection: Selection, report: &Report) -> Result<Exit, Stop> {
    let options = invocation.options;
    require_unambiguous_flags(invocation, &selection)?;
    narrow(invocation, &mut selection)?;
    if let Some(file) = &options.facts {
        let plan =
            async |spec: &ClusterSpec, report: &Report| plan_from_facts::run(file, spec.clone(), options, report);
        return selection.each_at_once(report, plan).await;
    }
    let playbooks = &invocation.load_playbooks(report)?;
    let shared = selection.connections(options, report).await?;
    let connections = selection.clusters.iter().map(|_| shared.for_cluster()).collect();
    let several = Several { invocation, selection: &selection, playbooks, connections, report };
    if options.dry_run { several.dry_run().await } else { several.apply().await }
}

/// Refuses the flags that give up data, or vouch for hosts, unless it is clear which cluster they are meant for.
fn require_unambiguous_flags(invocation: &Invocation<'_>, selection: &Selection) -> Result<(), Stop> {
    let changes = invocation.changes;
    let flags = [
        (changes.prune, "--prune"),
        (changes.bootstrap, "--bootstrap"),
        (changes.new_ca, "--new-ca"),
        (changes.move_clients, "--move-clients"),
    ];
    if let Some((_, flag)) = flags.into_iter().find(|(is_given, _)| *is_given) {
        selection.only_with_its_events(flag)?;
    }
    for host in &changes.replace {
        let names: Vec<&ClusterName> =
            selection.specs().filter(|spec| spec.host(host).is_some()).map(|spec| &spec.name).collect();
        if names.is_empty() && selection.specs().count() == selection.clusters.len() {
            let listed: Vec<&str> = selection.specs().flat_map(ClusterSpec::hosts).map(|(name, _)| &**name).collect();
            let problem = Problem::new(format!("--replace names {host}, which is not one of the etcd hosts"));
            return Err(Stop::mistaken(problem.remedy(choices(host, &listed))));
        }
        if names.len() > 1 {
            let problem =
                Problem::new(format!("--replace names {host}, which is in the clusters {}", enumerated(names)));
            return Err(Stop::mistaken(problem.remedy("Add --cluster NAME, to say whose data is to be given up.")));
        }
    }
    Ok(())
}

/// Drops the clusters that `--limit` leaves out, and gives the others the run's options.
fn narrow(invocation: &Invocation<'_>, selection: &mut Selection) -> Result<(), Stop> {
    if let Some(pattern) = &invocation.sources.limit {
        let chosen = selection.inventory.select(pattern).map_err(|problem| Stop::mistaken(problem.at("--limit")))?;
        let is_chosen = |listed: &&ListedCluster| match &listed.spec {
            Ok(spec) => spec.has_any_of(&chosen),
            Err(_) => listed.hosts.iter().any(|host| chosen.contains(host.as_str())),
        };
        let names: Vec<_> = selection.listed.iter().filter(is_chosen).map(|listed| listed.name.clone()).collect();
        selection.clusters.retain(|cluster| names.contains(&cluster.name));
        if selection.clusters.is_empty() {
            let problem = Problem::new("the pattern matches none of the etcd hosts").at("--limit");
            return Err(Stop::mistaken(
                problem.remedy("Name a host that is to be a member, or one that is to be removed."),
            ));
        }
    }
    for cluster in &mut selection.clusters {
        let Ok(spec) = &cluster.spec else { continue };
        let mut run_options = invocation.run_options.clone();
        run_options.replace.retain(|host| spec.host(host).is_some());
        run_options.follows_main_cluster = spec.holds_events_of.is_some();
        cluster.spec = invocation.prepared(spec.clone(), run_options, &selection.inventory);
    }
    Ok(())
}

/// Returns a problem if `cluster` is an events cluster, and its certificates depend on a run that has not succeeded.
fn waits_for_main(cluster: &SelectedCluster, outcomes: &Outcomes) -> Option<Problem> {
    let spec = cluster.spec.as_ref().ok()?;
    let main = spec.holds_events_of.as_ref().filter(|main| !outcomes.has_succeeded(main))?;
    if !matches!(spec.run_options.maintenance?, Maintenance::Renew(_) | Maintenance::RotateCa | Maintenance::DropOldCa)
    {
        return None;
    }
    let problem = Problem::new(format!("this cluster shares its certificates with {main}, whose run did not succeed"));
    Some(problem.remedy(format!("Fix the problem with {main}, and run this again.")))
}

impl Several<'_> {
    async fn dry_run(&self) -> Result<Exit, Stop> {
        let plan = async |cluster: &SelectedCluster| self.reconcile(cluster, None).await;
        let (results, mut outcomes) = (self.selection.results_in_order(self.report, plan).await, Outcomes::default());
        let has_plan = results.iter().flatten().any(|ending| ending.leaves_changes_pending());
        for (cluster, result) in self.selection.clusters.iter().zip(results) {
            outcomes.note(cluster, result.map(|ending| self.invocation.exit_after(ending)));
        }
        outcomes.conclusion().inspect(|exit| self.report.all_finished(false, has_plan, exit.status()))
    }

    async fn apply(&self) -> Result<Exit, Stop> {
        let Invocation { options, interruption, .. } = self.invocation;
        let show = async |cluster: &SelectedCluster| {
            self.with_context(cluster, None, async |spec, context| show_plan(spec, context).await).await
        };
        let plans = self.selection.results_in_order(self.report, show).await;
        if !options.yes && plans.iter().flatten().any(ShownPlan::has_changes) {
            approve(self.report).await?;
        }

        let (mut outcomes, mut changed, mut has_plan) = (Outcomes::default(), Vec::new(), false);
        for (cluster, plan) in self.selection.clusters.iter().zip(plans) {
            // Whatever blocked an events cluster may have been mended by the changes to its main cluster.
            let follows_changes =
                cluster.spec.iter().flat_map(|spec| &spec.holds_events_of).any(|main| changed.contains(main));
            let result = match (plan, interruption.check()) {
                (Err(exit), _) if !follows_changes => Err(exit),
                _ if let Some(problem) = waits_for_main(cluster, &outcomes) => {
                    Err(cluster.stopped(&Stop::untouched(vec![problem])))
                }
                (_, Err(interrupted)) => Err(cluster.stopped(&Stop::untouched(vec![interrupted]))),
                (plan, Ok(())) => self.carry_out(cluster, plan.ok()).await,
            };
            if matches!(result, Ok(Ending::Changed { .. })) {
                changed.push(cluster.name.clone());
            }
            has_plan |= result.is_ok_and(Ending::leaves_changes_pending);
            outcomes.note(cluster, result.map(|ending| self.invocation.exit_after(ending)));
        }
        outcomes.has_changed = !changed.is_empty();
        outcomes.conclusion().inspect(|exit| self.report.all_finished(outcomes.has_changed, has_plan, exit.status()))
    }

    async fn carry_out(&self, cluster: &SelectedCluster, plan: Option<ShownPlan>) -> Result<Ending, Exit> {
        if plan.as_ref().is_some_and(ShownPlan::has_changes) {
            cluster.report.begins_changes();
        }
        self.reconcile(cluster, plan).await.map_err(|stop| cluster.stopped(&stop))
    }

    async fn reconcile(&self, cluster: &SelectedCluster, shown: Option<ShownPlan>) -> Result<Ending, Stop> {
        self.with_context(cluster, shown, async |spec, context| reconcile(spec, context).await).await
    }

    async fn with_context<T>(
        &self,
        cluster: &SelectedCluster,
        shown: Option<ShownPlan>,
        work: impl AsyncFnOnce(&ClusterSpec, &Context<'_, Terminal<'_>>) -> Result<T, Failure>,
    ) -> Result<T, Stop> {
        let (invocation, spec) = (self.invocation, &cluster.valid_spec()?);
        let mut all = self.selection.clusters.iter().zip(&self.connections);
        let connections = all.find(|(one, _)| one.name == cluster.name).map_or(&self.connections[0], |(_, own)| own);
        // The hosts that were down when the plan was shown may be back, after the clusters before this one.
        connections.forget_failures();
        let bundle_file = &self.bundle_file(spec);
        check_bundle_file(spec, bundle_file)?;
        let operator = &Terminal { invocation, connections, report: &cluster.report, bundle_file };
        let policy = Policy { shown: shown.into(), ..invocation.policy() };
        let (inventory, playbooks, interruption) = (&self.selection.inventory, self.playbooks, invocation.interruption);
        Ok(Box::pin(work(spec, &Context { inventory, playbooks, connections, interruption, operator, policy })).await?)
    }

    /// Clusters with CAs of their own must not write their bundles to one file, so each file's name gets its cluster's.
    fn bundle_file(&self, spec: &ClusterSpec) -> PathBuf {
        let file = self.invocation.bundle_file();
        if self.selection.only_with_its_events("").is_ok() {
            return file.to_owned();
        }
        let cluster = spec.holds_events_of.as_ref().unwrap_or(&spec.name);
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        let ending = file.extension().map(|ending| format!(".{}", ending.to_string_lossy())).unwrap_or_default();
        file.with_file_name(format!("{stem}-{cluster}{ending}"))
    }
}
