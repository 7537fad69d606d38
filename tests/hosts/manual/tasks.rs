//! One test for each task page. It brings the hosts to the state that the page assumes.

use super::example::Example;
use crate::support::*;

const THREE: &str = "h1=etcd1 h2=etcd2 h3=etcd3";

/// Boots `hosts`, and has scaleup create a cluster on the first `members` of them.
fn created(hosts: &str, members: usize, arguments: &str) -> Lab {
    let lab = Lab::boot(hosts);
    let lines: String = (1..=members).map(|n| format!("etcd{n} ansible_host={}\n", ip(&format!("h{n}")))).collect();
    lab.write("hosts", &format!("[etcd]\n{lines}"));
    lab.scaleup(&format!("--yes {arguments}")).exits(0);
    lab
}

/// Like `created`, for three members with TLS and a key. The first is the leader.
fn three_members(hosts: &str, arguments: &str) -> Lab {
    let lab = created(hosts, 3, arguments);
    lab.fetch_client_cert();
    lab.make_leader("h1");
    lab.etcdctl("h1", "put greeting hello").exits(0);
    lab
}

#[track_caller]
fn assert_serves(lab: &Lab, voters: &str) {
    lab.assert_voters(voters);
    voters.split(' ').for_each(|voter| drop(lab.etcdctl(&voter[..2], "get greeting").says("hello")));
}

#[test]
fn tutorial() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.etcdctl_near("h1", PLAIN_LOCALHOST, "put greeting hello").exits(0);
    Example::of("tutorial", 1).run(&lab, 0);
    Example::of("tutorial", 2).run(&lab, 0);
    lab.fetch_client_cert();
    assert_serves(&lab, "h1 h2=etcd2 h3=etcd3");
}

#[test]
fn creating() {
    let lab = Lab::boot("h1 h2 h3");
    Example::of("creating", 1).run(&lab, 0);
    lab.fetch_client_cert();
    lab.assert_voters(THREE);
}

#[test]
fn bootstrap() {
    let lab = Lab::boot("h1 h2 h3 h4");
    Example::of("bootstrap", 1).run(&lab, 0);
    lab.fetch_client_cert();
    lab.assert_voters(THREE);
}

#[test]
fn growing_and_replacing() {
    let lab = created("h1 h2 h3 h4", 1, "");
    lab.fetch_client_cert();
    lab.etcdctl("h1", "put greeting hello").exits(0);
    Example::of("growing", 1).run(&lab, 0);
    assert_serves(&lab, THREE);

    lab.make_leader("h1");
    lab.cut_power("h3");
    Example::of("replacing", 1).run(&lab, 0);
    assert_serves(&lab, "h1=etcd1 h2=etcd2 h4=etcd4");
}

#[test]
fn diagnosis_and_repairing() {
    let lab = three_members("h1 h2 h3", "");
    lab.stop_etcd("h2");
    Example::of("diagnosis", 1).run(&lab, 3);
    lab.on("h2", "truncate --size 8K $(find /var/lib/etcd -name db)");
    Example::of("repairing", 1).run(&lab, 0);
    assert_serves(&lab, THREE);
}

#[test]
fn snapshots_and_recovering() {
    let lab = three_members("h1 h2 h3 h4", "");
    Example::of("snapshots", 1).run(&lab, 0);
    lab.etcdctl("h1", "del greeting").exits(0);
    Example::of("snapshots", 2).run(&lab, 0);
    assert_serves(&lab, THREE);

    ["h2", "h3"].into_iter().for_each(|host| lab.cut_power(host));
    Example::of("recovering", 1).run(&lab, 0);
    assert_serves(&lab, "h1=etcd1 h4=etcd4");
}

#[test]
fn backups() {
    let lab = three_members("h1 h2 h3", "");
    Example::of("backups", 1).run(&lab, 0);
    Example::of("backups", 2).run(&lab, 0);
    lab.scaleup("backup export etcd.db").exits(0);
    lab.sh("etcdutl snapshot status etcd.db -w json").exits(0).says("\"revision\":2");
}

