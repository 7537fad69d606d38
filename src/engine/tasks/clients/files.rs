//! Works out which of a client's files must be written, from what is on its host now.

use secrecy::ExposeSecret;

use super::updater::ClientUpdater;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::files::PendingFile;
use crate::engine::tasks::tls::key_files::{PRIVATE, PUBLIC};
use crate::host::clients::Purpose;
use crate::input::vault_mask::masked;
use crate::model::StoredFile;
use crate::model::clients::{Edit, EditedFile, Login, Program, ProgramKind};
use crate::model::env_file::is_secret;
use crate::pki::{Certificate, Identity, Request, to_pem};
use crate::plan::Operation;
use crate::problem::{Problem, Result};

pub async fn pending_files(run: &Run<'_>, target: &Target<'_>) -> Result<Vec<PendingFile>> {
    let Operation::Repoint(operation) = target.operation else { return Ok(Vec::new()) };
    let updater = ClientUpdater::new(run, target, operation)?;
    let (_, program) = updater.read_program().await?;
    Ok(pending(&updater, &program).await?.into_iter().map(|(file, _)| file).collect())
}

/// Returns the files to write. The config comes last, because the kubelet acts on a changed manifest at once.
pub async fn pending(updater: &ClientUpdater<'_>, program: &Program) -> Result<Vec<(PendingFile, Purpose)>> {
    let owner = program.user.clone().unwrap_or_else(|| "root".into());
    let stored = |content: &[u8], mode| StoredFile { content: content.to_vec(), owner: owner.clone(), mode };
    let mut pending = Vec::new();
    for (path, content, mode, purpose, is_new) in credentials(updater, program).await? {
        let before = (!is_new).then(|| stored(&[], mode));
        pending.extend(
            PendingFile::unless_present(path, stored(&content, mode), before.as_ref(), true).zip(Some(purpose)),
        );
    }
    for EditedFile { path, before, after, gains_password } in configs(updater, program)? {
        // A template may have a password anywhere, so no line of its file is safe to show.
        let has_password = program.kind == ProgramKind::Template && passwords(updater).any(|one| after.contains(one));
        let is_private = has_password || is_secret(&after) || after.contains("PRIVATE KEY") || masked(&after) != after;
        let mode = if is_private { PRIVATE } else { PUBLIC };
        let before = before.map(|text| stored(text.as_bytes(), mode));
        let file = PendingFile::unless_present(path, stored(after.as_bytes(), mode), before.as_ref(), has_password);
        pending.extend(file.zip(Some(if gains_password { Purpose::Password } else { Purpose::Config })));
    }
    Ok(pending)
}

fn passwords<'t>(updater: &ClientUpdater<'t>) -> impl Iterator<Item = &'t str> {
    let spec = updater.run.inputs.spec;
    let of_users = spec.auth.users.values().filter_map(|user| user.password.as_ref());
    of_users.chain(&spec.root.password).map(ExposeSecret::expose_secret)
}

fn configs(updater: &ClientUpdater<'_>, program: &Program) -> Result<Vec<EditedFile>> {
    let operation = updater.operation;
    if let Some(template) =
        updater.spec.template.as_ref().filter(|_| program.kind == ProgramKind::Template && operation.changes_list)
    {
        let (path, before, after) = (program.file.clone(), program.text.clone(), template.render(&operation.members)?);
        let is_new = |password: &str| after.contains(password) && before.iter().any(|text| !text.contains(password));
        return Ok(vec![EditedFile { gains_password: passwords(updater).any(is_new), path, before, after }]);
    }
    let user = operation.login.as_ref().and_then(|name| updater.run.inputs.spec.auth.users.get_key_value(name));
    let login = user.and_then(|(name, user)| Some(Login::As { user: name, password: user.password.as_ref()? }));
    let edit = Edit {
        endpoints: operation.changes_list.then_some(&operation.endpoints),
        uses_tls: operation.uses_tls,
        tls_files: operation.grant.new_files.clone(),
        login: login.or(operation.removes_login.then_some(Login::Removed)),
    };
    program.edited(&edit).map_err(|why| {
        let remedy =
            format!("Write this list of endpoints in the client's config yourself: {}", operation.endpoints.join(","));
        Problem::new(why).context(&program.file).remedy(remedy)
    })
}

