//! Tests clusters that `etcd_cluster_name` tells apart.

use crate::support::*;

/// Writes an inventory with two groups under `[etcd:children]`, which are named as clusters if `are_named`.
fn list(lab: &Lab, production: &str, staging: &str, are_named: bool) {
    lab.write("hosts", "[etcd:children]\nproduction\nstaging\n[all:vars]\nansible_user=root\n");
    for (group, hosts) in [("production", production), ("staging", staging)] {
        lab.add_group(group, hosts);
        if are_named {
            lab.add_group(&format!("{group}:vars"), &format!("etcd_cluster_name={group}"));
        }
    }
}

/// Starts the cluster `production` on h1 and `staging` on h2. h3 and h4 are blank.
fn two_clusters() -> Lab {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    lab.seed_under_same_ca("h2", Rpm, ETCD, "", ip);
    for (host, name) in [("h1", "production"), ("h2", "staging")] {
        lab.etcdctl(host, &format!("put whose {name}")).exits(0);
    }
    list(&lab, "h1", "h2", true);
    lab
}

#[test]
fn a_blank_group_is_a_cluster_of_its_own_only_if_it_has_a_name() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    list(&lab, "h1", "h2", false);
    lab.scaleup("--dry-run -l staging")
        .exits(0)
        .says("h2 will join the cluster that runs on h1")
        .says("etcd_cluster_name");

    list(&lab, "h1", "h2", true);
    let before = lab.disks("h1");
    let ca = "-e etcd_ca_cert_file=pki/ca.crt -e etcd_ca_key_file=pki/ca.key";
    lab.scaleup(&format!("--yes -l staging -e etcd_version={ETCD} {ca}")).exits(0);

    lab.assert_voters("h1");
    lab.assert_voters("h2");
    assert_eq!(lab.disks("h1"), before);
}

#[test]
fn one_approval_grows_both_and_each_client_gets_the_members_of_its_own_cluster() {
    let lab = two_clusters();
    lab.start_master("h1", &Lab::endpoints("h1"));
    lab.start_master("h2", &Lab::endpoints("h2"));
    list(&lab, "h1, h3", "h2, h4", true);
    lab.add_group("masters", "h1, h2");

    lab.on_terminal("", "no").exits(3).says("10.77.0.13").says("10.77.0.14");
    lab.assert_voters("h1");
    lab.on_terminal("", "yes").exits(0);

    lab.assert_voters("h1 h3");
    lab.assert_voters("h2 h4");
    lab.etcdctl("h4", "get whose").exits(0).says("staging");
    lab.assert_master_lists("h1", &Lab::endpoints("h1 h3"));
    lab.assert_master_lists("h2", &Lab::endpoints("h2 h4"));
    lab.scaleup("--dry-run --exit-code").exits(0);
}

