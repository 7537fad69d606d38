//! Starting, stopping and watching a unit.

pub mod journal;

use std::time::Duration;

use futures::stream;

use super::Host;
use super::exec::Script;
use crate::address::Address;
use crate::etcd::Url;
use crate::model::service::property;
use crate::model::{PackageManager, is_pod};
use crate::problem::{Problem, Result};
use crate::ssh::Exec;

/// The timeout is long because a step may copy the data folder.
const SERVICE: Script = Script::changing(
    source!("static_pod.lib.sh", "container.lib.sh", "initial_cluster_state.lib.sh", "service.sh"),
    1800,
);
const SWITCH: Script = Script::changing(
    source!(
        "static_pod.lib.sh",
        "container.lib.sh",
        "initial_cluster_state.lib.sh",
        "../install/packages.lib.sh",
        "../files/backups.lib.sh",
        "swap_software.lib.sh",
        "service.sh"
    ),
    1800,
);
const ADOPT_UNIT: Script = Script::changing(source!("create_user.sh"), 60);
const LISTEN: Script = Script::changing(source!("test_listener.sh"), 60);
const STATE: Script = Script::reading(source!("container.lib.sh", "state.sh"), 20);
const HANG_UP: Script = Script::changing(source!("close_peer_sockets.sh"), 20);

pub enum Step<'a> {
    Reload,
    Stop,
    /// Starts a member that has data. If that data has gone, the call is refused before any step is taken.
    Start,
    /// Starts an etcd that may have no data yet: a trial, a joining member or an initial member.
    FirstStart,
    /// Sets `initial-cluster-state` to `existing` as soon as the initial member has a log.
    EndInitialState {
        log_folder: &'a str,
        config_file: &'a str,
    },
    Enable,
    Disable,
    Copy {
        folder: &'a str,
        into: &'a str,
    },
    OwnFolder {
        path: &'a str,
        user: &'a str,
    },
    Switch(Switch<'a>),
}

impl Step<'_> {
    pub fn stops(&self) -> bool {
        matches!(self, Self::Stop | Self::Switch(Switch::Retire))
    }
}

/// The steps that change how a stopped member is run. swap_software.lib.sh implements them.
pub enum Switch<'a> {
    /// Makes the steps that follow apply to this unit.
    Unit(&'a str),
    Retire,
    Unmask,
    Keep {
        file: &'a str,
        copy: &'a str,
    },
    Drop {
        file: &'a str,
        backups: &'a str,
    },
    Package {
        manager: PackageManager,
        version: &'a str,
    },
    OldPackage {
        manager: PackageManager,
        version: &'a str,
    },
    Programs {
        staged: &'a str,
        backups: &'a str,
    },
    ChangeOwner {
        path: &'a str,
        user: &'a str,
    },
    Restore {
        backups: &'a str,
    },
}

impl<'a> Switch<'a> {
    fn words(&self, other_processes: &'a str) -> [&'a str; 3] {
        match *self {
            Self::Unit(unit) => ["unit", unit, ""],
            Self::Retire => ["retire", other_processes, ""],
            Self::Unmask => ["unmask", "", ""],
            Self::Keep { file, copy } => ["keep", file, copy],
            Self::Drop { file, backups } => ["drop", file, backups],
            Self::Package { manager, version } => ["package", manager.program(), version],
            Self::OldPackage { manager, version } => ["old_package", manager.program(), version],
            Self::Programs { staged, backups } => ["programs", staged, backups],
            Self::ChangeOwner { path, user } => ["hand", path, user],
            Self::Restore { backups } => ["restore", backups, ""],
        }
    }
}

pub struct ServiceState {
    pub is_enabled: bool,
    /// The unit is stopped with no systemd job pending, or is waiting to be restarted after a crash.
    pub is_down: bool,
    pub awaits_restart: bool,
    pub main_pid: Option<u32>,
    /// systemd knows of no change to the unit's files since it read them.
    pub is_as_loaded: bool,
    /// Every TCP listener on the host, not only the unit's.
    listening: Vec<Url>,
}

impl ServiceState {
    pub fn is_listening(&self, url: &Url) -> bool {
        self.listening
            .iter()
            .any(|open| open.port == url.port && (open.address.is_wildcard() || open.address == url.address))
    }
}

/// Ports that are held open on a host, to test the network path before etcd listens there.
pub struct HeldPorts(Exec);

impl HeldPorts {
    pub async fn release(self) {
        // If this fails, the ports close by themselves within a minute.
        self.0.finish(stream::empty(), Duration::from_secs(10)).await.ok();
    }
}

