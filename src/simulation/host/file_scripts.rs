//! The models of the scripts that read and write ordinary files.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::machine::{File, Machine};
use super::scripts::Output;

impl Machine {
    pub fn files_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.files
            .range(prefix.to_owned()..)
            .map(|(path, _)| path.as_str())
            .take_while(move |path| path.starts_with(prefix))
    }

    pub fn read_files(&self, paths: &[&str], out: &mut Output) {
        for (path, file) in paths.iter().filter_map(|path| self.files.get_key_value(*path)) {
            out.emit(&format!("file:{path}"), &*file.text);
            out.emit(&format!("access:{path}"), &file.access);
        }
    }

    /// Copies a file to `backup`, or notes that it was absent. The first backup is the one that stays.
    pub fn keep(&mut self, file: Option<File>, backup: String) {
        let absent = format!("{backup}.absent");
        if !self.files.contains_key(&backup) && !self.files.contains_key(&absent) {
            let (path, file) = file.map_or((absent, File::of_root("")), |file| (backup, file));
            self.files.insert(path, file);
        }
    }

    pub fn put_files(&mut self, arguments: &[&str], input: &[u8]) {
        let (backups, files) = (arguments[0], arguments[1..].as_chunks().0);
        for ([path, owner, mode], line) in files.iter().zip(str::from_utf8(input).unwrap().lines()) {
            let text = String::from_utf8(BASE64_STANDARD.decode(line).unwrap()).unwrap().into();
            let before = self.files.insert((*path).into(), File { text, access: format!("{owner} {mode}") });
            self.keep(before, format!("{backups}{path}"));
        }
    }

    pub fn restore_file(&mut self, backups: &str, path: &str) {
        if let Some(file) = self.files.get(&format!("{backups}{path}")) {
            self.files.insert(path.into(), file.clone());
        } else if self.files.contains_key(&format!("{backups}{path}.absent")) {
            self.files.remove(path);
        }
    }

    pub fn delete_files(&mut self, paths: &[&str], out: &mut Output) {
        for path in paths {
            if self.files.remove(*path).is_some() {
                out.emit("changed", "");
            }
        }
    }

    pub fn write_mark(&mut self, arguments: &[&str]) {
        match arguments {
            [path, content] => self.files.insert((*path).into(), File::of_root(&format!("{content}\n"))),
            _ => self.files.remove(arguments[0]),
        };
    }

    pub fn find_key_copies(&self, arguments: &[&str], out: &mut Output) {
        for backup in self.files_under(arguments[0]) {
            let placed = arguments[1..].iter().filter(|key| backup.ends_with(&format!("/files{key}.absent")));
            placed.for_each(|key| out.emit("placed", key));
            if backup.ends_with(".key") {
                out.emit("backed_up", backup);
            }
        }
    }

    pub fn find_certificates(&self, folder: &str, out: &mut Output) {
        let folder = format!("{folder}/");
        let stems = self.files_under(&folder).filter_map(|path| path.strip_suffix(".crt"));
        for stem in stems.filter(|stem| !stem[folder.len()..].contains('/')) {
            let [certificate, key] = ["crt", "key"].map(|extension| format!("{stem}.{extension}"));
            if self.files.contains_key(&key) {
                out.emit("certificate", &certificate);
                out.emit("key", key);
                out.emit("pem", &*self.files[&certificate].text);
            }
        }
    }

    pub fn find_missing_files(&self, arguments: &[&str], out: &mut Output) {
        for [key, setting, path] in arguments.as_chunks().0 {
            if !self.files.contains_key(*path) {
                out.emit(key, setting);
            }
        }
    }
}
