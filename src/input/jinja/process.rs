//! Starts the worker, answers its questions, and turns its death into an error.

use std::cell::RefCell;
use std::io;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::evaluation::{TOO_MUCH, TOO_MUCH_REMEDY};
use super::protocol::{Channel, Entry, FromWorker, MAX_CPU_TIME, Outcome, Question, Request, cpu_time_of_thread};
use super::shared_limit::Cost;
use super::{Loader, Scope, shared_limit, worker};
use crate::input::{Value, vault_mask};
use crate::problem::{Problem, Result};

/// The timeout for a worker that is stuck without using the CPU. The whole run waits meanwhile, so this is well below
/// the lease of the run lock.
const MAX_SILENCE: Duration = Duration::from_secs(15);
/// Keeps a result from filling the memory of scaleup's own process, which has no memory limit.
const MAX_RESULT_BYTES: u64 = 8 << 20;

thread_local! {
    /// The worker is started when it is first needed. It exits when scaleup does, because its socket closes.
    static IDLE_WORKER: RefCell<Option<Worker>> = const { RefCell::new(None) };
}

struct Worker {
    channel: Channel,
    /// `None` in unit tests, where the worker is a thread.
    child: Option<Child>,
}

/// Why the worker gave no outcome.
enum Failure {
    NotStarted(io::Error),
    OutOfTime,
    OutOfMemoryOrStack,
    ResultTooLarge,
    Ended(Option<ExitStatus>),
}

struct Evaluation<'a> {
    request: &'a Request,
    scope: &'a Scope,
    loader: Option<Loader<'a>>,
    /// The last variable with Jinja in it that the worker was given. It is the only clue to where a worker died.
    last_variable: Option<String>,
    /// Why a vaulted value could not be decrypted. It holds no decrypted text, so it is safe to show.
    vault_failure: Option<Problem>,
}

pub fn run(request: &Request, scope: &Scope, loader: Option<Loader<'_>>) -> Result<Value> {
    shared_limit::check()?;
    let (started, cpu_time_before) = (Instant::now(), cpu_time_of_thread());
    let mut evaluation = Evaluation { request, scope, loader, last_variable: None, vault_failure: None };
    let attempt = match IDLE_WORKER.take().map(|worker| evaluation.run_in(worker)) {
        // A used worker may have been killed while it was idle, or hold memory that an earlier template leaked.
        None | Some(Err(Failure::Ended(_) | Failure::OutOfMemoryOrStack)) => {
            Worker::start().map_err(Failure::NotStarted).and_then(|worker| evaluation.run_in(worker))
        }
        Some(attempt) => attempt,
    };
    match attempt {
        Ok((outcome, result_bytes)) => {
            outcome.secrets.iter().for_each(|text| vault_mask::add_secret(text));
            let cpu_time = outcome.cpu_time + cpu_time_of_thread().saturating_sub(cpu_time_before);
            shared_limit::spend(Cost { steps: outcome.steps, cpu_time, result_bytes });
            let value = outcome.result.map_err(|problem| match evaluation.vault_failure {
                Some(failure) => Problem { place: problem.place, ..failure },
                None => problem,
            })?;
            shared_limit::check().map(|()| value)
        }
        Err(failure) => {
            // The next host would most likely take as long to fail in the same way.
            let is_out_of_time = matches!(failure, Failure::OutOfTime);
            let cpu_time =
                if is_out_of_time { shared_limit::MAX_CPU_TIME } else { started.elapsed().min(MAX_CPU_TIME) };
            shared_limit::spend(Cost { cpu_time, ..Cost::default() });
            Err(evaluation.explain(failure))
        }
    }
}

