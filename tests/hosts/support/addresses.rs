//! Gives the lab a second network, so that a cluster can start there and then move to the hosts' usual addresses.

use super::{Lab, ip};

/// Returns the host's address on the network that clusters move away from.
pub fn old_ip(host: &str) -> String {
    format!("10.78.0.1{}", &host[1..])
}

pub fn old_endpoint(host: &str) -> String {
    format!("https://{}:2379", old_ip(host))
}

impl Lab {
    /// Gives the hosts their old addresses, beside the usual ones.
    pub fn add_old_network(&self, hosts: &str) {
        self.sh("ip address replace 10.78.0.1/24 dev lab0").exits(0);
        for host in hosts.split(' ') {
            self.call(&["near", host, "ip", "address", "replace", &format!("{}/24", old_ip(host)), "dev", "eth0"])
                .exits(0);
        }
    }

    pub fn take_old_address_from(&self, hosts: &str) {
        for host in hosts.split(' ') {
            self.call(&["near", host, "ip", "address", "delete", &format!("{}/24", old_ip(host)), "dev", "eth0"])
                .exits(0);
        }
    }

    /// Boots the hosts, and starts a TLS cluster at their old addresses. The inventory states no address.
    pub fn on_old_network(hosts: &str, version: &str, more_settings: &str) -> Self {
        let lab = Self::boot(&hosts.split(' ').map(|host| format!("{host}:rpm")).collect::<Vec<_>>().join(" "));
        lab.add_old_network(hosts);
        lab.seed_cluster_at(hosts, super::Rpm, version, more_settings, old_ip);
        lab.list_as_root(&hosts.replace(' ', ", "));
        lab
    }

    /// Writes an inventory that gives each host its usual address as `ip`.
    pub fn list_with_addresses(&self, hosts: &str) {
        self.list_as_root(
            &hosts.split(' ').map(|host| format!("{host} ip={}", ip(host))).collect::<Vec<_>>().join(", "),
        );
    }

    /// Copies the files of a running etcd to another host, as a snapshot of a virtual machine's disk would.
    pub fn copy_etcd(&self, from: &str, to: &str) {
        let inside = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/inside.sh");
        let pack = "pkill -STOP -x etcd; tar -C / -cSf /root/copy.tar etc/etcd var/lib/etcd; pkill -CONT -x etcd";
        self.on(from, pack);
        self.sh(&format!("{inside} on {from} cat /root/copy.tar | {inside} on {to} tar -C / -xf -")).exits(0);
    }
}
