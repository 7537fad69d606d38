//! Writes a new bbolt file from sorted entries, one page after another. All numbers are little-endian.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use super::pages::{BRANCH, FORMAT_VERSION, FREE_LIST, HEADER_BYTES, LEAF, MAGIC, META, fnv_1a};
use super::tree::{BUCKET_FLAG, ELEMENT_BYTES, Entry};
use super::{Fault, io_fault};

const PAGE_BYTES: usize = 4096;
/// The two meta pages come first. The list of free pages is empty, but etcd before 3.4 needs one.
const FREE_LIST_PAGE: u64 = 2;

pub struct Writer {
    file: BufWriter<File>,
    next_page: u64,
    buckets: Vec<Entry>,
}

/// A page, as the branch above it refers to it.
struct Child {
    first_key: Vec<u8>,
    page: u64,
}

fn header(page: u64, kind: u16, count: usize, overflow: usize) -> Vec<u8> {
    [&page.to_le_bytes()[..], &kind.to_le_bytes(), &(count as u16).to_le_bytes(), &(overflow as u32).to_le_bytes()]
        .concat()
}

impl Writer {
    pub fn new(mut empty: File) -> Result<Self, Fault> {
        empty.seek(SeekFrom::Start(FREE_LIST_PAGE * PAGE_BYTES as u64)).map_err(io_fault)?;
        let file = BufWriter::with_capacity(1 << 20, empty);
        let mut writer = Self { file, next_page: FREE_LIST_PAGE, buckets: Vec::new() };
        writer.write_page(FREE_LIST, 0, &[])?;
        Ok(writer)
    }

    /// Adds a bucket. The buckets, and the entries of each, must come in the order of their keys.
    pub fn add_bucket(
        &mut self,
        name: &[u8],
        entries: impl Iterator<Item = Result<Entry, Fault>>,
    ) -> Result<(), Fault> {
        let root = self.write_tree(0, entries)?;
        // The root page is followed by the bucket's sequence number, which etcd doesn't use.
        self.buckets.push(Entry { key: name.to_vec(), value: [root.to_le_bytes(), [0; 8]].concat() });
        Ok(())
    }

    pub fn finish(mut self) -> Result<File, Fault> {
        let buckets = std::mem::take(&mut self.buckets);
        let root = self.write_tree(BUCKET_FLAG, buckets.into_iter().map(Ok))?;
        let file = self.file.into_inner().map_err(|error| io_fault(error.into_error()))?;
        for page in [0, 1] {
            let transaction = page;
            let mut meta = [MAGIC, FORMAT_VERSION, PAGE_BYTES as u32, 0].map(u32::to_le_bytes).concat();
            meta.extend([root, 0, FREE_LIST_PAGE, self.next_page, transaction].map(u64::to_le_bytes).concat());
            meta.extend(fnv_1a(&meta).to_le_bytes());
            file.write_all_at(&[header(page, META, 0, 0), meta].concat(), page * PAGE_BYTES as u64)
                .map_err(io_fault)?;
        }
        Ok(file)
    }

    /// Writes the leaves, and then the branches above them. Returns the root page.
    fn write_tree(&mut self, flags: u32, entries: impl Iterator<Item = Result<Entry, Fault>>) -> Result<u64, Fault> {
        let (mut level, mut leaf, mut leaf_bytes) = (Vec::new(), Vec::new(), HEADER_BYTES);
        for entry in entries {
            let entry = entry?;
            let entry_bytes = ELEMENT_BYTES + entry.key.len() + entry.value.len();
            // Like bbolt, let a leaf overflow into more pages rather than hold only one entry.
            if leaf.len() >= 2 && leaf_bytes + entry_bytes > leaf_bytes.next_multiple_of(PAGE_BYTES) {
                level.push(self.write_leaf(flags, &std::mem::take(&mut leaf))?);
                leaf_bytes = HEADER_BYTES;
            }
            leaf_bytes += entry_bytes;
            leaf.push(entry);
        }
        level.push(self.write_leaf(flags, &leaf)?);
        loop {
            if let [root] = &level[..] {
                return Ok(root.page);
            }
            // The children are spread evenly, since bbolt panics on a branch that has only one.
            let longest_key = level.iter().map(|child| child.first_key.len()).max().unwrap_or_default();
            let branches = level.len().div_ceil(((PAGE_BYTES - HEADER_BYTES) / (ELEMENT_BYTES + longest_key)).max(4));
            let bound = |branch: usize| branch * level.len() / branches;
            let above = (0..branches).map(|branch| self.write_branch(&level[bound(branch)..bound(branch + 1)]));
            level = above.collect::<Result<_, _>>()?;
        }
    }

    /// The elements come first, and then the keys and values. Each element has its key's offset from itself.
    fn write_leaf(&mut self, flags: u32, entries: &[Entry]) -> Result<Child, Fault> {
        let (mut body, mut offset) = (Vec::with_capacity(PAGE_BYTES), entries.len() * ELEMENT_BYTES);
        for Entry { key, value } in entries {
            for field in [flags, (offset - body.len()) as u32, key.len() as u32, value.len() as u32] {
                body.extend_from_slice(&field.to_le_bytes());
            }
            offset += key.len() + value.len();
        }
        for Entry { key, value } in entries {
            body.extend_from_slice(key);
            body.extend_from_slice(value);
        }
        let first_key = entries.first().map(|entry| entry.key.clone()).unwrap_or_default();
        Ok(Child { first_key, page: self.write_page(LEAF, entries.len(), &body)? })
    }

    fn write_branch(&mut self, children: &[Child]) -> Result<Child, Fault> {
        let (mut body, mut offset) = (Vec::new(), children.len() * ELEMENT_BYTES);
        for Child { first_key, page } in children {
            let element = [(offset - body.len()) as u32, first_key.len() as u32].map(u32::to_le_bytes).concat();
            body.extend(element.into_iter().chain(page.to_le_bytes()));
            offset += first_key.len();
        }
        children.iter().for_each(|child| body.extend_from_slice(&child.first_key));
        let first_key = children.first().map(|child| child.first_key.clone()).unwrap_or_default();
        Ok(Child { first_key, page: self.write_page(BRANCH, children.len(), &body)? })
    }

    fn write_page(&mut self, kind: u16, count: usize, body: &[u8]) -> Result<u64, Fault> {
        let (page, span) = (self.next_page, (HEADER_BYTES + body.len()).div_ceil(PAGE_BYTES));
        let padding = &[0; PAGE_BYTES][..span * PAGE_BYTES - HEADER_BYTES - body.len()];
        for part in [&header(page, kind, count, span - 1)[..], body, padding] {
            self.file.write_all(part).map_err(io_fault)?;
        }
        self.next_page += span as u64;
        Ok(page)
    }
}
