//! Who holds the lock, as it is noted on each host for the next run to tell.

use serde::{Deserialize, Serialize};

use crate::wording::date;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    version: u32,
    user: String,
    machine: String,
    pid: u32,
    /// In Unix time.
    since: i64,
}

impl Holder {
    pub fn this_run() -> Self {
        let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
        Self {
            version: 1,
            user: user.unwrap_or_else(|| "someone".into()),
            machine: gethostname::gethostname().to_string_lossy().into_owned(),
            pid: std::process::id(),
            since: time::OffsetDateTime::now_utc().unix_timestamp(),
        }
    }

    pub fn describe(stored: &str) -> String {
        serde_json::from_str(stored).map_or_else(|_| "it has not said whose".into(), |holder: Self| holder.to_string())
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
