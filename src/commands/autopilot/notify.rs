//! Runs `etcd_autopilot_notify_command`, one call after another, so that a slow command never delays a repair.

use std::cell::RefCell;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::timeout;

use crate::problem::{Problem, Result};
use crate::report::Report;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_WAITING: usize = 100;

pub struct Notification {
    command: String,
    event: Value,
}

pub struct Notifier(RefCell<Option<Sender<Notification>>>);

impl Notifier {
    pub fn new() -> (Self, Receiver<Notification>) {
        let (sender, receiver) = channel(MOST_WAITING);
        (Self(RefCell::new(Some(sender))), receiver)
    }

    pub fn send(&self, command: &str, event: Value) -> Result<()> {
        let sent =
            self.0.borrow().as_ref().map(|sender| sender.try_send(Notification { command: command.to_owned(), event }));
        sent.transpose().map(drop).map_err(|_| Problem::new("a notification was dropped, because too many are waiting"))
    }

    /// Lets `deliver` end once it has delivered what is waiting.
    pub fn close(&self) {
        self.0.take();
    }
}

pub async fn deliver(mut notifications: Receiver<Notification>, report: &Report) {
    while let Some(Notification { command, event }) = notifications.recv().await {
        let too_slow = || Err(format!("it did not end within {} s", COMMAND_TIMEOUT.as_secs()));
        if let Err(why) = timeout(COMMAND_TIMEOUT, run(&command, &event)).await.unwrap_or_else(|_| too_slow()) {
            // The command may hold a token, so it is not quoted.
            let problem = Problem::new(format!("etcd_autopilot_notify_command failed: {why}"));
            report.warnings(&[problem.remedy("Try the command by hand, with a line of JSON on its standard input.")]);
        }
    }
}

async fn run(command: &str, event: &Value) -> Result<(), String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true);
    let mut child = shell.spawn().map_err(|error| error.to_string())?;
    if let Some(mut input) = child.stdin.take() {
        // The command need not read its input.
        input.write_all(format!("{event}\n").as_bytes()).await.ok();
    }
    let status = child.wait().await.map_err(|error| error.to_string())?;
    if status.success() { Ok(()) } else { Err(format!("it ended with {status}")) }
}