impl Host {
    /// Runs the steps as one script, which finishes even if the connection drops. If a step starts etcd, returns the
    /// time of that start by the host's clock.
    pub async fn service(&self, unit: &str, steps: &[Step<'_>]) -> Result<Option<i64>> {
        if steps.iter().any(Step::stops) {
            return Err(Problem::new("an attempt was made to stop etcd without the quorum check").at(&self.name));
        }
        self.service_with_stop(unit, steps, async || Ok(())).await
    }

    /// Like `service`, for steps that may stop etcd. Only `gate` may call this, which src/import_tests.rs checks.
    /// `recheck` must pass before the steps are sent again after a dropped connection.
    pub async fn service_with_stop(
        &self,
        unit: &str,
        steps: &[Step<'_>],
        recheck: impl AsyncFn() -> Result<()>,
    ) -> Result<Option<i64>> {
        let switches = steps.iter().any(|step| matches!(step, Step::Switch(_)));
        let turns_to_pod = steps.iter().any(|step| matches!(step, Step::Switch(Switch::Unit(next)) if is_pod(next)));
        // Skip the data check in a rollback: until the old files are back, the host's files don't say where the data
        // is.
        let needs_data = steps.iter().any(|step| matches!(step, Step::Start))
            && !steps.iter().any(|step| matches!(step, Step::Switch(Switch::Restore { .. })));
        let mut others = String::new();
        if needs_data || is_pod(unit) || turns_to_pod {
            let basic_facts = self.basic_facts().await?;
            if let Some(found) = basic_facts.instance.as_ref().filter(|found| needs_data && found.label() == unit) {
                self.require_data_to_start(found).await?;
            }
            others = basic_facts.processes_other_than(unit);
        }
        let mut arguments = vec![unit, &others];
        for step in steps {
            match step {
                Step::Reload => arguments.push("reload"),
                Step::Stop => arguments.push("stop"),
                Step::Start | Step::FirstStart => arguments.push("start"),
                Step::EndInitialState { log_folder, config_file } => {
                    arguments.extend(["end_founding", log_folder, config_file])
                }
                Step::Enable => arguments.push("enable"),
                Step::Disable => arguments.push("disable"),
                Step::Copy { folder, into } => arguments.extend(["copy", folder, into]),
                Step::OwnFolder { path, user } => arguments.extend(["own", path, user]),
                Step::Switch(switch) => arguments.extend(switch.words(&others)),
            }
        }
        let script = if switches { SWITCH } else { SERVICE };
        Ok(self.run_checked(script, &arguments, recheck).await?.text("started").parse().ok())
    }

    pub async fn service_state(&self, unit: &str) -> Result<ServiceState> {
        let records = self.run(STATE, &[unit]).await?;
        let value = |name| property(records.text("properties"), name).next().unwrap_or_default();
        let at_rest = ["inactive", "failed"].contains(&value("ActiveState")) && ["", "0"].contains(&value("Job"));
        let awaits_restart = value("SubState").starts_with("auto-restart");
        let state = ServiceState {
            is_enabled: value("UnitFileState") == "enabled",
            is_down: at_rest || awaits_restart,
            awaits_restart,
            main_pid: value("MainPID").parse().ok().filter(|pid| *pid != 0),
            is_as_loaded: value("NeedDaemonReload") == "no",
            listening: records
                .text("listening")
                .lines()
                .filter_map(|place| format!("http://{}", place.replace('*', "")).parse().ok())
                .collect(),
        };
        if !is_pod(unit) {
            return Ok(state);
        }
        let basic_facts = self.basic_facts().await?;
        let main_pid = basic_facts.process_of(unit).map(|process| process.pid);
        let is_enabled = basic_facts.units.iter().any(|one| one.name == unit && one.is_enabled);
        Ok(ServiceState { is_enabled, is_down: main_pid.is_none(), main_pid, ..state })
    }

    /// Creates a unit's user and working folder. Returns true if either was missing.
    pub async fn provide_for_unit(&self, user: Option<&str>, working_folder: Option<&str>) -> Result<bool> {
        Ok(self.run(ADOPT_UNIT, &[user, working_folder].map(Option::unwrap_or_default)).await?.has("changed"))
    }

    /// Closes the connections from `member` to this host's peer port. Failures are ignored: not every kernel supports
    /// this, and it only spares the cluster an election.
    pub async fn hang_up_on(&self, member: &Address, peer_port: u16) {
        self.run(HANG_UP, &[&peer_port.to_string(), &member.to_string()]).await.ok();
    }

    /// Listens on the ports of `urls` until they are released. Returns `None` if the host has no way to listen.
    pub async fn hold_ports(&self, urls: &[&Url]) -> Result<Option<HeldPorts>> {
        let places = urls.iter().map(|url| url.address.with_port(url.port));
        let arguments: Vec<String> = [self.claim.borrow().clone()].into_iter().chain(places).collect();
        let mut exec = self.start(LISTEN, &arguments.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        let ready = tokio::time::timeout(Duration::from_secs(20), exec.read_until(b"listening\0yes\0")).await;
        Ok(ready.unwrap_or(Ok(None))?.map(|_| HeldPorts(exec)))
    }
}
