//! Reads an example from a page of the manual, and runs it in a lab.
//!
//! An example is a `text` block of output, with the page's first inventory and the last command before it. The manual's
//! `etcdN` at 192.0.2.1N is the lab's `hN`. With SCALEUP_REWRITE_DOCS=1, the real output is written into the page.

use std::collections::BTreeSet;
use std::ops::Range;

use regex_lite::Regex;

use crate::support::*;

const DOCS_NETWORK: &str = "192.0.2.";
const LAB_NETWORK: &str = "10.77.0.";

pub struct Example {
    path: String,
    number: usize,
    inventory: String,
    command: String,
    /// The `yaml` block before the command, if there is one.
    pub variables: String,
}

/// Returns the language and the place of each fenced block.
fn blocks(page: &str) -> Vec<(&str, Range<usize>)> {
    let fence = Regex::new(r"(?ms)^```(\w*)\n(.*?)^```$").unwrap();
    fence.captures_iter(page).map(|block| (block.get(1).unwrap().as_str(), block.get(2).unwrap().range())).collect()
}

fn place_of_output(page: &str, number: usize) -> Range<usize> {
    blocks(page).into_iter().filter(|(language, _)| *language == "text").nth(number - 1).unwrap().1
}

/// Returns the distinct lines, without what differs from run to run: sizes, times, IDs, which host did what, and
/// whether a dial to a host that is off timed out or found no route.
fn shapes(output: &str) -> BTreeSet<String> {
    let changing = Regex::new(r"port 22: .*|\b[0-9a-f]{8,}\b|\d[\d.,]*( ?(ms|s|[kKMG]i?B|bytes)\b)?").unwrap();
    let shape = |line| changing.replace_all(line, "#").split_whitespace().collect::<Vec<_>>().join(" ");
    output.lines().map(shape).collect()
}

impl Example {
    /// Returns the example with this number on a page, counting from 1.
    pub fn of(page: &str, number: usize) -> Self {
        let path = format!("{}/docs/{page}.md", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(&path).unwrap();
        let (blocks, output) = (blocks(&text), place_of_output(&text, number));
        let last = |wanted: &str| {
            let found = blocks.iter().rfind(|(language, place)| *language == wanted && place.start < output.start);
            found.map(|(_, place)| text[place.clone()].replace(DOCS_NETWORK, LAB_NETWORK)).unwrap_or_default()
        };
        let inventory = blocks.iter().find(|(language, _)| *language == "ini").unwrap().1.clone();
        let inventory = text[inventory].replace(DOCS_NETWORK, LAB_NETWORK);
        Self { number, inventory, command: last("sh"), variables: last("yaml"), path }
    }

    /// Writes the inventory, and returns a script that runs the command and answers its question.
    pub fn prepare(&self, lab: &Lab) -> String {
        lab.write("hosts", &self.inventory);
        let arguments = self.command.trim().strip_prefix("scaleup -i hosts").unwrap();
        let arguments = arguments.replace("--ask-vault-pass", "--vault-password-file vault-password");
        Lab::scaleup_line(&format!("--yes {arguments} 2>&1"))
    }

    #[track_caller]
    pub fn run(&self, lab: &Lab, exit_status: i32) {
        self.check(lab, &lab.sh(&self.prepare(lab)).exits(exit_status));
    }

    #[track_caller]
    pub fn check(&self, lab: &Lab, run: &CommandOutput) {
        let output = run.stdout.replace(LAB_NETWORK, DOCS_NETWORK).replace("10.78.0.", "198.51.100.");
        let output = output.replace(lab.dir.path().to_str().unwrap(), "/root");
        // On a terminal, the line for a task disappears when the task ends. The manual leaves those lines out too.
        let output = Regex::new(r"(?m)^  [a-z_]+ +\w+: [A-Z].*\n").unwrap().replace_all(&output, "");
        let mut page = std::fs::read_to_string(&self.path).unwrap();
        let place = place_of_output(&page, self.number);
        if std::env::var_os("SCALEUP_REWRITE_DOCS").is_some() {
            page.replace_range(place, &output);
            return std::fs::write(&self.path, page).unwrap();
        }
        let (shown, printed) = (shapes(&page[place]), shapes(&output));
        let missing: Vec<&String> = shown.difference(&printed).collect();
        assert!(missing.is_empty(), "{} shows {missing:#?}, but the command printed:\n{output}", self.path);
    }
}
