//! Defines the fault scenarios in which members move to new addresses. The writer knows only the new ones.

use super::scenarios::{QUICK, Scenario, THREE_HOSTS};
use crate::support::*;

const ALL: &str = "h1 h2 h3";

fn seed_on_old_network(lab: &Lab) {
    lab.add_old_network(ALL);
    lab.seed_cluster_at(ALL, Rpm, ETCD, QUICK, old_ip);
    lab.etcdctl_near("h1", &old_endpoint("h1"), "put seeded 'before the fault'").exits(0);
    lab.list_with_addresses(ALL);
}

pub const RENUMBER: Scenario = Scenario {
    name: "renumber",
    seed: seed_on_old_network,
    serving: "",
    judge: |lab| lab.on_each(ALL, "test ! -e /var/lib/scaleup/rolling.json"),
    ..THREE_HOSTS
};

pub const RENUMBER_AND_RECOVER: Scenario = Scenario {
    name: "renumber_and_recover",
    seed: |lab| {
        seed_on_old_network(lab);
        lab.take_old_address_from(ALL);
    },
    arguments: "recover",
    ..RENUMBER
};
