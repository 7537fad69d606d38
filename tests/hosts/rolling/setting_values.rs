//! Tests that the plan checks a setting's value against its type and against the cluster.

use crate::support::*;

fn with(settings: &str) -> String {
    format!("-e '{{etcd_settings: {{{settings}}}}}'")
}

#[test]
fn a_value_that_the_members_could_not_live_with_is_refused_before_any_change() {
    let (lab, both) = (Lab::boot("h1:rpm h2:rpm h3:rpm"), "h1 h2");
    lab.seed_cluster(both, Rpm, ETCD, "");
    lab.list_as_root("h1, h2");
    lab.churn("h1", 10).exits(0);
    let disks = lab.disks("h1 h2 h3");

    let below_the_data = with("quota-backend-bytes: 8388608");
    lab.assert_refused(both, &below_the_data).says("8388608 (8.00 MiB)").says("such as 2147483648");
    lab.scaleup(&format!("--dry-run {}", with("quota-backend-bytes: 8GB"))).exits(3).says("8589934592 for 8 GiB");
    let typos = "election-timeout: 2000, enable-pprof: maybe, grpc-keepalive-timeout: 20, peer-cert-allowed-cn: other, \
                 peer-crl-file: /nowhere.crl, \
                 listen-metrics-urls: \"http://10.77.0.11:2380\"";
    lab.assert_refused(both, &with(typos))
        .says("Set election-timeout to 2500 or more")
        .says("can't use `maybe` for enable-pprof")
        .says("can't use `20` for grpc-keepalive-timeout")
        .says("h1 would be locked out")
        .says("peer-crl-file names /nowhere.crl, and etcd on h2 sees no such file")
        .says("would both listen on port 2380")
        .says("10.77.0.11, which is not an address of h2");

    lab.list_as_root(r#"h1, h2, h3 etcd_settings="{'quota-backend-bytes':8388608,'max-wals':'few'}""#);
    lab.assert_refused(both, "").says("leaves no room for writes").says("can't use `few` for max-wals");
    assert_eq!(lab.disks("h1 h2 h3"), disks);

    lab.list_as_root("h1, h2");
    let advised = "quota-backend-bytes: 2147483648, election-timeout: 2500, grpc-keepalive-timeout: 20s, peer-cert-allowed-cn: lab";
    lab.scaleup(&format!("--yes {}", with(advised))).exits(0);
    assert_eq!(lab.received("h2", "ETCD_QUOTA_BACKEND_BYTES"), "2147483648");
    lab.etcdctl("h1", "put still writable").exits(0);
    lab.assert_voters(both);
}

#[test]
fn a_new_cluster_and_a_render_are_refused_a_bad_value_too() {
    let lab = Lab::boot("h1");
    lab.list_as_root("h1 etcd_ip=10.77.0.11");
    let (disk, typos) = (lab.disks("h1"), with("quota-backend-bytes: 8, heartbeat-interval: 500, snapshot-count: 1e5"));
    for (command, status) in [("--yes", 3), ("render --dest-dir trees", 2)] {
        lab.scaleup(&format!("{command} -e etcd_version={ETCD} {typos}"))
            .exits(status)
            .says("quota-backend-bytes would be 8 ")
            .says("at least 5 times heartbeat-interval (500 ms)")
            .says("for snapshot-count");
    }
    assert_eq!(lab.disks("h1"), disk);
    assert!(!lab.has_file("trees/h1"));
}

/// In a YAML config etcd reads a duration as a number of nanoseconds. In a flag, it needs a unit.
#[test]
fn a_duration_is_written_as_each_config_needs_it() {
    let lab = Lab::boot("h1 h2");
    lab.seed_with(&UNIT_WITH_YAML, "h1", ETCD);
    lab.list_as_root("h1");
    let setting = with("grpc-keepalive-timeout: 60s");
    lab.scaleup(&format!("--yes {setting}")).exits(0);
    lab.on("h1", "grep -x 'grpc-keepalive-timeout: 60000000000' /etc/etcd.yml");
    lab.scaleup(&format!("--dry-run --exit-code {setting}")).exits(0);

    lab.list_as_root("h1, h2 etcd_runtime=package");
    lab.scaleup("--yes").exits(0);
    assert_eq!(lab.received("h2", "ETCD_GRPC_KEEPALIVE_TIMEOUT"), "1m");
    assert_eq!(lab.members("h2").len(), 2);
}
