//! Installing etcd's programs without a package: from an archive, or from another host.

use futures::Stream;

use crate::host::Host;
use crate::host::exec::Script;
use crate::problem::{Problem, Result};

const HASH_PROGRAMS: Script = Script::reading(source!("hash_binaries.sh"), 120);
const RECEIVE: Script = Script::changing(source!("upload_binary.sh"), 1260);
const INSTALL: Script = Script::changing(source!("install_binaries.sh"), 300);

impl Host {
    /// The SHA-256 of each that exists.
    pub async fn hash_programs(&self, paths: &[&str]) -> Result<Vec<Option<String>>> {
        let records = self.run(HASH_PROGRAMS, paths).await?;
        Ok(paths.iter().map(|path| records.get(path).map(str::to_owned)).collect())
    }

    /// Whole: its way on may share this connection or a bastion's, which a download that waits would stall.
    pub async fn read_program(&self, path: &str) -> Result<Vec<u8>> {
        self.download_whole(path).await
    }

    /// Keeps one of the `PROGRAMS`, or `archive`, beside `folder` until it is installed.
    pub async fn receive_program(
        &self,
        [folder, name, sha256]: [&str; 3],
        content: impl Stream<Item = Result<Vec<u8>>>,
    ) -> Result<()> {
        self.upload(RECEIVE, &[folder, name, sha256, "content"], content).await
    }

    pub async fn fetch_archive(&self, folder: &str, url: &str, sha256: &str) -> Result<()> {
        self.feed(RECEIVE, &[folder, "archive", sha256, "url"], format!("{url}\n").as_bytes()).await.map(drop)
    }

    /// Installs what was received, if it runs and is of the series or version. A program that is there already stays.
    pub async fn install_programs(&self, folder: &str, version: &str) -> Result<()> {
        let installing = self.run(INSTALL, &[folder, version]).await;
        installing.map(drop).map_err(|problem: Problem| problem.context(format!("can't install etcd in {folder}")))
    }
}
