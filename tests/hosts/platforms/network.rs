//! Tests firewalls, hosts with several addresses, NAT and IPv6.

use crate::support::*;

fn block(lab: &Lab, host: &str, port: u16, how: &str) {
    lab.on(host, &format!("nft 'add table inet wall; add chain inet wall in {{ type filter hook input priority 0; }}; add rule inet wall in iifname eth0 tcp dport {port} {how}'"));
}

/// This runs on etcd 3.2, which has no learners, so adding an unreachable member would cost quorum.
#[test]
fn a_blocked_port_is_named_with_its_direction() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");

    for (how, symptom) in [("reject with tcp reset", "the connection was refused"), ("drop", "there was no answer")] {
        for (from, to) in [("h2", "h1"), ("h1", "h2")] {
            for (port, name) in [(2379, "client"), (2380, "peer")] {
                block(&lab, to, port, how);
                let refusal = lab
                    .assert_refused("h1", "")
                    .says(&format!("the {name} port {port} from {from} to {to} ({}) is blocked: {symptom}", ip(to)));
                assert_eq!(refusal.stderr.matches("error:").count(), 1, "{}", refusal.stderr);
                lab.on(to, "nft delete table inet wall");
            }
        }
    }
    writer.stop().assert_kept_on("h1").assert_none_failed();
}

#[test]
fn blocked_ports_are_found_before_a_conversion_and_between_new_members() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    let before = (lab.processes("h1"), lab.disks("h1"));
    lab.inventory("h1", "h2, h3");
    block(&lab, "h1", 2380, "reject");
    block(&lab, "h3", 2380, "ip saddr 10.77.0.12 reject");

    lab.scaleup("--yes")
        .exits(3)
        .says("peer port 2380 from h2 to h1")
        .says("peer port 2380 from h2 to h3")
        .never_says("from h1 to")
        .never_says("client port");
    // The only change on h1 should be the mark which records that this empty etcd is the cluster.
    lab.on("h1", "rm /var/lib/scaleup/unfinished.json; rmdir /var/lib/scaleup");
    assert_eq!((lab.processes("h1"), lab.disks("h1")), before);
    lab.on_each("h2 h3", "test ! -e /etc/etcd/ca/ca.key");
}

#[test]
fn the_address_is_the_one_that_routes_to_the_members() {
    let lab = Lab::boot("h1 h2 h3");
    lab.on_each(
        "h1 h2 h3",
        "ip link add wan type veth peer name void; ip address add 10.78.0.15/24 dev wan
                             ip link set wan up; ip link set void up; ip route add default via 10.78.0.2",
    );
    lab.seed_out_of_the_box("h1", Deb, ETCD);

    lab.inventory("h1 etcd_ip=10.77.0.11", "h2 ip=10.78.0.15, h3 ip=10.78.0.15");
    lab.scaleup("--yes").exits(3).says("h3: the address 10.78.0.15 is also used by h2");

    lab.inventory("h1", "h2, h3");
    lab.scaleup("--yes").exits(0).says("localhost → 10.77.0.11").says("h2  10.77.0.12");
    lab.fetch_client_cert();
    lab.assert_voters("h1 h2 h3");
}

#[test]
fn a_source_address_is_put_in_the_certificate_or_reported() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.on(
        "h2",
        "ip address add 10.77.0.22/24 dev eth0; ip address add 10.77.0.32/24 dev eth0
                  ip route add 10.77.0.11 dev eth0 src 10.77.0.22
                  nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }'
                  nft 'add rule ip nat out tcp dport 2380 snat to 10.77.0.32'",
    );
    lab.inventory("h1", "h2 etcd_ip=10.77.0.12");

    lab.assert_refused("h1", "")
        .says("peer port 2380 from h2 to h1 (10.77.0.11) is open, but")
        .says("10.77.0.32")
        .says("etcd_cert_alt_names");
    lab.scaleup("--yes -e etcd_cert_alt_names=10.77.0.32").exits(0);

    lab.assert_voters("h1 h2");
    lab.sh("ssh h2 cat /etc/etcd/peer.crt | openssl x509 -noout -ext subjectAltName").says("10.77.0.22");
}

/// Asserts that the last of `hosts` serves a read, and lists each of them as a voter at its address.
#[track_caller]
fn assert_voters_at(lab: &Lab, hosts: &[(&str, &str)]) {
    let ((near, _), (_, asked)) = (hosts[0], hosts[hosts.len() - 1]);
    let endpoint = format!("https://{asked}:2379");
    lab.etcdctl_near(near, &endpoint, "get anything").exits(0);
    let members = lab.members_at(near, &endpoint);
    let mut urls: Vec<&str> = members.iter().map(|line| line.split_once(' ').unwrap().1).collect();
    urls.sort();
    assert_eq!(urls, hosts.iter().map(|(_, address)| format!("https://{address}:2380")).collect::<Vec<_>>());
}

