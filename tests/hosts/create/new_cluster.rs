//! Tests that a new cluster is created on blank hosts, and never on hosts that only look blank.

use crate::support::*;

const SUPPLIED_CA: &str = "etcd_ca_cert_file=pki/ca.crt, etcd_ca_key_file=pki/ca.key";

#[test]
fn blank_hosts_become_a_cluster_and_an_unmounted_volume_is_not_blank() {
    let (lab, all) = (Lab::boot("h1 h2:rpm h3"), "h1 h2 h3");
    lab.inventory("h[1:4]", "");
    let blank = lab.disks(all);
    lab.scaleup("--yes").exits(3).says("a live cluster may be on h4").says("--bootstrap");
    lab.inventory("h[1:3]", "");
    lab.scaleup("--dry-run --exit-code --diff").exits(4).says("+ create").says("+ETCD_INITIAL_CLUSTER_STATE=new");
    lab.scaleup("--yes --limit h1").exits(3).says("one of the new cluster's initial members");
    assert_eq!(lab.disks(all), blank);

    lab.scaleup("--yes").exits(0).says("from a new CA");
    lab.fetch_client_cert();
    lab.assert_voters(all);
    assert_eq!(lab.status("h2")["version"], V3_7, "the newest that both package sources have");
    lab.etcdctl("h1", "put kept yes").exits(0);
    let anonymous =
        format!("etcdctl --endpoints {} --cacert pki/ca.crt --command-timeout 1s get kept", Lab::endpoint("h1"));
    assert!(!lab.sh(&anonymous).succeeded());
    lab.on_each(all, "grep -qs STATE=existing /etc/default/etcd /etc/etcd/etcd.conf; test -s /etc/etcd/ca/ca.key");
    lab.scaleup("--dry-run --exit-code").exits(0);
    lab.assert_survives_reboot("h2");

    lab.stop_etcd(all);
    lab.on_each(all, "mount -t tmpfs empty /var/lib/etcd");
    for flags in ["--yes", "--yes --bootstrap"] {
        lab.scaleup(flags)
            .exits(3)
            .says("h2: this host has no etcd data, but it has a member's files")
            .says("mount it");
    }
    // The hosts must not count as blank just because a package has started an empty etcd on another host, or because
    // their data folders hold the mark of an unfinished creation.
    lab.power_on("h4");
    lab.install("h4", Deb, ETCD);
    lab.await_serving("h4", PLAIN_LOCALHOST);
    lab.inventory("h[1:4]", "");
    lab.scaleup("--yes").exits(3).says("h2: this host has no etcd data, but it has a member's files");
    lab.inventory("h[1:3]", "");
    lab.on_each(all, "echo '{\"version\":1}' >/var/lib/etcd/scaleup-creating.json");
    lab.scaleup("--yes").exits(3).says("h2: this host has no etcd data, but it has a member's files");
    lab.on_each(all, "rm /var/lib/etcd/scaleup-creating.json");
    // With the config hidden too, the certificates are enough to show that a host was a member.
    lab.on_each(
        all,
        "for file in /etc/default/etcd /etc/etcd/etcd.conf; do [ ! -e $file ] || mount --bind /dev/null $file; done",
    );
    lab.scaleup("--yes").exits(3).says("/etc/etcd/peer.crt");
    lab.on_each(all, "test -z \"$(ls /var/lib/etcd)\"; umount /var/lib/etcd; umount -q /etc/default/etcd /etc/etcd/etcd.conf || true");
    lab.scaleup("--yes").exits(0).never_says("create");
    lab.etcdctl("h3", "get kept").exits(0).says("yes");
}

#[test]
fn unmanaged_makes_every_command_report_and_change_nothing() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.inventory("h1, h2", "");
    let unmanaged = |arguments: &str| lab.scaleup(&format!("-e etcd_management_state=unmanaged --yes {arguments}"));
    let blank = lab.disks("h1 h2");
    unmanaged("").exits(0).says("+ create").says("unmanaged: nothing was changed");
    assert_eq!(lab.disks("h1 h2"), blank);

    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    lab.inventory("h1, h2", "h3");
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);
    let state = || (lab.disks("h1 h2 h3"), lab.processes("h1 h2"), lab.status("h1")["raftIndex"].clone());
    let before = state();
    for (arguments, report) in [
        ("", "+ join"),
        ("--replace h2", "- remove"),
        ("recover --from-snapshot etcd.db", "! restore"),
        ("client-cert app --dest-dir made", "Would write"),
        ("render --dest-dir made", "create made/h1/etc/etcd/etcd.conf"),
        ("guard h3 -- mkdir made", "mkdir"),
    ] {
        unmanaged(arguments).exits(0).says(report).says("unmanaged: nothing was changed");
    }
    assert_eq!(state(), before);
    // `status` checks that writes work. That check adds an entry to the log, but stores no key.
    let revision = lab.status("h1")["header"]["revision"].clone();
    unmanaged("status").says("2 voters");
    assert_eq!((state().0, state().1, &lab.status("h1")["header"]["revision"]), (before.0, before.1, &revision));
    assert!(!lab.dir.path().join("made").exists());
}

