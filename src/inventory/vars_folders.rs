//! `group_vars/` and `host_vars/`.

use std::collections::BTreeMap;
use std::path::Path;

use super::file::Document;
use super::model::{Variables, VarsFile, VarsFolder, size_of};
use super::sources::Loader;
use crate::problem::{Problem, Result};

/// The endings that a variable file may have. For each host or group, only the first that exists is read.
const ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

impl Loader<'_> {
    /// Reads `group_vars/` and `host_vars/` in `folder`, for the hosts and groups that the inventory has.
    pub(super) fn read_vars_folder(&mut self, folder: &Path) -> Result<()> {
        let groups = self.read_vars(&folder.join("group_vars"), |loader, name| loader.inventory.has_group(name))?;
        let hosts = self.read_vars(&folder.join("host_vars"), |loader, name| loader.inventory.has_host(name))?;
        if !groups.is_empty() || !hosts.is_empty() {
            self.inventory.vars_folders.push(VarsFolder { groups, hosts });
        }
        Ok(())
    }

    fn read_vars(&mut self, folder: &Path, exists: fn(&Self, &str) -> bool) -> Result<BTreeMap<String, VarsFile>> {
        let entries = if folder.is_dir() { self.walker.names(folder)? } else { Vec::new() };
        let mut found = BTreeMap::new();
        for ending in ENDINGS {
            for entry in entries.iter().filter_map(|entry| entry.to_str()) {
                let Some(name) = entry.strip_suffix(ending).filter(|name| exists(self, name)) else { continue };
                let path = folder.join(entry);
                if found.contains_key(name) {
                    let warning = Problem::new(format!(
                        "is not read, because another file or folder here also has the variables for {name}"
                    ));
                    self.inventory.warnings.push(warning.at(path.display()).remedy("Merge the two."));
                } else {
                    found.insert(name.to_owned(), self.read_vars_of_one(&path)?);
                }
            }
        }
        Ok(found)
    }

    fn read_vars_of_one(&mut self, path: &Path) -> Result<VarsFile> {
        let mut all = VarsFile::default();
        for file in self.walker.files(path, &mut holds_variables)? {
            let variables =
                Document::read(&file).and_then(|document| match document.decrypted(&self.inventory.vault) {
                    Ok(document) => document.variables(),
                    Err(problem) => {
                        all.sealed.get_or_insert(problem);
                        Ok(Variables::new())
                    }
                });
            let variables = variables.map_err(|problem| self.mistakes.note(problem)).unwrap_or_default();
            self.inventory.grow(size_of(&variables)).map_err(|problem| problem.at(file.display()))?;
            all.variables.extend(variables);
        }
        Ok(all)
    }
}

fn holds_variables(path: &Path) -> bool {
    match path.extension() {
        None => !path.as_os_str().as_encoded_bytes().ends_with(b"~"),
        Some(extension) => ["yml", "yaml", "json"].iter().any(|known| extension == *known) && !path.is_dir(),
    }
}
