//! Reading and changing one host, through the scripts in `scripts/`. Decides nothing.

mod candidates;
pub mod clients;
mod companions;
pub mod config_format;
mod crash;
mod data;
mod discovery;
pub mod env_file;
mod files;
mod firewall;
mod fleet;
mod focus;
mod folders;
mod hidden;
mod holds;
mod inspect;
mod installation;
mod journal;
mod launcher;
mod lock;
mod marks;
pub mod path;
mod permissions;
mod programs;
pub mod redaction;
mod rolling;
mod runtime;
mod script;
mod service;
mod software;
mod storage;
mod stored_data;
mod survey;
mod unit;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use companions::Companions;
pub use config_format::ConfigFormat;
pub use crash::CrashCause;
pub use data::{Intake, Unpacking, unpacked_data};
pub use discovery::ServiceRecord;
pub use files::{File, StoredFile};
pub use firewall::Firewall;
pub use fleet::{Access, Fleet};
pub use focus::{Focus, STATED_CLAIM};
pub use hidden::HiddenData;
pub use holds::{HOLDS_FOLDER, HoldCopies, HoldId, HoldRecord, HoldStage, HoldStep};
pub use inspect::{DataFolder, Inquiry, Inspection};
pub use installation::{Editor, Installation, Process};
pub use journal::{Excerpt, log_place};
pub use lock::{HOW_TO_FIND_WORK, Holder, Lock};
pub use marks::{
    BootstrapFiles, Creating, KeptV2Keys, OwedComparison, Restored, StaleTrust, Unfinished, require_known_version,
};
pub use programs::{Archive, ArchivePlace, PROGRAMS};
pub use rolling::{CaRotation, PeerCaRotation, Rolling, Setup};
pub use runtime::Runtime;
pub use service::{Step, Switch};
pub use storage::StorageFault;
pub use stored_data::{Extent, StoredData};
pub use survey::{Clock, PackageManager, Survey};
pub use unit::{Container, Unit, UnitFile, is_pod, waiting_place};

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
    launcher: launcher::Launcher,
    /// Shared by the fleet, and false until the operator has said yes.
    writable: Rc<Cell<bool>>,
    /// What its lock lets this run's changing scripts in by. Empty if it isn't locked.
    claim: RefCell<String>,
    /// How many of them have been sent.
    calls: Cell<u64>,
}
