//! Putting etcd's programs on a host that runs them without a package.

use aws_lc_rs::digest::{Context, SHA256};
use futures::stream;

use crate::engine::Run;
use crate::engine::target::Target;
use crate::host::Host;
use crate::model::path::folder_of;
use crate::model::{Archive, ArchivePlace, PROGRAMS};
use crate::plan::{Operation, ProgramSource};
use crate::problem::{Problem, Result};
use crate::spec::SnapshotFile;

pub async fn install(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let (host, config) = (&*target.host, target.config);
    let Some((program, source)) = config.program.as_deref().zip(config.program_source.as_ref()) else {
        return Ok(false);
    };
    let folder = folder_of(program);
    let paths = PROGRAMS.map(|name| format!("{folder}/{name}"));
    let needed = if matches!(target.operation, Operation::Unpack(_)) { &paths[1..] } else { &paths[..1] };
    if host.hash_programs(&needed.iter().map(String::as_str).collect::<Vec<_>>()).await?.iter().any(Option::is_some) {
        return Ok(false);
    }
    bring(run, host, source, folder, &config.version.series()).await
}

/// Installs etcd's programs in `folder`, from an archive or from a member. `version` is a full version, or a series.
pub async fn bring(run: &Run<'_>, host: &Host, source: &ProgramSource, folder: &str, version: &str) -> Result<bool> {
    let installing = async || {
        match source {
            ProgramSource::Archive(archive) => send_archive(host, folder, archive).await?,
            ProgramSource::Member { host: member, paths } => copy(run, member, paths, host, folder).await?,
        }
        host.install_programs(folder, version).await
    };
    let installed = run.inputs.connections.despite_drops(installing).await;
    installed.map(|()| true).map_err(|problem| problem.remedy("Set etcd_archive to a release archive for this host."))
}

async fn send_archive(host: &Host, folder: &str, archive: &Archive) -> Result<()> {
    let sent = match (&archive.place, &archive.sha256) {
        (ArchivePlace::Url(url), sha256) => {
            host.fetch_archive(folder, url, sha256.as_deref().unwrap_or_default()).await
        }
        (ArchivePlace::File(path), stated) => {
            let own_digest = || {
                let mut context = Context::new(&SHA256);
                SnapshotFile::chunks(path)?.try_for_each(|chunk| chunk.map(|chunk| context.update(&chunk)))?;
                Ok(data_encoding::HEXLOWER.encode(context.finish().as_ref()))
            };
            let sending = async {
                let sha256: String = stated.clone().map_or_else(own_digest, Ok::<_, Problem>)?;
                host.receive_program([folder, "archive", &sha256], stream::iter(SnapshotFile::chunks(path)?)).await
            };
            sending.await
        }
    };
    sent.map_err(|problem| problem.context(&archive.place).remedy("Check etcd_archive and etcd_archive_checksum."))
}

/// Copies a member's programs to another host. They pass through the operator's machine, since one host has no login to
/// another.
async fn copy(run: &Run<'_>, member: &str, paths: &[String; 3], to: &Host, folder: &str) -> Result<()> {
    let from =
        run.inputs.connected.hosts.get(member).ok_or_else(|| Problem::new("this host can't be reached").at(member))?;
    let digests = from.hash_programs(&paths.each_ref().map(String::as_str)).await?;
    if digests.first().is_none_or(Option::is_none) {
        return Err(Problem::new(format!("the etcd on {member} has stopped, so its binary can't be copied"))
            .remedy("Run this again."));
    }
    for ((name, path), digest) in PROGRAMS.iter().zip(paths).zip(digests) {
        if let Some(sha256) = digest {
            let content = stream::iter([Ok(from.read_program(path).await?)]);
            let copied = to.receive_program([folder, name, &sha256], content).await;
            copied.map_err(|problem| problem.context(format!("can't copy {name} from {member}")))?;
        }
    }
    Ok(())
}
