//! What scaleup notes on a host because it can't be observed.

use serde::{Deserialize, Serialize};

use super::StoredFile;

/// etcd reads its trusted CAs only as it starts. This names a process that started before they were changed.
#[derive(Serialize, Deserialize)]
pub struct StaleTrust {
    version: u32,
    pid: u32,
}

impl StaleTrust {
    /// Gone after a reboot, as the process is.
    pub const PATH: &str = "/run/scaleup/stale-trust.json";

    pub fn file(pid: u32) -> StoredFile {
        let content = serde_json::to_vec(&Self { version: 1, pid }).unwrap_or_default();
        StoredFile { content, owner: "root".into(), mode: 0o644 }
    }

    pub fn names(content: &[u8], pid: u32) -> bool {
        serde_json::from_slice::<Self>(content).is_ok_and(|mark| mark.pid == pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read() {
        let stored = br#"{"version":1,"pid":7}"#;
        assert_eq!(StaleTrust::file(7).content, stored);
        assert!(StaleTrust::names(stored, 7) && !StaleTrust::names(stored, 8));
    }
}