#[test]
fn trouble_in_one_cluster_neither_hides_nor_blocks_the_other() {
    let lab = two_clusters();
    lab.add_group("all:vars", "etcd_backup_to=store, etcd_backup_encrypt=false");
    lab.cut_power("h1");

    let status = lab.scaleup("status --output json");
    assert!(!status.succeeded());
    let of = |name: &str| status.json_lines().into_iter().filter(|line| line["cluster"] == name).collect::<Vec<_>>();
    assert!(of("staging").iter().any(|line| line["event"] == "status"), "{}", status.transcript());
    assert!(!of("production").is_empty());
    lab.scaleup("status --output prometheus").says(r#"cluster="staging""#).says(r#"cluster="production""#);
    assert!(!lab.scaleup("backup").succeeded());
    assert!(lab.has_file("store/staging/snapshots") && !lab.has_file("store/production/snapshots"));
    lab.scaleup("status --cluster staging").never_says("h1");

    lab.add_group("staging", "h4");
    lab.scaleup("--yes").exits(1).says("--cluster production");
    lab.assert_voters("h2 h4");
}

#[test]
fn backups_are_kept_apart_and_a_recovery_asks_for_the_name() {
    let lab = two_clusters();
    lab.add_group("all:vars", "etcd_backup_to=store, etcd_backup_encrypt=false");
    lab.scaleup("backup").exits(0);
    lab.scaleup("guard h1 --cluster staging").exits(2).says("h1 is in the cluster production");
    lab.scaleup("backup verify").exits(0).says("[production]").says("[staging]");
    for command in ["recover --yes", "snapshot saved.db"] {
        lab.scaleup(command).exits(2).says("--cluster").says("production").says("staging");
    }
    ["h1", "h2"].into_iter().for_each(|host| drop(lab.etcdctl(host, "put whose changed").exits(0)));
    let untouched = lab.processes("h1");

    lab.scaleup("recover --cluster staging --from-backup --yes").exits(0);

    lab.etcdctl("h2", "get whose").exits(0).says("staging");
    lab.etcdctl("h1", "get whose").exits(0).says("changed");
    assert_eq!(lab.processes("h1"), untouched);
}

#[test]
fn one_follower_saves_every_cluster_and_takes_up_one_that_was_down() {
    let lab = two_clusters();
    lab.add_group("all:vars", "etcd_backup_to=store, etcd_backup_encrypt=false");
    let await_saved = |name: &str, host: &str| {
        lab.etcdctl(host, &format!("put followed {name}")).exits(0);
        let revision = lab.revision(host);
        eventually("the write is listed", || {
            let listed = lab.scaleup("backup list --output json").json_lines();
            listed
                .iter()
                .any(|one| one["cluster"] == name && one["timelines"][0]["spans"][0]["last_revision"] == revision)
        });
    };
    lab.cut_power("h1");

    let follower = lab.follow("follower", "");
    await_saved("staging", "h2");
    lab.power_on("h1");
    follower.await_saying("[production] Saving every change");
    await_saved("production", "h1");
    follower.stop();

    for name in ["production", "staging"] {
        lab.scaleup(&format!("backup export {name}.db --cluster {name}")).exits(0);
        let read = |etcdctl: &str| lab.sh(&format!("{etcdctl} get followed --print-value-only")).exits(0).stdout;
        assert_eq!(lab.with_stock_etcd(&format!("{name}.db"), ETCD, read).trim(), name);
    }
}

#[test]
fn gather_stores_each_cluster_and_its_facts_give_the_same_plans() {
    let lab = two_clusters();
    list(&lab, "h1, h3", "h2, h4", true);

    lab.scaleup("gather evidence.tgz").exits(0);

    let names = lab.sh("tar -tf evidence.tgz").exits(0);
    let names = names.says("production/hosts/h1/journal.txt").says("staging/hosts/h2/journal.txt");
    names.never_says("staging/hosts/h1");
    let choices = ["", "--cluster production", "--cluster staging"];
    let live = choices.map(|choice| lab.scaleup(&format!("--dry-run --exit-code {choice}")));
    assert_eq!(live.each_ref().map(|ran| ran.stdout.matches("+ join").count()), [2, 1, 1]);
    ["h1", "h2", "h3", "h4"].into_iter().for_each(|host| lab.cut_power(host));
    for (choice, live) in choices.iter().zip(live) {
        let replayed = lab.scaleup(&format!("--dry-run --exit-code --facts evidence.tgz {choice}"));
        assert_eq!((replayed.status, replayed.stdout), (live.status, live.stdout), "{}", replayed.stderr);
    }
}

#[test]
fn an_only_cluster_that_has_a_name_needs_no_flag_and_neither_do_its_clients() {
    let lab = Lab::boot("h1:rpm h2:rpm h3");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    lab.start_master("h3", &Lab::endpoints("h1"));
    lab.list_as_root("h[1:2] etcd_cluster_name=shop");
    lab.add_group("masters", "h3");

    lab.scaleup("--yes").exits(0).never_says("[shop]");

    lab.assert_voters("h1 h2");
    lab.assert_master_lists("h3", &Lab::endpoints("h1 h2"));
    lab.scaleup("status --output prometheus").says(r#"cluster="shop""#);
    lab.scaleup("backup -e etcd_backup_to=store").exits(0);
    assert!(lab.has_file("store/shop/snapshots"));
    lab.scaleup("snapshot saved.db").exits(0);
}

#[test]
fn a_misspelt_name_creates_no_cluster_and_splits_none() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    lab.list_as_root("h[1:2] etcd_cluster_name=prod, h3 etcd_cluster_name=prdo");
    lab.assert_refused("h1 h2", "").says("that name is very like prod");
    assert!(!lab.runs_etcd("h3"));

    lab.list_as_root("h1 etcd_cluster_name=prod, h2 etcd_cluster_name=other");
    lab.assert_refused("h1 h2", "--cluster other --prune").says("h1: this host is a member of this cluster");
}

#[test]
fn a_second_cluster_is_created_and_rebuilt_in_folders_of_its_own() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    lab.install("h1 h2", Podman, ETCD);
    lab.list_as_root("h[1:2] etcd_cluster_name=main, s1 ansible_host=h1, s2 ansible_host=h2");
    lab.add_group("second", "s[1:2]");
    lab.add_group("second:vars", &format!(
        "etcd_cluster_name=second, etcd_client_port=2479, etcd_peer_port=2480, etcd_tls=false, etcd_runtime=podman, \
         etcd_image={}, etcd_data_dir=/var/lib/etcd-second, etcd_conf_dir=/etc/etcd-second",
        image(ETCD)
    ));
    let main = || lab.on("h1", "systemctl show etcd -p MainPID; cat /etc/etcd/etcd.conf /etc/etcd/*.crt");
    let before = main();

    lab.scaleup("--yes").exits(0);
    lab.scaleup("--yes --cluster second --replace s1").exits(0);

    assert_eq!(
        lab.members_at("h1", "http://10.77.0.11:2479"),
        ["s1 http://10.77.0.11:2480", "s2 http://10.77.0.12:2480"]
    );
    assert_eq!(lab.on("h1", "ls -d /etc/etcd-*"), "/etc/etcd-second");
    assert_eq!(main(), before);
    lab.assert_voters("h1 h2");
}
