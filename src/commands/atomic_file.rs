//! Writes files on the operator's machine so that each appears whole or not at all.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::problem::{Problem, Result};

/// How much of a file is read to tell what kind of file it is.
const HEAD_BYTES: u64 = 4096;

/// A temporary file that gets its real name when it is kept, and is deleted otherwise.
pub struct AtomicFile<'a> {
    path: &'a Path,
    file: NamedTempFile,
}

impl<'a> AtomicFile<'a> {
    pub fn new(path: &'a Path, mode: u32) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".scaleup-").permissions(std::fs::Permissions::from_mode(mode));
        Ok(Self { path, file: builder.tempfile_in(folder_of(path)).map_err(|error| unwritable(path, error))? })
    }

    pub fn with(path: &'a Path, content: &[u8], mode: u32) -> Result<Self> {
        let mut draft = Self::new(path, mode)?;
        draft.write(content).map(|()| draft)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.as_file().write_all(bytes).map_err(|error| unwritable(self.path, error))
    }

    /// Opens the temporary file again, to read back what was written.
    pub fn reopen(&self) -> Result<std::fs::File> {
        self.file.reopen().map_err(|error| unwritable(self.path, error))
    }

    pub fn keep(self, may_replace: bool) -> Result<()> {
        let path = self.path;
        self.keep_as(path, may_replace)
    }

    /// Keeps the file under another name. `path` must be in the same folder as the path given to `new`.
    pub fn keep_as(self, path: &Path, may_replace: bool) -> Result<()> {
        let file = self.file;
        let keeping = || {
            file.as_file().sync_all()?;
            if may_replace { file.persist(path) } else { file.persist_noclobber(path) }?;
            std::fs::File::open(folder_of(path))?.sync_all()
        };
        keeping().map_err(|error| unwritable(path, error))
    }
}

pub fn replace_keeping_old(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let draft = AtomicFile::with(path, content, mode)?;
    if std::fs::read(path).is_ok_and(|old| old != content) {
        keep_old(path)?;
    }
    draft.keep(true)
}

/// Links or copies a file to `NAME.1`, or to the next free number, and returns that name.
pub fn keep_old(path: &Path) -> Result<PathBuf> {
    let mut names = (1..=u16::MAX).map(|number| path.with_added_extension(number.to_string()));
    let name = names.find(|name| !name.exists()).unwrap_or_default();
    let keeping = std::fs::hard_link(path, &name).or_else(|_| std::fs::copy(path, &name).map(drop));
    keeping.map(|()| name).map_err(|error| unwritable(path, error))
}

/// Checks that the folder of `path` exists, and that any file already at `path` is empty or of the same kind. So a
/// mistyped name can't overwrite an unrelated file.
pub fn check_replaceable(path: &Path, is_same_kind: fn(&[u8]) -> bool, kind: &str) -> Result<()> {
    let refuse = |cause: String| Err(Problem::new(cause).at(path.display()));
    if !folder_of(path).is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") && !path.exists() {
        return refuse("is in a folder that does not exist".into());
    }
    let mut head = Vec::new();
    let mut read_head = || std::fs::File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head);
    match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(found) if found.is_file() && read_head().is_ok() && (head.is_empty() || is_same_kind(&head)) => Ok(()),
        Ok(_) => refuse(format!("already exists, and is not {kind}")),
    }
}

pub fn holds_certificates(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    text.contains("BEGIN CERTIFICATE") && !text.contains("PRIVATE KEY")
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn unwritable(path: &Path, error: std::io::Error) -> Problem {
    Problem::new(format!("can't be written: {error}")).at(path.display())
}
