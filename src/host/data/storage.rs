//! Checks, before etcd starts, that its data folders are on mounted, persistent storage.

use std::collections::BTreeMap;

use crate::host::Host;
use crate::host::exec::{Records, Script};
use crate::model::{EtcdInstance, StorageFault};
use crate::problem::{Problem, Result};

const CHECK_STORAGE: Script = Script::reading(source!("storage.lib.sh", "check_storage.sh"), 60);

impl StorageFault {
    /// The fault of each folder that the script found one in, keyed by folder.
    pub fn all_in(records: &Records) -> BTreeMap<String, Self> {
        let fault = |section: Records| {
            let text = |key: &str| section.text(key).to_owned();
            let fault = if section.has("unmounted") {
                Self::Unmounted { mount_point: text("unmounted"), declared_in: text("declared_in") }
            } else if section.has("dangling") {
                Self::DanglingLink { link: text("dangling"), target: text("target") }
            } else {
                Self::InMemory { file_system: section.get("in_memory")?.to_owned() }
            };
            Some((text("storage"), fault))
        };
        records.sections("storage").filter_map(fault).collect()
    }
}

impl EtcdInstance {
    /// The data folder and any separate WAL folder, as the host sees them. A folder that exists only inside a container
    /// is left out.
    pub fn host_folders(&self) -> Vec<String> {
        let on_host = |path: String| self.unit.as_ref().map_or(Some(path.clone()), |unit| unit.host_path(&path));
        self.folders().into_iter().filter_map(on_host).collect()
    }
}

impl Host {
    async fn check_storage(&self, log_folder: &str, folders: &[String]) -> Result<Records> {
        let arguments: Vec<&str> = [log_folder].into_iter().chain(folders.iter().map(String::as_str)).collect();
        self.run(CHECK_STORAGE, &arguments).await
    }

    /// Fails if any of `folders`, which are about to get a member's data, has a `StorageFault`.
    pub async fn require_lasting_storage(&self, folders: &[String]) -> Result<()> {
        let faults = StorageFault::all_in(&self.check_storage("", folders).await?);
        faults.first_key_value().map_or(Ok(()), |(folder, fault)| Err(fault.explain(folder).at(&self.name)))
    }

    async fn check_mounts(&self, found: &EtcdInstance) -> Result<Records> {
        let records = self.check_storage(&found.log_folder(), &found.host_folders()).await?;
        match StorageFault::all_in(&records).iter().find(|(_, fault)| fault.hides_data()) {
            Some((folder, fault)) => Err(fault.explain(folder).at(&self.name)),
            None => Ok(records),
        }
    }

    pub async fn require_mounted(&self, found: &EtcdInstance) -> Result<()> {
        self.check_mounts(found).await.map(drop)
    }

    /// Fails if a start would create an empty cluster because the member's data is missing. The data may have gone
    /// since the plan was made.
    pub async fn require_data_to_start(&self, found: &EtcdInstance) -> Result<()> {
        let Some(unit) = found.unit.as_ref().filter(|_| found.enclosed_folder().is_none()) else { return Ok(()) };
        let records = self.check_mounts(found).await?;
        if records.has("has_log") || unit.settings.get("initial-cluster-state") == Some("existing") {
            return Ok(());
        }
        let cause =
            format!("{} holds no write-ahead log, so starting etcd would create an empty cluster", found.log_folder());
        Err(Problem::new(cause).at(&self.name).remedy(format!(
            "Rebuild the member from the others with --replace {}. If it is the only member, run `scaleup snapshot \
             FILE` while it still runs, and then `scaleup recover --from-snapshot FILE`.",
            self.name
        )))
    }
}