impl Evaluation<'_> {
    fn run_in(&mut self, mut worker: Worker) -> Result<(Outcome, usize), Failure> {
        match self.converse(&mut worker.channel) {
            Ok(outcome) => {
                IDLE_WORKER.set(Some(worker));
                Ok(outcome)
            }
            Err(error) => Err(worker.end(&error)),
        }
    }

    fn converse(&mut self, channel: &mut Channel) -> io::Result<(Outcome, usize)> {
        // Answering the worker's questions takes CPU time in this process too, especially to decrypt.
        let deadline = cpu_time_of_thread() + MAX_CPU_TIME;
        channel.send(self.request)?;
        while cpu_time_of_thread() < deadline {
            match channel.receive(MAX_RESULT_BYTES)? {
                (FromWorker::Outcome(outcome), length) => return Ok((outcome, length)),
                (FromWorker::Question(question), _) => self.answer(question, channel)?,
            }
        }
        Err(ErrorKind::TimedOut.into())
    }

    fn answer(&mut self, question: Question, channel: &mut Channel) -> io::Result<()> {
        match question {
            Question::Entry(map, name) => {
                let entry = self.scope.entry(&map, &name);
                self.note_use(&name, &entry);
                let mut entries = self.scope.entries_after(&map, &name);
                entries.push((map, name, entry));
                channel.send(&entries)
            }
            Question::Names(map) => channel.send(&self.scope.names(&map)),
            Question::Decrypt(text) => channel
                .send(&self.scope.decrypt(&text).inspect_err(|problem| self.vault_failure = Some(problem.clone()))),
            Question::Template(name) => {
                let loader = self.loader.ok_or_else(|| Problem::new("this template can't include another"));
                let template = loader.and_then(|load| load(&name));
                channel.send(&template.and_then(|template| super::check_encoding(&template).map(|()| template)))
            }
        }
    }

    fn note_use(&mut self, name: &str, entry: &Entry) {
        let Entry::Variable { value, is_secret, origin, .. } = entry else { return };
        if *is_secret {
            vault_mask::add_secret_value(value);
        }
        let is_requested = matches!(self.request, Request::Variable(requested) if requested == name);
        if !is_requested && !super::is_plain(value) {
            self.last_variable = origin.as_ref().map(|origin| format!("{name} ({origin})"));
        }
    }

    fn explain(&self, failure: Failure) -> Problem {
        let excess = match failure {
            Failure::OutOfTime => "it had not finished after 5 seconds",
            Failure::OutOfMemoryOrStack => "it ran out of memory, or is nested too deeply",
            Failure::ResultTooLarge => "its result is larger than 8 MiB",
            Failure::NotStarted(error) => {
                return Problem::new(format!("the process that expands Jinja can't be started: {error}"))
                    .remedy("Check this user's limits on processes, open files and memory, with `ulimit -a`.");
            }
            Failure::Ended(status) => {
                let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
                return Problem::new(format!("the process that expands Jinja ended while it expanded this{status}"))
                    .remedy(
                        "Look for a very large number or value in it, and check that this machine has memory free.",
                    );
            }
        };
        let hint = self.last_variable.as_ref().map(|variable| format!(" The last variable it read was {variable}."));
        Problem::new(format!("{TOO_MUCH}: {excess}")).remedy(format!("{TOO_MUCH_REMEDY}{}", hint.unwrap_or_default()))
    }
}

impl Worker {
    fn start() -> io::Result<Self> {
        let (own_end, workers_end) = UnixStream::pair()?;
        own_end.set_read_timeout(Some(MAX_SILENCE))?;
        own_end.set_write_timeout(Some(MAX_SILENCE))?;
        Ok(Self { child: spawn(workers_end)?, channel: Channel::new(own_end) })
    }

    /// Kills a worker after an exchange with it has failed, and works out the cause.
    fn end(self, error: &io::Error) -> Failure {
        // Killing a process that is already exiting doesn't change its status.
        let status = self.child.and_then(|mut child| child.kill().and_then(|()| child.wait()).ok());
        let died_of = |signal: Signal| status.and_then(|status| status.signal()) == Some(signal.as_raw());
        match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Failure::OutOfTime,
            ErrorKind::FileTooLarge => Failure::ResultTooLarge,
            _ if died_of(Signal::XCPU) => Failure::OutOfTime,
            // Rust aborts both when an allocation fails and when the stack overflows.
            _ if died_of(Signal::ABORT) || died_of(Signal::SEGV) => Failure::OutOfMemoryOrStack,
            _ => Failure::Ended(status),
        }
    }
}

fn spawn(socket: UnixStream) -> io::Result<Option<Child>> {
    // The program that runs the unit tests can't be started as a worker. tests/cli covers the process and its limits.
    #[cfg(test)]
    if cfg!(test) {
        return worker::start_thread(socket, crate::engine::add_template_helpers, || ()).map(|_| None);
    }
    // On Linux, this is the running program even after an upgrade has replaced its file.
    let running = std::path::PathBuf::from("/proc/self/exe");
    let mut command = Command::new(if running.exists() { running } else { std::env::current_exe()? });
    command.arg0("scaleup").arg(worker::ARGUMENT);
    // What a dying worker prints could quote a secret.
    command.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::null()).env_remove("RUST_BACKTRACE");
    // Give the worker its own process group, so that Ctrl-C doesn't kill it while the current step still needs it.
    command.process_group(0).spawn().map(Some)
}
