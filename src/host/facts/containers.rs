//! Finds etcd in containers that docker or podman runs with no systemd unit, such as those that compose starts. Each
//! becomes a `Unit` named `ENGINE:CONTAINER`.

use serde_json::Value;

use crate::etcd::Settings;
use crate::host::exec::Records;
use crate::model::env_file::Variables;
use crate::model::path::name_of;
use crate::model::service::Files;
use crate::model::service::command::{assignments, etcd_arguments, etcd_position, split, starting_line, substitute};
use crate::model::service::pod::shell_script;
use crate::model::{Container, Runtime, Unit};

/// How docker and podman write the start time of a container that has never run.
const NEVER: &str = "0001-";

fn described_containers(records: &Records) -> impl Iterator<Item = (Runtime, Value)> {
    Runtime::ENGINES.into_iter().flat_map(|engine| {
        let key = format!("containers:{engine}");
        let lists = records.all(&key).filter_map(|text| serde_json::from_str::<Vec<Value>>(text).ok());
        lists.flatten().map(|described| (engine, described)).collect::<Vec<_>>()
    })
}

fn mounts(described: &Value) -> impl Iterator<Item = &Value> {
    let stored = described["MountPoints"].as_object().into_iter().flat_map(|mounts| mounts.values());
    described["Mounts"].as_array().into_iter().flatten().chain(stored)
}

/// The host folders that are bind-mounted by the containers in `records`, whether or not those are seen to run etcd.
pub fn mounted_folders(records: &Records) -> Vec<String> {
    let sources = |(_, described): (Runtime, Value)| {
        let binds = mounts(&described).filter(|mount| mount["Type"] == "bind");
        binds.filter_map(|mount| mount["Source"].as_str().map(str::to_owned)).collect::<Vec<_>>()
    };
    described_containers(records).flat_map(sources).collect()
}

impl Unit {
    /// The containers in `records` that run etcd, other than those that belong to the systemd `services`.
    pub fn of_containers(records: &Records, services: &[Self], files: Files<'_>) -> Vec<Self> {
        let unit = |(engine, described)| Self::of_container(engine, &described, records, files);
        let mut units: Vec<Self> = described_containers(records).filter_map(unit).collect();
        units.retain(|unit| !services.iter().any(|service| service.runs_container(unit)));
        units
    }

    /// `described` is the output of `inspect`, or the config that docker stores on disk. The latter has other names for
    /// the ID and the mounts.
    fn of_container(engine: Runtime, described: &Value, records: &Records, files: Files<'_>) -> Option<Self> {
        let (config, host_config, state) = (&described["Config"], &described["HostConfig"], &described["State"]);
        // Skip a container started with --rm, since stopping it would delete it, and one that the kubelet manages.
        if host_config["AutoRemove"] == true || config["Labels"]["io.kubernetes.pod.name"].is_string() {
            return None;
        }
        let id = described["Id"].as_str().or(described["ID"].as_str())?;
        let name = described["Name"].as_str()?.trim_start_matches('/');
        let image = described["ImageName"].as_str().or(config["Image"].as_str())?;
        let environment = assignments(&texts(&config["Env"]));
        let mut command: Vec<String> =
            [described["Path"].as_str()?.to_owned()].into_iter().chain(texts(&described["Args"])).collect();
        // podman repeats a one-word command as its own argument.
        if matches!(&command[..], [program, argument] if program == argument) {
            command.pop();
        }
        let flags = etcd_flags(&command, image, &environment)?;

        let policy = host_config["RestartPolicy"]["Name"].as_str().unwrap_or_default();
        let mut container = Container {
            image: Some(image.to_owned()),
            has_host_network: host_config["NetworkMode"] == "host",
            name: Some(name.to_owned()),
            id: Some(id.to_owned()),
            ..Container::default()
        };
        for mount in mounts(described) {
            container.add_mount(engine, mount, records);
        }
        let mut unit = Self {
            name: format!("{engine}:{name}"),
            runtime: engine,
            is_active: (state["Running"] == true || state["Restarting"] == true)
                && !records.has(&format!("engine_is_down:{engine}")),
            is_enabled: ["always", "unless-stopped"].contains(&policy)
                && !records.text("disabled_containers").lines().any(|line| line == id),
            working_folder: config["WorkingDir"].as_str().map(str::to_owned),
            container: Some(container),
            runs_etcd: true,
            ..Self::default()
        };
        unit.take_settings(&environment, &flags);
        unit.fixed_settings = unit.settings.clone();
        let unit = unit.follow_config_file(files);
        let has_never_run = state["StartedAt"].as_str().is_some_and(|time| time.starts_with(NEVER));
        let can_have_no_data = has_never_run && unit.host_path(&unit.as_installed().data_dir()).is_none();
        (!can_have_no_data).then_some(unit)
    }
}

