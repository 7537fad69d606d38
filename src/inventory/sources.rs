//! Works out what each `-i` is: a list of hosts, a folder, a program, or a file in one of the formats.

use std::path::{Path, PathBuf};

use super::ansible_cfg::Config;
use super::dir_order::Walker;
use super::file::Document;
use super::model::{DerivedGroup, Inventory, UNGROUPED, Variables};
use super::subprocess::is_program;
use super::{dynamic, file, ini, yaml};
use crate::input;
use crate::input::{Mistakes, Origin};
use crate::problem::{Problem, Result};

const VARS_FOLDERS: [&str; 2] = ["group_vars", "host_vars"];

pub struct Loader<'a> {
    pub inventory: Inventory,
    pub mistakes: Mistakes,
    pub walker: Walker,
    pub config: &'a Config,
}

impl Loader<'_> {
    /// Reads every source in order, so later ones win. The `group_vars` and `host_vars` beside any source apply to the
    /// hosts of all sources.
    pub fn read_all(&mut self, sources: &[PathBuf], derived_groups: &[DerivedGroup]) {
        let mut folders: Vec<PathBuf> = Vec::new();
        for source in sources {
            let path = source.to_str().map_or_else(|| source.clone(), input::with_home);
            if let Some(list) = source.to_str().filter(|text| text.contains(',') && !path.exists()) {
                self.attempt(|loader| loader.read_list(list));
                continue;
            }
            self.attempt(|loader| loader.read_path(&path));
            let folder = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
            folders.retain(|earlier| !is_same_folder(earlier, folder));
            folders.push(folder.to_owned());
        }
        derived_groups.iter().for_each(|group| self.inventory.derive_group(group));
        folders.iter().for_each(|folder| self.attempt(|loader| loader.read_vars_folder(folder)));
        if !folders.iter().any(|folder| is_same_folder(folder, Path::new(""))) {
            for unread in VARS_FOLDERS.into_iter().filter(|name| Path::new(name).is_dir()) {
                let warning =
                    Problem::new("this folder is not read, because it is not next to the inventory").at(unread);
                self.inventory.warnings.push(warning.remedy("If scaleup needs a file in it, pass -e @FILE."));
            }
        }
    }

    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) {
        if self.mistakes.has_stopped() {
            return;
        }
        match step(self) {
            Err(problem) if self.inventory.check_size().is_err() => self.mistakes.stop(problem),
            Err(problem) => self.mistakes.note(problem),
            Ok(()) => {}
        }
    }

    fn read_list(&mut self, list: &str) -> Result<()> {
        let origin = Origin::new("--inventory");
        self.inventory.current_file = None;
        let mut hosts = list.split(',').map(str::trim).filter(|host| !host.is_empty());
        hosts.try_for_each(|host| self.inventory.add_hosts(UNGROUPED, host, Variables::new(), &origin)).map_err(
            |problem| Problem {
                remedy: Some("Give a file that exists, or a comma-separated list of hosts.".into()),
                ..problem.at(origin)
            },
        )
    }

    fn read_path(&mut self, path: &Path) -> Result<()> {
        let (endings, patterns) = (self.config.ignored_endings(), self.config.ignored_patterns()?);
        let files = self.walker.files(path, &mut |entry| {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            !endings.iter().any(|ending| name.ends_with(ending))
                && !VARS_FOLDERS.contains(&&*name)
                && name != "vars_plugins"
                && !patterns.iter().any(|pattern| pattern.is_match(&name))
        })?;
        files.iter().for_each(|file| self.attempt(|loader| loader.read_file(file)));
        Ok(())
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        self.inventory.current_file = std::path::absolute(path).ok().map(Into::into);
        if is_program(path) {
            return dynamic::read(&mut self.inventory, path).map_err(|problem| problem.at(path.display()));
        }
        let document = Document::read(path)?.decrypted(&self.inventory.vault)?;
        if !document.origin.is_secret {
            return read_document(&mut self.inventory, &document, &mut self.mistakes);
        }
        let mut mistakes = Mistakes::default();
        read_document(&mut self.inventory, &document, &mut mistakes)?;
        let problems = mistakes.finish(()).err().unwrap_or_default();
        problems.into_iter().for_each(|problem| self.mistakes.note(file::unquoted(problem)));
        self.inventory.check_size()
    }
}

pub fn read_document(inventory: &mut Inventory, document: &Document, mistakes: &mut Mistakes) -> Result<()> {
    let Document { text, origin } = document;
    let extension = Path::new(&*origin.source).extension().and_then(|extension| extension.to_str());
    if text.starts_with("#!/") {
        let problem = Problem::new("starts like a program, but is not executable").at(origin);
        return Err(problem.remedy("Run `chmod +x` on it, or remove its first line."));
    }
    if extension == Some("toml") {
        return Err(Problem::new("TOML inventories are not supported").at(origin).remedy(yaml::EXPORT));
    }
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    let is_yaml = first.is_some_and(|line| {
        matches!(extension, Some("yml" | "yaml" | "json")) && !line.starts_with('[')
            || ["---", "{", "%YAML"].iter().any(|start| line.starts_with(start))
            || line.split_whitespace().next().is_some_and(|word| word.ends_with(':') && !word.ends_with("::"))
    });
    let read = if is_yaml { yaml::read } else { ini::read };
    read(inventory, text, origin, mistakes);
    Ok(())
}

fn is_same_folder(one: &Path, other: &Path) -> bool {
    Path::new(".").join(one).canonicalize().ok() == Path::new(".").join(other).canonicalize().ok()
}
