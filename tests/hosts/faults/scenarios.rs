//! Defines `Scenario`, which describes a fault scenario, and the scenarios that create, grow, shrink or recover a cluster.

use crate::support::*;

/// These are etcd's default timeouts. They are shorter than the lab's, which speeds up tests with many elections.
pub const QUICK: &str = "ETCD_HEARTBEAT_INTERVAL=100\nETCD_ELECTION_TIMEOUT=1000\n";

pub struct Scenario {
    pub name: &'static str,
    pub machines: &'static str,
    pub version: &'static str,
    pub seed: fn(&Lab),
    /// A host that is wiped before each trial, so that it doesn't even have the etcd package.
    pub blank: Option<&'static str>,
    /// A script that runs on each host before each trial, while etcd is stopped.
    pub before_each: &'static str,
    /// The hosts that must be serving clients before a trial starts.
    pub serving: &'static str,
    pub written_to: &'static str,
    pub is_on_localhost: bool,
    /// True if there is no cluster when a trial starts.
    pub is_new: bool,
    pub arguments: &'static str,
    pub voters: &'static str,
    /// Runs at the end of a trial, before the checks that all scenarios share. It makes the scenario's own checks, or
    /// fetches the certificates that etcdctl needs.
    pub judge: fn(&Lab),
}

impl Scenario {
    pub fn hosts(&self) -> impl Iterator<Item = &'static str> {
        self.machines.split(' ').map(|machine| &machine[..2])
    }

    pub fn endpoint(&self, host: &str) -> String {
        if self.is_on_localhost { PLAIN_LOCALHOST.into() } else { Lab::endpoint(host) }
    }
}

pub fn seed(lab: &Lab, hosts: &str, kind: Kind, version: &str) {
    lab.seed_cluster(hosts, kind, version, QUICK);
    lab.etcdctl("h1", "put seeded 'before the fault'").exits(0);
}

pub const TWO_HOSTS: Scenario = Scenario {
    name: "",
    machines: "h1:rpm h2:rpm",
    version: ETCD,
    seed: |_| {},
    blank: None,
    before_each: "true",
    serving: "h1",
    written_to: "h1",
    is_on_localhost: false,
    is_new: false,
    arguments: "",
    voters: "h1 h2",
    judge: |_| {},
};

pub const THREE_HOSTS: Scenario = Scenario {
    machines: "h1:rpm h2:rpm h3:rpm",
    serving: "h1 h2 h3",
    written_to: "h1 h2 h3",
    voters: "h1 h2 h3",
    ..TWO_HOSTS
};

/// Prepares two hosts with no cluster. The operator supplies the CA, so that the writer has a certificate from the
/// start.
fn seed_blank(lab: &Lab, wanted: &str) {
    lab.install("h1 h2", Rpm, ETCD);
    lab.make_cluster_ca();
    lab.inventory(wanted, "");
    lab.add_group("all:vars", "etcd_ca_cert_file=pki/ca.crt, etcd_ca_key_file=pki/ca.key");
}

pub const CREATE: Scenario = Scenario {
    name: "create",
    seed: |lab| seed_blank(lab, "h1, h2"),
    serving: "",
    written_to: "h1 h2",
    is_new: true,
    judge: |lab| lab.on_each("h1 h2", "grep -q STATE=existing /etc/etcd/etcd.conf; ! ls /var/lib/etcd/*.json"),
    ..TWO_HOSTS
};

pub const BOOTSTRAP: Scenario = Scenario {
    name: "bootstrap",
    seed: |lab| {
        seed_blank(lab, "h2");
        lab.add_group("bootstrap_etcd", "h1");
    },
    voters: "h2",
    judge: |lab| {
        assert!(!lab.runs_etcd("h1"));
        lab.on("h1", "! systemctl -q is-enabled etcd && test ! -e /var/lib/etcd/member");
    },
    ..CREATE
};

