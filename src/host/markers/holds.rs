//! A guard's hold, as every host keeps a copy of it.
//!
//! A hold only ever moves on to a later stage, so of copies that differ the furthest is right, and a host that was down
//! for a while can't bring one back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::etcd::Member;
use crate::host::exec::{Records, Script};
use crate::host::lock::Holder;
use crate::host::{Host, last_lines};
use crate::pki;
use crate::problem::{Problem, Result};

pub const HOLDS_FOLDER: &str = "/var/lib/scaleup/holds";
const VERSION: u32 = 1;
const HOLD: Script = Script::changing(include_str!("hold_write.sh"), 20);
const REBOOT: Script = Script::changing(include_str!("reboot.sh"), 30);
const LOCK_HOLDER: Script = Script::reading(include_str!("../lock/holder.sh"), 20);

/// Hex digits alone, since it names files on the hosts and on this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HoldId(String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldRecord {
    version: u32,
    /// As the holder's inventory calls it. Others know it by its member.
    pub host: String,
    pub member_id: Option<String>,
    pub peer_urls: Vec<String>,
    /// The host's, when the hold was taken. Nothing if it could not be seen.
    pub boot: Option<String>,
    pub awaits_reboot: bool,
    pub holder: Holder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HoldStage {
    /// Its command may be running.
    Taken,
    /// The member is awaited.
    Ended,
    /// For longer than its guard was to wait.
    Overdue,
    Released,
}

/// What one host has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldCopies {
    /// Nothing for one that can't be read.
    pub records: BTreeMap<HoldId, Option<HoldRecord>>,
    pub stages: Vec<(HoldId, HoldStage)>,
    /// It is shutting down. Asked only where there is a record.
    pub is_stopping: bool,
}

#[derive(Clone, Copy)]
pub enum HoldStep<'a> {
    Put(&'a HoldRecord),
    End {
        patience: Duration,
    },
    Release,
    /// Once no host has the record.
    Forget,
}

impl HoldId {
    pub fn random() -> Result<Self> {
        pki::random_hex(16).map(Self)
    }

    pub fn parse(text: &str) -> Option<Self> {
        ((1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit())).then(|| Self(text.to_owned()))
    }
}

impl std::fmt::Display for HoldId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl HoldRecord {
    pub fn new(host: &str, member: Option<&Member>, boot: Option<String>, awaits_reboot: bool) -> Self {
        Self {
            version: VERSION,
            host: host.to_owned(),
            member_id: member.map(|member| member.id.to_string()),
            peer_urls: member.map(|member| member.peer_urls.clone()).unwrap_or_default(),
            boot,
            awaits_reboot,
            holder: Holder::this_run(),
        }
    }

    pub fn parse(stored: &str) -> Option<Self> {
        serde_json::from_str(stored).ok().filter(|record: &Self| record.version == VERSION)
    }

    /// A member that is rebuilt under the hold has a new ID, and the same URLs.
    pub fn is_of(&self, member: &Member) -> bool {
        self.member_id == Some(member.id.to_string()) || self.peer_urls.iter().any(|url| member.peer_urls.contains(url))
    }
}

impl HoldCopies {
    pub fn of(records: &Records) -> Self {
        let record = |line: &str| {
            let (id, stored) = line.split_once(' ')?;
            Some((HoldId::parse(id)?, HoldRecord::parse(stored)))
        };
        let stages = [("ended", HoldStage::Ended), ("overdue", HoldStage::Overdue), ("released", HoldStage::Released)];
        let at_stage = |(key, stage)| records.all(key).filter_map(HoldId::parse).map(move |id| (id, stage));
        Self {
            records: records.all("hold").filter_map(record).collect(),
            stages: stages.into_iter().flat_map(at_stage).collect(),
            is_stopping: records.has("stopping"),
        }
    }
}

impl Host {
    pub async fn advance_hold(&self, id: &HoldId, step: HoldStep<'_>) -> Result<()> {
        let (word, detail) = match step {
            HoldStep::Put(record) => ("put", serde_json::to_string(record).map_err(Problem::new)?),
            HoldStep::End { patience } => ("end", patience.as_secs().to_string()),
            HoldStep::Release => ("release", String::new()),
            HoldStep::Forget => ("forget", String::new()),
        };
        self.run(HOLD, &[&id.0, word, &detail]).await.map(drop)
    }

    /// Gives the host's refusal, if any. After an error the outcome is unknown, and it is safe to ask again.
    pub async fn reboot(&self, id: &HoldId, boot: &str) -> Result<Option<Problem>> {
        let refused =
            |answer: &str| Problem::new("it refuses to reboot").at(&self.name).evidence(last_lines(answer.as_bytes()));
        Ok(self.run(REBOOT, &[&id.0, boot]).await?.get("refusal").map(refused))
    }

    /// Whose run is at work here, found without keeping any out.
    pub async fn lock_holder(&self) -> Result<Option<String>> {
        Ok(self.run(LOCK_HOLDER, &[]).await?.get("holder").map(Holder::describe))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = concat!(
        r#"{"version":1,"host":"a","member_id":"1f","peer_urls":["p"],"boot":"b","awaits_reboot":true,"#,
        r#""holder":{"version":1,"user":"ops","machine":"jump.example.com","pid":7,"since":86460}}"#
    );

    #[test]
    fn version_1_is_written_and_read_and_a_later_one_is_not_guessed_at() {
        assert_eq!(serde_json::to_string(&HoldRecord::parse(STORED).unwrap()).unwrap(), STORED);
        assert!(HoldRecord::parse(&STORED.replacen('1', "2", 1)).is_none());
    }

    #[test]
    fn an_id_is_never_a_path() {
        assert!(HoldId::parse(&HoldId::random().unwrap().to_string()).is_some());
        assert_eq!(["", "../a", "a b"].map(HoldId::parse), [None, None, None]);
    }
}
