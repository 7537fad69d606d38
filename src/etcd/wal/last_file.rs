//! Tells from the length of a log's last file whether the log has lost its end.

use super::{Damage, Reader};

/// etcd makes each file this long before it writes to it, and begins the next one as soon as it is full.
const FILE_BYTES: u64 = 64_000_000;

/// The log's last file, measured after it was read. A starting etcd shortens the file for a moment, so
/// one measurement is not enough.
pub struct LastFile {
    pub bytes: u64,
    /// The file's length before etcd last repaired it, if it has. A repair cuts off a broken record and all the zeros.
    pub bytes_before_repair: Option<u64>,
    /// Whether a running etcd wrote to the file while it was read.
    pub has_grown: bool,
}

impl LastFile {
    pub fn lost_end(&self, reader: &Reader) -> Option<Damage> {
        let (file, offset) = reader.end();
        if !reader.ends_without_zeros() {
            return None;
        }
        if self.bytes >= FILE_BYTES {
            let is_full = offset >= FILE_BYTES && !self.has_grown;
            return is_full.then(|| Damage::NoNextFile { file: file.to_owned() });
        }
        // A repair explains a short file only if the file had its full length before. etcd repairs a truncated file
        // too, and what that lost is restored only once a leader has appended entries.
        let is_explained = |before: u64| before >= FILE_BYTES || reader.end_of_entries() > before;
        let is_truncated = !self.bytes_before_repair.is_some_and(is_explained);
        is_truncated.then(|| Damage::Truncated { file: file.to_owned(), offset })
    }
}
