//! The one door through which values reach a host's shell.

use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};

use super::Host;
use crate::problem::{Problem, Result};
use crate::ssh::{Exec, Output};
use crate::wording::shell_word;

const PRELUDE: &str = include_str!("scripts/prelude.sh");
const MARKER: &[u8] = b"\0scaleup\0";
/// Its deadline is for each piece, not for the whole.
const DOWNLOAD: Script = Script::reading(include_str!("scripts/download.sh"), 60);

#[derive(Clone, Copy)]
pub(super) struct Script {
    source: &'static str,
    changes: bool,
    deadline: Duration,
}

impl Script {
    pub const fn reading(source: &'static str, seconds: u64) -> Self {
        Self { source, changes: false, deadline: Duration::from_secs(seconds) }
    }

    pub const fn changing(source: &'static str, seconds: u64) -> Self {
        Self { changes: true, ..Self::reading(source, seconds) }
    }
}

/// What a script emitted, in order.
#[derive(Default)]
pub(super) struct Records(Vec<(String, String)>);

impl Records {
    fn parse(output: &[u8]) -> Self {
        let mut fields = output.split(|byte| *byte == 0).map(|field| String::from_utf8_lossy(field).into_owned());
        Self(std::iter::from_fn(|| fields.next().zip(fields.next())).collect())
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

    /// Each run of records that starts with `key`.
    pub fn sections(&self, key: &str) -> impl Iterator<Item = Self> {
        self.0
            .chunk_by(move |_, (next, _)| next != key)
            .map(|section| Self(section.to_vec()))
            .filter(move |section| section.has(key))
    }
}

impl Host {
    pub(super) async fn start(&self, script: Script, arguments: &[&str]) -> Result<Exec> {
        if script.changes && !self.writable.get() {
            return Err(Problem::new("a change was attempted before the plan was approved"));
        }
        let source = [PRELUDE, script.source].concat();
        let sudo: &[&str] = if self.sudo { &["sudo", "-n", "-H", "--"] } else { &[] };
        let words = [sudo, &["/bin/sh", "-c", &source, "scaleup"], arguments].concat();
        let quoted: Option<Vec<String>> = words.into_iter().map(shell_word).collect();
        self.connection.exec(&quoted.ok_or_else(|| Problem::new("a value contains a NUL character"))?.join(" ")).await
    }

    /// Runs a script to its end, whatever its exit status.
    pub(super) async fn attempt(
        &self,
        script: Script,
        arguments: &[&str],
        input: impl Stream<Item = Result<Vec<u8>>>,
    ) -> Result<Output> {
        let running = async { self.start(script, arguments).await?.finish(input).await };
        let too_slow =
            |_| Problem::new(format!("the host did not finish a command within {} s", script.deadline.as_secs()));
        let mut output = tokio::time::timeout(script.deadline, running)
            .await
            .map_err(too_slow)
            .flatten()
            .map_err(|problem| problem.at(&self.name))?;
        let Some(start) = output.stdout.windows(MARKER.len()).position(|window| window == MARKER) else {
            let problem = Problem::new(if self.sudo { "sudo failed" } else { "the login shell did not run /bin/sh" });
            let remedy = "The SSH user needs a POSIX login shell and, with ansible_become, sudo without a password or a terminal.";
            return Err(problem.at(&self.name).evidence(last_lines(&output.stderr)).remedy(remedy));
        };
        output.stdout.drain(..start + MARKER.len());
        Ok(output)
    }

    pub(super) async fn feed(
        &self,
        script: Script,
        arguments: &[&str],
        input: impl Stream<Item = Result<Vec<u8>>>,
    ) -> Result<Records> {
        let output = self.attempt(script, arguments, input).await?;
        if output.status != 0 {
            let problem = Problem::new(format!("a command on the host exited with status {}", output.status));
            return Err(problem.at(&self.name).evidence(last_lines(&output.stderr)));
        }
        Ok(Records::parse(&output.stdout))
    }

    pub(super) async fn run(&self, script: Script, arguments: &[&str]) -> Result<Records> {
        self.feed(script, arguments, stream::empty()).await
    }

    /// A file of any size, piece by piece.
    pub(super) async fn download(&self, file: &str) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let (exec, name) =
            (self.start(DOWNLOAD, &[file]).await.map_err(|problem| problem.at(&self.name))?, self.name.clone());
        let pieces = stream::try_unfold((exec, Some(MARKER)), async |(mut exec, marker)| {
            let piece = tokio::time::timeout(DOWNLOAD.deadline, exec.next_piece(marker)).await;
            Ok(piece.map_err(|_| Problem::new("the transfer stalled"))??.map(|piece| (piece, (exec, None))))
        });
        let attempt = format!("can't read {file}");
        Ok(pieces.map_err(move |problem: Problem| problem.context(&attempt).at(&name)))
    }

    /// Runs an operator's own command, without a shell.
    pub async fn command(&self, words: &[String], folder: &str, input: Vec<u8>, deadline: Duration) -> Result<Output> {
        let script = Script::changing(include_str!("scripts/command.sh"), deadline.as_secs());
        let arguments: Vec<&str> = [folder].into_iter().chain(words.iter().map(String::as_str)).collect();
        self.attempt(script, &arguments, stream::iter([Ok(input)])).await
    }
}

pub fn last_lines(output: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(6)..].iter().map(|line| (*line).to_owned()).collect()
}
