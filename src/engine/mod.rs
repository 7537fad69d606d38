//! Carries a plan out by running each operation's playbook.

mod cancel;
mod event;
mod live_cluster;
mod markers;
mod operation_state;
mod pdb;
pub mod playbook;
mod postconditions;
mod quorum_gate;
mod render;
mod target;
mod tasks;
mod templates;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

pub use self::cancel::Interruption;
pub use self::event::{Event, Listener, Verdict};
use self::live_cluster::LiveCluster;
use self::playbook::Step;
use self::playbook::builtin::{FileSource, PLAYBOOKS, TEMPLATES};
pub use self::playbook::check_mode::{FileChange, Preview};
pub use self::render::{Entry, OfflineRenderer, Tree};
use self::target::Target;
pub use self::tasks::SEE_STATUS;
pub use self::tasks::clients::health::WorkingClients;
use self::tasks::clients::patroni;
use self::templates::Templates;
pub use self::templates::add_template_helpers;
use crate::etcd::MemberId;
use crate::host::{Connections, Lock};
use crate::inventory::Inventory;
use crate::model::{BACKUP_ROOT, Cluster};
use crate::observe::ConnectedCluster;
use crate::plan::{Batch, OperationKind, Plan};
use crate::problem::{Problem, Result, all_or_problems};
use crate::spec::ClusterSpec;

pub struct Playbooks {
    steps: BTreeMap<OperationKind, Vec<Step>>,
    templates: Templates,
    pub warnings: Vec<Problem>,
}

impl Playbooks {
    pub fn load(playbooks: Option<&Path>, templates: Option<&Path>) -> Result<Self, Vec<Problem>> {
        let file_source = |built_in, overrides| FileSource::new(built_in, overrides).map_err(|problem| vec![problem]);
        let (playbooks, templates) = (file_source(PLAYBOOKS, playbooks)?, file_source(TEMPLATES, templates)?);
        let warnings = [playbooks.misnamed(), templates.misnamed()].concat();
        let templates = Templates::new(templates);
        let read = |operation_kind| match playbook::read(operation_kind, &playbooks, &templates) {
            Ok(steps) => vec![Ok((operation_kind, steps))],
            Err(problems) => problems.into_iter().map(Err).collect(),
        };
        let steps = all_or_problems(OperationKind::ALL.iter().copied().flat_map(read))?.into_iter().collect();
        Ok(Self { steps, templates, warnings })
    }

    fn steps(&self, operation_kind: OperationKind) -> &[Step] {
        self.steps.get(&operation_kind).map(Vec::as_slice).unwrap_or_default()
    }
}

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
    inputs: Inputs<'a>,
    live: LiveCluster,
    targets: Vec<Target<'a>>,
    stamp: String,
    /// The folder for this run's backups. It has the same path on every host.
    backups: String,
    /// Whether the membership or a running member may have changed.
    touched: Cell<bool>,
    has_unpacked: Cell<bool>,
    /// Where this run saved its first snapshot, as `HOST:PATH`.
    first_snapshot: OnceCell<String>,
    /// The voters whose data this run has seen to be the same as another member's.
    compared: RefCell<BTreeSet<MemberId>>,
    pauses: patroni::Pauses,
}

pub struct Failure {
    pub problems: Vec<Problem>,
    pub touched_cluster: bool,
    /// A description of the cluster's state after the failure, for the operator.
    pub state: String,
}

impl<'a> Run<'a> {
    pub fn new(inputs: Inputs<'a>) -> Result<Self> {
        let now = time::OffsetDateTime::now_utc();
        let stamp =
            format!("{}T{:02}{:02}{:02}.{:03}Z", now.date(), now.hour(), now.minute(), now.second(), now.millisecond());
        Ok(Self {
            live: LiveCluster::new(&inputs)?,
            targets: Target::all(&inputs, &format!("scaleup-{stamp}"))?,
            backups: format!("{BACKUP_ROOT}/{stamp}"),
            stamp,
            touched: Cell::new(false),
            has_unpacked: Cell::new(false),
            first_snapshot: OnceCell::new(),
            compared: RefCell::default(),
            pauses: patroni::Pauses::default(),
            inputs,
        })
    }

    pub async fn execute(&self, previews: &[Preview]) -> Result<(), Failure> {
        self.targets
            .iter()
            .filter(|target| target.join().is_some())
            .for_each(|target| tasks::issue_ahead(self, target));
        if let Some(mark) = &self.inputs.plan.mark {
            self.mark_hosts(mark).await;
        }
        if let Err(problem) = tasks::data::kept_v2_keys::save(self).await {
            return Err(Failure { problems: vec![problem], touched_cluster: false, state: self.state().await });
        }
        let mut problems = Box::pin(self.play_all(previews)).await.err().unwrap_or_default();
        problems.extend(Box::pin(self.resume_patronis()).await.err().unwrap_or_default());
        if problems.is_empty() {
            return Ok(());
        }
        Err(Failure { problems, touched_cluster: self.touched.get(), state: self.state().await })
    }

    async fn play_all(&self, previews: &[Preview]) -> Result<(), Vec<Problem>> {
        for (operation_kind, targets) in self.schedule() {
            // These operations complete what the one before them began, so an interruption must not stop the run here.
            let completes_previous = matches!(
                operation_kind,
                OperationKind::Retire | OperationKind::Recover | OperationKind::Reinstall | OperationKind::Restore
            );
            if !completes_previous {
                self.inputs.interruption.check().map_err(|problem| vec![problem])?;
            }
            // These operations may take hours, which is too long to leave Patroni paused, with no failover.
            let is_long = matches!(
                operation_kind,
                OperationKind::Fetch | OperationKind::Prepare | OperationKind::Stage | OperationKind::Join
            );
            if targets
                .iter()
                .any(|target| target.operation.kind() == operation_kind && target.operation.needs_patroni_paused())
            {
                self.pause_patronis().await;
            } else if is_long && self.pauses.is_any_held() {
                self.resume_patronis().await?;
            }
            self.play_marked(operation_kind, &targets, previews).await?;
        }
        Ok(())
    }

    /// Returns the plan's batches, each as a playbook and the targets that run it.
    fn schedule(&self) -> Vec<(OperationKind, Vec<&Target<'a>>)> {
        let targets = |batch: &Batch| batch.operations.iter().filter_map(|index| self.targets.get(*index)).collect();
        self.inputs.plan.batches().iter().map(|batch| (batch.playbook, targets(batch))).collect()
    }

    pub fn first_snapshot(&self) -> Option<&str> {
        self.first_snapshot.get().map(String::as_str)
    }

    async fn state(&self) -> String {
        if !self.touched.get() && self.inputs.cluster.members.is_empty() && self.inputs.plan.has(OperationKind::Create)
        {
            return "No member has been started.".into();
        }
        if !self.touched.get() && (self.inputs.cluster.has_quorum() || self.inputs.plan.has(OperationKind::Restore)) {
            return "The membership and the running members are untouched.".into();
        }
        let view = self.live.view().await;
        let voter_count = view.voter_count();
        if view.members.is_empty() {
            return "No member answers now.".into();
        }
        let unfinished = view
            .members
            .iter()
            .filter(|member| member.is_pending())
            .map(|member| format!(" {} has not finished joining.", member.peer_urls.join(",")));
        format!("{voter_count}.{}", unfinished.collect::<String>())
    }
}
