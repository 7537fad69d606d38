//! What a new member copies from the existing members' layout, other than its config and its own certificates.

use super::named_paths;
pub use super::named_paths::remove_trial_log;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::files;
use crate::engine::tasks::files::PendingFile;
use crate::engine::tasks::tls::key_files::{PRIVATE, PUBLIC};
use crate::host::Step;
use crate::model::StoredFile;
use crate::pki::{Identity, Requirement};
use crate::problem::Result;

pub async fn copy(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let config = target.config;
    let working_folder =
        config.kept_unit.iter().filter(|unit| unit.container.is_none()).find_map(|unit| unit.working_folder.as_deref());
    let needs_any = config.user.is_some() || working_folder.is_some();
    let has_provided = needs_any && target.host.provide_for_unit(config.user.as_deref(), working_folder).await?;
    let has_folders = named_paths::provide_folders(target).await?;
    let has_written = files::write(run, target, pending(target).await?).await?;
    if has_written {
        target.host.service(&config.unit, &[Step::Reload]).await?;
    }
    Ok(has_provided || has_folders || has_written)
}

pub async fn pending(target: &Target<'_>) -> Result<Vec<PendingFile>> {
    let wanted = &target.config.inheritance.files;
    let sockets = named_paths::pending_socket_folders(target).await?;
    if wanted.is_empty() {
        return Ok(Vec::from_iter(sockets));
    }
    let present = target.host.read_files(&wanted.iter().map(|file| file.path.as_str()).collect::<Vec<_>>()).await?;
    let pending = wanted.iter().filter_map(|file| {
        PendingFile::unless_present(file.path.clone(), file.stored.clone(), present.get(&file.path), false)
    });
    Ok(pending.chain(sockets).collect())
}

/// Returns the client certificates to write, and copies of the files that the members' settings name. A suitable
/// certificate that the host already has is kept.
pub async fn pending_certificates(run: &Run<'_>, target: &Target<'_>, owner: &str) -> Result<Vec<PendingFile>> {
    let (now, mut pending) =
        (target.facts.basic_facts.system.clock.now, named_paths::pending_copies(run, target, owner).await?);
    for wanted in &target.config.inheritance.client_certificates {
        let present = target.host.read_files(&[&wanted.cert_file, &wanted.key_file]).await?;
        let pair = present.get(&wanted.cert_file).zip(present.get(&wanted.key_file));
        let identity = pair.and_then(|(certificate, key)| Identity::parse(&certificate.content, &key.content).ok());
        let fit = Requirement {
            trust: vec![wanted.authority.clone()],
            usages: wanted.request.usages.clone(),
            ..Requirement::default()
        };
        if identity.is_some_and(|identity| fit.defects(&identity.chain, now).is_empty()) {
            continue;
        }
        let issued = run.inputs.connected.keyring.authority(&wanted.authority)?.issue(&wanted.request, now)?;
        let (chain, key) = issued.expose_pem();
        let files = [(&wanted.cert_file, chain, PUBLIC), (&wanted.key_file, key, PRIVATE)];
        pending.extend(files.into_iter().filter_map(|(path, content, mode)| {
            PendingFile::unless_present(
                path.clone(),
                StoredFile { content, owner: owner.to_owned(), mode },
                present.get(path),
                true,
            )
        }));
    }
    Ok(pending)
}
