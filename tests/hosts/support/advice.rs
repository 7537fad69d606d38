//! Simulates an operator who does exactly what each of scaleup's errors advises, one command after another.

use serde_json::Value;

use super::Lab;

const MOST_COMMANDS: usize = 14;

pub struct Followed {
    pub commands: Vec<String>,
    pub transcript: String,
    /// True if the last advice was to restore a backup, which the simulated operator doesn't have.
    pub needs_backup: bool,
}

impl Followed {
    /// Returns whether scaleup warned that the write at `revision` might be lost or wrong. If the warning says that
    /// only writes after some revision may be lost, it doesn't count for the writes up to that revision.
    pub fn was_warned_of_losing(&self, revision: usize) -> bool {
        let said = |sign: &str| self.transcript.contains(sign);
        match self.last_number_after("MAY LOSE acknowledged writes from after revision ") {
            _ if said("WRONG VALUE") => true,
            Some(kept) => revision > kept,
            None => said("MAY LOSE") || said(r#""may_lose_writes":true"#),
        }
    }

    pub fn was_told_that_nothing_confirms(&self, revision: usize) -> bool {
        self.last_number_after("confirms its values beyond revision ").is_some_and(|confirmed| revision > confirmed)
    }

    fn last_number_after(&self, text: &str) -> Option<usize> {
        Some(self.transcript.rsplit_once(text)?.1.split(['"', ',']).next()?.parse().unwrap())
    }
}

enum Advice {
    Run(Vec<String>),
    Add(String),
}

/// Returns the advice in the first sentence of `remedy` that gives any. That sentence may name two commands.
fn advice_in(remedy: &str) -> Option<Advice> {
    remedy.split(". ").find_map(|sentence| {
        let commands = sentence.split('`').skip(1).step_by(2).filter_map(|quoted| quoted.strip_prefix("scaleup"));
        let commands: Vec<String> =
            commands.map(|command| command.trim().to_owned()).filter(|command| command != "status").collect();
        let words: Vec<&str> = sentence.split([' ', '`']).map(|word| word.trim_end_matches(['.', ';'])).collect();
        let is_flag = |pair: &&[&str]| {
            ["--replace", "--assume-dead", "--truncate-log"].contains(&pair[0]) && pair[1].starts_with('h')
        };
        let flags: Vec<String> = words.windows(2).filter(is_flag).map(|pair| pair.join(" ")).collect();
        match (commands.is_empty(), flags.is_empty()) {
            (false, _) => Some(Advice::Run(commands)),
            (true, false) => Some(Advice::Add(flags.join(" "))),
            (true, true) => None,
        }
    })
}

impl Lab {
    /// Starts with a plain run, and follows the advice in each error until a plain run succeeds or a backup is needed.
    /// Panics if no error names a next step, or if the advice goes in a circle or never ends.
    #[track_caller]
    pub fn follow_advice(&self) -> Followed {
        let mut followed = Followed { commands: Vec::new(), transcript: String::new(), needs_backup: false };
        let (mut queue, mut refused) = (vec![String::new()], Vec::new());
        while !queue.is_empty() {
            let command = queue.remove(0);
            assert!(!refused.contains(&command), "the advice goes in a circle:\n{}", followed.transcript);
            assert!(followed.commands.len() < MOST_COMMANDS, "the advice has no end:\n{}", followed.transcript);
            let has_file = followed.commands.iter().any(|earlier| earlier.starts_with("snapshot FILE"));
            if command.contains("BACKUP") || command.contains("--from-snapshot FILE") && !has_file {
                return Followed { needs_backup: true, ..followed };
            }
            if command.starts_with("snapshot") {
                self.sh("rm -f FILE*").exits(0);
            }
            let ran = self.scaleup(&format!("{command} --yes --output json"));
            let events = ran.json_lines();
            let is_told =
                |event: &&Value| ["plan", "error", "warning", "finished"].iter().any(|one| event["event"] == *one);
            followed.transcript += &format!("$ scaleup {command}\n{}", ran.stderr);
            followed.transcript.extend(events.iter().filter(is_told).map(|event| format!("{event}\n")));
            followed.commands.push(command.clone());
            if ran.succeeded() {
                queue.extend((queue.is_empty() && !command.is_empty()).then(String::new));
                refused.clear();
                continue;
            }
            // Status 3 is a refusal. Any other status means that something changed, so a refused command may work now.
            if ran.status == Some(3) {
                refused.push(command.clone())
            } else {
                refused.clear()
            }
            let errors = events.iter().filter(|event| event["event"] == "error");
            let advice: Vec<Advice> = errors.filter_map(|error| advice_in(error["remedy"].as_str()?)).collect();
            let flags =
                advice.iter().filter_map(|one| if let Advice::Add(flags) = one { Some(&**flags) } else { None });
            let flags: Vec<&str> = flags.collect();
            queue = match advice.iter().find_map(|one| if let Advice::Run(all) = one { Some(all) } else { None }) {
                Some(commands) => commands.clone(),
                None if !flags.is_empty() => vec![format!("{command} {}", flags.join(" ")).trim().to_owned()],
                None => panic!("no error names a next step:\n{}", followed.transcript),
            };
        }
        followed
    }
}
