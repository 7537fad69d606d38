//! `ansible_connection=local`: the host is this machine.

use std::process::Stdio;
use std::time::Duration;

use russh::ChannelMsg;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{Sender, channel};

use super::exec::Exec;
use super::tunnel::{DialError, Tunnel};
use crate::address::Address;
use crate::problem::{Problem, Result};

const PIECE_BYTES: usize = 64 << 10;
const QUEUED_PIECES: usize = 16;

/// Runs a command in its own session, as sshd would, so that neither Ctrl-C nor scaleup's exit stops it half-way.
pub fn exec(command: &str) -> Result<Exec> {
    let mut shell = tokio::process::Command::new("setsid");
    shell.args(["/bin/sh", "-c", command]).env_remove("SSH_CONNECTION");
    let spawned = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| {
        Problem::new(format!("can't run setsid on this machine: {error}"))
            .remedy("ansible_connection=local needs Linux with util-linux.")
    })?;
    let (input, (sender, messages)) = (child.stdin.take(), channel(QUEUED_PIECES));
    tokio::spawn(async move {
        let output = pass_on(child.stdout.take(), &sender, |data| ChannelMsg::Data { data: data.into() });
        let errors =
            pass_on(child.stderr.take(), &sender, |data| ChannelMsg::ExtendedData { data: data.into(), ext: 1 });
        tokio::join!(output, errors);
        let code = child.wait().await.ok().and_then(|status| status.code()?.try_into().ok());
        sender.send(ChannelMsg::ExitStatus { exit_status: code.unwrap_or(255) }).await.ok();
    });
    Ok(Exec::of_process(messages, input))
}

async fn pass_on(
    pipe: Option<impl AsyncRead + Unpin>,
    sender: &Sender<ChannelMsg>,
    message: impl Fn(Vec<u8>) -> ChannelMsg,
) {
    let (Some(mut pipe), mut piece) = (pipe, vec![0; PIECE_BYTES]) else { return };
    while let Ok(length @ 1..) = pipe.read(&mut piece).await {
        if sender.send(message(piece[..length].to_vec())).await.is_err() {
            return;
        }
    }
}

pub async fn dial(address: &Address, port: u16, deadline: Duration) -> Result<Tunnel, DialError> {
    let dialled = tokio::time::timeout(deadline, TcpStream::connect((address.to_string(), port))).await;
    let stream =
        dialled.map_err(|_| DialError::Dropped)?.map_err(|error| DialError::from_message(&error.to_string()))?;
    stream.set_nodelay(true).ok();
    Ok(Box::new(stream))
}
