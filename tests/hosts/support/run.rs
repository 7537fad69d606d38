//! Provides `CommandOutput`, which holds the exit status and output of a finished command, and has assertions on them.

pub struct CommandOutput {
    command: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn from(command: String, output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { command, status: output.status.code(), stdout, stderr }
    }

    pub fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    pub fn transcript(&self) -> String {
        format!("$ {}\n{}{}", self.command, self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.transcript());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "expected `{text}` in:\n{}",
            self.transcript()
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "did not expect `{text}` in:\n{}",
            self.transcript()
        );
        self
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON:\n{}", self.transcript())))
            .collect()
    }
}
