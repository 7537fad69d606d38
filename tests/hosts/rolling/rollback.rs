//! Tests going back to an earlier etcd: with etcd's downgrade procedure from 3.6 on, and with a restore before that.

use super::upgrade::assert_knows_settings;
use crate::support::*;

const ALL: &str = "h1 h2 h3";

#[test]
fn from_3_5_to_3_7_and_back_every_write_is_kept_and_the_settings_return() {
    let settings = "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true\nETCD_EXPERIMENTAL_WARNING_APPLY_DURATION=777ms\n";
    let lab = Lab::for_rolls(ALL, LAST_3_5, &format!("{settings}ETCD_V2_DEPRECATION=not-yet\n"));
    let writer = lab.keep_writing_to(ALL);
    assert_knows_settings(&lab, LAST_3_5);

    let to_3_6 = lab.scaleup(&format!("--yes -e etcd_version={V3_6}")).exits(0).says("- v2-deprecation=not-yet");
    lab.assert_version(ALL, V3_6);
    assert_knows_settings(&lab, V3_6);
    lab.assert_refused(ALL, "-e '{etcd_settings: {warning-apply-duration: 1s}}'").says("doesn't start with both");
    lab.assert_refused(ALL, "-e '{etcd_settings: {feature-gates: InitialCorruptCheck=true}}'").says("the feature gate");
    lab.assert_refused(ALL, "-e '{etcd_settings: {v2-deprecation: not-yet}}'").says("can't use `not-yet`");
    // After a slow first start, the log begins at cluster version 3.0. etcd 3.6 takes a raft snapshot of its own when
    // it replays such a log.
    let has_taken_its_own = "journalctl -q -u etcd -g 'downgrade detected, forcing snapshot'";
    lab.on_each(ALL, &format!("test -z \"$(find {MEMBER}/snap -name '*.snap')\" || {has_taken_its_own}"));

    let to_3_7 = lab.scaleup(&format!("--yes -e etcd_version={V3_7}")).exits(0);
    lab.assert_version(ALL, V3_7);
    assert_knows_settings(&lab, V3_7);
    lab.on_each(ALL, &format!("ls {MEMBER}/snap/*.snap; ! journalctl -q -u etcd | grep -q 'legacy v2'"));
    assert_eq!(lab.received("h2", "ETCD_FEATURE_GATES"), "InitialCorruptCheck=true");
    lab.assert_refused(ALL, &format!("-e etcd_version={LAST_3_5}")).says("beginning with 3.6");

    lab.undo(&to_3_7).exits(0).says("lowers the cluster's version to 3.6");
    lab.assert_version(ALL, V3_6);
    lab.undo(&to_3_6).exits(0);
    lab.assert_version(ALL, LAST_3_5);
    for line in settings.lines() {
        let (variable, value) = line.split_once('=').unwrap();
        assert_eq!(lab.received("h2", variable), value);
    }

    lab.scaleup(&format!("--yes -e etcd_version={V3_5}")).exits(0).never_says("downgrade");
    lab.assert_version(ALL, V3_5);
    lab.assert_voters(ALL);
    writer.stop().assert_kept_on(ALL);
}

#[test]
fn a_downgrade_that_is_under_way_shows_and_can_be_called_off_repaired_and_finished() {
    let lab = Lab::for_rolls(ALL, V3_6, "ETCD_ENABLE_V2=true\n");
    let (writer, back) = (lab.keep_writing_to("h1 h2"), format!("-e etcd_version={LAST_3_5}"));
    let is_enabled = |host| lab.status(host)["downgradeInfo"]["enabled"] == true;
    lab.list_as_root(&format!("h1 etcd_version={LAST_3_5}, h2, h3"));
    lab.assert_refused(ALL, "").says("a downgrade must include the whole cluster");
    lab.list_as_root("h1, h2, h3");
    lab.assert_refused(ALL, &format!("{back} -e '{{etcd_settings: {{enable-v2: true}}}}'")).says("would crash");

    // The first member fails to start on 3.5, so scaleup undoes its change.
    lab.scaleup(&format!("--yes {back} -e '{{etcd_settings: {{log-outputs: /nowhere/etcd.log}}}}'"))
        .exits(1)
        .says("3 voters, 3 healthy");
    assert!(is_enabled("h1"));
    lab.scaleup("status")
        .exits(0)
        .says("Downgrade: under way to 3.5")
        .says(&format!("`scaleup -e etcd_version={V3_6}`"));
    lab.scaleup("--yes").exits(0).says("Nothing to do");
    lab.scaleup(&format!("--yes -e etcd_version={V3_6}")).exits(0);
    assert!(!is_enabled("h1"));
    lab.assert_version(ALL, V3_6);

    lab.scaleup(&format!("--yes {back} --limit h1")).exits(0);
    assert!(is_enabled("h2") && lab.status("h1")["version"] == LAST_3_5);
    assert_eq!(lab.scaleup("status --output json").json_lines()[0]["downgrade_target"], "3.5");

    // The variable that 3.6 ignored must not turn the v2 API on.
    lab.ask_health("h1").exits(0);
    lab.assert_refused(ALL, &format!("{back} --replace h1")).says("no member on etcd 3.5 would be left");

    // etcd lets no member join while the downgrade is enabled.
    lab.scaleup(&format!("--yes {back} --replace h3")).exits(0).says("replaces the etcd 3.6.17");
    lab.assert_version(ALL, LAST_3_5);
    lab.assert_voters(ALL);
    lab.scaleup("status").exits(0).never_says("owngrade");
    assert_eq!(lab.logged(ALL, "disallowed v2"), 0);
    writer.stop().assert_kept_on(ALL);
}

