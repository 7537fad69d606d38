//! Tests what `status` reports, and what `gather` puts in its archive.

use crate::support::*;

const ALL: &str = "h1 h2 h3";

#[test]
fn status_warns_of_what_needs_mending_and_compares_the_data() {
    let lab = Lab::for_rolls(ALL, ETCD, "");
    lab.etcdctl("h1", "put canary genuine").exits(0);
    let writer = lab.keep_writing_to("h1");
    lab.scaleup("status --verify")
        .exits(0)
        .says("Data: the same on 3 members")
        .never_says("differs")
        .never_says("clock");

    lab.status_with_a_slow_disk("h3");
    drop(writer);

    lab.on("h2", "echo ETCD_SNAPSHOT_COUNT=777 >>/etc/etcd/etcd.conf; systemctl stop etcd; LC_ALL=C sed -i s/genuine/spoiled/g /var/lib/etcd/member/snap/db; systemctl start etcd");
    lab.on("h1", "echo ETCD_FORCE_NEW_CLUSTER=true >>/etc/etcd/etcd.conf");
    lab.set_date_back("h3");
    eventually("a learner is added", || {
        lab.etcdctl("h1", "member add late --learner --peer-urls https://10.77.0.19:2380").succeeded()
    });
    let fix = "sed -i /FORCE_NEW_CLUSTER/d /etc/etcd/etcd.conf";
    lab.scaleup("status --verify")
        .exits(3)
        .says("Data: DIFFERS")
        .says("`scaleup --replace h2`")
        .says("snapshot-count differs: 777 on h2; unset on h1, h3")
        .says("h1: force-new-cluster is set")
        .says(fix)
        .says("ahead of h3's")
        .says("has not finished joining")
        .says("--prune");
    lab.on("h1", fix);
    lab.scaleup("status").never_says("force-new-cluster");

    let metrics = lab.scaleup("status --output prometheus").exits(3).stdout;
    let sample =
        regex_lite::Regex::new(r#"^(# (HELP|TYPE) scaleup_\w+ .+|scaleup_\w+(\{(\w+="[^"]*",?)+\})? [0-9.]+)$"#)
            .unwrap();
    assert!(metrics.lines().all(|line| sample.is_match(line)) && metrics.ends_with('\n'), "{metrics}");
    let size = format!(
        r#"scaleup_member_db_bytes{{host="h1",name="h1",id="{}"}} {}"#,
        lab.member_id("h1"),
        lab.db_bytes("h1")
    );
    assert!(
        metrics.contains("scaleup_voters 3\n") && metrics.contains("scaleup_healthy 0\n") && metrics.contains(&size),
        "{metrics}"
    );

    let watch = Lab::scaleup_line("status --watch=1s");
    let watcher = lab.in_background(&format!("{watch} >frames & {}; kill $!; wait $!", until_file("seen")));
    eventually("there is a frame", || lab.read("frames").contains("tolerates 1 failure"));
    lab.stop_etcd("h2");
    eventually("a frame shows the loss", || lab.read("frames").contains("tolerates 0 failures"));
    lab.write("seen", "");
    watcher.end().exits(0);
    lab.sh(&format!("set -o pipefail; timeout 60 {watch} | head -n 1")).exits(0);
}

#[test]
fn an_archive_holds_no_secret_and_replays_the_plan_with_every_host_off() {
    let secrets = "ETCD_ROOT_PASSWORD=hush-password\nBACKUP_API_TOKEN=hush-token\nETCD_DEBUG=true\n";
    let lab = Lab::for_rolls(ALL, V3_4, secrets);
    lab.power_on("h4:rpm");
    lab.start_master("h4", &Lab::endpoints("h1 h2 h3"));
    lab.on("h4", &format!("printf '\\nsession: hush-client\\n' >>{MASTER_CONFIG}"));
    for request in ["put hush-key hush-value", "user add someone:hush-user", "get hush-key"] {
        lab.etcdctl("h1", request).exits(0);
    }
    lab.on("h1", "journalctl -q -u etcd | grep -q hush");
    lab.give_ca_key("h1");
    lab.cut_power("h3");
    // Flush h3's ARP entry. Until that expires, connections fail with a different error, and the plans quote the error.
    lab.sh("ip neighbour flush dev lab0").exits(0);
    lab.list_as_root("h1, h2, h4");
    lab.add_group("old_etcd", "h3");
    lab.add_group("masters", "h4");

    let disks = lab.disks("h1 h4");
    lab.scaleup("gather bundle.tgz").exits(0).says("h3");
    lab.scaleup("gather bundle.tgz").exits(2).says("already exists");
    assert_eq!(lab.disks("h1 h4"), disks);
    lab.sh("tar -xf bundle.tgz; ! grep -rE 'hush|PRIVATE KEY' etcd-gather").exits(0);
    for (page, text) in [
        ("status.txt", "unknown"),
        ("hosts/h1/journal.txt", "ready to serve client requests"),
        ("hosts/h1/files/etc/etcd/etcd.conf", "ETCD_NAME=h1"),
        ("hosts/h2/certificates.txt", "names: 10.77.0.12 h2"),
        ("hosts/h3/unseen.txt", "h3"),
    ] {
        assert!(lab.read(&format!("etcd-gather/{page}")).contains(text), "{page}");
    }

    let commands = ["", &format!("-e etcd_version={ETCD}"), "restart", "recover"];
    let live = commands.map(|command| lab.scaleup(&format!("--dry-run {command}")));
    assert!(live[0].stdout.contains("+ join") && live[0].stdout.contains("repoint"), "{}", live[0].transcript());
    ["h1", "h2", "h4"].into_iter().for_each(|host| lab.cut_power(host));
    for (command, live) in commands.iter().zip(live) {
        let replayed = lab.scaleup(&format!("--dry-run --facts bundle.tgz {command}"));
        assert_eq!((replayed.status, replayed.stdout), (live.status, live.stdout), "{}", replayed.stderr);
    }
    lab.scaleup("--dry-run --exit-code --facts etcd-gather/facts.json").exits(4);
}
