//! Tests the remedies for a sole member, which has no other member to be rebuilt from.

use super::{assert_healthy_with_data, cluster};
use crate::support::*;

#[test]
fn it_is_rebuilt_from_its_own_snapshot_or_once_another_host_is_listed() {
    let lab = cluster("h1 h2", "h1");

    lab.assert_refused("h1", "--replace h1")
        .says("List another host first")
        .says("`scaleup snapshot FILE`, and then `scaleup recover --from-snapshot FILE`");
    lab.assert_refused("h1", "recover").says("To go back to a snapshot, add --from-snapshot FILE");
    lab.scaleup("snapshot FILE").exits(0);
    lab.etcdctl("h1", "del kept").exits(0);
    lab.scaleup("recover --yes --from-snapshot FILE").exits(0);
    assert_healthy_with_data(&lab, "h1");

    let former = lab.member_id("h1");
    lab.list_as_root("h1, h2");
    lab.scaleup("--yes --replace h1").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");
    assert_ne!(lab.member_id("h1"), former);
}

#[test]
fn its_log_replaces_its_database_and_with_neither_it_starts_empty_when_told_to() {
    let lab = cluster("h1", "h1");
    lab.stop_etcd("h1");
    lab.on("h1", &format!("rm {MEMBER}/snap/db"));
    lab.scaleup("recover --yes --replace h1").exits(3).says("Take that host out of --replace");
    lab.scaleup("recover --yes").exits(0);
    assert_healthy_with_data(&lab, "h1");

    lab.stop_etcd("h1");
    lab.on("h1", &format!("rm -r {MEMBER}"));

    lab.scaleup("--yes").exits(3).says("To start empty, add --replace h1");
    lab.scaleup("--yes --replace h1").exits(0);

    lab.sh("rm -r pki").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1");
    assert_eq!(lab.etcdctl("h1", "get '' --prefix").exits(0).stdout, "");
    lab.etcdctl("h1", "put written again").exits(0);
}
