//! Runs shell scripts on a host. Values reach the host's shell only through this module.

pub mod sudo;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, TryStreamExt, stream};
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::Host;
use super::shell::{AtMostOnce, ScriptCall};
use crate::model::config_format::text;
use crate::model::path::name_of;
use crate::problem::{Problem, Result};
use crate::ssh::{Exec, ExecError, Output, last_lines};

pub const PRELUDE: &str = concat!(include_str!("prelude.sh"), include_str!("selinux.sh"));
/// The limit is that of `is_too_large` in prelude.sh. A file is held whole in memory, here and on the host.
pub const TOO_LARGE: &str = "larger than 16 MiB, the most that scaleup reads of such a file";
/// How many times a script is sent before scaleup gives up on a connection that keeps dropping.
const MOST_SENDINGS: usize = 5;
/// Extra time for the host to kill a command that has timed out.
const COMMAND_GRACE: Duration = Duration::from_secs(15);
/// The longest that the login shell and sudo may take to start a script, however long the script's own timeout is.
const START_DEADLINE: Duration = Duration::from_secs(120);
/// The timeout applies to each chunk, not to the whole file.
const DOWNLOAD: Script = Script::reading(source!("download.sh"), 60);

/// The number of the next changing script. All hosts share the count, because a machine that is listed under two names
/// keeps one record of the calls, and would take a second call with the same number for a repeat.
static NEXT_CALL: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Script {
    source: Source,
    changes: bool,
    runs_alone: bool,
    deadline: Duration,
}

#[derive(Clone, Copy)]
pub struct Source {
    pub files: &'static [&'static str],
    pub text: &'static str,
}

impl Script {
    fn name(self) -> &'static str {
        self.source.files.last().map_or("", |path| name_of(path))
    }

    pub const fn reading(source: Source, seconds: u64) -> Self {
        Self { source, changes: false, runs_alone: false, deadline: Duration::from_secs(seconds) }
    }

    pub const fn changing(source: Source, seconds: u64) -> Self {
        Self { changes: true, runs_alone: true, ..Self::reading(source, seconds) }
    }
}

/// The key-value pairs that a script emitted, in order. `text::encode` gives back the exact bytes of a value.
#[derive(Default)]
pub struct Records(Vec<(String, String)>);

impl Records {
    fn parse(output: &[u8]) -> Result<Self> {
        let mut fields = output.split(|byte| *byte == 0);
        let pairs = std::iter::from_fn(|| fields.next().zip(fields.next()));
        pairs.map(|(key, value)| Self::record(text::decode(key), value)).collect::<Result<_>>().map(Self)
    }

