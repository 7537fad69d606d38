//! Tests removing members that are gone permanently, or no longer wanted.

use crate::support::*;

/// This script makes a host drop every packet, and record the source port of each attempt to reach it over SSH.
const DROP_ALL_PACKETS: &str =
    "nft 'add table inet dead; add set inet dead callers { type inet_service; flags dynamic; }
    add chain inet dead in { type filter hook input priority 0; policy drop; }
    add chain inet dead out { type filter hook output priority 0; policy drop; }
    add rule inet dead in tcp dport 22 tcp flags syn add @callers { tcp sport }'";

fn a_dead_first_host_is_replaced_and_cleaned_up_when_it_returns(
    hosts: &str,
    kind: Kind,
    version: &str,
    settings: &str,
) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1 h2 h3", kind, version, settings);
    lab.install("h4", kind, version);
    lab.make_leader("h2");
    lab.on("h1", DROP_ALL_PACKETS);
    let (writer, before) = (lab.keep_writing_to("h2 h3"), lab.processes("h2 h3"));
    lab.inventory("h[1:3]", "h4");

    lab.assert_refused("h2 h3", "--prune").says("h1: unreachable").says("Bring the host up").says("[old_etcd]");
    lab.scaleup("status").exits(3).says("Bring the host up").says("h3: of the reachable hosts, only this one has");
    lab.add_group("old_etcd", "h1");
    lab.on("h1", "nft flush set inet dead callers");
    let ran = lab.scaleup("--yes").exits(0).says("voters 3 → 2").says("voters 2 → 3").says("h1: not cleaned up");
    assert!(ran.stderr.find("✓ remove  h1").unwrap() < ran.stderr.find("✓ join    h4").unwrap());
    let callers: serde_json::Value = serde_json::from_str(&lab.on("h1", "nft -j list set inet dead callers")).unwrap();
    assert_eq!(callers["nftables"][1]["set"]["elem"].as_array().unwrap().len(), 1, "one connection attempt a run");
    lab.assert_voters("h2 h3 h4");

    lab.cut_power("h1");
    lab.scaleup("status").exits(0).says("take it out of [old_etcd]").says("h3: only this host has the key");
    lab.call(&["near", "h1", "nft", "flush", "ruleset"]).exits(0);
    lab.power_on("h1");
    lab.scaleup("--yes").exits(0).says("- retire  h1");
    lab.assert_retired("h1", kind);
    lab.scaleup("--dry-run --exit-code").exits(0);
    writer.stop().assert_kept_on("h2 h3 h4").assert_none_failed();
    assert_eq!(lab.processes("h2 h3"), before);
}

#[test]
fn a_dead_container_is_replaced_on_current_etcd_without_etcds_own_check() {
    let settings = "ETCD_STRICT_RECONFIG_CHECK=false\n";
    a_dead_first_host_is_replaced_and_cleaned_up_when_it_returns("h1 h2 h3 h4", Podman, ETCD, settings);
}

#[test]
fn a_dead_package_is_replaced_on_3_2() {
    needs_etcd!(V3_2);
    a_dead_first_host_is_replaced_and_cleaned_up_when_it_returns("h1:rpm h2:rpm h3:rpm h4:rpm", Rpm, V3_2, "");
}

#[test]
fn removing_a_member_that_the_leader_is_stuck_writing_to_costs_no_election() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, V3_4, "ETCD_HEARTBEAT_INTERVAL=200\nETCD_ELECTION_TIMEOUT=1500\n");
    lab.make_leader("h2");
    let term = lab.term("h2");
    lab.on("h1", DROP_ALL_PACKETS);
    lab.inventory("h2, h3", "");
    let clog = format!("head -c 1000000 /dev/zero | {} put large", Lab::etcdctl_line(&Lab::endpoint("h2")));
    lab.insert_task("remove.yml", "Remove the member", &lab.operator_task(&clog));

    lab.scaleup("--yes --prune --playbooks playbooks").exits(0);

    lab.assert_voters("h2 h3");
    assert_eq!(lab.term("h2"), term);
}

#[test]
fn a_healthy_member_in_no_group_is_pruned_only_on_request_and_after_its_replacement_joins() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.make_leader("h1");
    let writer = lab.keep_writing_to("h2 h3");
    lab.inventory("h2, h3", "h4");

    lab.assert_refused("h1 h2 h3", "").says("--prune");
    lab.scaleup("--yes --prune").exits(0).says("voters 3 → 4").says("voters 4 → 3").says("member h1: not cleaned up");

    lab.assert_voters("h2 h3 h4");
    writer.stop().assert_kept_on("h2 h3 h4");
}

