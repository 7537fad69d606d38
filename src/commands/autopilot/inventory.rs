//! The inventory as it is now. A person may set `unmanaged`, or replace a host, while autopilot runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard};
use tokio::task::spawn_blocking;

use crate::cli::Sources;
use crate::commands::{Stop, inventory};
use crate::inventory::Inventory;
use crate::problem::Problem;
use crate::spec::{self, ClusterName, ClusterSpec, ListedCluster};

/// How old the inventory may be for a look at a cluster that has no fault to act on.
const LONGEST_AGE: Duration = Duration::from_secs(60);
/// Clusters that have faults at the same moment share one reading.
const LONGEST_AGE_BEFORE_ACTING: Duration = Duration::from_secs(1);

type Reading = Result<(Arc<Inventory>, Vec<ListedCluster>), Vec<Problem>>;
pub type CurrentSpec = Result<(Arc<Inventory>, ClusterSpec), Vec<Problem>>;

pub struct CurrentInventory<'a> {
    sources: &'a Sources,
    last: Mutex<(Reading, Instant)>,
}

fn read(sources: &Sources) -> Reading {
    let inventory = inventory::load_quietly(sources, spec::DERIVED_GROUPS).map_err(|stop| stop.problems)?;
    let mut clusters = spec::read_clusters(&inventory)?;
    clusters.retain(|cluster| sources.cluster.iter().all(|name| name == cluster.name.as_str()));
    Ok((inventory, clusters))
}

impl<'a> CurrentInventory<'a> {
    pub fn load(sources: &'a Sources) -> Result<Self, Stop> {
        let reading = read(sources).map_err(Stop::bad_input)?;
        Ok(Self { sources, last: Mutex::new((Ok(reading), Instant::now())) })
    }

    /// An inventory script may take minutes, so it runs on another thread. A repair's lock must be renewed meanwhile.
    async fn no_older_than(&self, longest_age: Duration) -> MutexGuard<'_, (Reading, Instant)> {
        let mut last = self.last.lock().await;
        if last.1.elapsed() >= longest_age {
            let sources = self.sources.clone();
            let reading = spawn_blocking(move || read(&sources)).await;
            *last = (reading.unwrap_or_else(|error| Err(vec![Problem::new(error)])), Instant::now());
        }
        last
    }

    pub async fn cluster_names(&self) -> Vec<ClusterName> {
        let last = self.no_older_than(LONGEST_AGE).await;
        last.0.iter().flat_map(|(_, clusters)| clusters).map(|cluster| cluster.name.clone()).collect()
    }

    /// Returns a cluster's spec, or the inventory's mistakes. Returns `None` if the cluster is no longer listed.
    pub async fn spec_of(&self, name: &ClusterName, is_about_to_act: bool) -> Option<CurrentSpec> {
        let last = self.no_older_than(if is_about_to_act { LONGEST_AGE_BEFORE_ACTING } else { LONGEST_AGE }).await;
        match &last.0 {
            Ok((inventory, clusters)) => {
                let cluster = clusters.iter().find(|cluster| cluster.name == *name)?;
                Some(cluster.spec.clone().map(|spec| (inventory.clone(), spec)))
            }
            Err(problems) => Some(Err(problems.clone())),
        }
    }
}