#[test]
fn unused_instances_give_way_and_a_supplied_cas_key_stays_here() {
    let lab = Lab::boot("h1 h2 h3");
    lab.install("h1 h2", Deb, V3_4);
    lab.install("h3", Podman, V3_4);
    lab.make_cluster_ca();
    lab.inventory("h1, h2, h3 etcd_runtime=podman etcd_image=registry.example.com/etcd", "");
    lab.add_group("all:vars", SUPPLIED_CA);
    ["h1", "h2"].iter().for_each(|host| lab.await_serving(host, PLAIN_LOCALHOST));

    lab.scaleup("--yes").exits(0).says("+ create");
    lab.assert_voters("h1 h2 h3");
    assert_eq!(lab.status("h3")["version"], V3_4);
    lab.on_each("h1 h2 h3", "test ! -e /etc/etcd/ca/ca.key");
    lab.on("h1", "ls /var/backups/scaleup/*/unused/var/lib/etcd/default/member/snap/db");
}

/// Each attempt makes a CA of its own, and may be killed before it stores that CA's key.
#[test]
fn a_retry_is_stopped_by_nothing_that_the_last_try_left() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.inventory("h[1:3]", "");
    lab.kill_before("prepare.yml", "Check both ports, both ways", "");
    lab.kill_before("create.yml", "Start etcd", "");
    // h1 has started and waits for the other two members, whose hosts are then wiped.
    lab.on("h1", "systemctl start --no-block etcd");
    eventually("h1 has a log", || lab.try_on("h1", "ls /var/lib/etcd/member/wal/*.wal").succeeded());
    ["h2:rpm", "h3:rpm"].iter().for_each(|host| lab.wipe_and_boot(host));
    lab.kill_before("create.yml", "Write the config of an established member", "");
    lab.fetch_client_cert();
    lab.etcdctl("h2", "put kept yes").exits(0);

    lab.stop_etcd("h1 h2 h3");
    lab.scaleup("--yes").exits(0).says("resumes an unfinished start");
    lab.assert_voters("h1 h2 h3");
    lab.etcdctl("h1", "get kept").exits(0).says("yes");
    lab.on_each(
        "h1 h2 h3",
        "grep -q STATE=existing /etc/etcd/etcd.conf; test ! -e /var/lib/etcd/scaleup-creating.json",
    );
}

/// Runs a real dnsmasq on h1, with an SRV record for each `TARGET,PORT` in `records`.
fn serve_records(lab: &Lab, records: &[&str]) {
    let addresses = ["h1", "h2", "h3", "h9"].map(|host| format!("host-record={host}.example.com,{}\n", ip(host)));
    let services = records.iter().map(|record| format!("srv-host=_etcd-server-ssl._tcp.example.com,{record}\n"));
    let config: String = addresses.into_iter().chain(services).collect();
    lab.put("h1", "/root/dnsmasq.conf", &format!("no-resolv\nno-hosts\nlocal=/example.com/\n{config}"));
    // dnsmasq stays in the foreground, because systemd may take the wrong fork of a daemon for its main process.
    lab.on("h1", "systemctl stop dns 2>/dev/null || true; systemd-run -q -u dns dnsmasq -k -C /root/dnsmasq.conf");
    eventually("dnsmasq listens", || lab.try_on("h1", "</dev/tcp/127.0.0.1/53").succeeded());
}

fn members_find_each_other_in_dns(version: &str, tries_bad_records: bool) {
    needs_etcd!(version);
    let (lab, all) = (Lab::boot("h1:rpm h2:rpm h3:rpm"), "h1 h2 h3");
    lab.inventory("h1, h2", "");
    lab.add_group("all:vars", &format!("etcd_discovery_srv=example.com, etcd_version={version}"));
    lab.on_each(all, &format!("echo nameserver {} >/etc/resolv.conf", ip("h1")));
    let [h1, h2] = ["h1.example.com,2380", "h2.example.com,2380"];
    if tries_bad_records {
        lab.scaleup("--yes").exits(3).says("no name server answers");
        for (records, complaint) in [
            (&[h1][..], "h2: no SRV record of _etcd-server-ssl._tcp.example.com leads to this host"),
            (&[h1, "h2.example.com,7001"], "h2: its SRV record has port 7001"),
            (&[h1, h2, "h9.example.com,2380"], "leads to 10.77.0.19, which is not a wanted host"),
            (&[h1, h2, "gone.example.com,2380"], "has a target that doesn't resolve"),
        ] {
            serve_records(&lab, records);
            lab.scaleup("--yes").exits(3).says(complaint);
        }
        lab.on_each(all, "test ! -e /etc/etcd");
    }

    serve_records(&lab, &[h1, h2]);
    lab.scaleup("--yes").exits(0);
    lab.fetch_client_cert();
    assert_eq!(lab.received("h2", "ETCD_DISCOVERY_SRV"), "example.com");
    assert_eq!(lab.received("h2", "ETCD_INITIAL_CLUSTER"), "");
    let founders = ["h1 https://h1.example.com:2380", "h2 https://h2.example.com:2380"];
    assert_eq!(lab.members("h2"), founders);

    // A new member needs no SRV record.
    lab.add_group("new_etcd", "h3");
    lab.scaleup("--yes").exits(0);
    lab.etcdctl("h3", "put grown yes").exits(0);
    assert_eq!(lab.members("h3"), [&founders[..], &["h3 https://10.77.0.13:2380"]].concat());
}

#[test]
fn srv_records_are_checked_and_then_used() {
    members_find_each_other_in_dns(ETCD, true);
}

#[test]
fn srv_records_are_used_on_3_2() {
    members_find_each_other_in_dns(V3_2, false);
}
