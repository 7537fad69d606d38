//! Walks one of bbolt's B+trees in the order of its keys.

use super::pages::{BRANCH, HEADER_BYTES, LEAF, Pages, Reached, u16_at, u32_at, u64_at};
use super::{Fault, damaged};

pub const ELEMENT_BYTES: usize = 16;
/// Marks a leaf element whose value is a bucket.
pub const BUCKET_FLAG: u32 = 1;
const BUCKET_HEADER_BYTES: usize = 16;
/// Each branch has at least two children, so no real tree is this deep.
const DEEPEST_TREE: usize = 40;

pub enum Bucket {
    AtPage(u64),
    /// A small bucket's only leaf is stored in its parent.
    Inline(Vec<u8>),
}

impl Bucket {
    pub fn parse(mut value: Vec<u8>) -> Result<Self, Fault> {
        match u64_at(&value, 0) {
            Some(root) if root != 0 => Ok(Self::AtPage(root)),
            Some(_) if value.len() >= BUCKET_HEADER_BYTES => Ok(Self::Inline(value.split_off(BUCKET_HEADER_BYTES))),
            _ => damaged("the header of a bucket is garbled"),
        }
    }
}

pub struct Entry {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

struct Node {
    /// The page number, or zero for an inline bucket.
    page: u64,
    bytes: Vec<u8>,
    next: usize,
}

enum Element {
    Child { first_key: Vec<u8>, page: u64 },
    Entry { flags: u32, entry: Entry },
}

impl Node {
    fn count(&self) -> usize {
        u16_at(&self.bytes, 10).unwrap_or_default().into()
    }

    fn is_well_formed(&self) -> bool {
        let has_room = HEADER_BYTES + self.count() * ELEMENT_BYTES <= self.bytes.len();
        let kind = u16_at(&self.bytes, 8);
        has_room && (kind == Some(LEAF) || kind == Some(BRANCH) && self.count() > 0 && self.page != 0)
    }

    /// Parses an element. The offset of its key is relative to the element itself.
    fn element(&self, number: usize) -> Option<Element> {
        let at = HEADER_BYTES + number * ELEMENT_BYTES;
        let field = |number: usize| u32_at(&self.bytes, at + 4 * number).map(|value| value as usize);
        let slice = |start: usize, length: usize| Some(self.bytes.get(start..)?.get(..length)?.to_vec());
        if u16_at(&self.bytes, 8)? == BRANCH {
            return Some(Element::Child {
                first_key: slice(at + field(0)?, field(1)?)?,
                page: u64_at(&self.bytes, at + 8)?,
            });
        }
        let key_at = at + field(1)?;
        let entry = Entry { key: slice(key_at, field(2)?)?, value: slice(key_at + field(2)?, field(3)?)? };
        Some(Element::Entry { flags: u32_at(&self.bytes, at)?, entry })
    }
}

/// Iterates over a bucket's entries, and ends after the first fault.
pub struct Cursor<'a> {
    pages: &'a Pages,
    reached: Reached,
    unopened: Option<Bucket>,
    path: Vec<Node>,
    last_key: Vec<u8>,
    /// The lowest that the next key may be, according to the branch pages above it. bbolt searches by the branches'
    /// keys, so a wrong one hides entries.
    least_key: Vec<u8>,
    /// The flags that every entry must have. In etcd's files the root holds only buckets, and a bucket
    /// holds only values.
    flags: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(pages: &'a Pages, bucket: Bucket, reached: Reached) -> Self {
        let (last_key, least_key) = Default::default();
        Self { pages, reached, unopened: Some(bucket), path: Vec::new(), last_key, least_key, flags: 0 }
    }

    pub fn of_buckets(pages: &'a Pages) -> Self {
        Self { flags: BUCKET_FLAG, ..Self::new(pages, Bucket::AtPage(pages.root()), pages.none_reached()) }
    }

    pub fn into_reached(self) -> Reached {
        self.reached
    }

    fn descend(&mut self, bucket: Bucket) -> Result<(), Fault> {
        let node = match bucket {
            Bucket::AtPage(page) => Node { page, bytes: self.pages.read(page, &mut self.reached)?, next: 0 },
            Bucket::Inline(bytes) => Node { page: 0, bytes, next: 0 },
        };
        if !node.is_well_formed() || self.path.len() == DEEPEST_TREE {
            return garbled(node.page);
        }
        self.path.push(node);
        Ok(())
    }

    fn advance(&mut self) -> Result<Option<Entry>, Fault> {
        if let Some(root) = self.unopened.take() {
            self.descend(root)?;
        }
        while let Some(node) = self.path.last_mut() {
            if node.next == node.count() {
                self.path.pop();
                continue;
            }
            let (parent, element) = (node.page, node.element(node.next));
            node.next += 1;
            match element {
                Some(Element::Child { first_key, page }) if first_key > self.last_key => {
                    self.least_key = first_key.max(std::mem::take(&mut self.least_key));
                    self.descend(Bucket::AtPage(page))?;
                }
                Some(Element::Entry { flags, entry })
                    if flags == self.flags && entry.key > self.last_key && entry.key >= self.least_key =>
                {
                    self.last_key.clone_from(&entry.key);
                    return Ok(Some(entry));
                }
                _ => return garbled(parent),
            }
        }
        Ok(None)
    }
}

impl Iterator for Cursor<'_> {
    type Item = Result<Entry, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| self.path.clear()).transpose()
    }
}

fn garbled<T>(page: u64) -> Result<T, Fault> {
    damaged(if page == 0 {
        "one of its small buckets is garbled".to_owned()
    } else {
        format!("page {page} is garbled")
    })
}
