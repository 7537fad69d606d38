//! An operator's own command, on the member's host, another host, or the operator's machine.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::engine::Run;
use crate::engine::playbook::modules::Command;
use crate::engine::target::Target;
use crate::engine::tasks::arguments::text;
use crate::engine::tasks::outcome::Outcome;
use crate::host::last_lines;
use crate::inventory::HostScope;
use crate::problem::{Problem, Result};
use crate::spec::{Access, access_of};
use crate::ssh::{Output, Prompt, quote};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// sshd hands the shell the whole line as one argument, which Linux limits to 128 KiB.
const LONGEST_LINE_BYTES: usize = 100_000;

pub enum Delegate {
    Operator,
    Host(String, Access),
}

/// Declines to ask about an unknown host key. A prompt in the middle of a join would keep the cluster waiting.
struct NobodyToAsk;

impl Prompt for NobodyToAsk {
    async fn trust(&self, _: String) -> Option<bool> {
        None
    }
}

pub fn delegate(run: &Run<'_>, target: &Target<'_>, command: &Command) -> Result<Delegate> {
    let name =
        command.delegate_to.as_deref().map_or_else(|| Ok(target.host_name().to_owned()), |name| text(target, name))?;
    if command.delegate_to.is_some() && ["localhost", "127.0.0.1"].contains(&name.as_str()) {
        return Ok(Delegate::Operator);
    }
    let unknown = || {
        Problem::new(format!("delegate_to names {name}, which is not in the inventory"))
            .remedy("Add that host to the inventory, or use localhost.")
    };
    let scope = HostScope::new(run.inputs.inventory, &name).ok_or_else(unknown)?;
    let access = access_of(&scope).map_err(|problems| problems.into_iter().next().unwrap_or_default())?;
    Ok(Delegate::Host(name, access))
}

pub fn words(target: &Target<'_>, command: &Command) -> Result<Vec<String>> {
    let words = command.words.iter().map(|word| text(target, word)).collect::<Result<Vec<_>>>()?;
    let quoted_bytes: Option<usize> = words.iter().map(|word| quote::length(word)).sum();
    match quoted_bytes {
        Some(0..=LONGEST_LINE_BYTES) => Ok(words),
        _ => Err(Problem::new("the command contains a NUL character, or is over 100,000 bytes once it is quoted")
            .remedy("Pass such data as the task's `stdin`.")),
    }
}

pub async fn run(run: &Run<'_>, target: &Target<'_>, command: &Command) -> Result<Outcome> {
    let words = words(target, command)?;
    let optional = |template: &Option<String>| template.as_deref().map(|template| text(target, template)).transpose();
    let (folder, input) = (optional(&command.chdir)?, optional(&command.stdin)?.unwrap_or_default().into_bytes());
    let deadline = command.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let output = match delegate(run, target, command)? {
        Delegate::Operator => {
            run.inputs.connections.approval.require()?;
            run_here(&words, folder.as_deref().unwrap_or("."), input, deadline).await?
        }
        Delegate::Host(name, access) => {
            let host = run.inputs.connections.connect(&name, &access, &NobodyToAsk).await?;
            host.command(&words, folder.as_deref().unwrap_or("/"), &input, deadline).await?
        }
    };
    // Only the program is named: its arguments may be secret.
    let failure = (output.status != 0).then(|| {
        let cause = format!("{} exited with status {}", words.first().map_or("", String::as_str), output.status);
        Problem::new(cause)
            .evidence(last_lines(&output.stderr))
            .remedy("Fix the command, or give its task `ignore_errors: true`.")
    });
    Ok(Outcome { changed: true, failure, output: Some(output) })
}

async fn run_here(words: &[String], folder: &str, input: Vec<u8>, deadline: Duration) -> Result<Output> {
    let (program, arguments) = words.split_first().ok_or_else(|| Problem::new("the command is empty"))?;
    let running = async {
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let stdin = child.stdin.take();
        // A failed write is ignored, since a command may exit without reading its input.
        let feeding = async { stdin?.write_all(&input).await.ok() };
        tokio::join!(feeding, child.wait_with_output()).1
    };
    let finished = tokio::time::timeout(deadline, running).await;
    let output =
        finished.map_err(|_| Problem::new(format!("{program} did not finish within {} s", deadline.as_secs())))?;
    let output = output.map_err(|error| Problem::new(format!("can't run {program} on this machine: {error}")))?;
    let status = output.status.code().and_then(|code| code.try_into().ok()).unwrap_or(255);
    Ok(Output { status, stdout: output.stdout, stderr: output.stderr })
}
