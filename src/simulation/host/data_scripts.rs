//! The models of the scripts that read, move and replace a member's data.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::machine::{Machine, PROGRAM};
use super::scripts::{Output, ScriptResult};
use crate::simulation::etcd::process::initial_data;
use crate::simulation::etcd::state::{Command, Entry, MemberData, State};
use crate::simulation::etcd::{database_file, wal_file};
use crate::simulation::world::World;

/// Returns the data folder that a path is in.
fn data_dir_of(path: &str) -> &str {
    path.split_once("/member").map_or(path, |(folder, _)| folder)
}

impl Machine {
    fn stored_state(&self, folder: &str) -> State {
        match &self.process {
            Some(process) if process.data_dir == folder => process.state.clone(),
            _ => self.data[folder].committed_state(),
        }
    }

    /// Moving or editing the data under a running etcd would damage it, so that is never right.
    fn require_stopped(&self, folder: &str) {
        assert!(!self.runs_from(folder), "{folder} was changed on {} while etcd ran from it", self.name);
    }

    pub fn inspect(&self, arguments: &[&str], out: &mut Output) {
        let version = self.read(PROGRAM).unwrap_or_default();
        out.emit("package", &*version);
        for (question, value) in arguments.iter().filter_map(|argument| argument.split_once('=')) {
            let key = format!("{question}:{value}");
            match question {
                "space" => out.emit(&key, "10000000 4096"),
                "program" if value == PROGRAM => out.emit(&key, &*version),
                "route" => out.emit(&key, self.address.to_string()),
                _ => {}
            }
            if question == "route" && self.addresses().any(|own| value == own.to_string()) {
                out.emit(&format!("own:{value}"), "");
            }
        }
        for (folder, data) in &self.data {
            let is_usual = folder.strip_prefix("/var/lib/etcd").is_some_and(|rest| rest.matches('/').count() <= 1);
            if is_usual || arguments.contains(&format!("data={folder}").as_str()) {
                self.describe_data(folder, data, out);
            }
        }
    }

    fn describe_data(&self, folder: &str, data: &MemberData, out: &mut Output) {
        let mut log = GzEncoder::new(Vec::new(), Compression::none());
        log.write_all(&wal_file::write(data)).unwrap();
        out.emit("data", folder);
        out.emit("kibibytes", "64000");
        out.emit("db_kibibytes", "1024");
        out.emit("whole_history", "");
        out.emit("log", BASE64_STANDARD.encode(log.finish().unwrap()));
        if self.stored_state(folder).keys.writes.is_empty() {
            out.emit("blank_database", "");
        }
    }

    pub fn check_storage(&self, log_folder: &str, out: &mut Output) {
        if self.data.contains_key(data_dir_of(log_folder)) {
            out.emit("has_log", "");
        }
    }

    pub fn list_data(&self, snap_folder: &str, out: &mut Output) {
        let folder = data_dir_of(snap_folder);
        if let Some(data) = self.data.get(folder) {
            out.emit("log", format!("{folder}/member/wal/{}", wal_file::FILE_NAME));
            out.emit("log_stamp", data.log.len().to_string());
            out.emit("database", data.log.len().to_string());
        }
    }

    pub fn read_log_tail(&self, file: &str, out: &mut Output) {
        if let Some(data) = self.data.get(data_dir_of(file)) {
            out.emit("bytes", wal_file::FILE_BYTES.to_string());
            out.emit("stamp", data.log.len().to_string());
        }
    }

    pub fn download(&self, file: &str) -> ScriptResult {
        let folder = data_dir_of(file);
        let data = self.data.get(folder).ok_or(format!("{file}: No such file or directory"))?;
        if file.ends_with(".wal") {
            return Ok(wal_file::write(data));
        }
        Ok(database_file::write(&self.stored_state(folder), data.has_wrong_value))
    }

    pub fn copy_data(&mut self, store: &str, backup: &str) {
        let copy = self.data[data_dir_of(store)].clone();
        self.data.insert(backup.into(), copy);
    }

    pub fn append_to_log(&mut self, arguments: &[&str]) {
        let ([file, offset, records, backup, _, _, new_id], stores) = arguments.split_first_chunk().unwrap();
        self.require_stopped(data_dir_of(file));
        stores.iter().for_each(|store| self.copy_data(store, backup));
        let data = self.data.get_mut(data_dir_of(file)).unwrap();
        wal_file::append(data, offset.parse().unwrap(), &BASE64_STANDARD.decode(records).unwrap());
        if !new_id.is_empty() {
            wal_file::replace_cluster_id(data, &BASE64_STANDARD.decode(new_id).unwrap());
        }
    }

    pub fn set_aside(&mut self, arguments: &[&str], out: &mut Output) {
        self.require_stopped(arguments[0]);
        if let Some(data) = self.data.remove(arguments[0]) {
            self.data.insert(arguments[1].into(), data);
            out.emit("data", arguments[1]);
        }
    }

    pub fn remove_scratch(&mut self, folder: &str) {
        self.require_stopped(folder);
        self.data.retain(|path, _| !path.starts_with(folder));
        self.snapshot_files.retain(|path, _| !path.starts_with(folder));
    }

    pub fn install_restored(&mut self, arguments: &[&str]) -> Result<(), String> {
        let [folder, data_dir] = [arguments[0], arguments[1]];
        if self.data.contains_key(data_dir) {
            return Err(format!("{data_dir}/member is in the way"));
        }
        let data = self.data.remove(&format!("{folder}/data")).ok_or("nothing has been unpacked")?;
        self.data.insert(data_dir.into(), data);
        Ok(())
    }
}

impl World {
    pub fn save_snapshot(&mut self, host: usize, path: &str, snapshot: &[u8]) -> Result<(), String> {
        let checksum = crc32c::crc32c(snapshot);
        if !self.snapshots.contains_key(&checksum) {
            return Err("the snapshot's checksum is wrong".into());
        }
        self.machines[host].snapshot_files.insert(path.into(), checksum);
        Ok(())
    }

    pub fn unpack_snapshot(&mut self, host: usize, arguments: &[&str], out: &mut Output) -> Result<(), String> {
        let flag = |name: &str| arguments.iter().find_map(|argument| argument.strip_prefix(name)).unwrap();
        let token = self.number_of_token(flag("--initial-cluster-token="));
        let (machine, folder, bump) = (&mut self.machines[host], arguments[0], arguments[5].parse::<i64>().unwrap());
        let checksum = machine.snapshot_files.remove(&format!("{folder}/snapshot.db")).ok_or("there is no snapshot")?;
        let State { mut keys, auth, .. } = self.snapshots[&checksum].clone();
        keys.revision += bump;
        keys.compacted = keys.revision;
        let mut data = initial_data(flag("--name="), flag("--initial-cluster="), &token);
        data.log.push(Entry { term: 1, command: Command::Restore(keys, auth) });
        data.committed = data.log.len();
        machine.data.insert(format!("{folder}/data"), data);
        out.emit("bumped", "");
        Ok(())
    }
}
