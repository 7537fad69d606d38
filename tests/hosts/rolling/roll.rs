//! Tests that settings and runtimes change one member at a time, and that a change which fails is undone.

use crate::support::*;

const ALL: &str = "h1 h2 h3";
/// This setting passes scaleup's checks, but etcd won't start with it.
const UNUSABLE: &str = "-e '{etcd_settings: {log-outputs: /nowhere/etcd.log}}'";

#[test]
fn settings_roll_followers_first_and_a_bad_one_is_undone_after_one_member() {
    let lab = Lab::for_rolls(ALL, ETCD, "# by hand\nETCD_MAX_WALS=4\n");
    lab.make_leader("h2");
    let config = |host: &str| lab.file_on(host, Rpm.config_file());
    let (writer, elections, as_it_was) = (lab.keep_writing_to(ALL), lab.elections(ALL), config("h1"));
    let disks = lab.disks(ALL);
    lab.assert_refused(ALL, "-e '{etcd_settings: {snapshot-cuont: 5, debug: true, colour: red}}'")
        .says(&format!("etcd {ETCD} has no setting snapshot-cuont"))
        .says("Did you mean snapshot-count?")
        .says("was removed in etcd 3.5")
        .says("has no setting colour");
    lab.write("group_vars/all.yml", "etcd_settings: {snapshot-count: 5000, max-wals: null}");
    lab.scaleup("--dry-run --exit-code --diff").exits(4).says("- max-wals=4").says("+ETCD_SNAPSHOT_COUNT=5000");
    lab.scaleup("restart --dry-run").exits(0).says("~ roll");
    lab.scaleup("--yes --skip roll").exits(0).says("left out by --only or --skip");
    assert_eq!(lab.disks(ALL), disks);

    let others = lab.processes("h2 h3");
    lab.scaleup(&format!("--yes {UNUSABLE}")).exits(1).says("/nowhere/etcd.log").says("3 voters, 3 healthy");
    assert_eq!((config("h1"), lab.processes("h2 h3")), (as_it_was.clone(), others.clone()));

    // scaleup is killed once after it has written the config, and once while the member is down.
    for (task, outcome) in [("Restart etcd", "no restart"), ("Wait for it to be healthy", "restarts etcd")] {
        lab.kill_before("roll.yml", task, UNUSABLE);
        lab.scaleup("status").says("h1: a rolling update of this member is in progress");
        lab.scaleup("--yes -e '{etcd_settings: {}}'").exits(0).says(&format!("undoes an unfinished update  {outcome}"));
        assert_eq!((config("h1"), lab.processes("h2 h3")), (as_it_was.clone(), others.clone()));
        lab.assert_voters(ALL);
    }

    assert_eq!(lab.scaleup("--yes --output json").exits(0).hosts_in_order("roll"), ["h1", "h3", "h2"]);
    assert_eq!(config("h1"), as_it_was.replace("ETCD_MAX_WALS=4\n", "ETCD_SNAPSHOT_COUNT=5000\n"));
    assert!(ALL.split(' ').all(|host| lab.received(host, "ETCD_SNAPSHOT_COUNT") == "5000"));
    lab.scaleup("--dry-run --exit-code").exits(0);

    let before = lab.processes(ALL);
    lab.scaleup("restart --yes").exits(0);
    assert!(lab.processes(ALL).iter().zip(before).all(|(now, before)| *now != before));
    writer.stop().assert_kept_on(ALL);
    lab.assert_elections(ALL, elections);

    // The safety check runs inside the restart task, so it notices a member that dies after the plan is made.
    lab.insert_task("roll.yml", "Restart etcd", &lab.operator_task("$LAB_INSIDE on h3 systemctl stop etcd"));
    let before = lab.processes("h1 h2");
    lab.scaleup("restart --yes --limit h1 --playbooks playbooks").says("refused as unsafe");
    lab.scaleup("restart --yes").exits(3).says("h3: this member is unhealthy");
    assert_eq!(lab.processes("h1 h2"), before);
}

