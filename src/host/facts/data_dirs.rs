//! Reads the `DiskFacts` of a host that may change: its data folders, free space and routes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::address::Address;
use crate::etcd::{Version, wal};
use crate::host::Host;
use crate::host::exec::{Records, Script};
use crate::model::{DataFolder, DiskFacts, StorageFault, is_trial_folder};
use crate::problem::Result;

/// The timeout is long because the script searches the write-ahead logs, which can be hundreds of megabytes.
const INSPECT: Script = Script::reading(source!("../data/storage.lib.sh", "data_dirs.sh"), 120);
const RESOLVE: Script = Script::reading(source!("resolve.sh"), 20);
/// The most bytes of a log that the script sends.
const LOG_BYTES: u64 = 4 << 20;
const MOST_REREADS: usize = 4;
const REREAD_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct DiskQuery {
    /// Folders to search for data, besides the usual places.
    pub data_dirs: Vec<String>,
    pub space_in: Vec<String>,
    pub programs: Vec<String>,
    pub routes_to: Vec<Address>,
}

impl Host {
    pub async fn can_resolve(&self, address: &Address) -> Result<bool> {
        Ok(address.ip().is_some() || !self.run(RESOLVE, &[&address.to_string()]).await?.has("unknown"))
    }

    pub async fn inspect(&self, disk_query: &DiskQuery) -> Result<DiskFacts> {
        let basic_facts = self.selector.last_facts();
        let folders: BTreeSet<&String> = disk_query.data_dirs.iter().chain(&disk_query.space_in).collect();
        let arguments: Vec<String> =
            (self.selector.other_instances_data().iter().map(|folder| format!("foreign={folder}")))
                .chain(disk_query.data_dirs.iter().map(|folder| format!("data={folder}")))
                .chain(disk_query.space_in.iter().map(|folder| format!("space={folder}")))
                .chain(folders.iter().map(|folder| format!("storage={folder}")))
                .chain(basic_facts.questions_about_data())
                .chain(disk_query.programs.iter().map(|path| format!("program={path}")))
                .chain(disk_query.routes_to.iter().map(|address| format!("route={address}")))
                .collect();
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let mut records = self.run(INSPECT, &arguments).await?;
        for _ in 0..MOST_REREADS {
            if !records.sections("data").any(|section| may_be_starting(&section)) {
                break;
            }
            tokio::time::sleep(REREAD_INTERVAL).await;
            records = self.run(INSPECT, &arguments).await?;
        }
        let data: BTreeMap<String, DataFolder> =
            records.sections("data").map(data_folder).map(|folder| (folder.path.clone(), folder)).collect();
        let free = |folder: &String| {
            let (blocks, size) = records.get(&format!("space:{folder}"))?.split_once(' ')?;
            Some((folder.clone(), blocks.parse::<u64>().ok()?.saturating_mul(size.parse().ok()?)))
        };
        let source = |to: &Address| Some((to.clone(), records.get(&format!("route:{to}"))?.parse().ok()?));
        let tenant = |folder: &String| {
            Some((
                folder.clone(),
                records.get(&format!("tenant:{folder}")).filter(|entry| !entry.is_empty())?.to_owned(),
            ))
        };
        let version = |path: &String| Some((path.clone(), records.text(&format!("program:{path}")).parse().ok()?));
        let data: Vec<DataFolder> = data.into_values().filter(|folder| !is_trial_folder(&folder.path)).collect();
        let storage_faults = StorageFault::all_in(&records);
        Ok(DiskFacts {
            hidden_data: basic_facts.hidden_data(&records, &storage_faults, &data),
            storage_faults,
            versions: disk_query.programs.iter().filter_map(version).collect(),
            kept_programs: records.all("kept_program").filter_map(kept_program).collect(),
            tenants: disk_query.data_dirs.iter().filter_map(tenant).collect(),
            package_version: records.text("package").parse().ok(),
            data,
            free_bytes: disk_query.space_in.iter().filter_map(free).collect(),
            sources: disk_query.routes_to.iter().filter_map(source).collect(),
            own_addresses: disk_query
                .routes_to
                .iter()
                .filter(|to| records.has(&format!("own:{to}")))
                .cloned()
                .collect(),
        })
    }
}

fn kept_program(record: &str) -> Option<(Version, String)> {
    let (version, folder) = record.split_once(' ')?;
    Some((version.parse().ok()?, folder.to_owned()))
}

fn unpack(text: &str) -> Option<Vec<u8>> {
    let (packed, mut log) = (BASE64_STANDARD.decode(text).ok()?, Vec::new());
    flate2::read::GzDecoder::new(&packed[..]).take(LOG_BYTES).read_to_end(&mut log).ok()?;
    Some(log)
}

/// Whether this data folder may belong to an etcd that is just starting. A starting etcd truncates its log's padding
/// for a moment, and without the padding an idle log can't be told from a damaged one.
fn may_be_starting(section: &Records) -> bool {
    let is_short = |log: Vec<u8>| (log.len() as u64) < LOG_BYTES;
    section.has("blank_database") && section.has("whole_history") && unpack(section.text("log")).is_some_and(is_short)
}

fn data_folder(section: Records) -> DataFolder {
    let owner = unpack(section.text("log")).and_then(|log| wal::summarize(&log));
    let has_idle_log = section.has("whole_history") && owner.as_ref().is_some_and(|owner| owner.is_idle);
    let size = |key: &str| section.text(key).parse::<u64>().unwrap_or(0).saturating_mul(1024);
    DataFolder {
        path: section.text("data").to_owned(),
        bytes: size("kibibytes"),
        db_bytes: size("db_kibibytes"),
        is_unused: section.has("blank_database") && (section.has("never_joined") || has_idle_log),
        has_v2_keys: section.has("v2_keys"),
        owner,
    }
}
