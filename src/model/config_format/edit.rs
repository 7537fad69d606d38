//! Changes some settings in a member's config, and as little else as its format allows.

use super::{flags, manifest, yaml};
use crate::etcd::Settings;
use crate::etcd::settings::variable_name;
use crate::model::env_file::{Dialect, Variables};
use crate::model::{ConfigFormat, Unit};

impl Unit {
    /// Returns `text` with `changes` applied. `text` is the config file, or the unit or manifest that has the settings.
    /// An empty value removes a setting.
    pub fn edited(&self, text: &str, changes: &Settings) -> Option<String> {
        let own = self.settings.filtered(|key, _| self.fixed_settings.get(key).is_none());
        let all = own.overlaid_with(changes).filtered(|_, value| !value.is_empty());
        match self.config_format {
            ConfigFormat::Yaml => yaml::write(&all),
            ConfigFormat::Flags => flags::write(text, &all, &Variables::new()),
            ConfigFormat::Manifest => manifest::write(text, &all, &Variables::new()),
            env_file => edited_lines(text, env_file.dialect(), changes),
        }
    }
}

/// Edits an env file line by line. Returns `None` if the result would not read back as intended, as when a value spans
/// lines.
fn edited_lines(text: &str, dialect: Dialect, changes: &Settings) -> Option<String> {
    // A pod's shell may source the file, so write `export` if the file already uses it.
    let export = if text.lines().any(|line| line.starts_with("export ETCD_")) { "export " } else { "" };
    let read = |text: &str| dialect.parse(&text.replace("export ", ""));
    let (mut lines, mut expected): (Vec<String>, _) = (text.lines().map(str::to_owned).collect(), read(text));
    for (key, value) in changes.iter() {
        let name = variable_name(key);
        let sets_it = |line: &String| {
            line.split_once('=').is_some_and(|(left, _)| left.trim().trim_start_matches("export ") == name)
        };
        let place = lines.iter().position(sets_it);
        lines.retain(|line| !sets_it(line));
        expected.remove(&name);
        if !value.is_empty() {
            let line = format!("{export}{name}={}", dialect.spell(value)?);
            expected.insert(name, value.replace("export ", ""));
            lines.insert(place.unwrap_or(lines.len()), line);
        }
    }
    let edited: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    (read(&edited) == expected).then_some(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_changed_lines_of_an_env_file_change() {
        let changes = Settings::from_flags(&["--a=1 2", "--b=", "--c=3"].map(str::to_owned));
        let edit = |text| edited_lines(text, Dialect::Systemd, &changes);
        assert_eq!(
            edit("# ours\nETCD_A='0'\n#ETCD_C=0\nETCD_B=0\nX = y").unwrap(),
            "# ours\nETCD_A=\"1 2\"\n#ETCD_C=0\nX = y\nETCD_C=3\n"
        );
        assert_eq!(edit("export ETCD_A=0\n").unwrap(), "export ETCD_A=\"1 2\"\nexport ETCD_C=3\n");
        assert_eq!(edit("ETCD_B=\"0\nETCD_D=0\"\n"), None);
    }
}