#[test]
fn members_move_through_every_runtime_and_are_upgraded_and_renewed_in_each() {
    needs_kubelet!();
    let (lab, all) = (Lab::boot("h1 h2 h3 h4"), "h1 h2 h3 h4");
    lab.seed_cluster(all, Deb, V3_4, "ETCD_MAX_WALS=4\n");
    for version in [V3_4, V3_5] {
        lab.install("h2", Podman, version);
        lab.install("h4", Docker, version);
    }
    lab.start_kubelet("h3", &format!("{MANIFESTS} {V3_4},{V3_5}"));
    lab.sh(&format!("tar -C {}/share/bin -cf etcd-v{V3_5}.tar {V3_5}/etcd", cache().display())).exits(0);
    let writer = lab.keep_writing_to(all);
    let ids = || all.split(' ').map(|host| lab.member_id(host)).collect::<Vec<_>>();
    let (before, list) = (ids(), |runtimes: [&str; 4]| {
        let hosts = all.split(' ').zip(runtimes).map(|(host, runtime)| format!("{host} etcd_runtime={runtime}"));
        lab.list_as_root(&hosts.collect::<Vec<_>>().join(", "));
        lab.add_group("all:vars", "etcd_image=registry.example.com/etcd");
    });
    let runner = |host: &str| {
        lab.on(host, "ps -o user=,exe= -C etcd | xargs; systemctl is-enabled etcd etcd_container 2>&1 | grep -cx enabled || true")
    };

    list(["binary", "podman", "static_pod", "docker"]);
    for host in ["h1", "h3"] {
        lab.scaleup(&format!("--yes --limit {host} {UNUSABLE}")).exits(1).says("4 voters, 4 healthy");
        assert_eq!(runner(host), "etcd /usr/bin/etcd\n1");
    }
    lab.scaleup("--yes").exits(0).says("package → static_pod");
    assert_eq!(runner("h1"), "etcd /usr/local/bin/etcd\n1");
    assert_eq!(runner("h3"), "root /usr/local/bin/etcd\n0");
    lab.on("h2", "podman inspect etcd_container");
    lab.on("h4", "docker inspect etcd_container");
    lab.scaleup("--dry-run --exit-code").exits(0);

    let upgrade = format!("-e etcd_version={V3_5} -e etcd_archive=etcd-v{V3_5}.tar");
    lab.assert_refused(all, &format!("{upgrade} --limit h3 -e etcd_image=localhost:1/etcd")).says("ErrImage");
    lab.assert_refused(all, &format!("{upgrade} --limit h2 -e etcd_image={}", image(V3_4))).says("has etcd 3.4.23");
    for host in ["h1", "h3"] {
        lab.scaleup(&format!("--yes {upgrade} --limit {host} {UNUSABLE}")).exits(1).says("4 voters, 4 healthy");
        assert_eq!(lab.status(host)["version"], V3_4);
    }
    lab.scaleup(&format!("--yes {upgrade} -e '{{etcd_settings: {{max-request-bytes: 2048}}}}'")).exits(0);
    let processes = lab.processes(all);
    lab.scaleup("rotate-certs --yes").exits(0);
    assert_eq!(lab.processes(all), processes);
    for host in all.split(' ') {
        assert_eq!(lab.status(host)["version"], V3_5);
        lab.etcdctl(host, &format!("put large {}", "x".repeat(3000))).says("too large");
    }

    list(["package", "binary", "package", "podman"]);
    lab.install("h4", Podman, V3_5);
    lab.scaleup("--yes").exits(0);
    assert_eq!([runner("h1"), runner("h3")], ["etcd /usr/bin/etcd\n1"; 2]);
    assert_eq!(runner("h2"), "etcd /usr/local/bin/etcd\n1");
    lab.on("h3", &format!("test -z \"$(ls {MANIFESTS})\""));
    lab.on("h4", "podman inspect etcd_container; test -z \"$(docker ps -q)\"");
    assert_eq!((ids(), lab.received("h3", "ETCD_MAX_WALS")), (before, "4".into()));
    lab.scaleup("--dry-run --exit-code").exits(0);
    lab.assert_survives_reboot("h2");
    writer.stop().assert_kept_on(all);
}

#[test]
fn a_roll_shows_no_secret_changes_no_other_byte_and_stops_at_a_later_releases_mark() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    lab.on("h1", "echo ETCD_CORS=https://ops:hunter2@a.example.com:443 >>/etc/etcd/etcd.conf; systemctl restart etcd");
    let change = r#"-e '{etcd_settings: {cors: "https://b.example.com:443"}}'"#;
    lab.scaleup("status").says("cors differs: ").says("(hidden) on h1").never_says("hunter2");
    for format in ["human", "json"] {
        lab.scaleup(&format!("--dry-run --output {format} {change}")).exits(0).says("(hidden)").never_says("hunter2");
    }

    lab.on_each("h1 h2", r"printf '# caf\351\n' >>/etc/etcd/etcd.conf");
    let other_lines = || ["h1", "h2"].map(|host| lab.on(host, "grep -av ETCD_CORS /etc/etcd/etcd.conf | cksum"));
    let before = other_lines();
    lab.scaleup(&format!("--yes {change}")).exits(0);
    assert_eq!((other_lines(), lab.received("h1", "ETCD_CORS")), (before, "https://b.example.com:443".into()));

    lab.put("h2", "/var/lib/scaleup/unfinished.json", r#"{"version": 2, "what": "something new"}"#);
    lab.assert_refused("h1 h2", "restart").says("unfinished.json was written by a later release");
}