#[test]
fn the_run_that_finishes_a_killed_upgrade_prints_the_way_back() {
    let lab = Lab::for_rolls("h1", LAST_3_5, "");
    let upgrade = format!("-e etcd_version={V3_6}");
    lab.kill_before("roll.yml", "Check that it runs as planned", &upgrade);
    lab.assert_version("h1", V3_6);

    let finished = lab.scaleup(&format!("--yes {upgrade}")).exits(0).says("settle");
    lab.undo(&finished).exits(0);
    lab.assert_version("h1", LAST_3_5);
}

#[test]
fn the_way_back_from_a_killed_upgrade_to_3_5_names_the_image_and_the_snapshot() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Podman, V3_4, "");
    lab.install("h1", Podman, V3_5);
    lab.put_numbered("h1", 1..=3);
    lab.inventory("h1", "");
    lab.add_group("all:vars", &format!("etcd_version={V3_5}, etcd_image={}", image(V3_5)));
    lab.kill_before("roll.yml", "Check that it runs as planned", "");
    lab.assert_version("h1", V3_5);

    let finished = lab.scaleup("--yes").exits(0).says("settle").says("LOSE every write");
    lab.undo(&finished).exits(0);
    lab.assert_version("h1", V3_4);
    lab.assert_has_numbered("h1", 3);
}

#[test]
fn a_program_that_another_etcd_runs_too_is_not_rolled_back() {
    let lab = Lab::for_rolls("h1", V3_6, "");
    lab.seed_events_etcd("h1", V3_6);
    let run_from = |program: &str| {
        let unit = "/etc/systemd/system/etcd-events.service";
        lab.on(
            "h1",
            &format!(
                "sed -i 's|=/[^ ]*/etcd |={program} |' {unit}; systemctl daemon-reload; systemctl restart etcd-events"
            ),
        );
    };
    let back = format!("-e etcd_version={LAST_3_5}");
    run_from("/usr/bin/etcd");
    lab.assert_refused("h1", &back).says("etcd-events.service runs the same etcd binary");

    run_from(&format!("/lab/bin/{V3_6}/etcd"));
    lab.scaleup(&format!("--yes {back}")).exits(0);
    lab.assert_version("h1", LAST_3_5);
}

/// Starts a cluster on version `from`, whose four members each have a different runtime. The inventory names the
/// archive and the image of version `to`.
fn in_every_runtime(from: &str, to: &str) -> Lab {
    let (lab, all) = (Lab::boot("h1 h2 h3 h4"), "h1 h2 h3 h4");
    lab.seed_cluster(all, Deb, from, "ETCD_HEARTBEAT_INTERVAL=100\nETCD_ELECTION_TIMEOUT=1000\n");
    [from, to].iter().for_each(|version| lab.install("h3", Podman, version));
    lab.start_kubelet("h4", &format!("{MANIFESTS} {from},{to}"));
    lab.list_as_root("h1, h2 etcd_runtime=binary, h3 etcd_runtime=podman, h4 etcd_runtime=static_pod");
    lab.scaleup(&format!("--yes -e etcd_image={}", image(from))).exits(0);
    lab.write_archive(to);
    lab.add_group("all:vars", &format!("etcd_version={to}, etcd_archive=etcd-v{to}.tar, etcd_image={}", image(to)));
    lab
}

#[test]
fn the_printed_command_rolls_every_runtime_back() {
    needs_kubelet!();
    let (lab, all) = (in_every_runtime(LAST_3_5, V3_6), "h1 h2 h3 h4");
    let writer = lab.keep_writing_to(all);

    let upgrade = lab.scaleup("--yes").exits(0).says("lose no write");
    lab.assert_version(all, V3_6);
    lab.undo(&upgrade).exits(0);

    lab.assert_version(all, LAST_3_5);
    writer.stop().assert_kept_on(all);
}

