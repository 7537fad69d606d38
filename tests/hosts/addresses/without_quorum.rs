//! Tests that `recover` brings a cluster back after all of its hosts have got new addresses.

use super::*;

/// Cuts the power under a writer, and boots the hosts with only their new addresses. Returns the last acknowledged key.
fn renumber_site(lab: &Lab, hosts: &str) -> String {
    let writer = lab.start_writer(&["run"], &hosts.split(' ').map(old_endpoint).collect::<Vec<_>>(), None);
    writer.await_more();
    hosts.split(' ').for_each(|host| lab.cut_power(host));
    let last = writer.last_key();
    lab.take_old_address_from(hosts);
    lab.power_on(hosts);
    last
}

#[test]
fn a_renumbered_site_comes_back_with_every_write_and_its_clients() {
    let lab = Lab::on_old_network(ALL, ETCD, QUICK);
    lab.start_master("h2", &ALL.split(' ').map(old_endpoint).collect::<Vec<_>>());
    let last = renumber_site(&lab, ALL);
    lab.list_with_addresses(ALL);
    lab.add_group("masters", "h2");
    lab.scaleup("status").says("h1: the cluster knows it at 10.78.0.11, which its host no longer has");
    lab.scaleup("--yes").exits(3).says("members have lost their addresses").says("run `scaleup recover`");

    lab.scaleup("recover --yes").exits(0).says("loses no acknowledged write").never_says("stop early");

    assert_moved(&lab, ALL);
    ALL.split(' ').for_each(|host| drop(lab.etcdctl(host, &format!("get {last}")).exits(0).says(&last)));
    lab.assert_master_lists("h2", &Lab::endpoints("h2 h1 h3"));
    lab.assert_survives_reboot("h1");
}

#[test]
fn it_makes_no_difference_that_etcd_still_runs_or_that_configs_were_edited() {
    let lab = Lab::on_old_network(ALL, ETCD, QUICK);
    at_old_address(&lab, "h1", "put kept yes").exits(0);
    lab.take_old_address_from(ALL);
    edit_configs(&lab, "h1 h2");
    lab.on("h1", "pkill -KILL -x etcd; systemctl restart --no-block etcd");

    lab.scaleup("--yes").exits(3).says("run `scaleup recover`");
    lab.scaleup("recover --yes").exits(0);

    assert_moved(&lab, ALL);
    lab.etcdctl("h3", "get kept").exits(0).says("yes");
}

#[test]
fn a_log_of_several_files_gets_the_new_cluster_id_on_each_series_even_if_that_is_interrupted() {
    for version in [V3_4, LAST_3_5, V3_7] {
        needs_etcd!(version);
        let lab = Lab::on_old_network("h1 h2", version, QUICK);
        let etcdctl = Lab::etcdctl_line(&old_endpoint("h1"));
        lab.sh(&format!(
            "head -c 750000 /dev/urandom | base64 -w 0 >value; for _ in $(seq 70); do {etcdctl} put big <value; done"
        ))
        .exits(0);
        assert_eq!(lab.on("h1", "ls /var/lib/etcd/member/wal/*.wal | wc -l"), "2");
        let (old, last) = (ids(&lab, &old_endpoint("h1")), renumber_site(&lab, "h1 h2"));
        // The script is killed when the first file has the new ID, and the last one is about to get it.
        let killer = "#!/bin/sh\ncase $2 in *.wal.tmp) kill -KILL $PPID; exit 1 ;; esac\nexec /bin/mv \"$@\"\n";
        ["h1", "h2"].into_iter().for_each(|host| lab.put(host, "/usr/local/bin/mv", killer));
        lab.on_each("h1 h2", "chmod +x /usr/local/bin/mv");
        lab.scaleup("recover --yes").exits(1);
        lab.on_each("h1 h2", "rm /usr/local/bin/mv");

        lab.scaleup("recover --yes").exits(0);

        assert_moved(&lab, "h1 h2");
        assert_ne!(ids(&lab, &Lab::endpoint("h1"))[0], old[0]);
        lab.etcdctl("h2", &format!("get {last}")).exits(0).says(&last);
    }
}

