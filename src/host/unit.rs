//! What a systemd unit would hand to etcd if it started now.

use std::fmt;

use super::env_file::{Dialect, Variables};
use crate::etcd::Settings;
use crate::etcd::settings::key_of_variable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    #[default]
    Package,
    Docker,
    Podman,
}

impl Runtime {
    pub fn is_container(self) -> bool {
        self != Self::Package
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Package => "package",
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    pub fn usual_unit(self) -> &'static str {
        if self.is_container() { "etcd_container.service" } else { "etcd.service" }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub name: String,
    pub runtime: Runtime,
    pub is_active: bool,
    pub is_enabled: bool,
    pub user: Option<String>,
    pub working_folder: Option<String>,
    /// The first env file that reaches etcd, and what is in it.
    pub config_file: Option<String>,
    pub config_variables: Variables,
    pub settings: Settings,
    /// Given on the command line, where no env file can change them.
    pub fixed_settings: Settings,
    pub container: Option<Container>,
    /// As against a backup job that reads the same env file.
    pub runs_etcd: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub image: Option<String>,
    pub has_host_network: bool,
    /// Host path, then container path.
    pub mounts: Vec<(String, String)>,
}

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
/// Stands in for a setting's variable, to tell `--name=${ETCD_NAME}` from a fixed flag.
const FROM_VARIABLE: &str = "\u{1}";

pub(super) fn property<'a>(properties: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    properties
        .lines()
        .filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
        .filter(|value| !value.is_empty())
}

impl Unit {
    /// Reads `systemctl show`. Gives nothing for a unit that is absent or masked.
    pub(super) fn parse<'a>(properties: &str, file: impl Fn(&str) -> &'a str) -> Option<Self> {
        let one = |name| property(properties, name).next().map(str::to_owned);
        one("LoadState").filter(|state| state == "loaded")?;
        let listed = property(properties, "EnvironmentFiles").chain(property(properties, "EnvironmentFile"));
        let mut env_files: Vec<String> = listed.filter_map(|line| Some(line.rsplit_once(" (")?.0.to_owned())).collect();
        let mut environment = assignments(&split(&one("Environment").unwrap_or_default()));
        environment.extend(env_files.iter().flat_map(|path| Dialect::Systemd.parse(file(path))));

        let exec = one("ExecStart")?;
        let command = exec.split_once("argv[]=")?.1.split(" ; ").next()?;
        let mut words = split(&substitute(command, |name| environment.get(name).cloned()));
        let marked = |name: &str| {
            if name.starts_with("ETCD_") { Some(FROM_VARIABLE.to_owned()) } else { environment.get(name).cloned() }
        };
        let from_variables = Settings::from_flags(&split(&substitute(command, marked)))
            .filtered(|_, value| value.contains(FROM_VARIABLE));

        let engine = words.windows(2).enumerate().find_map(|(at, pair)| {
            let runtime =
                [Runtime::Docker, Runtime::Podman].into_iter().find(|runtime| is_program(&pair[0], runtime.name()))?;
            (pair[1] == "run").then_some((runtime, at + 2))
        });
        let runtime = engine.map_or(Runtime::Package, |(runtime, _)| runtime);
        let runs_etcd = words.iter().any(|word| is_program(word.strip_prefix("--entrypoint=").unwrap_or(word), "etcd"));
        let mut container = None;
        if let Some((_, options_start)) = engine {
            let run = EngineRun::parse(words.split_off(options_start));
            environment = run.env_files.iter().flat_map(|path| Dialect::Container.parse(file(path))).collect();
            environment.extend(assignments(&run.variables));
            (env_files, words, container) = (run.env_files, run.command, Some(run.container));
        }
        let flags_start = words.iter().position(|word| is_program(word, "etcd")).map_or(0, |at| at + 1);
        let flags = Settings::from_flags(&words[flags_start..]);
        let config_file = env_files.into_iter().next();
        Some(Self {
            name: one("Id")?,
            runtime,
            is_active: one("ActiveState").is_some_and(|state| !["inactive", "failed"].contains(&state.as_str())),
            is_enabled: one("UnitFileState").is_some_and(|state| state == "enabled"),
            user: one("User").filter(|_| !runtime.is_container()),
            working_folder: one("WorkingDirectory"),
            config_variables: config_file
                .as_deref()
                .map(|path| Dialect::of(runtime).parse(file(path)))
                .unwrap_or_default(),
            config_file,
            settings: Settings::from_environment(
                environment.iter().map(|(name, value)| (name.as_str(), value.as_str())),
            )
            .overlaid_with(&flags),
            fixed_settings: flags.filtered(|key, _| from_variables.get(key).is_none()),
            container,
            runs_etcd,
        })
    }

    /// Whether it has the name that scaleup would give it.
    pub fn is_usual(&self) -> bool {
        self.name == self.runtime.usual_unit()
    }

    /// The lines of its env file that are not etcd's settings.
    pub fn other_variables(&self) -> Variables {
        self.config_variables.clone().into_iter().filter(|(name, _)| key_of_variable(name).is_none()).collect()
    }

    /// Where a path that etcd uses is on the host. Nothing if it lives only inside the container.
    pub fn host_path(&self, path: &str) -> Option<String> {
        let Some(container) = &self.container else { return Some(path.to_owned()) };
        let beneath = container.mounts.iter().filter_map(|(outside, inside)| {
            let rest = path.strip_prefix(inside.as_str()).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some((rest.len(), format!("{outside}{rest}")))
        });
        beneath.min().map(|(_, path)| path).filter(|path| path.starts_with('/'))
    }
}

