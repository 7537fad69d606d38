//! Tests moves in a cluster that has quorum, where members move one at a time.

use super::*;

const CREDENTIALS: [&str; 3] = ["/etc/store/ca.crt", "/etc/store/client.crt", "/etc/store/client.key"];

/// Writes with etcdctl, which knows the old and the new endpoints, until the file `done` appears.
fn keep_writing_anywhere(lab: &Lab) -> Background {
    let endpoints: Vec<String> = ALL.split(' ').flat_map(|host| [old_endpoint(host), Lab::endpoint(host)]).collect();
    let put = format!("{} --command-timeout 20s put load/$n $n >/dev/null", Lab::etcdctl_line(&endpoints.join(",")));
    lab.in_background(&format!(
        "for n in $(seq 3000); do [ ! -e done ] || break; {put} 2>>write-errors || echo failed $n; echo $n >written; sleep 0.1; done"
    ))
}

#[test]
fn a_whole_cluster_moves_to_another_network_with_no_failed_write() {
    let lab = Lab::on_old_network(ALL, ETCD, "");
    lab.start_master("h1", &ALL.split(' ').map(old_endpoint).collect::<Vec<_>>());
    lab.scaleup("--dry-run --exit-code").exits(0);
    let before: Vec<[u64; 2]> = ALL.split(' ').map(|host| ids(&lab, &old_endpoint(host))).collect();
    lab.list_with_addresses(ALL);
    lab.add_group("masters", "h1");
    lab.scaleup("status").says("h2: the cluster knows it at 10.78.0.12, but the inventory gives another address");
    let writer = keep_writing_anywhere(&lab);
    lab.await_file("written");

    let ran = lab.scaleup("--yes").exits(0).says("10.78.0.12 → 10.77.0.12");

    lab.write("done", "");
    assert_eq!(writer.end().exits(0).stdout, "", "{}\n{}", lab.read("write-errors"), ran.transcript());
    let keys = lab.etcdctl("h2", "get load/ --prefix --keys-only").exits(0).stdout;
    assert_eq!(keys.split_whitespace().count().to_string(), lab.read("written").trim());
    lab.take_old_address_from(ALL);
    assert_eq!(ALL.split(' ').map(|host| ids(&lab, &Lab::endpoint(host))).collect::<Vec<_>>(), before);
    assert_moved(&lab, ALL);
    let mut listed: Vec<String> =
        serde_json::from_value(lab.master_log("h1", "started").pop().unwrap()["urls"].clone()).unwrap();
    listed.sort();
    assert_eq!(listed, Lab::endpoints(ALL));
    lab.assert_survives_reboot("h3");
}

#[test]
fn patroni_keeps_its_primary_while_every_member_moves() {
    let lab = Lab::on_old_network(ALL, ETCD, "");
    let ([ca, certificate, key], hosts) = (CREDENTIALS, "10.78.0.11:2379,10.78.0.12:2379,10.78.0.13:2379");
    let store =
        format!("etcd3:\n  hosts: {hosts}\n  protocol: https\n  cacert: {ca}\n  cert: {certificate}\n  key: {key}\n");
    for (host, more) in [("h1", ""), ("h2", "  use_proxies: true\n")] {
        lab.give_credentials(host, CREDENTIALS);
        lab.start_patroni(host, Patroni::Debians, &format!("{store}{more}"));
    }
    let inserter = lab.keep_inserting("h1 h2");
    lab.list_with_addresses(ALL);
    lab.scaleup("--yes").exits(3).says("which scaleup doesn't manage");
    lab.add_group("etcd_clients", "h1, h2");

    lab.scaleup("--yes").exits(0);

    lab.take_old_address_from(ALL);
    inserter.assert_undisturbed();
    assert_moved(&lab, ALL);
    assert!(!lab.file_on("h2", PATRONI_CONFIG).contains("10.78."));
}

#[test]
fn one_member_that_has_lost_its_address_keeps_its_data_in_whatever_state_it_is_found() {
    for state in ["running", "stopped", "edited", "updated"] {
        let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
        lab.add_old_network(ALL);
        lab.seed_cluster_at(ALL, Rpm, ETCD, QUICK, |host| if host == "h3" { old_ip(host) } else { ip(host) });
        // The others' certificates have only their usual addresses, so they must not connect from the old network.
        lab.take_old_address_from("h1 h2");
        lab.list_as_root("h1, h2, h3");
        let id = ids(&lab, &old_endpoint("h3"));
        lab.take_old_address_from("h3");
        match state {
            "stopped" => lab.stop_etcd("h3"),
            "edited" => {
                edit_configs(&lab, "h3");
                lab.on("h3", "systemctl restart --no-block etcd");
            }
            "updated" => {
                lab.etcdctl("h1", &format!("member update {:x} --peer-urls https://10.77.0.13:2380", id[1])).exits(0);
            }
            _ => {}
        }
        eventually("the other two have a leader", || lab.etcdctl("h1", "put meanwhile yes").succeeded());
        let (writer, others) = (lab.keep_writing_to("h1 h2"), lab.processes("h1 h2"));

        lab.scaleup("--yes").exits(0).says("renumber h3");

        writer.stop().assert_kept_on(ALL).assert_none_failed();
        assert_eq!((ids(&lab, &Lab::endpoint("h3")), lab.processes("h1 h2")), (id, others), "{state}");
        assert_moved(&lab, ALL);
    }
}

