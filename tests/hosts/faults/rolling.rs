//! Defines the fault scenarios for rolls, such as an upgrade or a new CA, and for defragmentation.

use super::scenarios::{QUICK, Scenario, THREE_HOSTS, seed};
use crate::support::*;

const ALL: &str = "h1 h2 h3";

fn seed_three(lab: &Lab, kind: Kind, version: &str) {
    seed(lab, ALL, kind, version);
    lab.inventory("h[1:3]", "");
}

fn assert_on_each(lab: &Lab, script: &str) {
    lab.on_each(ALL, &format!("{script}; test ! -e /var/lib/scaleup/rolling.json"));
}

pub const SETTINGS: Scenario = Scenario {
    name: "settings",
    seed: |lab| seed_three(lab, Rpm, ETCD),
    arguments: "-e '{etcd_settings: {snapshot-count: 5000}}'",
    judge: |lab| assert_on_each(lab, "grep -qa SNAPSHOT_COUNT=5000 /proc/$(pgrep -x etcd)/environ"),
    ..THREE_HOSTS
};

/// Each trial reinstalls the old package first, because the state that a trial restores doesn't include packages.
pub const UPGRADE: Scenario = Scenario {
    name: "upgrade",
    version: V3_4,
    seed: |lab| seed_three(lab, Rpm, V3_4),
    arguments: "-e etcd_version=3.5.16",
    before_each: "[ \"$(rpm -q --qf %{version} etcd)\" = 3.4.23 ] || rpm -U --oldpackage /lab/rpm/etcd-3.4.23.rpm",
    judge: |lab| ALL.split(' ').for_each(|host| assert_eq!(lab.status(host)["version"], V3_5)),
    ..THREE_HOSTS
};

pub const UPGRADE_WITH_V2: Scenario = Scenario {
    name: "upgrade_with_v2",
    version: LAST_3_5,
    seed: |lab| {
        lab.seed_cluster(ALL, Rpm, LAST_3_5, &format!("{QUICK}ETCD_ENABLE_V2=true\nETCD_SNAPSHOT_COUNT=3000\n"));
        lab.etcdctl("h1", "put seeded 'before the fault'").exits(0);
        lab.ask_health("h1").exits(0);
        lab.inventory("h[1:3]", "");
    },
    arguments: "-e etcd_version=3.6.17",
    before_each: "[ \"$(rpm -q --qf %{version} etcd)\" = 3.5.36 ] || rpm -U --oldpackage /lab/rpm/etcd-3.5.36.rpm",
    judge: |lab| lab.assert_version(ALL, V3_6),
    ..THREE_HOSTS
};

pub const ROLLBACK: Scenario = Scenario {
    name: "rollback",
    version: V3_6,
    seed: |lab| seed_three(lab, Rpm, V3_6),
    arguments: "-e etcd_version=3.5.36",
    before_each: "[ \"$(rpm -q --qf %{version} etcd)\" = 3.6.17 ] || rpm -U /lab/rpm/etcd-3.6.17.rpm",
    judge: |lab| lab.assert_version(ALL, LAST_3_5),
    ..THREE_HOSTS
};

pub const RELOCATE: Scenario = Scenario {
    name: "relocate",
    seed: |lab| {
        seed_three(lab, Rpm, ETCD);
        lab.install(ALL, Podman, ETCD);
    },
    arguments: "-e etcd_runtime=podman -e etcd_image=registry.example.com/etcd",
    judge: |lab| assert_on_each(lab, "podman inspect etcd_container; if systemctl -q is-enabled etcd; then exit 1; fi"),
    ..THREE_HOSTS
};

pub const ROTATE_CA: Scenario = Scenario {
    name: "rotate_ca",
    seed: |lab| seed_three(lab, Rpm, ETCD),
    arguments: "rotate-certs --ca",
    judge: |lab| {
        assert!(ALL.split(' ').all(|host| lab.shown(host, 2380, "-issuer").contains("scaleup")));
        assert_on_each(lab, "test $(grep -c BEGIN /etc/etcd/ca.crt) = 2; test -s /etc/etcd/ca/next.key");
    },
    ..THREE_HOSTS
};

/// The operator supplies the CA, so that the writer already has a certificate when the first member gets TLS.
pub const ENCRYPT: Scenario = Scenario {
    name: "encrypt",
    arguments: "--assume-ready 10.77.0.1",
    seed: |lab| {
        lab.make_cluster_ca();
        lab.inventory("h[1:3]", "");
        lab.scaleup(&format!("--yes -e etcd_tls=false -e etcd_version={ETCD}")).exits(0);
        lab.etcdctl_near("h1", &format!("http://{}:2379", ip("h1")), "put seeded 'before the fault'").exits(0);
        lab.add_group("all:vars", "etcd_tls=true, etcd_ca_cert_file=pki/ca.crt, etcd_ca_key_file=pki/ca.key");
    },
    serving: "",
    judge: |lab| assert_on_each(lab, "if curl -fsm 2 http://$(uname -n):2379/version; then exit 1; fi"),
    ..THREE_HOSTS
};

pub const DEFRAG: Scenario = Scenario {
    name: "defrag",
    seed: |lab| {
        lab.seed_cluster(
            ALL,
            Rpm,
            ETCD,
            "ETCD_QUOTA_BACKEND_BYTES=8000000\nETCD_HEARTBEAT_INTERVAL=100\nETCD_ELECTION_TIMEOUT=1000\n",
        );
        lab.etcdctl("h1", "put seeded 'before the fault'").exits(0);
        lab.churn("h1", 15).says("space exceeded");
        lab.inventory("h[1:3]", "");
    },
    arguments: "defrag",
    judge: |lab| assert_eq!(lab.etcdctl("h1", "alarm list").exits(0).stdout, ""),
    ..THREE_HOSTS
};
