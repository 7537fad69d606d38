//! Tests a snapshot with an etcd of its own, which has nothing to do with the cluster.

use futures::Stream;

use crate::etcd::Version;
use crate::host::Host;
use crate::host::exec::Script;
use crate::problem::{Problem, Result};

/// This counts as reading, since it removes all that it writes.
const SCRATCH_ETCD: Script = Script::reading(source!("scratch_etcd.sh"), 1800);

pub struct ScratchEtcd {
    pub series: Version,
    pub bytes: u64,
    pub revision: i64,
}

impl ScratchEtcd {
    fn arguments(&self, mode: &str) -> [String; 4] {
        [mode.to_owned(), self.series.series(), self.bytes.div_ceil(1024).to_string(), self.revision.to_string()]
    }
}

impl Host {
    pub async fn can_run_scratch_etcd(&self, scratch: &ScratchEtcd) -> Result<bool> {
        let arguments = scratch.arguments("probe");
        Ok(self.run(SCRATCH_ETCD, &arguments.each_ref().map(String::as_str)).await?.has("suitable"))
    }

    /// Returns the number of keys that the scratch etcd serves, and its hash. Older versions give no hash for a revision
    /// that has just been compacted.
    pub async fn read_with_scratch_etcd(
        &self,
        scratch: &ScratchEtcd,
        snapshot: impl Stream<Item = Result<Vec<u8>>>,
    ) -> Result<(u64, Option<u32>)> {
        let arguments = scratch.arguments("read");
        let records = self.upload(SCRATCH_ETCD, &arguments.each_ref().map(String::as_str), snapshot).await;
        let records = records.map_err(|problem| problem.context("a scratch etcd can't read the backup"))?;
        let keys =
            records.text("keys").parse().map_err(|_| Problem::new("etcdctl gave no count of keys").at(&self.name))?;
        Ok((keys, records.text("hash").parse().ok()))
    }
}