#[test]
fn hosts_that_have_swapped_their_addresses_are_recovered() {
    let lab = Lab::on_old_network("h1 h2", ETCD, QUICK);
    at_old_address(&lab, "h1", "put kept yes").exits(0);
    lab.stop_etcd("h1 h2");
    lab.take_old_address_from("h1 h2");
    for (host, other) in [("h1", "h2"), ("h2", "h1")] {
        lab.on(host, &format!("ip address add {}/24 dev eth0", old_ip(other)));
    }
    lab.list_as_root("h1 ip=10.78.0.12, h2 ip=10.78.0.11");

    lab.scaleup("recover --yes").exits(0);

    let members = lab.members_at("h1", &old_endpoint("h1"));
    assert_eq!(members, ["h1 https://10.78.0.12:2380", "h2 https://10.78.0.11:2380"]);
    at_old_address(&lab, "h2", "get kept").exits(0).says("yes");
}

#[test]
fn a_snapshot_is_restored_onto_renumbered_hosts_with_or_without_their_data() {
    let lab = Lab::on_old_network(ALL, ETCD, QUICK);
    at_old_address(&lab, "h1", "put kept yes").exits(0);
    lab.scaleup("snapshot saved.db").exits(0);
    at_old_address(&lab, "h1", "put kept no").exits(0);
    renumber_site(&lab, ALL);
    lab.stop_etcd("h1 h3");
    lab.on_each("h1 h3", "rm -r /var/lib/etcd/member");

    lab.scaleup("recover --from-snapshot saved.db --yes").exits(0);

    assert_moved(&lab, ALL);
    lab.etcdctl("h3", "get kept").exits(0).says("yes");
}

#[test]
fn a_recovery_that_was_killed_after_the_id_changed_is_finished_by_either_command() {
    for command in ["recover", ""] {
        let lab = Lab::on_old_network(ALL, ETCD, QUICK);
        lab.start_master("h2", &ALL.split(' ').map(old_endpoint).collect::<Vec<_>>());
        lab.add_group("masters", "h2");
        let last = renumber_site(&lab, ALL);
        lab.kill_before("recover.yml", "Start etcd", "recover");

        lab.scaleup(&format!("{command} --yes")).exits(0);

        assert_moved(&lab, ALL);
        lab.etcdctl("h3", &format!("get {last}")).exits(0).says(&last);
        lab.assert_master_lists("h2", &Lab::endpoints("h2 h1 h3"));
    }
}

#[test]
fn static_pods_of_kubeadm_move_away_and_are_recovered_back() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2");
    lab.start_kubelet("h1 h2", &format!("{MANIFESTS} {ETCD}"));
    lab.seed_kubeadm("h1", "h1", ETCD);
    lab.list_as_root("h1, h2");
    lab.scaleup("--yes").exits(0);
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.add_old_network("h1 h2");
    lab.list_as_root("h1 ip=10.78.0.11, h2 ip=10.78.0.12");
    lab.scaleup("--yes").exits(0);
    assert_eq!(lab.members_at("h1", &old_endpoint("h1")), ["h1 https://10.78.0.11:2380", "h2 https://10.78.0.12:2380"]);
    assert!(!lab.file_on("h1", &format!("{MANIFESTS}/etcd.yaml")).contains("10.77."));
    lab.take_old_address_from("h1 h2");
    lab.list_with_addresses("h1 h2");

    lab.scaleup("recover --yes").exits(0);

    lab.assert_voters("h1 h2");
    lab.etcdctl("h2", "get kept").exits(0).says("yes");
}

#[test]
fn flags_and_yaml_are_edited_in_place() {
    for (installer, names) in
        [(&UNIT_WITH_FLAGS, "h1 h2"), (&UNIT_WITH_YAML, "h1 h2"), (&KUBESPRAY_HOST, "h1=etcd1 h2=etcd2")]
    {
        let lab = Lab::boot("h1 h2");
        lab.seed_with(installer, "h1 h2", ETCD);
        lab.etcdctl("h1", "put kept yes").exits(0);
        lab.add_old_network("h1 h2");
        lab.list_as_root("h1 ip=10.78.0.11, h2 ip=10.78.0.12");
        lab.scaleup("--yes").exits(0);
        lab.take_old_address_from("h1 h2");
        lab.list_with_addresses("h1 h2");

        lab.scaleup("recover --yes").exits(0);

        lab.assert_voters(names);
        lab.etcdctl("h2", "get kept").exits(0).says("yes");
    }
}
