//! TLS client settings for talking to etcd.

use std::sync::{Arc, OnceLock};

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme, crypto};

use super::{Certificate, Identity, Requirement};
use crate::problem::{Problem, Result};
use crate::wording::enumerated;

/// The server must meet `requirement`, or present exactly `pinned`: the certificate read off its own disk.
pub fn client_config(
    requirement: Requirement,
    pinned: Option<Certificate>,
    identity: Option<&Identity>,
) -> Result<ClientConfig> {
    config(Some(requirement), pinned, identity, Arc::default())
}

/// Returns settings that accept any server certificate, for checking a program's health from its own host. Nothing
/// secret may be sent with them.
pub fn any_server_config() -> Result<ClientConfig> {
    config(None, None, None, Arc::default())
}

/// Like `any_server_config`, but also returns a cell that receives the certificate that the server presents.
pub fn witness_config() -> Result<(ClientConfig, Arc<OnceLock<Certificate>>)> {
    let shown = Arc::<OnceLock<Certificate>>::default();
    Ok((config(None, None, None, shown.clone())?, shown))
}

fn config(
    requirement: Option<Requirement>,
    pinned: Option<Certificate>,
    identity: Option<&Identity>,
    shown: Arc<OnceLock<Certificate>>,
) -> Result<ClientConfig> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(Problem::new)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { requirement, pinned, shown, provider }));
    let Some(identity) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = identity.chain.iter().map(|certificate| certificate.der.clone()).collect();
    builder.with_client_auth_cert(chain, identity.key.der()?).map_err(Problem::new)
}

#[derive(Debug)]
struct Verifier {
    requirement: Option<Requirement>,
    pinned: Option<Certificate>,
    shown: Arc<OnceLock<Certificate>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(requirement) = &self.requirement else {
            Certificate::from_der(leaf.clone().into_owned()).into_iter().for_each(|leaf| drop(self.shown.set(leaf)));
            return Ok(ServerCertVerified::assertion());
        };
        if self.pinned.as_ref().is_some_and(|pinned| pinned.der == *leaf) {
            return Ok(ServerCertVerified::assertion());
        }
        let chain = [leaf].into_iter().chain(intermediates).map(|der| Certificate::from_der(der.clone().into_owned()));
        let complaint = match chain.collect::<Result<Vec<_>>>().map(|chain| requirement.defects(&chain, super::now())) {
            Ok(defects) if defects.is_empty() => return Ok(ServerCertVerified::assertion()),
            Ok(defects) => enumerated(defects),
            Err(problem) => problem.cause,
        };
        Err(Error::General(format!("its certificate {complaint}")))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
