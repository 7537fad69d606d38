//! A member's data folder and its separate log folder: providing them, and setting aside what they hold.

use crate::host::Host;
use crate::host::exec::Script;
use crate::model::EtcdInstance;
use crate::problem::{Problem, Result};

const SET_ASIDE: Script = Script::changing(source!("folders.lib.sh", "set_aside.sh"), 1800);
const PROVIDE: Script = Script::changing(source!("folders.lib.sh", "provide_folders.sh"), 60);
const ADOPT_LOG: Script = Script::changing(source!("install_restored_log.sh"), 600);

/// Where each has gone. There is no place for one that was not there.
pub struct SetAside {
    pub data: Option<String>,
    pub log: Option<String>,
}

impl EtcdInstance {
    /// Its `wal-dir`, as the host sees it. Returns `None` if it has none, or if only its container has that folder.
    pub fn separate_log(&self) -> Option<String> {
        let inside = self.absolute(self.settings().get("wal-dir")?);
        match &self.unit {
            Some(unit) => unit.host_path(&inside),
            None => Some(inside),
        }
    }
}

impl Host {
    /// Both go to `destination`. If that has no room, each gets another name on its own disk.
    pub async fn set_aside(&self, data_dir: &str, log: Option<&str>, destination: &str) -> Result<SetAside> {
        let records = self.run(SET_ASIDE, &[data_dir, destination, log.unwrap_or_default()]).await?;
        let [data, log] = ["data", "log"].map(|key| records.get(key).map(str::to_owned));
        Ok(SetAside { data, log })
    }

    /// Sees that `user` can write to `folders`, and that etcd can start a log in `log`. True if that changed anything.
    pub async fn provide_folders(&self, user: &str, log: Option<&str>, folders: &[String]) -> Result<bool> {
        let log = log.unwrap_or_default();
        let arguments: Vec<&str> = [user, log].into_iter().chain(folders.iter().map(String::as_str)).collect();
        let records = self.run(PROVIDE, &arguments).await?;
        if records.has("fixed_log_folder") {
            let cause = format!("etcd can't start a log in {log}, which is a mount point or a link here");
            return Err(Problem::new(cause).remedy("Make it an ordinary folder, and mount the disk as the members do."));
        }
        if let Some(entry) = records.get("in_the_way") {
            let cause = format!("its log is to go into {log}, where etcd would use or delete {entry}");
            return Err(Problem::new(cause).remedy(format!("Move everything out of {log}.")));
        }
        if let Some(folder) = records.get("closed") {
            let cause = format!("etcd runs as {user}, who may not write to {folder}");
            return Err(Problem::new(cause).remedy(format!("Allow it, as with `chown {user} {folder}`.")));
        }
        Ok(records.has("changed"))
    }

    /// A restore tool leaves the log in the data folder, where an etcd that has a `wal-dir` would not find it.
    pub async fn adopt_log(&self, instance: &EtcdInstance) -> Result<()> {
        let Some(log) = instance.separate_log() else { return Ok(()) };
        self.run(ADOPT_LOG, &[&instance.host_data_dir(), &log]).await.map(drop)
    }
}