    /// Decodes one record. `emit_file` in prelude.sh writes the special keys that are handled here.
    fn record(key: String, value: &[u8]) -> Result<(String, String)> {
        if let Some(key) = key.strip_prefix("base64:") {
            let digits: Vec<u8> = value.iter().copied().filter(|byte| *byte != b'\n').collect();
            let content = BASE64_STANDARD.decode(digits).map_err(|_| Problem::new("`base64` garbled a file"))?;
            return Ok((key.to_owned(), text::decode(&content)));
        }
        let value = text::decode(value);
        match key.as_str() {
            "file_too_large" => Err(Problem::new(format!("{value} is {TOO_LARGE}"))
                .remedy("If the file is not a certificate, key or config, move it away. Otherwise make it smaller.")),
            "file_unreadable" => {
                Err(Problem::new(format!("{value} can't be read")).remedy("Check the file, and its disk, on the host."))
            }
            _ => Ok((key, value)),
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn all<'r>(&'r self, key: &'r str) -> impl Iterator<Item = &'r str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn text(&self, key: &str) -> &str {
        self.get(key).unwrap_or_default()
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Splits the records into sections, each of which starts with a record named `key`.
    pub fn sections(&self, key: &str) -> impl Iterator<Item = Self> {
        self.0
            .chunk_by(move |_, (next, _)| next != key)
            .map(|section| Self(section.to_vec()))
            .filter(move |section| section.has(key))
    }
}

impl Host {
    /// Starts a script without waiting for it to end, so that the caller can read its output as it runs.
    pub async fn start(&self, script: Script, arguments: &[&str]) -> Result<Exec, ExecError> {
        let call = self.call(script, arguments)?;
        debug!(host = %self.name, script = %call.name, ?arguments, "script started");
        self.shell.start(&call).await
    }

    /// Every script passes through here, which refuses a changing one until the plan is approved.
    fn call<'a>(&self, script: Script, arguments: &'a [&'a str]) -> Result<ScriptCall<'a>> {
        if script.changes {
            self.approval.require()?;
        }
        let start_deadline = script.deadline.min(START_DEADLINE);
        Ok(ScriptCall {
            name: script.name(),
            source: script.source.text,
            arguments,
            at_most_once: None,
            start_deadline,
        })
    }

    /// Like `call`, but a changing script is made safe to send twice.
    fn repeatable_call<'a>(
        &self,
        script: Script,
        arguments: &'a [&'a str],
        input_length: Option<usize>,
    ) -> Result<ScriptCall<'a>> {
        let mut call = self.call(script, arguments)?;
        if script.changes {
            let (claim, number) = (self.claim.borrow().clone(), NEXT_CALL.fetch_add(1, Ordering::Relaxed));
            call.at_most_once = Some(AtMostOnce { claim, number, input_length, runs_alone: script.runs_alone });
        }
        Ok(call)
    }

    async fn send(
        &self,
        call: &ScriptCall<'_>,
        input: impl Stream<Item = Result<Vec<u8>>>,
        deadline: Duration,
    ) -> Result<Output, ExecError> {
        self.shell.start(call).await?.finish(input, deadline).await
    }

    /// Runs a script to its end, whatever its exit status. If the connection drops, the script is sent again to read
    /// back its outcome. The first attempt may never have reached the host, so `recheck` must pass before each resend.
    async fn attempt(
        &self,
        script: Script,
        arguments: &[&str],
        input: &[u8],
        recheck: impl AsyncFn() -> Result<()>,
    ) -> Result<Output> {
        let input = BASE64_STANDARD.encode(input).into_bytes();
        let call = self.repeatable_call(script, arguments, Some(input.len()))?;
        let send = || self.send(&call, stream::iter([Ok(input.clone())]), script.deadline);
        let resend = async || {
            self.shell.reopen().await?;
            recheck().await?;
            send().await
        };
        let can_repeat = !script.changes || !self.claim.borrow().is_empty();
        // Don't log the arguments of an operator's own command, which may include a password.
        let shown = if script.runs_alone || !script.changes { arguments } else { &[] };
        debug!(host = %self.name, script = %call.name, changes = script.changes, arguments = ?shown, "script started");
        let started = Instant::now();
        let (mut sent, mut sendings) = (send().await, 1);
        while can_repeat && matches!(sent, Err(ExecError::Disconnected)) && sendings < MOST_SENDINGS {
            (sent, sendings) = (resend().await, sendings + 1);
        }
        let status = sent.as_ref().ok().map(|output| output.status);
        debug!(host = %self.name, script = %script.name(), status, sendings, took = ?started.elapsed(), "script ended");
        sent.map_err(|error| {
            let is_unknown = script.changes && (sendings > 1 || !matches!(error, ExecError::Other(_)));
            let problem = Problem::from(error).at(&self.name);
            if is_unknown { problem.context("the command's outcome is unknown") } else { problem }
        })
    }

    fn records(&self, output: &Output) -> Result<Records> {
        if output.status != 0 {
            let problem = Problem::new(format!("a command on the host exited with status {}", output.status));
            return Err(problem.at(&self.name).evidence(last_lines(&output.stderr)));
        }
        Records::parse(&output.stdout).map_err(|problem| problem.at(&self.name))
    }

    pub async fn feed(&self, script: Script, arguments: &[&str], input: &[u8]) -> Result<Records> {
        self.records(&self.attempt(script, arguments, input, async || Ok(())).await?)
    }

    /// Like `run`, for a script that is safe only while `recheck` passes. `recheck` is called before each resend.
    pub async fn run_checked(
        &self,
        script: Script,
        arguments: &[&str],
        recheck: impl AsyncFn() -> Result<()>,
    ) -> Result<Records> {
        self.records(&self.attempt(script, arguments, &[], recheck).await?)
    }

    pub async fn run(&self, script: Script, arguments: &[&str]) -> Result<Records> {
        self.feed(script, arguments, &[]).await
    }

    /// Runs a script with streamed input of any size. The input can be sent only once, so there is no retry.
    pub async fn upload(
        &self,
        script: Script,
        arguments: &[&str],
        input: impl Stream<Item = Result<Vec<u8>>>,
    ) -> Result<Records> {
        debug!(host = %self.name, script = %script.name(), ?arguments, "upload started");
        let started = Instant::now();
        let sent = self.send(&self.repeatable_call(script, arguments, None)?, input, script.deadline).await;
        debug!(host = %self.name, script = %script.name(), ok = sent.is_ok(), took = ?started.elapsed(), "upload ended");
        self.records(&sent.map_err(|error| Problem::from(error).at(&self.name))?)
    }

    /// Streams a file of any size from the host, in chunks.
    pub async fn download(&self, file: &str) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let (attempt, name) = (format!("can't read {file}"), self.name.clone());
        let explain = move |error: ExecError| Problem::from(error).context(&attempt).at(&name);
        let pieces = stream::try_unfold(self.start(DOWNLOAD, &[file]).await.map_err(&explain)?, async |mut exec| {
            let piece = timeout(DOWNLOAD.deadline, exec.next_piece()).await;
            Ok(piece.map_err(|_| Problem::new("the transfer stalled"))??.map(|piece| (piece, exec)))
        });
        Ok(pieces.map_err(explain))
    }

