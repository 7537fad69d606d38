//! Chooses which of the inventory's clusters a command covers, and combines their outcomes.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesOrdered;

use super::{Exit, Stop, ask_pass, inventory};
use crate::cli::{Options, Sources};
use crate::host::Connections;
use crate::inventory::Inventory;
use crate::problem::Problem;
use crate::report::Report;
use crate::spec::{self, ClusterName, ClusterSpec, ListedCluster};
use crate::wording::{choices, count, enumerated, joined};

/// The clusters that a command covers: the one that `--cluster` names, or else all of them.
pub struct Selection {
    pub inventory: Arc<Inventory>,
    pub clusters: Vec<SelectedCluster>,
    /// Every cluster of the inventory, selected or not.
    pub listed: Vec<ListedCluster>,
}

pub struct SelectedCluster {
    pub name: ClusterName,
    pub spec: Result<ClusterSpec, Vec<Problem>>,
    pub report: Report,
}

/// What has become of each cluster, in a command that covers several.
#[derive(Default)]
pub struct Outcomes {
    exits: Vec<(ClusterName, Exit)>,
    /// Whether any cluster has been changed.
    pub has_changed: bool,
}

impl Selection {
    pub fn load(sources: &Sources, report: &Report) -> Result<Self, Stop> {
        let inventory = inventory::load(sources, spec::DERIVED_GROUPS, report)?;
        let listed = spec::read_clusters(&inventory).map_err(Stop::bad_input)?;
        let is_selected = |one: &&ListedCluster| sources.cluster.iter().all(|name| name == one.name.as_str());
        let selected: Vec<ListedCluster> = listed.iter().filter(is_selected).cloned().collect();
        match (&selected[..], &sources.cluster) {
            ([], Some(name)) => return Err(no_such_cluster(name, &listed)),
            ([only], _) if listed.len() > 1 || only.name != ClusterName::default() => report.name_cluster(&only.name),
            _ => {}
        }
        if let [ListedCluster { spec: Err(problems), .. }] = &selected[..] {
            return Err(Stop::bad_input(problems.clone()));
        }
        report.warnings(&spec::inventory_warnings(&inventory));
        let (is_alone, mut warned_of) = (selected.len() == 1, Vec::new());
        let select = |ListedCluster { name, spec, .. }| {
            for warning in spec.iter().flat_map(|spec| &spec.warnings) {
                if !warned_of.contains(warning) {
                    warned_of.push(warning.clone());
                }
            }
            SelectedCluster { report: if is_alone { report.clone() } else { report.for_cluster(&name) }, name, spec }
        };
        let clusters = selected.into_iter().map(select).collect();
        report.warnings(&warned_of);
        Ok(Self { inventory, clusters, listed })
    }

    /// Returns the only selected cluster. `what` is the command or the option that can't cover several.
    pub fn only(&self, what: &str) -> Result<ClusterSpec, Stop> {
        match &self.clusters[..] {
            [only] => only.spec.clone().map_err(Stop::bad_input),
            _ => Err(self.too_many(what)),
        }
    }

    /// Like `only`, but a cluster and its events cluster count as one, since they share their hosts and their CA. Returns
    /// the main cluster.
    pub fn only_with_its_events(&self, what: &str) -> Result<ClusterSpec, Stop> {
        match &self.clusters[..] {
            [SelectedCluster { spec: Ok(main), .. }, SelectedCluster { spec: Ok(events), .. }]
                if events.holds_events_of.as_ref() == Some(&main.name) =>
            {
                Ok(main.clone())
            }
            _ => self.only(what),
        }
    }

    fn too_many(&self, what: &str) -> Stop {
        let names = joined(self.clusters.iter().map(|cluster| &cluster.name), ", ");
        let cause = format!("{what} works on one cluster, and the inventory has {}", self.clusters.len());
        Stop::mistaken(Problem::new(cause).remedy(format!("Add --cluster NAME, with one of: {names}.")))
    }

    pub fn specs(&self) -> impl Iterator<Item = &ClusterSpec> {
        self.clusters.iter().flat_map(|cluster| &cluster.spec)
    }

    /// Asks once for any passwords. Each cluster then takes its own connections with `Connections::for_cluster`.
    pub async fn connections(&self, options: &Options, report: &Report) -> Result<Connections, Stop> {
        let client_hosts = self.specs().flat_map(ClusterSpec::client_only_hosts).collect();
        Ok(ask_pass::connections(options, report).await?.queueing(client_hosts, options.forks))
    }

