//! Starts a script as root, through the login shell and sudo. sudo may ask for a password or require a terminal.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::problem::Problem;
use crate::ssh::{Connection, Exec, ExecError, FirstOutput, Password, last_lines, quote};

/// sudo prints `%%` as `%`. So a shell that traces its commands never prints text that looks like sudo's prompt.
const PROMPT_OPTION: &str = "[scaleup%%sudo]";
const PROMPT: &[u8] = b"[scaleup%sudo]";
/// sudo's messages are parsed, so they must be in English.
const SUDO: [&str; 4] = ["env", "LC_ALL=C", "sudo", "-H"];

pub struct Launcher {
    host: String,
    sudo: bool,
    password: Option<Arc<Password>>,
    needs_terminal: Cell<bool>,
    /// Launches go one at a time until one has succeeded, so that a wrong password is not sent several times.
    has_launched: Mutex<bool>,
}

enum Launch {
    Begun(Exec),
    WantsTerminal,
}

impl Launcher {
    pub fn new(host: &str, sudo: bool, password: Option<Arc<Password>>) -> Self {
        Self { host: host.to_owned(), sudo, password, needs_terminal: false.into(), has_launched: false.into() }
    }

    /// Returns once the script has begun. By then, the only input sent is the password, if sudo asked for it.
    pub async fn launch(&self, connection: &Connection, words: &[&str], deadline: Duration) -> Result<Exec, ExecError> {
        let first = Some(self.has_launched.lock().await).filter(|has_launched| !**has_launched);
        let mut launch = self.attempt(connection, words, deadline, first.is_some()).await?;
        if let Launch::WantsTerminal = launch {
            self.needs_terminal.set(true);
            launch = self.attempt(connection, words, deadline, first.is_some()).await?;
        }
        let Launch::Begun(exec) = launch else { return Err(no_terminal().into()) };
        first.into_iter().for_each(|mut has_launched| *has_launched = true);
        Ok(exec)
    }

    async fn attempt(
        &self,
        connection: &Connection,
        words: &[&str],
        deadline: Duration,
        is_first: bool,
    ) -> Result<Launch, ExecError> {
        let password = self.password.as_deref().filter(|_| self.sudo);
        let mut turn = match password {
            Some(password) if is_first => password.wait_for_turn().await,
            _ => None,
        };
        let offer = password.filter(|password| password.refuser(&self.host).is_none());
        let mut exec = connection.exec(&self.command(words, offer.is_some())?).await?;

        let mut is_sent = false;
        loop {
            let sign = timeout(deadline, exec.first_output(offer.map(|_| PROMPT))).await;
            match (sign.map_err(|_| ExecError::TooSlow(deadline))??, offer) {
                (FirstOutput::Marker, _) => {
                    offer.filter(|_| is_sent).inspect(|password| password.note_accepted(&self.host));
                    return Ok(Launch::Begun(exec));
                }
                (FirstOutput::Prompt, Some(password)) if !is_sent => {
                    // sudo may first ask in the middle of a run, when its cached credentials expire.
                    if turn.is_none() {
                        turn = password.wait_for_turn().await;
                    }
                    if let Some(refuser) = password.refuser(&self.host) {
                        return Err(self.wrong_password(&refuser).into());
                    }
                    exec.send_line(password.text().expose_secret()).await?;
                    is_sent = true;
                }
                // The password was refused if sudo asks again. With `passwd_tries=1` it only prints an error.
                (sign, Some(password))
                    if is_sent && (matches!(sign, FirstOutput::Prompt) || says(&exec, "incorrect password")) =>
                {
                    password.note_refused(&self.host);
                    return Err(self.wrong_password(&self.host).into());
                }
                _ if self.sudo && says(&exec, "must have a tty") => return Ok(Launch::WantsTerminal),
                _ => return Err(self.explain(&exec).into()),
            }
        }
    }

    fn command(&self, words: &[&str], has_password: bool) -> Result<String, Problem> {
        let asking: &[&str] = if has_password { &["-S", "-p", PROMPT_OPTION, "--"] } else { &["-n", "--"] };
        match (self.sudo, self.needs_terminal.get()) {
            (false, _) => quote::plain(words),
            (true, false) => quote::plain(&[&SUDO, asking, words].concat()),
            (true, true) => quote::with_terminal(&[&SUDO, asking, words].concat()),
        }
    }

    fn wrong_password(&self, refuser: &str) -> Problem {
        let cause = if refuser == self.host {
            "sudo refused the password".to_owned()
        } else {
            format!("the sudo password was not tried, since {refuser} refused it")
        };
        Problem::new(cause).remedy("Correct ansible_become_password, or type it again with -K.")
    }

    fn explain(&self, exec: &Exec) -> Problem {
        let wants_password =
            self.sudo && (says(exec, "password is required") || says(exec, "authentication is required"));
        let refuser = self.password.as_ref().and_then(|password| password.refuser(&self.host));
        let (cause, remedy) = match refuser {
            Some(refuser) if wants_password => return self.wrong_password(&refuser),
            _ if wants_password => ("sudo failed", "Set ansible_become_password, or use -K."),
            _ if self.needs_terminal.get() && says(exec, "script: not found") => return no_terminal(),
            _ if self.sudo && says(exec, "sudo") => {
                ("sudo failed", "The SSH user must be allowed to run /bin/sh as root.")
            }
            _ => ("the login shell did not run /bin/sh", "Check that the SSH user can run commands, and has awk."),
        };
        // nologin and many forced commands print their reason on stdout.
        Problem::new(cause).evidence(last_lines(&[exec.unread(), b"\n", exec.errors()].concat())).remedy(remedy)
    }
}

fn says(exec: &Exec, phrase: &str) -> bool {
    String::from_utf8_lossy(exec.errors()).contains(phrase)
}

fn no_terminal() -> Problem {
    Problem::new("sudo requires a terminal (requiretty), and scaleup could not create one")
        .remedy("Install util-linux's `script` on the host, or exempt the SSH user from requiretty.")
}
