//! Tests converting a sole member on localhost, so that the cluster can grow.

use crate::support::*;

const TLS_LOCALHOST: &str = "https://localhost:2379";

fn starts(lab: &Lab, host: &str, kind: Kind) -> usize {
    lab.on(host, &format!("journalctl -q -o cat -u {} -t systemd | grep -c ^Start[i]ng || true", kind.unit()))
        .parse()
        .unwrap()
}

fn v2(lab: &Lab, host: &str, options: &str, arguments: &str) -> String {
    lab.on(host, &format!("ETCDCTL_API=2 /lab/bin/{V3_2}/etcdctl --no-sync {options} {arguments}"))
}

#[test]
fn an_openshift_member_on_3_2_keeps_its_v2_keys_its_name_and_its_clients() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_localhost("h1", Rpm, V3_2, "");
    lab.on(
        "h1",
        "sed -i 's/TRUSTED_CA_FILE/CA_FILE/; /CLIENT_CERT_AUTH/d' /etc/etcd/etcd.conf; systemctl restart etcd",
    );
    let tls = |at: &str| {
        format!(
            "--endpoints {at} --ca-file /etc/etcd/ca.crt --cert-file /etc/etcd/server.crt --key-file /etc/etcd/server.key"
        )
    };
    v2(&lab, "h1", &tls(TLS_LOCALHOST), "set /old/key kept");
    let (writer, starts_before) = (lab.keep_writing("h1", TLS_LOCALHOST), starts(&lab, "h1", Rpm));

    lab.inventory("h1", "h2, h3");
    lab.scaleup("--yes").exits(0).says("localhost → 10.77.0.11").says("copies the data folder");

    lab.assert_voters("h1=default h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
    assert_eq!(starts(&lab, "h1", Rpm), starts_before + 1);
    assert_eq!(v2(&lab, "h3", &tls(&Lab::endpoint("h3")), "get /old/key"), "kept");
    lab.on("h1", "grep -q /old/key /var/backups/scaleup/*/data/member/wal/*.wal");
    lab.on("h1", &format!("/lab/bin/{ETCD}/etcdutl snapshot restore /var/backups/scaleup/*/before-convert-h1.db --data-dir /tmp/restored"));
    lab.on(
        "h1",
        &format!(
            "systemd-run /lab/bin/{ETCD}/etcd --data-dir /tmp/restored --listen-peer-urls http://localhost:3380 \
     --listen-client-urls http://localhost:3379 --advertise-client-urls http://localhost:3379"
        ),
    );
    lab.await_serving("h1", "http://localhost:3379");
    lab.etcdctl_near("h1", "http://localhost:3379", "get load/1").says("load/1");
    lab.on("h1", "systemctl stop 'run-*.service'");
    lab.sh("openssl s_client -connect h1:2379 </dev/null 2>/dev/null | openssl x509 -noout -ext subjectAltName")
        .says("etcd.example.com");
    for host in ["h1", "h2"] {
        let anonymous = lab
            .sh(&format!("etcdctl --endpoints {} --cacert pki/ca.crt --command-timeout 1s get x", Lab::endpoint(host)));
        assert!(!anonymous.succeeded(), "{host} still demands a certificate");
    }
    lab.scaleup("--yes").exits(0).says("Nothing to do.");
}

#[test]
fn a_container_whose_stored_peer_url_leads_nowhere_is_converted() {
    let lab = Lab::boot("h1 h2 h3");
    let stored = "ETCD_INITIAL_ADVERTISE_PEER_URLS=http://10.77.0.11:2380\nETCD_INITIAL_CLUSTER=default=http://10.77.0.11:2380\n";
    lab.seed_localhost("h1", Docker, ETCD, stored);
    lab.install("h2 h3", Docker, ETCD);
    assert_eq!(lab.members_at("h1", TLS_LOCALHOST), ["default http://10.77.0.11:2380"]);
    let (writer, starts_before) = (lab.keep_writing("h1", TLS_LOCALHOST), starts(&lab, "h1", Docker));

    lab.inventory("h1", "h2, h3");
    lab.scaleup("--yes").exits(0).says("http://10.77.0.11:2380 → https://10.77.0.11:2380").never_says("v2 keys");

    lab.assert_voters("h1=default h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
    assert_eq!(starts(&lab, "h1", Docker), starts_before + 1);
    lab.assert_survives_reboot("h1");
}

#[test]
fn a_config_edited_by_hand_needs_only_the_stored_url_changed() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_localhost("h1", Deb, V3_4, "");
    lab.place_certificates("h1", "IP:10.77.0.11");
    let peer = format!(
        "ETCD_LISTEN_PEER_URLS=https://10.77.0.11:2380\nETCD_INITIAL_ADVERTISE_PEER_URLS=https://10.77.0.11:2380\n{}",
        Lab::peer_tls()
    );
    lab.on("h1", &format!("sed -i s/localhost/10.77.0.11/ /etc/default/etcd; echo '{peer}' >>/etc/default/etcd; systemctl restart etcd"));
    assert_eq!(lab.members("h1"), ["default http://localhost:2380"]);
    let (writer, before) = (lab.keep_writing("h1", &Lab::endpoint("h1")), lab.processes("h1"));

    lab.inventory("h1", "h2, h3");
    lab.scaleup("--yes").exits(0).says("no restart").says("saved snapshot");

    lab.assert_voters("h1=default h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3").assert_none_failed();
    assert_eq!(lab.processes("h1"), before);
}

