//! Tests that what scaleup can't find out is reported as unknown, with the reason, and never justifies a recovery.

use std::process::Stdio;

use crate::support::*;

fn three() -> Lab {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    lab
}

#[test]
fn a_healthy_cluster_that_keeps_scaleup_out_has_unknown_quorum_and_is_not_restored_over() {
    let lab = three();
    lab.scaleup("snapshot old.db").exits(0);
    lab.on_each("h1 h2 h3", "cd /etc/etcd; mv ca.crt ca.crt.away");

    for command in ["status", "--yes", "recover --yes", "recover --yes --from-snapshot old.db"] {
        let before = lab.processes("h1 h2 h3");
        lab.scaleup(command).exits(3).says("etcd does not answer: ").never_says("NO QUORUM").never_says("recover");
        assert_eq!(lab.processes("h1 h2 h3"), before);
    }
    lab.scaleup("status").says("quorum unknown").never_says("UNHEALTHY");
    let status = lab.scaleup("status --output json").json_lines().remove(0);
    assert!(status["has_quorum"].is_null() && status["failures_tolerated"].is_null(), "{status}");
    assert!(status["members"].as_array().unwrap().iter().all(|member| member["healthy"].is_null()), "{status}");
    lab.scaleup("status --output prometheus")
        .says("scaleup_quorum_known 0")
        .never_says("has_quorum")
        .never_says("member_healthy");
    lab.etcdctl("h1", "put still works").exits(0);

    lab.add_group("all:vars", "ansible_user=nobody");
    lab.scaleup("status").exits(3).says("no cluster was found, but").never_says("recover");
}

#[test]
fn a_host_that_is_off_has_an_unknown_role_and_a_watch_finds_it_again() {
    let lab = three();
    lab.make_leader("h1");
    lab.cut_power("h3");

    let status = lab.scaleup("status --output json").exits(3).json_lines().remove(0);
    let member = &status["members"][2];
    assert!(member["host"] == "h3" && member["role"] == "unknown" && member["healthy"].is_null(), "{status}");
    assert_eq!(status["has_quorum"], true);
    let metrics = lab.scaleup("status --output prometheus").stdout;
    assert!(metrics.contains(r#"member_health_known{host="h3""#) && !metrics.contains(r#"is_leader{host="h3""#));

    let watch = format!("exec {} >frames", Lab::scaleup_line("status --watch=1s --output json"));
    let watch = format!("echo $$ >watch.pid; exec timeout 200 bash -c '{watch}'");
    let mut watcher = lab.command(&["run", "bash", "-c", &watch]).stderr(Stdio::null()).spawn().unwrap();
    eventually("a frame shows h3 down", || lab.read("frames").contains(r#""role":"unknown""#));
    lab.power_on("h3");
    let is_whole = |frame: &str| frame.matches(r#""runtime":"package""#).count() == 3;
    eventually("a frame has read h3 itself", || lab.read("frames").lines().any(is_whole));
    lab.sh("kill $(cat watch.pid)").exits(0);
    watcher.wait().unwrap();
}

#[test]
fn expired_certificates_are_named_first_and_rotate_certs_mends_them() {
    let lab = three();
    lab.put_numbered("h1", 1..=3);
    for host in ["h1", "h2", "h3"] {
        let dates = "-startdate 20200101000000Z -enddate 20210101000000Z";
        lab.issue("ca", &format!("pki/{host}"), &format!("IP:{},DNS:{host}", ip(host)), "serverAuth,clientAuth", dates);
        let [certificate, key] = ["crt", "key"].map(|ending| lab.read(&format!("pki/{host}.{ending}")));
        lab.on(
            host,
            &format!(
                "cd /etc/etcd; echo '{certificate}' | tee server.crt >peer.crt; echo '{key}' | tee server.key >peer.key"
            ),
        );
    }
    // The members keep their open connections, so they still have quorum.
    assert!(!lab.etcdctl("h1", "get any --command-timeout 2s").succeeded());
    ["status", "--yes"].iter().for_each(|command| drop(lab.scaleup(command).exits(3).says("EXPIRED")));
    lab.kill_etcd("h1 h2 h3");
    lab.on_each("h1 h2", "systemctl start --no-block etcd");

    for command in ["--yes", "recover --yes"] {
        let ran = lab.scaleup(command).exits(3).says("`scaleup rotate-certs`").never_says("recover");
        assert!(ran.stderr.starts_with("error: h1: a certificate EXPIRED on 2021-01-01"), "{}", ran.transcript());
    }
    assert!(lab.scaleup("status").exits(3).stderr.starts_with("warning: h1: a certificate EXPIRED"));

    assert_eq!(lab.follow_advice().commands, ["", "rotate-certs", ""]);
    lab.assert_has_numbered("h1 h2 h3", 3);
}
