//! Replaces a member's certificates, its trusted CAs, and the CA's key.

use super::key_files;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::begin_roll::begin_roll;
use crate::engine::tasks::files;
use crate::engine::tasks::files::PendingFile;
use crate::engine::tasks::tls::certificates;
use crate::etcd::Role;
use crate::host::{Step, Switch};
use crate::model::StoredFile;
use crate::pki::{Certificate, Identity, to_pem};
use crate::plan::{Operation, Renewal, Roll, Source};
use crate::problem::{Problem, Result};

pub async fn renew(run: &Run<'_>, target: &Target<'_>, roll: &Roll) -> Result<bool> {
    let (pending, shown) = renewed_files(run, target).await?;
    begin_roll(run, target).await?;
    files::write(run, target, pending).await?;
    target.progress.roll.renewed.replace(shown);
    let backups = run.backup_folder();
    let drops =
        roll.authorities.obsolete_files.iter().map(|file| Step::Switch(Switch::Drop { file, backups: &backups }));
    if !roll.authorities.obsolete_files.is_empty() {
        target.host.service(&target.config.unit, &drops.collect::<Vec<_>>()).await?;
    }
    let is_stopped = matches!(target.operation, Operation::Renumber(renumbering) if renumbering.is_offline);
    if !roll.restarts && !is_stopped {
        // Open a new connection, since etcd uses the new files only in a new TLS handshake.
        certificates::connect_as_planned(run, target).await?;
    }
    Ok(true)
}

/// Returns the files to write, and the certificate that each port will present. A replaced certificate, key or bundle
/// keeps its owner and its mode.
pub async fn renewed_files(run: &Run<'_>, target: &Target<'_>) -> Result<(Vec<PendingFile>, Vec<(Role, Certificate)>)> {
    let (mut contents, mut secrets, mut shown) = (Vec::<(&str, Vec<u8>)>::new(), Vec::new(), Vec::new());
    let Some(roll) = target.operation.roll() else { return Ok((Vec::new(), shown)) };
    for (new, path) in &roll.authorities.key_files {
        secrets.extend(key_files::of_authority(
            target.config,
            run.inputs.connected.keyring.authority(new)?,
            path.clone(),
        ));
    }
    contents.extend(roll.authorities.bundles.iter().map(|(path, bundle)| (path.as_str(), to_pem(bundle).into_bytes())));
    for renewal in &roll.renewals {
        let identity = identity(run, target, renewal)?;
        let (chain, key) = identity.expose_pem();
        if renewal.cert_file == renewal.key_file {
            contents.push((&renewal.key_file, [chain, key].concat()))
        } else {
            contents.extend([(renewal.cert_file.as_str(), chain), (renewal.key_file.as_str(), key)])
        }
        shown.extend(renewal.ports.iter().filter_map(|role| Some((*role, identity.chain.first()?.clone()))));
    }

    let paths: Vec<&str> =
        secrets.iter().map(|(path, _)| path.as_str()).chain(contents.iter().map(|(path, _)| *path)).collect();
    let present = target.host.read_files(&paths).await?;
    for (path, content) in contents {
        // A member that shared its trusted CA file gets one of its own, which holds no secret.
        let is_bundle = roll.authorities.bundles.iter().any(|(file, _)| file == path);
        let own_bundle = StoredFile { content: Vec::new(), owner: "root".into(), mode: key_files::PUBLIC };
        let before = present.get(path).or(is_bundle.then_some(&own_bundle));
        let before =
            before.ok_or_else(|| Problem::new(format!("{path} no longer exists")).remedy("Run this again."))?;
        secrets.push((path.to_owned(), StoredFile { content, ..before.clone() }));
    }
    let pending = |(path, stored): (String, StoredFile)| {
        PendingFile::unless_present(path.clone(), stored, present.get(&path), true)
    };
    Ok((secrets.into_iter().filter_map(pending).collect(), shown))
}

fn identity(run: &Run<'_>, target: &Target<'_>, renewal: &Renewal) -> Result<Identity> {
    let (keyring, now) = (&run.inputs.connected.keyring, target.facts.basic_facts.system.clock.now);
    match &renewal.source {
        Source::Issue { like, signer, tail, cross_signer } => {
            let signer = keyring.authority(signer)?;
            let mut identity = signer.reissue(like, now)?;
            if let Some(cross_signer) = cross_signer {
                identity.chain.push(keyring.authority(cross_signer)?.cross_sign(&signer, now)?);
            }
            identity.extend_chain(tail.iter().cloned());
            Ok(identity)
        }
        Source::Supplied(role) => {
            let supplied = run.inputs.spec.host(target.host_name()).and_then(|host| host.certificates.as_ref());
            supplied
                .and_then(|files| files.identity(*role))
                .cloned()
                .ok_or_else(|| Problem::new("the certificate was not supplied"))
        }
    }
}
