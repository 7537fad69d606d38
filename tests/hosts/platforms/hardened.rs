//! Tests hosts that are locked down with a CIS-style baseline, firewalld, ufw or SELinux.

use crate::support::*;

const BASELINE: &str = r#"
for folder in /tmp /var/tmp /dev/shm; do mount -t tmpfs -o noexec,nosuid,nodev,mode=1777 scratch $folder; done
mkdir /mnt/var; mount -t tmpfs -o nosuid,nodev,mode=755 var /mnt/var; cp -ax /var/. /mnt/var
for folder in /var/tmp /var/lib/containers; do mount --bind $folder /mnt$folder; done
mount --rbind /mnt/var /var
# An overlay stands in for a disk, since a data folder in memory is refused.
mkdir -p /var/lib/etcd /run/disk/{lower,upper,work}; chmod 700 /run/disk/upper
mount -t overlay -o noexec,nosuid,nodev,lowerdir=/run/disk/lower,upperdir=/run/disk/upper,workdir=/run/disk/work etcd /var/lib/etcd
mkdir -m 700 /var/lib/etcd/lost+found
mount -o remount,hidepid=2 /proc
echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6; sed -i /::1/d /etc/hosts

sed -i 's/^UMASK.*/UMASK 077/' /etc/login.defs
echo 'session optional pam_umask.so umask=077' >>/etc/pam.d/common-session
echo 'umask 077' | tee -a /etc/profile /etc/bash.bashrc
echo 'Defaults umask=0077, umask_override' >/etc/sudoers.d/umask
mkdir /etc/systemd/system/service.d; printf '[Service]\nUMask=0077\n' >/etc/systemd/system/service.d/umask.conf
systemctl daemon-reload
mkdir -p /etc/etcd; chmod 700 /etc/etcd /home/admin /var/backups; chmod 750 /srv
"#;

const UFW: &str = "sed -i s/^IPV6=.*/IPV6=no/ /etc/default/ufw; ufw allow 22/tcp; ufw --force enable";

/// This script puts the members in a zone other than the default, and adds another program's rule, which a reload of
/// firewalld would drop.
const FIREWALLD: &str = "systemctl start firewalld
    for how in '' --permanent; do firewall-cmd $how --zone=internal --add-source=10.77.0.8/29; done
    firewall-cmd --add-port=8080/tcp";

#[test]
fn a_hardened_member_is_converted_and_grown_onto_hardened_hosts() {
    let lab = Lab::boot("h1 h2:rpm h3 h4");
    lab.on_each("h1 h2 h3 h4", BASELINE);
    lab.install("h1", Deb, ETCD);
    lab.on("h1", "chown etcd: /var/lib/etcd; systemctl reset-failed");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.install("h4", Podman, ETCD);
    lab.on_each("h1 h4", UFW);
    lab.on("h2", FIREWALLD);
    let container = format!("h4 etcd_runtime=podman etcd_image={} etcd_data_dir=/srv/etcd", image(ETCD));
    lab.inventory("h1", &format!("h2 etcd_data_dir=/var/lib/etcd, h3, {container}"));

    lab.scaleup("--yes -e etcd_data_dir=/srv/etcd")
        .exits(3)
        .says("h3")
        .says("no permission to enter /srv")
        .says("setfacl");
    lab.scaleup("--yes")
        .exits(3)
        .says("firewalld is active on h2: set etcd_manage_firewall=true")
        .says("ufw is active on h1: set etcd_manage_firewall=true")
        .never_says("active on h3");

    lab.add_group("all:vars", "etcd_manage_firewall=true");
    let before = lab.disks("h1 h2");
    let plan = lab.scaleup("--dry-run").exits(0).says("opens TCP 2379 and 2380 in firewalld");
    assert_eq!(plan.stdout.matches("opens TCP 2379 and 2380 in ufw").count(), 2);
    assert_eq!(lab.disks("h1 h2"), before);

    // The second `open_ports` task must find nothing to add.
    let twice = "- open_ports:\n- open_ports:\n  register: again\n- fail: {msg: opened twice}\n  when: again.changed";
    lab.insert_task("prepare.yml", "Open the two ports", twice);
    lab.scaleup("--yes --playbooks playbooks").exits(0);

    lab.fetch_client_cert();
    for host in ["h1", "h2", "h3", "h4"] {
        lab.etcdctl_near(host, &Lab::endpoint("h2"), "get anything").exits(0);
        assert_eq!(lab.members_at("h3", &Lab::endpoint(host)).iter().filter(|line| line.ends_with(":2380")).count(), 4);
        lab.on(host, "test -d /var/lib/etcd/lost+found; test $(stat -c %a /srv) = 750");
    }
    let zones = "for how in '' --permanent; do firewall-cmd $how --zone=internal --list-ports; done; firewall-cmd --zone=public --list-ports";
    assert_eq!(lab.on("h2", zones), "2379/tcp 2380/tcp\n2379/tcp 2380/tcp\n8080/tcp");
    assert_eq!(lab.on("h1", "grep -c 'tuple.*2379,2380 10.77.0.11' /etc/ufw/user.rules"), "1");
    assert_eq!(lab.on("h3", "stat -c '%a %G' /etc/etcd /var/lib/etcd"), "710 etcd\n710 etcd");

    lab.scaleup("--yes --replace h3").exits(0);
    lab.on("h3", "ls /var/backups/scaleup/*/retired/var/lib/etcd/*/member/snap/db; test -d /var/lib/etcd/lost+found");
    lab.etcdctl("h3", "get anything").exits(0);
}

