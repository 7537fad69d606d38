//! A command running on a host.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf};

use super::DialError;
use crate::problem::{Problem, Result};

/// Keeps a runaway command from filling the operator's memory.
const MAX_OUTPUT_BYTES: usize = 32 << 20;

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

    /// Reads until the command prints `marker`. False if it ended first.
    pub async fn await_output(&mut self, marker: &[u8]) -> Result<bool> {
        while !self.output.stdout.ends_with(marker) {
            if !self.receive().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The next piece of output, from `after` on if that is given. Nothing once the command has ended well.
    pub async fn next_piece(&mut self, after: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        while self.receive().await? {
            let stdout = &mut self.output.stdout;
            let past = |marker: &[u8]| Some(stdout.windows(marker.len()).position(|at| at == marker)? + marker.len());
            if let Some(start) = after.map_or(Some(0), past) {
                stdout.drain(..start);
                return Ok(Some(std::mem::take(stdout)));
            }
        }
        match (self.exited, self.output.status) {
            (true, 0) => Ok(None),
            (true, _) => {
                Err(Problem::new(String::from_utf8_lossy(&self.output.stderr).lines().last().unwrap_or("failed")))
            }
            (false, _) => Err(Problem::new(DialError::Disconnected)),
        }
    }

    /// Sends all of `input` and collects the output. Both at once: an unread channel stalls the connection.
    pub async fn finish(mut self, input: impl Stream<Item = Result<Vec<u8>>>) -> Result<Output> {
        let writer = self.writer.clone();
        let sending = async {
            let mut input = std::pin::pin!(input);
            while let Some(chunk) = input.next().await {
                // A command may exit without reading; its status tells the story.
                if writer.data_bytes(chunk?).await.is_err() {
                    break;
                }
            }
            writer.eof().await.ok();
            std::future::pending::<Result<()>>().await
        };
        let receiving = async {
            while self.receive().await? {}
            Ok::<_, Problem>(())
        };
        tokio::select! {
            result = sending => result?,
            result = receiving => result?,
        }
        if self.exited { Ok(std::mem::take(&mut self.output)) } else { Err(Problem::new(DialError::Disconnected)) }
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
        if self.output.stdout.len() + self.output.stderr.len() > MAX_OUTPUT_BYTES {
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
