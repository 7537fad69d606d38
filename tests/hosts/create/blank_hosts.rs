//! Tests hosts that look blank but have etcd data, or have had it.

use crate::support::*;

const FSTAB_LINE: &str = "/srv/volume /var/lib/etcd none bind 0 0";
const UNMOUNTED: &str = "/var/lib/etcd is not mounted, though /etc/fstab says that it should be";

/// Moves each member's data onto a volume. An old copy stays beneath the mount point, as it often does.
fn move_data_to_volumes(lab: &Lab, hosts: &str) {
    lab.stop_etcd(hosts);
    lab.on_each(
        hosts,
        &format!(
            "cp -a /var/lib/etcd /srv/volume; echo '{FSTAB_LINE}' >>/etc/fstab; mount /var/lib/etcd
             systemctl start --no-block etcd"
        ),
    );
    hosts.split(' ').for_each(|host| lab.await_serving(host, &Lab::endpoint(host)));
}

#[test]
fn a_member_whose_volume_is_not_mounted_is_neither_rebuilt_nor_recovered_without() {
    let (lab, all) = (Lab::boot("h1 h2 h3"), "h1 h2 h3");
    lab.seed_cluster(all, Deb, ETCD, "");
    move_data_to_volumes(&lab, all);
    lab.inventory("h[1:3]", "");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);
    let ids = || ["h1", "h2", "h3"].map(|host| lab.member_id(host));
    let before = ids();

    lab.stop_etcd("h2");
    lab.on("h2", "umount /var/lib/etcd; rm -r /var/lib/etcd/member");
    lab.await_serving("h1", &Lab::endpoint("h1"));
    for arguments in ["", "--replace h2", "recover --from-snapshot etcd.db"] {
        lab.assert_refused("h1 h3", arguments).says(&format!("h2: {UNMOUNTED}")).says("Mount it");
    }
    lab.scaleup("status").exits(3).says("is not mounted").never_says("its host has no data");

    // Without its volume, h3 has the old copy beneath the mount point. It must not be started from that copy.
    lab.stop_etcd("h3");
    lab.on("h3", "umount /var/lib/etcd");
    for arguments in ["--yes", "--yes --bootstrap", "recover --yes", "recover --yes --assume-dead h2,h3"] {
        lab.scaleup(arguments).exits(3).says(&format!("h3: {UNMOUNTED}")).never_says("scaleup recover");
    }
    assert!(lab.runs_etcd("h1") && !lab.runs_etcd("h2") && !lab.runs_etcd("h3"));
    assert_eq!(lab.on("h2", "ls -A /var/lib/etcd"), "");

    // scaleup restores quorum without waiting for the last volume.
    lab.on("h3", "mount /var/lib/etcd");
    lab.scaleup("--yes").exits(1).says(UNMOUNTED);
    lab.etcdctl("h3", "get kept").exits(0).says("yes");
    lab.on("h2", "mount /var/lib/etcd");
    lab.scaleup("--yes").exits(0).never_says("remove");
    assert_eq!(ids(), before);

    // If a volume is lost permanently, the remedy is to take it out of /etc/fstab.
    lab.stop_etcd("h2");
    lab.on("h2", "umount /var/lib/etcd; sed -i /volume/d /etc/fstab");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters(all);
    lab.etcdctl("h2", "get kept").exits(0).says("yes");
}

#[test]
fn a_log_on_a_missing_mount_and_a_link_that_leads_nowhere_hide_data_too() {
    let lab = Lab::boot("h1");
    lab.on("h1", "mkdir -p '/mnt/fast disk' /srv/fast; chmod 777 /srv/fast");
    let unit = "mnt-fast\\x20disk.mount";
    let text = "[Mount]\nWhat=/srv/fast\nWhere=/mnt/fast disk\nType=none\nOptions=bind\n";
    lab.put("h1", &format!("/etc/systemd/system/{unit}"), text);
    lab.on("h1", &format!("systemctl start '{unit}'"));
    lab.seed_cluster("h1", Deb, ETCD, "ETCD_WAL_DIR=\"/mnt/fast disk/wal\"\n");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.inventory("h1", "");

    lab.stop_etcd("h1");
    lab.on("h1", &format!("systemctl stop '{unit}'"));
    lab.scaleup("--yes").exits(3).says("/mnt/fast disk is not mounted").says(unit);
    lab.scaleup("status").exits(3).says("/mnt/fast disk is not mounted");
    lab.on("h1", &format!("systemctl start '{unit}'"));

    lab.on("h1", "mkdir /srv/away; mv /var/lib/etcd /srv/away/; ln -s /srv/disk/etcd /var/lib/etcd");
    lab.scaleup("--yes --replace h1").exits(3).says("/var/lib/etcd is a link to /srv/disk/etcd, which is missing");
    lab.on("h1", "mv /srv/away /srv/disk");
    lab.scaleup("--yes").exits(0);
    lab.etcdctl("h1", "get kept").exits(0).says("yes");
}

