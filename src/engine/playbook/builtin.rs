//! The playbooks and templates of a run: built in, and overridable file by file.

use std::path::{Path, PathBuf};

use crate::input::{Origin, read_text};
use crate::plan::OperationKind;
use crate::problem::{Problem, Result};
use crate::wording::near_miss;

pub type BuiltIn = &'static [(&'static str, &'static str)];

macro_rules! built_in {
    ($folder:literal: $($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../../", $folder, "/", $name)))),+]
    };
}

pub const PLAYBOOKS: BuiltIn = OperationKind::PLAYBOOKS;
pub const TEMPLATES: BuiltIn = built_in!("templates": "etcd.conf.j2", "etcd.service.j2", "etcd-container.service.j2", "etcd-pod.yaml.j2", "etcd-drop-in.conf.j2", "etcd-guard.yaml.j2");

#[derive(Clone)]
pub struct FileSource {
    built_in: BuiltIn,
    overrides: Option<PathBuf>,
}

impl FileSource {
    pub fn new(built_in: BuiltIn, overrides: Option<&Path>) -> Result<Self> {
        if let Some(folder) = overrides.filter(|folder| !folder.is_dir()) {
            return Err(Problem::new("is not a folder")
                .at(folder.display())
                .remedy("`scaleup init DIR` writes playbooks/ and templates/ to start from."));
        }
        Ok(Self { built_in, overrides: overrides.map(Path::to_owned) })
    }

    pub fn read(&self, name: &str) -> Result<(String, Origin)> {
        if let Some(path) =
            self.overrides.as_ref().map(|folder| folder.join(name)).filter(|path| path.symlink_metadata().is_ok())
        {
            return Ok((read_text(&path)?, Origin::new(&path.display().to_string())));
        }
        let found = self.built_in.iter().find(|(known, _)| *known == name);
        let (_, text) = found.ok_or_else(|| {
            Problem::new(format!("there is no file named {name}"))
                .remedy("Put it in the folder given to --playbooks or --templates.")
        })?;
        Ok(((*text).to_owned(), Origin::new(&format!("built-in {name}"))))
    }

    /// Returns a warning for each file that seems meant as an override, but whose name matches no built-in file.
    pub fn misnamed(&self) -> Vec<Problem> {
        let entries = self.overrides.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let warning = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let known = || self.built_in.iter().map(|(known, _)| *known);
            let guess =
                near_miss(&name, known()).or_else(|| known().find(|known| known.strip_suffix(".j2") == Some(&name)))?;
            let is_taken = entry.path().with_file_name(guess).exists();
            (!is_taken).then(|| {
                Problem::new(format!("does not override any built-in file; did you mean {guess}?"))
                    .at(entry.path().display())
            })
        };
        entries.filter_map(warning).collect()
    }
}