/// The lab's kernel has no SELinux, so this script stands in for the SELinux tools, and records how they are called.
const STAND_IN: &str = r#"#!/bin/bash
tool=${0##*/} path=${!#}
case $tool in
  restorecon | chcon | semanage) echo "$tool $*$([ -e "$path" ] || echo ' (missing)')" >>/root/calls ;;&
  semanage) [ ! -e /root/no-semanage ] ;;
  matchpathcon)
    if [ "$path" = /var/lib/etcd ] || { grep -qs "semanage.* $path$" /root/calls && [ ! -e /root/no-semanage ]; }
    then echo system_u:object_r:var_lib_t:s0; else echo system_u:object_r:default_t:s0; fi ;;
  ausearch)
    record() { echo "type=AVC msg=audit($1.123:7): avc:  denied  { read } for  pid=1 comm=\"systemd\" name=\"$2\" permissive=0"; }
    record 1000 etcd-long-ago; record "$(date +%s)" unrelated; record "$(date +%s)" etcd.conf ;;
esac
"#;

#[test]
fn selinux_labels_are_set_and_denials_shown() {
    let lab = Lab::boot("h1:rpm h2:rpm h3");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    lab.install("h3", Podman, ETCD);
    for host in ["h1", "h2", "h3"] {
        lab.put(host, "/usr/local/sbin/selinuxenabled", STAND_IN);
        lab.on(host, "cd /usr/local/sbin; chmod +x *; for tool in restorecon chcon semanage matchpathcon ausearch; do ln selinuxenabled $tool; done");
    }
    lab.on("h3", "touch /root/no-semanage");
    lab.inventory("h1", "");
    lab.scaleup("snapshot etcd.db").exits(0);
    let container = format!("h3 etcd_runtime=podman etcd_image={}", image(ETCD));
    lab.inventory("h1", &format!("h2, {container}"));
    lab.add_group("new_etcd:vars", "etcd_data_dir=/data/etcd");

    lab.assert_refused("h1", "-e '{etcd_settings: {log-outputs: /nowhere/etcd.log}}'")
        .says(r#"SELinux: denied { read } for comm="systemd" name="etcd.conf""#)
        .never_says("long-ago")
        .never_says("unrelated");
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0);
    lab.assert_voters("h1 h2 h3");

    let calls = |host| lab.try_on(host, "cat /root/calls").exits(0).never_says("(missing)").never_says(".scaleup");
    calls("h1").says("restorecon -R /var/lib/etcd\n").never_says("semanage");
    let package = calls("h2")
        .says("restorecon -F /etc/etcd/etcd.conf\n")
        .says("restorecon /etc/etcd/peer.key\n")
        .says("restorecon -F /etc/systemd/system/etcd.service.d/zz-scaleup.conf\n")
        .says("semanage fcontext -a -e /var/lib/etcd /data/etcd\nrestorecon -R /data/etcd\n");
    assert_eq!(package.stdout.matches("semanage").count(), 1);
    calls("h3")
        .says("restorecon -F /etc/systemd/system/etcd_container.service\n")
        .says("chcon -R system_u:object_r:var_lib_t:s0 /data/etcd\n")
        .never_says("restorecon -R");
    // A mount that relabelled the config would lock systemd out of it at the next start.
    lab.try_on("h3", "systemctl show etcd_container -p ExecStart")
        .says("/etc/etcd:/etc/etcd:ro ")
        .says("label=disable")
        .never_says(":z")
        .never_says(":Z");
}
