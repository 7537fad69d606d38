//! Defines the fault scenario in which one run changes two clusters on the same hosts.

use super::scenarios::{Scenario, TWO_HOSTS};
use crate::support::*;

/// h1 has both of kubespray's clusters, and they move to h2.
pub const REPLACE_WITH_EVENTS: Scenario = Scenario {
    name: "replace_with_events",
    machines: "h1 h2",
    seed: |lab| {
        lab.seed_with(&KUBESPRAY_HOST, "h1", ETCD);
        lab.seed_kubespray_events("h1");
        lab.etcdctl("h1", "put seeded 'before the fault'").exits(0);
        lab.inventory("h2 etcd_member_name=etcd2", "");
        lab.add_group("old_etcd", "h1");
        lab.add_group("all:vars", "etcd_events_cluster_enabled=true");
    },
    written_to: "h1 h2",
    arguments: "--assume-ready 10.77.0.1",
    voters: "h2=etcd2",
    judge: |lab| {
        lab.assert_events_voters("h2");
        assert!(!lab.runs_etcd("h1"));
    },
    ..TWO_HOSTS
};
