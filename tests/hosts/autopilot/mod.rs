//! Tests `autopilot`. etcdctl and the clients judge what it has done.

mod monitoring;
mod repairs;
mod restraint;
mod soak;

use serde_json::Value;

use crate::support::*;

const ALL: &str = "h1 h2 h3";
const GRACE_SECONDS: u64 = 6;

/// Starts a cluster on h1 to h3. Any further machine is a spare.
fn cluster(machines: &str) -> Lab {
    let lab = Lab::boot(&machines.split(' ').map(|host| format!("{host}:rpm")).collect::<Vec<_>>().join(" "));
    lab.seed_cluster(ALL, Rpm, ETCD, "ETCD_HEARTBEAT_INTERVAL=200\nETCD_ELECTION_TIMEOUT=2000\n");
    lab.give_ca_key("h1");
    lab.list_as_root("h1, h2, h3");
    lab.add_group("spare_etcd", &machines.split(' ').skip(3).collect::<Vec<_>>().join(", "));
    set_variables(&lab, "");
    lab.put_numbered("h1", 1..=3);
    lab
}

fn set_variables(lab: &Lab, more: &str) {
    let usual = format!("etcd_autopilot_grace: {GRACE_SECONDS}s\netcd_autopilot_notify_command: cat >>notified\n");
    lab.write("group_vars/all/autopilot.new", &(usual + more));
    lab.sh("mv group_vars/all/autopilot.new group_vars/all/autopilot.yml").exits(0);
}

fn start<'a>(lab: &'a Lab, name: &'a str, arguments: &str) -> Daemon<'a> {
    let autopilot = lab.start_daemon(name, "", &format!("autopilot {arguments}"));
    autopilot.await_saying("Watching.");
    autopilot
}

/// Returns what the notify command has been given, of one kind of decision.
fn notified(lab: &Lab, decision: &str) -> Vec<Value> {
    let events = lab.read("notified").lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    events.into_iter().filter(|event| event["decision"] == decision).collect()
}

/// Lets autopilot look for a whole grace period and more, so that whatever it was going to do has begun.
fn let_time_pass() {
    std::thread::sleep(std::time::Duration::from_secs(2 * GRACE_SECONDS));
}

/// Stands for a day that has passed.
fn forget_tries(lab: &Lab, hosts: &str) {
    lab.on_each(hosts, "rm -f /var/lib/scaleup/autopilot-default.json");
}

#[track_caller]
fn assert_sound(lab: &Lab, hosts: &str) {
    hosts.split(' ').for_each(|host| drop(lab.etcdctl(host, "get key-0002").exits(0).says(&numbered_value(2))));
}

/// Starts a Patroni that uses the members with the lab's client certificate.
fn start_patroni(lab: &Lab, host: &str, members: &str) {
    let [cacert, cert, key] = ["/etc/patroni/ca.crt", "/etc/patroni/app.crt", "/etc/patroni/app.key"];
    lab.give_credentials(host, [cacert, cert, key]);
    let hosts = members.split(' ').map(|member| format!("{}:2379", ip(member))).collect::<Vec<_>>().join(",");
    let store =
        format!("etcd3:\n  hosts: {hosts}\n  protocol: https\n  cacert: {cacert}\n  cert: {cert}\n  key: {key}\n");
    lab.start_patroni(host, Patroni::Current, &store);
}

fn empty(lab: &Lab, host: &str) {
    lab.stop_etcd(host);
    lab.on(host, &format!("rm -r {MEMBER}"));
}
