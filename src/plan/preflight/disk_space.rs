//! Checks that a host has the free space that an operation needs, and that a member's data would be stored on a disk at
//! all.

use crate::model::BACKUP_ROOT;
use crate::plan::findings::Findings;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::{MemberConfig, PreflightBlocker};

/// Room for two preallocated 64 MB log files, and as much again to grow into.
const LOG_SPACE: u64 = 256 << 20;
/// Room for the configs and the logs that go with a backup.
const BACKUP_MARGIN: u64 = 16 << 20;

impl MemberConfig {
    /// Returns the host's paths of the data folder, and of the log's folder if that is separate.
    pub fn host_folders(&self) -> Vec<String> {
        [self.host_data_dir()].into_iter().chain(self.settings.get("wal-dir").map(|log| self.host_path(log))).collect()
    }

    pub fn host_log_folder(&self) -> String {
        self.host_folders().get(1).cloned().unwrap_or_else(|| format!("{}/member/wal", self.host_data_dir()))
    }
}

/// Requires room for twice the database, because a snapshot arrives as a second copy beside it, and for the log.
pub fn require_space_for_data(findings: &mut Findings, host: ReachableHost<'_>, config: &MemberConfig, db_bytes: u64) {
    for folder in config.host_folders() {
        // A rebuilt member's log may go into a new folder within its old one.
        let asked = [folder.as_str(), folder.strip_suffix("/wal").unwrap_or(&folder)];
        let faults = host.facts.disk_facts.as_ref().map(|found| &found.storage_faults);
        if let Some(fault) = asked.iter().find_map(|asked| faults?.get(*asked)) {
            findings.refuse(PreflightBlocker::HostUnknown(fault.explain(&folder).at(host.name)));
        }
    }
    require_space(findings, host, &config.host_data_dir(), db_bytes.saturating_mul(2).saturating_add(LOG_SPACE));
}

pub fn require_space_for_backups(findings: &mut Findings, host: ReachableHost<'_>, bytes: u64) {
    require_space(findings, host, BACKUP_ROOT, bytes.saturating_add(BACKUP_MARGIN));
}

pub fn require_space(findings: &mut Findings, host: ReachableHost<'_>, path: &str, needed: u64) {
    let Some(disk_facts) = &host.facts.disk_facts else { return };
    let free = disk_facts.free_bytes.get(path).copied();
    if free.is_none_or(|free| free < needed) {
        findings.refuse(PreflightBlocker::TooLittleDisk {
            host: host.name.to_owned(),
            path: path.to_owned(),
            free,
            needed,
        });
    }
}
