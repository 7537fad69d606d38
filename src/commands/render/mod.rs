//! `render`: writes each host's files for a new cluster, without connecting to any host.

mod dest_dir;

use std::path::Path;

use self::dest_dir::Rendered;
use super::{Exit, Stop, dry_exit};
use crate::cli::{Options, Sources};
use crate::commands::clusters::Selection;
use crate::engine::{OfflineRenderer, Playbooks};
use crate::model::KeyPlace;
use crate::observe::assume_blank_hosts;
use crate::plan::Blocker;
use crate::problem::Problem;
use crate::reconcile::Ending;
use crate::report::Report;
use crate::{pki, plan};

pub(super) fn run(sources: &Sources, options: &Options, folder: &Path, report: &Report) -> Result<Exit, Stop> {
    let bad = |problem: Problem| Stop::mistaken(problem);
    let selection = Selection::load(sources, report)?;
    let (spec, inventory) = (selection.only_with_its_events("`render`")?, selection.inventory);
    let outside_limit = match &sources.limit {
        Some(pattern) => spec.clone().limited_to(pattern, &inventory).map_err(bad)?.run_options.outside_limit,
        None => Default::default(),
    };
    let playbooks =
        &Playbooks::load(options.playbooks.as_deref(), options.templates.as_deref()).map_err(Stop::bad_input)?;
    report.warnings(&playbooks.warnings);

    let now = pki::now();
    let rendered = Rendered::open(folder, now).map_err(bad)?;
    let (spec, connected) = &assume_blank_hosts(&spec, rendered.authority.clone(), now).map_err(Stop::bad_input)?;
    let plan = plan::plan(spec, &connected.observation)
        .map_err(|blockers| Stop::bad_input(blockers.iter().map(Blocker::explain).collect()))?;
    let earlier = &|host: &str, path: &str| rendered.read(host, path);
    let (inventory, keyring, token) = (&inventory, &connected.keyring, rendered.token());
    let (trees, left_undone) = OfflineRenderer { inventory, spec, keyring, playbooks, token, now, earlier }
        .render_trees(&plan)
        .map_err(Stop::bad_input)?;
    report.warnings(&[&spec.warnings[..], &plan.warnings, &left_undone].concat());

    let uses_own_ca = plan.signers.iter().any(|signer| signer.keys.contains(&KeyPlace::Spare));
    let update = rendered.update(trees, &outside_limit).map_err(bad)?;
    let is_held_back = options.dry_run || spec.is_unmanaged;
    let changes = update.changes(options.diff);
    let kept = if is_held_back { None } else { update.apply(uses_own_ca).map_err(bad)? };
    report.rendered(&changes, &update.withdrawn(), kept.as_deref(), is_held_back);
    if !is_held_back {
        return Ok(Exit::Done);
    }
    let exit = dry_exit(options, !update.is_empty());
    report.ending(if options.dry_run { Ending::DryRun } else { Ending::Unmanaged }, exit.status());
    Ok(exit)
}
