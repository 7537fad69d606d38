//! The closer look at a host that may change: data, free space and routes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::script::{Records, Script};
use super::{Host, TRIAL_FOLDER};
use crate::address::Address;
use crate::etcd::{Version, wal};
use crate::problem::Result;

/// It searches the write-ahead logs, which can be hundreds of megabytes.
const INSPECT: Script = Script::reading(include_str!("scripts/inspect.sh"), 120);

#[derive(Default)]
pub struct Inquiry {
    /// Searched for data, besides the usual places.
    pub data_dirs: Vec<String>,
    pub space_in: Vec<String>,
    pub routes_to: Vec<Address>,
}

#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub package_version: Option<Version>,
    pub data: Vec<DataFolder>,
    pub free_bytes: BTreeMap<String, u64>,
    /// The address this host would send from, for each destination that it has a route to.
    pub sources: BTreeMap<Address, IpAddr>,
}

#[derive(Clone, Debug, Default)]
pub struct DataFolder {
    pub path: String,
    pub bytes: u64,
    /// Nothing if the log is missing or unreadable.
    pub owner: Option<wal::Summary>,
    /// Made by a package's auto-started instance or a failed start, and never written to.
    pub is_unused: bool,
    pub has_v2_keys: bool,
}

impl Host {
    pub async fn inspect(&self, inquiry: &Inquiry) -> Result<Inspection> {
        let arguments: Vec<String> = (inquiry.data_dirs.iter().map(|folder| format!("data={folder}")))
            .chain(inquiry.space_in.iter().map(|folder| format!("space={folder}")))
            .chain(inquiry.routes_to.iter().map(|address| format!("route={address}")))
            .collect();
        let records = self.run(INSPECT, &arguments.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        let data: BTreeMap<String, DataFolder> =
            records.sections("data").map(data_folder).map(|folder| (folder.path.clone(), folder)).collect();
        let free = |folder: &String| {
            let (blocks, size) = records.get(&format!("space:{folder}"))?.split_once(' ')?;
            Some((folder.clone(), blocks.parse::<u64>().ok()?.saturating_mul(size.parse().ok()?)))
        };
        let source = |to: &Address| Some((to.clone(), records.get(&format!("route:{to}"))?.parse().ok()?));
        Ok(Inspection {
            package_version: records.text("package").parse().ok(),
            data: data.into_values().filter(|folder| folder.path.rsplit('/').next() != Some(TRIAL_FOLDER)).collect(),
            free_bytes: inquiry.space_in.iter().filter_map(free).collect(),
            sources: inquiry.routes_to.iter().filter_map(source).collect(),
        })
    }
}

fn data_folder(section: Records) -> DataFolder {
    let owner = BASE64_STANDARD.decode(section.text("log")).ok().and_then(|log| wal::summarize(&log));
    DataFolder {
        path: section.text("data").to_owned(),
        bytes: section.text("kibibytes").parse::<u64>().unwrap_or(0).saturating_mul(1024),
        is_unused: section.has("stillborn")
            || section.has("whole_history") && owner.as_ref().is_some_and(|owner| owner.is_idle_localhost),
        has_v2_keys: section.has("v2_keys"),
        owner,
    }
}
