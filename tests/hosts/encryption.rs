//! A running cluster goes from plain text to TLS.

use crate::support::*;

const ALL: &str = "h1 h2 h3";

fn plain(host: &str) -> String {
    format!("http://{}:2379", ip(host))
}

fn goes_to_tls(version: &str, has_client: bool) {
    needs_etcd!(version);
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.list_as_root("h1, h2, h3");
    lab.scaleup(&format!("--yes -e etcd_tls=false -e etcd_version={version}")).exits(0);
    lab.add_group("all:vars", "etcd_tls=true");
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
    lab.scaleup("--dry-run --diff")
        .exits(0)
        .says("gets certificates")
        .says("closes its plaintext port")
        .says("from a new CA");
    assert_eq!(lab.disks(ALL), disks);

    lab.scaleup("--yes --skip close-plaintext").exits(0);
    lab.adopt_new_ca();
    lab.assert_voters(ALL);
    let (writes, secure) = (writer.stop().assert_kept_on(ALL), lab.keep_writing_to(ALL));
    if has_client {
        lab.assert_refused(ALL, "").says("h3: kube-apiserver still uses a plaintext port");
        lab.on("h3", "sed -i 's|2379$|& --etcd-cafile=/k/ca --etcd-certfile=/k/crt --etcd-keyfile=/k/key|' /etc/systemd/system/kube-apiserver.service");
    }
    lab.scaleup("--yes").exits(0);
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
                "grep -F {} /etc/systemd/system/kube-apiserver.service; test -s /k/key",
                Lab::endpoints("h3 h1 h2").join(",")
            ),
        );
    }
    writes.assert_kept_on(ALL);
    secure.stop().assert_kept_on(ALL);
    assert_eq!(lab.elections(ALL), elections);
    lab.scaleup("--dry-run --exit-code").exits(0);
    lab.scaleup("status").exits(0);
}

#[test]
fn plain_text_ends_once_the_clients_have_moved() {
    goes_to_tls(V3_5, true);
}

#[test]
fn plain_text_ends_on_3_3() {
    goes_to_tls(V3_3, false);
}
