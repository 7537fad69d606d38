//! The keys and certificates that can be offered to a host, from files and from the agent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use russh::keys::agent::AgentIdentity;
use russh::keys::{Certificate, HashAlg, PrivateKey, PublicKey, decode_secret_key};
use secrecy::ExposeSecret;

use super::config::Config;
use super::locked;
use super::login::Prompt;

const MOST_PASSPHRASES: usize = 3;

/// The encrypted key files whose passphrase has been asked for, each with its key or the reason that it stays locked.
#[derive(Default)]
pub struct KeyFiles {
    loaded: Mutex<BTreeMap<PathBuf, Result<Arc<PrivateKey>, String>>>,
    /// Held during a prompt, so that the operator is asked once and not once for each host.
    floor: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub enum Holder {
    File(Arc<PrivateKey>),
    Agent,
    Locked(PathBuf),
}

#[derive(Clone)]
pub struct Offer {
    pub label: String,
    /// `None` for a locked file in the old PEM format with no `.pub` file, since that format hides the public key too.
    pub public: Option<PublicKey>,
    pub certificate: Option<Certificate>,
    pub holder: Holder,
}

/// The keys to offer. The configured ones go first, since an agent with many keys would use up sshd's `MaxAuthTries`.
#[derive(Default)]
pub struct Offers {
    pub configured: Vec<Offer>,
    pub others: Vec<Offer>,
    /// A line for each file that can't be used.
    pub unusable: Vec<String>,
}

impl KeyFiles {
    pub async fn unlock(&self, file: &Path, prompt: &impl Prompt) {
        let _floor = self.floor.lock().await;
        if !locked(&self.loaded).contains_key(file) {
            let outcome = decrypt(file, prompt).await.map(Arc::new).map_err(str::to_owned);
            locked(&self.loaded).insert(file.to_owned(), outcome);
        }
    }

    pub fn offers(&self, config: &Config, mut agent: Vec<AgentIdentity>) -> Offers {
        let mut offers = Offers::default();
        let mut certificates: Vec<(String, Certificate)> = Vec::new();
        let beside_keys =
            config.key_files.iter().map(|file| with_suffix(file, "-cert.pub")).filter(|file| file.exists());
        for file in config.certificate_files.iter().cloned().chain(beside_keys) {
            match Certificate::read_file(&file) {
                Ok(certificate) => certificates.push((file.display().to_string(), certificate)),
                Err(error) => offers.unusable.push(format!("{}: {error}", file.display())),
            }
        }
        for held in &agent {
            if let AgentIdentity::Certificate { certificate, .. } = held {
                certificates.push((format!("agent certificate {}", certificate.key_id()), certificate.clone()));
            }
        }

        for file in config.key_files.iter().filter(|file| file.exists() || with_suffix(file, ".pub").exists()) {
            match self.read(file, &agent) {
                Ok(offer) => {
                    agent.retain(|held| !is_same(offer.public.as_ref(), held));
                    offers.configured.extend(with_certificates(offer, &mut certificates));
                }
                Err(reason) => offers.unusable.push(format!("{}: {reason}", file.display())),
            }
        }
        let mut seen = Vec::new();
        for key in agent.iter().filter(|_| !config.only_key_files).map(|held| held.public_key().into_owned()) {
            let label = format!("agent key {}", key.fingerprint(HashAlg::Sha256));
            if !seen.contains(&label) {
                seen.push(label.clone());
                let offer = Offer { label, public: Some(key), certificate: None, holder: Holder::Agent };
                offers.others.extend(with_certificates(offer, &mut certificates));
            }
        }
        offers
    }

    /// Makes an offer from a key file. A file that can't be used itself may still identify a key that the agent holds.
    fn read(&self, file: &Path, agent: &[AgentIdentity]) -> Result<Offer, String> {
        let offer = |public, holder| Ok(Offer { label: file.display().to_string(), public, certificate: None, holder });
        let text = std::fs::read_to_string(file);
        let loaded = locked(&self.loaded).get(file).cloned();
        let is_loaded = loaded.is_some();
        let decode =
            || decode_secret_key(text.as_ref().map_err(ToString::to_string)?, None).map_err(|error| error.to_string());
        let reason = match loaded.unwrap_or_else(|| decode().map(Arc::new)) {
            // A hardware key's file is only a handle, which the agent can use.
            Ok(key) if key.algorithm().as_str().starts_with("sk-") => "a hardware key must be in the agent".to_owned(),
            Ok(key) => return offer(Some(key.public_key().clone()), Holder::File(key)),
            Err(reason) => reason,
        };
        let text = text.unwrap_or_default();
        let container = PrivateKey::from_openssh(&text).ok();
        let is_encrypted = container.as_ref().map_or_else(|| text.contains("ENCRYPTED"), PrivateKey::is_encrypted);
        let public = (container.map(|key| key.public_key().clone()))
            .or_else(|| PublicKey::from_openssh(&text).ok())
            .or_else(|| russh::keys::load_public_key(with_suffix(file, ".pub")).ok());
        if agent.iter().any(|held| is_same(public.as_ref(), held)) {
            offer(public, Holder::Agent)
        } else if is_encrypted && !is_loaded {
            offer(public, Holder::Locked(file.to_owned()))
        } else {
            Err(reason)
        }
    }
}

async fn decrypt(file: &Path, prompt: &impl Prompt) -> Result<PrivateKey, &'static str> {
    for attempt in 0..MOST_PASSPHRASES {
        let question = format!("{}Passphrase for {}", if attempt == 0 { "" } else { "Wrong. " }, file.display());
        let typed = prompt.secret(question).await;
        let typed = typed.ok_or("it is encrypted, and there is no terminal to ask for its passphrase on")?;
        if typed.expose_secret().is_empty() {
            return Err("it is encrypted, and no passphrase was given");
        }
        // Decrypting is slow by design, so it runs on another thread while other hosts' keepalives go on.
        let file = file.to_owned();
        let decrypting = move || russh::keys::load_secret_key(file, Some(typed.expose_secret()));
        if let Ok(Ok(key)) = tokio::task::spawn_blocking(decrypting).await {
            return Ok(key);
        }
    }
    Err("it is encrypted, and the passphrase did not open it")
}

/// Returns an offer for each of the key's certificates, which are removed from `certificates`, and then the plain key.
fn with_certificates(key: Offer, certificates: &mut Vec<(String, Certificate)>) -> Vec<Offer> {
    let public = key.public.as_ref().map(PublicKey::key_data);
    let mut offers: Vec<Offer> = Vec::new();
    for (label, certificate) in certificates.extract_if(.., |(_, certificate)| Some(certificate.public_key()) == public)
    {
        let nonce = certificate.nonce();
        if !offers.iter().filter_map(|offer| offer.certificate.as_ref()).any(|earlier| earlier.nonce() == nonce) {
            offers.push(Offer { label, certificate: Some(certificate), ..key.clone() });
        }
    }
    offers.push(key);
    offers
}

fn is_same(key: Option<&PublicKey>, held: &AgentIdentity) -> bool {
    key.is_some_and(|key| key.key_data() == held.public_key().key_data())
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
