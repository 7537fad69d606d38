//! An archive of etcd's programs, for hosts that run them without a package.

use std::fmt;
use std::path::PathBuf;

use crate::etcd::Version;

/// The server first, then the tools that may come with it.
pub const PROGRAMS: [&str; 3] = ["etcd", "etcdctl", "etcdutl"];

#[derive(Clone, Debug)]
pub struct Archive {
    pub place: ArchivePlace,
    /// The archive's expected SHA-256, in hex.
    pub sha256: Option<String>,
}

#[derive(Clone)]
pub enum ArchivePlace {
    /// A file on the operator's machine.
    File(PathBuf),
    /// A URL that the host downloads itself.
    Url(String),
}

/// Shows a URL without its login or query, which may hold a password or a token.
impl fmt::Display for ArchivePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url) => {
                let (scheme, rest) = url.split_once("://").unwrap_or_default();
                let public = rest.split(['?', '#']).next().and_then(|rest| rest.rsplit('@').next());
                write!(f, "{scheme}://{}", public.unwrap_or_default())
            }
        }
    }
}

impl fmt::Debug for ArchivePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Archive {
    /// The version in the archive's file name, as in `etcd-v3.5.16-linux-amd64.tar.gz`.
    pub fn version(&self) -> Option<Version> {
        crate::model::path::name_of(&self.place.to_string()).split('-').find_map(|part| part.parse().ok())
    }
}
