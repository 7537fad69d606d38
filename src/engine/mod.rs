//! Carries a plan out by running each operation's playbook.

mod event;
pub mod library;
mod live;
mod play;
mod playbook;
mod preview;
mod target;
mod tasks;
mod templates;

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

pub use event::{Event, Listener, Operation, Verdict};
pub use preview::{FileChange, Preview};

use self::library::{PLAYBOOKS, Shelf, TEMPLATES};
use self::live::LiveCluster;
use self::playbook::Step;
use self::target::Target;
use self::templates::Templates;
use crate::host::{BACKUP_ROOT, Fleet};
use crate::inventory::Inventory;
use crate::observe::{Cluster, Sighting};
use crate::plan::Plan;
use crate::plan::quorum::Tally;
use crate::problem::{Problem, Result, all_or_problems};
use crate::spec::Wish;
use crate::wording::count;

pub struct Playbooks {
    prepare: Vec<Step>,
    convert: Vec<Step>,
    join: Vec<Step>,
    templates: Templates,
    pub warnings: Vec<Problem>,
}

impl Playbooks {
    pub fn load(playbooks: Option<&Path>, templates: Option<&Path>) -> Result<Self, Vec<Problem>> {
        let shelf = |built_in, overrides| Shelf::new(built_in, overrides).map_err(|problem| vec![problem]);
        let (playbooks, templates) = (shelf(PLAYBOOKS, playbooks)?, shelf(TEMPLATES, templates)?);
        let warnings = [playbooks.misnamed(), templates.misnamed()].concat();
        let templates = Templates::new(templates);
        match Operation::ALL.map(|operation| playbook::read(operation, &playbooks, &templates)) {
            [Ok(prepare), Ok(convert), Ok(join)] => Ok(Self { prepare, convert, join, templates, warnings }),
            results => Err(all_or_problems::<()>(results.into_iter().filter_map(Result::err).flatten().map(Err))
                .err()
                .unwrap_or_default()),
        }
    }

    fn steps(&self, operation: Operation) -> &[Step] {
        match operation {
            Operation::Prepare => &self.prepare,
            Operation::Convert => &self.convert,
            Operation::Join => &self.join,
        }
    }
}

/// What a run is made from.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub inventory: &'a Arc<Inventory>,
    pub wish: &'a Wish,
    pub sighting: &'a Sighting,
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub playbooks: &'a Playbooks,
    pub fleet: &'a Fleet,
    pub listener: &'a dyn Listener,
}

pub struct Run<'a> {
    inputs: Inputs<'a>,
    live: LiveCluster,
    targets: Vec<Target<'a>>,
    /// This run's own folder on every host.
    backups: String,
    /// Whether the membership or a running member may have changed.
    touched: Cell<bool>,
}

pub struct Failure {
    pub problems: Vec<Problem>,
    pub touched_cluster: bool,
    /// Where the cluster stands now.
    pub state: String,
}

impl<'a> Run<'a> {
    pub fn new(inputs: Inputs<'a>) -> Result<Self> {
        let now = time::OffsetDateTime::now_utc();
        let stamp =
            format!("{}T{:02}{:02}{:02}.{:03}Z", now.date(), now.hour(), now.minute(), now.second(), now.millisecond());
        Ok(Self {
            live: LiveCluster::new(inputs.sighting, inputs.cluster)?,
            targets: Target::all(&inputs)?,
            backups: format!("{BACKUP_ROOT}/{stamp}"),
            touched: Cell::new(false),
            inputs,
        })
    }

    /// Each operation with its hosts, in the order of running.
    fn schedule(&self) -> Vec<(Operation, Vec<&Target<'a>>)> {
        // A voter that is registered and not running weakens the cluster now, so it waits for no other host.
        let urgent = self
            .targets
            .iter()
            .take_while(|target| target.join().is_some_and(|join| join.is_registered && !join.as_learner));
        let (first, rest) = self.targets.split_at(urgent.count());
        let mut schedule = Vec::new();
        for batch in [first, rest] {
            let fresh: Vec<_> =
                batch.iter().filter(|target| target.join().is_some_and(|join| !join.has_own_data)).collect();
            schedule.extend((!fresh.is_empty()).then_some((Operation::Prepare, fresh)));
            schedule.extend(batch.iter().map(|target| (target.operation(), vec![target])));
        }
        schedule
    }

    pub async fn execute(&self, previews: &[Preview]) -> Result<(), Failure> {
        self.inputs.fleet.allow_changes();
        for (operation, targets) in self.schedule() {
            if let Err(problems) = self.play(operation, &targets, previews).await {
                return Err(Failure { problems, touched_cluster: self.touched.get(), state: self.state().await });
            }
        }
        Ok(())
    }

    async fn state(&self) -> String {
        if !self.touched.get() && Tally::of(self.inputs.cluster).has_quorum() {
            return "The membership and the running members are untouched.".into();
        }
        let view = self.live.view().await;
        let tally = view.tally();
        if view.members.is_empty() {
            return "No member answers now.".into();
        }
        let unfinished = view
            .members
            .iter()
            .filter(|member| member.is_pending())
            .map(|member| format!(" {} has not finished joining.", member.peer_urls.join(",")));
        let quorum = if tally.has_quorum() { "" } else { ", and NO QUORUM" };
        format!(
            "The cluster has {}, {} healthy{quorum}.{}",
            count(tally.voters, "voter"),
            tally.healthy,
            unfinished.collect::<String>()
        )
    }
}
