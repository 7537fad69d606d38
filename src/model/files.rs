//! Files on a host: their contents and permissions, and the files that an installer leaves beside etcd.

use crate::model::config_format::text::encode;
use crate::pki::Certificate;

#[derive(Clone, Debug, Default)]
pub struct InstallerFiles {
    /// Each certificate, with its path and the path of its key. No key is read.
    pub certificates: Vec<(Certificate, [String; 2])>,
    /// The path, text and mode of each helper for etcdctl.
    pub helpers: Vec<(String, String, u32)>,
    /// The `*-file` settings whose file is missing, other than those for the certificates that scaleup places.
    pub missing_files: Vec<String>,
    /// Like `missing_files`, for the settings that the inventory asks for.
    pub missing_requested_files: Vec<String>,
    /// True if etcd could not replace its `wal-dir`, because that is a mount point or a link, or is in a folder that
    /// etcd may not write to.
    pub has_fixed_log_folder: bool,
    /// The target of `member/wal` if that is a link, as it is when the log was moved to its own disk by hand.
    pub linked_log: Option<String>,
    /// Any other folder of the member's data that is a mount point or a link. A new member's data would not go to that
    /// disk.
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

/// A file's content, owner and mode. It is not `Debug`, as the content may be a key.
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
