//! Tests that a run which was killed is finished by running the same command again.

use crate::support::*;

fn each_interruption_ends_with_exactly_one_new_member(version: &str) {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm h5:rpm");
    lab.seed_cluster("h1", Rpm, version, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    let mut voters = "h1".to_owned();
    for (new_member, playbook, task) in [
        ("h2", "join.yml", "Write the config with the live member list"),
        ("h3", "join.yml", "Start etcd"),
        ("h4", "join.yml", "Wait for it to catch up"),
        ("h5", "prepare.yml", "Check both ports, both ways"),
    ] {
        lab.inventory(&voters.replace(' ', ", "), new_member);
        lab.kill_before(playbook, task, "");
        lab.scaleup("--yes").exits(0);
        voters = format!("{voters} {new_member}");
        lab.assert_voters(&voters);
        assert_eq!(
            lab.on(
                new_member,
                "ls /var/lib/etcd; ls -d /var/backups/scaleup/*/{unused,failed-join} 2>/dev/null || true"
            ),
            "member"
        );
    }
    writer.stop().assert_kept_on(&voters);
}

#[test]
fn an_interrupted_learner_join_resumes() {
    each_interruption_ends_with_exactly_one_new_member(ETCD);
}

#[test]
fn an_interrupted_voter_join_resumes_even_without_quorum() {
    needs_etcd!(V3_2);
    each_interruption_ends_with_exactly_one_new_member(V3_2);
}

#[test]
fn a_stopped_learner_keeps_its_data_and_a_wiped_one_gets_a_new_id() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1", Deb, ETCD, "");
    let id = |host: &str| lab.etcdctl("h1", &format!("member list | grep {} | cut -d, -f1", ip(host))).stdout;

    for (host, damage, keeps_id) in [("h2", "true", true), ("h3", "rm -r /var/lib/etcd/member", false)] {
        lab.inventory("h1", &format!("h2, {host}"));
        lab.kill_before("join.yml", "Promote it to voter", "");
        lab.on(host, &format!("systemctl stop etcd; {damage}"));
        let before = id(host);
        lab.scaleup("--yes").exits(0).says("resumes an unfinished join");
        assert_eq!(id(host) == before, keeps_id, "{host}");
    }
    lab.assert_voters("h1 h2 h3");
}

#[test]
fn an_interrupted_conversion_resumes_with_the_ca_it_had_made() {
    let lab = Lab::boot("h1 h2");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    let writer = lab.keep_writing("h1", "http://localhost:2379");
    lab.inventory("h1", "h2");

    lab.kill_before("convert.yml", "Restart etcd", "");
    let ca = lab.on("h1", "cat /etc/etcd/ca/ca.crt");
    lab.kill_before("convert.yml", "Store the new peer URL", "");
    lab.scaleup("--yes").exits(0).says("no restart");

    lab.fetch_client_cert();
    assert_eq!(lab.read("pki/ca.crt").trim(), ca);
    lab.assert_voters("h1 h2");
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn a_copied_bootstrap_config_never_founds_a_second_cluster() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    lab.install("h2", Rpm, ETCD);
    lab.place_certificates("h2", "IP:10.77.0.12");
    lab.put("h2", Rpm.config_file(), &lab.on("h1", "sed 's/h1/h2/; s/0.11/0.12/' /etc/etcd/etcd.conf"));
    lab.on("h2", "systemctl enable etcd");
    lab.inventory("h1", "h2");

    lab.put("h2", "/etc/etcd/late.conf", "ETCD_INITIAL_CLUSTER=h2=https://10.77.0.12:2380\n");
    for (drop_in, complaint) in [
        ("EnvironmentFile=/etc/etcd/late.conf", "ETCD_INITIAL_CLUSTER would be `h2=https://10.77.0.12:2380`"),
        ("Environment=ETCD_CONFIG_FILE=/etc/etcd/etcd.yml", "ETCD_CONFIG_FILE would be"),
        (
            "ExecStart=\nExecStart=/usr/bin/etcd --initial-cluster-state new",
            "passes --initial-cluster-state on the command line",
        ),
    ] {
        lab.put("h2", "/etc/systemd/system/etcd.service.d/site.conf", &format!("[Service]\n{drop_in}\n"));
        lab.on("h2", "systemctl daemon-reload");
        lab.assert_refused("h1", "").says(complaint);
        assert_eq!(lab.on("h2", "ls /var/lib/etcd"), "");
    }
    lab.on("h2", "rm /etc/systemd/system/etcd.service.d/site.conf; systemctl daemon-reload; systemctl enable etcd");

    lab.kill_before("join.yml", "Add the member", "");
    lab.cut_power("h2");
    lab.power_on("h2");
    assert!(!lab.runs_etcd("h2"));
    assert!(
        !lab.try_on("h2", "systemctl start etcd").succeeded(),
        "a stray start finds no cluster to join, and founds none"
    );

    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2");
}

#[test]
fn lost_quorum_is_restored_before_another_new_member_can_get_in_the_way() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    lab.inventory("h1", "h2, h3");
    lab.kill_before("join.yml", "Start etcd", "");

    lab.inventory("h1", "h3");
    lab.scaleup("--yes")
        .exits(3)
        .says("https://10.77.0.12:2380: the cluster has NO QUORUM")
        .never_says("member remove");
    lab.inventory("h1", "h2, h3");
    lab.scaleup("--yes -e etcd_runtime=static_pod")
        .exits(3)
        .says("h2: the cluster has NO QUORUM until this host finishes joining");
    lab.on("h3", "nft 'add table inet wall; add chain inet wall out { type filter hook output priority 0; }; add rule inet wall out tcp dport 2380 reject'");
    lab.scaleup("--yes").exits(1).says("from h3 to h1").says("from h3 to h2").says("2 voters, 2 healthy");
    lab.assert_voters("h1 h2");
}

#[test]
fn a_rebuild_that_is_killed_at_each_step_is_finished_by_a_plain_run() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    let writer = lab.keep_writing_to("h2 h3");

    lab.kill_before("retire.yml", "Stop and disable etcd", "--replace h1");
    lab.kill_before("retire.yml", "Set its data aside", "");
    lab.kill_before("join.yml", "Add the member", "");
    lab.scaleup("--yes").exits(0);

    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn a_recovery_that_is_killed_is_finished_by_the_same_command() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    let writer = lab.keep_writing_to("h1 h2");
    lab.wipe_and_boot("h1");
    lab.inventory("h1, h2", "");

    lab.kill_before("recover.yml", "Back its data up, and drop the others from its log", "recover");
    lab.kill_before("recover.yml", "Start etcd", "recover");
    lab.kill_before("join.yml", "Start etcd", "recover");
    lab.scaleup("recover --yes").exits(0).says("no recovery is needed now");
    lab.scaleup("recover --yes").exits(3).says("the cluster has quorum");

    lab.assert_voters("h1 h2");
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn a_restore_that_is_killed_is_finished_by_the_same_command() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Podman, ETCD, "");
    lab.inventory("h1, h2", "");
    let writes = lab.keep_writing_to("h1 h2").stop();
    lab.scaleup("snapshot etcd.db").exits(0);
    let restore = "recover --from-snapshot etcd.db";

    lab.kill_before("retire.yml", "Set its data aside", restore);
    lab.kill_before("restore.yml", "Move the unpacked data into place", restore);
    lab.kill_before("restore.yml", "Start etcd", restore);
    lab.scaleup(&format!("--yes {restore}")).exits(0);

    lab.assert_voters("h1 h2");
    writes.assert_kept_on("h1 h2");
}
