//! Tests the holds with which `guard` keeps callers from taking down more members than quorum allows.

use crate::support::*;

fn guard_line(arguments: &str) -> String {
    Lab::scaleup_line(&format!("guard {arguments}"))
}

/// Starts a guard for every host at once, each as if from its own machine. Each job stops its member, and waits until
/// `most` members have been down together. Returns the most members that the jobs or etcdctl ever found down.
fn race(lab: &Lab, hosts: &str, most: usize) -> usize {
    let endpoints: Vec<String> = hosts.split(' ').map(Lab::endpoint).collect();
    let etcdctl = Lab::etcdctl_line(&endpoints.join(","));
    lab.write(
        "job.sh",
        &format!(
            "touch down/$1; ls down | wc -l >>counts; [ $(ls down | wc -l) -lt {most} ] || touch together
             $LAB_INSIDE on $1 systemctl stop etcd
             {}
             {etcdctl} --command-timeout 1s endpoint status 2>&1 | grep -c '^Failed' >>counts
             {etcdctl} --command-timeout 20s put during/$1 down
             $LAB_INSIDE on $1 systemctl start --no-block etcd; rm down/$1",
            until_file("together")
        ),
    );
    lab.sh("mkdir down").exits(0);
    let start = |host: &str| {
        lab.write(&format!("{host}/hosts"), &lab.read("hosts").replace("\nh", &format!("\n{host}-h")));
        let aliased = format!("{host}-{host} -i {host}/hosts -e 'ansible_host={{{{inventory_hostname[3:]}}}}'");
        let line =
            guard_line(&format!("{aliased} --wait=5m -- bash -e job.sh {host}")).replace("--inventory hosts", "");
        lab.in_background(&format!("TMPDIR=$PWD/{host} {line}"))
    };
    for guard in hosts.split(' ').map(start).collect::<Vec<_>>() {
        guard.end().exits(0);
    }
    lab.assert_voters(hosts);
    assert_eq!(lab.etcdctl("h1", "get during/ --prefix").stdout.matches("down").count(), hosts.split(' ').count());
    lab.read("counts").lines().map(|count| count.parse().unwrap()).max().unwrap()
}

