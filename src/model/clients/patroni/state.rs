//! The state that a running Patroni reports.

use serde_json::Value;

use crate::problem::{Problem, Result};

/// A key that scaleup adds to the cluster's settings while it has that cluster paused. Patroni ignores it.
pub const PAUSE_MARK: &str = "paused_by_scaleup";
/// The value that scaleup gives `pause`, which Patroni reads as true. `patronictl pause` writes a boolean, so an
/// operator's pause is never mistaken for scaleup's.
pub const PAUSE_VALUE: &str = "on";

/// Patroni's defaults, in seconds.
pub const DEFAULT_TTL: u64 = 30;
pub const DEFAULT_LOOP_WAIT: u64 = 10;
pub const DEFAULT_RETRY_TIMEOUT: u64 = 10;

#[derive(Clone, Debug, Default)]
pub enum PatroniState {
    #[default]
    NotAsked,
    Answers(PatroniReport),
    /// Patroni opens its port only once it has reached etcd.
    NotListening,
    Unknown(String),
}

#[derive(Clone, Debug, Default)]
pub struct PatroniReport {
    pub version: Vec<u32>,
    pub is_primary: bool,
    pub is_paused: bool,
    pub is_paused_by_scaleup: bool,
    pub sees_leader: bool,
    /// When Patroni last read its cluster's keys, by its host's clock.
    pub last_read: Option<i64>,
    pub reaches_etcd: bool,
    /// The longest that one of Patroni's cycles takes, in seconds.
    pub longest_cycle: u64,
    /// How often Patroni asks etcd for the list of members, in seconds.
    pub discovery_interval: u64,
}

impl PatroniReport {
    /// Whether Patroni has read from etcd after `time`, by its host's clock. Before 2.1, Patroni doesn't report when it
    /// last read, so `reaches_etcd` is used instead.
    pub fn has_read_since(&self, time: i64) -> bool {
        self.last_read.map_or(self.reaches_etcd, |at| at > time)
    }
}

impl PatroniState {
    pub fn report(&self) -> Option<&PatroniReport> {
        if let Self::Answers(report) = self { Some(report) } else { None }
    }

    pub fn verdict(&self) -> Result<()> {
        match self {
            Self::Answers(report) if report.reaches_etcd => Ok(()),
            Self::Answers(_) => Err(Problem::new("Patroni has not heard from etcd recently")),
            Self::NotAsked | Self::NotListening => {
                Err(Problem::new("Patroni's REST API is not up, which happens while Patroni waits for etcd"))
            }
            Self::Unknown(why) => Err(Problem::new(why)),
        }
    }

    pub fn reaches_etcd(&self) -> Option<bool> {
        match self {
            Self::Answers(report) => Some(report.reaches_etcd),
            Self::NotListening => Some(false),
            Self::NotAsked | Self::Unknown(_) => None,
        }
    }
}

pub fn is_paused_by_scaleup(settings: &Value) -> bool {
    settings["pause"] == PAUSE_VALUE && !settings[PAUSE_MARK].is_null()
}
