//! `init`: writes an example inventory, and copies of the built-in playbooks and templates to edit.

use std::path::{Path, PathBuf};

use super::atomic_file::unwritable;
use super::{Exit, Stop, dry_exit};
use crate::cli::Options;
use crate::engine::playbook::builtin::{PLAYBOOKS, TEMPLATES};
use crate::problem::Problem;
use crate::report::Report;
use crate::wording::shell_word;

const EXAMPLE_INVENTORY: &str = include_str!("../../inventories/grow-to-three.ini");

pub(super) fn run(folder: &Path, options: &Options, report: &Report) -> Result<Exit, Stop> {
    let shelves = [("playbooks", PLAYBOOKS), ("templates", TEMPLATES)];
    let built_in = shelves.iter().flat_map(|(file_source, files)| {
        files.iter().map(move |(name, text)| (folder.join(file_source).join(name), *text))
    });
    // An existing file may have been edited, so it is never overwritten.
    let (present, missing): (Vec<(PathBuf, &str)>, Vec<_>) = [(folder.join("hosts"), EXAMPLE_INVENTORY)]
        .into_iter()
        .chain(built_in)
        .partition(|(path, _)| path.symlink_metadata().is_ok());
    let edited = present.iter().filter(|(path, text)| std::fs::read(path).ok().as_deref() != Some(text.as_bytes()));
    report.warnings(
        &edited
            .map(|(path, _)| Problem::new("already exists, and was not overwritten").at(path.display()))
            .collect::<Vec<_>>(),
    );

    for (path, text) in missing.iter().filter(|_| !options.dry_run) {
        std::fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| std::fs::write(path, text))
            .map_err(|error| Stop::mistaken(unwritable(path, error).remedy("Choose another folder.")))?;
    }
    let [hosts, playbooks, templates] = ["hosts", "playbooks", "templates"]
        .map(|name| shell_word(&folder.join(name).to_string_lossy()).unwrap_or_default());
    let next = format!("scaleup -i {hosts} --playbooks {playbooks} --templates {templates} --dry-run");
    let paths: Vec<PathBuf> = missing.into_iter().map(|(path, _)| path).collect();
    report.files(&paths, options.dry_run, (!options.dry_run).then_some(&next));
    Ok(dry_exit(options, !paths.is_empty()))
}
