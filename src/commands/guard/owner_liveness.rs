//! What ties a hold to processes on this machine.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::io::{FdFlags, fcntl_setfd};

use crate::commands::atomic_file::unwritable;
use crate::model::HoldId;
use crate::problem::Result;

/// Tells a guarded command, and any scaleup that it runs, which holds are its own.
pub const HOLDS_VARIABLE: &str = "SCALEUP_GUARD";

pub fn own_holds() -> Vec<HoldId> {
    std::env::var(HOLDS_VARIABLE).unwrap_or_default().split(',').filter_map(HoldId::parse).collect()
}

/// An empty file, locked by the guard and by what its command starts. The kernel frees it when the last has let go.
pub struct OwnerLock(File);

impl OwnerLock {
    fn path(id: &HoldId) -> PathBuf {
        std::env::temp_dir().join(format!("scaleup-guard-{id}"))
    }

    pub fn new(id: &HoldId) -> Result<Self> {
        let path = Self::path(id);
        File::create_new(&path)
            .and_then(|file| file.lock().map(|()| Self(file)))
            .map_err(|error| unwritable(&path, error).remedy("Set TMPDIR to another folder."))
    }

    /// Only what `spawn` starts inherits the lock, and not a later ProxyCommand.
    pub fn shared_with<T>(&self, spawn: impl FnOnce() -> std::io::Result<T>) -> std::io::Result<T> {
        fcntl_setfd(&self.0, FdFlags::empty())?;
        let spawned = spawn();
        fcntl_setfd(&self.0, FdFlags::CLOEXEC).ok();
        spawned
    }

    /// Nothing if this machine can't tell, as for a hold that was taken on another.
    pub fn is_alive(id: &HoldId) -> Option<bool> {
        let path = Some(Self::path(id)).filter(|path| path.is_file())?;
        let file = File::open(path).ok()?;
        match file.try_lock_shared() {
            Ok(()) => is_in_an_environment(id, file.metadata().ok()?.uid()),
            Err(TryLockError::WouldBlock) => Some(true),
            Err(TryLockError::Error(_)) => None,
        }
    }

    pub fn dismiss(id: &HoldId) {
        std::fs::remove_file(Self::path(id)).ok();
    }
}

/// ssh closes the files that it inherits, and so lets go of the lock, but keeps its environment. Only Linux shows
/// that, and only to root and to the process's `owner`.
fn is_in_an_environment(id: &HoldId, owner: u32) -> Option<bool> {
    std::fs::metadata("/proc/self/environ").ok().filter(|own| [0, owner].contains(&own.uid()))?;
    let (name, id) = (format!("{HOLDS_VARIABLE}="), id.to_string());
    let names_it = |environment: Vec<u8>| {
        String::from_utf8_lossy(&environment).split('\0').any(|entry| entry.starts_with(&name) && entry.contains(&id))
    };
    let mut processes = std::fs::read_dir("/proc").ok()?.flatten();
    Some(processes.any(|process| std::fs::read(process.path().join("environ")).is_ok_and(names_it)))
}
