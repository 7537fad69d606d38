//! `ansible.cfg`, and the environment variables that outrank it.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::model::{Variable, Variables};
use crate::input;
use crate::input::{Origin, Value};
use crate::problem::{Problem, Result};

/// Far above any real file, even one that lists and explains every setting.
const MAX_FILE_BYTES: usize = 1 << 20;
/// A section's name is limited because each entry keeps a copy of it.
const MAX_SECTION_BYTES: usize = 255;

/// The names of one Ansible setting: its environment variable, and its section and key in `ansible.cfg`.
type Setting = [&'static str; 3];

const INVENTORY: Setting = ["ANSIBLE_INVENTORY", "defaults", "inventory"];
const IGNORED_ENDINGS: [Setting; 2] = [
    ["ANSIBLE_INVENTORY_IGNORE", "inventory", "ignore_extensions"],
    ["ANSIBLE_INVENTORY_IGNORE", "defaults", "inventory_ignore_extensions"],
];
const IGNORED_PATTERNS: [Setting; 2] = [
    ["ANSIBLE_INVENTORY_IGNORE_REGEX", "inventory", "ignore_patterns"],
    ["ANSIBLE_INVENTORY_IGNORE_REGEX", "defaults", "inventory_ignore_patterns"],
];
const VAULT_PASSWORD_FILE: Setting = ["ANSIBLE_VAULT_PASSWORD_FILE", "defaults", "vault_password_file"];
const ASK_VAULT_PASS: Setting = ["ANSIBLE_ASK_VAULT_PASS", "defaults", "ask_vault_pass"];
const HASH_BEHAVIOUR: Setting = ["ANSIBLE_HASH_BEHAVIOUR", "defaults", "hash_behaviour"];
const KEY_FILE: Setting = ["ANSIBLE_PRIVATE_KEY_FILE", "defaults", "private_key_file"];

/// The connection variables, each with the setting that gives its default.
const CONNECTION: [(&str, Setting); 7] = [
    ("ansible_user", ["ANSIBLE_REMOTE_USER", "defaults", "remote_user"]),
    ("ansible_port", ["ANSIBLE_REMOTE_PORT", "defaults", "remote_port"]),
    ("ansible_ssh_private_key_file", KEY_FILE),
    ("ansible_ssh_common_args", ["ANSIBLE_SSH_COMMON_ARGS", "ssh_connection", "ssh_common_args"]),
    ("ansible_ssh_extra_args", ["ANSIBLE_SSH_EXTRA_ARGS", "ssh_connection", "ssh_extra_args"]),
    ("ansible_become", ["ANSIBLE_BECOME", "privilege_escalation", "become"]),
    ("ansible_become_method", ["ANSIBLE_BECOME_METHOD", "privilege_escalation", "become_method"]),
];

const DEFAULT_INVENTORY: &str = "/etc/ansible/hosts";
const DEFAULT_IGNORED_ENDINGS: &str = ".pyc,.pyo,.swp,.bak,~,.rpm,.md,.txt,.rst,.orig,.cfg,.retry";

#[derive(Clone)]
struct Entry {
    text: String,
    origin: Origin,
    /// The folder that a relative path in this entry starts from.
    folder: PathBuf,
}

/// Ansible's configuration. `Config::default()` is empty, and doesn't look at the environment.
#[derive(Default)]
pub struct Config {
    environment: BTreeMap<String, String>,
    entries: BTreeMap<[String; 2], Entry>,
    pub warnings: Vec<Problem>,
}

impl Config {
    /// Reads the first file that Ansible would find.
    pub fn find() -> Result<Self> {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let mut config = Self { environment: std::env::vars_os().filter_map(as_text).collect(), ..Self::default() };
        let named = config.environment.get("ANSIBLE_CONFIG").map(|path| input::with_home(&config.substituted(path)));
        let named = named.map(|path| if path.is_dir() { path.join("ansible.cfg") } else { path });
        // In a world-writable folder anyone could have put an ansible.cfg, and that file can name programs to run.
        let is_public = Path::new(".").metadata().is_ok_and(|folder| folder.permissions().mode() & 0o002 != 0);
        let local = PathBuf::from("ansible.cfg");
        let shared = [input::with_home("~/.ansible.cfg"), "/etc/ansible/ansible.cfg".into()];
        let mut places = named.iter().chain((!is_public).then_some(&local)).chain(&shared);
        let found = places.find(|path| std::fs::File::open(path).is_ok());
        if is_public && local.exists() && (found.is_none() || found != named.as_ref()) {
            let warning = Problem::new("is ignored, because anyone can write to this folder").at(local.display());
            config.warnings.push(warning.remedy("Run `chmod o-w .`, or name the file in ANSIBLE_CONFIG."));
        }
        if let Some(path) = found {
            config.read(path)?;
        }
        if let Some(entry) = config.get(HASH_BEHAVIOUR).filter(|entry| entry.text == "merge") {
            let warning = Problem::new("hash_behaviour is ignored: a map completely replaces one of lower precedence")
                .at(entry.origin);
            config.warnings.push(warning.remedy("Give etcd_settings in one place, or use the combine filter."));
        }
        Ok(config)
    }

    /// Reads the file as Python's configparser does: a line that is indented further continues the value before it.
    fn read(&mut self, path: &Path) -> Result<()> {
        let (file, folder) = (Origin::new(&path.display().to_string()), path.parent().unwrap_or(path));
        let (mut section, mut open) = (None::<&str>, None::<([String; 2], usize)>);
        let content = input::read_text(path)?;
        if content.len() > MAX_FILE_BYTES {
            return Err(Problem::new("is larger than 1 MiB").at(file).remedy("Check that this is the right file."));
        }
        for (index, raw) in content.lines().enumerate() {
            let comment = raw.match_indices(';').find(|(at, _)| raw[..*at].ends_with(char::is_whitespace));
            let line = raw[..comment.map_or(raw.len(), |(at, _)| at)].trim();
            let (indent, origin) = (raw.len() - raw.trim_start().len(), file.line(index + 1));
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            let continued = open.as_ref().filter(|(_, key_indent)| indent > *key_indent);
            if let Some(entry) = continued.and_then(|(key, _)| self.entries.get_mut(key)) {
                entry.text.extend([if entry.text.is_empty() { "" } else { " " }, line]);
            } else if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
                if name.len() > MAX_SECTION_BYTES {
                    return Err(Problem::new("a section's name is longer than 255 bytes")
                        .at(origin)
                        .remedy("Shorten it."));
                }
                (section, open) = (Some(name), None);
            } else if let Some((section, (key, text))) = section.zip(line.split_once(['=', ':'])) {
                let key = [section.to_owned(), key.trim().to_lowercase()];
                self.entries.insert(key.clone(), Entry { text: unquoted(text.trim()), origin, folder: folder.into() });
                open = Some((key, indent));
            } else {
                let problem = Problem::new("expected [SECTION], or KEY = VALUE under one").at(origin);
                return Err(problem.remedy("Correct that line, or name another file in ANSIBLE_CONFIG."));
            }
        }
        Ok(())
    }

    fn get(&self, [variable, section, key]: Setting) -> Option<Entry> {
        let exported = |text: &String| Entry { text: text.clone(), origin: Origin::new(variable), folder: "".into() };
        let written = || self.entries.get(&[section.to_owned(), key.to_owned()]).cloned();
        self.environment.get(variable).map(exported).or_else(written)
    }

    fn filled(&self, setting: Setting) -> Option<Entry> {
        self.get(setting).filter(|entry| !entry.text.is_empty())
    }

    /// Replaces `$NAME` and `${NAME}` with the environment variable's value, if it is set.
    fn substituted(&self, text: &str) -> String {
        let fill = |rest: &str| {
            let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
            let (name, tail) =
                rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).unwrap_or(rest.split_at(end));
            self.environment.get(name).map_or_else(|| format!("${rest}"), |value| format!("{value}{tail}"))
        };
        let mut parts = text.split('$');
        parts.next().map(str::to_owned).into_iter().chain(parts.map(fill)).collect()
    }

    fn path(&self, text: &str, entry: &Entry) -> PathBuf {
        let working_folder = std::env::current_dir().unwrap_or_default();
        let text = self.substituted(&text.replace("{{CWD}}", &working_folder.to_string_lossy()));
        entry.folder.join(input::with_home(&text))
    }

    pub(super) fn inventory(&self) -> Vec<PathBuf> {
        match self.filled(INVENTORY) {
            Some(entry) => items(&entry.text).iter().map(|text| self.path(text, &entry)).collect(),
            None => [PathBuf::from(DEFAULT_INVENTORY)].into_iter().filter(|path| path.exists()).collect(),
        }
    }

    pub(super) fn ignored_endings(&self) -> Vec<String> {
        let entry = IGNORED_ENDINGS.into_iter().find_map(|setting| self.get(setting));
        items(entry.as_ref().map_or(DEFAULT_IGNORED_ENDINGS, |entry| &entry.text))
    }

    pub(super) fn ignored_patterns(&self) -> Result<Vec<regex_lite::Regex>> {
        let Some(entry) = IGNORED_PATTERNS.into_iter().find_map(|setting| self.get(setting)) else {
            return Ok(Vec::new());
        };
        let compile =
            |pattern: &String| super::host_pattern::regex(pattern).map_err(|problem| problem.at(&entry.origin));
        items(&entry.text).iter().map(compile).collect()
    }

    pub fn vault_password_file(&self) -> Option<PathBuf> {
        self.filled(VAULT_PASSWORD_FILE).map(|entry| self.path(&entry.text, &entry))
    }

    pub fn asks_vault_password(&self) -> bool {
        self.get(ASK_VAULT_PASS).is_some_and(|entry| Value::Text(entry.text).as_bool() == Some(true))
    }

    pub(super) fn connection_defaults(&self) -> Variables {
        let variable = |(name, setting): (&str, Setting)| {
            let entry = self.filled(setting)?;
            let path = (setting == KEY_FILE).then(|| self.path(&entry.text, &entry).display().to_string());
            Some((name.to_owned(), Variable { value: Value::Text(path.unwrap_or(entry.text)), origin: entry.origin }))
        };
        CONNECTION.into_iter().filter_map(variable).collect()
    }
}

