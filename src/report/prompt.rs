//! Prompts the operator for a confirmation, a password or a passphrase.

use std::io::{IsTerminal, Write, stderr, stdin};

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use secrecy::SecretString;

use super::{Report, text};
use crate::input::vault_mask::masked;
use crate::ssh::Prompt;

/// Turns the terminal's echo off. Dropping it restores the terminal, even if Ctrl-C ends the prompt.
struct NoEcho(Termios);

impl NoEcho {
    fn begin() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut quiet = before.clone();
        quiet.local_modes.remove(LocalModes::ECHO);
        tcsetattr(stdin(), OptionalActions::Now, &quiet).ok().map(|()| Self(before))
    }
}

impl Drop for NoEcho {
    fn drop(&mut self) {
        tcsetattr(stdin(), OptionalActions::Now, &self.0).ok();
        writeln!(stderr()).ok();
    }
}

/// Reads a line on a detached thread, so that heartbeats go on during a prompt and Ctrl-C can still end the run.
async fn typed_line() -> Option<String> {
    let (reply, answer) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(|| reply.send(stdin().lines().next().and_then(Result::ok))).ok();
    answer.await.ok().flatten()
}

impl Report {
    /// Asks a yes-or-no question. Returns `None` if there is no terminal to ask on.
    pub async fn confirm(&self, question: String) -> Option<bool> {
        if !stdin().is_terminal() || !stderr().is_terminal() {
            return None;
        }
        let _floor = self.floor.lock().await;
        self.progress.set_hidden(true);
        write!(stderr(), "{} [y/N] ", masked(&question)).ok();
        let answer = typed_line().await;
        self.progress.set_hidden(false);
        Some(answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())))
    }

    /// Asks for a secret without echoing it. Returns `None` if there is no terminal to ask on.
    pub async fn ask_secret(&self, question: &str) -> Option<SecretString> {
        if !stderr().is_terminal() {
            return None;
        }
        let _floor = self.floor.lock().await;
        let no_echo = NoEcho::begin()?;
        self.progress.set_hidden(true);
        write!(stderr(), "{}: ", text::printable(&masked(question))).ok();
        let answer = typed_line().await;
        drop(no_echo);
        self.progress.set_hidden(false);
        Some(answer.unwrap_or_default().into())
    }
}

impl Prompt for Report {
    async fn trust(&self, question: String) -> Option<bool> {
        self.confirm(question).await
    }

    async fn secret(&self, question: String) -> Option<SecretString> {
        self.ask_secret(&question).await
    }
}
