//! Patroni's settings, which may be spread over YAML files, its unit and env files.

use crate::model::clients::yaml_spans::Scalars;
use crate::model::clients::{Syntax, yaml_keys};
use crate::model::config_format::flags;
use crate::model::env_file::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Yaml,
    /// The `Environment` lines of a systemd unit.
    Unit,
    EnvFile,
}

#[derive(Clone)]
pub struct ConfigFile {
    pub path: String,
    pub format: Format,
    pub text: String,
}

/// Patroni's config files. Later files override earlier ones. A setting is named by its YAML keys, joined by spaces.
#[derive(Clone, Default)]
pub struct Config(pub Vec<ConfigFile>);

/// Shows only the paths, since the text may hold passwords.
impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|file| &file.path)).finish()
    }
}

fn variable_for(setting: &str) -> String {
    format!("PATRONI_{}", setting.replace(' ', "_").to_uppercase())
}

impl ConfigFile {
    fn variable(&self, name: &str) -> Option<String> {
        match self.format {
            Format::Yaml => None,
            Format::Unit => {
                flags::environment(&self.text).filter(|(own, _)| own == name).last().map(|(_, value)| value)
            }
            Format::EnvFile => Dialect::Systemd.parse(&self.text).remove(name),
        }
    }

    /// Returns a setting's value. For a YAML list it returns an empty string, so that the setting counts as set.
    fn get(&self, setting: &str) -> Option<String> {
        if self.format != Format::Yaml {
            return self.variable(&variable_for(setting)).filter(|value| !value.is_empty());
        }
        let scalars = Scalars::parse(&self.text).ok()?;
        let is_list = !scalars.at(&format!("{setting} -")).is_empty();
        scalars.text(setting).map(str::to_owned).or(is_list.then(String::new))
    }

    /// With no `value`, the setting is removed.
    fn set(&mut self, section: &str, key: &str, value: Option<&str>) -> Result<(), String> {
        let setting = format!("{section} {key}");
        let name = variable_for(&setting);
        self.text = match (self.format, value) {
            (Format::Yaml, Some(value)) => yaml_keys::set(&self.text, section, key, value)?,
            (Format::Yaml, None) => yaml_keys::remove(&self.text, &setting)?,
            (Format::Unit, _) => unit_with(&self.text, &name, value),
            (Format::EnvFile, _) => env_file_with(&self.text, &name, value),
        };
        if self.get(&setting).as_deref() == value {
            Ok(())
        } else {
            Err(format!("{name} can't be set in {}", self.path))
        }
    }
}

fn with_line(text: &str, line: &str) -> String {
    format!("{text}{}{line}\n", if text.is_empty() || text.ends_with('\n') { "" } else { "\n" })
}

fn unit_with(unit: &str, name: &str, value: Option<&str>) -> String {
    let unit = flags::without_variables(unit, |own, _| own == name);
    let Some(word) = value.and_then(|value| flags::unit_word(&format!("{name}={value}"))) else { return unit };
    let last_section = unit.lines().map(str::trim).rfind(|line| line.starts_with('['));
    let heading = if last_section == Some("[Service]") { "" } else { "\n[Service]\n" };
    with_line(&unit, &format!("{heading}Environment={word}"))
}

fn env_file_with(text: &str, name: &str, value: Option<&str>) -> String {
    let mut assignment = value.and_then(|value| Dialect::Systemd.spell(value)).map(|value| format!("{name}={value}"));
    let mut edited = String::new();
    for line in text.split_inclusive('\n') {
        if line.split_once('=').is_none_or(|(own, _)| own.trim() != name) {
            edited += line;
        } else if let Some(assignment) = assignment.take() {
            edited += &format!("{assignment}{}", &line[line.trim_end_matches(['\r', '\n']).len()..]);
        }
    }
    assignment.map_or(edited.clone(), |assignment| with_line(&edited, &assignment))
}

impl Config {
    pub fn get(&self, setting: &str) -> Option<String> {
        self.0.iter().rev().find_map(|file| file.get(setting))
    }

