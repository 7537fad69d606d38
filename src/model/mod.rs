//! Plain data about hosts and the cluster, with the rules that need nothing but that data. This module does no I/O.

mod archive;
mod basic_facts;
mod ca_files;
mod client_facts;
pub mod clients;
pub mod cluster;
pub mod config_format;
pub mod crash;
mod create_facts;
mod disk_facts;
pub mod env_file;
mod files;
mod firewall;
pub mod instance;
pub mod markers;
pub mod observation;
pub mod path;
pub mod redaction;
pub mod runtime;
pub mod service;
mod users;

pub use self::archive::{Archive, ArchivePlace, PROGRAMS};
pub use self::basic_facts::{BasicFacts, Clock, PackageManager, System};
pub use self::ca_files::{CaKeyFile, KEPT_CA, NEXT_CA, NEXT_PEER_CA, OWN_CA, PEER_CA, certificate_beside};
pub use self::client_facts::{ClientFacts, Connection, OtherClients};
pub use self::cluster::{AtStoredAddress, Cluster, NoCluster, ObservedMember};
pub use self::config_format::ConfigFormat;
pub use self::crash::CrashCause;
pub use self::create_facts::{CreateFacts, ServiceRecord};
pub use self::disk_facts::{DataFolder, DiskFacts, HiddenData, StorageFault};
pub use self::files::{File, InstallerFiles, StoredFile};
pub use self::firewall::Firewall;
pub use self::instance::{Editor, EtcdInstance, Process};
pub use self::markers::holds::{HOLDS_FOLDER, HoldCopies, HoldId, HoldRecord, HoldStage};
pub use self::markers::lock_holder::Holder;
pub use self::markers::rolling::{CaRotation, PeerCaRotation, Rolling, Setup};
pub use self::markers::tries::{Repair, Tries};
pub use self::markers::{
    BootstrapFiles, Creating, FirstVersion, KeptV2Keys, ONLY_A_VERSION, OwedComparison, Renumbered, Restored,
    StaleTrust, Unfinished, require_known_version,
};
pub use self::observation::{HostFacts, KeyPlace, KnownAuthority, LocalView, Observation, Observed, OtherInstancesTls};
pub use self::runtime::Runtime;
pub use self::service::{Container, Unit, UnitFile, is_pod, waiting_place};
pub use self::users::{User, Users, role_for};

/// Where old files, snapshots and data that was set aside go.
pub const BACKUP_ROOT: &str = "/var/backups/scaleup";
/// The subfolder of a new member's data folder that holds the data of a trial start.
pub const TRIAL_FOLDER: &str = "scaleup-trial";
/// The subfolder of a data folder that holds a restored snapshot that is not yet in use.
pub const RESTORE_FOLDER: &str = "scaleup-restore";

pub fn is_trial_folder(path: &str) -> bool {
    path.rsplit('/').next() == Some(TRIAL_FOLDER)
}

/// A new member's data folder, when nothing says otherwise.
pub const DEFAULT_DATA_DIR: &str = "/var/lib/etcd";

/// Where a new member's etcd program goes, if it is not from a package.
pub const DEFAULT_PROGRAM: &str = "/usr/local/bin/etcd";
