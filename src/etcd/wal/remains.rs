//! Looks for records past the point where a log can no longer be read. A crash leaves none there, but a
//! damaged disk does.

use prost::Message;

use super::format;
use super::format::{Entry, Frame, Record, State};

/// Records are padded to a multiple of this many bytes, so each begins at such a multiple.
const ALIGNMENT: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Remains {
    pub has_records: bool,
    /// This index and `committed_index` come only from records whose checksum follows from the record before.
    pub last_index: u64,
    pub committed_index: u64,
}

impl Remains {
    /// `offset` is where the first record that can't be read begins.
    pub fn in_file(bytes: &[u8], offset: u64) -> Self {
        let (mut remains, mut checksum) = (Self::default(), None);
        let mut at = usize::try_from(offset).unwrap_or(usize::MAX).saturating_add(ALIGNMENT);
        while let Some(rest) = bytes.get(at..).filter(|rest| !rest.is_empty()) {
            let Some((record, size)) = record_at(rest) else {
                (at, checksum) = (at + ALIGNMENT, None);
                continue;
            };
            remains.has_records = true;
            if checksum.is_some_and(|earlier| crc32c::crc32c_append(earlier, &record.data) == record.checksum) {
                remains.take_in(&record);
            }
            (at, checksum) = (at + size, Some(record.checksum));
        }
        remains
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            has_records: self.has_records || other.has_records,
            last_index: self.last_index.max(other.last_index),
            committed_index: self.committed_index.max(other.committed_index),
        }
    }

    fn take_in(&mut self, record: &Record) {
        if record.kind == format::ENTRY_RECORD
            && let Ok(entry) = Entry::decode(&record.data[..])
        {
            self.last_index = self.last_index.max(entry.index);
        } else if record.kind == format::STATE_RECORD
            && let Ok(state) = State::decode(&record.data[..])
        {
            self.committed_index = self.committed_index.max(state.committed);
        }
    }
}

fn record_at(bytes: &[u8]) -> Option<(Record, usize)> {
    // Every record begins with the tag of its kind, the kind, and the tag of its checksum.
    let Frame::Whole(encoded @ [0x08, 1..=5, 0x10, ..], size) = format::first_frame(bytes) else { return None };
    Record::decode(encoded).ok().filter(|_| size.is_multiple_of(ALIGNMENT)).map(|record| (record, size))
}
