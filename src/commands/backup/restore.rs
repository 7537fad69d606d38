//! `recover --from-backup`: rebuilds the snapshot that an ordinary restore then uses.

use std::fs::File;

use super::open_store;
use crate::backup::{Point, Purpose, Rebuilt, rebuild};
use crate::commands::Stop;
use crate::etcd::spool::{self, Spool};
use crate::problem::Result;
use crate::report::Report;
use crate::spec::{ClusterSpec, SnapshotFile, SuppliedAuthority};

/// Rebuilds a point in an unnamed file on this machine.
pub async fn rebuild_point(spec: &ClusterSpec, point: Point, report: &Report) -> Result<Rebuilt, Stop> {
    let (store, empty) = (open_store(spec)?, Spool::new().map_err(Stop::refused)?.into_file());
    let rebuilt =
        rebuild(&store, point, empty, Purpose::Restore).await.map_err(|problem| Stop::untouched(vec![problem]))?;
    report.warnings(&rebuilt.damage);
    report.backup_rebuilt(&rebuilt);
    Ok(rebuilt)
}

/// Returns the snapshot, which can be read for as long as the returned `File` is open.
pub async fn snapshot_at(spec: &ClusterSpec, point: Point, report: &Report) -> Result<(SnapshotFile, File), Stop> {
    let rebuilt = rebuild_point(spec, point, report).await?;
    let authorities =
        rebuilt.secrets.authorities.iter().map(|one| SuppliedAuthority::parse(&one.certificates, &one.key));
    let snapshot = SnapshotFile {
        name: format!("the backup of revision {}", rebuilt.revision),
        modified: rebuilt.time_ms / 1000,
        authorities: authorities.collect::<Result<_>>().map_err(Stop::refused)?,
        token_keys: rebuilt.secrets.token_keys(),
        cluster_file: Some(rebuilt.cluster_file.into()),
        ..SnapshotFile::open(&spool::path_of(&rebuilt.file)).map_err(Stop::refused)?
    };
    Ok((snapshot, rebuilt.file))
}
