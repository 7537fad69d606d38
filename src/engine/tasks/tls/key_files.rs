//! A member's certificates and keys, and the files that hold them. This module touches no host.

use std::collections::BTreeMap;

use crate::etcd::Role;
use crate::model::{StoredFile, certificate_beside};
use crate::observe::Keyring;
use crate::pki::{Authority, Identity, Requirement, to_pem};
use crate::plan::{MemberConfig, Provision};
use crate::problem::Result;
use crate::spec::ClusterSpec;

pub const PUBLIC: u32 = 0o644;
pub const PRIVATE: u32 = 0o600;

/// Returns the certificate and key for a port, or `None` if it has no TLS. Where the plan is to issue them, the first
/// suitable pair in `at_hand` is used instead.
pub fn provide(
    config: &MemberConfig,
    role: Role,
    at_hand: impl IntoIterator<Item = Identity>,
    (spec, keyring): (&ClusterSpec, &Keyring),
    now: i64,
) -> Result<Option<Identity>> {
    let Some(tls) = &config.endpoint(role).tls else { return Ok(None) };
    match &tls.provision {
        Provision::Keep => Ok(keyring.identity(&config.host, role).cloned().or_else(|| at_hand.into_iter().next())),
        Provision::Supplied => {
            Ok(spec.host(&config.host).and_then(|spec| spec.certificates.as_ref()?.identity(role).cloned()))
        }
        Provision::Issue { authority, request } => {
            let as_good =
                Requirement { names: request.names.clone(), usages: request.usages.clone(), ..tls.requirement.clone() };
            match at_hand.into_iter().find(|identity| as_good.defects(&identity.chain, now).is_empty()) {
                None => keyring.authority(authority)?.issue(request, now).map(Some),
                fitting => Ok(fitting),
            }
        }
    }
}

/// Returns a member's TLS files, by their paths on the host. `identities` are the server's and the peer's.
pub fn of_member(
    config: &MemberConfig,
    identities: [Option<&Identity>; 2],
    owner: &str,
) -> BTreeMap<String, StoredFile> {
    let (mut files, mut bundles) = (Vec::new(), Vec::new());
    for (role, identity) in Role::BOTH.into_iter().zip(identities) {
        let Some(tls) = &config.endpoint(role).tls else { continue };
        if let Some(identity) = identity.filter(|_| !matches!(tls.provision, Provision::Keep)) {
            let (chain, key) = identity.expose_pem();
            files.extend([(&tls.cert_file, chain, PUBLIC), (&tls.key_file, key, PRIVATE)]);
        }
        bundles.extend(tls.trusted_ca_file.as_ref().map(|path| (path, to_pem(&tls.bundle).into_bytes(), PUBLIC)));
    }
    let stored = |(path, content, mode): (&String, _, _)| {
        (config.host_path(path), StoredFile { content, owner: owner.to_owned(), mode })
    };
    files.into_iter().chain(bundles).map(stored).collect()
}

/// Returns the files of a CA's certificate and of its key, in that order. Only root may read them.
pub fn of_authority(config: &MemberConfig, authority: Authority, key_file: String) -> Vec<(String, StoredFile)> {
    // The certificate is skipped if its usual path is a file that etcd trusts, since that may hold other CAs too.
    let is_trusted_file = |path: &String| {
        let files = [&config.client.tls, &config.peer.tls].into_iter().flatten().flat_map(|tls| &tls.trusted_ca_file);
        files.map(|file| config.host_path(file)).any(|file| file == *path)
    };
    let certificate_file = certificate_beside(&key_file).filter(|path| !is_trusted_file(path));
    let certificate = certificate_file.map(|path| (path, to_pem(&[authority.certificate]).into_bytes()));
    let files = certificate.into_iter().chain([(key_file, authority.key.expose_pem().to_vec())]);
    files.map(|(path, content)| (path, StoredFile { content, owner: "root".into(), mode: PRIVATE })).collect()
}
