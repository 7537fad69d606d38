//! Chooses or issues a member's certificates, and works out which files must be written.

use std::collections::BTreeMap;

use futures::future::OptionFuture;

use super::key_files;
use super::key_files::PRIVATE;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::files::PendingFile;
use crate::etcd::{Role, Route, Url};
use crate::model::StoredFile;
use crate::pki::{Certificate, Identity};
use crate::plan::{Operation, Provision, Tls};
use crate::problem::{Problem, Result};

/// Starts issuing a new member's certificates in the background. An RSA key takes a tenth of a second or more, so the
/// keys are generated while the host is busy with other tasks.
pub fn issue_ahead(run: &Run<'_>, target: &Target<'_>) {
    for (role, issuing) in Role::BOTH.into_iter().zip(&target.progress.certificates.issuing) {
        if let Some(Tls { provision: Provision::Issue { authority, request }, .. }) = &target.config.endpoint(role).tls
            && let Ok(authority) = run.inputs.connected.keyring.authority(authority)
        {
            let (authority, request, now) =
                (authority.clone(), request.clone(), target.facts.basic_facts.system.clock.now);
            issuing.set(Some(tokio::task::spawn_blocking(move || authority.issue(&request, now).ok())));
        }
    }
}

/// Returns the certificate and key that the host will present on a port. They are chosen once for each operation,
/// possibly before they are written to the host.
pub async fn identity<'t>(run: &Run<'_>, target: &'t Target<'_>, role: Role) -> Result<Option<&'t Identity>> {
    let Some(tls) = &target.config.endpoint(role).tls else { return Ok(None) };
    // One pair of files may serve both ports.
    let is_shared = target.config.client.tls.as_ref().is_some_and(|client| client.cert_file == tls.cert_file);
    let role = if is_shared && matches!(tls.provision, Provision::Issue { .. }) { Role::Client } else { role };
    let choose = async || {
        // A new member may keep the certificate of another etcd on its host, which was not read with the members'.
        let is_unread = matches!(tls.provision, Provision::Keep)
            && run.inputs.connected.keyring.identity(target.host_name(), role).is_none();
        let present = if is_unread || matches!(tls.provision, Provision::Issue { .. }) {
            present(target, tls).await?
        } else {
            None
        };
        let [server, peer] = &target.progress.certificates.issuing;
        let issued = OptionFuture::from(role.pick(server, peer).take()).await.and_then(|issued| issued.ok()?);
        let sources = (run.inputs.spec, &run.inputs.connected.keyring);
        key_files::provide(
            target.config,
            role,
            present.into_iter().chain(issued),
            sources,
            target.facts.basic_facts.system.clock.now,
        )
    };
    let [server, peer] = &target.progress.certificates.identities;
    Ok(role.pick(server, peer).get_or_try_init(choose).await?.as_ref())
}

/// Returns the route by which scaleup reaches the host's client port, once etcd runs with its new certificates.
pub async fn admin_route(run: &Run<'_>, target: &Target<'_>, url: Url) -> Result<Route> {
    let (server, peer) = (identity(run, target, Role::Client).await?, identity(run, target, Role::Peer).await?);
    let trust = target.config.client.tls.as_ref().map(|tls| &tls.bundle[..]).unwrap_or_default();
    let borrowed: Vec<Identity> = server.into_iter().chain(peer).cloned().collect();
    run.inputs.connected.keyring.admin_route(
        &target.host,
        url,
        Some(target.config.client.local_url.clone()).filter(|url| url.tls),
        trust,
        server.and_then(|server| server.chain.first()),
        &borrowed,
    )
}

/// From now on, connects to the member with its planned URL and CAs.
pub async fn connect_as_planned(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let route = admin_route(run, target, target.config.client.local_url.clone()).await?;
    run.gate.live.add_route(target.member_id()?, route, true);
    Ok(())
}

async fn present(target: &Target<'_>, tls: &Tls) -> Result<Option<Identity>> {
    let [certificate, key] = [&tls.cert_file, &tls.key_file].map(|path| target.config.host_path(path));
    target.host.read_identity(&certificate, &key).await
}