/// Returns the TLS files that the client needs. Each comes with its path, content, mode and purpose, and whether it is
/// new. The host's files are read first, since a join on the same host may already have written them.
async fn credentials(
    updater: &ClientUpdater<'_>,
    program: &Program,
) -> Result<Vec<(String, Vec<u8>, u32, Purpose, bool)>> {
    let (grant, mut wanted) = (&updater.operation.grant, Vec::new());
    let files = &program.tls_files.replaced_by(&grant.new_files);
    if grant.is_empty() || program.borrows_tls_files {
        return Ok(wanted);
    }
    let paths: Vec<&str> =
        [&files.ca, &files.certificate, &files.key].into_iter().flatten().map(String::as_str).collect();
    let present = updater.target.host.read_files(&paths).await?;
    let content = |path: &String| present.get(path).map(|file| file.content.clone()).unwrap_or_default();
    let mut want = |path: &String, content, mode, purpose| {
        wanted.push((path.clone(), content, mode, purpose, !present.contains_key(path)));
    };

    if let Some(path) = &files.ca {
        let mut bundle = content(path);
        let held = Certificate::parse_all(&bundle).unwrap_or_default();
        let missing: Vec<Certificate> = grant.authorities.iter().filter(|ca| !held.contains(ca)).cloned().collect();
        if held.iter().any(|ca| grant.dropped.contains(ca)) {
            let kept: Vec<Certificate> =
                held.into_iter().filter(|ca| !grant.dropped.contains(ca)).chain(missing).collect();
            want(path, to_pem(&kept).into_bytes(), PUBLIC, Purpose::Identity);
        } else if !missing.is_empty() {
            bundle.extend(bundle.last().filter(|last| **last != b'\n').map(|_| b'\n'));
            want(path, [bundle, to_pem(&missing).into_bytes()].concat(), PUBLIC, Purpose::Trust);
        }
    }
    let (Some(signer), Some(certificate), Some(key)) = (&grant.signer, &files.certificate, &files.key) else {
        return Ok(wanted);
    };
    let held = Identity::parse(&content(certificate), &content(key)).map(|held| held.chain).unwrap_or_default();
    let omits_common_name = program.kind == ProgramKind::Patroni;
    let has_unwanted_name = omits_common_name && held.first().is_some_and(|leaf| leaf.common_name.is_some());
    if grant.renews || has_unwanted_name || !held.iter().any(|link| link.was_issued_by(signer)) {
        let (keyring, now) = (&updater.run.inputs.connected.keyring, updater.target.facts.basic_facts.system.clock.now);
        let mut identity = match held.first().filter(|_| grant.renews) {
            Some(earlier) => keyring.authority(signer)?.reissue(earlier, now)?,
            None => {
                let name = program.kind.issued_name(updater.target.host_name());
                let request = Request { omits_common_name, ..keyring.client_request(name) };
                keyring.authority(signer)?.issue(&request, now)?
            }
        };
        if held.first().is_some_and(|earlier| earlier.was_issued_by(signer)) {
            identity.extend_chain(held.into_iter().skip(1));
        } else if let Some(cross_signer) = &grant.cross_signer {
            identity.chain.push(keyring.authority(cross_signer)?.cross_sign(&keyring.authority(signer)?, now)?);
            identity.extend_chain(held.into_iter().skip(1));
        }
        let (chain, key_pem) = identity.expose_pem();
        if certificate == key {
            want(key, [chain, key_pem].concat(), PRIVATE, Purpose::Identity);
        } else {
            want(certificate, chain, PUBLIC, Purpose::Identity);
            want(key, key_pem, PRIVATE, Purpose::Identity);
        }
    }
    Ok(wanted)
}
