//! Asking the operator: for a yes, a password or a passphrase.

use std::io::{IsTerminal, Write, stderr, stdin};

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use secrecy::SecretString;

use super::{Report, text};
use crate::input::vault_mask::masked;
use crate::ssh::Prompt;

/// Puts the terminal back as it was, even if Ctrl-C ends the question.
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

/// On a thread that nothing waits for, so that heartbeats go on while a person thinks, and Ctrl-C ends the run.
async fn typed_line() -> Option<String> {
    let (reply, answer) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(|| reply.send(stdin().lines().next().and_then(Result::ok))).ok();
    answer.await.ok().flatten()
}

impl Report {
    /// `None` when there is no terminal to ask on.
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

    /// `None` when there is no terminal to ask on.
    pub async fn ask_secret(&self, question: &str) -> Option<SecretString> {
        stderr().is_terminal().then_some(())?;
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
