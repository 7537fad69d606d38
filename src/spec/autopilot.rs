//! The variables of `autopilot`.

use std::time::Duration;

use super::reader::{self, Reader, parse_duration};
use super::variables as var;
use crate::input::Value;
use crate::inventory::HostScope;

/// Long enough for a host to reboot.
const DEFAULT_GRACE: Duration = Duration::from_secs(300);
/// An election, or systemd's restart of a crashed etcd, takes a few seconds.
const SHORTEST_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct AutopilotSpec {
    /// How long a fault must last before it is repaired or reported.
    pub grace: Duration,
    pub notify_command: Option<String>,
}

impl Default for AutopilotSpec {
    fn default() -> Self {
        Self { grace: DEFAULT_GRACE, notify_command: None }
    }
}

impl AutopilotSpec {
    pub(super) fn read(reader: &mut Reader, scopes: &[HostScope]) -> Self {
        // A bare number might be meant as minutes.
        let with_unit = |text: &str| parse_duration(text).filter(|_| text.contains(char::is_alphabetic));
        let grace = |value: &Value| {
            reader::parsed(value, "a time of 5s or more, such as 5m", |text| {
                with_unit(text).filter(|time| *time >= SHORTEST_GRACE)
            })
        };
        Self {
            grace: reader.shared(scopes, var::AUTOPILOT_GRACE, grace).unwrap_or(DEFAULT_GRACE),
            notify_command: reader.shared(scopes, var::AUTOPILOT_NOTIFY_COMMAND, reader::text),
        }
    }
}
