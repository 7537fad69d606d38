//! Ansible's inventory formats. Knows nothing of etcd.

mod ancestry;
mod extra_vars;
mod ini;
mod listing;
mod model;
mod pattern;
#[cfg(test)]
mod properties;
mod scope;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use model::Inventory;
pub use scope::HostScope;

use crate::input::{self, Mistakes, Origin};
use crate::problem::Problem;

/// Reads the files in order; later ones win. Reports every mistake it can find.
pub fn load(paths: &[PathBuf], extra_vars: &[String]) -> Result<Arc<Inventory>, Vec<Problem>> {
    let mut inventory = Inventory::default();
    let mut mistakes = Mistakes::default();
    if paths.is_empty() {
        mistakes.note(
            Problem::new("no inventory was given")
                .remedy("Pass --inventory FILE. `scaleup init DIR` writes an example."),
        );
    }
    for path in paths {
        match input::read_text(path) {
            Ok(text) => read(&mut inventory, path, &text, &mut mistakes),
            Err(problem) => mistakes.note(problem),
        }
        note_folder(&mut inventory, path);
    }
    for argument in extra_vars {
        match extra_vars::parse(argument) {
            Ok(variables) => inventory.extra_vars.extend(variables),
            Err(problem) => mistakes.note(problem),
        }
    }
    finish(inventory, mistakes)
}

fn finish(mut inventory: Inventory, mut mistakes: Mistakes) -> Result<Arc<Inventory>, Vec<Problem>> {
    if !mistakes.has_stopped() {
        inventory.ancestry = inventory.trace_ancestry().map_err(|problem| mistakes.note(problem)).unwrap_or_default();
    }
    mistakes.finish(Arc::new(inventory))
}

fn read(inventory: &mut Inventory, path: &Path, text: &str, mistakes: &mut Mistakes) {
    let origin = Origin::new(&path.display().to_string());
    if text.starts_with("$ANSIBLE_VAULT") || text.starts_with("#!") && is_executable(path) {
        let problem = Problem::new("encrypted and executable inventories are not supported");
        let remedy = "Save the output of `ansible-inventory --list --yaml`, and pass that file.";
        return mistakes.note(problem.at(origin).remedy(remedy));
    }
    let read = if is_yaml(path, text) { yaml::read } else { ini::read };
    read(inventory, text, &origin, mistakes);
}

fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0)
}

fn is_yaml(path: &Path, text: &str) -> bool {
    if path.extension().is_some_and(|extension| ["yml", "yaml", "json"].iter().any(|known| extension == *known)) {
        return true;
    }
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    first.is_some_and(|line| {
        line.starts_with("---")
            || line.starts_with('{')
            || line.split_whitespace().next().is_some_and(|word| word.ends_with(':'))
    })
}

fn note_folder(inventory: &mut Inventory, path: &Path) {
    let Some(folder) = std::path::absolute(path).ok().and_then(|path| path.parent().map(Path::to_owned)) else {
        return;
    };
    for unread in ["group_vars", "host_vars"].map(|name| folder.join(name)) {
        if unread.is_dir() {
            let warning = Problem::new("this folder is not read").at(unread.display());
            inventory.warnings.push(warning.remedy("Put what scaleup needs in the inventory, or pass -e @FILE."));
        }
    }
    inventory.folder.get_or_insert(folder);
}

#[cfg(test)]
pub fn from_text(text: &str) -> Result<Arc<Inventory>, Vec<Problem>> {
    let (mut inventory, mut mistakes) = (Inventory::default(), Mistakes::default());
    read(&mut inventory, Path::new("hosts"), text, &mut mistakes);
    finish(inventory, mistakes)
}
