//! Lists and deletes the data, files and snapshots that scaleup has set aside on a host.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::host::Host;
use crate::host::exec::Script;
use crate::model::{BACKUP_ROOT, BasicFacts, EtcdInstance};
use crate::problem::Result;

const LIST: Script = Script::reading(source!("list_set_aside.sh"), 60);
const DELETE: Script = Script::changing(source!("delete_set_aside.sh"), 1800);

/// One run's backup folder, or data that was renamed in place. The serialized field names are public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SetAsideItem {
    pub path: String,
    /// The Unix time at which it was set aside, or last added to.
    pub time: i64,
    pub bytes: u64,
}

pub struct SetAsideList {
    pub items: Vec<SetAsideItem>,
    /// A mark of unfinished work, which may need some of the items.
    pub mark: Option<String>,
}

impl Host {
    pub async fn list_set_aside(&self, facts: &BasicFacts) -> Result<SetAsideList> {
        let instances = facts.instance.iter().chain(&facts.other_instances);
        let folders: Vec<String> = instances.flat_map(EtcdInstance::stores).collect();
        let folders = folders.iter().map(|folder| folder.trim_end_matches('/').trim_end_matches("/member"));
        let arguments: Vec<&str> =
            [BACKUP_ROOT].into_iter().chain(folders.filter(|one| one.starts_with('/'))).collect();
        let records = self.run(LIST, &arguments).await?;
        let mut items = BTreeMap::new();
        for record in records.sections("path") {
            let path = record.text("path").to_owned();
            // An item whose age is unknown never counts as old.
            let time = record.text("changed").parse().unwrap_or(i64::MAX);
            let bytes = record.text("kibibytes").parse::<u64>().unwrap_or(0).saturating_mul(1024);
            items.insert(path.clone(), SetAsideItem { path, time, bytes });
        }
        Ok(SetAsideList { items: items.into_values().collect(), mark: records.get("mark").map(str::to_owned) })
    }

    pub async fn delete_set_aside(&self, items: &[SetAsideItem]) -> Result<()> {
        self.run(DELETE, &items.iter().map(|item| item.path.as_str()).collect::<Vec<_>>()).await.map(drop)
    }
}
