//! Tests that unsuitable hosts are refused before any membership change.

use crate::support::*;

#[test]
fn every_bad_new_member_is_reported_at_once() {
    let lab = Lab::boot("h1 h2 h3 h4 h5");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.on("h2", "mkdir /var/lib/etcd; mount -t tmpfs -o size=20m small /var/lib/etcd");
    let slow = "#!/bin/sh\nLD_PRELOAD=$(ls /usr/lib/*/faketime/libfaketime.so.1) FAKETIME=-15m exec /bin/date \"$@\"";
    lab.put("h3", "/usr/local/bin/date", slow);
    lab.on("h3", "chmod +x /usr/local/bin/date");
    lab.install("h4", Deb, V3_4);
    lab.on("h5", "rm /usr/bin/podman");
    lab.inventory("h1", "h2, h3 ansible_user=root ansible_become=false, h4, h5 etcd_runtime=podman, h6");
    let disks = lab.disks("h1 h2 h3 h4 h5");

    lab.assert_refused("h1", "")
        .says("h2: too little disk space for /var/lib/etcd: 20.00 MiB free")
        .says("h3: its clock is 89")
        .says("s behind h1's")
        .says(&format!("h4: etcd 3.4.23 can't join members that run {ETCD}"))
        .says("h5: podman is not installed")
        .says("h6: unreachable over SSH at h6 port 22");
    assert_eq!(lab.disks("h1 h2 h3 h4 h5"), disks);
}

#[test]
fn a_version_that_cannot_join_is_found_out_however_it_is_labelled() {
    needs_etcd!(V3_3);
    let lab = Lab::boot("h1:rpm h2 h3:rpm h4");
    lab.seed_cluster("h1", Rpm, V3_3, "");
    lab.on("h2", &format!("podman import -q /lab/images/{ETCD}.tar {}", image(V3_3)));
    lab.install("h3", Rpm, ETCD);

    lab.inventory("h1", &format!("h2 etcd_runtime=podman etcd_image={}", image(V3_3)));
    lab.assert_refused("h1", "").says(&format!("etcd {ETCD} can't join members that run 3.3.15"));
    assert!(!lab.runs_etcd("h2"));
    lab.inventory("h1", "h3");
    lab.assert_refused("h1", "").says(&format!("h3: etcd {ETCD} can't join"));
    lab.inventory("h1", "h4");
    lab.assert_refused("h1", "").says("apt-get can't install etcd 3.3.15").says("available versions: 3.4.23");
    lab.assert_refused("h1", "-e etcd_runtime=podman -e etcd_image=localhost:1/etcd")
        .says("podman can't fetch localhost:1/etcd:v3.3.15");
}

#[test]
fn a_new_member_that_would_not_start_is_found_out_on_trial() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");

    lab.assert_refused("h1", "-e '{etcd_settings: {log-outputs: /nowhere/etcd.log}}'")
        .says("h2: Start etcd on trial: etcd exited")
        .says("/nowhere/etcd.log");
    lab.on("h2", "systemd-run systemd-socket-activate --accept --listen 2380 /bin/true");
    lab.assert_refused("h1", "").says("another program already listens on port 2380");
    lab.on("h2", "rm /run/systemd/private /run/dbus/system_bus_socket");
    lab.assert_refused("h1", "").says("h2: systemd does not answer");
}

fn an_alarm_blocks(version: &str) {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, version, "ETCD_QUOTA_BACKEND_BYTES=200000\n");
    lab.sh(&format!("head -c 300000 /dev/zero | base64 | {} put big", Lab::etcdctl_line(&Lab::endpoint("h1"))))
        .says("space exceeded");
    lab.inventory("h1", "h2");

    lab.assert_refused("h1", "").says("the NOSPACE alarm is active");
    lab.scaleup("status").exits(3).says("Alarms: NOSPACE");
}

