//! Reads and writes a host's copy of the holds that `guard` takes. Every host keeps a copy.
//!
//! A hold's stage only advances. So when hosts disagree the latest stage is right, and a host that was down for a while
//! can't bring a released hold back.

use std::time::Duration;

use crate::host::exec::{Records, Script};
use crate::host::{Host, last_lines};
use crate::model::{HoldCopies, HoldId, HoldRecord, HoldStage, Holder};
use crate::problem::{Problem, Result};
const HOLD: Script = Script::changing(source!("hold_write.sh"), 20);
const REBOOT: Script = Script::changing(source!("reboot.sh"), 30);
const LOCK_HOLDER: Script = Script::reading(source!("../lock/holder.sh"), 20);

#[derive(Clone, Copy)]
pub enum HoldStep<'a> {
    Put(&'a HoldRecord),
    End {
        time_limit: Duration,
    },
    Release,
    /// Deletes the files that record the hold's stage. Use it only once no host has the hold's record.
    Forget,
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
            HoldStep::End { time_limit } => ("end", time_limit.as_secs().to_string()),
            HoldStep::Release => ("release", String::new()),
            HoldStep::Forget => ("forget", String::new()),
        };
        self.run(HOLD, &[&id.0, word, &detail]).await.map(drop)
    }

    /// Reboots the host. Returns the host's refusal, if any. After an error the outcome is unknown, and it is safe to
    /// call this again.
    pub async fn reboot(&self, id: &HoldId, boot: &str) -> Result<Option<Problem>> {
        let refused = |answer: &str| {
            Problem::new("the host refuses to reboot").at(&self.name).evidence(last_lines(answer.as_bytes()))
        };
        Ok(self.run(REBOOT, &[&id.0, boot]).await?.get("refusal").map(refused))
    }

    /// Describes the run that holds this host's lock or still has a script running, if any. It does not keep the lock.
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
