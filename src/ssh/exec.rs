//! A command running on a host.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};

use super::quote::MARKER;
use super::tunnel::{DialError, Tunnel};
use crate::problem::{Problem, Result};

/// Keeps a runaway command from filling the operator's memory.
const MAX_OUTPUT_BYTES: usize = 32 << 20;
/// Of stderr only the end is kept.
const MAX_ERROR_BYTES: usize = 1 << 20;
/// An upload may take any time in all, but fails if it makes no progress for this long.
const STALL_DEADLINE: Duration = Duration::from_secs(60);
const PIECE_BYTES: usize = 64 << 10;

pub enum ExecError {
    /// The command may have run, in whole or in part.
    Disconnected,
    /// The deadline passed, and the command may still be running.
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

/// What a command does first: it prints the script's marker, prints a prompt, or ends.
pub enum FirstOutput {
    Marker,
    Prompt,
    End,
}

pub struct Exec {
    reader: Reader,
    writer: Arc<Writer>,
    output: Output,
    exited: bool,
}

enum Reader {
    Channel(ChannelReadHalf),
    Process(mpsc::Receiver<ChannelMsg>),
}

enum Writer {
    Channel(ChannelWriteHalf<Msg>),
    Process(Mutex<Option<Box<dyn AsyncWrite + Send + Unpin>>>),
}

impl Writer {
    /// Returns false if the command's input is closed.
    async fn write(&self, data: &[u8]) -> bool {
        match self {
            Self::Channel(channel) => channel.data_bytes(data.to_vec()).await.is_ok(),
            Self::Process(input) => match &mut *input.lock().await {
                Some(pipe) => pipe.write_all(data).await.is_ok(),
                None => false,
            },
        }
    }

    async fn end(&self) {
        match self {
            Self::Channel(channel) => drop(channel.eof().await),
            Self::Process(input) => drop(input.lock().await.take()),
        }
    }
}

impl Exec {
    fn new(reader: Reader, writer: Writer) -> Self {
        Self { reader, writer: Arc::new(writer), output: Output::default(), exited: false }
    }

    pub(super) fn of_channel(channel: Channel<Msg>) -> Self {
        let (reader, writer) = channel.split();
        Self::new(Reader::Channel(reader), Writer::Channel(writer))
    }

    /// Stands for a process that runs without SSH. Its output and its exit status arrive as `messages`.
    pub fn of_process(
        messages: mpsc::Receiver<ChannelMsg>,
        input: Option<impl AsyncWrite + Send + Unpin + 'static>,
    ) -> Self {
        Self::new(Reader::Process(messages), Writer::Process(Mutex::new(input.map(|input| Box::new(input) as _))))
    }

    /// Asks sshd to run a command on a new channel. Returns false if the connection has dropped.
    pub(super) async fn begin(&self, command: &str) -> bool {
        matches!(&*self.writer, Writer::Channel(channel) if channel.exec(true, command).await.is_ok())
    }

    /// Waits for a script's marker, or for a `prompt` on stderr, and discards that stream's output up to there.
    pub async fn first_output(&mut self, prompt: Option<&[u8]>) -> Result<FirstOutput, ExecError> {
        loop {
            if take_through(&mut self.output.stdout, MARKER).is_some() {
                return Ok(FirstOutput::Marker);
            }
            if prompt.and_then(|prompt| take_through(&mut self.output.stderr, prompt)).is_some() {
                return Ok(FirstOutput::Prompt);
            }
            if !self.receive().await? {
                return if self.exited { Ok(FirstOutput::End) } else { Err(ExecError::Disconnected) };
            }
        }
    }

    /// Returns what the command prints before the next `delimiter`, or `None` if the command ends first.
    pub async fn read_until(&mut self, delimiter: &[u8]) -> Result<Option<Vec<u8>>, ExecError> {
        loop {
            if let Some(before) = take_through(&mut self.output.stdout, delimiter) {
                return Ok(Some(before));
            }
            if !self.receive().await? {
                return if self.exited { Ok(None) } else { Err(ExecError::Disconnected) };
            }
        }
    }

    /// Returns the next piece of stdout, or `None` once the command has exited with status 0. Any other
    /// status is an error.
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

    /// Returns stderr so far. Once a script has printed its marker, the login's output before that is left out.
    pub fn errors(&self) -> &[u8] {
        let errors = &self.output.stderr;
        &errors[find(errors, MARKER).map_or(0, |at| at + MARKER.len())..]
    }

    /// Returns the stdout that has been received but not yet read.
    pub fn unread(&self) -> &[u8] {
        &self.output.stdout
    }

    pub async fn send_line(&self, line: &str) -> Result<(), ExecError> {
        self.writer.write(format!("{line}\n").as_bytes()).await.then_some(()).ok_or(ExecError::Disconnected)
    }

    /// Turns the command's input and output into one stream. The channel is closed when either ends.
    pub(super) fn into_tunnel(mut self) -> Tunnel {
        let (near, far) = tokio::io::duplex(4 * PIECE_BYTES);
        tokio::spawn(async move {
            let (writer, (mut outgoing, mut back)) = (self.writer.clone(), tokio::io::split(far));
            let sending = async {
                let mut piece = vec![0; PIECE_BYTES];
                while let Ok(length @ 1..) = outgoing.read(&mut piece).await
                    && writer.write(&piece[..length]).await
                {}
            };
            let receiving = async {
                while let Ok(Some(piece)) = self.next_piece().await
                    && back.write_all(&piece).await.is_ok()
                {}
            };
            tokio::select! {
                () = sending => {}
                () = receiving => {}
            }
        });
        Box::new(near)
    }

    /// Sends all of `input` and collects the output. It does both at once, since an unread channel stalls the
    /// connection. The `deadline` counts from the end of the input.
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
                    let sent = timeout(STALL_DEADLINE, writer.write(piece)).await;
                    // A command may exit without reading its input. Its exit status then says whether it failed.
                    if !sent.map_err(|_| Problem::new("the transfer stalled"))? {
                        break 'input;
                    }
                }
            }
            tokio::join!(timeout(deadline, writer.end()), sleep(deadline)).0.ok();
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
        take_through(&mut self.output.stderr, MARKER);
        if self.exited { Ok(std::mem::take(&mut self.output)) } else { Err(ExecError::Disconnected) }
    }

    /// Receives one message. Returns false once the channel has closed.
    async fn receive(&mut self) -> Result<bool> {
        let message = match &mut self.reader {
            Reader::Channel(channel) => channel.wait().await,
            Reader::Process(messages) => messages.recv().await,
        };
        match message {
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
    /// Closes the channel, which would otherwise keep one of sshd's sessions (ten by default).
    fn drop(&mut self) {
        let writer = self.writer.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                if let Writer::Channel(channel) = &*writer {
                    channel.close().await.ok();
                }
            });
        }
    }
}

fn find(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len()).position(|window| window == part)
}

/// Removes everything up to the end of `delimiter`, and returns what came before it.
fn take_through(text: &mut Vec<u8>, delimiter: &[u8]) -> Option<Vec<u8>> {
    let at = find(text, delimiter)?;
    Some(text.drain(..at + delimiter.len()).take(at).collect())
}

pub fn last_lines(output: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(6)..].iter().map(|line| (*line).to_owned()).collect()
}
