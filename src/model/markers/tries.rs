//! Autopilot's record of the repairs that it has tried. Every host has a copy, so a restart doesn't reset the count.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::FirstVersion;
use crate::wording::enumerated;

const DAY_MS: i64 = 24 * 3_600_000;

/// One run that autopilot makes. The serialized names are public, and a stored format. The most urgent kind is first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Repair {
    Start {
        hosts: BTreeSet<String>,
    },
    /// etcd adds no member while an unhealthy one is listed, so this covers all of those at once.
    Replace {
        /// The hosts that join again.
        rebuilt: BTreeSet<String>,
        /// Each dead host, with the spare that joins in its place.
        spares: BTreeMap<String, String>,
    },
    /// Moves the clients that a spare's join has missed, and resumes a Patroni that an unfinished try has left paused.
    UpdateClients,
    Defrag,
    Renew,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Try {
    time_ms: i64,
    repair: Repair,
    is_finished: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tries {
    version: FirstVersion,
    /// The oldest comes first.
    tries: Vec<Try>,
}

impl Repair {
    /// Maintenance has a count of its own, so that a busy database doesn't use up the tries that a failure needs.
    pub fn is_maintenance(&self) -> bool {
        matches!(self, Self::Defrag | Self::Renew)
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start { hosts } => write!(f, "start {}", enumerated(hosts)),
            Self::Replace { rebuilt, spares } => {
                let rebuilds = rebuilt.iter().map(|host| format!("rebuild {host}"));
                let swaps = spares.iter().map(|(dead, spare)| format!("put {spare} in the place of {dead}"));
                f.write_str(&enumerated(rebuilds.chain(swaps)))
            }
            Self::UpdateClients => f.write_str("update the clients"),
            Self::Defrag => f.write_str("defragment the members"),
            Self::Renew => f.write_str("renew the certificates"),
        }
    }
}

impl Try {
    fn is_remembered(&self, now_ms: i64) -> bool {
        self.time_ms > now_ms.saturating_sub(2 * DAY_MS)
    }
}

impl Tries {
    pub fn path(cluster: &str) -> String {
        format!("/var/lib/scaleup/autopilot-{cluster}.json")
    }

    pub fn parse(content: &[u8]) -> Option<Self> {
        serde_json::from_slice(content).ok()
    }

    /// Combines two hosts' copies. A host may have been down for some of the tries.
    pub fn merged(mut self, other: Self) -> Self {
        for new in other.tries {
            match self.tries.iter_mut().find(|known| known.time_ms == new.time_ms) {
                Some(known) => known.is_finished |= new.is_finished,
                None => self.tries.push(new),
            }
        }
        self.tries.sort_by_key(|one| one.time_ms);
        self
    }

    /// Returns the times of the last day's tries that count against `repair`.
    pub fn times_like(&self, repair: &Repair, now_ms: i64) -> Vec<i64> {
        let alike = self.tries.iter().filter(|one| one.repair.is_maintenance() == repair.is_maintenance());
        alike.map(|one| one.time_ms).filter(|time| *time > now_ms.saturating_sub(DAY_MS)).collect()
    }

    /// Returns the last `Replace`, if it was not finished. Once it is two days old, a person has had an alarm, and whatever
    /// is still missing may be that person's doing.
    pub fn unfinished_replacement(&self, now_ms: i64) -> Option<&Repair> {
        let last = self.tries.iter().rfind(|one| matches!(one.repair, Repair::Replace { .. }))?;
        (!last.is_finished && last.is_remembered(now_ms)).then_some(&last.repair)
    }

    pub fn is_last_unfinished(&self, now_ms: i64) -> bool {
        self.tries.last().is_some_and(|last| !last.is_finished && last.is_remembered(now_ms))
    }

    /// Adds a try, and drops those that are no longer needed.
    pub fn with_try(mut self, repair: Repair, now_ms: i64) -> Self {
        self.tries.retain(|one| one.is_remembered(now_ms));
        // The new try must come last, even if another machine's clock is ahead.
        let time_ms = self.tries.last().map_or(now_ms, |last| now_ms.max(last.time_ms.saturating_add(1)));
        self.tries.push(Try { time_ms, repair, is_finished: false });
        self
    }

    pub fn with_last_finished(mut self) -> Self {
        self.tries.last_mut().into_iter().for_each(|last| last.is_finished = true);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rebuild(host: &str) -> Repair {
        Repair::Replace { rebuilt: [host.to_owned()].into(), spares: [("b".to_owned(), "c".to_owned())].into() }
    }

    #[test]
    fn version_1_is_written_and_read() {
        let stored = concat!(
            r#"{"version":1,"tries":[{"time_ms":5,"repair":{"kind":"defrag"},"is_finished":true},"#,
            r#"{"time_ms":7,"repair":{"kind":"replace","rebuilt":["a"],"spares":{"b":"c"}},"is_finished":false}]}"#
        );
        let tries = Tries::default().with_try(Repair::Defrag, 5).with_last_finished().with_try(rebuild("a"), 7);
        assert_eq!(serde_json::to_string(&tries).unwrap(), stored);
        assert_eq!(Tries::parse(stored.as_bytes()), Some(tries));
    }

    #[test]
    fn a_replacement_is_unfinished_until_any_copy_says_otherwise_or_it_is_old() {
        let outdated = Tries::default().with_try(rebuild("a"), 0);
        let current = outdated.clone().with_last_finished().with_try(Repair::Renew, DAY_MS);
        assert_eq!([DAY_MS, 2 * DAY_MS].map(|now| outdated.unfinished_replacement(now)), [Some(&rebuild("a")), None]);
        let merged = outdated.merged(current);
        assert_eq!(merged.unfinished_replacement(DAY_MS), None);
        assert_eq!([rebuild("a"), Repair::Defrag].map(|one| merged.times_like(&one, DAY_MS).len()), [0, 1]);
    }
}
