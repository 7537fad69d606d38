//! etcd versions, and the one table of what differs between them.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    major: u32,
    minor: u32,
    patch: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Feature {
    /// Older versions are not supported at all.
    Supported,
    MoveLeader,
    HashKv,
    /// `listen-metrics-urls`, which serves `/health` and no key.
    MetricsListener,
    /// Members can join as learners. An older server ignores the request's flag and adds a voter.
    Learners,
    /// Status lists the alarms, so they can be read without a raft entry.
    AlarmsInStatus,
    /// `trusted-ca-file` alone demands client certificates, and `ca-file` is gone.
    TrustImpliesClientAuth,
    /// A setting that is given both as a flag and as a variable is fatal.
    StrictFlags,
    /// Before this, a member that found its peers by DNS demands the discovery domain in their
    /// certificates, until it restarts.
    DiscoveryKeepsPeerNames,
    /// `user add --no-password`. An older server ignores the request's flag.
    UsersWithoutPassword,
    /// A watch can split a large response into several messages.
    WatchFragments,
    /// etcd gives a revision number for its users and roles.
    AuthStatus,
    /// Before this, arm64 starts only with `ETCD_UNSUPPORTED_ARCH`.
    Arm64,
    /// A restore can raise the revision, and mark the history as compacted.
    RevisionBump,
    LearnerSnapshots,
    /// The `allowed-cn` and `allowed-hostname` settings take a list. Before this, a comma is part of the name.
    SeveralAllowedNames,
    /// A YAML config file accepts `allowed-cn` and `allowed-hostname` too, as lists.
    AllowedNamesInYaml,
    /// etcd rereads its certificate at each handshake. Before this, it doesn't if the certificate has
    /// only IP addresses.
    CertificateReload,
    /// etcd refuses to start while its v2 store has users' keys.
    NoV2Keys,
    /// etcd takes its members from the database as it starts. Before, it took them from its log and raft snapshot.
    MembersFromDatabase,
    /// A cluster can be downgraded by one minor version. Status reports the storage version, and any downgrade.
    Downgrade,
    /// etcd may crash on any v2 entry in its log, even on those that 3.5 writes at each start.
    NoV2Entries,
    /// etcd is known to skip the v2 entries that publish a member or the cluster's version.
    SkipsV2Metadata,
    /// The database's consistent index counts the entries that change leases and users, and not only keys.
    IndexCoversAllData,
    /// etcd starts from the last raft snapshot that the log records, whether or not that snapshot's file exists.
    SnapshotsFromLog,
    /// etcd's images have no tags such as `v3.6.0-arm64`.
    NoArchitectureTags,
    /// etcd rejects every connection if its revocation list is in X.509 version 1 format.
    StrictRevocationLists,
    /// The v2 API refuses to change a folder's TTL.
    RefusesV2FolderUpdates,
    /// With authentication on, listing the members and renewing a lease need a login too.
    LoginForEveryCall,
    /// The JSON gateway gives an error's text as `message`, and no longer as `error`.
    ErrorsAsMessages,
}

impl Version {
    /// Returns version `3.minor.patch`.
    pub const fn new(minor: u32, patch: u32) -> Self {
        Self { major: 3, minor, patch }
    }

    /// Sets the patch number to zero, which is how etcd reports a cluster's version.
    pub fn without_patch(self) -> Self {
        Self { patch: 0, ..self }
    }

    pub fn next_series(self) -> Self {
        Self { minor: self.minor.saturating_add(1), patch: 0, ..self }
    }

    pub fn has(self, feature: Feature) -> bool {
        let (minor, patch) = match feature {
            Feature::Supported => (2, 0),
            Feature::MoveLeader | Feature::HashKv | Feature::MetricsListener => (3, 0),
            Feature::Learners | Feature::AlarmsInStatus | Feature::TrustImpliesClientAuth | Feature::StrictFlags => {
                (4, 0)
            }
            Feature::DiscoveryKeepsPeerNames | Feature::UsersWithoutPassword | Feature::WatchFragments => (4, 0),
            Feature::AuthStatus => (5, 0),
            Feature::Arm64 | Feature::RefusesV2FolderUpdates | Feature::IndexCoversAllData => (5, 0),
            Feature::NoV2Keys | Feature::Downgrade | Feature::StrictRevocationLists => (6, 0),
            Feature::MembersFromDatabase | Feature::ErrorsAsMessages => (6, 0),
            Feature::LoginForEveryCall if self.minor == 4 => (4, 42),
            Feature::LoginForEveryCall if self.minor == 5 => (5, 28),
            Feature::LoginForEveryCall => (6, 9),
            Feature::NoV2Entries | Feature::SnapshotsFromLog | Feature::NoArchitectureTags => (7, 0),
            Feature::SkipsV2Metadata => (7, 4),
            Feature::LearnerSnapshots => (4, 28),
            Feature::SeveralAllowedNames if self.minor == 4 => (4, 33),
            Feature::SeveralAllowedNames => (5, 15),
            Feature::AllowedNamesInYaml => (5, 16),
            Feature::CertificateReload if self.minor == 2 => (2, 19),
            Feature::CertificateReload => (3, 4),
            Feature::RevisionBump if self.minor == 4 => (4, 27),
            Feature::RevisionBump => (5, 10),
        };
        self >= Self { major: 3, minor, patch }
    }

    /// Returns the version in an image's tag, or `None` if the tag is not a version.
    pub fn of_image(image: &str) -> Option<Self> {
        image.rsplit_once(':')?.1.parse().ok()
    }

    pub fn is_same_series(self, other: Self) -> bool {
        (self.major, self.minor) == (other.major, other.minor)
    }

    /// Whether this release of scaleup knows how this minor version stores its data.
    pub fn is_known(self) -> bool {
        super::upgrade::latest_patch(self).is_some()
    }

    /// How many entries etcd applies between raft snapshots, unless `snapshot-count` says otherwise.
    pub fn default_snapshot_count(self) -> u64 {
        if self < Self::new(6, 0) { 100_000 } else { 10_000 }
    }

    pub fn series(self) -> String {
        format!("{}.{}", self.major, self.minor)
    }
}

impl FromStr for Version {
    type Err = ();

    /// Accepts `3.5.16`, `v3.5.16` and `3.5.16-rc.1`.
    fn from_str(text: &str) -> Result<Self, ()> {
        let release = text.strip_prefix('v').unwrap_or(text).split(['-', '+']).next().unwrap_or_default();
        match release.split('.').map(str::parse).collect::<Vec<_>>()[..] {
            [Ok(major), Ok(minor), Ok(patch)] => Ok(Self { major, minor, patch }),
            _ => Err(()),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

serialize_as_text!(Version);
deserialize_from_text!(Version);
