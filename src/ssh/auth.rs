//! Authenticates the SSH user: first with keys and certificates, and then with a password.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Dialogue};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{HashAlg, PrivateKeyWithHashAlg};
use russh::{MethodKind, Signer};
use secrecy::ExposeSecret;

use super::config::Config;
use super::handshake::Session;
use super::keys::{Holder, KeyFiles, Offer};
use super::locked;
use super::password::Password;
use crate::problem::Problem;

/// Keyboard-interactive login may take several rounds, since PAM sends notices as rounds with no question.
const MOST_ROUNDS: usize = 8;

type Agent = AgentClient<tokio::net::UnixStream>;

pub struct Credentials {
    pub key_files: Arc<KeyFiles>,
    pub password: Option<Arc<Password>>,
    /// False once the host has refused every key.
    pub uses_keys: bool,
    /// The label and signature hash of the key that was last accepted. It is offered first at the next login.
    accepted: Mutex<Option<(String, Option<HashAlg>)>>,
}

pub enum AuthError {
    /// The host may accept the key in this file, but the file is encrypted.
    Locked(PathBuf),
    /// The keys did not complete the login. A password might, but none was given, or the host hung up first.
    PasswordUntried(Problem),
    Refused(Problem),
}

impl From<AuthError> for Problem {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::Locked(file) => {
                Self::new(format!("{} is encrypted", file.display())).remedy("Load it with ssh-add.")
            }
            AuthError::PasswordUntried(problem) | AuthError::Refused(problem) => problem,
        }
    }
}

/// Finds out whether the host would accept a key, without unlocking it. The signer is called only if the host would.
struct Probe {
    is_wanted: bool,
}

impl Signer for Probe {
    type Error = russh::AgentAuthError;

    async fn auth_sign(&mut self, _: &AgentIdentity, _: Option<HashAlg>, _: Vec<u8>) -> Result<Vec<u8>, Self::Error> {
        self.is_wanted = true;
        Err(russh::keys::Error::KeyIsEncrypted.into())
    }
}

impl Credentials {
    pub fn new(key_files: Arc<KeyFiles>, password: Option<Arc<Password>>) -> Self {
        Self { key_files, password, uses_keys: true, accepted: Mutex::default() }
    }

    /// Whether the host has accepted a key, even if only as the first of two factors.
    pub fn has_accepted_key(&self) -> bool {
        locked(&self.accepted).is_some()
    }

    pub async fn present(&self, session: &mut Session, config: &Config, may_unlock: bool) -> Result<(), AuthError> {
        let mut agent = match &config.agent_socket {
            Some(socket) => AgentClient::connect_uds(socket).await.ok(),
            None => None,
        };
        let (offers, mut tried) = self.offers(session, config, &mut agent).await;
        // The `none` method lists the methods that sshd allows, and does not count as an attempt.
        let mut ways = match session.authenticate_none(&config.user).await {
            Ok(AuthResult::Success) => return Ok(()),
            Ok(AuthResult::Failure { remaining_methods, .. }) => remaining_methods.to_vec(),
            Err(_) => Vec::new(),
        };
        let takes_password = ways.iter().any(is_password_way);

        for (offer, hash) in offers {
            if !ways.contains(&MethodKind::PublicKey) {
                break;
            }
            let answer = match make_offer(session, &config.user, &offer, hash, &mut agent).await {
                Err(error) if may_unlock => return Err(error),
                answer => answer.ok().flatten(),
            };
            let (verdict, remaining) = match answer {
                Some(AuthResult::Success) => {
                    *locked(&self.accepted) = Some((offer.label, hash));
                    return Ok(());
                }
                Some(AuthResult::Failure { remaining_methods, partial_success: true }) => {
                    *locked(&self.accepted) = Some((offer.label.clone(), hash));
                    ("accepted, but not enough", remaining_methods.to_vec())
                }
                Some(AuthResult::Failure { remaining_methods, .. }) => ("refused", remaining_methods.to_vec()),
                None if session.is_closed() => ("not tried", Vec::new()),
                None => ("could not sign", ways),
            };
            ways = remaining;
            tried.push(format!("{}: {verdict}", offer.label));
        }

        let way = [MethodKind::Password, MethodKind::KeyboardInteractive].into_iter().find(|way| ways.contains(way));
        if let (Some(password), Some(way)) = (&self.password, way) {
            return send_password(session, config, password, way).await.map_err(AuthError::Refused);
        }
        let problem = no_key(config, tried, &ways);
        let may_take_password = way.is_some() || ways.is_empty() && takes_password;
        Err(if may_take_password { AuthError::PasswordUntried(problem) } else { AuthError::Refused(problem) })
    }