#[test]
fn an_alarm_blocks_on_current_etcd() {
    an_alarm_blocks(ETCD);
}

#[test]
fn an_alarm_blocks_on_3_2() {
    needs_etcd!(V3_2);
    an_alarm_blocks(V3_2);
}

#[test]
fn a_cluster_that_is_not_whole_is_not_grown() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");

    lab.inventory("h1, h3", "h4");
    lab.assert_refused("h1 h2 h3", "").says("member h2 at https://10.77.0.12:2380 is not on any of the wanted hosts");
    lab.scaleup("status").exits(0).says("member h2: is not on any host");

    lab.inventory("h[1:3]", "h4");
    eventually("etcd accepts a learner", || {
        lab.etcdctl("h1", "member add h9 --learner --peer-urls https://10.77.0.19:2380").succeeded()
    });
    lab.assert_refused("h1 h2 h3", "").says("at https://10.77.0.19:2380 was added but has not finished joining");
    let id = lab.etcdctl("h1", "member list | grep unstarted | cut -d, -f1").stdout;
    lab.etcdctl("h1", &format!("member remove {id}")).exits(0);

    lab.cut_power("h2");
    lab.await_serving("h1", &Lab::endpoint("h1"));
    lab.assert_refused("h1 h3", "").says("h2: unreachable");
    lab.scaleup("status").exits(3).says("3 voters · tolerates 0 failures").says("unknown");

    lab.cut_power("h3");
    lab.scaleup("--yes").exits(3).says("h3: unreachable").says("`scaleup recover`");
    lab.scaleup("status").exits(3).says("NO QUORUM");
    assert!(!lab.try_on("h4", "ls /usr/bin/etcd").succeeded());
}

/// Someone else adds a member after this run has made its plan, and before it adds its own.
#[test]
fn a_member_added_meanwhile_by_someone_else_stops_the_run_and_is_left_alone() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    let rival = format!(
        "{} member add h2 --learner --peer-urls https://10.77.0.12:2380",
        Lab::etcdctl_line(&Lab::endpoint("h1"))
    );
    lab.insert_task("join.yml", "Add the member", &lab.operator_task(&rival));

    lab.scaleup("--yes --playbooks playbooks").exits(3).says("someone else has added a member");
    assert_eq!(lab.members("h1"), ["h1 https://10.77.0.11:2380", "unstarted https://10.77.0.12:2380 learner"]);
}

/// h1 began with the package's default config, so every default etcd here has the same cluster ID and member ID as h1.
#[test]
fn data_that_was_ever_written_to_is_never_taken_or_moved() {
    let lab = Lab::boot("h1 h2 h3 h4 h5");
    lab.install("h1 h3 h4 h5", Deb, V3_4);
    lab.inventory("h1", "h2");
    lab.scaleup("--yes").exits(0);
    lab.fetch_client_cert();

    lab.etcdctl_near("h3", PLAIN_LOCALHOST, "put precious yes").exits(0);
    lab.etcdctl_near("h4", PLAIN_LOCALHOST, "put gone soon").exits(0);
    lab.etcdctl_near("h4", PLAIN_LOCALHOST, "del gone").exits(0);
    lab.on("h4", "systemctl stop etcd");
    lab.on("h5", &format!("echo ETCD_ENABLE_V2=true >/etc/default/etcd; systemctl restart etcd; ETCDCTL_API=2 /lab/bin/{V3_4}/etcdctl set /v2 only"));
    let ids = |ran: CommandOutput| ["cluster_id", "member_id"].map(|id| ran.json_lines()[0]["header"][id].clone());
    assert_eq!(ids(lab.etcdctl_near("h3", PLAIN_LOCALHOST, "get x -w json")), ids(lab.etcdctl("h1", "get x -w json")));

    for (established, new) in [("h[1:2]", "h[3:5]"), ("h[1:5]", "")] {
        lab.inventory(established, new);
        let refusal = lab.assert_refused("h1 h2 h3 h5", "");
        ["h3", "h4", "h5"].iter().fold(refusal, |refusal, host| {
            refusal.says(&format!("{host}: /var/lib/etcd/default holds etcd data that belongs to no member"))
        });
    }
    lab.etcdctl_near("h3", PLAIN_LOCALHOST, "get precious").says("yes");
}

