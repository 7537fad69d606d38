//! Defines the fault scenarios for members that run as a binary (as with kubespray) or a static pod (as with kubeadm).

use super::scenarios::{Scenario, TWO_HOSTS};
use crate::support::*;

const BOTH: &str = "h1 h2";

fn seed_binaries(lab: &Lab, version: &str) {
    lab.seed_with(&KUBESPRAY_HOST, BOTH, version);
    lab.etcdctl("h1", "put seeded 'before the fault'").exits(0);
    lab.inventory("h1, h2", "");
}

fn seed_pods(lab: &Lab, version: &str) {
    lab.start_kubelet(BOTH, &format!("{MANIFESTS} {version},{LAST_3_5}"));
    lab.seed_kubeadm("h1", &ip("h1"), version);
    lab.inventory("h1, h2", "");
    lab.scaleup("--yes").exits(0);
    // This write also makes both members record on disk that h2's promotion was committed.
    lab.etcdctl("h1", "put seeded 'before the fault'").exits(0);
}

const BINARIES: Scenario =
    Scenario { machines: BOTH, serving: BOTH, written_to: BOTH, voters: "h1=etcd1 h2=etcd2", ..TWO_HOSTS };

pub const BINARY_REPLACE: Scenario =
    Scenario { name: "binary_replace", seed: |lab| seed_binaries(lab, ETCD), arguments: "--replace h1", ..BINARIES };

pub const BINARY_RECOVER: Scenario = Scenario {
    name: "binary_recover",
    seed: |lab| {
        seed_binaries(lab, ETCD);
        lab.stop_etcd("h1");
        lab.on("h1", &format!("systemctl disable etcd; rm -r {MEMBER}"));
    },
    serving: "",
    arguments: "recover",
    ..BINARIES
};

pub const BINARY_ROLLBACK: Scenario = Scenario {
    name: "binary_rollback",
    version: V3_6,
    seed: |lab| {
        seed_binaries(lab, V3_6);
        lab.write_archive(LAST_3_5);
    },
    arguments: "-e etcd_version=3.5.36 -e etcd_archive=etcd-v3.5.36.tar",
    judge: |lab| lab.assert_version(BOTH, LAST_3_5),
    ..BINARIES
};

const PODS: Scenario = Scenario { voters: BOTH, ..BINARIES };

pub const POD_REPLACE: Scenario =
    Scenario { name: "pod_replace", seed: |lab| seed_pods(lab, ETCD), arguments: "--replace h1", ..PODS };

pub const POD_RECOVER: Scenario = Scenario {
    name: "pod_recover",
    seed: |lab| {
        seed_pods(lab, ETCD);
        // Damage h2's log instead of deleting its data. With no data at all, a pod that the kubelet restarts could get
        // the log from h1, and bring quorum back.
        let garble = format!("echo garbled | dd of=$(echo {MEMBER}/wal/*.wal) bs=1 seek=24 conv=notrunc");
        lab.on("h2", &format!("systemctl stop kubelet; pkill -KILL -x etcd; {garble}"));
    },
    serving: "",
    arguments: "recover --replace h2",
    ..PODS
};

pub const POD_ROLLBACK: Scenario = Scenario {
    name: "pod_rollback",
    version: V3_6,
    seed: |lab| seed_pods(lab, V3_6),
    arguments: "-e etcd_version=3.5.36",
    judge: |lab| lab.assert_version(BOTH, LAST_3_5),
    ..PODS
};