fn it_shrinks_to_one_though_the_leader_with_the_only_ca_key_leaves(hosts: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1 h2 h3", kind, version, "");
    lab.make_leader("h3");
    let (writer, before, term) = (lab.keep_writing_to("h1"), lab.processes("h1"), lab.term("h1"));
    let handovers =
        || lab.on("h1", &format!("journalctl -q -u {} | grep -c 'received MsgTimeoutNow' || true", kind.unit()));
    let handovers_before: u64 = handovers().parse().unwrap();
    lab.inventory("h[1:3]", "");
    lab.scaleup("status").exits(0).says("h3: only this host has the key");
    lab.add_group("old_etcd", "h2, h3");

    let disks = lab.disks("h1 h2 h3");
    lab.scaleup("--dry-run --diff -v").exits(0).says("gets the CA's key from h3").says("create /etc/etcd/ca/ca.key");
    assert_eq!(lab.disks("h1 h2 h3"), disks);
    let ran = lab.scaleup("--yes").exits(0).says("1 voter, tolerates 0 failures");

    if version == V3_2 {
        ran.says("writes pause for an election");
    } else {
        assert_eq!(
            (lab.term("h1"), handovers().parse().unwrap()),
            (term + 1, handovers_before + 1),
            "the only new term is a handover"
        );
    }
    lab.assert_voters("h1");
    ["h2", "h3"].iter().for_each(|host| lab.assert_retired(host, kind));
    assert_eq!(lab.on("h1", "cat /etc/etcd/ca/ca.key"), lab.read("pki/ca.key").trim());
    assert_eq!(lab.on("h1", "stat -c '%U %a' /etc/etcd/ca/ca.key"), "root 600");
    writer.stop().assert_kept_on("h1");
    assert_eq!(lab.processes("h1"), before);
}

#[test]
fn packages_on_current_etcd_shrink_to_one() {
    it_shrinks_to_one_though_the_leader_with_the_only_ca_key_leaves("h1 h2 h3", Deb, ETCD);
}

#[test]
fn packages_on_3_3_shrink_to_one() {
    needs_etcd!(V3_3);
    it_shrinks_to_one_though_the_leader_with_the_only_ca_key_leaves("h1:rpm h2:rpm h3:rpm", Rpm, V3_3);
}

#[test]
fn containers_on_3_2_shrink_to_one() {
    needs_etcd!(V3_2);
    it_shrinks_to_one_though_the_leader_with_the_only_ca_key_leaves("h1 h2 h3", Podman, V3_2);
}

/// If no write followed the removal, the survivor would know only in memory that the removal was committed.
#[test]
fn the_survivor_of_two_can_lose_power_the_moment_that_its_leader_is_removed() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, V3_4, "");
    lab.make_leader("h2");
    lab.inventory("h1", "");
    lab.add_group("old_etcd", "h2");

    lab.insert_task(
        "retire.yml",
        "Stop and disable etcd",
        &lab.operator_task("$LAB_INSIDE cut h1; $LAB_INSIDE cut h2"),
    );
    lab.scaleup("--yes --playbooks playbooks").exits(1);
    lab.power_on("h1");
    lab.await_serving("h1", &Lab::endpoint("h1"));
    lab.assert_voters("h1");
}

#[test]
fn a_localhost_member_moves_to_another_host() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost("h1", Deb, ETCD, "");
    lab.etcdctl_near("h1", "https://localhost:2379", "put precious yes").exits(0);
    lab.inventory("h2", "");
    lab.add_group("old_etcd", "h1");

    lab.scaleup("--yes").exits(0).says("~ convert").says("gets the CA's key from h1");

    lab.assert_voters("h2");
    lab.etcdctl("h2", "get precious").says("yes");
    lab.assert_retired("h1", Deb);
    lab.scaleup("client-cert another --dest-dir out").exits(0);
}

#[test]
fn an_old_host_that_runs_another_etcd_now_is_left_alone() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.seed_out_of_the_box("h2", Deb, ETCD);
    lab.etcdctl_near("h2", PLAIN_LOCALHOST, "put precious yes").exits(0);
    lab.inventory("h1", "");
    lab.add_group("old_etcd", "h2");

    lab.scaleup("--yes").exits(0).says("h2: left alone");
    lab.etcdctl_near("h2", PLAIN_LOCALHOST, "get precious").says("yes");
}
