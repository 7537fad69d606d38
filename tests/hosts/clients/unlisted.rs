//! Tests clients that the inventory doesn't list, and what `status` and a run's final check report about listed ones.

use crate::support::*;

fn watch_from(lab: &Lab, host: &str, endpoint: &str, options: &str) {
    lab.on(
        host,
        &format!("systemd-run -q -u watcher /lab/bin/{ETCD}/etcdctl --endpoints {endpoint} {options} watch a"),
    );
    await_connection(lab, host, "etcdctl");
}

fn await_connection(lab: &Lab, host: &str, program: &str) {
    let listing = format!("ss -tnp state established | grep {program}");
    eventually("the client is connected", || lab.try_on(host, &listing).succeeded());
}

#[test]
fn a_client_that_a_restart_disconnects_still_keeps_the_plaintext_ports_open() {
    let lab = Lab::boot("h1:rpm h2");
    lab.list_as_root("h1");
    lab.scaleup(&format!("--yes -e etcd_tls=false -e etcd_version={ETCD}")).exits(0);
    // This watch ends when etcd restarts, and is not tried again.
    let request = r#"{"create_request":{"key":"YQ=="}}"#;
    lab.on("h2", &format!("systemd-run -q -u watcher curl -sN -d '{request}' http://10.77.0.11:2379/v3/watch"));
    await_connection(&lab, "h2", "curl");

    lab.scaleup("--yes -e etcd_tls=true").exits(1).says("error: 10.77.0.12: closing the plaintext ports is blocked");

    lab.on("h2", "! systemctl is-active -q watcher");
    lab.etcdctl_near("h2", "http://10.77.0.11:2379", "put a 1").exits(0);
    lab.scaleup("--yes -e etcd_tls=true --assume-ready 10.77.0.12").exits(0);
    assert!(!lab.etcdctl_near("h2", "http://10.77.0.11:2379", "put a 1").succeeded());
}

#[test]
fn plain_text_ends_on_loopback_too_and_waits_for_whoever_is_connected() {
    let lab = Lab::boot("h1:rpm h2:rpm h3");
    lab.seed_out_of_the_box("h1", Rpm, ETCD);
    lab.list_as_root("h1, h2");
    lab.scaleup("--yes -e etcd_tls=false").exits(0);
    watch_from(&lab, "h1", "http://127.0.0.1:2379", "");
    watch_from(&lab, "h3", "http://10.77.0.12:2379", "");
    lab.add_group("all:vars", "etcd_tls=true");
    let takes_plain_text =
        |host: &str, at: &str| lab.etcdctl_near(host, &format!("http://{at}:2379"), "put a 1").succeeded();

    lab.scaleup("--yes")
        .exits(1)
        .says("h1: closing the plaintext ports is blocked, because it may lock out etcdctl (connected to h1)")
        .says("10.77.0.13: closing the plaintext ports is blocked, because it may lock out a client (connected to h2)");
    assert!(takes_plain_text("h1", "127.0.0.1") && takes_plain_text("h3", "10.77.0.12"));
    lab.fetch_client_cert();
    // A client that follows the advertised URLs is still served as before.
    lab.etcdctl("h2", "member list").says("http://10.77.0.12:2379").never_says("https://10.77.0.12:2379");

    await_connection(&lab, "h3", "etcdctl");
    lab.assert_refused("h1 h2", "--assume-ready h1").says("10.77.0.13").never_says("etcdctl");
    lab.scaleup("--yes --assume-ready h1,10.77.0.13").exits(0);

    for host in ["h1", "h2"] {
        assert!(!takes_plain_text(host, "127.0.0.1") && !takes_plain_text(host, &ip(host)));
    }
    lab.etcdctl_near("h1", "https://127.0.0.1:2379", "put a 1").exits(0);
    lab.etcdctl("h2", "member list").never_says("http://");
    lab.scaleup("--dry-run --exit-code").exits(0);
}

#[test]
fn a_removal_and_the_end_of_an_old_ca_wait_for_a_client_that_may_need_them() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    lab.give_credentials("h2", ["/root/ca", "/root/crt", "/root/key"]);
    watch_from(&lab, "h2", &Lab::endpoint("h1"), "--cacert /root/ca --cert /root/crt --key /root/key");

    lab.scaleup("rotate-certs --yes --ca").exits(0);
    await_connection(&lab, "h2", "etcdctl");
    lab.assert_refused("h1 h2", "rotate-certs --drop-old-ca").says("h2: dropping the old CA is blocked");
    lab.scaleup("rotate-certs --drop-old-ca --dry-run --assume-ready h2").exits(0);

    lab.list_as_root("h2");
    lab.add_group("old_etcd", "h1");
    lab.assert_refused("h1 h2", "").says("removing h1 is blocked, because it may be the only endpoint of etcdctl");
    lab.scaleup("--yes --assume-ready h2").exits(0);
    lab.assert_voters("h2");
}

#[test]
fn status_shows_the_clients_and_a_run_notices_one_that_it_has_lost() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    lab.issue("ca", "pki/app", "", "clientAuth", "-days 2");
    lab.start_master("h2", &Lab::endpoints("h1"));
    lab.add_group("masters", "h2");
    let metric = |name: &str| {
        let metrics = lab.scaleup("status --output prometheus").stdout;
        let line = metrics.lines().find(|line| line.starts_with(&format!("scaleup_client_{name}{{host=\"h2\"")));
        line.unwrap().rsplit(' ').next().unwrap().parse::<i64>().unwrap()
    };
    let expiry = "date +%s -d \"$(openssl x509 -noout -enddate -in pki/app.crt | cut -d = -f 2)\"";

    lab.scaleup("status")
        .exits(0)
        .says("h2: the etcd certificate of openshift is valid only until")
        .says("OUT OF DATE");
    assert_eq!(metric("certificate_expiry_timestamp_seconds").to_string(), lab.sh(expiry).stdout.trim());
    assert_eq!([metric("reaches_etcd"), metric("list_is_current")], [1, 0]);
    lab.scaleup("--yes").exits(0).says("so the API will be DOWN while this one restarts");
    lab.scaleup("rotate-certs --yes --expiring-within 30d").exits(0);
    lab.scaleup("status").exits(0).never_says("valid only until").never_says("OUT OF DATE");

    lab.insert_task("roll.yml", "Take a snapshot", "- command: pkill -STOP -f master[.]py\n  delegate_to: h2");
    lab.scaleup("restart --yes --playbooks playbooks -e etcd_client_health_timeout=3")
        .exits(1)
        .says("h2: openshift worked before this run, and doesn't now");
    lab.scaleup("status").exits(3).says("NOT REACHED");
    assert_eq!(metric("reaches_etcd"), 0);
}
