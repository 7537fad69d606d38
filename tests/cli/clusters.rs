//! Tests how an inventory is sorted into clusters, and which commands ask for a name.

use super::Workdir;

/// Returns a folder whose inventory has `groups`. The key file is missing, so no host is ever dialled.
fn with_groups(groups: &str) -> Workdir {
    Workdir::with(&[("hosts", &format!("{groups}\n[all:vars]\nansible_ssh_private_key_file=/nonexistent\n"))])
}

const TWO: &str = "[etcd]\na.example.com etcd_cluster_name=blue\nb.example.com etcd_cluster_name=green";

#[test]
fn a_command_for_one_cluster_asks_for_its_name() {
    let commands = ["recover", "snapshot a.db", "client-cert app --dest-dir pki", "render --dest-dir site", "--prune"];
    for command in commands {
        with_groups(TWO).rejects(&format!("-i hosts {command}"), &["Add --cluster NAME, with one of: blue, green."]);
    }
    let events = with_groups("[etcd]\na.example.com etcd_events_cluster_enabled=true");
    events.rejects("-i hosts recover", &["with one of: default, events."]);
}

#[test]
fn a_misspelt_name_is_refused_with_the_right_one() {
    with_groups(TWO).rejects("-i hosts status --cluster gren", &["no cluster called `gren`", "green"]);
    let typo = with_groups(&format!("{TWO}\n[new_etcd]\nc.example.com etcd_cluster_name=gren"));
    typo.rejects(
        "-i hosts --cluster gren",
        &["etcd_cluster_name is gren for c.example.com, but for no host under [etcd]"],
    );
}

#[test]
fn a_host_whose_cluster_is_unclear_is_refused() {
    for more in ["c.example.com", "[old_etcd]\nc.example.com", "[etcd_clients]\nc.example.com"] {
        with_groups(&format!("{TWO}\n{more}"))
            .rejects("-i hosts status", &["but not for c.example.com", "blue, green"]);
    }
    let cases = with_groups(&format!("{TWO}\nc.example.com etcd_cluster_name=Blue"));
    cases.rejects("-i hosts status", &["Blue and blue, which count as one name"]);
}

#[test]
fn a_name_that_is_no_safe_folder_is_refused() {
    for name in ["../up", "a/b", ".hidden", "-a", "'two words'", "[1]", &"a".repeat(64)] {
        let workdir = with_groups(&format!("[etcd]\na.example.com etcd_cluster_name={name}"));
        workdir.rejects("-i hosts status", &["etcd_cluster_name", "up to 63 letters"]);
    }
}

#[test]
fn two_clusters_on_one_machine_need_their_own_ports() {
    let shared =
        "[etcd]\na ansible_host=192.0.2.1 etcd_cluster_name=blue\nb ansible_host=192.0.2.1 etcd_cluster_name=green";
    with_groups(shared).rejects("-i hosts status --cluster blue", &["same machine as b in green", "etcd_client_port"]);
    with_groups(&format!("{shared} etcd_client_port=3379")).rejects("-i hosts status --cluster blue", &["port 2380"]);
}

#[test]
fn a_mistake_in_one_cluster_does_not_stop_the_other() {
    let hosts = "[etcd]\na ip=192.0.2.1 etcd_cluster_name=blue etcd_tls=false etcd_version=3.6.17\n\
                 b etcd_cluster_name=green etcd_client_port=none";
    let workdir = with_groups(hosts);

    assert_eq!(workdir.run("-i hosts render --dest-dir site --cluster blue").0, 0);

    let (status, _, stderr) = workdir.run("-i hosts status");
    assert_eq!(status, 2, "{stderr}");
    assert!(stderr.contains("[green]") && stderr.contains("etcd_client_port") && stderr.contains("[blue]"), "{stderr}");
}

#[test]
fn a_mistake_in_a_cluster_that_is_left_out_is_not_reported() {
    let broken = with_groups(&format!("{TWO} etcd_client_port=none"));
    let events = with_groups("[etcd]\na.example.com etcd_events_cluster_enabled=true etcd_events_data_dir=relative");
    for (workdir, arguments) in [(&broken, "--limit a.example.com"), (&events, "--cluster default")] {
        let (status, _, stderr) = workdir.run(&format!("-i hosts --dry-run {arguments}"));
        assert!(status == 3 && stderr.contains("/nonexistent"), "{stderr}");
    }
    events.rejects("-i hosts status --cluster events", &["etcd_events_data_dir"]);
}