    fn position_of(&self, setting: &str) -> Option<usize> {
        self.0.iter().rposition(|file| file.get(setting).is_some())
    }

    pub fn file_with(&self, setting: &str) -> Option<&ConfigFile> {
        self.0.get(self.position_of(setting)?)
    }

    /// Which of `url`, `hosts` and `host` Patroni takes its endpoints from.
    pub fn list_key(&self, section: &str) -> Option<&'static str> {
        ["url", "hosts", "host"].into_iter().find(|key| self.get(&format!("{section} {key}")).is_some())
    }

    /// The entries of `hosts`, as they are written.
    pub fn hosts(&self, section: &str) -> Result<Vec<String>, String> {
        let setting = format!("{section} hosts");
        let file = self.file_with(&setting).ok_or("it has no list of endpoints")?;
        if file.format == Format::Yaml {
            return Syntax::Yaml(setting).read(&file.text);
        }
        // Patroni reads the variable as a YAML list, whose brackets may be left out.
        let value = file.get(&setting).unwrap_or_default();
        let list = if value.contains('[') || value.trim().starts_with('-') { value } else { format!("[{value}]") };
        yaml_serde::from_str(&list).map_err(|_| format!("{} is not a list", variable_for(&setting)))
    }

    /// The file that has a setting, or that it would be added to. A new setting goes into a YAML file if there is one,
    /// since a reload reads only those.
    pub fn file_for(&self, section: &str, key: &str) -> Option<&ConfigFile> {
        self.0.get(self.position_for(section, key)?)
    }

    fn position_for(&self, section: &str, key: &str) -> Option<usize> {
        let list = self.position_of(&format!("{section} {}", self.list_key(section)?))?;
        let last_yaml = self.0.iter().rposition(|file| file.format == Format::Yaml);
        let otherwise = if self.0[list].format == Format::Yaml { list } else { last_yaml.unwrap_or(list) };
        Some(self.position_of(&format!("{section} {key}")).unwrap_or(otherwise))
    }

    pub fn set(&mut self, section: &str, key: &str, value: &str) -> Result<(), String> {
        let setting = format!("{section} {key}");
        if self.get(&setting).as_deref() == Some(value) {
            return Ok(());
        }
        let at = self.position_for(section, key).ok_or("it has no list of endpoints")?;
        if key == "password" && self.0[at].format == Format::Unit {
            return Err(format!("its password would be in {}, which systemd shows to every user", self.0[at].path));
        }
        self.0[at].set(section, key, Some(value))
    }

    pub fn remove(&mut self, section: &str, key: &str) -> Result<(), String> {
        let mut files = self.0.iter_mut().filter(|file| file.get(&format!("{section} {key}")).is_some());
        files.try_for_each(|file| file.set(section, key, None))
    }

    /// Writes the endpoints to `hosts`. That replaces any `host` or `url`, which can hold only one endpoint.
    pub fn set_hosts(&mut self, section: &str, entries: &[String]) -> Result<(), String> {
        let key = self.list_key(section).ok_or("it has no list of endpoints")?;
        let (old, hosts) = (format!("{section} {key}"), format!("{section} hosts"));
        let at = self.position_of(&hosts).or(self.position_of(&old)).ok_or("it has no list of endpoints")?;
        let file = &mut self.0[at];
        if file.format != Format::Yaml {
            let has_ipv6 = entries.iter().any(|entry| entry.contains('['));
            let list = if has_ipv6 { format!("['{}']", entries.join("','")) } else { entries.join(",") };
            file.set(section, "hosts", Some(&list))?;
        } else if file.get(&hosts).is_some() {
            file.text = Syntax::Yaml(hosts).rewrite(&file.text, entries)?;
        } else {
            file.text = yaml_keys::rename(&file.text, &old, "hosts")?;
            file.set(section, "hosts", Some(&entries.join(",")))?;
        }
        if key == "hosts" { Ok(()) } else { self.remove(section, key) }
    }
}
