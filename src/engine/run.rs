//! What the tasks of one plan share. This file holds data only, so that every task can import it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::Interruption;
use crate::engine::Listener;
use crate::engine::Playbooks;
use crate::engine::target::Target;
use crate::etcd::MemberId;
use crate::gate::Gate;
use crate::host::{Connections, Lock};
use crate::inventory::Inventory;
use crate::model::{BACKUP_ROOT, Cluster};
use crate::observe::ConnectedCluster;
use crate::plan::{Batch, OperationKind, Plan};
use crate::problem::Result;
use crate::spec::ClusterSpec;

/// Everything that a run needs.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub inventory: &'a Arc<Inventory>,
    pub spec: &'a ClusterSpec,
    pub connected: &'a ConnectedCluster,
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub playbooks: &'a Playbooks,
    pub connections: &'a Connections,
    pub lock: &'a Lock,
    pub interruption: &'a Interruption,
    pub listener: &'a dyn Listener,
}

pub struct Run<'a> {
    pub inputs: Inputs<'a>,
    pub gate: Gate<'a>,
    pub targets: Vec<Target<'a>>,
    pub stamp: String,
    /// The folder for this run's backups. It has the same path on every host.
    pub backups: String,
    pub has_unpacked: Cell<bool>,
    /// Where this run saved its first snapshot, as `HOST:PATH`.
    pub first_snapshot: OnceCell<String>,
    /// The voters whose data this run has seen to be the same as another member's.
    pub compared: RefCell<BTreeSet<MemberId>>,
    pub pauses: Pauses,
}

impl<'a> Run<'a> {
    pub fn new(inputs: Inputs<'a>) -> Result<Self> {
        let now = time::OffsetDateTime::now_utc();
        let stamp =
            format!("{}T{:02}{:02}{:02}.{:03}Z", now.date(), now.hour(), now.minute(), now.second(), now.millisecond());
        Ok(Self {
            gate: Gate::new(inputs.connected, inputs.cluster, inputs.plan, inputs.lock, &inputs.connections.approval)?,
            targets: Target::all(
                inputs.plan,
                inputs.cluster,
                inputs.connected,
                inputs.inventory,
                &format!("scaleup-{stamp}"),
            )?,
            backups: format!("{BACKUP_ROOT}/{stamp}"),
            stamp,
            has_unpacked: Cell::new(false),
            first_snapshot: OnceCell::new(),
            compared: RefCell::default(),
            pauses: Pauses::default(),
            inputs,
        })
    }

    /// Returns the plan's batches, each as a playbook and the targets that run it.
    pub fn schedule(&self) -> Vec<(OperationKind, Vec<&Target<'a>>)> {
        let targets = |batch: &Batch| batch.operations.iter().filter_map(|index| self.targets.get(*index)).collect();
        self.inputs.plan.batches().iter().map(|batch| (batch.playbook, targets(batch))).collect()
    }

    /// Returns the folder in which each host keeps the files that this run replaces.
    pub fn backup_folder(&self) -> String {
        format!("{}/files", self.backups)
    }

    pub fn first_snapshot(&self) -> Option<&str> {
        self.first_snapshot.get().map(String::as_str)
    }
}

/// The Patroni clusters that this run has paused.
#[derive(Default)]
pub struct Pauses {
    /// The config keys of the Patroni clusters that this run has tried to pause, whether or not they needed it.
    pub tried: RefCell<BTreeSet<String>>,
    /// The config keys of the clusters that this run must resume.
    pub held: RefCell<BTreeSet<String>>,
}

impl Pauses {
    pub fn is_any_held(&self) -> bool {
        !self.held.borrow().is_empty()
    }
}