#[test]
fn of_three_members_racing_guards_take_one_down_at_a_time_and_pass_on_what_their_commands_do() {
    let lab = Lab::for_guards("h1 h2 h3", ETCD, "");
    let writer = lab.keep_writing_to("h1 h2 h3");

    let before = lab.disks("h1 h2 h3");
    lab.make_leader("h1");
    lab.guard("h1").exits(0).says("h1 may go down: 2 of 3 voters would be left, and quorum is 2.");
    lab.guard("h9").exits(2).says("not one of the etcd hosts");
    lab.guard("h1 --dry-run --exit-code --reboot -- touch ran").exits(4).says("Would hold h1, then move leadership");
    lab.guard("h1 -e etcd_management_state=unmanaged -- touch ran").exits(0).says("unmanaged: nothing was changed");
    assert!(lab.disks("h1 h2 h3") == before && lab.leads("h1") && !lab.has_file("ran"));

    let asking = format!("{} endpoint status -w json; exit 7", Lab::etcdctl_line(&Lab::endpoint("h1")));
    let seen = lab.guard(&format!("h1 -- sh -c '{asking}'")).exits(7).json_lines()[0][0]["Status"].clone();
    assert_ne!(seen["leader"], seen["header"]["member_id"], "leadership had moved when the command ran");
    let events = lab.guard("h1 --output json -- sh -c 'echo noise; kill -TERM $$'").exits(143).json_lines();
    assert_eq!((&events[0]["remaining"][1], &events.last().unwrap()["exit_status"]), (&"h3".into(), &143.into()));
    lab.guard("h1 -- sh -c 'ssh h2 test -e /var/lib/scaleup/holds/$SCALEUP_GUARD.json'").exits(0);
    lab.guard("h1 -- ./missing").exits(127).says("can't run ./missing");
    let asks = "guard h2 -- sh -c 'test -t 1 && read -r word </dev/tty && echo heard $word'";
    lab.on_terminal(asks, "hello").exits(0).says("heard hello");

    assert_eq!(race(&lab, "h1 h2 h3", 1), 1);

    // A member that never comes back blocks other guards only because it is down, and it can still be repaired.
    lab.guard("h3 --timeout 1s -- ssh h3 systemctl stop etcd").exits(1).says("not healthy after 1s");
    lab.guard("h1 --wait=1s -- touch ran").exits(3).says("1 of 3 voters would be left, and quorum is 2; unhealthy: h3");
    lab.guard("h3").exits(0);
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2 h3");
    assert!(!lab.has_file("ran"));
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn of_five_members_racing_guards_take_two_down_at_a_time() {
    let hosts = "h1 h2 h3 h4 h5";
    let lab = Lab::for_guards(hosts, V3_4, "");
    let writer = lab.keep_writing_to(hosts);
    assert_eq!(race(&lab, hosts, 2), 2);
    writer.stop().assert_kept_on(hosts);
}

#[test]
fn a_hold_outlives_its_guard_and_its_host_and_changing_runs_respect_it() {
    let lab = Lab::for_guards("h1 h2 h3", ETCD, "");
    let writer = lab.keep_writing_to("h2 h3");
    let is_kept_out = |until: &str| {
        lab.guard("h2 -- touch ran").exits(3).says("held: h1").says(until).says("`scaleup guard h1 --release`");
    };

    // The guard is killed while its command runs. Only a file lock then shows that the command is still running.
    lab.write("job.sh", &format!("kill -KILL $PPID; exec >/dev/null 2>&1; {}; touch ended", until_file("go")));
    lab.guard("h1 -- env -u SCALEUP_GUARD bash job.sh || exit $?").exits(137);
    is_kept_out("until the guarded command has ended");
    lab.guard("h1 -- touch ran").exits(3).says("a guard holds this host");
    assert_eq!(lab.scaleup("status --output json").exits(0).json_lines()[0]["holds"][0]["host"], "h1");
    lab.assert_refused("h1 h2 h3", "--replace h2").says("h1: a guard holds this host");
    lab.scaleup("--replace h2 --dry-run").exits(3).says("h1: a guard holds this host");
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);
    lab.assert_refused("h1 h2 h3", "recover --from-snapshot etcd.db").says("h1: a guard holds this host");
    lab.stop_etcd("h1 h3");
    lab.scaleup("--yes").exits(1).says("h1: a guard holds this host");
    assert_eq!((lab.runs_etcd("h1"), lab.runs_etcd("h3")), (false, true));

    // Once the command has ended, h1 can be guarded again. A scaleup that runs under that guard may change h1.
    lab.write("go", "");
    lab.await_file("ended");
    lab.guard(&format!("h1 --wait=1m --timeout 1m -- {}", Lab::scaleup_line("--yes"))).exits(0);
    lab.guard(&format!("h1 -- {}", guard_line("h2 --wait -- touch ran"))).exits(3).says("runs under another guard");

    // The command returns while etcd is still up. Ctrl-C ends the wait for the reboot, but h1 stays held.
    let line = guard_line("h1 --reboot -- sh -c 'kill -INT $PPID'");
    lab.in_background(&line).end().exits(1).says("h1 stays held until it has rebooted");
    is_kept_out("until it has rebooted");
    lab.guard("h1 --release --dry-run").exits(0).says("Would release h1");

    // h3 misses the release. Its stale copy of the hold must not bring the hold back.
    lab.on("h3", "systemctl stop ssh");
    lab.guard("h1 --release").exits(0).says("h1: released");
    lab.on("h3", "systemctl start ssh; ls /var/lib/scaleup/holds/*.json");
    lab.guard("h2").exits(0);

    let boot = lab.on("h1", "cat /proc/sys/kernel/random/boot_id");
    let rebooting = lab.in_background(&guard_line("h1 --reboot"));
    lab.await_shutdown("h1");
    is_kept_out("until it has rebooted");
    lab.power_on("h1");
    rebooting.end().exits(0);
    lab.assert_voters("h1 h2 h3");
    assert_ne!(lab.on("h1", "cat /proc/sys/kernel/random/boot_id"), boot);
    lab.on_each("h1 h2 h3", "! ls /var/lib/scaleup/holds/*.json");
    assert!(!lab.has_file("ran"));
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn a_hold_ends_neither_under_a_living_ssh_nor_too_late_and_a_queue_outlasts_a_rebuild() {
    let lab = Lab::for_guards("h1 h2 h3", ETCD, "");

    // ssh closes the file descriptors that it inherits, so it doesn't keep the guard's file lock.
    let remote = format!("cd /root; touch began; {}", until_file("go"));
    lab.write("job.sh", &format!("kill -KILL $PPID; exec ssh h1 '{remote}' >/dev/null 2>&1"));
    lab.guard("h1 -- bash job.sh || exit $?").exits(137);
    eventually("the job has begun", || lab.try_on("h1", "test -e /root/began").succeeded());
    lab.guard("h1 -- touch ran").exits(3).says("a guard holds this host");
    lab.on("h1", "touch /root/go");
    lab.guard("h1 --wait=1m -- true").exits(0);

    // This hold ends when h2 reboots, while no guard is running to notice that.
    lab.guard("h2 --reboot -- sh -c 'kill -INT $PPID'").exits(1).says("stays held");
    lab.cut_power("h2");
    lab.power_on("h2");
    lab.guard("h1 --wait=1m").exits(0);

    // During the rebuild, the cluster has only two voters for a while.
    lab.insert_task("join.yml", "Add the member", &lab.operator_task(&format!("touch two; {}", until_file("go"))));
    let rebuilding = lab.in_background(&Lab::scaleup_line("--yes --replace h3 --playbooks playbooks"));
    lab.await_file("two");
    let queued = lab.in_background(&guard_line("h1 --wait=5m 2>said"));
    eventually("the guard has spoken", || lab.read("said").contains("h1: "));
    lab.write("go", "");
    rebuilding.end().exits(0);
    assert!(queued.end().succeeded() && lab.read("said").contains("h1: queued"), "{}", lab.read("said"));
    lab.assert_voters("h1 h2 h3");

    // The rebuild has deleted h2's expired hold, which would otherwise count again once h2 is down.
    lab.cut_power("h2");
    lab.scaleup("status").exits(3).never_says("is held");
    lab.add_group("etcd", "same ansible_host=h1");
    lab.guard("same -- touch ran").exits(3).says("could be a voter").says("the same machine as h1");
    assert!(!lab.has_file("ran"));
}

#[test]
#[ignore = "make soak"]
fn a_guarded_scaleup_rebuilds_its_host_and_ssh_reboots_it() {
    let lab = Lab::for_guards("h1 h2 h3", ETCD, "");
    let old = lab.member_id("h1");
    lab.guard(&format!("h1 -- {}", Lab::scaleup_line("--yes --replace h2"))).exits(3).says("other hosts too");
    lab.guard(&format!("h1 -- {}", Lab::scaleup_line("--yes --replace h1"))).exits(0);
    assert_ne!(lab.member_id("h1"), old);

    let rebooting = lab.in_background(&guard_line("h1 --reboot -- sh -c 'ssh h1 reboot; exit 255'"));
    lab.await_shutdown("h1");
    lab.guard("h2").exits(3).says("held: h1");
    lab.power_on("h1");
    rebooting.end().exits(255).says("h1: released");
    lab.assert_voters("h1 h2 h3");
}

#[test]
#[ignore = "make soak"]
fn before_3_3_a_leader_goes_down_with_a_warning_and_two_voters_spare_none() {
    needs_etcd!(V3_2);
    let lab = Lab::for_guards("h1 h2 h3", V3_2, "");
    let leader = ["h1", "h2", "h3"].into_iter().find(|host| lab.leads(host)).unwrap();
    lab.guard("--manifests").exits(3).says("before 3.3").says("`scaleup guard HOST -- ");
    lab.guard(&format!("{leader} -- ssh {leader} systemctl restart etcd")).exits(0).says("can't transfer leadership");
    lab.assert_voters("h1 h2 h3");

    lab.add_group("old_etcd", "h3");
    lab.scaleup("--yes").exits(0);
    lab.guard("h1 --wait").exits(3).says("A cluster needs three voters");
    lab.guard("h3 -- true").exits(0).says("h3 is not a member");
}
