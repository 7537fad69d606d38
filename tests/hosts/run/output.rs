//! Tests dry runs, confirmation prompts, JSON output and exit statuses.

use serde_json::json;

use crate::support::*;

fn raft_index(lab: &Lab, host: &str) -> u64 {
    lab.etcdctl_near(host, PLAIN_LOCALHOST, "endpoint status -w json").json_lines()[0][0]["Status"]["raftIndex"]
        .as_u64()
        .unwrap()
}

#[test]
fn a_dry_run_writes_nothing_on_any_host_or_in_etcd() {
    let lab = Lab::boot("h1 h2 h3:rpm h4");
    lab.install("h1 h2", Deb, ETCD);
    lab.etcdctl_near("h1", PLAIN_LOCALHOST, "put key value").exits(0);
    lab.inventory("h1", "h2, h3, h4 etcd_runtime=podman");
    let state = || (lab.disks("h1 h2 h3 h4"), lab.processes("h1 h2"), raft_index(&lab, "h1"), raft_index(&lab, "h2"));
    let before = state();

    lab.scaleup("--dry-run")
        .exits(0)
        .says(&format!("+ join     h4  10.77.0.14  podman  {ETCD}  voters 3 → 4"))
        .says("Afterwards: 4 voters, tolerates 1 failure.");
    lab.scaleup("--check --exit-code --yes").exits(4);
    lab.scaleup("--dry-run --diff -v")
        .exits(0)
        .says("change /etc/default/etcd")
        .says("+ETCD_LISTEN_PEER_URLS=https://10.77.0.11:2380")
        .says("create /etc/systemd/system/etcd_container.service")
        .says("· Promote it to voter");
    lab.scaleup("").exits(2).says("no terminal to ask for confirmation");
    lab.on_terminal("", "n").exits(3).says("Go ahead?");
    lab.scaleup("--yes -e etcd_management_state=unmanaged").exits(0).says("nothing was changed");
    assert_eq!(state(), before);

    // `status` checks that writes work. That check adds an entry to the log, but stores no key.
    lab.scaleup("status").exits(0).says("3 listed hosts have not joined");
    assert_eq!((state().0, state().1), (before.0, before.1));
}

#[test]
fn a_terminal_gets_a_question_and_bars() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");

    lab.on_terminal("", "y").exits(0).says("Go ahead? [y/N]").says("░").says("\x1b[32m").says("Done in");
    lab.assert_voters("h1 h2");
    lab.scaleup("--dry-run --exit-code").exits(0).never_says("\x1b");
    lab.sh(&format!("NO_COLOR=1 TERM=xterm script -qec '{}' /dev/null", Lab::scaleup_line("status")))
        .exits(0)
        .says("healthy")
        .never_says("\x1b[32m");
}

#[test]
fn json_is_one_versioned_event_a_line_and_agrees_with_etcdctl() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");

    lab.inventory("h1", "h2 etcd_version=3.4.23");
    let events = lab.scaleup("--yes --output json").exits(3).json_lines();
    assert_eq!(
        (&events[0]["event"], &events[0]["place"], &events[1]["exit_status"]),
        (&json!("error"), &json!("h2"), &json!(3))
    );

    lab.inventory("h1", "h2");
    let ran = lab.scaleup("--yes --output json").exits(0);
    let events = ran.json_lines();
    assert_eq!(ran.stderr, "");
    assert!(events.iter().all(|event| event["version"] == 1 && event["event"].is_string()));
    assert_eq!(events[0]["operations"][0]["peer_url"], "https://10.77.0.12:2380");
    assert!(events.iter().any(|event| event["task"] == "Promote it to voter" && event["result"] == "changed"));
    assert_eq!(
        events.last().unwrap(),
        &json!({ "version": 1, "event": "finished", "result": "changed", "exit_status": 0 })
    );

    let status = lab.scaleup("status --output json").exits(0).json_lines().remove(0);
    assert_eq!(
        (&status["healthy"], &status["voters"], &status["failures_tolerated"]),
        (&json!(true), &json!(2), &json!(0))
    );
    for member in status["members"].as_array().unwrap() {
        let truth =
            lab.etcdctl(member["host"].as_str().unwrap(), "endpoint status -w json").json_lines()[0][0]["Status"]
                .clone();
        assert_eq!(member["id"], format!("{:x}", truth["header"]["member_id"].as_u64().unwrap()));
        assert_eq!(member["role"] == "leader", truth["leader"] == truth["header"]["member_id"]);
        assert_eq!(member["etcd_version"], truth["version"]);
    }
    let expiry = lab.sh("date -d \"$(openssl x509 -in pki/h1.crt -noout -enddate | cut -d= -f2)\" +%s").stdout;
    assert_eq!(status["members"][0]["certificates_expire"].to_string(), expiry.trim());
}

#[test]
fn a_closed_pipe_does_not_stop_a_run() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");

    lab.sh(&format!("set -o pipefail; {} 2>&1 | head -n 1", Lab::scaleup_line("--yes"))).exits(0);
    lab.assert_voters("h1 h2");
}

#[test]
fn a_dry_run_leaves_the_raft_log_of_3_2_alone_too() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_out_of_the_box("h1", Rpm, V3_2);
    lab.inventory("h1", "h2");
    eventually("etcd has settled its version", || {
        lab.on("h1", "journalctl -q -u etcd").contains("set the initial cluster version")
    });
    let before = raft_index(&lab, "h1");

    lab.scaleup("--dry-run").exits(0).says("doesn't check for alarms");
    assert_eq!(raft_index(&lab, "h1"), before);
}
