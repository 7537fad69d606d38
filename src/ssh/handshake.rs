//! Connects to a host's sshd, and checks its host key.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use russh::client::Handle;
use russh::keys::{HashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{Preferred, cipher, client, kex};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::config::{Config, Proxy};
use super::connection::Connection;
use super::known_hosts::{KnownKeys, Verdict};
use super::known_hosts_command::KnownHostsCommand;
use super::proxy::ProxyStderr;
use super::tunnel::{DIAL_DEADLINE, DialError, Tunnel};
use super::{proxy, tunnel};
use crate::problem::Problem;
use crate::wording::shell_word;

/// The connection ends after three unanswered keepalives, so a dead host is noticed in about 20 s.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// The timeout for the SSH handshake. It is longer than `DIAL_DEADLINE`, since the host is up and may only be busy.
const GREETING_DEADLINE: Duration = Duration::from_secs(10);
/// A ProxyCommand gets longer, since it may have to log in somewhere itself first.
const PROXY_COMMAND_DEADLINE: Duration = Duration::from_secs(30);
/// The pauses between retries when sshd hangs up at once. It does that while `MaxStartups` logins are under way, and
/// from OpenSSH 9.8 for at least 15 s to an address that has earned a penalty. The pauses add up to more than that even
/// if `scattered` halves each one.
const CROWDED_PAUSES_MS: [u64; 10] = [200, 400, 800, 1600, 3200, 6000, 6000, 6000, 6000, 6000];

pub type Session = Handle<KeyChecker>;

#[derive(Clone)]
pub struct KeyChecker {
    pub known: KnownKeys,
    pub command: KnownHostsCommand,
    pub just_accepted: Option<PublicKey>,
}

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error(transparent)]
    Ssh(#[from] russh::Error),
    #[error("the host key is not trusted")]
    HostKey(Verdict, Box<PublicKey>),
    #[error("{0}")]
    Network(std::io::Error),
    #[error("{0}")]
    KnownHostsCommand(Box<Problem>),
    #[error("{0}")]
    Bastion(DialError),
    #[error("{0}")]
    ProxyCommand(Box<Self>, Vec<String>),
}

impl client::Handler for KeyChecker {
    type Error = HandshakeError;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, HandshakeError> {
        let key: PublicKey = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.clone(),
            PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key().clone().into(),
        };
        let asking = self.command.add_to(&mut self.known, Some(&key)).await;
        asking.map_err(|problem| HandshakeError::KnownHostsCommand(problem.into()))?;
        let verdict = match offered {
            PublicKeyOrCertificate::PublicKey { .. } => self.known.judge(key.key_data()),
            PublicKeyOrCertificate::Certificate(certificate) => {
                let now = time::OffsetDateTime::now_utc().unix_timestamp().try_into().unwrap_or(0);
                self.known.judge_certificate(certificate, now)
            }
        };
        match verdict {
            Verdict::Known => Ok(true),
            Verdict::Unknown if self.just_accepted.as_ref() == Some(&key) => Ok(true),
            verdict => Err(HandshakeError::HostKey(verdict, Box::new(key))),
        }
    }
}

/// Everything that is needed to connect to one sshd.
pub struct ConnectParams {
    pub config: Config,
    pub via: Option<Arc<Connection>>,
    pub checker: KeyChecker,
    /// The address that was first connected to. Later connections use it, since the name may stand for
    /// several machines.
    pub dialled: Option<IpAddr>,
}

impl ConnectParams {
    /// Returns the session, and the host's address if it was dialled directly. Retries if sshd hangs up.
    pub async fn handshake(&self) -> Result<(Session, Option<IpAddr>), HandshakeError> {
        for pause in CROWDED_PAUSES_MS {
            match self.handshake_once().await {
                Err(error) if error.is_hang_up() => sleep(scattered(pause)).await,
                result => return result,
            }
        }
        self.handshake_once().await
    }

    async fn handshake_once(&self) -> Result<(Session, Option<IpAddr>), HandshakeError> {
        let (stream, address, proxy_stderr) = self.dial().await?;
        let usual = if proxy_stderr.is_some() { PROXY_COMMAND_DEADLINE } else { GREETING_DEADLINE };
        let greeting = client::connect_stream(Arc::new(self.settings()), stream, self.checker.clone());
        let greeted = timeout(self.config.connect_timeout.unwrap_or(usual), greeting).await;
        match (greeted.unwrap_or_else(|_| Err(timed_out())), proxy_stderr) {
            (Ok(session), _) => Ok((session, address)),
            (Err(error @ HandshakeError::HostKey(..)), _) | (Err(error), None) => Err(error),
            (Err(error), Some(proxy_stderr)) => {
                Err(HandshakeError::ProxyCommand(error.into(), proxy_stderr.lines().await))
            }
        }
    }

    async fn dial(&self) -> Result<(Tunnel, Option<IpAddr>, Option<ProxyStderr>), HandshakeError> {
        let (config, deadline) = (&self.config, self.config.connect_timeout.unwrap_or(DIAL_DEADLINE));
        if let Some(bastion) = &self.via {
            let odd = |()| HandshakeError::Network(std::io::Error::other("it is not a host name or an address"));
            let stream = bastion.dial_within(&config.host.parse().map_err(odd)?, config.port, deadline).await;
            return Ok((tunnel::with_slack(stream.map_err(HandshakeError::Bastion)?, ()), None, None));
        }
        if let Some(Proxy::Command(command)) = &config.proxy {
            let (stream, proxy_stderr) = proxy::run(command).map_err(HandshakeError::Network)?;
            return Ok((stream, None, Some(proxy_stderr)));
        }
        let host = self.dialled.map_or_else(|| config.host.clone(), |address| address.to_string());
        let dialled = timeout(deadline, TcpStream::connect((host, config.port))).await.map_err(|_| timed_out())?;
        let stream = dialled.map_err(HandshakeError::Network)?;
        let address = stream.set_nodelay(true).and_then(|()| stream.peer_addr()).map_err(HandshakeError::Network)?.ip();
        // A keepalive can't get past a stuck upload, so TCP needs a timeout of its own.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(4 * KEEPALIVE)).ok();
        Ok((Box::new(stream), Some(address), None))
    }

