//! Tests transfers of large databases over slow, noisy or broken links.

use crate::support::*;

/// With this many entries the leader drops the start of its log, so it has to send a new member the database.
const COMPACTING_ENTRIES: usize = 5_500;

fn load(lab: &Lab, megabytes: usize) {
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    lab.sh(&format!(
        "head -c 1000000 /dev/urandom >value; for n in $(seq {megabytes}); do {etcdctl} put big/$n <value; done"
    ))
    .exits(0);
}

fn lab_with_a_compacted_log(megabytes: usize) -> Lab {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "ETCD_SNAPSHOT_COUNT=100\n");
    load(&lab, megabytes);
    let curl = "curl -sf --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key -d '{\"key\":\"eA==\"}'";
    lab.sh(&format!("{curl} '{}/v3/kv/put?[1-{COMPACTING_ENTRIES}]' >/dev/null", Lab::endpoint("h1"))).exits(0);
    lab.inventory("h1", "h2");
    lab
}

fn slow_down(lab: &Lab, host: &str, megabits: usize) {
    lab.sh(&format!("tc qdisc add dev {host} root tbf rate {megabits}mbit burst 64k latency 100ms")).exits(0);
}

/// The transfer takes longer than scaleup would wait for a member that makes no progress.
fn a_learner_on_a_slow_link_is_waited_for(megabytes: usize, megabits: usize) {
    let lab = lab_with_a_compacted_log(megabytes);
    let writer = lab.keep_writing_to("h1");
    slow_down(&lab, "h2", megabits);

    let events = lab.scaleup("--yes --output json").exits(0).json_lines();
    let received = events.iter().filter(|event| event["event"] == "transfer").map(|event| event["bytes"].as_u64());
    let received: Vec<u64> = received.flatten().collect();
    assert!(received.len() > 10 && received.is_sorted(), "{received:?}");
    lab.assert_voters("h1 h2");
    writer.stop().assert_kept_on("h1 h2").assert_none_failed();
}

#[test]
fn a_learner_is_waited_for_as_long_as_the_database_keeps_arriving() {
    a_learner_on_a_slow_link_is_waited_for(20, 2);
}

#[test]
#[ignore = "make soak"]
fn a_learner_gets_500_mb_at_20_mbit() {
    a_learner_on_a_slow_link_is_waited_for(500, 20);
}

#[test]
fn a_learner_that_is_sent_the_database_over_and_over_is_removed() {
    let lab = lab_with_a_compacted_log(20);
    let writer = lab.keep_writing_to("h1");
    slow_down(&lab, "h2", 10);
    let break_off = "while kill -0 $pid 2>/dev/null; do
                       $LAB_INSIDE on h2 sh -c 'find /var/lib/etcd/member/snap -name \"tmp*\" -size +4M | grep -q . &&
                         nft add rule inet wall in tcp dport 2380 meta length \">\" 1000 reject with tcp reset && sleep 0.3; nft flush chain inet wall in' || true
                       sleep 0.3
                     done";

    let fault = format!("{}; {break_off}", drop_packets("h2", "tcp dport 1"));
    lab.run_with_fault(Moment::Text(r#""task":"Wait for it to catch up""#), &fault, "")
        .exits(1)
        .says("3 times, and")
        .says(r#""attempt":3"#);
    lab.assert_voters("h1");
    writer.stop().assert_kept_on("h1").assert_none_failed();
}

#[test]
fn a_learner_that_is_cut_off_from_the_cluster_is_given_up() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    let writer = lab.keep_writing_to("h1");
    let partition =
        format!("{}; {}", drop_packets("h2", "ip saddr 10.77.0.11"), drop_packets("h1", "ip saddr 10.77.0.12"));
    lab.insert_task("join.yml", "Start etcd", &lab.operator_task(&partition));

    lab.scaleup("--yes --playbooks playbooks").exits(1).says("1 voter, 1 healthy");
    lab.assert_voters("h1");

    lab.on_each("h1 h2", "nft flush ruleset");
    lab.scaleup("--yes").exits(0);
    writer.stop().assert_kept_on("h1 h2").assert_none_failed();
}

/// The snapshot comes from etcd on a second channel of the same SSH connection, so a stall on either channel would stop
/// both.
fn a_snapshot_reaches_a_command_that_floods_stderr(megabytes: usize) {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    load(&lab, megabytes);
    lab.inventory("h1, h2", "");
    lab.add_group("old_etcd", "h2");
    lab.make_leader("h1");
    lab.insert_task("remove.yml", "Remove the member", "- snapshot:");
    let wrapper = format!(
        "case $SSH_ORIGINAL_COMMAND in *checksum*) touch ~/flooded; head -c {}M /dev/zero >&2 & ;; esac\n\
         (eval \"$SSH_ORIGINAL_COMMAND\"); status=$?; wait; exit $status\n",
        megabytes.max(40)
    );
    lab.put("h1", "/etc/noisy.sh", &wrapper);
    lab.on("h1", "echo 'ForceCommand sh /etc/noisy.sh' >/etc/ssh/sshd_config.d/noisy.conf; systemctl restart ssh");

    // The connection is also dropped once during the transfer.
    let arriving = "until $LAB_INSIDE on h1 sh -c 'find /var/backups -name \"*.part*\" -size +1M | grep -q .'; do kill -0 $pid; done";
    lab.run_with_fault(
        Moment::Text(r#""task":"snapshot""#),
        &format!("{arriving}; {}", drop_ssh("h1")),
        "--playbooks playbooks",
    )
    .exits(0);
    lab.on(
        "h1",
        &format!(
            "test -e /home/admin/flooded; cd /var/backups/scaleup/*/; test $(stat -c %s *.db) -gt {megabytes}000000
             /lab/bin/{ETCD}/etcdutl snapshot restore *.db --data-dir /tmp/restored"
        ),
    );
}

#[test]
fn a_snapshot_gets_through_noise_and_a_dropped_connection() {
    a_snapshot_reaches_a_command_that_floods_stderr(40);
}

#[test]
#[ignore = "make soak"]
fn a_snapshot_of_1_gb_gets_through_noise_and_a_dropped_connection() {
    a_snapshot_reaches_a_command_that_floods_stderr(1000);
}

#[test]
fn ctrl_c_leaves_no_part_of_a_snapshot() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "");
    load(&lab, 10);
    lab.inventory("h1", "");
    lab.on("h1", "tc qdisc add dev eth0 root tbf rate 2mbit burst 64k latency 100ms");

    let begun = "until find . -name '.scaleup-*' -size +10k | grep -q .; do kill -0 $pid; sleep 0.1; done";
    lab.run_with_fault(Moment::Seconds(0.0), &format!("{begun}; kill -INT $pid"), "snapshot etcd.db")
        .exits(3)
        .says("interrupted");
    assert_eq!(lab.sh("find . -name '.scaleup-*' -o -name etcd.db").stdout, "");
}
