//! Private keys. No type here can be serialized, or shows a key when it is printed.

use rcgen::KeyPair;
use secrecy::{ExposeSecret, SecretSlice};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::{Certificate, to_pem};
use crate::problem::{Problem, Result};

#[derive(Clone, Debug)]
pub struct PrivateKey {
    pem: SecretSlice<u8>,
    public_key: Vec<u8>,
}

impl PrivateKey {
    pub fn parse(pem: &[u8]) -> Result<Self> {
        let mut key = Self { pem: pem.to_vec().into(), public_key: Vec::new() };
        key.public_key = key.pair()?.public_key_raw().to_vec();
        Ok(key)
    }

    pub fn belongs_to(&self, certificate: &Certificate) -> bool {
        self.public_key == certificate.public_key
    }

    pub fn expose_pem(&self) -> &[u8] {
        self.pem.expose_secret()
    }

    pub(super) fn der(&self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(self.expose_pem())
            .map_err(|_| Problem::new("holds no unencrypted PEM private key"))
    }

    pub(super) fn pair(&self) -> Result<KeyPair> {
        KeyPair::try_from(&self.der()?)
            .map_err(|_| Problem::new("is not an RSA (2048 bits or more), ECDSA or Ed25519 key"))
    }
}

/// A certificate with its own key, followed by any intermediates.
#[derive(Clone, Debug)]
pub struct Identity {
    pub chain: Vec<Certificate>,
    pub key: PrivateKey,
}

impl Identity {
    pub fn new(chain: Vec<Certificate>, key: PrivateKey) -> Result<Self> {
        if chain.first().is_some_and(|leaf| key.belongs_to(leaf)) {
            Ok(Self { chain, key })
        } else {
            Err(Problem::new("is not the key of its certificate"))
        }
    }

    pub fn parse(certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self> {
        Self::new(Certificate::parse_all(certificate_pem)?, PrivateKey::parse(key_pem)?)
    }

    /// Appends the intermediates that the chain doesn't have yet.
    pub fn extend_chain(&mut self, intermediates: impl IntoIterator<Item = Certificate>) {
        for certificate in intermediates {
            if !self.chain.contains(&certificate) {
                self.chain.push(certificate);
            }
        }
    }

    /// Returns the chain and the key, each as PEM.
    pub fn expose_pem(&self) -> (Vec<u8>, Vec<u8>) {
        (to_pem(&self.chain).into_bytes(), self.key.expose_pem().to_vec())
    }
}
