//! Logging in to a host whose key checks out.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use russh::Preferred;
use russh::client::{self, Handle};
use russh::keys::{HashAlg, PublicKey, PublicKeyOrCertificate};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::config::{Config, Destination, UnknownKeyPolicy};
use super::known_hosts::{self, KnownKeys, Verdict};
use crate::problem::{Problem, Result};
use crate::wording::shell_word;

/// With three unanswered, a dead host is noticed in about 20 s.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// Long enough to touch a hardware key.
const LOGIN_DEADLINE: Duration = Duration::from_secs(60);
/// A host that is up but busy gets longer than one that is silent.
const GREETING_DEADLINE: Duration = Duration::from_secs(10);
/// Allows for two lost SYNs.
pub const DIAL_DEADLINE: Duration = Duration::from_secs(5);

pub type Session = Handle<KeyChecker>;

pub trait UnknownKeyPrompt {
    /// `None` when there is nobody to ask.
    async fn trust(&self, question: String) -> Option<bool>;
}

/// All that it takes to log in to the same machine again, with no question asked.
pub struct Login {
    config: Config,
    keys: KeyChecker,
    pub address: IpAddr,
}

#[derive(Clone)]
pub struct KeyChecker {
    known: KnownKeys,
    just_accepted: Option<PublicKey>,
}

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error(transparent)]
    Ssh(#[from] russh::Error),
    #[error("the host key is not trusted")]
    HostKey(Verdict, Box<PublicKey>),
    #[error("{0}")]
    Network(std::io::Error),
}

impl client::Handler for KeyChecker {
    type Error = HandshakeError;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, HandshakeError> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = offered else { return Ok(false) };
        match self.known.judge(key) {
            Verdict::Known => Ok(true),
            Verdict::Unknown if self.just_accepted.as_ref() == Some(key) => Ok(true),
            verdict => Err(HandshakeError::HostKey(verdict, Box::new(key.clone()))),
        }
    }
}

impl Login {
    pub async fn first(destination: &Destination, prompt: &impl UnknownKeyPrompt) -> Result<(Self, Session)> {
        let config = Config::resolve(destination).await?;
        let files = config.user_known_hosts.iter().chain(&config.global_known_hosts);
        let mut keys = KeyChecker { known: KnownKeys::load(&config.known_hosts_name(), files), just_accepted: None };
        let mut attempt = handshake(&config.host, &config, &keys).await;
        // Asking between two attempts keeps a person's pause out of every deadline.
        if let Err(HandshakeError::HostKey(Verdict::Unknown, key)) = attempt {
            accept_unknown(&config, &key, prompt).await?;
            keys.just_accepted = Some(*key);
            attempt = handshake(&config.host, &config, &keys).await;
        }
        let (session, address) = attempt.map_err(|error| explain(error, &config))?;
        let session = authenticate(session, &config).await?;
        Ok((Self { config, keys, address }, session))
    }

    /// By address, since its name may stand for several machines.
    pub async fn again(&self) -> Result<Session> {
        let attempt = handshake(&self.address.to_string(), &self.config, &self.keys).await;
        authenticate(attempt.map_err(|error| explain(error, &self.config))?.0, &self.config).await
    }
}

async fn handshake(host: &str, config: &Config, keys: &KeyChecker) -> Result<(Session, IpAddr), HandshakeError> {
    // Asking for a kind of key that isn't on file would look like a changed key.
    let mut key_kinds = Preferred::default().key.into_owned();
    key_kinds.sort_by_key(|kind| !keys.known.has_key_for(kind));
    let settings = client::Config {
        preferred: Preferred { key: key_kinds.into(), ..Preferred::default() },
        keepalive_interval: Some(KEEPALIVE),
        keepalive_max: 3,
        ..client::Config::default()
    };
    let timed_out = |_| HandshakeError::Network(std::io::ErrorKind::TimedOut.into());
    let dialling = TcpStream::connect((host, config.port));
    let dialled = timeout(config.connect_timeout.unwrap_or(DIAL_DEADLINE), dialling).await.map_err(timed_out)?;
    let stream = dialled.map_err(HandshakeError::Network)?;
    let address = stream.set_nodelay(true).and_then(|()| stream.peer_addr()).map_err(HandshakeError::Network)?.ip();
    // No keepalive gets past an upload that is stuck.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(4 * KEEPALIVE)).ok();
    let greeting = client::connect_stream(Arc::new(settings), stream, keys.clone());
    let session = timeout(config.connect_timeout.unwrap_or(GREETING_DEADLINE), greeting).await.map_err(timed_out)??;
    Ok((session, address))
}

async fn authenticate(mut session: Session, config: &Config) -> Result<Session> {
    let too_slow = |_| Problem::new("the SSH login timed out").remedy("Check the host's sshd and your SSH agent.");
    timeout(LOGIN_DEADLINE, super::auth::log_in(&mut session, config)).await.map_err(too_slow)??;
    Ok(session)
}

async fn accept_unknown(config: &Config, key: &PublicKey, prompt: &impl UnknownKeyPrompt) -> Result<()> {
    let name = config.known_hosts_name();
    let described =
        format!("the host key of {name} is unknown ({} {})", key.algorithm(), key.fingerprint(HashAlg::Sha256));
    let accepted = match config.unknown_keys {
        UnknownKeyPolicy::Accept => true,
        UnknownKeyPolicy::Refuse => false,
        UnknownKeyPolicy::Ask => prompt.trust(format!("SSH: {described}.\nTrust it?")).await.unwrap_or(false),
    };
    if !accepted {
        return Err(Problem::new(described).remedy(format!(
            "Check the fingerprint and connect once with `ssh -p {} {}`, or set StrictHostKeyChecking=accept-new.",
            config.port, config.host
        )));
    }
    let Some(file) = config.user_known_hosts.first() else { return Ok(()) };
    known_hosts::remember(file, &name, key).map_err(|error| {
        Problem::new(format!("can't add the host key to {}: {error}", file.display()))
            .remedy("Make that file writable.")
    })
}

fn explain(error: HandshakeError, config: &Config) -> Problem {
    let name = config.known_hosts_name();
    match error {
        HandshakeError::HostKey(Verdict::Changed { file }, key) => {
            let quoted = |word: &str| shell_word(word).unwrap_or_default();
            Problem::new(format!("the host key of {name} has changed (it is now {})", key.fingerprint(HashAlg::Sha256)))
                .remedy(format!(
                    "If the host was rebuilt, forget the old key: ssh-keygen -f {} -R {}",
                    quoted(&file.to_string_lossy()),
                    quoted(&name)
                ))
        }
        HandshakeError::HostKey(Verdict::Revoked { file }, _) => {
            Problem::new(format!("the host key of {name} is revoked in {}", file.display()))
                .remedy("Give the host a new key.")
        }
        error => Problem::new(format!("unreachable over SSH at {} port {}: {error}", config.host, config.port))
            .remedy("Bring the host up, or correct its ansible_host and ansible_port."),
    }
}
