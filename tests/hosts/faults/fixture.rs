//! Sets up the lab for a scenario, resets it to its starting state before each trial, and runs the trial.

use std::time::Instant;

use super::fault::Fault;
use super::scenarios::Scenario;
use crate::support::*;

const STATE: &str = "etc/etcd etc/default/etcd etc/systemd/system/etcd* etc/systemd/system/*.wants/etcd* var/lib/etcd* \
                     var/lib/scaleup var/backups/scaleup etc/etcd*.env etc/ssl/etcd usr/local/bin/etcd* etc/kubernetes";
/// In a trial that fills a disk, these folders are put on one small disk.
const ON_DISK: &str = "etc/etcd var/lib/etcd var/lib/scaleup var/backups";
const HALT: &str = "! systemctl -q is-active kubelet || systemctl stop kubelet
                    systemctl stop --no-block 'etcd*.service'; pkill -KILL -x etcd || true; systemctl stop 'etcd*.service'";

pub struct ScenarioLab<'a> {
    scenario: &'a Scenario,
    lab: Lab,
}

impl<'a> ScenarioLab<'a> {
    pub fn set(scenario: &'a Scenario) -> Self {
        let lab = Lab::boot(scenario.machines);
        (scenario.seed)(&lab);
        // sudo makes each command slower, so only a scenario that installs etcd on a blank host uses it.
        if scenario.blank.is_none() {
            lab.add_group("all:vars", "ansible_user=root, ansible_become=false");
        }
        let scenario_lab = Self { scenario, lab };
        scenario_lab
            .on_all(&format!("{HALT}; cd /; tar -cSf /root/state.tar --ignore-failed-read {STATE} 2>/dev/null"));
        scenario_lab.lab.sh("mkdir -p pki; cp -a pki pki.saved").exits(0);
        scenario_lab
    }

    fn on_all(&self, script: &str) {
        self.lab.on_each(&self.scenario.hosts().collect::<Vec<_>>().join(" "), script);
    }

    fn reset(&self, fault: Option<&Fault>) {
        let lab = &self.lab;
        self.scenario.blank.iter().for_each(|host| lab.wipe_and_boot(host));
        self.on_all(&format!(
            "{HALT}; cd /; nft flush ruleset; if mountpoint -q /mnt; then umount {ON_DISK} /mnt/disk /mnt; fi; {}
             if [ -e /root/state.tar ]; then rm -rf {STATE}; tar -xf /root/state.tar; fi",
            self.scenario.before_each
        ));
        if let Some(Fault::FillDisk(host)) = fault {
            // scaleup refuses a data folder in memory, so an overlay makes the tmpfs look like a disk.
            lab.on(
                host,
                &format!(
                    "mount -t tmpfs -o size=700m disk /mnt; cd /; mkdir /mnt/lower /mnt/upper /mnt/work /mnt/disk
                     mount -t overlay -o lowerdir=/mnt/lower,upperdir=/mnt/upper,workdir=/mnt/work disk /mnt/disk
                     for folder in {ON_DISK}; do mkdir -p $folder; cp -a --parents $folder /mnt/disk; mount --bind /mnt/disk/$folder $folder; done"
                ),
            );
        }
        self.on_all(
            "systemctl daemon-reload; systemctl reset-failed
             for unit in etcd etcd-events etcd_container kubelet; do ! systemctl -q is-enabled $unit 2>/dev/null || systemctl start --no-block $unit; done",
        );
        lab.sh("rm -rf missed pki etcd-ca-bundle.crt*; cp -a pki.saved pki").exits(0);
        self.scenario
            .serving
            .split_whitespace()
            .for_each(|host| lab.await_serving(host, &self.scenario.endpoint(host)));
    }

    /// Runs the scenario's command without a fault. Returns how many events it printed and how many seconds it took.
    pub fn rehearse(&self) -> (usize, f64) {
        self.reset(None);
        let began = Instant::now();
        let events =
            self.lab.scaleup(&format!("{} --yes --output json", self.scenario.arguments)).exits(0).json_lines();
        (events.len(), began.elapsed().as_secs_f64())
    }

    /// Runs one trial: injects `fault` at `moment`, runs scaleup again, and checks the cluster. Returns a line that
    /// sums up the outcome, and panics if a check fails.
    pub fn run_trial(&self, fault: &Fault, moment: Moment<'_>) -> String {
        let (lab, scenario) = (&self.lab, self.scenario);
        self.reset(Some(fault));
        let endpoints: Vec<String> = scenario.written_to.split(' ').map(|host| scenario.endpoint(host)).collect();
        let place: &[&str] = if scenario.is_on_localhost { &["near", "h1"] } else { &["run"] };
        let writer = lab.start_writer(place, &endpoints, Some(scenario.version));

        let struck = lab.run_with_fault(moment, &fault.script(scenario), scenario.arguments);
        fault.heal(lab);
        let context = Context(lab, struck.transcript());
        assert!(fault.statuses().contains(&struck.status.unwrap()));
        // An operator who was told that a recovery or a rebuild succeeded wouldn't repeat it, so a plain run follows.
        let discards_data = ["recover", "--replace"].iter().any(|start| scenario.arguments.starts_with(start));
        let is_told = discards_data && struck.stdout.contains(r#""exit_status":0"#);
        lab.scaleup(&format!("{} --yes", if is_told { "" } else { scenario.arguments })).exits(0);

        let writes = writer.stop();
        (scenario.judge)(lab);
        lab.assert_voters(scenario.voters);
        let hosts: Vec<&str> = scenario.voters.split(' ').map(|voter| &voter[..2]).collect();
        let count = writes.assert_kept_on(&hosts.join(" ")).count();
        for host in hosts {
            let seeded = lab.etcdctl_near(host, &Lab::endpoint(host), "get seeded").exits(0).stdout;
            assert_eq!(seeded.contains("before the fault"), !scenario.is_new);
            lab.on(host, &format!("systemctl -q is-enabled etcd || systemctl -q is-enabled etcd_container || test -e {MANIFESTS}/etcd.yaml
                test ! -e /var/lib/scaleup/unfinished.json"));
        }
        drop(context);
        let has = |file: &str| lab.dir.path().join(file).exists();
        let missed = if has("struck") && !has("missed") { "" } else { " (the fault found nothing to strike)" };
        format!("ok, exit {}{missed}, {count} writes kept", struck.status.unwrap())
    }
}

/// Prints the output of the run that the fault hit, and the hosts' journals, if the trial panics.
struct Context<'a>(&'a Lab, String);

impl Drop for Context<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the struck run\n{}", self.1);
            self.0.show_journals();
        }
    }
}
