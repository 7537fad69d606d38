//! The process in which all Jinja runs, and the limits that it asks the kernel to hold it to.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::thread::JoinHandle;

use minijinja::{Environment, Error};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::de::DeserializeOwned;

use super::protocol::{Channel, FromWorker, MAX_CPU_TIME, Outcome, Question, cpu_time_of_thread};
use super::{error, evaluation, step_limit, variables};

/// The argument that starts scaleup as a worker. It is not part of the public command line.
pub(super) const ARGUMENT: &str = "--internal-jinja-worker";

/// About twice the data that the step limit allows one evaluation, at 64 bytes a step.
const MAX_MEMORY_BYTES: u64 = 256 << 20;
/// Enough for the longest chain of variables with the deepest macros in each, whatever `ulimit -s` says.
const STACK_BYTES: usize = 8 << 20;

/// Adds the functions and filters that only templates with a loader have.
pub type AddHelpers = fn(&mut Environment<'static>);

thread_local! {
    /// This is a thread-local because minijinja passes none of scaleup's state when it calls back for a variable.
    static CHANNEL: RefCell<Option<Channel>> = const { RefCell::new(None) };
}

pub fn is_requested() -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT)
}

/// Serves the socket that is its standard input, until that closes.
pub fn main(add_helpers: AddHelpers) -> ExitCode {
    let thread = limit_process().and_then(|()| {
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
        start_thread(socket.into(), add_helpers, renew_cpu_limit)
    });
    match thread.map(JoinHandle::join) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

pub(super) fn start_thread(
    socket: UnixStream,
    add_helpers: AddHelpers,
    before_each: fn(),
) -> io::Result<JoinHandle<()>> {
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        CHANNEL.set(Some(Channel::new(socket)));
        while serve_one(add_helpers, before_each).is_ok() {}
    })
}

fn serve_one(add_helpers: AddHelpers, before: fn()) -> io::Result<()> {
    before();
    let cpu_time_before = cpu_time_of_thread();
    let (request, _) = with_channel(|channel| channel.receive(u64::MAX))?;
    let result = evaluation::carry_out(request, add_helpers);
    let (secrets, steps) = (variables::finish(), step_limit::take());
    let cpu_time = cpu_time_of_thread().saturating_sub(cpu_time_before);
    with_channel(|channel| channel.send(&FromWorker::Outcome(Outcome { result, secrets, steps, cpu_time })))
}

pub(super) fn ask<T: DeserializeOwned>(question: Question) -> Result<T, Error> {
    let answer = with_channel(|channel| {
        channel.send(&FromWorker::Question(question))?;
        channel.receive(u64::MAX)
    });
    answer.map(|(answer, _)| answer).map_err(|fault| error(format!("scaleup did not answer its worker: {fault}")))
}

fn with_channel<T>(work: impl FnOnce(&mut Channel) -> io::Result<T>) -> io::Result<T> {
    CHANNEL.with_borrow_mut(|channel| work(channel.as_mut().ok_or(io::ErrorKind::NotConnected)?))
}

fn limit_process() -> io::Result<()> {
    // A core dump would hold decrypted text. Linux ignores the limit where dumps are piped to a program.
    set_limit(Resource::Core, 0)?;
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let inherited = getrlimit(Resource::Data).current.unwrap_or(u64::MAX);
    set_limit(Resource::Data, inherited.min(MAX_MEMORY_BYTES))
}

/// Moves the CPU limit forward for the next evaluation, since the kernel counts whole seconds from the process's start.
fn renew_cpu_limit() {
    // Should this fail, scaleup still ends a worker that stays silent.
    set_limit(Resource::Cpu, (cpu_time_of_thread() + MAX_CPU_TIME).as_secs() + 1).ok();
}

fn set_limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    Ok(setrlimit(resource, Rlimit { current: Some(wanted.min(maximum.unwrap_or(u64::MAX))), maximum })?)
}
