//! Finds out whether the processes that own a hold are still running on this machine.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::io::{FdFlags, fcntl_setfd};

use crate::commands::atomic_file::unwritable;
use crate::model::HoldId;
use crate::problem::Result;

/// The environment variable that tells a guarded command, and any scaleup that it runs, which holds are its own.
pub const HOLDS_VARIABLE: &str = "SCALEUP_GUARD";

pub fn own_holds() -> Vec<HoldId> {
    std::env::var(HOLDS_VARIABLE).unwrap_or_default().split(',').filter_map(HoldId::parse).collect()
}

/// A lock on an empty file, shared by the guard and the processes that its command starts. The kernel releases it when
/// the last of them closes the file.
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

    /// Lets the process that `spawn` starts inherit the lock. Later children, such as a ProxyCommand, don't inherit it.
    pub fn shared_with<T>(&self, spawn: impl FnOnce() -> std::io::Result<T>) -> std::io::Result<T> {
        fcntl_setfd(&self.0, FdFlags::empty())?;
        let spawned = spawn();
        fcntl_setfd(&self.0, FdFlags::CLOEXEC).ok();
        spawned
    }

    /// Whether the hold's guard, or a process that it started, is still running. Returns `None` if this machine can't
    /// tell, for example because the hold was taken on another machine.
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

/// Whether any process has the hold's ID in its environment. This finds ssh, which closes the files that it inherits,
/// and so drops the lock, but keeps its environment. Returns `None` if the environments can't be read: only Linux shows
/// them, and only to root and to the processes' `owner`.
fn is_in_an_environment(id: &HoldId, owner: u32) -> Option<bool> {
    std::fs::metadata("/proc/self/environ").ok().filter(|own| [0, owner].contains(&own.uid()))?;
    let (name, id) = (format!("{HOLDS_VARIABLE}="), id.to_string());
    let names_it = |environment: Vec<u8>| {
        String::from_utf8_lossy(&environment).split('\0').any(|entry| entry.starts_with(&name) && entry.contains(&id))
    };
    let mut processes = std::fs::read_dir("/proc").ok()?.flatten();
    Some(processes.any(|process| std::fs::read(process.path().join("environ")).is_ok_and(names_it)))
}