#[test]
fn the_only_member_moves_without_a_recovery() {
    let lab = Lab::on_old_network("h1", ETCD, "");
    at_old_address(&lab, "h1", "put kept yes").exits(0);
    lab.cut_power("h1");
    lab.take_old_address_from("h1");
    lab.power_on("h1");

    lab.scaleup("--yes").exits(0);

    lab.etcdctl("h1", "get kept").exits(0).says("yes");
    assert_moved(&lab, "h1");
}

#[test]
fn a_member_goes_back_if_the_others_cannot_reach_its_new_address() {
    let lab = Lab::on_old_network(ALL, ETCD, QUICK);
    lab.on(
        "h1",
        "nft add table inet lab; nft add chain inet lab input '{ type filter hook input priority 0; }'
        nft add rule inet lab input ip daddr 10.77.0.11 tcp dport 2380 reject with tcp reset",
    );
    lab.list_as_root("h1 etcd_access_address=nowhere.example.com, h2, h3");
    lab.scaleup("--yes").exits(3).says("h2 can't resolve it");
    lab.list_as_root("h1 ip=10.77.0.11, h2, h3");
    let config = lab.file_on("h1", "/etc/etcd/etcd.conf");

    lab.scaleup("--yes").exits(1).says("can't reach this member at https://10.77.0.11:2380");

    assert_eq!(lab.file_on("h1", "/etc/etcd/etcd.conf"), config);
    at_old_address(&lab, "h1", "member list").exits(0).says("https://10.78.0.11:2380").never_says("10.77.");
}

#[test]
fn without_the_key_of_the_ca_nothing_moves_until_certificates_are_supplied() {
    let lab = Lab::on_old_network("h1", ETCD, "");
    lab.on("h1", "rm /etc/etcd/ca/ca.key");
    lab.list_with_addresses("h1");
    let before = (lab.disks("h1"), lab.processes("h1"));

    lab.scaleup("--yes").exits(3).says("its certificate lacks 10.77.0.11").says("etcd_certs_dir");

    assert_eq!((lab.disks("h1"), lab.processes("h1")), before);
    for port in ["server", "peer"] {
        lab.issue("ca", &format!("certs/h1/{port}"), "IP:10.77.0.11,IP:10.78.0.11", "serverAuth,clientAuth", "");
    }
    lab.scaleup("--yes -e etcd_certs_dir=certs").exits(0);
    lab.assert_voters("h1");
}

#[test]
fn a_member_that_is_only_switched_off_is_waited_for_rather_than_recovered_from() {
    let lab = Lab::on_old_network(ALL, ETCD, QUICK);
    lab.cut_power("h2");
    lab.take_old_address_from("h3");

    lab.scaleup("--yes").exits(3).says("Bring h2 back");
}

#[test]
fn old_addresses_on_the_same_network_are_removed_one_at_a_time_as_advised() {
    let lab = Lab::for_guards(ALL, ETCD, "");
    let new_ip = |host: &str| format!("10.77.0.4{}", &host[1..]);
    for host in ALL.split(' ') {
        let promote = "echo 1 >/proc/sys/net/ipv4/conf/eth0/promote_secondaries";
        lab.call(&["near", host, "sh", "-ec", &format!("{promote}; ip address add {}/24 dev eth0", new_ip(host))])
            .exits(0);
    }
    let line = |host: &str| {
        format!("{host} ip={0} ansible_host={0} ansible_ssh_common_args='-o HostKeyAlias={host}'", new_ip(host))
    };
    lab.list_as_root(&ALL.split(' ').map(line).collect::<Vec<_>>().join(", "));
    lab.scaleup("--yes").exits(0).says("Remove those from one host at a time");
    let endpoints: Vec<String> = ALL.split(' ').map(|host| format!("https://{}:2379", new_ip(host))).collect();
    let writer = lab.start_writer(&["run"], &endpoints, None);

    for host in ALL.split(' ') {
        let remove = format!("$LAB_INSIDE near {host} ip address delete {}/24 dev eth0", ip(host));
        lab.guard(&format!("{host} -- sh -ec '{remove}; $LAB_INSIDE on {host} systemctl restart etcd'")).exits(0);
        writer.await_more();
    }

    writer.stop().assert_kept_at("h1", &endpoints[0]);
    lab.sh(&format!("{} endpoint health", Lab::etcdctl_line(&endpoints.join(",")))).exits(0);
}
