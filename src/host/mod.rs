//! Reading and changing one host, through the scripts in `scripts/`. Decides nothing.

pub mod clients;
pub mod config_format;
mod connections;
mod data;
pub mod env_file;
mod exec;
mod facts;
mod files;
mod install;
mod installation;
mod lock;
mod markers;
pub mod path;
pub mod redaction;
mod runtime;
mod service;
mod unit;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use self::config_format::ConfigFormat;
pub use self::connections::{Access, Fleet};
pub use self::data::read::{Extent, StoredData};
pub use self::data::storage::StorageFault;
pub use self::data::{Intake, Unpacking, unpacked_data};
use self::exec::sudo;
pub use self::facts::data_dirs::{DataFolder, Inquiry, Inspection};
pub use self::facts::dns_srv::ServiceRecord;
pub use self::facts::hidden_data::HiddenData;
pub use self::facts::installer_files::Companions;
pub use self::facts::select_instance::{Focus, STATED_CLAIM};
pub use self::facts::{Clock, PackageManager, Survey};
pub use self::files::{File, StoredFile};
pub use self::install::binaries::{Archive, ArchivePlace, PROGRAMS};
pub use self::install::firewall::Firewall;
pub use self::installation::{Editor, Installation, Process};
pub use self::lock::{HOW_TO_FIND_WORK, Holder, Lock};
pub use self::markers::holds::{HOLDS_FOLDER, HoldCopies, HoldId, HoldRecord, HoldStage, HoldStep};
pub use self::markers::rolling::{CaRotation, PeerCaRotation, Rolling, Setup};
pub use self::markers::{
    BootstrapFiles, Creating, KeptV2Keys, OwedComparison, Restored, StaleTrust, Unfinished, require_known_version,
};
pub use self::runtime::Runtime;
pub use self::service::crash::CrashCause;
pub use self::service::journal::{Excerpt, log_place};
pub use self::service::{Step, Switch};
pub use self::unit::{Container, Unit, UnitFile, is_pod, waiting_place};
use crate::ssh::Connection;
pub use crate::ssh::last_lines;

/// Where old files, snapshots and data that was set aside go.
pub const BACKUP_ROOT: &str = "/var/backups/scaleup";
/// Inside a newcomer's data folder: the data of a trial start.
pub const TRIAL_FOLDER: &str = "scaleup-trial";
/// Inside a data folder: a snapshot that is unpacked and not yet in use.
pub const RESTORE_FOLDER: &str = "scaleup-restore";

fn is_trial_folder(path: &str) -> bool {
    path.rsplit('/').next() == Some(TRIAL_FOLDER)
}

pub struct Host {
    pub name: String,
    pub connection: Arc<Connection>,
    pub focus: Focus,
    launcher: sudo::Launcher,
    /// Shared by the fleet, and false until the operator has said yes.
    writable: Rc<Cell<bool>>,
    /// What its lock lets this run's changing scripts in by. Empty if it isn't locked.
    claim: RefCell<String>,
    /// How many of them have been sent.
    calls: Cell<u64>,
}