/// The lab's own bridge acts as the NAT router, and each host is behind it.
#[test]
fn behind_nat_members_listen_on_one_address_and_advertise_another() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost("h1", Deb, ETCD, "");
    lab.sh("echo 1 >/proc/sys/net/ipv4/ip_forward
            nft 'add table ip nat; add chain ip nat in { type nat hook prerouting priority -100; }'
            nft 'add chain ip nat own { type nat hook output priority -100; }'
            nft 'add chain ip nat out { type nat hook postrouting priority 100; }'
            for n in 1 2; do
              ip link set h$n nomaster; ip address add 10.79.$n.1/24 dev h$n; ip address add 10.77.0.1$n/32 dev lab0
              ip -n h$n address flush dev eth0; ip -n h$n address add 10.79.$n.2/24 dev eth0
              ip -n h$n route add default via 10.79.$n.1
              for chain in in own; do nft add rule ip nat $chain ip daddr 10.77.0.1$n dnat to 10.79.$n.2; done
              nft add rule ip nat out ip saddr 10.79.$n.2 snat to 10.77.0.1$n
            done")
        .exits(0);

    lab.inventory("h1 access_ip=10.77.0.11", "h2 etcd_ip=10.77.0.12");
    lab.scaleup("--yes").exits(3).says("etcd_ip 10.77.0.12 is on none of its interfaces");
    lab.inventory("h1 access_ip=10.77.0.11", "h2 access_ip=10.77.0.12");
    lab.scaleup("--yes").exits(0).says("localhost → 10.77.0.11").says("listens on 10.79.2.2");
    lab.assert_voters("h1=default h2");

    let old_id = lab.member_id("h1");
    lab.scaleup("--yes --replace h1").exits(0).says("listens on 10.79.1.2");
    lab.assert_voters("h1=default h2");
    assert_ne!(lab.member_id("h1"), old_id);
    lab.scaleup("--yes").exits(0).says("Nothing to do.");
}

/// The operator's machine has no route to etcd's network, and the peer port is closed on the network that SSH uses.
#[test]
fn ssh_is_on_one_network_and_etcd_on_another() {
    let lab = Lab::boot("h1 h2 h3");
    lab.sh("ip link add storage type bridge; ip link set storage up
            for n in 1 2 3; do
              ip link add s$n type veth peer name eth1 netns h$n; ip link set s$n master storage up
              ip -n h$n address add 10.78.0.1$n/24 dev eth1; ip -n h$n link set eth1 up
            done")
        .exits(0);
    ["h1", "h2", "h3"].iter().for_each(|host| block(&lab, host, 2380, "reject"));
    lab.seed_localhost("h1", Deb, ETCD, "");

    // Each new member uses its address that has a route to h1's.
    lab.inventory("h1 etcd_ip=10.78.0.11", "h2");
    lab.scaleup("--yes").exits(0);
    assert_voters_at(&lab, &[("h1", "10.78.0.11"), ("h2", "10.78.0.12")]);

    lab.inventory("h1", "h3");
    lab.add_group("old_etcd", "h2");
    lab.scaleup("--yes").exits(0);
    assert_voters_at(&lab, &[("h1", "10.78.0.11"), ("h3", "10.78.0.13")]);
    lab.assert_retired("h2", Deb);
}

#[test]
fn an_ipv6_only_member_is_converted_grown_and_replaced() {
    let lab = Lab::boot("h1 h2 h3");
    lab.sh("ip address add fd77::1/64 dev lab0 nodad
            for n in 1 2 3; do ip -n h$n -4 address flush dev eth0; ip -n h$n address add fd77::1$n/64 dev eth0 nodad; done")
        .exits(0);
    lab.seed_localhost("h1", Deb, ETCD, "");
    lab.on("h2", "ufw allow 22/tcp; ufw --force enable");
    lab.inventory(
        "fd77:0:0:0:0:0:0:11",
        "h2 ansible_host=fd77::12 etcd_ip=fd77:0000:0000:0000:0000:0000:0000:0012, h3 ansible_host=fd77::13",
    );
    lab.add_group(
        "all:vars",
        "ansible_ssh_common_args='-o StrictHostKeyChecking=accept-new', etcd_manage_firewall=true",
    );

    lab.scaleup("--yes -e etcd_ip=fe80::1").exits(2).says("link-local");
    lab.scaleup("--yes").exits(0).says("localhost → fd77::11");
    let all = [("h1", "[fd77::11]"), ("h2", "[fd77::12]"), ("h3", "[fd77::13]")];
    assert_voters_at(&lab, &all);

    lab.stop_etcd("h3");
    lab.on("h3", "rm -r /var/lib/etcd/member /etc/etcd");
    lab.scaleup("--yes --replace h3").exits(0);
    assert_voters_at(&lab, &all);
    lab.scaleup("--yes").exits(0).says("Nothing to do.");
}
