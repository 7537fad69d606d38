//! What the loop needs from its caller.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::ShownPlan;
use super::outcome::{Ending, Failure};
use super::upgrade::Upgrade;
use crate::backup::Reason;
use crate::engine::{Interruption, Listener, Playbooks, Preview};
use crate::host::Connections;
use crate::inventory::Inventory;
use crate::model::{Cluster, HoldId, Tries};
use crate::observe::ConnectedCluster;
use crate::pki::Certificate;
use crate::plan::Plan;
use crate::problem::{Problem, Result};
use crate::spec::ClusterSpec;
use crate::ssh::Prompt;

pub struct Context<'a, O> {
    pub inventory: &'a Arc<Inventory>,
    pub playbooks: &'a Playbooks,
    pub connections: &'a Connections,
    pub interruption: &'a Interruption,
    pub operator: &'a O,
    pub policy: Policy,
}

/// How far the loop may go.
#[derive(Default)]
pub struct Policy {
    pub is_dry_run: bool,
    /// If true, a plan is carried out without asking.
    pub is_approved: bool,
    /// Whether each plan is shown with the changes to its files.
    pub shows_diffs: bool,
    /// How long to wait for the hosts that a new cluster still lacks.
    pub wait: Duration,
    /// The holds of the `guard` that started this run. They don't block it.
    pub own_holds: Vec<HoldId>,
    /// The plan that the operator has already seen and agreed to, together with those of other clusters.
    pub shown: Cell<Option<ShownPlan>>,
    /// Autopilot's record with this run in it. It is taken from here, and written to the hosts, just before the first change.
    pub unrecorded_try: Cell<Option<Tries>>,
}

/// Whoever a run reports to and asks: the terminal, or the simulation.
pub trait Operator: Listener + Prompt {
    /// Runs `work`, which logs in to this many hosts or observes them.
    async fn while_observing<T>(&self, hosts: usize, work: impl Future<Output = T>) -> T;

    /// A script that an earlier run started is still running on this host.
    fn waits_for_earlier_run(&self, host: &str);

    fn waits_for_hosts(&self, hosts: &[String], time_limit: Duration);

    fn warn(&self, warnings: &[Problem]);

    /// `was_predicted` is true if an earlier plan of this run has shown these operations already.
    fn show_plan(&self, cluster: &Cluster, plan: &Plan, previews: &[Preview], was_predicted: bool);

    /// Asks whether to carry out the plan that was shown last.
    async fn approve(&self) -> Result<(), Failure>;

    /// Saves a backup, if the inventory names a store. With `takes_over`, the store's backups may have other addresses.
    async fn back_up(
        &self,
        spec: &ClusterSpec,
        connected: &ConnectedCluster,
        reason: Reason,
        takes_over: bool,
    ) -> Result<()>;

    /// Stores the CAs that clients must trust from now on.
    fn save_ca_bundle(&self, bundle: &[Certificate]) -> Result<()>;

    fn hold_released(&self, id: &HoldId);

    /// `snapshot` is the first snapshot that the run took, as `HOST:PATH`.
    fn upgraded(&self, upgrade: &Upgrade<'_>, snapshot: Option<&str>);

    fn finished(&self, ending: Ending);
}
