//! A member's data folder and its separate WAL folder: creating them, and setting their contents aside.

use crate::host::Host;
use crate::host::exec::Script;
use crate::model::EtcdInstance;
use crate::problem::{Problem, Result};

const SET_ASIDE: Script = Script::changing(source!("folders.lib.sh", "set_aside.sh"), 1800);
const PROVIDE: Script = Script::changing(source!("folders.lib.sh", "provide_folders.sh"), 60);
const ADOPT_LOG: Script = Script::changing(source!("install_restored_log.sh"), 600);

/// Where the data and the log were moved to. A field is `None` if there was nothing to move.
pub struct SetAside {
    pub data: Option<String>,
    pub log: Option<String>,
}

impl EtcdInstance {
    /// The `wal-dir`, as the host sees it. Returns `None` if none is set, or if it exists only inside the container.
    pub fn separate_log(&self) -> Option<String> {
        let inside = self.absolute(self.settings().get("wal-dir")?);
        match &self.unit {
            Some(unit) => unit.host_path(&inside),
            None => Some(inside),
        }
    }
}

impl Host {
    /// Moves the data and the log to `destination`. If there is no room there, each is renamed on its own disk instead.
    pub async fn set_aside(&self, data_dir: &str, log: Option<&str>, destination: &str) -> Result<SetAside> {
        let records = self.run(SET_ASIDE, &[data_dir, destination, log.unwrap_or_default()]).await?;
        let [data, log] = ["data", "log"].map(|key| records.get(key).map(str::to_owned));
        Ok(SetAside { data, log })
    }

    /// Makes sure that `user` can write to `folders`, and that etcd can start a log in `log`. Returns true if that
    /// changed anything.
    pub async fn provide_folders(&self, user: &str, log: Option<&str>, folders: &[String]) -> Result<bool> {
        let log = log.unwrap_or_default();
        let arguments: Vec<&str> = [user, log].into_iter().chain(folders.iter().map(String::as_str)).collect();
        let records = self.run(PROVIDE, &arguments).await?;
        if records.has("fixed_log_folder") {
            let cause = format!("etcd can't start a log in {log}, which is a mount point or a link here");
            return Err(Problem::new(cause).remedy("Make it an ordinary folder, and mount the disk as the members do."));
        }
        if let Some(entry) = records.get("in_the_way") {
            let cause = format!("the write-ahead log is to be kept in {log}, where etcd would use or delete {entry}");
            return Err(Problem::new(cause).remedy(format!("Move everything out of {log}.")));
        }
        if let Some(folder) = records.get("closed") {
            let cause = format!("etcd runs as {user}, who has no permission to write to {folder}");
            return Err(
                Problem::new(cause).remedy(format!("Grant the permission, for example with `chown {user} {folder}`."))
            );
        }
        Ok(records.has("changed"))
    }

    /// Moves a restored log to the `wal-dir`, if there is one. The restore tool leaves the log in the data folder,
    /// where such an etcd would not find it.
    pub async fn adopt_log(&self, instance: &EtcdInstance) -> Result<()> {
        let Some(log) = instance.separate_log() else { return Ok(()) };
        self.run(ADOPT_LOG, &[&instance.host_data_dir(), &log]).await.map(drop)
    }
}
