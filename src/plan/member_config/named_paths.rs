//! The paths that a member's settings name besides its data and certificates: its write-ahead log, other files, and
//! sockets.

use super::MemberConfig;
use crate::etcd::settings::{names_a_file, socket_path};
use crate::model::TRIAL_FOLDER;
use crate::model::config_format::mounts::Mount;
use crate::model::path::{beneath, folder_of, name_of};

/// Other programs keep files in these folders too, so none is given to etcd's user or mounted into its container.
const SYSTEM_FOLDERS: [&str; 17] = [
    "",
    "/etc",
    "/home",
    "/media",
    "/mnt",
    "/opt",
    "/root",
    "/run",
    "/srv",
    "/tmp",
    "/usr",
    "/usr/local",
    "/var",
    "/var/lib",
    "/var/log",
    "/var/run",
    "/var/tmp",
];

pub fn is_system_folder(path: &str) -> bool {
    SYSTEM_FOLDERS.contains(&path)
}

/// Removes the trial start's scratch folder from a path, which gives the member's real data folder or `wal-dir`.
pub fn without_trial_folder(path: &str) -> String {
    path.replace(&format!("/{TRIAL_FOLDER}"), "")
}

impl MemberConfig {
    /// Its `wal-dir`, as etcd sees it.
    fn log_dir(&self) -> Option<&str> {
        self.settings.get("wal-dir")
    }

    pub fn host_log_dir(&self) -> Option<String> {
        self.log_dir().map(|folder| self.host_path(folder))
    }

    /// Whether its `wal-dir` is `folder`, or lies below it. `folder` is a path on the host.
    pub fn keeps_log_in(&self, folder: &str) -> bool {
        self.host_log_dir().is_some_and(|log| beneath(&log, folder).is_some())
    }

    /// Returns the host's path of the folder above `wal-dir`, or `None` if the log is in the data folder. etcd creates
    /// a new log in that folder, and then renames it.
    pub fn host_log_parent(&self) -> Option<String> {
        let log = self.log_dir().filter(|log| beneath(log, &self.data_dir).is_none())?;
        Some(self.host_path(folder_of(log)))
    }

    /// Moves `wal-dir` into a scratch folder, so that the log of a trial start is never mistaken for the member's.
    pub fn move_log_for_trial(&mut self) {
        let Some(log) = self.log_dir() else { return };
        let moved = match beneath(log, &self.data_dir) {
            Some(rest) => format!("{}/{TRIAL_FOLDER}{rest}", self.data_dir),
            None => format!("{}/{TRIAL_FOLDER}/{}", folder_of(log), name_of(log)),
        };
        self.settings.set("wal-dir", moved);
    }

    /// The files that its settings name, other than its config and the certificates that scaleup places.
    pub fn named_files(&self) -> Vec<&str> {
        let files = self.settings.iter().filter(|(key, path)| names_a_file(key) && !path.is_empty());
        files.chain(self.settings.token_key_files()).map(|(_, path)| path).collect()
    }

    /// The folders of its Unix sockets, as etcd sees them.
    pub fn socket_folders(&self) -> Vec<&str> {
        let others =
            self.settings.iter().filter(|(key, _)| key.starts_with("listen-")).flat_map(|(_, all)| all.split(','));
        let urls = self.client.listen_urls.iter().chain(&self.peer.listen_urls).map(String::as_str).chain(others);
        let mut folders: Vec<&str> = urls.filter_map(socket_path).map(folder_of).collect();
        folders.retain(|folder| !is_system_folder(folder) && beneath(folder, &self.data_dir).is_none());
        folders.sort_unstable();
        folders.dedup();
        folders
    }

    /// Returns the mounts that a container made from a template needs besides its data and config folders.
    pub fn extra_mounts(&self) -> Vec<Mount> {
        if !self.runtime.is_container() || self.kept_unit.is_some() {
            return Vec::new();
        }
        // Mount a file's folder where possible, so that etcd also sees the file after it is replaced.
        let with_folder =
            |path: &str| if is_system_folder(folder_of(path)) { path } else { folder_of(path) }.to_owned();
        let written =
            self.log_dir().map(with_folder).into_iter().chain(self.socket_folders().into_iter().map(Into::into));
        let written = written.chain(self.inheritance.output_folders.clone());
        let tls = self.client.tls.iter().chain(&self.peer.tls);
        let certificates = tls.flat_map(|tls| [&tls.cert_file, &tls.key_file].into_iter().chain(&tls.trusted_ca_file));
        let read = certificates.map(String::as_str).chain(self.named_files()).filter(|path| path.starts_with('/'));
        let read = read.filter(|path| beneath(path, &self.conf_dir).is_none()).map(with_folder);

        let mut mounts: Vec<Mount> = Vec::new();
        for (path, is_read_only) in written.map(|path| (path, false)).chain(read.map(|path| (path, true))) {
            let is_in = |folder: &str| beneath(&path, folder).is_some();
            if !is_in(&self.data_dir) && !mounts.iter().any(|mount| is_in(&mount.path)) {
                mounts.push(Mount { path, is_read_only });
            }
        }
        mounts
    }
}
