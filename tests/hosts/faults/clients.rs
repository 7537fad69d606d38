//! Injects faults while scaleup removes a member that is the only endpoint of two clients.
//!
//! scaleup must first point both clients at the other members. One of the clients has no certificate yet.

use super::scenarios::{REMOVE, Scenario};
use super::{run, sample};
use crate::support::*;

/// The client's reload command. The client's files are in /etc/etcd, because each trial restores that folder.
/// `app.loaded` is the config that the client runs with, and `app.in-time` is one that it loaded while h1 still served.
const RELOAD: &str = "cd /etc/etcd; cp app.conf app.loaded
if curl -fsS -m 5 --cacert ca.crt --cert peer.crt --key peer.key https://h1:2379/version; then cp app.conf app.in-time; fi";
const CHECK: &str = "cd /etc/etcd
for url in $(cat app.loaded); do curl -fsS -m 5 --cacert app-ca.crt --cert app.crt --key app.key $url/version && exit; done; exit 1";
const VARIABLES: &str = "{etcd_client_template: app.j2, etcd_client_config_file: /etc/etcd/app.conf,
  etcd_client_ca_file: /etc/etcd/app-ca.crt, etcd_client_cert_file: /etc/etcd/app.crt, etcd_client_key_file: /etc/etcd/app.key,
  etcd_client_reload_command: sh -e /root/reload, etcd_client_health_command: sh -e /root/check, etcd_client_health_timeout: 30}";

fn assert_listed_in(lab: &Lab, file: &str) {
    for (host, list) in [("h2", "h2 h3"), ("h3", "h3 h2")] {
        assert_eq!(lab.on(host, &format!("cat /etc/etcd/{file}")), Lab::endpoints(list).join(" "), "{file} on {host}");
    }
}

fn judge(lab: &Lab) {
    ["app.conf", "app.loaded"].into_iter().for_each(|file| assert_listed_in(lab, file));
    lab.on_each("h2 h3", "sh -e /root/check; test ! -e /var/lib/scaleup/repointing-template.json");
}

const CLIENTS: Scenario = Scenario {
    name: "clients",
    machines: "h1:rpm h2:rpm h3:rpm",
    version: ETCD,
    seed: |lab| {
        lab.seed_cluster("h1 h2 h3", Rpm, ETCD, "ETCD_HEARTBEAT_INTERVAL=100\nETCD_ELECTION_TIMEOUT=1000\n");
        lab.etcdctl("h1", "put seeded 'before the fault'").exits(0);
        for host in ["h2", "h3"] {
            let list = Lab::endpoint("h1");
            [
                ("/root/reload", RELOAD),
                ("/root/check", CHECK),
                ("/etc/etcd/app.conf", &list),
                ("/etc/etcd/app.loaded", &list),
            ]
            .into_iter()
            .for_each(|(path, content)| lab.put(host, path, content));
        }
        lab.give_credentials("h2", ["/etc/etcd/app-ca.crt", "/etc/etcd/app.crt", "/etc/etcd/app.key"]);
        lab.write("app.j2", "{{ endpoints | map(attribute='url') | join(' ') }}\n");
        lab.write("group_vars/etcd_clients.yml", VARIABLES);
        lab.inventory("h2, h3", "");
        lab.add_group("old_etcd", "h1");
        lab.add_group("etcd_clients", "h2, h3");
    },
    serving: "h1 h2 h3",
    written_to: "h2 h3",
    arguments: "",
    voters: "h2 h3",
    judge,
    ..REMOVE
};

/// This variant also checks that the clients moved before h1 stopped. It is only for trials that kill scaleup, because
/// other faults may take h1 down before the clients have moved.
const KILLED: Scenario = Scenario {
    judge: |lab| {
        judge(lab);
        assert_listed_in(lab, "app.in-time");
    },
    ..CLIENTS
};

#[test]
fn a_sample() {
    run(&CLIENTS, sample);
}

#[test]
#[ignore = "make soak"]
fn every_kill() {
    run(&KILLED, |trials, _| trials.kills);
}

#[test]
#[ignore = "make soak"]
fn other_faults() {
    run(&CLIENTS, |trials, _| trials.others);
}
