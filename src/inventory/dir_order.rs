//! Lists a folder's files in Ansible's order: by name, with each subfolder in its place.

use std::path::{Path, PathBuf};

use crate::input::unreadable;
use crate::problem::{Problem, Result};

/// This limit and `MAX_ENTRIES` stop a walk through a symlink that points back up the tree.
const MAX_DEPTH: usize = 16;
const MAX_ENTRIES: usize = 500_000;

/// Counts the entries of all its walks together against `MAX_ENTRIES`.
#[derive(Default)]
pub struct Walker {
    entries: usize,
}

impl Walker {
    pub fn names(&mut self, folder: &Path) -> Result<Vec<std::ffi::OsString>> {
        let entries = folder.read_dir().and_then(|entries| {
            entries.take(MAX_ENTRIES + 1).map(|entry| entry.map(|entry| entry.file_name())).collect()
        });
        let mut names: Vec<_> = entries.map_err(|error| unreadable(folder, &error))?;
        self.entries += names.len();
        if self.entries > MAX_ENTRIES {
            return Err(excess(folder, "the inventory's folders have more than 500,000 entries"));
        }
        names.sort();
        Ok(names)
    }

    /// Returns the wanted files under `path`, or `path` itself if it is not a folder. Hidden files are left out.
    pub fn files(&mut self, path: &Path, is_wanted: &mut dyn FnMut(&Path) -> bool) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        self.visit(path.to_owned(), 0, is_wanted, &mut files).map(|()| files)
    }

    fn visit(
        &mut self,
        path: PathBuf,
        depth: usize,
        is_wanted: &mut dyn FnMut(&Path) -> bool,
        files: &mut Vec<PathBuf>,
    ) -> Result<()> {
        match path.metadata() {
            Ok(found) if found.is_dir() => {}
            // Skip special files inside a folder, since reading a named pipe might never end.
            Ok(found) if !found.is_file() && depth > 0 => return Ok(()),
            _ => {
                files.push(path);
                return Ok(());
            }
        }
        if depth >= MAX_DEPTH {
            return Err(excess(&path, "folders are nested more than 16 levels deep"));
        }
        for name in self.names(&path)? {
            let entry = path.join(&name);
            if !name.as_encoded_bytes().starts_with(b".") && is_wanted(&entry) {
                self.visit(entry, depth + 1, is_wanted, files)?;
            }
        }
        Ok(())
    }
}

fn excess(folder: &Path, cause: &str) -> Problem {
    Problem::new(cause).at(folder.display()).remedy("Check that this is the right folder, with no link that loops.")
}