fn items(list: &str) -> Vec<String> {
    list.split(',').map(|item| unquoted(item.trim())).filter(|item| !item.is_empty()).collect()
}

fn unquoted(text: &str) -> String {
    let inner = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    inner.unwrap_or(text).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::surface_tests::pinned;

    fn effects(config: &Config) -> Vec<String> {
        let patterns: Vec<String> = config.ignored_patterns().unwrap().iter().map(ToString::to_string).collect();
        let own = [
            format!("inventory={:?}", config.inventory()),
            format!("endings={:?}", config.ignored_endings()),
            format!("patterns={patterns:?}"),
            format!("vault={:?}", config.vault_password_file()),
            format!("asks={}", config.asks_vault_password()),
        ];
        let defaults = config.connection_defaults().into_iter();
        defaults.map(|(name, one)| format!("{name}={}", one.value.spelling().unwrap())).chain(own).collect()
    }

    #[test]
    fn each_setting_of_the_public_surface_sets_what_it_did() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (setting, effect) in pinned::table("settings.txt") {
            let [section, key, value, variable] = setting.split(' ').collect::<Vec<_>>().try_into().unwrap();
            let (mut written, mut exported) = (Config::default(), Config::default());
            assert!(!effects(&written).contains(&effect), "{effect} is the default");
            std::fs::write(&file, format!("[{section}]\n{key} = {value}")).unwrap();
            written.read(file.path()).unwrap();
            exported.environment.insert(variable.into(), value.into());
            assert!([written, exported].iter().all(|config| effects(config).contains(&effect)), "{setting}");
        }
    }

    #[test]
    fn a_key_file_is_relative_to_the_config_that_names_it() {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), Config::default());
        let path = folder.path().join("ansible.cfg");
        std::fs::write(&path, "[defaults]\nprivate_key_file = 'keys/${SITE}.pem' ; a comment").unwrap();
        config.environment.insert("SITE".into(), "east".into());
        config.read(&path).unwrap();
        let key_file = |config: &Config| config.connection_defaults()["ansible_ssh_private_key_file"].value.clone();
        assert_eq!(key_file(&config).spelling(), folder.path().join("keys/east.pem").to_str());
        config.environment.insert("ANSIBLE_PRIVATE_KEY_FILE".into(), "own.pem".into());
        assert_eq!(key_file(&config).spelling(), Some("own.pem"));
    }
}
