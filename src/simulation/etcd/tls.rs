//! The TLS of a simulated etcd. rustls judges each certificate, as Go's TLS does in the real one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection};

/// The PEM files of one port. etcd reads the trusted CAs only as it starts, and the others at each handshake.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TlsFiles {
    pub chain: Arc<str>,
    pub key: Arc<str>,
    pub trusted: Option<Arc<str>>,
}

// Most of a trial's time would otherwise go into parsing the same files and repeating the same handshakes.
thread_local! {
    static SERVERS: RefCell<HashMap<TlsFiles, Result<Arc<ServerConfig>, String>>> = RefCell::default();
    static PEERS: RefCell<HashMap<(TlsFiles, TlsFiles, String), bool>> = RefCell::default();
}

fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect()
}

impl TlsFiles {
    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(self.trusted.as_deref().unwrap_or_default()));
        roots
    }

    fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap()
    }

    fn server_config(&self) -> Result<Arc<ServerConfig>, String> {
        let verifier = match self.trusted {
            Some(_) => WebPkiClientVerifier::builder_with_provider(self.roots().into(), provider()).build().unwrap(),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_client_cert_verifier(verifier);
        let config = builder.with_single_cert(certificates(&self.chain), self.private_key());
        let mut config = config.map_err(|error| error.to_string())?;
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }

    /// Shakes hands with a client, and returns the common name in the client's certificate.
    pub fn accept(&self, client: ClientConfig, name: ServerName<'static>) -> Result<Option<String>, String> {
        let config = SERVERS
            .with_borrow_mut(|known| known.entry(self.clone()).or_insert_with(|| self.server_config()).clone())?;
        let mut client = Connection::from(ClientConnection::new(client.into(), name).unwrap());
        let mut server = Connection::from(ServerConnection::new(config).unwrap());
        while server.is_handshaking() {
            deliver(&mut client, &mut server)?;
            deliver(&mut server, &mut client)?;
        }
        let presented = server.peer_certificates().and_then(<[_]>::first);
        let certificate = presented.map(|der| x509_parser::parse_x509_certificate(der).unwrap().1);
        Ok(certificate.and_then(|one| Some(one.subject().iter_common_name().next()?.as_str().ok()?.to_owned())))
    }

    /// Whether a member with the files `dialler` can connect to this port under `name`.
    pub fn accepts_peer(&self, dialler: &Self, name: &str) -> bool {
        let shake_hands = || {
            let builder =
                ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
            let builder = builder.with_root_certificates(dialler.roots());
            let client = builder.with_client_auth_cert(certificates(&dialler.chain), dialler.private_key());
            client.is_ok_and(|client| self.accept(client, name.to_owned().try_into().unwrap()).is_ok())
        };
        let key = (self.clone(), dialler.clone(), name.to_owned());
        PEERS.with_borrow_mut(|known| *known.entry(key).or_insert_with(shake_hands))
    }
}

fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), String> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).unwrap();
    }
    let mut unread = &bytes[..];
    while !unread.is_empty() {
        to.read_tls(&mut unread).unwrap();
        to.process_new_packets().map_err(|error| error.to_string())?;
    }
    Ok(())
}
