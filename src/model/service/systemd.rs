//! Builds a `Unit` from the output of `systemctl show` and the files that it names.

use super::Files;
use super::command::{EngineRun, assignments, etcd_arguments, etcd_position, split, starting_line, substitute};
use crate::etcd::{Settings, settings};
use crate::model::config_format::flags;
use crate::model::env_file::{Dialect, Variables};
use crate::model::path::{folder_of, name_of};
use crate::model::{ConfigFormat, Runtime, Unit, UnitFile};

/// Stands in for a setting's variable, to tell `--name=${ETCD_NAME}` from a fixed flag.
const FROM_VARIABLE: &str = "\u{1}";
const PACKAGED_PROGRAMS: [&str; 2] = ["/usr/bin/etcd", "/bin/etcd"];
/// The drop-in that prepare.yml and roll.yml write.
const OWN_DROP_IN: &str = "zz-scaleup.conf";

pub fn property<'a>(properties: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    properties
        .lines()
        .filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
        .filter(|value| !value.is_empty())
}

impl Unit {
    /// `defaults` is the environment that systemd gives every service. Returns `None` for a unit that is absent or
    /// masked.
    pub fn of_systemd(properties: &str, defaults: &Variables, has_package: bool, files: Files<'_>) -> Option<Self> {
        let one = |name| property(properties, name).next().map(str::to_owned);
        one("LoadState").filter(|state| state == "loaded")?;
        let name = one("Id")?;
        let listed = property(properties, "EnvironmentFiles").chain(property(properties, "EnvironmentFile"));
        let mut env_files: Vec<String> = listed.filter_map(|line| Some(line.rsplit_once(" (")?.0.to_owned())).collect();
        let mut environment = defaults.clone();
        environment.extend(assignments(&split(&one("Environment").unwrap_or_default())));
        environment.extend(env_files.iter().flat_map(|path| Dialect::Systemd.parse(&files(path))));

        let mut own_files = own_files(properties, &name, files);
        let exec = one("ExecStart")?;
        let mut command = exec.split_once("argv[]=")?.1.split(" ; ").next()?.to_owned();
        let (path, arguments) = command.split_once(' ').unwrap_or((&command, ""));
        let script = UnitFile { path: path.to_owned(), text: files(path), is_script: true };
        let is_wrapped = script.text.starts_with("#!");
        if let Some(line) = starting_line(&script.text).filter(|_| is_wrapped) {
            command = line.replace("\"$@\"", arguments).replace("$@", arguments);
        }
        own_files.extend(is_wrapped.then_some(script));

        let mut words = split(&substitute(&command, |name| environment.get(name).cloned()));
        let marked = |name: &str| {
            if name.starts_with("ETCD_") { Some(FROM_VARIABLE.to_owned()) } else { environment.get(name).cloned() }
        };
        let from_variables = Settings::from_flags(&split(&substitute(&command, marked)))
            .filtered(|_, value| value.contains(FROM_VARIABLE));
        let is_etcd = |word: &String| name_of(word.strip_prefix("--entrypoint=").unwrap_or(word)) == "etcd";
        let mut unit = Self {
            name,
            is_active: one("ActiveState").is_some_and(|state| !["inactive", "failed"].contains(&state.as_str())),
            is_enabled: one("UnitFileState").is_some_and(|state| state == "enabled"),
            working_folder: one("WorkingDirectory").map(|folder| folder.trim_start_matches(['!', '-']).to_owned()),
            runs_etcd: words.iter().any(is_etcd),
            own_files,
            ..Self::default()
        };
        if let Some(run) = EngineRun::find(&words) {
            environment = run.env_files.iter().flat_map(|path| Dialect::Container.parse(&files(path))).collect();
            environment.extend(assignments(&run.variables));
            (unit.runtime, unit.container) = (run.runtime, Some(run.container));
            (unit.config_format, env_files, words) = (ConfigFormat::ContainerEnvironment, run.env_files, run.command);
        } else {
            unit.user = one("User");
            unit.program = etcd_position(&words).map(|at| words[at].clone()).filter(|path| path.starts_with('/'));
            let is_packaged = |path: &String| has_package && PACKAGED_PROGRAMS.contains(&path.as_str());
            unit.runtime = if unit.program.iter().all(is_packaged) { Runtime::Package } else { Runtime::Binary };
        }
        let flags = Settings::from_flags(etcd_arguments(&words));
        unit.take_settings(&environment, &flags);
        unit.fixed_settings = flags.filtered(|key, _| from_variables.get(key).is_none());
        unit.find_config(&env_files, &environment, files);
        Some(unit.follow_config_file(files))
    }

    /// Picks the config file: the env file that has settings, or else the unit itself if it has them, or else the env
    /// file that is meant for them.
    fn find_config(&mut self, env_files: &[String], environment: &Variables, files: Files<'_>) {
        let parsed = || env_files.iter().map(|path| (path, self.config_format.dialect().parse(&files(path))));
        let has_settings = |variables: &Variables| {
            Settings::from_variables(variables).iter().next().is_some() || variables.contains_key("DAEMON_ARGS")
        };
        let in_use = parsed().find(|(_, variables)| has_settings(variables));
        let meant = parsed().find(|(path, _)| path.contains("etcd"));
        let has_own_flags = self.fixed_settings.iter().any(|(key, _)| settings::is_managed(key));
        let starter = self.own_files.iter().rfind(|file| flags::has_command(&file.text) || file.is_script);
        let editable = starter.filter(|file| !file.is_script && flags::can_carry(&file.text));
        if let Some(file) = editable.filter(|_| in_use.is_none() && (has_own_flags || meant.is_none())) {
            let own = flags::environment(&file.text).filter(|_| self.container.is_none());
            let own = Settings::from_variables(&own.collect());
            self.fixed_settings = Settings::from_variables(environment).filtered(|key, _| own.get(key).is_none());
            (self.config_file, self.config_format) = (Some(file.path.clone()), ConfigFormat::Flags);
        } else if let Some((path, variables)) = in_use.or(meant) {
            (self.config_file, self.config_variables) = (Some(path.clone()), variables);
        }
    }
}

/// The unit and its drop-ins, in the order that systemd reads them.
fn own_files(properties: &str, name: &str, files: Files<'_>) -> Vec<UnitFile> {
    let is_own = |path: &&str| name_of(folder_of(path)) == format!("{name}.d") && name_of(path) != OWN_DROP_IN;
    let drop_ins = property(properties, "DropInPaths").flat_map(str::split_whitespace).filter(is_own);
    let paths = property(properties, "FragmentPath").chain(drop_ins);
    paths
        .filter(|path| path.starts_with("/etc/"))
        .map(|path| UnitFile { path: path.to_owned(), text: files(path), is_script: false })
        .collect()
}
