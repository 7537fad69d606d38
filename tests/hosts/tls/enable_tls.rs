//! Tests moving a running cluster from plain text to TLS.

use crate::support::*;

const ALL: &str = "h1 h2 h3";

fn plain(host: &str) -> String {
    format!("http://{}:2379", ip(host))
}

/// Creates a plaintext cluster, and then has the inventory ask for TLS. It gets the long timeouts of the lab's other
/// clusters, because before etcd 3.5 a restarted member that is slow to find the leader calls an election.
fn in_plain_text(version: &str) -> Lab {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.list_as_root("h1, h2, h3");
    let timing = "-e '{etcd_settings: {heartbeat-interval: 500, election-timeout: 2500}}'";
    lab.scaleup(&format!("--yes -e etcd_tls=false -e etcd_version={version} {timing}")).exits(0);
    lab.add_group("all:vars", "etcd_tls=true");
    lab
}

fn goes_to_tls(version: &str, has_client: bool) {
    needs_etcd!(version);
    let lab = in_plain_text(version);
    if has_client {
        lab.put(
            "h3",
            "/etc/systemd/system/kube-apiserver.service",
            &format!("[Service]\nExecStart=/usr/bin/kube-apiserver --etcd-servers={}\n", plain("h1")),
        );
        lab.add_group("kube_control_plane", "h3");
    }
    let (writer, elections) =
        (lab.start_writer(&["run"], &["h1", "h2", "h3"].map(plain), Some(version)), lab.elections(ALL));
    writer.await_more();
    let disks = lab.disks(ALL);
    lab.scaleup("--dry-run --diff --assume-ready 10.77.0.1")
        .exits(0)
        .says("gets certificates")
        .says("closes its plaintext port")
        .says("from a new CA");
    assert_eq!(lab.disks(ALL), disks);

    lab.scaleup("--yes --skip close-plaintext").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters(ALL);
    let (writes, secure) = (writer.stop().assert_kept_on(ALL), lab.keep_writing_to(ALL));
    lab.assert_refused(ALL, "").says("10.77.0.1: closing the plaintext ports is blocked");
    lab.scaleup("--yes --assume-ready 10.77.0.1").exits(0);
    for host in ALL.split(' ') {
        for port in [2379, 2380] {
            lab.sh(&format!(
                "! curl -fsm 2 http://{0}:{port}/version && ! curl -fskm 2 https://{0}:{port}/version",
                ip(host)
            ))
            .exits(0);
        }
    }
    if has_client {
        lab.on(
            "h3",
            &format!(
                "grep -F {} /etc/systemd/system/kube-apiserver.service; test -s /etc/etcd-clients/kube-apiserver/client.key",
                Lab::endpoints("h3 h1 h2").join(",")
            ),
        );
    }
    writes.assert_kept_on(ALL);
    secure.stop().assert_kept_on(ALL);
    lab.assert_elections(ALL, elections);
    lab.scaleup("--dry-run --exit-code").exits(0);
    lab.scaleup("status").exits(0);
}

#[test]
fn plain_text_ends_once_the_clients_have_moved() {
    goes_to_tls(ETCD, true);
}

#[test]
fn plain_text_ends_on_3_3() {
    goes_to_tls(V3_3, false);
}

/// With one CPU, a race at startup nearly always makes etcd hang up on plaintext gRPC, but not every time.
#[test]
fn a_member_that_would_hang_up_on_plaintext_clients_is_never_left_so() {
    let lab = in_plain_text(V3_4);
    for host in ALL.split(' ') {
        lab.put(host, "/etc/systemd/system/etcd.service.d/one-cpu.conf", "[Service]\nCPUAffinity=0\n");
        lab.on(host, "systemctl daemon-reload");
    }
    let ran = lab.scaleup("--yes --skip close-plaintext");
    if !ran.succeeded() {
        ran.exits(1).says("after each of 10 starts, etcd closes plaintext gRPC").says("one CPU");
    }
    for host in ALL.split(' ') {
        lab.sh(&format!("etcdctl --endpoints {} put through {host}", plain(host))).exits(0);
    }
}

#[test]
fn a_separate_http_listener_gets_tls_too() {
    let lab = Lab::for_rolls("h1", V3_6, &format!("ETCD_LISTEN_CLIENT_HTTP_URLS=http://{}:2378", ip("h1")));
    let ask = |scheme: &str| {
        let tls = "--cacert pki/ca.crt --cert pki/app.crt --key pki/app.key";
        lab.sh(&format!("curl -fsS -m 5 {tls} {scheme}://{}:2378/version", ip("h1"))).succeeded()
    };
    assert!(ask("http"));

    lab.scaleup("--yes -e etcd_tls=true").exits(0);

    assert!(ask("https") && !ask("http"));
}

#[test]
fn client_ports_on_loopback_alone_get_tls_and_stay_on_loopback() {
    let loopback = "ETCD_LISTEN_CLIENT_URLS=http://127.0.0.1:2379\nETCD_ADVERTISE_CLIENT_URLS=http://127.0.0.1:2379";
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    for host in ["h1", "h2"] {
        lab.on(host, &format!("echo '{loopback}' >>/etc/etcd/etcd.conf; systemctl restart etcd"));
        lab.await_serving(host, PLAIN_LOCALHOST);
    }
    lab.on("h1", "etcdctl put kept yes");

    lab.scaleup("--yes -e etcd_tls=true").exits(0);

    for host in ["h1", "h2"] {
        lab.give_credentials(host, ["/root/ca.crt", "/root/app.crt", "/root/app.key"]);
        let etcdctl = "etcdctl --command-timeout 3s --endpoints https://127.0.0.1:2379 --cacert /root/ca.crt";
        lab.try_on(host, &format!("{etcdctl} --cert /root/app.crt --key /root/app.key get kept")).exits(0).says("yes");
        lab.on(host, &format!("! {etcdctl} get kept && ! curl -fsm 2 {PLAIN_LOCALHOST}/version"));
        assert_eq!(lab.on(host, "ss -Hltn sport = 2379 | awk '{print $4}'"), "127.0.0.1:2379");
    }
    lab.scaleup("--dry-run --exit-code -e etcd_tls=true").exits(0);
}
