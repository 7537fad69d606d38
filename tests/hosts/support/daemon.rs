//! Runs a command of scaleup that keeps running until it is stopped.

use super::{Background, CommandOutput, Lab};

pub struct Daemon<'a> {
    lab: &'a Lab,
    name: &'a str,
    process: Background,
}

/// Returns a script that sends a signal to a background script whose PID is in `NAME.pid`.
pub fn signal(name: &str, signal: &str) -> String {
    format!("kill -{signal} $(cat {name}.pid)")
}

impl Lab {
    /// Starts scaleup after the shell commands in `environment`. Its output goes to `NAME.log`.
    pub fn start_daemon<'a>(&'a self, name: &'a str, environment: &str, arguments: &str) -> Daemon<'a> {
        self.write(&format!("{name}.log"), "");
        let command = Self::scaleup_line(arguments);
        // It runs in a subshell, because nsenter stops itself for good when its own child gets SIGSTOP.
        let script = format!("{environment}\n(echo $BASHPID >{name}.pid; exec {command} >{name}.log 2>&1); exit");
        Daemon { lab: self, name, process: self.in_background(&script) }
    }
}

impl Daemon<'_> {
    pub fn log(&self) -> String {
        self.lab.read(&format!("{}.log", self.name))
    }

    #[track_caller]
    pub fn await_saying(&self, text: &str) {
        self.await_count(text, 1);
    }

    #[track_caller]
    pub fn await_count(&self, text: &str, count: usize) {
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
        while self.log().matches(text).count() < count {
            assert!(std::time::Instant::now() < deadline, "it never said `{text}`:\n{}", self.log());
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }

    pub fn signal(&self, name: &str) {
        self.lab.sh(&signal(self.name, name)).exits(0);
    }

    pub fn kill(self) {
        self.signal("KILL");
        self.end();
    }

    /// Waits until it has exited.
    pub fn end(self) -> CommandOutput {
        self.process.end()
    }

    /// Stops it as systemd would, and returns all that it has said.
    #[track_caller]
    pub fn stop(self) -> String {
        let (lab, name) = (self.lab, self.name);
        self.signal("TERM");
        let (ended, log) = (self.process.end(), lab.read(&format!("{name}.log")));
        assert!(
            ended.succeeded()
                && log.contains("Saving every change") == log.contains("The changes are saved up to revision"),
            "{log}"
        );
        log
    }
}
