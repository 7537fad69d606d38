//! Works out why etcd exited, from the fatal line in its log.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashCause {
    MissingAddress,
    PortInUse,
    FullDisk,
    ReadOnlyDisk,
    NoPermission,
    BadCertificate,
    BadSetting,
    DamagedData,
    MissingFile,
}

/// The phrases that indicate each cause, in lower case. The first match wins, so a full disk is not mistaken for a
/// damaged log.
const SIGNS: [(CrashCause, &[&str]); 9] = [
    (CrashCause::MissingAddress, &["cannot assign requested address"]),
    (CrashCause::PortInUse, &["address already in use"]),
    (CrashCause::FullDisk, &["no space left on device", "disk quota exceeded"]),
    (CrashCause::ReadOnlyDisk, &["read-only file system"]),
    (CrashCause::NoPermission, &["permission denied"]),
    (CrashCause::BadCertificate, &["tls: failed to", "tls: private key", "keyfile and certfile"]),
    (
        CrashCause::BadSetting,
        &[
            "flag provided but not defined",
            "invalid value",
            "invalid boolean value",
            "verifying flags",
            "verify flags",
            "conflicting environment variable",
        ],
    ),
    (
        CrashCause::DamagedData,
        &[
            "crc mismatch",
            "wal: ",
            "walpb: ",
            "snap: ",
            "invalid database",
            "checksum error",
            "failed to open database",
            "cannot open database",
            "database snapshot",
            "recover v3 backend",
            "raft log corrupted",
            "freepages",
        ],
    ),
    (CrashCause::MissingFile, &["no such file or directory"]),
];

impl CrashCause {
    pub fn of(line: &str) -> Option<Self> {
        let line = line.to_lowercase();
        SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| line.contains(sign))).map(|(cause, _)| *cause)
    }

    /// The advice for this cause. `settings` names the place where the member's settings are kept. Returns `None` for
    /// damaged data, whose remedy depends on the cluster.
    pub fn remedy(self, settings: &str) -> Option<String> {
        Some(match self {
            Self::MissingAddress => {
                format!(
                    "The host doesn't have that address. Give it the address, or correct the listen URLs in {settings}."
                )
            }
            Self::PortInUse => "Another program has that port. Find it with `ss -ltnp`, and stop it.".into(),
            Self::FullDisk => "Free some space on the disk that holds etcd's data folder.".into(),
            Self::ReadOnlyDisk => "Check the disk that is read-only, and remount it read-write.".into(),
            Self::NoPermission => "Give the user that etcd runs as access to the path in that error.".into(),
            Self::BadCertificate => format!("Restore the certificate and key files that {settings} names."),
            Self::BadSetting => format!("Correct that setting in {settings}."),
            Self::MissingFile => format!("Restore the missing file, or correct its path in {settings}."),
            Self::DamagedData => return None,
        })
    }
}
