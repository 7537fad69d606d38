//! The folders and files that a new member's settings name, besides its data and its certificates.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::files::PendingFile;
use crate::engine::tasks::tls::key_files::PUBLIC;
use crate::model::path::beneath;
use crate::model::{StoredFile, TRIAL_FOLDER};
use crate::plan::FileSource;
use crate::problem::{Problem, Result};

/// This file has systemd create the sockets' folders again after a reboot.
const SOCKET_FOLDERS_FILE: &str = "/etc/tmpfiles.d/scaleup-etcd-sockets.conf";

async fn user(target: &Target<'_>) -> Result<String> {
    let of_unit = target.installed_unit().await?.and_then(|unit| unit.user).filter(|_| !target.config.inherits_unit);
    Ok(target.config.user.clone().or(of_unit).unwrap_or_else(|| "root".to_owned()))
}

fn socket_folders(target: &Target<'_>) -> Vec<String> {
    target.config.socket_folders().into_iter().map(|folder| target.config.host_path(folder)).collect()
}

pub async fn provide_folders(target: &Target<'_>) -> Result<bool> {
    let config = target.config;
    let log = config.host_log_dir().filter(|_| target.join().is_some_and(|join| !join.has_own_data));
    let mut folders = socket_folders(target);
    folders.extend(config.inheritance.output_folders.iter().map(|folder| config.host_path(folder)));
    folders.extend(config.host_log_parent().filter(|parent| log.is_some() && !parent.is_empty()));
    if log.is_none() && folders.is_empty() {
        return Ok(false);
    }
    target.host.provide_folders(&user(target).await?, log.as_deref(), &folders).await
}

pub async fn pending_socket_folders(target: &Target<'_>) -> Result<Option<PendingFile>> {
    let mut folders = socket_folders(target);
    folders.retain(|folder| ["/run", "/var/run", "/tmp"].iter().any(|cleared| beneath(folder, cleared).is_some()));
    if folders.is_empty() {
        return Ok(None);
    }
    let user = user(target).await?;
    let lines: String = folders.iter().map(|folder| format!("d \"{folder}\" - {user}\n")).collect();
    let stored = StoredFile { content: lines.into_bytes(), owner: "root".into(), mode: PUBLIC };
    let present = target.host.read_files(&[SOCKET_FOLDERS_FILE]).await?;
    Ok(PendingFile::unless_present(SOCKET_FOLDERS_FILE.into(), stored, present.get(SOCKET_FOLDERS_FILE), false))
}

/// Returns the files to copy to the new member. A file that it already has keeps its owner and mode, since other
/// programs may read it too.
pub async fn pending_copies(run: &Run<'_>, target: &Target<'_>, owner: &str) -> Result<Vec<PendingFile>> {
    let mut pending = Vec::new();
    for copy in &target.config.inheritance.copies {
        let original = match &copy.source {
            FileSource::Saved(content) => {
                StoredFile { content: content.clone(), owner: owner.to_owned(), mode: PUBLIC }
            }
            FileSource::Member { host, path } => {
                let gone = || Problem::new(format!("{path} no longer exists on {host}")).remedy("Run this again.");
                let member = run.inputs.connected.hosts.get(host).ok_or_else(gone)?;
                member.read_files(&[path]).await?.remove(path).ok_or_else(gone)?
            }
        };
        let present = target.host.read_files(&[&copy.path]).await?.remove(&copy.path);
        // The host's own revocation list may be newer than the one that was saved.
        if present.is_some() && matches!(copy.source, FileSource::Saved(_)) {
            continue;
        }
        let stored = match &present {
            Some(file) => StoredFile { content: original.content, ..file.clone() },
            None => StoredFile { owner: owner.to_owned(), ..original },
        };
        pending.extend(PendingFile::unless_present(copy.path.clone(), stored, present.as_ref(), true));
    }
    Ok(pending)
}

/// Removes a trial's log if the new member has a log folder outside its data folder. Otherwise the log is removed with
/// the trial's data.
pub async fn remove_trial_log(target: &Target<'_>) -> Result<()> {
    match target.config.host_log_parent() {
        // The leading `/.` lets the folder be directly under the root.
        Some(parent) => target.host.remove_scratch(&format!("/.{parent}/{TRIAL_FOLDER}")).await,
        None => Ok(()),
    }
}
