//! `--from-snapshot HOST:PATH`: a snapshot on one of the etcd hosts, which is where a run keeps those that it takes.

use std::fs::File;
use std::path::Path;

use crate::etcd::spool;
use crate::host::Connections;
use crate::problem::{Problem, Result};
use crate::report::Report;
use crate::spec::{ClusterSpec, SnapshotFile};

pub struct RemoteSnapshot<'a> {
    host: &'a str,
    path: &'a str,
}

impl<'a> RemoteSnapshot<'a> {
    /// Parses `HOST:PATH`. Returns `None` for a file on this machine, even if its name has that form.
    pub fn parse(given: &'a Path) -> Option<Self> {
        let text = given.to_str().filter(|_| !given.exists())?;
        let at = text.find(":/").filter(|at| !text[..*at].contains('/'))?;
        Some(Self { host: &text[..at], path: &text[at + 1..] })
    }

    /// Downloads the snapshot to an unnamed file on this machine. The copy lasts as long as the
    /// returned `File` is open.
    pub async fn fetch(
        &self,
        spec: &ClusterSpec,
        connections: &Connections,
        skips_hash_check: bool,
        report: &Report,
    ) -> Result<(SnapshotFile, File)> {
        let name = format!("{}:{}", self.host, self.path);
        let unlisted = || {
            let problem =
                Problem::new(format!("is not a file on this machine, and {} is not one of the etcd hosts", self.host));
            problem.at(&name).remedy("Name a file, or HOST:PATH with a host as the inventory names it.")
        };
        let host = connections.connect(self.host, &spec.host(self.host).ok_or_else(unlisted)?.access, report).await?;
        let copy = host.spool(self.path).await.map_err(|problem| problem.remedy("Check the path."))?;
        let opened = SnapshotFile::open_any(&spool::path_of(&copy), skips_hash_check);
        let (file, plain_copy) = opened.map_err(|problem| Problem { place: Some(name.clone()), ..problem })?;
        Ok((SnapshotFile { name, ..file }, plain_copy.unwrap_or(copy)))
    }
}
