//! Files on a host, with their content.

use serde::{Deserialize, Serialize};

use crate::model::config_format::text::encode;
use crate::pki::Certificate;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InstallerFiles {
    /// Each with its path and its key's. No key is read.
    pub certificates: Vec<(Certificate, [String; 2])>,
    /// Each with its path and mode.
    pub helpers: Vec<(String, String, u32)>,
    /// The `*-file` settings that name no file, other than those of the certificates that scaleup places.
    pub missing_files: Vec<String>,
    /// The same, of those that the inventory gives.
    #[serde(rename = "missing_wished_files")]
    pub missing_requested_files: Vec<String>,
    /// etcd could not replace its `wal-dir`: that is a mount point or a link, or in a folder that etcd may not write to.
    pub has_fixed_log_folder: bool,
    /// Where `member/wal` leads, if that is a link, as it is when a log was moved to a disk of its own by hand.
    pub linked_log: Option<String>,
    /// Any other folder of its data that is a mount point or a link. A new member's data would not go to that disk.
    pub data_on_other_disk: Option<String>,
}

impl InstallerFiles {
    pub fn helper_files(&self, adapt: impl Fn(&str) -> String) -> impl Iterator<Item = File> {
        self.helpers.iter().map(move |(path, text, mode)| File {
            path: path.clone(),
            stored: StoredFile { content: encode(&adapt(text)), owner: "root".into(), mode: *mode },
        })
    }
}

/// Not `Debug`, as the content may be a key.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct StoredFile {
    pub content: Vec<u8>,
    pub owner: String,
    pub mode: u32,
}

#[derive(Clone)]
pub struct File {
    pub path: String,
    pub stored: StoredFile,
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.path)
    }
}
