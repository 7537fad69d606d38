//! What scaleup and its worker say to each other, as one line of JSON a message.
//!
//! scaleup sends a `Request`. The worker asks any number of `Question`s, each of which is answered, and ends with an
//! `Outcome`. So the worker holds only the variables that an evaluation uses, and never a vault's password.

use std::io;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::input::{Origin, Value};
use crate::problem::Result;

/// The limit for one evaluation. The slowest real ones, which loop over 10,000 hosts, take a small part of it.
pub const MAX_CPU_TIME: Duration = Duration::from_secs(5);

/// Names a map whose entries are fetched one at a time. The empty path is the scope of the request.
pub type MapPath = Vec<String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    /// The template's file, as error messages name it.
    pub origin: String,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Variable(String),
    Expand(String),
    Condition(String),
    Render { template: Template, has_loader: bool },
    CheckText(String),
    CheckCondition(String),
    CheckTemplate(Template),
}

#[derive(Serialize, Deserialize)]
pub enum FromWorker {
    Question(Question),
    Outcome(Outcome),
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Answered with `Vec<(MapPath, String, Entry)>`: the entry, and others that are likely to be asked for next.
    Entry(MapPath, String),
    /// Answered with `Vec<String>`.
    Names(MapPath),
    /// Answered with `Result<String>`.
    Decrypt(String),
    /// Answered with `Result<Template>`.
    Template(String),
}

/// What a name stands for.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    Undefined,
    /// A value that is never expanded.
    Data(minijinja::Value),
    Map(MapPath),
    /// A value as it was written, to be expanded with the names in `scope`.
    Variable {
        value: Value,
        scope: MapPath,
        is_secret: bool,
        /// This is not sent to the worker.
        #[serde(skip)]
        origin: Option<Origin>,
    },
    /// It is not known whether the name is defined. The text says why.
    Unknown(String),
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub result: Result<Value>,
    /// Text that was made from decrypted text, and must be masked like it.
    pub secrets: Vec<String>,
    pub steps: usize,
    pub cpu_time: Duration,
}

/// Limits use CPU time because, unlike elapsed time, it doesn't depend on how busy the machine is.
pub fn cpu_time_of_thread() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub struct Channel(BufReader<UnixStream>);

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line)
    }

    /// Returns the next message and its length. A message longer than `max_bytes` fails with `FileTooLarge`.
    pub fn receive<T: DeserializeOwned>(&mut self, max_bytes: u64) -> io::Result<(T, usize)> {
        let mut line = Vec::new();
        let length = (&mut self.0).take(max_bytes).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            let is_too_long = length as u64 == max_bytes;
            return Err(if is_too_long { ErrorKind::FileTooLarge } else { ErrorKind::UnexpectedEof }.into());
        }
        let mut parser = serde_json::Deserializer::from_slice(&line);
        // A value has at most 64 levels, but each of them takes several in JSON.
        parser.disable_recursion_limit();
        Ok((T::deserialize(&mut parser)?, length))
    }
}
