//! The files and links that a render gives a host.

use std::collections::BTreeMap;

#[derive(Clone)]
pub enum Entry {
    File { content: Vec<u8>, mode: u32, is_secret: bool },
    Link(String),
}

/// One host's files and links, by their absolute paths on the host.
pub type Tree = BTreeMap<String, Entry>;
/// Each host's tree, by the host's name.
pub type Trees = BTreeMap<String, Tree>;