#[derive(Default)]
struct EngineRun {
    container: Container,
    env_files: Vec<String>,
    variables: Vec<String>,
    command: Vec<String>,
}

impl EngineRun {
    fn parse(words: Vec<String>) -> Self {
        let mut run = Self::default();
        let mut words = words.into_iter();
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
                "--env-file" => run.env_files.push(value),
                "-e" | "--env" => run.variables.push(value),
                "--net" | "--network" => run.container.has_host_network = value == "host",
                "-v" | "--volume" => {
                    let mut parts = value.split(':').map(|part| part.trim_end_matches('/').to_owned());
                    run.container.mounts.extend(parts.next().zip(parts.next()));
                }
                _ => {}
            }
        }
        run.command = words.collect();
        run
    }
}

fn is_program(word: &str, name: &str) -> bool {
    word.rsplit('/').next() == Some(name)
}

fn split(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect())
}

fn assignments(words: &[String]) -> Variables {
    words
        .iter()
        .filter_map(|word| word.split_once('='))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// Replaces `$NAME` and `${NAME}`.
fn substitute(command: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(command: &str, file: &'static str) -> Unit {
        let properties = format!(
            "Id=etcd.service\nLoadState=loaded\nEnvironment=ETCD_NAME=unit\nEnvironmentFiles=/c (ignore_errors=yes)\n\
             ExecStart={{ path=/x ; argv[]={command} ; pid=0 }}"
        );
        Unit::parse(&properties, |_| file).unwrap()
    }

    #[test]
    fn a_flag_fed_by_its_variable_is_not_fixed() {
        let unit = unit(
            r#"/bin/bash -c N=$(nproc) /usr/bin/etcd --name="${ETCD_NAME}" $MORE"#,
            "ETCD_NAME=\"a\"\nMORE=--data-dir /d",
        );
        assert_eq!(unit.settings.iter().collect::<Vec<_>>(), [("data-dir", "/d"), ("name", "a")]);
        assert_eq!(unit.fixed_settings.iter().collect::<Vec<_>>(), [("data-dir", "/d")]);
    }

    #[test]
    fn a_container_gets_its_env_file_with_the_quotes() {
        let unit = unit(
            "/usr/bin/docker run --rm --net=host -v /srv/e/:/data:z --env-file /e --entrypoint etcd img:1",
            "ETCD_NAME=\"a\"",
        );
        assert_eq!(
            (unit.runtime, unit.settings.name(), unit.config_file.as_deref()),
            (Runtime::Docker, "\"a\"", Some("/e"))
        );
        assert_eq!(unit.host_path("/data/x").as_deref(), Some("/srv/e/x"));
        assert_eq!(unit.host_path("/database"), None);
        assert_eq!(unit.container.unwrap().image.as_deref(), Some("img:1"));
    }
}
