//! `backup export`: writes a point in time as an ordinary snapshot file.

use std::path::Path;

use super::failed;
use crate::backup::{Point, Purpose, Rebuilt, Store, rebuild};
use crate::cli::Options;
use crate::commands::atomic_file::{self, AtomicFile};
use crate::commands::snapshot::{PRIVATE, check_replaceable, keep_earlier, keep_with_cluster_file};
use crate::commands::{Exit, Stop, dry_exit};
use crate::etcd::spool::Spool;
use crate::problem::{Problem, Result};
use crate::report::Report;
use crate::spec::SnapshotFile;

pub async fn run(
    store: &Store,
    point: Point,
    (path, with_ca): (&Path, bool),
    options: &Options,
    report: &Report,
) -> Result<Exit, Stop> {
    if path == Path::new("-") {
        return Err(Stop::mistaken(Problem::new("an export can't go to standard output").remedy("Name a file.")));
    }
    check_replaceable(path).map_err(Stop::mistaken)?;
    let draft = (!options.dry_run).then(|| AtomicFile::new(path, PRIVATE)).transpose();
    let draft = draft.map_err(|problem| Stop::mistaken(problem.remedy("Choose another file.")))?;
    let empty =
        draft.as_ref().map_or_else(|| Spool::new().map(Spool::into_file), AtomicFile::reopen).map_err(failed)?;
    let rebuilt = rebuild(store, point, empty, Purpose::Export).await.map_err(failed)?;
    report.warnings(&rebuilt.damage);
    if with_ca && rebuilt.secrets.authorities.is_empty() {
        let problem = Problem::new("this backup has no CA: it is not encrypted, or the cluster had no CA key");
        return Err(failed(problem.remedy("Leave out --with-ca.")));
    }
    if let Some(draft) = draft {
        keep(draft, path, &rebuilt, with_ca, report).map_err(failed)?;
    }
    report.backup_exported(path, &rebuilt, options.dry_run);
    Ok(dry_exit(options, true))
}

fn keep(draft: AtomicFile<'_>, path: &Path, rebuilt: &Rebuilt, with_ca: bool, report: &Report) -> Result<()> {
    if path.metadata().is_ok_and(|found| found.len() > 0) {
        let kept = keep_earlier(path)?;
        report.warnings(&[Problem::new(format!("the snapshot that was there is kept as {}", kept.display()))]);
    }
    keep_with_cluster_file(draft, path, &rebuilt.cluster_file)?;
    if with_ca {
        for (paths, authority) in SnapshotFile::authority_files(path).iter().zip(&rebuilt.secrets.authorities) {
            for (path, pem) in paths.iter().zip([&authority.certificates, &authority.key]) {
                atomic_file::replace_keeping_old(path, pem.as_bytes(), PRIVATE)?;
            }
            report.files(paths, false, None);
        }
    }
    Ok(())
}
