//! Tests growing a cluster that already listens on the network.

use crate::support::*;

/// Each join follows the last one with no pause.
#[test]
fn rpm_members_grow_from_one_to_three_to_five_without_a_failed_write() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm h5:rpm");
    lab.seed_cluster("h1", Rpm, V3_4, "");
    lab.on("h3", "mv /usr/bin/dnf /usr/bin/yum");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));

    let first = lab.processes("h1");
    lab.inventory("h1", "h[2:3]");
    lab.scaleup("--yes").exits(0).says("Done in").never_says("warning");
    lab.assert_voters("h1 h2 h3");

    let three = lab.processes("h1 h2 h3");
    let disks = lab.disks("h1 h2 h3");
    lab.inventory("h1", "h[2:5]");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2 h3 h4 h5");

    writer.stop().assert_kept_on("h1 h2 h3 h4 h5").assert_none_failed();
    assert_eq!((lab.processes("h1"), lab.processes("h1 h2 h3")), (first, three));
    assert_eq!(lab.disks("h1 h2 h3"), disks);
    assert_eq!(lab.on("h5", "rpm -q etcd --qf %{VERSION}"), V3_4, "the members' version, not the newest on offer");
    assert_eq!(lab.received("h5", "ETCD_ELECTION_TIMEOUT"), "2500");
    assert_eq!(lab.on("h5", "stat -c '%U %a' /etc/etcd/peer.key; ls /etc/etcd | grep -cx ca || true"), "etcd 600\n0");

    let before = (lab.processes("h1 h2 h3 h4 h5"), lab.disks("h1 h2 h3 h4 h5"));
    lab.scaleup("--yes").exits(0).says("Nothing to do.");
    assert_eq!((lab.processes("h1 h2 h3 h4 h5"), lab.disks("h1 h2 h3 h4 h5")), before);
    lab.assert_survives_reboot("h3");
}

#[test]
fn containers_grow_from_one_to_three_to_five_without_a_failed_write() {
    let lab = Lab::boot("h1 h2 h3 h4 h5");
    lab.seed_cluster("h1", Podman, ETCD, "");
    // No registry is reachable, so a needless pull would fail the run.
    lab.install("h2 h4", Docker, ETCD);
    lab.install("h3 h5", Podman, ETCD);
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));

    let first = lab.processes("h1");
    lab.inventory("h1", "h2 etcd_runtime=docker, h3");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2 h3");

    let three = lab.processes("h1 h2 h3");
    lab.inventory("h1, h2, h3", "h4 etcd_runtime=docker, h5 containerized=true");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2 h3 h4 h5");

    writer.stop().assert_kept_on("h1 h2 h3 h4 h5").assert_none_failed();
    assert_eq!((lab.processes("h1"), lab.processes("h1 h2 h3")), (first, three));
    for (host, engine) in [("h4", "docker"), ("h5", "podman")] {
        assert_eq!(lab.on(host, &format!("{engine} ps --format '{{{{.Image}}}}'")), image(ETCD));
        assert_eq!(
            lab.on(host, "systemctl show etcd_container -p NRestarts"),
            "NRestarts=0",
            "it joined on its first start"
        );
        lab.assert_survives_reboot(host);
    }
    lab.scaleup("--yes").exits(0).says("Nothing to do.");
}

#[test]
fn without_learners_members_join_as_voters() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm h5:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    let first = lab.processes("h1");

    lab.inventory("h1", "h[2:3]");
    lab.scaleup("--yes").exits(0).says("writes stop until it is up").says("h1: saved snapshot");
    lab.assert_voters("h1 h2 h3");
    lab.inventory("h1", "h[2:5]");
    lab.scaleup("--yes").exits(0).never_says("writes stop");
    lab.assert_voters("h1 h2 h3 h4 h5");

    writer.stop().assert_kept_on("h1 h2 h3 h4 h5");
    assert_eq!(lab.processes("h1"), first);
}

#[test]
fn package_members_take_new_members_of_every_runtime_and_each_gets_the_same_values() {
    let lab = Lab::boot("h1 h2 h3 h4 h5:rpm");
    lab.seed_cluster("h1", Deb, ETCD, "ETCD_CORS=\"https://a.example.com:443,https://b.example.com:443\"\n");
    lab.install("h2", Docker, ETCD);
    lab.install("h3", Podman, ETCD);
    let awkward = r#"it's "a" $(b) `c` %h \ #d"#;
    lab.write("vars.json", &serde_json::json!({ "etcd_settings": { "initial-cluster-token": awkward }, "etcd_image": "registry.example.com/etcd" }).to_string());
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));

    lab.inventory("h1", "h2 etcd_runtime=docker, h3 etcd_runtime=podman, h4, h5");
    lab.scaleup("--yes -e @vars.json").exits(0).never_says("~ roll");

    lab.assert_voters("h1 h2 h3 h4 h5");
    writer.stop().assert_kept_on("h1 h2 h3 h4 h5").assert_none_failed();
    for host in ["h2", "h3", "h4", "h5"] {
        assert_eq!(lab.received(host, "ETCD_INITIAL_CLUSTER_TOKEN"), awkward, "{host}");
        assert_eq!(lab.received(host, "ETCD_CORS"), "https://a.example.com:443,https://b.example.com:443", "{host}");
    }
    assert!(!lab.try_on("h4", "ls /var/lib/etcd/default").succeeded(), "the package never started by itself");
    lab.assert_survives_reboot("h4");
}