#[test]
fn before_3_6_the_printed_command_restores_the_older_version_in_every_runtime() {
    needs_kubelet!();
    let (lab, all) = (in_every_runtime(V3_4, V3_5), "h1 h2 h3 h4");
    lab.put_numbered("h1", 1..=3);

    let upgrade =
        lab.scaleup("--yes -e '{etcd_settings: {socket-reuse-address: true}}'").exits(0).says("LOSE every write");
    lab.assert_version(all, V3_5);
    lab.put_numbered("h1", 4..=5);
    lab.scaleup("snapshot later.db").exits(0);
    let older = format!("-e etcd_version={V3_4} -e etcd_image={}", image(V3_4));
    lab.assert_refused(all, &older).says("`scaleup recover --from-snapshot FILE -e etcd_version=3.4.23`");
    lab.assert_refused(all, &format!("{older} recover --from-snapshot later.db")).says("the snapshot is from etcd 3.5");
    lab.scaleup("recover --yes --from-snapshot h1:/nowhere.db").exits(2).says("there is no file /nowhere.db");
    lab.scaleup("recover --yes --from-snapshot h9:/a.db").exits(2).says("h9 is not one of the etcd hosts");

    // The snapshot is restored onto another host than h3. Even so, no member may stop until h3 has its image.
    lab.on("h3", &format!("podman rmi {}", image(V3_4)));
    let before = lab.processes(all);
    let ran = lab.undo(&upgrade).says("h3").says("podman can't fetch");
    assert!(!ran.succeeded() && lab.processes(all) == before, "{}", ran.transcript());
    lab.install("h3", Podman, V3_4);

    lab.undo(&upgrade).exits(0);

    lab.assert_voters(all);
    lab.assert_version(all, V3_4);
    lab.assert_has_numbered(all, 3);
    lab.on("h4", &format!("test -e {MANIFESTS}/etcd.yaml"));
}

/// The host that gets the snapshot installs its older etcd in a different way from the hosts that rejoin.
fn is_restored_onto_with_the_older_version(lab: &Lab, more: &str) {
    lab.put_numbered("h1", 1..=3);
    lab.inventory("h1", "");
    let upgrade = lab.scaleup(&format!(
        "--yes -e etcd_version={V3_5} {more} -e '{{etcd_settings: {{socket-reuse-address: true}}}}'"
    ));
    let upgrade = upgrade.exits(0);
    lab.put_numbered("h1", 4..=5);
    let undo = upgrade.stdout.lines().find_map(|line| line.strip_prefix("  scaleup -i hosts ")).unwrap();

    lab.kill_before("reinstall.yml", "Install the package or the programs", undo);
    lab.undo(&upgrade).exits(0);

    lab.assert_version("h1", V3_4);
    lab.assert_has_numbered("h1", 3);
    lab.assert_survives_reboot("h1");
}

#[test]
fn a_binary_with_flags_is_restored_onto_with_the_older_version() {
    let lab = Lab::boot("h1");
    lab.seed_with(&UNIT_WITH_FLAGS, "h1", V3_4);
    lab.write_archive(V3_5);
    is_restored_onto_with_the_older_version(&lab, &format!("-e etcd_archive=etcd-v{V3_5}.tar"));
}

#[test]
fn a_container_is_restored_onto_with_the_older_version() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Docker, V3_4, "");
    lab.install("h1", Docker, V3_5);
    is_restored_onto_with_the_older_version(&lab, "");
}

#[test]
fn a_pod_is_restored_onto_with_the_older_version() {
    needs_kubelet!();
    let lab = Lab::boot("h1");
    lab.start_kubelet("h1", &format!("{MANIFESTS} {V3_4},{V3_5}"));
    lab.make_cluster_ca();
    lab.inventory("h1", "");
    let ca = "-e etcd_ca_cert_file=pki/ca.crt -e etcd_ca_key_file=pki/ca.key";
    lab.scaleup(&format!("--yes {ca} -e etcd_runtime=static_pod -e etcd_image={}", image(V3_4))).exits(0);
    is_restored_onto_with_the_older_version(&lab, "");
}

#[test]
fn a_log_that_has_been_through_3_6_is_replayed_only_by_3_6() {
    let lab = Lab::for_rolls("h1", V3_6, "");
    lab.scaleup(&format!("--yes -e etcd_version={LAST_3_5}")).exits(0);
    lab.put_numbered("h1", 1..=3);
    lab.stop_etcd("h1");
    lab.on("h1", &format!("rm {MEMBER}/snap/db"));

    let before = lab.disks("h1");
    lab.scaleup("recover --yes").exits(3).says(&format!("etcd {V3_6} can make a new database from the log of h1"));
    assert_eq!(lab.disks("h1"), before);

    lab.install("h1", Rpm, V3_6);
    lab.scaleup("recover --yes").exits(0);
    lab.put_numbered("h1", 4..=4);
    lab.assert_has_numbered("h1", 4);
}
