//! Two long tests that each make many changes to one cluster, so that `make test` runs every playbook on real hosts.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::support::*;

const OF_A_NEW_CLUSTER: &str =
    "create prepare roll stage raft_snapshot settle downgrade compact defrag disarm users auth";
const OF_AN_OLD_CLUSTER: &str =
    "convert join start copy_ca remove retire revive delete_ca trust fetch recover stop unpack reinstall restore";
/// These playbooks need a kubelet, a client or a second network. Other tests in core.txt check that they run.
const OF_OTHER_TESTS: &str = "place_pods kubeadm repoint renumber";

/// The playbooks that have finished successfully so far in a test.
#[derive(Default)]
struct Finished(RefCell<BTreeSet<String>>);

impl Finished {
    #[track_caller]
    fn note(&self, ran: CommandOutput) -> CommandOutput {
        let ran = ran.exits(0);
        let names = ran.stderr.lines().filter_map(|line| line.strip_prefix("✓ ")?.split(' ').next());
        self.0.borrow_mut().extend(names.map(str::to_owned));
        ran
    }

    #[track_caller]
    fn assert_has(&self, playbooks: &str) {
        let missing: Vec<&str> = playbooks.split(' ').filter(|name| !self.0.borrow().contains(*name)).collect();
        assert_eq!(missing, Vec::<&str>::new());
    }
}

#[test]
fn no_playbook_is_left_out() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/playbooks")).unwrap();
    let playbooks: BTreeSet<String> = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    let run = [OF_A_NEW_CLUSTER, OF_AN_OLD_CLUSTER, OF_OTHER_TESTS].into_iter().flat_map(|names| names.split(' '));
    assert_eq!(run.map(|name| format!("{name}.yml")).collect::<BTreeSet<_>>(), playbooks);
}

#[test]
fn a_new_cluster_gets_tls_an_upgrade_and_a_rollback_a_new_ca_space_and_users() {
    needs_etcd!(LAST_3_5);
    let (lab, finished) = (Lab::boot("h1:rpm h2:rpm"), Finished::default());
    let run = |arguments: &str| finished.note(lab.scaleup(&format!("--yes {arguments}")));
    lab.list_as_root("h1, h2");
    let settings = "{etcd_settings: {enable-v2: true, snapshot-count: 500, quota-backend-bytes: 16000000}}";
    run(&format!("-e etcd_tls=false -e etcd_version={LAST_3_5} -e '{settings}'"));
    lab.sh(&format!("etcdctl --endpoints http://{}:2379 put kept yes", ip("h1"))).exits(0);

    run("-e etcd_tls=true");
    lab.fetch_client_cert();
    // With the v2 API on, a health request leaves an entry in the log that etcd 3.6 must not replay.
    lab.ask_health("h1").exits(0);
    let upgrade = run(&format!("-e etcd_version={V3_6}"));
    lab.assert_version("h1 h2", V3_6);
    finished.note(lab.undo(&upgrade));
    lab.assert_version("h1 h2", LAST_3_5);
    lab.kill_before("roll.yml", "Restart etcd", "-e '{etcd_settings: {max-txn-ops: 200}}'");
    run("");

    run("rotate-certs --ca");
    run("rotate-certs --drop-old-ca");
    assert!(!lab.etcdctl("h1", "--dial-timeout 1s --command-timeout 1s get kept").succeeded());
    lab.sh("rm -r pki").exits(0);
    lab.fetch_client_cert();

    lab.churn("h1", 25).says("space exceeded");
    run("defrag");
    lab.etcdctl("h2", "put cured yes").exits(0);

    run("-e etcd_auth=true -e etcd_root_password=secret");
    lab.etcdctl("h2", "get kept").exits(1);
    lab.etcdctl("h2", "--user root:secret get kept").exits(0).says("yes");
    finished.assert_has(OF_A_NEW_CLUSTER);
}

#[test]
fn an_old_cluster_grows_moves_expires_loses_its_ca_and_its_quorum_and_is_restored() {
    let (lab, finished) = (Lab::boot("h1:rpm h2:rpm h3:rpm"), Finished::default());
    let run = |members: &str, leaving_members: &str, arguments: &str| {
        lab.list_as_root(members);
        lab.add_group("old_etcd", leaving_members);
        finished.note(lab.scaleup(&format!("--yes {arguments}")))
    };
    lab.seed_localhost("h1", Rpm, V3_4, "");
    run("h1, h2", "", "");
    lab.etcdctl("h2", "put kept yes").exits(0);
    lab.stop_etcd("h2");
    run("h2", "h1", "");
    lab.assert_voters("h2");

    let long_ago = "-startdate 20200101000000Z -enddate 20210101000000Z";
    lab.issue("ca", "pki/expired", &format!("IP:{},IP:127.0.0.1", ip("h2")), "serverAuth,clientAuth", long_ago);
    for ending in ["crt", "key"] {
        lab.put("h2", &format!("/etc/etcd/server.{ending}"), &lab.read(&format!("pki/expired.{ending}")));
    }
    run("h2", "", "rotate-certs");
    run("h3", "h2", "");
    lab.assert_voters("h3");

    lab.on_each("h1 h3", "rm /etc/etcd/ca/ca.key");
    run("h2, h3", "", "--new-ca");
    lab.sh("cp etcd-ca-bundle.crt pki/ca.crt").exits(0);
    run("h2, h3", "", "--replace h2");
    lab.assert_voters("h2 h3");

    lab.cut_power("h2");
    run("h3", "h2", "recover --assume-dead h2");
    let upgrade = run("h3", "", &format!("-e etcd_version={V3_5}"));
    lab.etcdctl("h3", "put kept no").exits(0);
    finished.note(lab.undo(&upgrade));

    lab.assert_version("h3", V3_4);
    lab.etcdctl("h3", "get kept").exits(0).says("yes");
    finished.assert_has(OF_AN_OLD_CLUSTER);
}
