//! Certificates and keys on the operator's machine.

use std::path::{Path, PathBuf};

use super::reader::Reader;
use super::{reader, variables as var};
use crate::etcd::Role;
use crate::input::read_text;
use crate::inventory::HostScope;
use crate::pki::{Certificate, Identity, PrivateKey};
use crate::problem::{Problem, Result};

#[derive(Clone, Debug, Default)]
pub struct SuppliedAuthority {
    pub certificates: Vec<Certificate>,
    pub key: Option<PrivateKey>,
}

/// One host's certificates from `etcd_certs_dir`. A host that is already a member needs none.
#[derive(Clone, Debug)]
pub struct SuppliedCertificates {
    pub folder: PathBuf,
    pub trust: Vec<Certificate>,
    server: Option<Identity>,
    peer: Option<Identity>,
}

impl SuppliedAuthority {
    /// Loads a CA's certificates, and its key if that file exists.
    pub(super) fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let key = key.exists().then(|| load(key, PrivateKey::parse)).transpose()?;
        Ok(Self { certificates: load(certificate, authorities)?, key })
    }

    pub fn parse(certificates: &str, key: &str) -> Result<Self> {
        Ok(Self { certificates: authorities(certificates.as_bytes())?, key: Some(PrivateKey::parse(key.as_bytes())?) })
    }

    pub(super) fn read(reader: &mut Reader, scopes: &[HostScope]) -> Self {
        let certificates = reader
            .shared(scopes, var::CA_CERT_FILE, |value| load(&reader::local_path(value)?, authorities))
            .unwrap_or_default();
        let key = reader.shared(scopes, var::CA_KEY_FILE, |value| load(&reader::local_path(value)?, PrivateKey::parse));
        if key
            .as_ref()
            .is_some_and(|key| !certificates.is_empty() && !certificates.iter().any(|one| key.belongs_to(one)))
        {
            reader.complain(
                Problem::new("etcd_ca_key_file is not the key of etcd_ca_cert_file").remedy("Supply a matching pair."),
            );
        }
        Self { certificates, key }
    }
}

impl SuppliedCertificates {
    pub(super) fn load(root: &Path, host: &str) -> Result<Self> {
        if !root.is_dir() {
            return Err(Problem::new(format!("{} is not a folder", root.display())).remedy("Correct the path."));
        }
        let folder = root.join(host);
        let identity = |role: Role| {
            let [certificate, key] = ["crt", "key"].map(|ending| folder.join(format!("{}.{ending}", role.file_stem())));
            certificate.exists().then(|| load_identity(&certificate, &key)).transpose()
        };
        let ca = root.join("ca.crt");
        let trust = if ca.exists() { load(&ca, authorities)? } else { Vec::new() };
        Ok(Self { trust, server: identity(Role::Client)?, peer: identity(Role::Peer)?, folder })
    }

    pub fn identity(&self, role: Role) -> Option<&Identity> {
        role.pick(&self.server, &self.peer).as_ref()
    }
}

fn authorities(pem: &[u8]) -> Result<Vec<Certificate>> {
    let certificates = Certificate::parse_all(pem)?;
    if certificates.iter().all(|one| one.is_ca) {
        Ok(certificates)
    } else {
        Err(Problem::new("holds a certificate that is not a CA"))
    }
}

pub(super) fn load_identity(certificate: &Path, key: &Path) -> Result<Identity> {
    let chain = load(certificate, Certificate::parse_all)?;
    load(key, |pem| Identity::new(chain.clone(), PrivateKey::parse(pem)?))
}

fn load<T>(path: &Path, parse: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
    read_text(path).and_then(|text| parse(text.as_bytes())).map_err(|problem| {
        Problem { cause: format!("{} {}", path.display(), problem.cause), ..problem }
            .remedy("Supply the right PEM file.")
    })
}