#[test]
fn container_members_take_a_package_new_member_and_one_that_must_pull() {
    needs_etcd!(V3_3);
    let lab = Lab::boot("h1 h2:rpm h3");
    lab.seed_cluster("h1", Docker, V3_3, "");
    let served = format!("{}:5000/etcd:v{V3_3}", ip("h1"));
    lab.put("h1", "/etc/docker/registry/config.yml", "version: 0.1\nstorage: {inmemory: {}}\nhttp: {addr: ':5000'}\n");
    lab.on("h1", &format!("systemctl start docker-registry; docker tag {} {served}", image(V3_3)));
    eventually("the registry takes the image", || lab.try_on("h1", &format!("docker push {served}")).succeeded());
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));

    lab.inventory("h1", &format!("h2 etcd_runtime=package, h3 osm_etcd_image={served}"));
    lab.scaleup("--yes").exits(0);

    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
    assert_eq!(lab.on("h3", "docker ps --format '{{.Image}}'"), served);
}

#[test]
fn names_come_from_the_inventory_and_a_member_keeps_its_own() {
    let lab = Lab::boot("h1 h2 h3 h4 h5");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.on_each("h2 h3 h4 h5", "hostname twin");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));

    lab.inventory("first ansible_host=h1", "h2 etcd_hostname=h1, h3 etcd_hostname=x, h4 openshift_hostname=x");
    lab.assert_refused("h1", "")
        .says("h2: the member name h1 is also used by first")
        .says("h4: the member name x is also used by h3");

    lab.inventory(
        "first ansible_host=h1 etcd_hostname=renamed",
        "h2 etcd_hostname=two, h3 openshift_hostname=three.example.com, h4, h5",
    );
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2=two h3=three.example.com h4 h5");
    writer.stop().assert_kept_on("h1 h2 h3 h4 h5").assert_none_failed();
}

#[test]
fn a_slow_join_outlasts_the_units_start_timeout() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.sh(&format!(
        "for n in $(seq 12); do head -c 700000 /dev/urandom | base64 | {} put big/$n; done",
        Lab::etcdctl_line(&Lab::endpoint("h1"))
    ))
    .exits(0);
    lab.put("h2", "/etc/systemd/system/etcd.service.d/timeout.conf", "[Service]\nTimeoutStartSec=2\nRestart=always\n");
    lab.on(
        "h2",
        "nft 'add table inet slow; add chain inet slow in { type filter hook input priority 0; }'
                  nft 'add rule inet slow in ip saddr 10.77.0.11 limit rate over 2 mbytes/second drop'",
    );

    lab.inventory("h1", "h2");
    lab.scaleup("--yes").exits(0).says("2 voters tolerate no more failures than 1");

    lab.assert_voters("h1 h2");
    let moment = |name: &str| {
        lab.on("h2", &format!("systemctl show etcd --value -p {name}TimestampMonotonic")).parse::<u64>().unwrap()
    };
    assert!(moment("ActiveEnter") - moment("ExecMainStart") > 2_000_000, "the link was meant to make the start slow");
    assert_eq!(lab.on("h2", "systemctl show etcd -p NRestarts"), "NRestarts=0");
}

#[test]
fn a_plaintext_cluster_on_its_own_ports_stays_so() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.install("h1", Rpm, ETCD);
    let config = "ETCD_NAME=h1\nETCD_DATA_DIR=/var/lib/etcd/x\nETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:4001\n\
                  ETCD_ADVERTISE_CLIENT_URLS=http://h1:4001\nETCD_LISTEN_PEER_URLS=http://0.0.0.0:7001\n\
                  ETCD_INITIAL_ADVERTISE_PEER_URLS=http://h1:7001\nETCD_INITIAL_CLUSTER=h1=http://h1:7001\n\
                  ETCD_LISTEN_METRICS_URLS=http://10.77.0.11:2381\n";
    lab.put("h1", Rpm.config_file(), config);
    lab.on("h1", "systemctl start etcd");
    lab.inventory("h1", "h2 etcd_data_dir=/srv/etcd");

    lab.scaleup("--dry-run -e etcd_tls=true").exits(0).says("+ join").says("switches to TLS");
    lab.scaleup("--yes").exits(0).never_says("convert");

    assert_eq!(lab.members_at("h2", "http://10.77.0.12:4001"), ["h1 http://h1:7001", "h2 http://10.77.0.12:7001"]);
    assert_eq!(lab.received("h2", "ETCD_LISTEN_METRICS_URLS"), "http://10.77.0.12:2381");
    assert_eq!(lab.on("h2", "ls /srv/etcd"), "member");
    lab.scaleup("client-cert app --dest-dir pki").exits(3).says("trust no CA");
}
