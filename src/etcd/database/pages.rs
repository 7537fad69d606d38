//! The pages of a bbolt file, and the two meta pages that say where its data begins. All numbers are little-endian.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::{Fault, damaged, io_fault};

pub const HEADER_BYTES: usize = 16;
pub const BRANCH: u16 = 0x01;
pub const LEAF: u16 = 0x02;
pub const META: u16 = 0x04;
pub const FREE_LIST: u16 = 0x10;

pub const MAGIC: u32 = 0xED0C_DAED;
pub const FORMAT_VERSION: u32 = 2;
/// bbolt uses the page size of the machine that made the file.
const PAGE_SIZES: [u64; 5] = [4096, 8192, 16384, 32768, 65536];
const CHUNK_BYTES: usize = 256 << 10;
const META_BYTES: usize = 64;
/// From etcd 3.4 the list of free pages is not stored.
const NO_FREE_LIST: u64 = u64::MAX;
/// A leaf page grows to hold a few values. This limit is far above the largest request that etcd accepts.
const LARGEST_LEAF_BYTES: u64 = 256 << 20;
/// A branch holds only keys, which are short in all of etcd's buckets.
const LARGEST_BRANCH_BYTES: u64 = 1 << 20;

pub fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_le_bytes)
}

pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

pub fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

#[derive(Clone, Copy)]
struct Meta {
    page_bytes: u64,
    root: u64,
    free_list: u64,
    page_count: u64,
    transaction: u64,
}

impl Meta {
    fn parse(page: &[u8]) -> Option<Self> {
        let meta = page.get(HEADER_BYTES..HEADER_BYTES + META_BYTES)?;
        let is_whole =
            u32_at(meta, 0)? == MAGIC && u32_at(meta, 4)? == FORMAT_VERSION && u64_at(meta, 56)? == fnv_1a(&meta[..56]);
        let page_bytes = u32_at(meta, 8)?.into();
        if !is_whole || !PAGE_SIZES.contains(&page_bytes) {
            return None;
        }
        Some(Self {
            page_bytes,
            root: u64_at(meta, 16)?,
            free_list: u64_at(meta, 32)?,
            page_count: u64_at(meta, 40)?,
            transaction: u64_at(meta, 48)?,
        })
    }

    /// bbolt writes its two meta pages in turn, and uses the newest one that is intact.
    fn newest(head: &[u8]) -> Option<Self> {
        let second = |size: u64| Self::parse(head.get(size as usize..)?).filter(|meta| meta.page_bytes == size);
        Self::parse(head).into_iter().chain(PAGE_SIZES.into_iter().find_map(second)).max_by_key(|meta| meta.transaction)
    }
}

/// The checksum of a meta page.
pub fn fnv_1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3))
}

/// Both meta pages lie within this many bytes, whatever the page size.
pub const HEAD_BYTES: usize = 2 * 65536;

/// Returns how many bytes of a file hold data, given its first bytes. etcd pads the rest with up to 16 MiB of zeros.
pub fn used_bytes(head: &[u8]) -> Option<u64> {
    Meta::newest(head.get(..HEAD_BYTES)?).map(|meta| meta.page_count.saturating_mul(meta.page_bytes))
}

#[derive(Clone)]
pub struct Pages {
    file: Arc<File>,
    meta: Meta,
}

/// One bit for each page, set once the page has been reached. No page may be reached twice.
pub struct Reached(Vec<u64>);

impl Reached {
    fn contains(&self, page: u64) -> bool {
        self.0.get((page / 64) as usize).is_some_and(|word| word >> (page % 64) & 1 == 1)
    }

    fn insert(&mut self, page: u64) -> Result<(), Fault> {
        if self.contains(page) {
            return damaged(format!("page {page} is used twice"));
        }
        if let Some(word) = self.0.get_mut((page / 64) as usize) {
            *word |= 1 << (page % 64);
        }
        Ok(())
    }
}

impl Pages {
    pub fn open(file: File) -> Result<Self, Fault> {
        let length = file.metadata().map_err(io_fault)?.len();
        let mut head = vec![0; length.min(HEAD_BYTES as u64) as usize];
        file.read_exact_at(&mut head, 0).map_err(io_fault)?;
        let Some(meta) = Meta::newest(&head) else { return damaged("both of its meta pages are unreadable") };
        if meta.page_count > length / meta.page_bytes {
            return damaged(format!("it is cut short at byte {length}"));
        }
        Ok(Self { file: Arc::new(file), meta })
    }

    /// Reads the part of the file that holds data, in chunks.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Vec<u8>, Fault>> + use<> {
        let (file, used) = (self.file.clone(), self.used_bytes());
        (0..used).step_by(CHUNK_BYTES).map(move |at| {
            let mut chunk = vec![0; (used - at).min(CHUNK_BYTES as u64) as usize];
            file.read_exact_at(&mut chunk, at).map(|()| chunk).map_err(io_fault)
        })
    }

    pub fn used_bytes(&self) -> u64 {
        self.meta.page_count * self.meta.page_bytes
    }

    pub fn root(&self) -> u64 {
        self.meta.root
    }

    pub fn none_reached(&self) -> Reached {
        Reached(vec![0; self.meta.page_count.div_ceil(64) as usize])
    }

    /// Reads a page, together with its overflow pages.
    pub fn read(&self, page: u64, reached: &mut Reached) -> Result<Vec<u8>, Fault> {
        let Meta { page_bytes, page_count, .. } = self.meta;
        if !(2..page_count).contains(&page) {
            return damaged(format!("it refers to page {page}, which is outside its data"));
        }
        let mut bytes = vec![0; page_bytes as usize];
        self.file.read_exact_at(&mut bytes, page * page_bytes).map_err(io_fault)?;
        let span = u64::from(u32_at(&bytes, 12).unwrap_or_default()) + 1;
        let largest = if u16_at(&bytes, 8) == Some(BRANCH) { LARGEST_BRANCH_BYTES } else { LARGEST_LEAF_BYTES };
        if u64_at(&bytes, 0) != Some(page) || page + span > page_count || span * page_bytes > largest {
            return damaged(format!("the header of page {page} is garbled"));
        }
        (page..page + span).try_for_each(|part| reached.insert(part))?;
        bytes.resize((span * page_bytes) as usize, 0);
        self.file.read_exact_at(&mut bytes[page_bytes as usize..], (page + 1) * page_bytes).map_err(io_fault)?;
        Ok(bytes)
    }

    /// etcd would write over any page that is listed as free, so none of those may be in use.
    pub fn check_free_list(&self, reached: &mut Reached) -> Result<(), Fault> {
        if self.meta.free_list == NO_FREE_LIST {
            return Ok(());
        }
        let bytes = self.read(self.meta.free_list, reached)?;
        let (count, first) = match u16_at(&bytes, 10).unwrap_or_default() {
            // A long list stores its count in place of its first element.
            u16::MAX => (u64_at(&bytes, HEADER_BYTES).unwrap_or_default(), HEADER_BYTES + 8),
            count => (count.into(), HEADER_BYTES),
        };
        let is_free = |at: u64| {
            u64_at(&bytes, first + 8 * at as usize)
                .is_some_and(|page| (2..self.meta.page_count).contains(&page) && !reached.contains(page))
        };
        if u16_at(&bytes, 8) != Some(FREE_LIST) || !(0..count).all(is_free) {
            return damaged("its list of free pages is garbled");
        }
        Ok(())
    }
}
