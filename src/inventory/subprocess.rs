//! Runs one of the operator's own programs, with limits on its time and on the size of its output.

use std::io::{ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use crate::input::MAX_FILE_BYTES;
use crate::problem::{Problem, Result};

/// The timeout for all calls of one program together. A cloud's API can take minutes, and so can a person at a
/// passphrase prompt.
const TIMEOUT: Duration = Duration::from_secs(300);
const QUOTED_LINES: usize = 10;

pub struct Program<'a> {
    path: &'a Path,
    deadline: Instant,
    /// If set, the program keeps scaleup's stdin and stderr so that it can prompt, and its output is never quoted.
    is_confidential: bool,
}

/// Whether a file is executable and starts like a script or a binary. Some file systems mark every file executable.
pub fn is_program(path: &Path) -> bool {
    let is_executable = path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
    let mut start = Vec::new();
    is_executable
        && std::fs::File::open(path).and_then(|file| file.take(4).read_to_end(&mut start)).is_ok()
        && [&b"#!"[..], b"\x7fELF", b"\xcf\xfa\xed\xfe"].iter().any(|magic| start.starts_with(magic))
}

impl<'a> Program<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, deadline: Instant::now() + TIMEOUT, is_confidential: false }
    }

    pub fn confidential(path: &'a Path) -> Self {
        Self { is_confidential: true, ..Self::new(path) }
    }

    pub fn output(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let remedy = format!("Run it yourself to see why: {} {}", self.path.display(), arguments.join(" "));
        let output = self.start(arguments).and_then(|mut child| {
            let output = self.collect(&mut child);
            child.kill().and_then(|()| child.wait()).ok();
            output
        });
        output.map_err(|problem| problem.at(self.path.display()).remedy(remedy.trim_end()))
    }

    fn start(&self, arguments: &[&str]) -> Result<Child> {
        // A bare name would be looked for on the PATH.
        let mut command = Command::new(Path::new(".").join(self.path));
        if !self.is_confidential {
            command.stdin(Stdio::null()).stderr(Stdio::piped());
        }
        command.args(arguments).stdout(Stdio::piped()).spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Problem::new("can't be run: the interpreter that its first line names is missing")
                .remedy("Install that interpreter, and save the script with Unix line endings."),
            _ => Problem::new(format!("can't be run: {error}")),
        })
    }

    fn collect(&self, child: &mut Child) -> Result<Vec<u8>> {
        let (output, stderr_lines) = (drain(child.stdout.take()), drain(child.stderr.take()));
        let late = || Problem::new("has not finished after 5 minutes");
        let output =
            output.recv_timeout(self.deadline.saturating_duration_since(Instant::now())).map_err(|_| late())?;
        if output.len() as u64 > MAX_FILE_BYTES {
            return Err(Problem::new("prints more than 64 MiB"));
        }
        let status = self.wait(child).ok_or_else(late)?;
        if status.success() {
            return Ok(output);
        }
        let stderr_lines = stderr_lines.recv_timeout(Duration::from_secs(2)).unwrap_or_default();
        let stderr_lines = String::from_utf8_lossy(&stderr_lines);
        let last: Vec<String> =
            stderr_lines.lines().rev().take(QUOTED_LINES).map(|line| line.chars().take(300).collect()).collect();
        Err(Problem::new(format!("failed ({status})")).evidence(last.into_iter().rev()))
    }

    fn wait(&self, child: &mut Child) -> Option<ExitStatus> {
        while Instant::now() < self.deadline {
            match child.try_wait().ok()? {
                Some(status) => return Some(status),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        None
    }
}

/// Reads a pipe on a thread that is never joined, since the child's own children can hold the pipe open.
fn drain(pipe: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (sender, receiver) = channel();
    let read = move || {
        let mut bytes = Vec::new();
        pipe.map(|pipe| pipe.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        sender.send(bytes).ok()
    };
    std::thread::Builder::new().spawn(read).ok();
    receiver
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_never_ends_is_given_up() {
        for script in ["exec sleep 999", "exec sleep 999 >&-"] {
            let deadline = Instant::now() + Duration::from_millis(100);
            let program = Program { deadline, ..Program::new(Path::new("/bin/sh")) };
            assert!(program.output(&["-c", script]).unwrap_err().cause.starts_with("has not finished"));
        }
    }
}