pub async fn pending(run: &Run<'_>, target: &Target<'_>) -> Result<Vec<PendingFile>> {
    let config = target.config;
    let units_user = target.installed_unit().await?.and_then(|unit| unit.user).filter(|_| !config.inherits_unit);
    let owner = config.user.clone().or(units_user).unwrap_or_else(|| "root".to_owned());
    let stored = |content: &[u8], mode| StoredFile { content: content.to_vec(), owner: owner.clone(), mode };
    let identities = [identity(run, target, Role::Client).await?, identity(run, target, Role::Peer).await?];
    let mut wanted = key_files::of_member(config, identities, &owner);
    let bundles: BTreeMap<_, _> = (config.client.tls.iter().chain(&config.peer.tls))
        .filter_map(|tls| Some((config.host_path(tls.trusted_ca_file.as_ref()?), &tls.bundle)))
        .collect();
    wanted.extend(super::jwt_keys::wanted(run, target).into_iter().map(|(path, key)| (path, stored(key, PRIVATE))));
    if wanted.is_empty() {
        return Ok(Vec::new());
    }

    let present = target.host.read_files(&wanted.keys().map(String::as_str).collect::<Vec<_>>()).await?;
    // An existing member's CA file belongs to its own installer. It stays as it is if it holds the same CAs.
    let is_members_own = |path: &String| {
        let says = present.get(path).and_then(|file| Certificate::parse_all(&file.content).ok());
        let is_in_use = Role::BOTH.iter().any(|role| Some(&target.facts.certificates(*role).trust) == says.as_ref());
        target.join().is_none() && is_in_use && says.as_ref() == bundles.get(path).copied()
    };
    let mut files_of_other_instances = Vec::new();
    for other_instance in target.facts.basic_facts.other_instances.iter().filter(|_| target.join().is_some()) {
        for path in other_instance.tls_files("trusted-ca-file").into_iter().filter(|path| bundles.contains_key(path)) {
            let says = present.get(&path).and_then(|file| Certificate::parse_all(&file.content).ok());
            if says.as_ref() != bundles.get(&path).copied() {
                let problem = Problem::new(format!("{path} holds other CAs, which {} trusts", other_instance.label()));
                return Err(problem.remedy("Set etcd_conf_dir for this host."));
            }
            files_of_other_instances.push(path);
        }
    }
    let changed =
        wanted.into_iter().filter(|(path, _)| !is_members_own(path) && !files_of_other_instances.contains(path));
    let mut pending: Vec<PendingFile> = changed
        .filter_map(|(path, stored)| PendingFile::unless_present(path.clone(), stored, present.get(&path), true))
        .collect();
    pending.extend(crate::engine::tasks::install::copy_layout::pending_certificates(run, target, &owner).await?);
    Ok(pending)
}

/// Returns the CA keys and certificates to write. The key of a CA that scaleup created is kept on every member, so that
/// it survives the loss of any one host. Another CA's key is copied if every member already has it.
pub async fn pending_ca_key(run: &Run<'_>, target: &Target<'_>) -> Result<Vec<PendingFile>> {
    let config = target.config;
    let wanted: Vec<(&Certificate, &String)> = if let Operation::CopyCa(copy) = target.operation {
        vec![(&copy.authority, &copy.path)]
    } else {
        let shared = config.inheritance.shared_key.iter().map(|(certificate, path)| (certificate, path));
        config.kept_cas.iter().map(|kept| (&kept.certificate, &kept.key_file)).chain(shared).collect()
    };
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    for (certificate, key_file) in wanted {
        let authority = run.inputs.connected.keyring.authority(certificate)?;
        files.extend(key_files::of_authority(config, authority, key_file.clone()));
    }
    let present = target.host.read_files(&files.iter().map(|(path, _)| path.as_str()).collect::<Vec<_>>()).await?;
    let pending = |(path, stored): (String, StoredFile)| {
        let before = present.get(&path);
        let is_as_good = before.is_some_and(|before| before.content == stored.content && path.ends_with(".crt"));
        PendingFile::unless_present(path, stored, before, true).filter(|_| !is_as_good)
    };
    Ok(files.into_iter().filter_map(pending).collect())
}
