//! Works out which of a client's files must be written, from what is on its host now.

use super::client::Turn;
use super::files::PendingFile;
use crate::engine::Run;
use crate::engine::key_files::{PRIVATE, PUBLIC};
use crate::engine::target::Target;
use crate::host::clients::{Program, ProgramKind, Purpose};
use crate::host::{StoredFile, env_file::is_secret};
use crate::input::secrets::masked;
use crate::pki::{Certificate, Identity, to_pem};
use crate::plan::Job;
use crate::problem::{Problem, Result};

pub(super) async fn foreseen(run: &Run<'_>, target: &Target<'_>) -> Result<Vec<PendingFile>> {
    let Job::Repoint(job) = target.job else { return Ok(Vec::new()) };
    let turn = Turn::new(run, target, job)?;
    let (_, program) = turn.look().await?;
    Ok(pending(&turn, &program).await?.into_iter().map(|(file, _)| file).collect())
}

/// The config comes last, as the kubelet acts on it at once.
pub(super) async fn pending(turn: &Turn<'_>, program: &Program) -> Result<Vec<(PendingFile, Purpose)>> {
    let owner = program.user.clone().unwrap_or_else(|| "root".into());
    let stored = |content: &[u8], mode| StoredFile { content: content.to_vec(), owner: owner.clone(), mode };
    let mut pending = Vec::new();
    for (path, content, mode, purpose, is_new) in credentials(turn, program).await? {
        let before = (!is_new).then(|| stored(&[], mode));
        pending.extend(
            PendingFile::unless_present(path, stored(&content, mode), before.as_ref(), true).zip(Some(purpose)),
        );
    }
    if turn.job.changes_list {
        let text = config(turn, program)?;
        let is_private = is_secret(&text) || text.contains("PRIVATE KEY") || masked(&text) != text;
        let mode = if is_private { PRIVATE } else { PUBLIC };
        let before = program.text.as_ref().map(|text| stored(text.as_bytes(), mode));
        let file =
            PendingFile::unless_present(program.file.clone(), stored(text.as_bytes(), mode), before.as_ref(), false);
        pending.extend(file.zip(Some(Purpose::Config)));
    }
    Ok(pending)
}

fn config(turn: &Turn<'_>, program: &Program) -> Result<String> {
    let edited = match (&program.obstacle, &program.syntax, &turn.wish.template) {
        (Some(why), ..) => Err(why.clone()),
        (None, Some(syntax), _) => syntax.rewrite(program.text.as_deref().unwrap_or_default(), &turn.job.endpoints),
        (None, None, Some(template)) => return template.render(&turn.job.members),
        (None, None, None) => Err("it has no template".into()),
    };
    edited.map_err(|why| {
        let remedy = format!("Put this list there yourself: {}", turn.job.endpoints.join(","));
        Problem::new(why).context(&program.file).remedy(remedy)
    })
}

/// Each with its path, content, mode and purpose, and whether it is new. A join on the same host may have left them.
async fn credentials(turn: &Turn<'_>, program: &Program) -> Result<Vec<(String, Vec<u8>, u32, Purpose, bool)>> {
    let (grant, files, mut wanted) = (&turn.job.grant, &program.tls_files, Vec::new());
    if grant.is_empty() {
        return Ok(wanted);
    }
    let paths: Vec<&str> =
        [&files.ca, &files.certificate, &files.key].into_iter().flatten().map(String::as_str).collect();
    let present = turn.target.host.read_files(&paths).await?;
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
    if grant.renews || !held.iter().any(|link| link.was_issued_by(signer)) {
        let (keyring, now) = (&turn.run.inputs.sighting.keyring, turn.target.facts.survey.system.clock.now);
        let mut identity = match held.first().filter(|_| grant.renews) {
            Some(earlier) => keyring.authority(signer)?.reissue(earlier, now)?,
            None => keyring.authority(signer)?.issue(&keyring.client_request(common_name(turn)), now)?,
        };
        if held.first().is_some_and(|earlier| earlier.was_issued_by(signer)) {
            identity.extend_chain(held.into_iter().skip(1));
        } else if let Some(sponsor) = &grant.sponsor {
            identity.chain.push(keyring.authority(sponsor)?.vouch_for(&keyring.authority(signer)?, now)?);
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

/// With etcd's own authentication on, this is the user. For an API server it is the name that kubeadm gives.
fn common_name<'t>(turn: &Turn<'t>) -> &'t str {
    match turn.job.program {
        ProgramKind::ApiServer | ProgramKind::Kubeadm => "kube-apiserver-etcd-client",
        _ => turn.target.host_name(),
    }
}