#[test]
fn settings_certificates_and_guard() {
    let lab = three_members("h1 h2 h3", "");
    Example::of("settings", 1).run(&lab, 0);
    assert_eq!(lab.received("h2", "ETCD_SNAPSHOT_COUNT"), "20000");

    let serial = lab.shown("h2", 2379, "-serial");
    Example::of("certificates", 1).run(&lab, 0);
    assert_ne!(lab.shown("h2", 2379, "-serial"), serial);

    lab.make_leader("h1");
    let guard = Example::of("guard", 1);
    let rebooting = lab.in_background(&guard.prepare(&lab));
    lab.await_shutdown("h1");
    lab.power_on("h1");
    guard.check(&lab, &rebooting.end().exits(0));
    assert_serves(&lab, THREE);
}

#[test]
fn upgrading() {
    needs_etcd!(LAST_3_5);
    let lab = three_members("h1 h2 h3", &format!("-e etcd_version={LAST_3_5}"));
    Example::of("upgrading", 1).run(&lab, 0);
    lab.assert_version("h1 h2 h3", V3_6);
}

#[test]
fn defrag() {
    let lab = three_members("h1 h2 h3", "-e '{etcd_settings: {quota-backend-bytes: 16000000}}'");
    lab.churn("h1", 25).says("space exceeded");
    Example::of("defrag", 1).run(&lab, 0);
    lab.etcdctl("h1", "del '' --prefix").exits(0);
    // etcd keeps a deletion at the revision of a compaction, so one more write comes first.
    lab.etcdctl("h1", "put /service/blog/leader pg1").exits(0);
    lab.compact("h1");
    for (key, writes, bytes) in [("shop/config", 1, 30_000), ("shop/leader", 9, 9_000), ("blog/config", 2, 20_000)] {
        (0..writes)
            .for_each(|_| drop(lab.etcdctl("h1", &format!("put /service/{key} $(printf %0{bytes}d 0)")).exits(0)));
    }
    Example::of("defrag", 2).run(&lab, 0);
}

#[test]
fn tls_and_authentication() {
    let lab = created("h1 h2 h3", 3, "-e etcd_tls=false");
    Example::of("tls", 1).run(&lab, 0);
    lab.fetch_client_cert();
    lab.assert_voters(THREE);

    let authentication = Example::of("authentication", 1);
    let secrets = "vault_etcd_root_password: first-secret\nvault_patroni_password: second-secret\n";
    lab.write("group_vars/all.yml", &format!("{}{secrets}", authentication.variables));
    lab.write("vault-password", "sesame");
    authentication.run(&lab, 0);
    lab.etcdctl("h1", "--user patroni:second-secret put /service/key value").exits(0);
    lab.etcdctl("h1", "--user patroni:second-secret put /bills/key value").exits(1);
}

#[test]
fn clients() {
    let lab = created("h1 h2 h3 h5", 3, "-e etcd_tls=false");
    lab.start_patroni("h5", Patroni::Debians, &format!("etcd3:\n  hosts: {}:2379,{}:2379\n", ip("h1"), ip("h2")));
    Example::of("clients", 1).run(&lab, 0);
    assert!(lab.on("h5", &format!("cat {PATRONI_CONFIG}")).contains(&ip("h3")));
}

#[test]
fn migrating() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_with(&KUBESPRAY_HOST, "h1 h2 h3", ETCD);
    let before = lab.disks("h1 h2 h3");
    Example::of("migrating", 1).run(&lab, 0);
    assert_eq!(lab.disks("h1 h2 h3"), before);
}

#[test]
fn kubeadm() {
    needs_kubelet!();
    let lab = Lab::boot("h1");
    lab.start_kubeadm_control_plane();
    Example::of("kubeadm", 1).run(&lab, 0);
}

#[test]
fn clusters() {
    let lab = created("h1 h2", 1, "");
    lab.write("hosts", &format!("[etcd]\netcd2 ansible_host={}\n", ip("h2")));
    lab.scaleup("--yes").exits(0);
    Example::of("clusters", 1).run(&lab, 0);
}

#[test]
fn addresses() {
    let lab = three_members("h1 h2 h3", "");
    lab.add_old_network("h1 h2 h3");
    lab.write("hosts", &lab.read("hosts").replace("10.77.0.13", &format!("10.77.0.13 ip={}", old_ip("h3"))));
    lab.scaleup("--yes").exits(0);
    lab.stop_etcd("h3");
    lab.take_old_address_from("h1 h2 h3");
    Example::of("addresses", 1).run(&lab, 0);
    assert_serves(&lab, THREE);
}
