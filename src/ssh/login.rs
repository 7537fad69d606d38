//! Logs in to a host. The first login may prompt the operator, and later ones never do.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use russh::keys::{HashAlg, PublicKey};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;

use super::auth::{AuthError, Credentials};
use super::config::{Config, UnknownKeyPolicy};
use super::connection::Connection;
use super::handshake::{ConnectParams, HandshakeError, KeyChecker, Session};
use super::keys::KeyFiles;
use super::known_hosts;
use super::known_hosts::{KnownKeys, Verdict};
use super::known_hosts_command::KnownHostsCommand;
use super::password::Password;
use crate::problem::{Problem, Result};

/// Long enough to touch a hardware key.
const LOGIN_DEADLINE: Duration = Duration::from_secs(60);

pub trait Prompt {
    /// Asks whether to trust a host key. Returns `None` if there is nobody to ask.
    async fn trust(&self, question: String) -> Option<bool>;

    /// Asks for a passphrase or a password. Returns `None` if there is nobody to ask.
    async fn secret(&self, _question: String) -> Option<SecretString> {
        None
    }
}

pub enum PasswordSource {
    Given(Option<Arc<Password>>),
    /// The operator is asked for a password if the keys are not enough.
    Terminal,
}

/// Everything that is needed to log in to the same machine again without a prompt.
pub struct Login {
    params: ConnectParams,
    credentials: Credentials,
}

impl Login {
    /// Logs in for the first time. Prompts come between connection attempts, so the operator's time
    /// counts against no timeout.
    pub async fn first(
        config: Config,
        via: Option<Arc<Connection>>,
        key_files: Arc<KeyFiles>,
        password: PasswordSource,
        prompt: &impl Prompt,
    ) -> Result<(Self, Session)> {
        let (mut known, command) = (KnownKeys::load(&config)?, KnownHostsCommand::of(&config));
        command.add_to(&mut known, None).await?;
        let checker = KeyChecker { known, command, just_accepted: None };
        let (given, mut may_ask) = match password {
            PasswordSource::Given(password) => (password, false),
            PasswordSource::Terminal => (None, true),
        };
        let params = ConnectParams { config, via, checker, dialled: None };
        let mut login = Self { params, credentials: Credentials::new(key_files, given) };

        // Each pass but the last deals with one encrypted key file, or moves on to the password.
        let mut failure = Problem::default();
        for _ in 0..login.params.config.key_files.len() + 3 {
            let mut session = login.meet(prompt).await?;
            let (config, credentials) = (&login.params.config, &mut login.credentials);
            failure = match authenticate(&mut session, config, credentials, true).await {
                Ok(()) => return Ok((login, session)),
                Err(AuthError::Locked(file)) => {
                    drop(session);
                    credentials.key_files.unlock(&file, prompt).await;
                    AuthError::Locked(file).into()
                }
                Err(AuthError::PasswordUntried(problem)) if credentials.uses_keys => {
                    drop(session);
                    if std::mem::take(&mut may_ask) {
                        let typed = prompt.secret(format!("SSH password for {}@{}", config.user, config.host)).await;
                        let typed = typed.filter(|text| !text.expose_secret().is_empty());
                        credentials.password = typed.map(|text| Arc::new(Password::new(text)));
                    }
                    if credentials.password.is_none() {
                        return Err(problem);
                    }
                    credentials.uses_keys = credentials.has_accepted_key();
                    problem
                }
                Err(error) => return Err(error.into()),
            };
        }
        Err(failure)
    }

    async fn meet(&mut self, prompt: &impl Prompt) -> Result<Session> {
        let params = &mut self.params;
        let mut attempt = params.handshake().await;
        if let Err(HandshakeError::HostKey(Verdict::Unknown, key)) = &attempt
            && params.checker.just_accepted.is_none()
        {
            accept_unknown(&params.config, key, prompt).await?;
            params.checker.just_accepted = Some(*key.clone());
            attempt = params.handshake().await;
        }
        let (session, dialled) = attempt.map_err(|error| params.explain(error))?;
        params.dialled = dialled;
        Ok(session)
    }

    /// Returns the address that was dialled, or `None` if the host is behind a bastion or a ProxyCommand.
    pub fn dialled(&self) -> Option<IpAddr> {
        self.params.dialled
    }

    pub async fn again(&self) -> Result<Session> {
        let (mut session, _) = self.params.handshake().await.map_err(|error| self.params.explain(error))?;
        authenticate(&mut session, &self.params.config, &self.credentials, false).await?;
        Ok(session)
    }
}

async fn authenticate(
    session: &mut Session,
    config: &Config,
    credentials: &Credentials,
    may_unlock: bool,
) -> Result<(), AuthError> {
    let too_slow = |_| Problem::new("the SSH login timed out").remedy("Check the host's sshd and your SSH agent.");
    let finished = timeout(LOGIN_DEADLINE, credentials.present(session, config, may_unlock)).await;
    finished.map_err(too_slow).map_err(AuthError::Refused)?
}

async fn accept_unknown(config: &Config, key: &PublicKey, prompt: &impl Prompt) -> Result<()> {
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
