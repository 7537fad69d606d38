//! Tests a cluster in kubespray's layout that has a second etcd for Kubernetes events on the same hosts.

use crate::support::*;

const ALL: &str = "h1 h2 h3";

/// Writes an inventory with the variables of kubespray's sample.
fn list(lab: &Lab, hosts: &str) {
    let line = |host: &str| format!("{host} ip={} etcd_member_name=etcd{}", ip(host), &host[1..]);
    lab.list_as_root(&hosts.split(' ').map(line).collect::<Vec<_>>().join(", "));
    lab.write(
        "group_vars/all/etcd.yml",
        "etcd_data_dir: /var/lib/etcd\netcd_deployment_type: host\netcd_events_cluster_enabled: true\n",
    );
}

fn kubespray(machines: &str, members: &str, version: &str) -> Lab {
    let lab = Lab::boot(machines);
    lab.seed_with(&KUBESPRAY_HOST, members, version);
    lab.seed_kubespray_events(members);
    list(&lab, members);
    lab
}

#[track_caller]
fn assert_both(lab: &Lab, hosts: &str) {
    let main: Vec<String> = hosts.split(' ').map(|host| format!("{host}=etcd{}", &host[1..])).collect();
    lab.assert_voters(&main.join(" "));
    lab.assert_events_voters(hosts);
}

#[test]
fn both_clusters_follow_the_replacement_of_a_dead_host_with_no_flags() {
    let lab = kubespray("h1 h2 h3 h4", ALL, ETCD);
    lab.scaleup("--dry-run --exit-code").exits(0);
    lab.cut_power("h3");
    list(&lab, "h1 h2 h4");
    lab.add_group("old_etcd", "h3 ip=10.77.0.13");

    lab.scaleup("--yes").exits(0);

    assert_both(&lab, "h1 h2 h4");
    let tls_files = |file: &str| lab.on("h4", &format!("grep -E '^ETCD_.*_FILE' {file} | sort"));
    assert_eq!(tls_files("/etc/etcd-events.env"), tls_files("/etc/etcd.env"));
    lab.on("h4", "grep -q member-h4.pem /etc/etcd-events.env; test -s /var/lib/etcd-events/member/snap/db");
    lab.assert_survives_reboot("h4");
    lab.await_serving("h4", &events_endpoint("h4"));
}

#[test]
fn guard_counts_the_events_cluster_whether_or_not_the_inventory_names_it() {
    let lab = kubespray(ALL, ALL, ETCD);
    lab.guard("h1").exits(0);
    lab.on("h3", "systemctl stop etcd-events");

    for arguments in ["", "--cluster default", "-e etcd_events_cluster_enabled=false"] {
        lab.guard(&format!("h1 {arguments}")).exits(3).says("h3");
    }

    lab.guard("h3").exits(0);
    lab.scaleup("--yes").exits(0);
    assert_both(&lab, ALL);
    lab.guard("h1 -e etcd_events_cluster_enabled=false").exits(0);
}

#[test]
fn a_guard_holds_a_rebooting_host_until_both_of_its_members_are_back() {
    let lab = kubespray(ALL, ALL, ETCD);
    let leader = |host: &str| {
        let status = lab.etcdctl_near(host, &events_endpoint(host), "endpoint status -w json").exits(0).json_lines();
        status[0][0]["Status"]["leader"] == status[0][0]["Status"]["header"]["member_id"]
    };
    let host = ALL.split(' ').find(|host| leader(host)).unwrap();
    let other = ALL.split(' ').find(|other| *other != host).unwrap();
    lab.on(host, "systemctl disable -q etcd-events");

    let job = format!("sh -c 'touch began; {}; ssh root@{host} reboot'", until_file("go"));
    let rebooting = lab.in_background(&Lab::scaleup_line(&format!("guard {host} --reboot --timeout 5m -- {job}")));
    lab.await_file("began");
    assert!(!leader(host) && !lab.leads(host));
    lab.guard(other).exits(3).says(&format!("held: {host}"));
    lab.write("go", "");
    lab.await_shutdown(host);
    lab.power_on(host);
    lab.await_serving(host, &Lab::endpoint(host));

    lab.guard(other).exits(3);
    lab.on(host, "ls /var/lib/scaleup/holds/*.json; systemctl start etcd-events");
    rebooting.end().says(&format!("{host}: released"));
    assert_both(&lab, ALL);
    lab.on_each(ALL, "! ls /var/lib/scaleup/holds/*.json");
}

#[test]
fn one_new_ca_lets_a_host_join_both_after_the_old_key_was_lost() {
    let lab = kubespray(ALL, "h1 h2", ETCD);
    lab.on_each("h1 h2", "rm /etc/ssl/etcd/ssl/ca-key.pem");
    list(&lab, ALL);
    lab.assert_refused("h1 h2", "").says("--new-ca");

    lab.scaleup("--yes --new-ca").exits(0).says("Wrote etcd-ca-bundle.crt");

    assert_eq!(lab.read("etcd-ca-bundle.crt").matches("BEGIN").count(), 2);
    lab.sh("cp etcd-ca-bundle.crt pki/ca.crt").exits(0);
    assert_both(&lab, ALL);
    lab.scaleup("--dry-run --exit-code").exits(0);
}