    /// Runs an operator's own command, without a shell. The host kills it at its deadline.
    pub async fn command(&self, words: &[String], folder: &str, input: &[u8], deadline: Duration) -> Result<Output> {
        let script = Script::changing(source!("command.sh"), (deadline + COMMAND_GRACE).as_secs());
        // These need not run one at a time: several new members may delegate a command to the same host.
        let script = Script { runs_alone: false, ..script };
        let (seconds, started) = (deadline.as_secs().to_string(), Instant::now());
        let arguments: Vec<&str> = [&seconds, folder].into_iter().chain(words.iter().map(String::as_str)).collect();
        let output = self.attempt(script, &arguments, input, async || Ok(())).await?;
        // `timeout` exits with 124 after a TERM, and with 137 after a KILL.
        if [124, 137].contains(&output.status) && started.elapsed() >= deadline {
            let cause = format!("the command did not finish within {seconds} s, and was killed");
            return Err(Problem::new(cause)
                .at(&self.name)
                .remedy("Fix the command, or give its task a longer `timeout`."));
        }
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ssh::quote;

    fn emitted(content: &[u8]) -> Result<Records> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let script = format!("{PRELUDE}\nemit_file it \"$1\"; emit after");
        let output = std::process::Command::new("sh").args(["-c", &script, "-"]).arg(file.path()).output().unwrap();
        Records::parse(output.stdout.strip_prefix(quote::MARKER).unwrap())
    }

    #[test]
    fn a_file_arrives_whole_or_is_an_error_that_says_why() {
        let every_byte: Vec<u8> = (0..=255).cycle().take(1_100_000).collect();
        for content in [&every_byte[..], b"", b"a\n\n"] {
            let records = emitted(content).unwrap();
            assert!(records.has("after") && text::encode(records.get("it").unwrap()) == content);
        }
        assert!(emitted(&vec![0; (16 << 20) + 1]).err().unwrap().cause.ends_with(TOO_LARGE));
    }
}
