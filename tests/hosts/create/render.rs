//! Tests that the files from `render` start a cluster when they are copied onto the hosts as the docs describe.

use super::blank_hosts::assert_no_cluster_is_created_again;
use super::bootstrap::{describe_bootstrap_host, runs_dependant};
use crate::support::*;

fn copy_tree_and_reboot(lab: &Lab, host: &str) {
    let pack = format!("tar -C site/{host} --owner=0 --group=0 -c .");
    lab.sh(&format!("{pack} | ssh root@{host} 'tar -C / --no-overwrite-dir -x && sync'")).exits(0);
    lab.cut_power(host);
    lab.power_on(host);
}

#[test]
fn the_trees_start_a_cluster_that_is_found_converged() {
    let lab = Lab::boot("h1 h2:rpm h3 h4");
    lab.install("h1", Deb, ETCD);
    lab.install("h2", Rpm, ETCD);
    lab.install("h3", Podman, ETCD);
    lab.on("h4", &format!("cp /lab/bin/{ETCD}/etcd /usr/local/bin"));
    let podman = format!("h3 etcd_ip={} etcd_runtime=podman etcd_image={}", ip("h3"), image(ETCD));
    let binary = format!("h4 etcd_ip={} etcd_runtime=binary", ip("h4"));
    lab.inventory(&format!("h1 ansible_host={}, h2, {podman}, {binary}", ip("h1")), "");
    let logins = lab.logged("h1", "Accepted publickey");
    lab.scaleup("render --dest-dir site").exits(0);
    assert_eq!(lab.logged("h1", "Accepted publickey"), logins);

    // Half of the hosts get their files from a second render.
    ["h1", "h2"].iter().for_each(|host| copy_tree_and_reboot(&lab, host));
    lab.scaleup("render --dest-dir site").exits(0).says("Nothing to do");
    ["h3", "h4"].iter().for_each(|host| copy_tree_and_reboot(&lab, host));
    lab.sh(
        "mkdir pki; cd site/h3/etc/etcd; cp ca.crt ~-/pki; cp server.crt ~-/pki/app.crt; cp server.key ~-/pki/app.key",
    )
    .exits(0);
    for host in ["h1", "h2", "h3", "h4"] {
        lab.await_serving(host, &format!("https://{host}:2379"));
    }
    let members = [format!("h1 https://{}:2380", ip("h1")), "h2 https://h2:2380".into()];
    assert_eq!(lab.members("h4")[..2], members);
    assert_eq!(lab.on("h4", "ps -o user= -C etcd"), "etcd");

    for host in ["h1", "h2", "h3", "h4"] {
        eventually("the founding ends", || !lab.try_on(host, "pgrep -f end-foundin[g]").succeeded());
    }
    let disks = lab.disks("h1 h2 h3 h4");
    lab.scaleup("--yes").exits(0).says("Nothing to do");
    lab.scaleup("status").exits(0);
    assert_eq!(lab.disks("h1 h2 h3 h4"), disks);
    lab.scaleup("client-cert later --dest-dir pki").exits(0);

    lab.etcdctl("h4", "put kept yes").exits(0);
    assert_no_cluster_is_created_again(&lab, "h1 h2 h3 h4");
}

#[test]
fn a_rendered_bootstrap_host_starts_alone_and_a_run_takes_over_from_it() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2:rpm");
    lab.start_kubelet("h1", &format!("{MANIFESTS} {ETCD}"));
    lab.install("h2", Rpm, ETCD);
    lab.inventory("h2", "");
    describe_bootstrap_host(&lab);
    ["h1", "h2"].iter().for_each(|host| lab.write(&format!("host_vars/{host}"), &format!("etcd_ip: {}", ip(host))));
    lab.scaleup("render --dest-dir site").exits(0);

    ["h1", "h2"].iter().for_each(|host| copy_tree_and_reboot(&lab, host));
    eventually("the dependant runs", || runs_dependant(&lab));
    let is_established = "pgrep -ax etcd | grep -- --initial-cluster-state=existing";
    eventually("the pod can found no second cluster", || lab.try_on("h1", is_established).succeeded());
    eventually("etcd serves", || lab.scaleup("client-cert app --dest-dir pki").succeeded());
    lab.await_serving("h1", &Lab::endpoint("h1"));
    lab.assert_voters("h1");
    lab.etcdctl("h1", "put kept yes").exits(0);

    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h2");
    lab.etcdctl("h2", "get kept").exits(0).says("yes");
    eventually("the dependant is withdrawn", || !runs_dependant(&lab));
}