    fn settings(&self) -> client::Config {
        let (usual, known) = (Preferred::default(), &self.checker.known);
        // Prefer the key types that known_hosts has, since a key of another type would look like a changed key.
        let mut key_kinds = usual.key.to_vec();
        key_kinds.sort_by_key(|kind| !known.has_key_for(kind));
        let certified: Vec<_> = key_kinds.iter().filter(|kind| known.wants_certificate_for(kind)).cloned().collect();
        // russh leaves the NIST key exchanges out by default, and a FIPS policy allows little else.
        let mut exchanges = usual.kex.to_vec();
        let at = exchanges.iter().position(|name| *name == kex::DH_GEX_SHA256).unwrap_or(0);
        exchanges.splice(at..at, [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521]);
        // Processors have instructions for AES, so both ends spend less time on a large snapshot than with ChaCha20.
        let mut ciphers = usual.cipher.to_vec();
        ciphers.sort_by_key(|name| *name != cipher::AES_256_GCM);
        client::Config {
            preferred: Preferred {
                cipher: ciphers.into(),
                kex: exchanges.into(),
                key: key_kinds.into(),
                host_key_certificates: certified.into(),
                ..usual
            },
            keepalive_interval: Some(KEEPALIVE),
            keepalive_max: 3,
            ..client::Config::default()
        }
    }

    pub fn explain(&self, error: HandshakeError) -> Problem {
        let (config, name) = (&self.config, self.config.known_hosts_name());
        let unreachable = |way: &str, why: &dyn std::fmt::Display| {
            Problem::new(format!("unreachable over SSH at {} port {}{way}: {why}", config.host, config.port))
        };
        let problem = match error {
            HandshakeError::HostKey(Verdict::Changed { file }, key) => {
                let quoted = |word: &str| shell_word(word).unwrap_or_default();
                let fingerprint = key.fingerprint(HashAlg::Sha256);
                Problem::new(format!("the host key of {name} has changed (it is now {fingerprint})")).remedy(format!(
                    "If the host was rebuilt, forget the old key: ssh-keygen -f {} -R {}",
                    quoted(&file.to_string_lossy()),
                    quoted(&name)
                ))
            }
            HandshakeError::HostKey(Verdict::Revoked { file }, _) => {
                Problem::new(format!("the host key of {name} is revoked in {}", file.display()))
                    .remedy("Give the host a new SSH host key.")
            }
            HandshakeError::HostKey(Verdict::BadCertificate { defect }, _) => {
                Problem::new(format!("the host certificate of {} {defect}", config.principal()))
                    .remedy("Have the host's key signed again, or connect by a name that its certificate has.")
            }
            HandshakeError::Ssh(russh::Error::NoCommonAlgo { kind, theirs, .. }) => {
                Problem::new(format!("sshd offers no {kind:?} algorithm that scaleup supports"))
                    .evidence([theirs.join(",")])
                    .remedy("Allow one of OpenSSH's default algorithms in sshd.")
            }
            HandshakeError::Bastion(error @ DialError::Forbidden(_)) => {
                Problem::new(format!("the bastion can't reach {}: {error}", config.host))
                    .remedy("Allow forwarding there, with AllowTcpForwarding and PermitOpen.")
            }
            // sshd reports every failure to connect in the same way, so this may not have been a refusal.
            HandshakeError::Bastion(DialError::Refused) => unreachable(" from the bastion", &"it could not connect"),
            HandshakeError::Bastion(error) => unreachable(" from the bastion", &error),
            HandshakeError::ProxyCommand(error, lines) => unreachable(" through the ProxyCommand", &error)
                .evidence(lines)
                .remedy("Bring the host up, or correct the ProxyCommand."),
            HandshakeError::KnownHostsCommand(problem) => *problem,
            error if error.is_hang_up() => unreachable("", &"sshd keeps closing the connection").remedy(
                "Check sshd's log, MaxStartups, PerSourcePenalties, and anything that bans addresses on that host.",
            ),
            error => unreachable("", &error),
        };
        problem.remedy(
            "Bring the host up, or correct its ansible_host and ansible_port. If it is permanently gone, list it under \
             [old_etcd].",
        )
    }
}

impl HandshakeError {
    fn is_hang_up(&self) -> bool {
        match self {
            Self::Ssh(russh::Error::Disconnect | russh::Error::IO(_)) => true,
            // Retry only if sshd hung up before its greeting. Otherwise the command might repeat a failed login.
            Self::ProxyCommand(_, lines) => lines.iter().any(|line| line.contains("_exchange_identification")),
            _ => false,
        }
    }
}

fn timed_out() -> HandshakeError {
    HandshakeError::Network(std::io::ErrorKind::TimedOut.into())
}

/// Returns a random time from half to all of `milliseconds`, so that connections that were refused
/// together don't retry together.
fn scattered(milliseconds: u64) -> Duration {
    let mut random = [0];
    aws_lc_rs::rand::fill(&mut random).ok();
    Duration::from_millis(milliseconds / 2 + milliseconds * u64::from(random[0]) / 512)
}