impl Container {
    /// Records a mount. If the host can't read it while the container is stopped, its source is recorded as a name
    /// instead of a path.
    fn add_mount(&mut self, engine: Runtime, mount: &Value, records: &Records) {
        let text = |key: &str| mount[key].as_str().unwrap_or_default().trim_end_matches('/');
        let is_volume = text("Type") == "volume";
        let volume = format!("{engine}:{}", text("Name"));
        let is_on_demand =
            !["", "local"].contains(&text("Driver")) || records.all("on_demand_volume").any(|one| one == volume);
        let source = match text("Source") {
            _ if is_volume && is_on_demand => text("Name"),
            "" => text("Type"),
            source => source,
        };
        self.volumes.extend(is_volume.then(|| source.to_owned()));
        self.mounts.push((source.to_owned(), text("Destination").to_owned()));
    }
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|item| item.as_str().map(str::to_owned)).collect()
}

/// Returns `None` if the command starts no etcd member.
fn etcd_flags(command: &[String], image: &str, environment: &Variables) -> Option<Settings> {
    let line = shell_script(command).and_then(|script| starting_line(&script));
    let words = match &line {
        Some(line) => split(&substitute(line, |name| environment.get(name).cloned())),
        None => command.to_vec(),
    };
    // An etcd image may start etcd through an init program or a script of its own.
    let is_etcds_image = name_of(image).contains("etcd");
    let arguments = match etcd_position(&words) {
        Some(position) if position == 0 || line.is_some() || is_etcds_image => etcd_arguments(&words),
        None if is_etcds_image && words.iter().any(|word| word.contains("/etcd/") && word.ends_with(".sh")) => {
            let is_tool = words.iter().any(|word| ["etcdctl", "etcdutl", "bash", "sh"].contains(&name_of(word)));
            return (!is_tool).then(Settings::default);
        }
        _ => return None,
    };
    // `etcd gateway` and `etcd grpc-proxy` are not members.
    let is_member = arguments.first().is_none_or(|word| word.starts_with('-') && word != "--version");
    is_member.then(|| Settings::from_flags(arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_told_from_other_containers_by_its_command() {
        let environment = Variables::from([("NAME".into(), "a".into())]);
        for (image, command, name) in [
            ("any", "/usr/local/bin/etcd --name a", Some("a")),
            ("any", "sh -c 'exec etcd --name $NAME'", Some("a")),
            ("example.com/etcd:3", "/sbin/init -- etcd --name=a", Some("a")),
            ("bitnami/etcd", "/scripts/etcd/entrypoint.sh /scripts/etcd/run.sh", Some("default")),
            ("bitnami/etcd", "/scripts/etcd/entrypoint.sh etcdctl get a", None),
            ("etcd", "etcd grpc-proxy start", None),
            ("etcd", "etcd --version", None),
            ("busybox", "ping etcd", None),
        ] {
            let flags = etcd_flags(&split(command), image, &environment);
            assert_eq!(flags.as_ref().map(Settings::name), name, "{command}");
        }
    }
}
