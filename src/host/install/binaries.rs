//! Installing etcd's programs without a package: from an archive, or from another host.

use futures::Stream;

use crate::host::Host;
use crate::host::exec::Script;
use crate::problem::{Problem, Result};

const HASH_PROGRAMS: Script = Script::reading(source!("hash_binaries.sh"), 120);
const RECEIVE: Script = Script::changing(source!("upload_binary.sh"), 1260);
const INSTALL: Script = Script::changing(source!("install_binaries.sh"), 300);

impl Host {
    /// Returns the SHA-256 of each path, or `None` for one that does not exist.
    pub async fn hash_programs(&self, paths: &[&str]) -> Result<Vec<Option<String>>> {
        let records = self.run(HASH_PROGRAMS, paths).await?;
        Ok(paths.iter().map(|path| records.get(path).map(str::to_owned)).collect())
    }

    /// Reads a program into memory instead of streaming it. The upload to the next host may share this connection or a
    /// bastion's, and a download that waits for that upload would stall it.
    pub async fn read_program(&self, path: &str) -> Result<Vec<u8>> {
        self.download_whole(path).await
    }

    /// Uploads a file to a staging folder inside `folder`, where it stays until it is installed. `name` is one of the
    /// `PROGRAMS`, or `archive`.
    pub async fn receive_program(
        &self,
        [folder, name, sha256]: [&str; 3],
        content: impl Stream<Item = Result<Vec<u8>>>,
    ) -> Result<()> {
        self.upload(RECEIVE, &[folder, name, sha256, "content"], content).await.map(drop)
    }

    pub async fn fetch_archive(&self, folder: &str, url: &str, sha256: &str) -> Result<()> {
        self.feed(RECEIVE, &[folder, "archive", sha256, "url"], format!("{url}\n").as_bytes()).await.map(drop)
    }

    /// Installs the staged programs, if etcd runs on this host and matches `version`, which is a series or an exact
    /// version. A program that is already installed is not replaced.
    pub async fn install_programs(&self, folder: &str, version: &str) -> Result<()> {
        let installing = self.run(INSTALL, &[folder, version]).await;
        installing.map(drop).map_err(|problem: Problem| problem.context(format!("can't install etcd in {folder}")))
    }
}
