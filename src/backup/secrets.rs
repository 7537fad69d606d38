//! The private keys that a restore onto blank hosts needs. Only an encrypted backup has them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::SecretSlice;
use serde::{Deserialize, Serialize};

/// These fields are a stored format, as are those of the next type.
#[derive(Default, Serialize, Deserialize)]
pub struct Secrets {
    /// The clients' CA, and then the peers' if it differs.
    pub authorities: Vec<SavedAuthority>,
    /// The files that `auth-token` names, in Base64, by option.
    token_keys: BTreeMap<String, String>,
}

/// A CA's certificates and key, in PEM.
#[derive(Serialize, Deserialize)]
pub struct SavedAuthority {
    pub certificates: String,
    pub key: String,
}

impl Secrets {
    pub fn add_token_key(&mut self, option: &str, key: &[u8]) {
        self.token_keys.insert(option.to_owned(), BASE64_STANDARD.encode(key));
    }

    pub fn token_keys(&self) -> BTreeMap<String, SecretSlice<u8>> {
        let decoded = |(option, key): (&String, _)| Some((option.clone(), BASE64_STANDARD.decode(key).ok()?.into()));
        self.token_keys.iter().filter_map(decoded).collect()
    }
}
