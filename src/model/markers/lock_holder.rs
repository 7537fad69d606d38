//! Who holds the run lock. This is recorded on each host, so that another run can report it.

use serde::{Deserialize, Serialize};

use crate::wording::date;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub version: u32,
    pub user: String,
    pub machine: String,
    pub pid: u32,
    /// When the run began to take the lock or the hold, in Unix time.
    pub since: i64,
}

impl Holder {
    pub fn describe(stored: &str) -> String {
        serde_json::from_str(stored).map_or_else(|_| "the holder is unknown".into(), |holder: Self| holder.to_string())
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {} (process {}), since {}", self.user, self.machine, self.pid, date(self.since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read() {
        let stored = r#"{"version":1,"user":"ops","machine":"jump.example.com","pid":7,"since":86460}"#;
        assert_eq!(Holder::describe(stored), "ops on jump.example.com (process 7), since 1970-01-02 00:01 UTC");
    }
}
