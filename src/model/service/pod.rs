//! Builds the `Unit` of a static pod from its manifest.

use yaml_serde::Value;

use super::Files;
use super::command::{assignments, etcd_arguments, script_lines, split, starting_line, substitute};
use crate::etcd::Settings;
use crate::model::config_format::manifest;
use crate::model::env_file::{Dialect, Variables};
use crate::model::path::{folder_of, name_of};
use crate::model::{ConfigFormat, Container, Runtime, Unit, UnitFile};
use crate::wording::joined;

pub fn is_pod(unit: &str) -> bool {
    unit.starts_with('/')
}

/// Where a manifest is kept while its pod is stopped, and where its next version waits for a restart. The kubelet would
/// act at once on a manifest in its own folder. See also static_pod.lib.sh.
pub fn waiting_place(manifest: &str) -> String {
    format!("{}/scaleup-waiting/{}", folder_of(folder_of(manifest)), name_of(manifest))
}

impl Unit {
    /// Takes each manifest's path, its text, and whether it is in the kubelet's folder.
    pub fn of_manifests<'m>(manifests: impl Iterator<Item = (&'m str, &'m str, bool)>, files: Files<'_>) -> Vec<Self> {
        let parse = |(path, text, is_live)| {
            let pod: Value = yaml_serde::from_str(text).ok()?;
            let identity = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().map(str::to_owned));
            Some((identity, Self::of_pod(path, text, &pod, is_live, files)?))
        };
        let mut pods: Vec<_> = manifests.filter_map(parse).collect();
        pods.sort_by_key(|(_, unit)| (!unit.is_usual(), unit.name.len()));
        let mut units: Vec<(_, Self)> = Vec::new();
        for (identity, unit) in pods {
            match units.iter_mut().find(|(known, _)| *known == identity) {
                Some((_, first)) => first.duplicate_manifests.extend(unit.is_active.then_some(unit.name)),
                None => units.push((identity, unit)),
            }
        }
        units.into_iter().map(|(_, unit)| unit).collect()
    }

    fn of_pod(path: &str, text: &str, pod: &Value, is_live: bool, files: Files<'_>) -> Option<Self> {
        let containers = items(&pod["spec"]["containers"]);
        let (container, script) = containers.iter().find_map(|container| {
            let script = shell_script(&manifest::words(container)).filter(|script| starting_line(script).is_some());
            (manifest::runs_etcd(container) || script.is_some()).then_some((container, script))
        })?;
        let mut unit = Self {
            name: path.to_owned(),
            runtime: Runtime::StaticPod,
            is_active: is_live,
            is_enabled: is_live,
            working_folder: container["workingDir"].as_str().map(str::to_owned),
            container: Some(Container {
                image: container["image"].as_str().map(str::to_owned),
                has_host_network: pod["spec"]["hostNetwork"].as_bool().unwrap_or(false),
                mounts: mounts(pod, container),
                ..Container::default()
            }),
            runs_etcd: true,
            own_files: vec![UnitFile { path: waiting_place(path), text: text.to_owned(), is_script: false }],
            ..Self::default()
        };
        let variable = |entry: &Value| Some((entry["name"].as_str()?.to_owned(), entry["value"].as_str()?.to_owned()));
        let mut environment: Variables = items(&container["env"]).iter().filter_map(variable).collect();
        let flags = match script {
            Some(script) => unit.follow_script(&script, &mut environment, files),
            None => {
                (unit.config_file, unit.config_format) = (Some(waiting_place(path)), ConfigFormat::Manifest);
                let expand = |word: String| {
                    let replace =
                        |part: String, (name, value): (&String, &String)| part.replace(&format!("$({name})"), value);
                    joined(word.split("$$").map(|part| environment.iter().fold(part.to_owned(), replace)), "$")
                };
                let words: Vec<String> = manifest::words(container).into_iter().map(expand).collect();
                Settings::from_flags(etcd_arguments(&words))
            }
        };
        unit.take_settings(&environment, &flags);
        Some(unit.follow_config_file(files))
    }

    /// Reads a shell script that may source an env file before it starts etcd. Returns etcd's flags.
    fn follow_script(&mut self, script: &str, environment: &mut Variables, files: Files<'_>) -> Settings {
        for words in script_lines(script).iter().map(|line| split(line)) {
            match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["source" | ".", path] => {
                    self.config_file = self.host_path(path);
                    let text = self.config_file.as_deref().map(files).unwrap_or_default();
                    self.config_variables = Dialect::Systemd.parse(&text.replace("export ", ""));
                    environment.extend(self.config_variables.clone());
                }
                ["export", ..] => environment.extend(assignments(&words)),
                _ => {}
            }
        }
        let line = substitute(&starting_line(script).unwrap_or_default(), |name| environment.get(name).cloned());
        self.fixed_settings = Settings::from_flags(etcd_arguments(&split(&line)));
        self.fixed_settings.clone()
    }
}

/// Where a path in any of a manifest's containers is on the host.
pub fn pod_host_path(manifest: &str, path: &str) -> Option<String> {
    let pod: Value = yaml_serde::from_str(manifest).ok()?;
    let mounts = items(&pod["spec"]["containers"]).iter().flat_map(|container| mounts(&pod, container)).collect();
    Unit { container: Some(Container { mounts, ..Container::default() }), ..Unit::default() }.host_path(path)
}

fn items(list: &Value) -> &[Value] {
    list.as_sequence().map(Vec::as_slice).unwrap_or_default()
}

pub fn shell_script(words: &[String]) -> Option<String> {
    let [shell, .., option, script] = words else { return None };
    (name_of(shell).ends_with("sh") && option.starts_with('-') && option.contains('c')).then(|| script.clone())
}

fn mounts(pod: &Value, container: &Value) -> Vec<(String, String)> {
    let mount = |mount: &Value| {
        let volume = items(&pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"])?;
        let [outside, inside] = [&volume["hostPath"]["path"], &mount["mountPath"]].map(Value::as_str);
        let outside = format!("{}/{}", outside?.trim_end_matches('/'), mount["subPath"].as_str().unwrap_or_default());
        Some((outside.trim_end_matches('/').to_owned(), inside?.trim_end_matches('/').to_owned()))
    };
    items(&container["volumeMounts"]).iter().filter_map(mount).collect()
}
