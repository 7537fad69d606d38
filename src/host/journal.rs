//! Reading what etcd has logged.

use super::Host;
use super::script::Script;
use super::unit::is_pod;
use crate::problem::Result;

const WHOLE_JOURNAL: Script = Script::reading(include_str!("scripts/whole_journal.sh"), 60);
const JOURNAL: Script = Script::reading(include_str!("scripts/journal.sh"), 20);

impl Host {
    pub async fn whole_journal(&self, unit: &str) -> Result<String> {
        Ok(self.run(WHOLE_JOURNAL, &[unit]).await?.text("journal").to_owned())
    }

    /// The lines most likely to explain a failure. Best effort, since it only adorns another error.
    pub async fn telling_journal(&self, unit: &str, since: i64, is_noise: impl Fn(&str) -> bool) -> Vec<String> {
        let records = self.run(JOURNAL, &[unit, &since.to_string()]).await.unwrap_or_default();
        let denials = records.text("denials").lines().map(|line| format!("SELinux: {line}"));
        telling_lines(records.text("journal").lines().filter(|line| !is_noise(line)))
            .into_iter()
            .chain(denials)
            .collect()
    }
}

/// Where a person finds what etcd has logged.
pub fn log_place(unit: &str) -> String {
    if is_pod(unit) { "/var/log/pods".to_owned() } else { format!("`journalctl -u {unit}`") }
}

fn telling_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    const GRAVE: [&str; 9] =
        [" C | ", " E | ", "\"fatal\"", "\"error\",", "panic", "rejected connection", "rror", "nvalid", "Failed"];
    let lines: Vec<&str> = lines.filter(|line| !line.trim().is_empty()).collect();
    let is_routine =
        |line: &str| line.starts_with("{\"level\":\"info\"") || line.starts_with('\t') || line.starts_with("  ");
    let grave: Vec<&str> = lines
        .iter()
        .copied()
        .filter(|line| GRAVE.iter().any(|sign| line.contains(sign)) && !is_routine(line))
        .collect();
    let mut telling: Vec<String> = Vec::new();
    for line in if grave.is_empty() { &lines } else { &grave }.iter().rev().map(|line| condense(line)) {
        if telling.len() < 5 && !telling.contains(&line) {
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
