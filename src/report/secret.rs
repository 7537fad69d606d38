//! Asking for a password or a passphrase.

use std::io::{IsTerminal, Write, stderr, stdin};

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use secrecy::SecretString;

use super::{Report, text};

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

impl Report {
    /// `None` when there is no terminal to ask on.
    pub async fn ask_secret(&self, question: &str) -> Option<SecretString> {
        stderr().is_terminal().then_some(())?;
        let _floor = self.floor.lock().await;
        let no_echo = NoEcho::begin()?;
        self.progress.set_hidden(true);
        write!(stderr(), "{}: ", text::printable(question)).ok();
        // On a thread that nothing waits for, as in `confirm`.
        let (reply, answer) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().spawn(|| reply.send(stdin().lines().next().and_then(Result::ok))).ok();
        let answer = answer.await.ok().flatten();
        drop(no_echo);
        self.progress.set_hidden(false);
        Some(answer.unwrap_or_default().into())
    }
}
