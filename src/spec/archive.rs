//! `etcd_archive`, and its checksum.

use super::reader::Reader;
use super::{reader, variables as var};
use crate::input::Value;
use crate::inventory::HostScope;
use crate::model::{Archive, ArchivePlace};
use crate::problem::{Problem, Result};

pub(super) fn read(reader: &mut Reader, scope: &HostScope) -> Option<Archive> {
    let sha256 = reader.get(scope, var::ARCHIVE_CHECKSUM, checksum);

    let place = reader.get(scope, var::ARCHIVE, |value| place(value, sha256.is_some()))?;
    Some(Archive { place, sha256 })
}

fn checksum(value: &Value) -> Result<String> {
    reader::parsed(value, "`sha256:` and 64 hexadecimal digits", |text| {
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        (digits.len() == 64 && digits.chars().all(|c| c.is_ascii_hexdigit())).then(|| digits.to_lowercase())
    })
}

fn place(value: &Value, has_checksum: bool) -> Result<ArchivePlace> {
    let text = reader::text(value)?;
    match text.split_once("://") {
        Some(("http" | "https", _)) if has_checksum => Ok(ArchivePlace::Url(text)),
        Some(("http" | "https", _)) => {
            Err(Problem::new("a URL needs a checksum").remedy("Set etcd_archive_checksum to sha256:DIGEST."))
        }
        Some((scheme, _)) => Err(Problem::new(format!("{scheme}:// is not supported"))
            .remedy("Give an http or https URL, or a file's path.")),
        None => match reader::local_path(value)? {
            path if path.is_file() => Ok(ArchivePlace::File(path)),
            path => Err(Problem::new(format!("{} is not a file", path.display())).remedy("Correct the path.")),
        },
    }
}
