//! `autopilot`: keeps running, and looks after every cluster of the inventory.

mod backups;
mod inventory;
mod notify;
mod operator;
mod server;
mod watch;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use self::inventory::CurrentInventory;
use self::notify::Notifier;
use super::clusters::Selection;
use super::{Exit, Stop};
use crate::cli::{Options, Sources};
use crate::engine::{Interruption, Playbooks};
use crate::host::Connections;
use crate::problem::Problem;
use crate::report::{AutopilotStatus, Report};
use crate::spec::ClusterName;

/// How often the inventory is checked for clusters that have been added.
const NEW_CLUSTER_INTERVAL: Duration = Duration::from_secs(60);
/// No loop here makes more rounds than this, which at one a second lasts for over a century.
const MOST_ROUNDS: u32 = u32::MAX;

/// What the clusters' loops share.
struct Shared<'a> {
    options: &'a Options,
    inventory: CurrentInventory<'a>,
    playbooks: Playbooks,
    connections: Connections,
    interruption: &'a Interruption,
    notifier: Notifier,
    /// The clusters that are being watched.
    statuses: RefCell<BTreeMap<ClusterName, AutopilotStatus>>,
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    listen: Option<SocketAddr>,
    report: &Report,
    interruption: &Interruption,
) -> Result<Exit, Stop> {
    if sources.limit.is_some() {
        let problem = Problem::new("autopilot looks after whole clusters, so --limit can't be used with it");
        return Err(Stop::mistaken(
            problem.remedy("Use --cluster. To keep it off one member, disable that member's unit."),
        ));
    }
    let inventory = CurrentInventory::load(sources)?;
    let selection = Selection::load(sources, report)?;
    let playbooks =
        Playbooks::load(options.playbooks.as_deref(), options.templates.as_deref()).map_err(Stop::bad_input)?;
    report.warnings(&playbooks.warnings);
    let connections = selection.connections(options, report).await?;
    let listener = server::bind(listen).await.map_err(Stop::mistaken)?;
    let (notifier, notifications) = Notifier::new();
    let shared =
        &Shared { options, inventory, playbooks, connections, interruption, notifier, statuses: RefCell::default() };

    // Let the signal handlers be installed. From here on, a signal lets the current step of a repair end.
    tokio::task::yield_now().await;
    interruption.defer();
    let watching = async {
        watch_all(shared, report).await;
        shared.notifier.close();
    };
    tokio::select! {
        _ = async { tokio::join!(watching, notify::deliver(notifications, report)) } => {}
        () = server::serve(listener, shared) => {}
    }
    Ok(Exit::Done)
}

impl Shared<'_> {
    fn makes_repairs(&self) -> bool {
        self.options.yes && !self.options.dry_run
    }

    /// Waits, and returns false if autopilot is to stop.
    async fn pause(&self, time: Duration) -> bool {
        self.interruption.cuts_short(sleep(time)).await.is_ok() && self.interruption.check().is_ok()
    }
}

/// Runs a loop for each cluster, including those that are added to the inventory later, until autopilot is stopped.
async fn watch_all(shared: &Shared<'_>, report: &Report) {
    let mut loops = FuturesUnordered::new();
    for round in 0..MOST_ROUNDS {
        let next_names = async {
            let goes_on = shared.pause(if round == 0 { Duration::ZERO } else { NEW_CLUSTER_INTERVAL }).await;
            if goes_on { Some(shared.inventory.cluster_names().await) } else { None }
        };
        let running = async {
            while loops.next().await.is_some() {}
            std::future::pending().await
        };
        let names = tokio::select! {
            names = next_names => names,
            names = running => names,
        };
        let Some(names) = names else { break };
        for name in &names {
            if !shared.statuses.borrow().contains_key(name) {
                shared.statuses.borrow_mut().insert(name.clone(), AutopilotStatus::default());
                let report = if names.len() > 1 { report.for_cluster(name) } else { report.clone() };
                loops.push(Box::pin(watch::watch(shared, name.clone(), report)));
            }
        }
    }
    while loops.next().await.is_some() {}
}
