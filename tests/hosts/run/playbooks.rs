//! Tests an operator's own playbooks and templates.

use crate::support::*;

#[test]
fn an_operator_adds_commands_and_edits_a_template_without_recompiling() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.scaleup("init .").exits(0);
    lab.write("hosts", "[etcd]\nh1\nh2 rack='a b; $(touch /tmp/injected)'\n[balancers]\nh3\n");
    lab.sh("echo \"{{ env('ETCD_LOG_LEVEL', 'warn') }}\" >>templates/etcd.conf.j2").exits(0);
    lab.write(
        "playbooks/announce.yml",
        "- command: printf [%s] {{ rack }} {{ member.client.url }}\n  register: line\n\
         - command: {argv: [tee, /tmp/backends], stdin: '{{ line.stdout }}'}\n  delegate_to: '{{ groups.balancers[0] }}'\n\
         - command: 'false'\n  ignore_errors: true\n  register: probe\n\
         - command: touch noted-{{ member.name }}\n  delegate_to: localhost\n  when: probe.rc == 1\n\
         - command: touch never\n  delegate_to: localhost\n  when: [true, not probe.failed]\n\
         - block: [command: 'false']\n  rescue: [command: touch /tmp/rescued]\n",
    );
    lab.insert_task("join.yml", "Compare its data with a member's", "- import_tasks: announce.yml");

    lab.scaleup("--dry-run --playbooks playbooks --templates templates").exits(0);
    lab.sh("test ! -e noted-h2").exits(0);
    lab.scaleup("--yes --playbooks playbooks --templates templates").exits(0);

    lab.assert_voters("h1 h2");
    assert_eq!(lab.on("h3", "cat /tmp/backends"), "[a b; $(touch /tmp/injected)][https://10.77.0.12:2379]");
    lab.sh("test -e noted-h2; test ! -e never").exits(0);
    lab.on("h2", "test -e /tmp/rescued; test ! -e /tmp/injected");
    assert_eq!(lab.received("h2", "ETCD_LOG_LEVEL"), "warn");
}

#[test]
fn a_mistake_late_in_a_playbook_is_found_before_anything_runs() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    let before = lab.disks("h1 h2");

    lab.insert_task("join.yml", "Stop it and set its data aside", "- command: echo {{ no_such_variable }}");
    lab.scaleup("--yes --playbooks playbooks")
        .exits(2)
        .says("playbooks/join.yml:")
        .says("`no_such_variable` is undefined");
    lab.write("templates/etcd.conf.j2", "\n{{ member.nmae }}");
    lab.scaleup("--yes --templates templates").exits(2).says("templates/etcd.conf.j2:2");

    assert_eq!(lab.disks("h1 h2"), before);
}

#[test]
fn an_edited_playbook_does_not_get_past_the_quorum_check() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");

    lab.write("playbooks/join.yml", "- tasks: []");
    lab.scaleup("--yes --playbooks playbooks").exits(3).says("there is no voter at");
    for (task, complaint) in [
        ("- service: {state: stopped}", "would leave 1 healthy voters where quorum is 2"),
        ("- service: {state: restarted}", "no snapshot has been taken"),
        ("- set_aside_data:", "this host is still a member"),
    ] {
        lab.insert_task("join.yml", "Compare its data with a member's", task);
        lab.scaleup("--yes --playbooks playbooks").exits(1).says(complaint);
        lab.assert_voters("h1");
    }
    writer.stop().assert_kept_on("h1").assert_none_failed();
}

#[test]
fn a_stale_plan_does_not_get_past_the_quorum_check() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "ETCD_STRICT_RECONFIG_CHECK=false\n");
    lab.inventory("h[1:3]", "h4");
    lab.insert_task("join.yml", "Add the member", "- command: systemctl stop etcd\n  delegate_to: h2");

    lab.scaleup("--yes --playbooks playbooks").exits(3).says("only 2 of 3 voters are healthy");
    assert_eq!(lab.members("h1").len(), 3);
}
