//! Runs a `KnownHostsCommand`, as OpenSSH does: once before the connection, and once with the key that the host shows.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use russh::keys::{HashAlg, PublicKey};

use super::config::Config;
use super::known_hosts::KnownKeys;
use crate::problem::{Problem, Result};

const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct KnownHostsCommand {
    words: Vec<String>,
    /// The host, as known_hosts names it.
    name: String,
}

impl KnownHostsCommand {
    pub fn of(config: &Config) -> Self {
        Self { words: config.known_hosts_command.clone(), name: config.known_hosts_name() }
    }

    /// Runs the command, and adds the lines that it prints to `known`. Does nothing if no command is configured.
    pub async fn add_to(&self, known: &mut KnownKeys, key: Option<&PublicKey>) -> Result<()> {
        let Some((program, arguments)) = self.words.split_first() else { return Ok(()) };
        let line = key.and_then(|key| key.to_openssh().ok()).unwrap_or_else(|| "NONE NONE".into());
        let (kind, encoded) = line.split_once(' ').unwrap_or_default();
        let fingerprint = key.map_or("NONE".into(), |key| key.fingerprint(HashAlg::Sha256).to_string());
        let reason = if key.is_some() { "HOSTNAME" } else { "ORDER" };
        let tokens = [("%I", reason), ("%t", kind), ("%K", encoded.trim()), ("%f", &fingerprint), ("%H", &self.name)];
        let fill = |word: &String| tokens.iter().fold(word.clone(), |word, (token, value)| word.replace(token, value));

        let mut command = tokio::process::Command::new(program);
        command.args(arguments.iter().map(fill)).stdin(Stdio::null()).kill_on_drop(true);
        let failure = match tokio::time::timeout(DEADLINE, command.output()).await {
            Ok(Ok(output)) if output.status.success() => {
                known.read(&self.name, Path::new("the KnownHostsCommand"), &String::from_utf8_lossy(&output.stdout));
                return Ok(());
            }
            Ok(Ok(output)) => output.status.to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it did not finish within {} s", DEADLINE.as_secs()),
        };
        Err(Problem::new(format!("the KnownHostsCommand {program} failed: {failure}"))
            .remedy("Fix the KnownHostsCommand, or remove it from your ssh config."))
    }
}