    /// Does `work` for all the clusters at once, and prints their output one after another.
    pub async fn each_at_once(
        &self,
        report: &Report,
        work: impl AsyncFn(&ClusterSpec, &Report) -> Result<Exit, Stop>,
    ) -> Result<Exit, Stop> {
        if let [only] = &self.clusters[..] {
            return work(&only.valid_spec()?, &only.report).await;
        }
        let mut outcomes = Outcomes::default();
        let results =
            self.results_in_order(report, async |cluster| work(&cluster.valid_spec()?, &cluster.report).await);
        self.clusters.iter().zip(results.await).for_each(|(cluster, result)| outcomes.note(cluster, result));
        outcomes.conclusion()
    }

    /// Does `work` for all the clusters at once. Each one's output and errors are printed as soon as those before it have
    /// ended. A cluster that has stopped gives the exit status for that.
    pub async fn results_in_order<T>(
        &self,
        report: &Report,
        work: impl AsyncFn(&SelectedCluster) -> Result<T, Stop>,
    ) -> Vec<Result<T, Exit>> {
        let hold_and_work = async |index: usize| {
            self.clusters[index].report.hold();
            (index, Box::pin(work(&self.clusters[index])).await)
        };
        let running: FuturesOrdered<_> = (0..self.clusters.len()).map(hold_and_work).collect();
        let printing = running.map(|(index, result)| {
            if index > 0 {
                report.empty_line();
            }
            self.clusters[index].report.release();
            result.map_err(|stop| self.clusters[index].stopped(&stop))
        });
        report.looking(self.specs().map(|spec| spec.accesses().len()).sum(), printing.collect()).await
    }
}

fn no_such_cluster(name: &str, listed: &[ListedCluster]) -> Stop {
    // A mistake in a cluster's variables keeps its events cluster from being listed.
    let is_its_main = |one: &&ListedCluster| one.name.for_events().as_str() == name;
    if let Some(ListedCluster { spec: Err(problems), .. }) = listed.iter().find(is_its_main) {
        return Stop::bad_input(problems.clone());
    }
    let names: Vec<&str> = listed.iter().map(|cluster| cluster.name.as_str()).collect();
    let problem = Problem::new(format!("the inventory has no cluster called `{}`", name.escape_debug()));
    Stop::mistaken(problem.remedy(choices(name, &names)))
}

impl SelectedCluster {
    pub fn valid_spec(&self) -> Result<ClusterSpec, Stop> {
        self.spec.clone().map_err(Stop::bad_input)
    }

    /// Prints why this cluster's part of the command has stopped, and returns its exit status.
    pub fn stopped(&self, stop: &Stop) -> Exit {
        self.report.errors(&stop.problems, stop.epilogue.as_deref(), stop.exit.status());
        stop.exit
    }
}

impl Outcomes {
    pub fn note(&mut self, cluster: &SelectedCluster, result: Result<Exit, Exit>) {
        self.exits.push((cluster.name.clone(), result.unwrap_or_else(|exit| exit)));
    }

    pub fn has_succeeded(&self, name: &ClusterName) -> bool {
        self.exits.contains(&(name.clone(), Exit::Done))
    }

    /// Returns the gravest exit status. The statuses for bad input and for a refusal promise that nothing has changed, so
    /// they become a failure once any cluster has.
    pub fn conclusion(&self) -> Result<Exit, Stop> {
        let has = |exit: &Exit| self.exits.iter().any(|(_, own)| own == exit);
        let troubles = [Exit::Failed, Exit::BadInput, Exit::Refused];
        let Some(gravest) = troubles.into_iter().find(has) else {
            return Ok(if has(&Exit::Pending) { Exit::Pending } else { Exit::Done });
        };
        let troubled = self.exits.iter().filter(|(_, exit)| troubles.contains(exit));
        let names: Vec<&ClusterName> = troubled.map(|(name, _)| name).collect();
        let epilogue = format!(
            "Of {}, {} {} a problem. To follow the advice above for one cluster, add --cluster {}.",
            count(self.exits.len(), "cluster"),
            enumerated(&names),
            if names.len() == 1 { "has" } else { "have" },
            if let [only] = &names[..] { only.as_str() } else { "NAME" },
        );
        let exit = if self.has_changed { Exit::Failed } else { gravest };
        Err(Stop { exit, problems: Vec::new(), epilogue: Some(epilogue) })
    }
}