#[test]
fn no_data_is_put_beneath_a_missing_mount_or_in_memory() {
    let (lab, all) = (Lab::boot("h1:rpm h2:rpm"), "h1 h2");
    lab.on_each(all, "mkdir /data /srv/volume /mnt/ram; echo '/srv/volume /data none bind' >>/etc/fstab");
    lab.on_each(all, "mount -t ramfs ram /mnt/ram; ln -s /dev/shm /srv/link");
    let assert_refused = |host: &str, arguments: &str| {
        let before = lab.disks(host);
        for (folder, complaint) in [
            ("/data/etcd", "/data is not mounted"),
            ("/run/etcd", "/run/etcd is in memory (tmpfs)"),
            ("/srv/link/etcd", "/srv/link/etcd is in memory (tmpfs)"),
            ("/mnt/ram/etcd", "/mnt/ram/etcd is in memory (ramfs)"),
        ] {
            let ran = lab.scaleup(&format!("-e etcd_data_dir={folder} {arguments} --yes"));
            ran.exits(3).says(&format!("{host}: {complaint}"));
        }
        assert_eq!(lab.disks(host), before);
    };
    lab.inventory("h1", "");
    assert_refused("h1", "");
    lab.on("h1", "mount /data");
    lab.scaleup("--yes -e etcd_data_dir=/data/etcd").exits(0);
    lab.fetch_client_cert();
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);

    lab.inventory("h2", "");
    assert_refused("h2", &format!("-e etcd_version={ETCD} recover --from-snapshot etcd.db"));
    lab.inventory("h1", "h2");
    assert_refused("h2", "");
    lab.assert_voters("h1");
    lab.on("h2", "mount /data");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters(all);
    lab.on_each(all, "test -s /srv/volume/etcd/member/snap/db");
}

/// Empties the members' data folders and reboots them. Each etcd must try to start, and none may found a cluster.
pub fn assert_no_cluster_is_created_again(lab: &Lab, hosts: &str) {
    for host in hosts.split(' ') {
        lab.on(host, "mv /var/lib/etcd/member /root/lost");
        lab.cut_power(host);
    }
    lab.power_on(hosts);
    for host in hosts.split(' ') {
        let logs = "{ journalctl -b -q -u 'etcd*' || true; cat /var/log/pods/*etcd*/*/*.log; } 2>/dev/null";
        let refusal = format!("{logs} | grep -a 'cannot fetch cluster info from peer urls'");
        eventually(&format!("etcd on {host} refuses to start"), || lab.try_on(host, &refusal).succeeded());
        assert!(!lab.etcdctl(host, "--command-timeout 1s get kept").succeeded());
        lab.on(host, "test ! -e /var/lib/etcd/member/wal");
    }
}

#[test]
fn static_pods_that_scaleup_created_found_no_second_cluster() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2");
    lab.start_kubelet("h1 h2", &format!("{MANIFESTS} {ETCD}"));
    lab.inventory("h1, h2", "");
    lab.add_group("all:vars", &format!("etcd_runtime=static_pod, etcd_image={}", image(ETCD)));
    lab.watch_manifests("h1", MANIFESTS);

    lab.scaleup("--yes").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1 h2");
    lab.assert_only_the_manifest_appeared("h1");
    lab.etcdctl("h1", "put kept yes").exits(0);
    assert_no_cluster_is_created_again(&lab, "h1 h2");
}

#[test]
fn a_founder_founds_no_second_cluster_even_if_its_creation_was_killed() {
    let lab = Lab::boot("h1:rpm");
    lab.inventory("h1", "");
    lab.kill_before("create.yml", "Wait for it to be healthy", "");
    lab.fetch_client_cert();
    lab.await_serving("h1", &Lab::endpoint("h1"));
    lab.etcdctl("h1", "put kept yes").exits(0);
    assert_no_cluster_is_created_again(&lab, "h1");
}

#[test]
fn another_installers_founder_is_not_started_once_its_data_has_gone() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "ETCD_INITIAL_CLUSTER_STATE=new\n");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.inventory("h1", "");

    // The data disappears after the plan is made and before etcd starts.
    lab.stop_etcd("h1");
    lab.insert_task("start.yml", "Start etcd", "- command: mv /var/lib/etcd/member /root/member");
    assert!(!lab.scaleup("--yes --playbooks playbooks").says("would create an empty cluster").succeeded());
    lab.scaleup("--yes").exits(3);
    assert!(!lab.runs_etcd("h1"));
    lab.on("h1", "mv /root/member /var/lib/etcd/");
    lab.scaleup("--yes").exits(0);

    // The log disappears while the member runs, so the running process has the only whole copy of the data.
    lab.on("h1", "rm -r /var/lib/etcd/member/wal");
    let process = lab.processes("h1");
    assert!(!lab.scaleup("restart --yes").says("would create an empty cluster").succeeded());
    assert_eq!(lab.processes("h1"), process);
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0);
    lab.etcdctl("h1", "get kept").exits(0).says("yes");
}
