//! `guard --manifests`.

use std::sync::Arc;

use crate::cli::Options;
use crate::commands::{Exit, Stop, ask_pass};
use crate::engine::Playbooks;
use crate::inventory::Inventory;
use crate::observe::{RaftWrites, observe};
use crate::plan::drain_guard;
use crate::report::Report;
use crate::spec::{ClusterSpec, PdbSpec};

pub(super) async fn run(
    inventory: &Arc<Inventory>,
    spec: &ClusterSpec,
    options: &Options,
    report: &Report,
) -> Result<Exit, Stop> {
    let drain = PdbSpec::read(inventory, spec).map_err(Stop::bad_input)?;
    let playbooks = Playbooks::load(None, options.templates.as_deref()).map_err(Stop::bad_input)?;
    report.warnings(&playbooks.warnings);
    let connections = ask_pass::connections(options, report).await?;
    let looking = observe(spec, &connections, report, RaftWrites::Forbidden);
    let connected = report.looking(spec.hosts().count(), looking).await.map_err(Stop::refused)?;
    let guard = drain_guard(&drain, &connected.observation)
        .map_err(|problems| Stop { epilogue: None, ..Stop::untouched(problems) })?;
    report.warnings(guard.warning().as_slice());
    report.manifests(&playbooks.drain_manifests(&guard).map_err(Stop::mistaken)?);
    Ok(Exit::Done)
}
