//! Reading the command lines that start etcd.

use crate::model::env_file::Variables;
use crate::model::path::name_of;
use crate::model::{Container, Runtime};

/// The `run` options that take no value.
const ENGINE_SWITCHES: [&str; 12] = [
    "--rm",
    "--privileged",
    "-d",
    "--detach",
    "-i",
    "-t",
    "-it",
    "--init",
    "--replace",
    "--read-only",
    "--interactive",
    "--tty",
];

/// A parsed `docker run` or `podman run` command.
#[derive(Default)]
pub struct EngineRun {
    pub runtime: Runtime,
    pub container: Container,
    pub env_files: Vec<String>,
    pub variables: Vec<String>,
    pub command: Vec<String>,
}

impl EngineRun {
    pub fn find(words: &[String]) -> Option<Self> {
        words.windows(2).enumerate().find_map(|(at, pair)| {
            let runtime = Runtime::ENGINES.into_iter().find(|runtime| name_of(&pair[0]) == runtime.name())?;
            (pair[1] == "run").then(|| Self::parse(runtime, &words[at + 2..]))
        })
    }

    fn parse(runtime: Runtime, words: &[String]) -> Self {
        let mut run = Self { runtime, ..Self::default() };
        let mut words = words.iter().cloned();
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                run.container.image = Some(word);
                break;
            }
            let (option, value) = match word.split_once('=') {
                Some((option, value)) => (option, value.to_owned()),
                None if ENGINE_SWITCHES.contains(&word.as_str()) => continue,
                None => (word.as_str(), words.next().unwrap_or_default()),
            };
            match option {
                "--name" => run.container.name = Some(value),
                "--env-file" => run.env_files.push(value),
                "-e" | "--env" => run.variables.push(value),
                "--net" | "--network" => run.container.has_host_network = value == "host",
                "-v" | "--volume" => {
                    let mut parts = value.split(':').map(|part| part.trim_end_matches('/').to_owned());
                    run.container.mounts.extend(parts.next().zip(parts.next()));
                }
                "--mount" => {
                    let field = |names: &[&str]| {
                        let mut fields = value.split(',').filter_map(|field| field.split_once('='));
                        fields.find(|(name, _)| names.contains(name)).map(|(_, path)| path.trim_end_matches('/').into())
                    };
                    run.container.mounts.extend(field(&["source", "src"]).zip(field(&[
                        "destination",
                        "dst",
                        "target",
                    ])));
                }
                _ => {}
            }
        }
        run.command = words.collect();
        run
    }
}

pub fn etcd_position(words: &[String]) -> Option<usize> {
    words.iter().position(|word| name_of(word) == "etcd" && !word.contains('='))
}

/// The words after etcd's own name, or all of them if an image's entry point supplies that.
pub fn etcd_arguments(words: &[String]) -> &[String] {
    &words[etcd_position(words).map_or(0, |at| at + 1)..]
}

/// A shell script's commands, each on one line.
pub fn script_lines(script: &str) -> Vec<String> {
    let joined = script.replace("\\\n", " ");
    joined.lines().flat_map(|line| line.split([';', '&'])).map(|line| line.trim().to_owned()).collect()
}

/// The last command in a script that starts etcd, either directly or in a container.
pub fn starting_line(script: &str) -> Option<String> {
    script_lines(script).into_iter().rfind(|line| {
        let words = split(line);
        let own = words.iter().position(|word| word != "exec" && !word.contains('='));
        own.is_some() && own == etcd_position(&words) || EngineRun::find(&words).is_some()
    })
}

pub fn split(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect())
}

pub fn assignments(words: &[String]) -> Variables {
    words
        .iter()
        .filter_map(|word| word.split_once('='))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// Replaces `$NAME` and `${NAME}`.
pub fn substitute(command: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = command.split('$');
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or_else(|| {
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()))
        });
        result.extend([lookup(name).unwrap_or_default().as_str(), rest]);
    }
    result
}
