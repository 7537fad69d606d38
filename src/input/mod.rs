//! Reads text that people write: files, YAML, values and Jinja. This module knows nothing of inventories or etcd.

mod errors;
pub mod jinja;
mod number;
#[cfg(test)]
pub mod proptest_support;
#[cfg(test)]
mod proptests;
pub mod python_literal;
mod value;
pub mod vault_mask;
pub mod yaml;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::errors::{Mistakes, shortened};
pub use self::value::{Node, Value, text_size, usable};
use crate::problem::{Problem, Result};

/// Far above any real file, and keeps `/dev/zero` from filling the memory.
pub const MAX_FILE_BYTES: u64 = 64 << 20;

/// Where something was written. Line 0 stands for the source as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub source: Arc<str>,
    pub line: usize,
    /// Whether the source was encrypted as a whole.
    pub is_secret: bool,
}

impl Origin {
    pub fn new(source: &str) -> Self {
        Self { source: source.into(), line: 0, is_secret: false }
    }

    pub fn line(&self, line: usize) -> Self {
        Self { line, ..self.clone() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.source),
            line => write!(f, "{}:{line}", self.source),
        }
    }
}

pub fn with_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.iter().chain(rest).collect(),
        _ => path.into(),
    }
}

pub fn unreadable(path: &Path, error: &std::io::Error) -> Problem {
    Problem::new(format!("can't be read: {error}")).at(path.display()).remedy("Check the path and its permissions.")
}

/// Reads at most one byte more than `MAX_FILE_BYTES`, so that the caller can tell if the file is too large.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, &error))?;
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    decode(&read_bytes(path)?).map_err(|problem| problem.at(path.display()))
}

/// Reads UTF-8, or UTF-16 with a byte order mark, with any line endings.
///
/// A byte that can't be decoded becomes U+FFFD, so that a Latin-1 accent in a comment does no harm. `decoded` refuses
/// it wherever the text is used.
pub fn decode(bytes: &[u8]) -> Result<String> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Problem::new("is larger than 64 MiB").remedy("Check that this is the right file."));
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(
            Problem::new("is not a text file").remedy("Save it as UTF-8. UTF-16 is read only with a byte order mark.")
        );
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() })
}

/// Fails if `decode` had to replace a byte of this text.
pub fn decoded(text: &str) -> Result<()> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Problem::new("this has bytes that are not UTF-8").remedy("Save the file as UTF-8."));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_saved_on_windows_read_like_clean_ones() {
        assert_eq!(decode(b"\xEF\xBB\xBFa\r\nb").unwrap(), "a\nb");
        assert_eq!(decode(b"\xFF\xFEa\0\r\0\n\0").unwrap(), "a\n");
        assert_eq!(decode(b"\xFE\xFF\0a").unwrap(), "a");
        assert_eq!(decode(b"a\0b").unwrap_err().cause, "is not a text file");
    }
}
