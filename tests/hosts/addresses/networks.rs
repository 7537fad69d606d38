//! Tests moves with names, with NAT and with IPv6, and that none of those is mistaken for a move.

use super::*;

/// Puts h1 and h2 on private networks. Their usual addresses, and their old ones, lead to them through NAT.
fn behind_nat() -> Lab {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.sh("echo 1 >/proc/sys/net/ipv4/ip_forward
            nft 'add table ip nat; add chain ip nat in { type nat hook prerouting priority -100; }'
            nft 'add chain ip nat own { type nat hook output priority -100; }'
            for n in 1 2; do
              ip link set h$n nomaster; ip address add 10.79.$n.1/24 dev h$n
              ip -n h$n address flush dev eth0; ip -n h$n address add 10.79.$n.2/24 dev eth0
              ip -n h$n route add default via 10.79.$n.1
              for public in 10.77.0.1$n 10.78.0.1$n; do
                ip address add $public/32 dev lab0
                for chain in in own; do nft add rule ip nat $chain ip daddr $public dnat to 10.79.$n.2; done
              done
            done")
        .exits(0);
    lab
}

#[test]
fn nat_is_no_move_and_no_copy_and_a_new_public_address_is_taken_up() {
    let lab = behind_nat();
    lab.list_as_root("h1 ip=10.79.1.2 access_ip=10.78.0.11, h2 ip=10.79.2.2 access_ip=10.78.0.12");
    lab.scaleup(&format!("--yes -e etcd_version={ETCD}")).exits(0);
    lab.fetch_client_cert();
    for hosts in ["h1, h2", "h1 ip=10.79.1.2, h2 ip=10.79.2.2"] {
        lab.list_as_root(hosts);
        lab.scaleup("--dry-run --exit-code").exits(0);
        lab.stop_etcd("h2");
        lab.scaleup("--yes").exits(0).says("start").never_says("renumber");
    }

    lab.list_as_root("h1 access_ip=10.77.0.11, h2 access_ip=10.77.0.12");
    lab.sh("nft insert rule ip nat in ip daddr 10.78.0.0/24 tcp dport 2379 accept").exits(0);
    lab.scaleup("--yes").exits(3).says("can't tell").never_says("is a copy from");
    lab.sh("nft flush chain ip nat in
            for n in 1 2; do nft add rule ip nat in ip daddr { 10.77.0.1$n, 10.78.0.1$n } dnat to 10.79.$n.2; done")
        .exits(0);
    lab.scaleup("--yes").exits(0);

    let members = lab.etcdctl("h2", "member list").exits(0).never_says("10.78.");
    members.says("https://10.77.0.11:2380").says("https://10.77.0.12:2380");
    lab.etcdctl("h1", "put moved yes").exits(0);
    assert_eq!(lab.received("h1", "ETCD_LISTEN_PEER_URLS"), "https://10.79.1.2:2380");
}

#[test]
fn members_move_to_names_which_then_stay_and_then_to_ipv6() {
    let lab = Lab::for_rolls("h1 h2", ETCD, QUICK);
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.list_as_root("h1 etcd_access_address=h1, h2 etcd_access_address=h2");
    lab.scaleup("--yes").exits(0);
    assert_eq!(lab.members("h1"), ["h1 https://h1:2380", "h2 https://h2:2380"]);
    for variable in ["ip", "access_ip"] {
        lab.list_as_root(&format!("h1 {variable}=10.77.0.11, h2 {variable}=10.77.0.12"));
        lab.scaleup("--dry-run --exit-code").exits(0);
    }

    lab.on_each("h1 h2", "ip address add fd00::$(uname -n | tr -d h)/64 dev eth0 nodad");
    lab.on_each("h1 h2", "printf 'fd00::1 six1\\nfd00::2 six2\\n' >>/etc/hosts");
    lab.list_as_root("h1 ip=fd00::1 etcd_access_address=six1, h2 ip=fd00::2 etcd_access_address=six2");
    lab.scaleup("--yes").exits(0);

    assert_eq!(lab.members_at("h1", "https://[fd00::2]:2379"), ["h1 https://six1:2380", "h2 https://six2:2380"]);
    lab.etcdctl_near("h2", "https://[fd00::1]:2379", "get kept").exits(0).says("yes");
}

#[test]
fn a_member_that_is_stored_under_a_name_and_loses_its_ip_address_is_no_copy() {
    let lab = Lab::on_old_network(ALL, ETCD, &format!("{QUICK}ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379\n"));
    lab.on_each(ALL, "echo 10.78.0.12 two >>/etc/hosts");
    lab.list_as_root("h1, h2 ip=10.78.0.12 etcd_access_address=two, h3");
    lab.scaleup("--yes").exits(0);
    lab.take_old_address_from("h2");
    lab.on("h2", "ip route add 10.78.0.0/24 dev eth0");
    lab.on_each(ALL, "sed -i 's/10.78.0.12 two/10.77.0.12 two/' /etc/hosts");
    lab.list_as_root("h1, h2 ip=10.77.0.12, h3");

    lab.scaleup("--yes").exits(0).never_says("copy");

    assert_eq!(lab.received("h2", "ETCD_LISTEN_PEER_URLS"), "https://10.77.0.12:2380");
    lab.etcdctl("h2", "put moved yes").exits(0);
}

#[test]
fn a_cluster_that_moves_with_quorum_keeps_its_backup_store() {
    let lab = Lab::on_old_network("h1 h2", ETCD, QUICK);
    lab.write("group_vars/all.yml", "etcd_backup_to: store\n");
    lab.scaleup("backup").exits(0);
    lab.list_with_addresses("h1 h2");

    lab.scaleup("--yes").exits(0).never_says("not backed up");

    lab.scaleup("backup").exits(0);
    lab.scaleup("backup verify").exits(0);
}

#[test]
fn a_copy_that_resolves_its_stored_name_to_itself_is_still_a_copy() {
    let lab = Lab::boot("h1:rpm h2:rpm h4:rpm h5:rpm");
    lab.seed_cluster("h1 h2", Rpm, ETCD, WILDCARDS);
    lab.list_as_root("h1 etcd_access_address=h1, h2 etcd_access_address=h2");
    lab.scaleup("--yes").exits(0);
    lab.install("h4 h5", Rpm, ETCD);
    for (original, copy) in [("h1", "h4"), ("h2", "h5")] {
        lab.copy_etcd(original, copy);
        lab.on(copy, &format!("sed -i 's/.* {original}$/127.0.1.1 {original}/' /etc/hosts"));
    }
    lab.list_as_root("h4, h5");
    let before = (lab.members("h1"), lab.term("h1"));

    lab.scaleup("--yes").exits(3).says("is a copy from a cluster that still runs");
    lab.scaleup("recover --yes").exits(0);

    assert_eq!((lab.members("h1"), lab.term("h1")), before);
    lab.assert_voters("h4=h1 h5=h2");
}
