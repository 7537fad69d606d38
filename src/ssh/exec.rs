//! A command running on a host.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use tokio::time::{sleep, timeout};

use super::DialError;
use crate::problem::{Problem, Result};

/// Keeps a runaway command from filling the operator's memory.
const MAX_OUTPUT_BYTES: usize = 32 << 20;
/// Of stderr only the end is kept.
const MAX_ERROR_BYTES: usize = 1 << 20;
/// An upload may take any time, as long as it moves.
const STALL_DEADLINE: Duration = Duration::from_secs(60);
const PIECE_BYTES: usize = 64 << 10;

pub enum ExecError {
    /// The command may have run, in whole or in part.
    Disconnected,
    /// It may still be running.
    TooSlow(Duration),
    Other(Problem),
}

impl From<Problem> for ExecError {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

impl From<ExecError> for Problem {
    fn from(error: ExecError) -> Self {
        match error {
            ExecError::Disconnected => Self::new(DialError::Disconnected),
            ExecError::TooSlow(deadline) => {
                Self::new(format!("the host did not finish a command within {} s", deadline.as_secs()))
            }
            ExecError::Other(problem) => problem,
        }
    }
}

#[derive(Default)]
pub struct Output {
    pub status: u32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub struct Exec {
    reader: ChannelReadHalf,
    writer: Arc<ChannelWriteHalf<Msg>>,
    output: Output,
    exited: bool,
}

impl Exec {
    pub(super) fn new(channel: Channel<Msg>) -> Self {
        let (reader, writer) = channel.split();
        Self { reader, writer: Arc::new(writer), output: Output::default(), exited: false }
    }

    /// What the command prints before the next `delimiter`. Nothing if it ended first.
    pub async fn read_until(&mut self, delimiter: &[u8]) -> Result<Option<Vec<u8>>, ExecError> {
        loop {
            let stdout = &mut self.output.stdout;
            if let Some(at) = stdout.windows(delimiter.len()).position(|window| window == delimiter) {
                return Ok(Some(stdout.drain(..at + delimiter.len()).take(at).collect()));
            }
            if !self.receive().await? {
                return if self.exited { Ok(None) } else { Err(ExecError::Disconnected) };
            }
        }
    }

    /// Nothing once the command has ended well.
    pub async fn next_piece(&mut self) -> Result<Option<Vec<u8>>, ExecError> {
        while self.output.stdout.is_empty() {
            match (self.receive().await?, self.exited, self.output.status) {
                (true, ..) => {}
                (_, true, 0) => return Ok(None),
                (_, true, _) => {
                    let errors = String::from_utf8_lossy(self.errors());
                    return Err(Problem::new(errors.lines().last().unwrap_or("failed")).into());
                }
                (_, false, _) => return Err(ExecError::Disconnected),
            }
        }
        Ok(Some(std::mem::take(&mut self.output.stdout)))
    }

    pub fn errors(&self) -> &[u8] {
        &self.output.stderr
    }

    pub async fn send_line(&self, line: &str) -> Result<(), ExecError> {
        self.writer.data_bytes(format!("{line}\n")).await.map_err(|_| ExecError::Disconnected)
    }

    /// Sends all of `input` and collects the output. Both at once: an unread channel stalls the connection.
    /// The `deadline` counts from the end of the input.
    pub async fn finish(
        mut self,
        input: impl Stream<Item = Result<Vec<u8>>>,
        deadline: Duration,
    ) -> Result<Output, ExecError> {
        let writer = self.writer.clone();
        let sending = async {
            let mut input = std::pin::pin!(input);
            'input: while let Some(chunk) = input.next().await {
                for piece in chunk?.chunks(PIECE_BYTES) {
                    let sent = timeout(STALL_DEADLINE, writer.data_bytes(piece.to_vec())).await;
                    // A command may exit without reading; its status tells the story.
                    if sent.map_err(|_| Problem::new("the transfer stalled"))?.is_err() {
                        break 'input;
                    }
                }
            }
            tokio::join!(timeout(deadline, writer.eof()), sleep(deadline)).0.ok();
            Err(ExecError::TooSlow(deadline))
        };
        let receiving = async {
            while self.receive().await? {}
            Ok::<_, Problem>(())
        };
        tokio::select! {
            result = sending => result?,
            result = receiving => result?,
        }
        if self.exited { Ok(std::mem::take(&mut self.output)) } else { Err(ExecError::Disconnected) }
    }

    /// False once the channel has closed.
    async fn receive(&mut self) -> Result<bool> {
        match self.reader.wait().await {
            Some(ChannelMsg::Data { data }) => self.output.stdout.extend_from_slice(&data),
            Some(ChannelMsg::ExtendedData { data, .. }) => self.output.stderr.extend_from_slice(&data),
            Some(ChannelMsg::ExitStatus { exit_status }) => (self.output.status, self.exited) = (exit_status, true),
            Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                return Err(Problem::new(format!("the command was killed by signal {signal_name:?}")));
            }
            Some(ChannelMsg::Failure) => return Err(Problem::new("sshd refused to run a command")),
            Some(ChannelMsg::Close) | None => return Ok(false),
            Some(_) => {}
        }
        if self.output.stderr.len() > 2 * MAX_ERROR_BYTES {
            self.output.stderr.drain(..self.output.stderr.len() - MAX_ERROR_BYTES);
        }
        if self.output.stdout.len() > MAX_OUTPUT_BYTES {
            return Err(Problem::new("the command printed more than 32 MiB"));
        }
        Ok(true)
    }
}

impl Drop for Exec {
    /// An abandoned channel would keep one of sshd's ten sessions.
    fn drop(&mut self) {
        let writer = self.writer.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { writer.close().await });
        }
    }
}