#[test]
fn a_run_for_one_cluster_leaves_the_marks_of_the_other_alone() {
    let lab = kubespray("h1", "h1", ETCD);
    let marks = || lab.on("h1", "cd /var/lib/scaleup; find . -name rolling.json");
    lab.kill_before("roll.yml", "Restart etcd", "--cluster events -e '{etcd_settings: {max-txn-ops: 200}}'");
    assert_eq!(marks(), "./port-2383/rolling.json");

    lab.scaleup("restart --yes --cluster default").exits(0).never_says("settle");
    assert_eq!(marks(), "./port-2383/rolling.json");

    // The last release kept every cluster's marks in one place.
    lab.on("h1", "mv /var/lib/scaleup/port-2383/rolling.json /var/lib/scaleup/");
    lab.scaleup("--yes --cluster default").exits(0).never_says("settle");
    assert_eq!(marks(), "./rolling.json");
    lab.scaleup("--yes").exits(0).says("settle");
    assert_eq!(marks(), "");
    assert!(!lab.file_on("h1", "/etc/etcd-events.env").contains("MAX_TXN_OPS"));
}

#[test]
fn shared_certificates_are_renewed_once_and_a_new_ca_serves_both_until_a_host_leaves() {
    let lab = kubespray(ALL, ALL, ETCD);
    let serial = |port| lab.shown("h2", port, "-serial");
    let old = serial(2379);

    let renewal = lab.scaleup("rotate-certs --yes --output json").exits(0);

    assert_eq!(renewal.hosts_in_order("roll").len(), 3);
    assert!(serial(2379) != old && serial(2383) == serial(2379));
    lab.scaleup("rotate-certs --ca --yes").exits(0);
    assert_both(&lab, ALL);
    lab.scaleup("rotate-certs --drop-old-ca --yes").exits(0);
    assert!(
        !lab.etcdctl_near("h1", &events_endpoint("h1"), "--dial-timeout 1s --command-timeout 1s get a").succeeded()
    );
    lab.sh("rm -r pki").exits(0);
    lab.fetch_client_cert();
    assert_both(&lab, ALL);
    lab.on_each(
        ALL,
        "test $(grep -c BEGIN /etc/ssl/etcd/ssl/ca.pem) = 1; test -z \"$(find /var/lib/scaleup -name 'ca-rot*')\"",
    );

    list(&lab, "h1 h2");
    lab.add_group("old_etcd", "h3");
    lab.scaleup("--yes").exits(0);
    assert_both(&lab, "h1 h2");
    assert!(!lab.runs_etcd("h3"));
    lab.on("h3", "test ! -e /etc/ssl/etcd/ssl/ca/ca.key");
}

#[test]
fn both_are_upgraded_and_rolled_back_though_they_share_one_program() {
    needs_etcd!(LAST_3_5);
    let lab = kubespray(ALL, ALL, LAST_3_5);
    [V3_6, LAST_3_5].into_iter().for_each(|version| lab.write_archive(version));
    let to = |version: &str| format!("-e etcd_version={version} -e etcd_archive=etcd-v{version}.tar");
    let assert_both_run = |version: &str| {
        lab.assert_version(ALL, version);
        for host in ALL.split(' ') {
            lab.etcdctl_near(host, &events_endpoint(host), "endpoint status").exits(0).says(version);
        }
        assert_both(&lab, ALL);
    };

    lab.scaleup(&format!("--yes {}", to(V3_6))).exits(0);
    assert_both_run(V3_6);

    // The events cluster would be left with a program that can't open its data.
    lab.assert_refused(ALL, &to(LAST_3_5)).says("give that etcd its own copy of the binary");
    lab.on_each(
        ALL,
        "mkdir /opt/events; cp /usr/local/bin/etcd /opt/events/
         sed -i s,/usr/local/bin,/opt/events, /etc/systemd/system/etcd-events.service; systemctl daemon-reload",
    );
    lab.scaleup("restart --yes --cluster events").exits(0);
    lab.scaleup(&format!("--yes {}", to(LAST_3_5))).exits(0);
    assert_both_run(LAST_3_5);
    lab.assert_survives_reboot("h1");
    lab.await_serving("h1", &events_endpoint("h1"));
}

#[test]
fn both_move_to_new_addresses_and_each_is_recovered_by_name() {
    let lab = kubespray("h1 h2", "h1 h2", ETCD);
    lab.add_old_network("h1 h2");
    lab.write("hosts", &lab.read("hosts").replace("10.77.", "10.78."));
    lab.scaleup("--yes").exits(0);
    lab.take_old_address_from("h1 h2");
    list(&lab, "h1 h2");

    lab.scaleup("recover --yes").exits(2).says("--cluster");
    lab.scaleup("recover --yes --cluster default").exits(0);
    lab.scaleup("recover --yes --cluster events").exits(0);

    assert_both(&lab, "h1 h2");
}

#[test]
fn tuning_variables_apply_to_both_and_may_come_from_k8s_cluster() {
    let lab = kubespray("h1", "h1", ETCD);
    lab.add_group("kube_node", "h1");
    lab.write("group_vars/k8s_cluster/k8s-cluster.yml", "our_quota: 3221225472\n");
    lab.write("group_vars/etcd.yml", "etcd_quota_backend_bytes: '{{ our_quota }}'\netcd_compaction_retention: '4'\n");

    lab.scaleup("--yes").exits(0);

    for unit in ["etcd", "etcd-events"] {
        let environment = lab.on("h1", &format!(r"tr '\0' ' ' </proc/$(systemctl show -P MainPID {unit})/environ"));
        for setting in ["ETCD_QUOTA_BACKEND_BYTES=3221225472 ", "ETCD_AUTO_COMPACTION_RETENTION=4 "] {
            assert!(format!("{environment} ").contains(setting), "{unit}: {environment}");
        }
    }
    lab.scaleup("--dry-run --exit-code").exits(0);
}