pub const CONVERT: Scenario = Scenario {
    name: "convert",
    seed: |lab| {
        lab.seed_out_of_the_box("h1", Rpm, ETCD);
        lab.on("h1", "systemctl enable etcd");
        lab.etcdctl_near("h1", PLAIN_LOCALHOST, "put seeded 'before the fault'").exits(0);
        lab.install("h2", Rpm, ETCD);
        lab.inventory("h1", "h2");
    },
    is_on_localhost: true,
    voters: "h1=default h2",
    judge: Lab::fetch_client_cert,
    ..TWO_HOSTS
};

pub const JOIN: Scenario = Scenario {
    name: "join",
    machines: "h1 h2 h3",
    seed: |lab| {
        seed(lab, "h1 h2", Deb, ETCD);
        lab.inventory("h1, h2", "h3");
    },
    blank: Some("h3"),
    serving: "h1 h2",
    ..THREE_HOSTS
};

pub const JOIN_WITHOUT_LEARNERS: Scenario = Scenario {
    name: "join_without_learners",
    version: V3_2,
    seed: |lab| {
        seed(lab, "h1", Rpm, V3_2);
        lab.install("h2", Rpm, V3_2);
        lab.inventory("h1", "h2");
    },
    written_to: "h1 h2",
    ..TWO_HOSTS
};

pub const REPLACE: Scenario = Scenario {
    name: "replace",
    version: V3_4,
    seed: |lab| {
        seed(lab, "h1 h2 h3", Rpm, V3_4);
        lab.inventory("h[1:3]", "");
    },
    arguments: "--replace h1",
    judge: |lab| {
        let copies = lab.on("h1", "find /var/backups/scaleup /var/lib/etcd -name db | grep -cE 'retired|aside'");
        assert_ne!(copies, "0", "the old data is kept");
    },
    ..THREE_HOSTS
};

pub const REMOVE: Scenario = Scenario {
    name: "remove",
    machines: "h1 h2 h3",
    seed: |lab| {
        seed(lab, "h1 h2 h3", Podman, ETCD);
        lab.inventory("h1, h2", "");
        lab.add_group("old_etcd", "h3");
    },
    voters: "h1 h2",
    judge: |lab| {
        assert!(!lab.runs_etcd("h3"));
        lab.on("h3", "! systemctl -q is-enabled etcd_container && test ! -e /var/lib/etcd/member");
        lab.on("h3", "find /var/backups/scaleup /var/lib/etcd -name db | grep -qE 'retired|aside'");
        lab.on("h1", "test -s /etc/etcd/ca/ca.key");
    },
    ..THREE_HOSTS
};

pub const NEW_CA: Scenario = Scenario {
    name: "new_ca",
    seed: |lab| {
        seed(lab, "h1 h2", Rpm, ETCD);
        lab.on("h2", "rm /etc/etcd/ca/*");
        lab.install("h3", Rpm, ETCD);
        lab.inventory("h1, h2", "h3");
    },
    serving: "h1 h2",
    written_to: "h1 h2",
    arguments: "--new-ca",
    judge: |lab| drop(lab.sh("cp etcd-ca-bundle.crt pki/ca.crt").exits(0)),
    ..THREE_HOSTS
};

pub const RECOVER: Scenario = Scenario {
    name: "recover",
    seed: |lab| {
        seed(lab, "h1 h2", Rpm, ETCD);
        lose_data(lab, "h1");
    },
    serving: "",
    written_to: "h1 h2",
    arguments: "recover",
    ..TWO_HOSTS
};

/// No member serves until the restore, so every acknowledged write comes after it and must be kept.
pub const RESTORE: Scenario = Scenario {
    name: "restore",
    seed: |lab| {
        seed(lab, "h1 h2", Rpm, ETCD);
        lab.etcdctl("h1", "snapshot save etcd.db").exits(0);
        lose_data(lab, "h1 h2");
    },
    arguments: "recover --from-snapshot etcd.db",
    ..RECOVER
};

fn lose_data(lab: &Lab, hosts: &str) {
    lab.stop_etcd(hosts);
    lab.on_each(hosts, "systemctl disable etcd; rm -r /var/lib/etcd/member");
    lab.inventory("h1, h2", "");
}
