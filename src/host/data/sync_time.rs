//! Measures how long a disk takes to sync a write.

use std::time::Duration;

use crate::host::Host;
use crate::host::exec::Script;
use crate::problem::Result;

const TIME_SYNCS: Script = Script::changing(source!("time_syncs.sh"), 120);
/// On a disk that is just fast enough, this many take half a second.
const WRITES: u32 = 50;

impl Host {
    /// Returns the mean time of a synced write in `folder`, or `None` if the host can't measure it.
    pub async fn sync_time(&self, folder: &str) -> Result<Option<Duration>> {
        let records = self.run(TIME_SYNCS, &[folder, &WRITES.to_string()]).await?;
        Ok(records.text("microseconds").parse().ok().map(|total| Duration::from_micros(total) / WRITES))
    }
}
