//! Which versions of etcd can make a new database from a log that goes back to the cluster's first entry.

use crate::etcd::upgrade::latest_patch;
use crate::etcd::{Feature, Version};

#[derive(Clone, Copy, Debug, Default)]
pub struct Replay {
    /// The highest version that the cluster has had. An older etcd exits when it reaches the entry that set it.
    pub highest_version: Option<Version>,
    pub has_v2_entries: bool,
    /// Whether the log has v2 entries other than those that publish a member or the cluster's version.
    pub has_v2_requests: bool,
}

impl Replay {
    pub fn works_with(self, version: Version) -> bool {
        let crashes_on_any_v2_entry = version.has(Feature::NoV2Entries) && !version.has(Feature::SkipsV2Metadata);
        let crashes =
            self.has_v2_requests && version.has(Feature::NoV2Keys) || self.has_v2_entries && crashes_on_any_v2_entry;
        !crashes && self.highest_version.is_none_or(|highest| highest <= version)
    }

    /// Returns the latest patch of the cluster's highest minor version, or `None` if that can't replay the log.
    pub fn suitable_version(self) -> Option<Version> {
        latest_patch(self.highest_version?).filter(|version| self.works_with(*version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_replayed_only_by_an_etcd_that_accepts_every_entry() {
        let working = |highest_minor, has_v2_entries, has_v2_requests| {
            let replay =
                Replay { highest_version: Some(Version::new(highest_minor, 0)), has_v2_entries, has_v2_requests };
            ["3.5.36", "3.6.17", "3.7.1", "3.7.4"].map(|version| replay.works_with(version.parse().unwrap()))
        };
        assert_eq!(working(5, true, true), [true, false, false, false]);
        assert_eq!(working(6, true, true), [false; 4]);
        assert_eq!(working(6, true, false), [false, true, false, true]);
        assert_eq!(working(7, false, false), [false, false, true, true]);
    }
}
