//! Reading what etcd has logged.

use crate::host::Host;
use crate::host::exec::Script;
use crate::model::service::standalone;
use crate::model::{CrashCause, is_pod};
use crate::problem::Result;

const WHOLE_JOURNAL: Script = Script::reading(source!("container.lib.sh", "journal_tail.sh"), 60);
const JOURNAL: Script = Script::reading(source!("container.lib.sh", "journal_since.sh"), 20);
const MOST_LINES: usize = 5;

/// The lines of a log that are most likely to explain a failure.
#[derive(Default)]
pub struct Excerpt {
    pub lines: Vec<String>,
    /// The cause, judged by the fatal line with which etcd exited. That line is among `lines`.
    pub cause: Option<CrashCause>,
}

impl Host {
    pub async fn whole_journal(&self, unit: &str) -> Result<String> {
        Ok(self.run(WHOLE_JOURNAL, &[unit]).await?.text("journal").to_owned())
    }

    pub async fn telling_journal(&self, unit: &str, since: i64, is_noise: impl Fn(&str) -> bool) -> Vec<String> {
        self.journal_excerpt(unit, since, is_noise).await.lines
    }

    /// Reads the log since `since`. A failure gives an empty excerpt, since this only adds detail to another error.
    pub async fn journal_excerpt(&self, unit: &str, since: i64, is_noise: impl Fn(&str) -> bool) -> Excerpt {
        let records = self.run(JOURNAL, &[unit, &since.to_string()]).await.unwrap_or_default();
        let lines: Vec<&str> = records.text("journal").lines().filter(|line| !is_noise(line)).collect();
        let mut excerpt = excerpt(&lines, records.text("critical"));
        excerpt.lines.extend(records.text("denials").lines().map(|line| format!("SELinux: {line}")));
        excerpt
    }
}

/// The command or folder where an operator finds etcd's log, for use in a message.
pub fn log_place(unit: &str) -> String {
    match standalone(unit) {
        Some((engine, name)) => format!("`{engine} logs {name}`"),
        None if is_pod(unit) => "/var/log/pods".to_owned(),
        None => format!("`journalctl -u {unit}`"),
    }
}

/// `critical` has the lines that the journal knows to be fatal.
fn excerpt(lines: &[&str], critical: &str) -> Excerpt {
    let mut telling = telling_lines(lines.iter().copied());
    let fatal = critical.lines().rfind(|line| !line.trim().is_empty()).or_else(|| fatal_line(lines)).map(condense);
    if let Some(fatal) = fatal.as_ref().filter(|fatal| !telling.contains(fatal)) {
        telling.drain(..telling.len().saturating_sub(MOST_LINES - 1));
        telling.insert(0, fatal.clone());
    }
    Excerpt { lines: telling, cause: fatal.as_deref().and_then(CrashCause::of) }
}

fn fatal_line<'a>(lines: &[&'a str]) -> Option<&'a str> {
    const SIGNS: [&str; 3] = [" C | ", "\"level\":\"fatal\"", "\"level\":\"panic\""];
    let is_fatal = |line: &&str| SIGNS.iter().any(|sign| line.contains(sign));
    let is_panic = |line: &&str| line.starts_with("panic: ") || line.starts_with("fatal error: ");
    // These failures have no fatal marker: etcd exiting over a bad flag, and systemd or a container engine failing to
    // start the program.
    let is_refusal = |line: &&str| {
        let is_structured = line.starts_with('{') || line.contains(" | ");
        CrashCause::of(&condense(line)).is_some_and(|cause| cause == CrashCause::BadSetting || !is_structured)
    };
    let latest = || lines.iter().rev().copied();
    latest().find(is_fatal).or_else(|| latest().find(is_panic)).or_else(|| latest().find(is_refusal))
}

fn telling_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    const SERIOUS: [&str; 9] =
        [" C | ", " E | ", "\"fatal\"", "\"error\",", "panic", "rejected connection", "rror", "nvalid", "Failed"];
    let lines: Vec<&str> = lines.filter(|line| !line.trim().is_empty()).collect();
    let is_routine =
        |line: &str| line.starts_with("{\"level\":\"info\"") || line.starts_with('\t') || line.starts_with("  ");
    let serious: Vec<&str> = lines
        .iter()
        .copied()
        .filter(|line| SERIOUS.iter().any(|sign| line.contains(sign)) && !is_routine(line))
        .collect();
    let mut telling: Vec<String> = Vec::new();
    for line in if serious.is_empty() { &lines } else { &serious }.iter().rev().map(|line| condense(line)) {
        if telling.len() < MOST_LINES && !telling.contains(&line) {
            telling.insert(0, line);
        }
    }
    telling
}

/// Drops timestamps and stack traces, in both of etcd's log formats.
fn condense(line: &str) -> String {
    let text = match serde_json::from_str::<serde_json::Value>(line) {
        Ok(json) if json.is_object() => {
            ["msg", "remote-addr", "error"].iter().filter_map(|key| json[key].as_str()).collect::<Vec<_>>().join(": ")
        }
        _ => line.split_once(" | ").map_or(line, |(_, message)| message).to_owned(),
    };
    text.chars().take(300).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fatal_line_is_shown_however_it_is_marked_and_whatever_follows_it() {
        let bind = "listen tcp 192.0.2.1:2380: bind: cannot assign requested address";
        let later = ["Failed 1", "Failed 2", "Failed 3", "Failed 4", "Failed 5"];
        let json = format!(r#"{{"level":"fatal","msg":"discovery failed","error":"{bind}"}}"#);
        for (line, critical) in [(bind, bind), (bind, ""), (&format!("00:00 C | etcdmain: {bind}"), ""), (&json, "")] {
            let found = excerpt(&[&[line], &later[..]].concat(), critical);
            assert!(found.lines[0].ends_with(bind) && found.lines.len() == MOST_LINES, "{:?}", found.lines);
            assert_eq!(found.cause, Some(CrashCause::MissingAddress));
        }
        let cause = |line| excerpt(&[line], "").cause;
        assert_eq!(cause("00:00 C | wal: failed to allocate: no space left on device"), Some(CrashCause::FullDisk));
        assert_eq!(cause("panic: walpb: crc mismatch"), Some(CrashCause::DamagedData));
        assert_eq!(cause(r#"{"level":"warn","msg":"rejected connection","error":"permission denied"}"#), None);
    }

    #[test]
    fn grave_lines_are_picked_once_from_either_log_format() {
        let journal = [
            "2020-01-01 00:00:00.1 I | etcdmain: starting",
            "2020-01-01 00:00:00.2 C | etcdmain: no such file",
            r#"{"level":"fatal","msg":"discovery failed","error":"member count is unequal","stacktrace":"long"}"#,
            "2020-01-01 00:00:01.2 C | etcdmain: no such file",
        ];
        assert_eq!(
            telling_lines(journal.into_iter()),
            ["discovery failed: member count is unequal", "etcdmain: no such file"]
        );
    }
}