    /// Returns the keys to offer, each with the hash to sign with, and a message for each key file that can't be used.
    async fn offers(
        &self,
        session: &Session,
        config: &Config,
        agent: &mut Option<Agent>,
    ) -> (Vec<(Offer, Option<HashAlg>)>, Vec<String>) {
        if !self.uses_keys || !config.uses_keys {
            return Default::default();
        }
        let held = match agent {
            Some(agent) => agent.request_identities().await.unwrap_or_default(),
            None => Vec::new(),
        };
        let found = self.key_files.offers(config, held);
        let is_rsa = |offer: &Offer| offer.public.as_ref().is_some_and(|key| key.algorithm().is_rsa());
        let best = if found.configured.iter().chain(&found.others).any(is_rsa) {
            session.best_supported_rsa_hash().await.ok().flatten().unwrap_or(Some(HashAlg::Sha256))
        } else {
            None
        };
        let mut offers = Vec::new();
        for group in [found.configured, found.others] {
            offers.extend(group.iter().map(|offer| (offer.clone(), best.filter(|_| is_rsa(offer)))));
            // Before OpenSSH 9.6, sshd advertises SHA-512 even if it is set to refuse it.
            let doubtful = group.into_iter().filter(|offer| is_rsa(offer) && best == Some(HashAlg::Sha512));
            offers.extend(doubtful.map(|offer| (offer, Some(HashAlg::Sha256))));
        }
        let accepted = locked(&self.accepted).clone();
        offers.sort_by_key(|(offer, hash)| accepted != Some((offer.label.clone(), *hash)));
        (offers, found.unusable)
    }
}

fn is_password_way(way: &MethodKind) -> bool {
    matches!(way, MethodKind::Password | MethodKind::KeyboardInteractive)
}

/// Offers one key to the host. Returns `None` if the offer could not be made, as when the agent can't sign.
async fn make_offer(
    session: &mut Session,
    user: &str,
    offer: &Offer,
    hash: Option<HashAlg>,
    agent: &mut Option<Agent>,
) -> Result<Option<AuthResult>, AuthError> {
    Ok(match (&offer.holder, agent) {
        (Holder::File(key), _) => {
            let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
            match offer.certificate.clone() {
                Some(certificate) => session.authenticate_openssh_cert(user, key, certificate).await.ok(),
                None => session.authenticate_publickey(user, key).await.ok(),
            }
        }
        (Holder::Agent, Some(agent)) => offer_with(session, user, offer, hash, agent).await,
        (Holder::Agent, None) => None,
        (Holder::Locked(file), _) => {
            let mut probe = Probe { is_wanted: offer.public.is_none() };
            let answer = offer_with(session, user, offer, hash, &mut probe).await;
            if probe.is_wanted {
                return Err(AuthError::Locked(file.clone()));
            }
            answer
        }
    })
}

async fn offer_with(
    session: &mut Session,
    user: &str,
    offer: &Offer,
    hash: Option<HashAlg>,
    signer: &mut impl Signer,
) -> Option<AuthResult> {
    match offer.certificate.clone() {
        Some(certificate) => session.authenticate_certificate_with(user, certificate, hash, signer).await.ok(),
        None => session.authenticate_publickey_with(user, offer.public.clone()?, hash, signer).await.ok(),
    }
}

