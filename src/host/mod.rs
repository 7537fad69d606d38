//! Reading and changing one host, through the shell scripts that lie beside the Rust files. Decides nothing.

/// A script's text, made of these files in order. The last one gives it its name.
macro_rules! source {
    ($($file:literal),+) => {
        $crate::host::exec::Source { files: &[$($file),+], text: concat!($(include_str!($file)),+) }
    };
}

pub mod clients;
mod connections;
mod data;
mod exec;
pub mod facts;
mod files;
mod install;
mod lock;
pub mod markers;
mod service;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use self::connections::Connections;
pub use self::data::read::{Extent, StoredData};
pub use self::data::{CatchUpProgress, Unpacking, unpacked_data};
use self::exec::sudo;
pub use self::facts::data_dirs::DiskQuery;
pub use self::facts::select_instance::{InstanceSelector, STATED_CLAIM};
pub use self::lock::{HOW_TO_FIND_WORK, Lock};
pub use self::markers::holds::HoldStep;
pub use self::service::journal::{Excerpt, log_place};
pub use self::service::{Step, Switch};
use crate::ssh::Connection;
pub use crate::ssh::last_lines;

pub struct Host {
    pub name: String,
    pub connection: Arc<Connection>,
    pub selector: InstanceSelector,
    launcher: sudo::Launcher,
    /// Shared by the fleet, and false until the operator has said yes.
    writable: Rc<Cell<bool>>,
    /// What its lock lets this run's changing scripts in by. Empty if it isn't locked.
    claim: RefCell<String>,
    /// How many of them have been sent.
    calls: Cell<u64>,
}
