//! Reads and changes one host, through the shell scripts that lie beside the Rust files. This module decides nothing.

/// Builds a script's source by joining these files in order. The script is named after the last file.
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
mod over_ssh;
mod permit;
mod service;
pub mod shell;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::connections::Connections;
pub use self::data::read::{Extent, StoredData};
pub use self::data::scratch_etcd::ScratchEtcd;
pub use self::data::set_aside_list::SetAsideItem;
pub use self::data::{CatchUpProgress, Unpacking, unpacked_data};
pub use self::facts::data_dirs::DiskQuery;
pub use self::facts::select_instance::{InstanceSelector, STATED_CLAIM};
pub use self::lock::{HOW_TO_FIND_WORK, Lock};
pub use self::markers::holds::HoldStep;
pub use self::over_ssh::Ssh;
pub use self::permit::{Approval, ChangePermit};
pub use self::service::journal::{Excerpt, log_place};
pub use self::service::{Step, Switch};
use self::shell::Shell;
use crate::etcd::Network;
pub use crate::ssh::last_lines;

pub struct Host {
    pub name: String,
    /// The address at which the host was reached.
    pub address: Option<std::net::IpAddr>,
    pub network: Arc<dyn Network>,
    pub selector: InstanceSelector,
    /// The path at which this cluster keeps each of its marks on the host, by the mark's usual path.
    pub mark_paths: RefCell<BTreeMap<String, String>>,
    shell: Box<dyn Shell>,
    approval: Approval,
    /// The token from the host's lock, which this run's changing scripts must present. It is empty if the host isn't
    /// locked.
    claim: RefCell<String>,
}
