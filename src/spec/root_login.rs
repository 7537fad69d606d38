//! The credentials with which scaleup logs in as root when etcd's own authentication is on.

use secrecy::SecretString;

use super::certificates::load_identity;
use super::reader::Reader;
use super::{reader, variables as var};
use crate::input::Value;
use crate::inventory::HostScope;
use crate::pki::Identity;
use crate::problem::{Problem, Result};

#[derive(Clone, Debug, Default)]
pub struct RootCredentials {
    pub password: Option<SecretString>,
    /// A certificate and key whose common name is a user with the root role.
    pub identity: Option<Identity>,
}

impl RootCredentials {
    pub(super) fn read(reader: &mut Reader, scopes: &[HostScope]) -> Self {
        let password = reader.shared(scopes, var::ROOT_PASSWORD, password);
        let [certificate, key] =
            [var::ROOT_CERT_FILE, var::ROOT_KEY_FILE].map(|names| reader.shared(scopes, names, reader::local_path));
        let identity = match (certificate, key) {
            (None, None) => Ok(None),
            (Some(certificate), Some(key)) => load_identity(&certificate, &key).map(Some),
            _ => Err(Problem::new("only one of etcd_root_cert_file and etcd_root_key_file is set").remedy("Set both.")),
        };
        Self { password, identity: identity.map_err(|problem| reader.complain(problem)).ok().flatten() }
    }
}

/// Reads a password exactly as it was written, even if it looks like a number. This avoids `reader::text`, whose
/// error would quote it.
pub(super) fn password(value: &Value) -> Result<SecretString> {
    value.spelling().map(SecretString::from).ok_or_else(|| Problem::new("this is not text").remedy("Put it in quotes."))
}