/// Sends the password by one method only, since each failure counts against the account.
async fn send_password(
    session: &mut Session,
    config: &Config,
    password: &Password,
    way: MethodKind,
) -> Result<(), Problem> {
    let (turn, host, user) = (password.wait_for_turn().await, config.known_hosts_name(), &config.user);
    let wrong = |cause: String| Problem::new(cause).remedy("Correct ansible_user or ansible_password, or use -k.");
    let refused = || wrong(format!("the SSH password of {user} was refused"));
    match password.refuser(&host) {
        Some(refuser) if refuser == host => return Err(refused()),
        Some(refuser) => return Err(wrong(format!("the SSH password was not tried, since {refuser} refused it"))),
        None => {}
    }
    let text = password.text().expose_secret();
    let answer = match way {
        MethodKind::Password => session.authenticate_password(user, text).await.map_err(Problem::new)?,
        _ => {
            let mut unsent = Some(text);
            // PAM may answer a wrong password by asking again.
            let answer = converse(session, user, &mut unsent).await;
            answer.inspect_err(|_| {
                if unsent.is_none() && turn.is_some() {
                    password.note_refused(&host);
                }
            })?
        }
    };
    match answer {
        AuthResult::Success => {
            password.note_accepted(&host);
            Ok(())
        }
        AuthResult::Failure { partial_success: true, .. } => {
            Err(wants_more("another authentication method after the password"))
        }
        // A dropped connection is not counted as a refusal if the password has worked before.
        AuthResult::Failure { remaining_methods, .. } if remaining_methods.is_empty() && turn.is_none() => {
            Err(Problem::new("sshd closed the connection after the password"))
        }
        AuthResult::Failure { .. } => {
            password.note_refused(&host);
            Err(refused())
        }
    }
}

/// Does a keyboard-interactive login. It answers only one question, and only if that asks for a password.
async fn converse(session: &mut Session, user: &str, password: &mut Option<&str>) -> Result<AuthResult, Problem> {
    let mut reply = session.authenticate_keyboard_interactive_start(user, None).await;
    for _ in 0..MOST_ROUNDS {
        let questions = match reply.map_err(Problem::new)? {
            Dialogue::Success => return Ok(AuthResult::Success),
            Dialogue::Failure { remaining_methods, partial_success } => {
                return Ok(AuthResult::Failure { remaining_methods, partial_success });
            }
            Dialogue::InfoRequest { prompts, .. } => prompts,
        };
        let answer = |question: &russh::client::Prompt| {
            let is_for_password = !question.echo && question.prompt.to_lowercase().contains("password");
            let answer = password.take_if(|_| is_for_password).map(str::to_owned);
            answer.ok_or_else(|| wants_more(&format!("an answer to `{}`", question.prompt.trim().escape_debug())))
        };
        let answers = questions.iter().map(answer).collect::<Result<_, _>>()?;
        reply = session.authenticate_keyboard_interactive_respond(answers).await;
    }
    Err(wants_more("answers to a series of prompts"))
}

fn wants_more(what: &str) -> Problem {
    Problem::new(format!("the SSH login wants {what}, which scaleup can't give"))
        .remedy("Log in with ssh to see what it wants. For a bastion, use `ssh -W %h:%p` as the ProxyCommand.")
}

fn no_key(config: &Config, mut tried: Vec<String>, ways: &[MethodKind]) -> Problem {
    let cause = if tried.is_empty() { "there is no SSH key to log in with" } else { "no SSH key was accepted" };
    let mut seen = std::collections::BTreeSet::new();
    tried.retain(|line| seen.insert(line.clone()));
    let remedy = if ways.is_empty() {
        "sshd closed the connection, as it does after MaxAuthTries. Name the right key in ansible_ssh_private_key_file."
    } else if ways.iter().any(is_password_way) {
        "Set ansible_user and ansible_ssh_private_key_file, load the key with ssh-add, or give a password with -k."
    } else {
        "Set ansible_user and ansible_ssh_private_key_file, or load the key with ssh-add."
    };
    Problem::new(format!("{cause} as {}", config.user)).evidence(tried).remedy(remedy)
}