/// h2 runs etcd with the package's default config, and h3 did. Both have the same cluster ID and member ID as h1.
#[test]
fn debians_own_instance_gets_a_new_ca_and_its_untouched_twins_are_set_aside() {
    let lab = Lab::boot("h1 h2 h3 h4 h5");
    lab.install("h1 h2 h3", Deb, V3_4);
    lab.etcdctl_near("h2", PLAIN_LOCALHOST, "endpoint health").exits(0);
    lab.on("h3", "systemctl stop etcd");
    lab.on("h1", "echo GOMAXPROCS=1 >>/etc/default/etcd");
    let writer = lab.keep_writing("h1", PLAIN_LOCALHOST);

    lab.write("hosts", "h3\nh2\nh1\n");
    lab.scaleup("--yes").exits(0).says("from a new CA").says("sets aside the unused etcd in /var/lib/etcd/default");
    lab.fetch_client_cert();
    lab.assert_voters("h1 h2 h3");
    lab.on_each("h2 h3", "ls /var/backups/scaleup/*/unused/var/lib/etcd/default/member/wal/*.wal");
    assert_eq!(lab.received("h1", "GOMAXPROCS"), "1");
    for (host, open) in [("h1", "http://10.77.0.11:2379"), ("h2", PLAIN_LOCALHOST)] {
        assert!(!lab.etcdctl_near(host, open, "--command-timeout 1s get x").succeeded(), "{open} on {host}");
    }
    assert!(
        !lab.sh("etcdctl --endpoints https://10.77.0.11:2379 --cacert pki/ca.crt --command-timeout 1s get x")
            .succeeded()
    );

    lab.write("hosts", "h[1:5]\n");
    lab.scaleup("--yes").exits(0).never_says("new CA");
    lab.assert_voters("h1 h2 h3 h4 h5");
    writer.stop().assert_kept_on("h1 h2 h3 h4 h5");
    for host in ["h1", "h3", "h5"] {
        assert_eq!(lab.on(host, "stat -c '%U %a' /etc/etcd/ca/ca.key"), "root 600");
        assert_eq!(lab.on(host, "cat /etc/etcd/ca/ca.key"), lab.on("h2", "cat /etc/etcd/ca/ca.key"));
    }
}

#[test]
fn the_rpms_own_instance_on_3_2_keeps_its_plaintext_clients() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_out_of_the_box("h1", Rpm, V3_2);
    lab.seed_out_of_the_box("h2", Rpm, V3_2);
    v2(&lab, "h1", "", "set /_hidden kept");
    let writer = lab.keep_writing("h1", PLAIN_LOCALHOST);

    lab.inventory("h1", "h2, h3");
    lab.scaleup("--yes").exits(0).says("keeps http://localhost:2379").says("copies the data folder").says("sets aside");

    lab.fetch_client_cert();
    lab.assert_voters("h1=default h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
    assert_eq!(v2(&lab, "h1", "", "get /_hidden"), "kept");
    lab.assert_survives_reboot("h1");
}

#[test]
fn a_failed_restart_puts_the_old_config_back() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost("h1", Deb, ETCD, "");
    let files = || {
        lab.on(
            "h1",
            "find /etc/default/etcd /etc/etcd -type f -exec sha256sum {} + -exec stat -c '%n %U %a' {} + | sort",
        )
    };
    let (writer, before) = (lab.keep_writing("h1", TLS_LOCALHOST), files());

    lab.inventory(r#"h1 etcd_settings="{'log-outputs': '/nowhere/etcd.log'}""#, "h2");
    lab.scaleup("--yes")
        .exits(1)
        .says("h1: Wait for it to be healthy: etcd exited")
        .says("/nowhere/etcd.log")
        .says("1 voter, 1 healthy");

    assert_eq!(files(), before);
    assert_eq!(lab.members_at("h1", TLS_LOCALHOST), ["default http://localhost:2380"]);
    lab.inventory("h1", "h2");
    lab.scaleup("--yes").exits(0);
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn loopback_is_opened_without_certificates_only_when_asked() {
    let lab = Lab::boot("h1 h2");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.inventory("h1", "");
    lab.scaleup("--yes").exits(0).says("Nothing to do.");

    lab.inventory("h1", "h2");
    lab.scaleup("--yes -e etcd_tls=false").exits(0).says("serves clients on the network without TLS");
    assert_eq!(
        lab.members_at("h2", "http://10.77.0.12:2379"),
        ["h1 http://10.77.0.11:2380", "h2 http://10.77.0.12:2380"]
    );
}

#[test]
fn tls_clients_without_certificates_are_locked_out_only_when_asked() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost("h1", Deb, ETCD, "");
    lab.on("h1", "sed -i '/TRUSTED_CA_FILE/d; /CLIENT_CERT_AUTH/d' /etc/default/etcd; systemctl restart etcd");
    lab.inventory("h1", "h2");

    lab.scaleup("--yes").exits(3).says("would open the data to the network");
    lab.scaleup("--yes -e etcd_tls=true").exits(0);

    lab.assert_voters("h1=default h2");
    assert!(
        !lab.sh("etcdctl --endpoints https://10.77.0.11:2379 --cacert pki/ca.crt --command-timeout 1s get x")
            .succeeded()
    );
}

