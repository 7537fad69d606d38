//! The models of the scripts that describe a host, install etcd, and start and stop it.

use std::time::SystemTime;

use super::machine::{CONFIG, DATA_DIR, File, Machine, PROGRAM};
use super::scripts::Output;
use crate::etcd::settings::variable_name;
use crate::simulation::world::World;

/// The hosts' clocks show the real time, since scaleup compares them with its own and with certificates.
fn unix_time() -> std::time::Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

impl Machine {
    pub fn emit_identity(&self, out: &mut Output) {
        out.emit("uid", "0");
        out.emit("boot", self.boot_id());
        out.emit("hostname", &self.name);
    }

    pub fn install_package(&mut self, arguments: &[&str], out: &mut Output) {
        if arguments[2] == "install" && self.installed_version().is_none() {
            self.install(arguments[1]);
            out.emit("changed", "");
        }
    }

    fn unit_state(&self) -> String {
        let (active, pid) = self.process.as_ref().map_or(("inactive", 0), |process| ("active", process.pid));
        let enabled = if self.is_enabled { "enabled" } else { "disabled" };
        format!("ActiveState={active}\nMainPID={pid}\nUnitFileState={enabled}\nNeedDaemonReload=no\n")
    }

    fn emit_unit(&self, out: &mut Output) {
        let drop_ins: Vec<&str> = self.files_under("/etc/systemd/system/etcd.service.d/").collect();
        let properties = [
            "Id=etcd.service\nLoadState=loaded\nUser=etcd\nFragmentPath=/lib/systemd/system/etcd.service".into(),
            format!("ExecStart={{ path={PROGRAM} ; argv[]={PROGRAM} $DAEMON_ARGS ; ignore_errors=no }}"),
            format!("Environment=DAEMON_ARGS= ETCD_NAME={} ETCD_DATA_DIR={DATA_DIR}", self.name),
            format!("EnvironmentFiles={CONFIG} (ignore_errors=yes)\nDropInPaths={}", drop_ins.join(" ")),
            self.unit_state(),
        ];
        out.emit("package", "");
        out.emit("unit", properties.join("\n"));
        out.emit(&format!("file:{PROGRAM}"), "");
        for path in drop_ins.into_iter().chain([CONFIG]) {
            out.emit(&format!("file:{path}"), &*self.read(path).unwrap_or_default());
        }
    }
}

impl World {
    pub fn emit_facts(&self, host: usize, out: &mut Output) {
        let machine = &self.machines[host];
        machine.emit_identity(out);
        out.emit("machine", "x86_64");
        let addresses: String = machine.addresses().map(|address| format!("\n2: eth0 inet {address}/24")).collect();
        out.emit("addresses", format!("1: lo inet 127.0.0.1/8{addresses}"));
        out.emit("systemd", "");
        out.emit("debian", "");
        out.emit("tool:apt-get", "/usr/bin/apt-get");
        if let Some(process) = &machine.process {
            let variables = process.settings.iter().map(|(key, value)| format!("{}={value}\n", variable_name(key)));
            out.emit("process", process.pid.to_string());
            out.emit("arguments", PROGRAM);
            out.emit("environment", variables.collect::<String>());
            out.emit("cgroup", "0::/system.slice/etcd.service");
            out.emit("folder", "/");
            out.emit("program", PROGRAM);
            out.emit("age", (self.now - process.started).as_secs().to_string());
        }
        if machine.installed_version().is_some() {
            machine.emit_unit(out);
        }
        out.emit("clock", unix_time().as_nanos().to_string());
    }

    pub fn emit_service_state(&self, host: usize, out: &mut Output) {
        let places = self.open_ports(host).map(|url| url.address.with_port(url.port).replace("localhost", "127.0.0.1"));
        out.emit("properties", self.machines[host].unit_state());
        out.emit("listening", places.collect::<Vec<_>>().join("\n"));
    }

    pub fn open_ports(&self, host: usize) -> impl Iterator<Item = &crate::etcd::Url> {
        let machine = &self.machines[host];
        let listening = machine.process.iter().filter(move |_| self.is_up(host));
        listening.flat_map(|process| process.listeners()).chain(&machine.held_ports)
    }

    pub fn run_service_steps(&mut self, host: usize, mut steps: &[&str], out: &mut Output) -> Result<(), String> {
        while let Some(step) = steps.split_off_first() {
            match *step {
                "reload" => {}
                "stop" => self.stop_on_request(host),
                "start" if self.machines[host].installed_version().is_none() => return Err("Unit not found.".into()),
                "start" => {
                    out.emit("started", unix_time().as_secs().to_string());
                    self.start_on_request(host);
                }
                "enable" | "disable" => self.machines[host].is_enabled = *step == "enable",
                _ => self.machines[host].run_step(step, steps.split_off(..2).unwrap()),
            }
        }
        Ok(())
    }
}

impl Machine {
    fn run_step(&mut self, step: &str, arguments: &[&str]) {
        let [first, second] = [arguments[0], arguments[1]];
        match step {
            "own" | "hand" | "unmask" => {}
            "copy" => self.copy_data(first, second),
            "end_founding" if self.process.is_some() => {
                let file = self.files.get_mut(second).unwrap();
                let is_state = |line: &str| line.starts_with("ETCD_INITIAL_CLUSTER_STATE");
                let edit = |line: &str| if is_state(line) { line.replace("new", "existing") } else { line.to_owned() };
                file.text = file.text.split_inclusive('\n').map(edit).collect::<String>().into();
            }
            "end_founding" => {}
            "keep" if first.starts_with("/proc/") => {
                let program = self.process.as_ref().map(|process| File::of_root(&process.version.to_string()));
                self.keep(program, second.into());
            }
            "drop" => {
                let dropped = self.files.remove(first);
                self.keep(dropped, format!("{second}{first}"));
            }
            "package" | "old_package" => self.install(second),
            "restore" => {
                let kept =
                    self.files_under(first).map(|path| path[first.len()..].trim_end_matches(".absent").to_owned());
                kept.collect::<Vec<_>>().iter().for_each(|path| self.restore_file(first, path));
            }
            _ => panic!("the simulation doesn't know the step {step}"),
        }
    }
}
