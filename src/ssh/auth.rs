//! Logging in with key files and the agent.

use std::path::Path;
use std::sync::Arc;

use russh::client::{Handle, Handler};
use russh::keys::agent::client::AgentClient;
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey};

use super::config::Config;
use crate::problem::{Problem, Result};

enum Credential {
    File(Arc<PrivateKey>),
    Agent(Box<PublicKey>),
}

/// Offers configured keys first, as a full agent would use up the server's attempts.
pub async fn log_in<H: Handler>(session: &mut Handle<H>, config: &Config) -> Result<()> {
    let mut agent = match &config.agent_socket {
        Some(socket) => AgentClient::connect_uds(socket).await.ok(),
        None => None,
    };
    let mut agent_keys: Vec<PublicKey> = match &mut agent {
        Some(agent) => agent
            .request_identities()
            .await
            .unwrap_or_default()
            .iter()
            .map(|held| held.public_key().into_owned())
            .collect(),
        None => Vec::new(),
    };

    let (mut offers, mut tried) = (Vec::new(), Vec::new());
    for file in config.key_files.iter().filter(|file| file.exists()) {
        match credential_for(file, &mut agent_keys) {
            Ok(credential) => offers.push((file.display().to_string(), credential)),
            Err(reason) => tried.push(format!("{}: {reason}", file.display())),
        }
    }
    if !config.only_key_files {
        let label = |key: &PublicKey| format!("agent key {}", key.fingerprint(HashAlg::Sha256));
        offers.extend(agent_keys.into_iter().map(|key| (label(&key), Credential::Agent(Box::new(key)))));
    }

    for (label, credential) in offers {
        let accepted = match (credential, &mut agent) {
            (Credential::File(key), _) => {
                let key = PrivateKeyWithHashAlg::new(key.clone(), rsa_hash(session, key.public_key()).await);
                session.authenticate_publickey(&config.user, key).await.is_ok_and(|result| result.success())
            }
            (Credential::Agent(key), Some(agent)) => {
                let hash = rsa_hash(session, &key).await;
                session
                    .authenticate_publickey_with(&config.user, *key, hash, agent)
                    .await
                    .is_ok_and(|result| result.success())
            }
            (Credential::Agent(_), None) => false,
        };
        if accepted {
            return Ok(());
        }
        tried.push(format!("{label}: refused"));
    }
    let cause = if tried.is_empty() { "there is no SSH key to log in with" } else { "no SSH key was accepted" };
    Err(Problem::new(format!("{cause} as {}", config.user))
        .evidence(tried)
        .remedy("Set ansible_user and ansible_ssh_private_key_file, or load the key with ssh-add."))
}

/// A file that can't be used itself may still name a key that the agent holds.
fn credential_for(file: &Path, agent_keys: &mut Vec<PublicKey>) -> Result<Credential, String> {
    let error = match russh::keys::load_secret_key(file, None) {
        Ok(key) => {
            agent_keys.retain(|held| held.key_data() != key.public_key().key_data());
            return Ok(Credential::File(Arc::new(key)));
        }
        Err(error) => error,
    };
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let public =
        PrivateKey::from_openssh(&text).map(|key| key.public_key().clone()).or_else(|_| PublicKey::from_openssh(&text));
    let held = public.ok().and_then(|public| agent_keys.iter().position(|held| held.key_data() == public.key_data()));
    held.map(|index| Credential::Agent(Box::new(agent_keys.remove(index)))).ok_or_else(|| error.to_string())
}

async fn rsa_hash<H: Handler>(session: &Handle<H>, key: &PublicKey) -> Option<HashAlg> {
    if !key.algorithm().is_rsa() {
        return None;
    }
    session.best_supported_rsa_hash().await.ok().flatten().unwrap_or(Some(HashAlg::Sha256))
}