#[test]
fn an_edit_that_never_ran_is_not_what_a_failed_conversion_goes_back_to() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost("h1", Deb, ETCD, "");
    lab.on("h1", "echo ETCD_DATA_DIR=/var/lib/etcd/empty >>/etc/default/etcd");
    let writer = lab.keep_writing("h1", TLS_LOCALHOST);

    lab.inventory(r#"h1 etcd_settings="{'log-outputs': '/nowhere/etcd.log'}""#, "h2");
    lab.scaleup("--yes").exits(1).says("1 voter, 1 healthy").never_says("cleaning up");

    writer.stop().assert_kept_at("h1", TLS_LOCALHOST);
    lab.on(
        "h1",
        "grep -q /var/lib/etcd/empty /var/backups/scaleup/*/files/etc/default/etcd; test ! -e /var/lib/etcd/empty",
    );
}

#[test]
fn a_certificate_shared_with_the_peer_port_and_a_log_kept_apart_both_survive() {
    let lab = Lab::boot("h1 h2");
    let settings = Lab::peer_tls().replace("peer.", "server.") + "ETCD_WAL_DIR=/var/lib/etcd/log\n";
    lab.seed_localhost("h1", Deb, ETCD, &settings);
    let writer = lab.keep_writing("h1", TLS_LOCALHOST);

    lab.inventory("h1", "h2");
    lab.scaleup("--yes").exits(0);

    writer.stop().assert_kept_on("h1 h2");
    lab.on("h1", "ls /var/backups/scaleup/*/data/{member/snap/db,log/*.wal}");
}

#[test]
fn a_podman_member_is_converted_with_ready_made_certificates() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost("h1", Podman, V3_4, "");
    lab.on("h1", "rm /etc/etcd/ca/*");
    lab.install("h2", Podman, V3_4);
    for stem in ["h1/server", "h1/peer", "h2/server", "h2/peer"] {
        lab.issue("ca", &format!("certs/{stem}"), &format!("IP:{}", ip(&stem[..2])), "serverAuth,clientAuth", "");
    }
    let writer = lab.keep_writing("h1", TLS_LOCALHOST);
    lab.inventory("h1", "h2");

    lab.scaleup("--yes -e etcd_certs_dir=certs").exits(3).says("certs/h1/server.crt does not name localhost");
    lab.issue("ca", "certs/h1/server", "IP:10.77.0.11,DNS:localhost", "serverAuth,clientAuth", "");
    lab.scaleup("--yes -e etcd_certs_dir=certs").exits(0);

    lab.assert_voters("h1=default h2");
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn a_loopback_peer_port_gets_tls_even_where_clients_have_none() {
    let lab = Lab::boot("h1 h2 h3");
    lab.install("h1", Deb, ETCD);
    let open = "ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379\nETCD_ADVERTISE_CLIENT_URLS=http://localhost:2379\n";
    lab.put("h1", Deb.config_file(), open);
    lab.on("h1", "systemctl restart etcd");

    for new_members in ["h2", "h2, h3"] {
        lab.inventory("h1", new_members);
        lab.scaleup("--yes").exits(0);
    }
    let expected = ["h1", "h2", "h3"].map(|host| format!("{host} https://{}:2380", ip(host)));
    assert_eq!(lab.members_at("h1", "http://10.77.0.13:2379"), expected);
}

#[test]
fn a_member_that_a_restart_would_not_bring_back_is_left_running() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost("h1", Podman, ETCD, "ETCD_WAL_DIR=/inside/log\n");
    lab.inventory("h1", "h2");
    let before = lab.processes("h1");
    lab.scaleup("--yes").exits(3).says("does not mount /inside/log");

    lab.seed_out_of_the_box("h2", Deb, ETCD);
    lab.put("h2", "/etc/systemd/system/etcd.service.d/site.conf", "[Service]\nEnvironment=ETCD_ELECTION_TIMEOUT=1\n");
    lab.on("h2", "systemctl daemon-reload");
    assert_eq!(lab.processes("h1"), before);
    lab.power_on("h3");
    lab.inventory("h2", "h3");
    lab.scaleup("--yes").exits(3).says("edits that etcd has never run with (election-timeout)");
}
