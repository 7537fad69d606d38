//! The main job, and `recover`: read the input, take the lock, and make the cluster match the inventory.

use std::path::Path;

use futures::future::join_all;

use super::session::{Session, Setting};
use super::{Exit, LEFT_MID_STEP, Stop, load_wish, local_file};
use crate::cli::{Changes, Options, Sources};
use crate::engine::{Interruption, Playbooks};
use crate::host::{Fleet, Lock};
use crate::report::Report;
use crate::spec::{Orders, Wish};

const DEFAULT_BUNDLE_FILE: &str = "etcd-ca-bundle.crt";

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    changes: &Changes,
    orders: Orders,
    report: &Report,
    interruption: &Interruption,
) -> Result<Exit, Stop> {
    let (inventory, wish) = load_wish(sources, report)?;
    let replace = changes.replace.iter().cloned().collect();
    let wish = wish
        .with_orders(Orders { replace, prune: changes.prune, new_ca: changes.new_ca, ..orders })
        .map_err(Stop::bad_input)?;
    let wish = match &sources.limit {
        Some(pattern) => wish.limited_to(pattern, &inventory).map_err(|problem| Stop::new(Exit::BadInput, problem))?,
        None => wish,
    };
    let playbooks =
        Playbooks::load(options.playbooks.as_deref(), options.templates.as_deref()).map_err(Stop::bad_input)?;
    report.warnings(&playbooks.warnings);
    let bundle_file = changes.ca_bundle.as_deref().unwrap_or(Path::new(DEFAULT_BUNDLE_FILE));
    if changes.new_ca {
        local_file::check_replaceable(bundle_file, local_file::holds_certificates, "a CA bundle")
            .map_err(|problem| Stop::new(Exit::BadInput, problem.remedy("Name another file with --ca-bundle.")))?;
    }

    let fleet = &super::passwords::fleet(options, report).await?;
    let lock = &if options.dry_run || wish.is_unmanaged { Lock::default() } else { lock(&wish, fleet, report).await? };
    let (inventory, playbooks) = (&inventory, &playbooks);
    let setting = Setting { options, report, inventory, playbooks, fleet, lock, interruption, bundle_file };
    let ended = lock.while_held(Session::new(setting, wish).run()).await;
    ended.map_err(|problem| match interruption.is_deferred() {
        true => Stop { epilogue: Some(LEFT_MID_STEP.into()), ..Stop::new(Exit::Failed, problem) },
        false => Stop::untouched(vec![problem]),
    })?
}

/// Before the first look, so that what is seen is not another run's work in passing.
async fn lock(wish: &Wish, fleet: &Fleet, report: &Report) -> Result<Lock, Stop> {
    let connecting = join_all(wish.hosts().map(|(name, host)| fleet.connect(name, &host.access, report)));
    let hosts = report.looking(wish.hosts().count(), connecting).await.into_iter().flatten().collect();
    Lock::take(fleet, hosts, |host| report.waiting(host)).await.map_err(|problem| Stop::untouched(vec![problem]))
}