#[test]
fn a_database_that_holds_a_key_is_other_data_whatever_its_log_says() {
    let lab = Lab::boot("h1 h2 h3");
    lab.install("h1 h2 h3", Deb, ETCD);
    lab.etcdctl_near("h2", PLAIN_LOCALHOST, "put precious yes").exits(0);
    lab.on("h2", "systemctl stop etcd; rm -r /var/lib/etcd/default/member/wal");
    lab.sh("db=/var/lib/etcd/default/member/snap/db; ssh h2 cat $db | ssh h3 \"systemctl stop etcd; cat >$db\"")
        .exits(0);
    lab.inventory("h1", "h2, h3");

    lab.scaleup("--yes").exits(3).says("h2: /var/lib/etcd/default holds").says("h3: /var/lib/etcd/default holds");
}

#[test]
fn an_unused_instance_that_is_written_to_after_the_plan_is_left_running() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.seed_out_of_the_box("h2", Deb, ETCD);
    lab.inventory("h1", "h2");
    lab.insert_task(
        "prepare.yml",
        "Clear away any auto-started etcd",
        &format!("- command: /lab/bin/{ETCD}/etcdctl put late write"),
    );

    lab.assert_refused("h1 h2", "--playbooks playbooks").says("holds etcd data");
    lab.etcdctl_near("h2", PLAIN_LOCALHOST, "get late").says("write");
}

#[test]
fn an_empty_instance_is_not_taken_for_the_cluster_while_the_real_one_is_down() {
    let lab = Lab::boot("h1 h2 h3");
    lab.install("h1 h2", Deb, ETCD);
    lab.write("hosts", "h1\nh2\nh3\n");
    lab.scaleup("--dry-run").exits(0).says("+ create  h1").says("+ create  h2");

    lab.etcdctl_near("h1", PLAIN_LOCALHOST, "put precious yes").exits(0);
    lab.on("h1", "systemctl stop etcd");
    lab.scaleup("--dry-run").exits(0).says("+ start    h1").says("sets aside the unused etcd");
    assert_eq!(lab.members_at("h2", PLAIN_LOCALHOST), ["h2 http://localhost:2380"]);
}

#[test]
fn a_masked_unit_is_not_written_through() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Podman, ETCD, "");
    lab.install("h2", Podman, ETCD);
    lab.on("h2", "systemctl mask etcd_container");
    lab.inventory("h1", "h2");

    lab.assert_refused("h1", "").says("unmask it");
    lab.on("h2", "test -c /dev/null");
}

#[test]
fn without_learners_a_member_with_untried_edits_gets_no_second() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    lab.on("h1", "echo ETCD_DATA_DIR=/var/lib/etcd/empty >>/etc/etcd/etcd.conf");
    lab.inventory("h1", "h2");

    lab.assert_refused("h1", "").says("edits that etcd has never run with (data-dir)");
}

#[test]
fn slips_in_the_inventory_are_named_and_endanger_nothing() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.on("h2", "mkdir -p /data/www");

    lab.inventory("h1", "10.77.0.11, h2");
    lab.assert_refused("h1", "").says("10.77.0.11: this is the same machine as h1").never_says("mv ");
    lab.inventory("h1", "h2 etcd_data_dir=/data etcd_client_port=2380");
    lab.assert_refused("h1", "").says("/data also holds /data/www").says("2380 would be both");
    lab.inventory("h1", "h2 etcd_access_address=etcd.invalid");
    lab.assert_refused("h1", "").says("h1 can't resolve etcd.invalid").never_says("firewall");
}
