//! Tests that a cluster which another installer built can grow and have a member replaced, and keeps its layout.

use crate::support::*;

/// Joins h3 to h1 and h2. Then wipes h1, prepares it again with `provide`, and has it rejoin.
fn grow_and_replace(lab: &Lab, installer: &Installer, version: &str, provide: impl Fn(&str)) {
    provide("h1 h2 h3");
    lab.seed_with(installer, "h1 h2", version);
    let name = |host: &str| installer.fill("@name", host);
    let voters = ["h1", "h2", "h3"].map(|host| format!("{host}={}", name(host))).join(" ");
    let (writer, before) = (lab.keep_writing_to("h2"), lab.processes("h1 h2"));
    lab.inventory("h1, h2", &format!("h3 etcd_member_name={}", name("h3")));

    lab.scaleup("--yes").exits(0);
    lab.assert_voters(&voters);
    assert_eq!(lab.processes("h1 h2"), before);
    assert_laid_out(lab, installer, "h3");

    lab.wipe_and_boot("h1");
    provide("h1");
    lab.scaleup("--yes").exits(0).says("- remove").says("+ join");
    lab.assert_voters(&voters);
    assert_laid_out(lab, installer, "h1");
    lab.scaleup("--dry-run --exit-code").exits(0);
    assert_rolls(lab, "h2");
    writer.stop().assert_kept_on("h1 h2 h3");
}

/// Asserts that scaleup can change a setting and renew the certificates of a member that another installer set up.
#[track_caller]
fn assert_rolls(lab: &Lab, host: &str) {
    let (setting, serial) = ("-e '{etcd_settings: {max-request-bytes: 2048}}'", lab.shown(host, 2379, "-serial"));
    lab.scaleup(&format!("--yes --limit {host} {setting}")).exits(0);
    lab.etcdctl(host, &format!("put large {}", "x".repeat(3000))).says("too large");
    lab.scaleup(&format!("rotate-certs --yes --limit {host}")).exits(0);
    assert_ne!(lab.shown(host, 2379, "-serial"), serial);
}

/// Asserts that `host` has the files that the installer would have made, and that they name no other host.
#[track_caller]
fn assert_laid_out(lab: &Lab, installer: &Installer, host: &str) {
    let certificates = installer.certificates.iter().flat_map(|(certificate, key)| [*certificate, *key]);
    let files = installer.files.iter().map(|(path, _)| path.replace("/root", OPENSHIFT_PODS));
    let own: Vec<String> =
        (certificates.filter(|path| !path.contains("worker")).map(|path| installer.fill(path, host)))
            .chain(files)
            .chain([installer.ca.to_owned()])
            .collect();
    let text = lab.on(
        host,
        &format!("set -o pipefail; cat {} | grep -viE 'initial.cluster[=:]|^[A-Za-z0-9+/=]*$'", own.join(" ")),
    );
    for other in ["h1", "h2", "h3"].into_iter().filter(|other| *other != host) {
        assert!(
            ![other.to_owned(), ip(other), installer.fill("@name", other)].iter().any(|word| text.contains(word)),
            "{text}"
        );
    }
    assert_eq!(lab.try_on(host, &format!("ls {}", installer.ca_key)).succeeded(), installer.has_ca_key_everywhere);
}

#[test]
fn kubespray_on_the_host_beside_its_events_cluster() {
    let lab = Lab::boot("h1 h2 h3");
    let events = || ["h2", "h3"].map(|host| lab.on(host, "systemctl show -p MainPID -p UnitFileState etcd-events"));
    ["h2", "h3"].iter().for_each(|host| lab.seed_events_etcd(host, ETCD));
    let before = events();

    grow_and_replace(&lab, &KUBESPRAY_HOST, ETCD, |_| {});
    lab.on("h3", "set -a; . /etc/etcd.env; /usr/local/bin/etcdctl endpoint health; ! ls /etc/ssl/etcd/ssl/node-*");

    // With the member stopped, the etcd for events is the only one that runs on h2.
    lab.on("h2", "systemctl stop etcd");
    lab.scaleup("--yes").exits(0).says("h2: left alone: another etcd, etcd-events.service, on ports 2383 and 2382");
    lab.scaleup("snapshot saved.db").exits(0);
    lab.on_each("h1 h2 h3", "systemctl kill -s KILL etcd; systemctl stop etcd; rm -r /var/lib/etcd/member");
    // Even with all data gone and no trace of a member on h3, scaleup must not take the etcd for events as the cluster.
    lab.on("h3", "rm -r /etc/systemd/system/etcd.service* /etc/etcd.env; systemctl daemon-reload");
    lab.write("hosts", &lab.read("hosts").replace("[new_etcd]", ""));
    lab.scaleup("--yes recover --from-snapshot saved.db").exits(0);
    lab.assert_voters("h1=etcd1 h2=etcd2 h3=etcd3");
    lab.add_group("old_etcd", "h3");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1=etcd1 h2=etcd2");
    assert_eq!(events(), before);
    lab.etcdctl_near("h3", &format!("http://{}:2383", ip("h3")), "get event").says("yes");
}

#[test]
fn kubespray_in_docker() {
    let lab = Lab::boot("h1 h2 h3");
    grow_and_replace(&lab, &KUBESPRAY_DOCKER, V3_4, |hosts| lab.install(hosts, Docker, V3_4));
    assert_eq!(lab.on("h3", "docker ps --format '{{.Names}}'"), "etcd3");
    assert_eq!(lab.on("h2", "cat /root/wrapper-calls | wc -l"), "2", "the script was run for a start and a roll alone");
}

#[test]
fn etcdadm() {
    let lab = Lab::boot("h1 h2 h3");
    grow_and_replace(&lab, &ETCDADM, ETCD, |_| {});
    lab.on("h3", "/opt/bin/etcdctl.sh endpoint health");
}

#[test]
fn autobase() {
    let lab = Lab::boot("h1 h2 h3");
    grow_and_replace(&lab, &AUTOBASE, ETCD, |_| {});
    assert_eq!(lab.on("h3", "ps -o user= -C etcd; ls /etc/etcd/tls | xargs"), "etcd\nca.crt server.crt server.key");
}

#[test]
fn a_unit_with_flags_under_a_sites_proxy() {
    let lab = Lab::boot("h1 h2 h3");
    let site = "systemctl set-environment HTTPS_PROXY=http://127.0.0.1:9 ETCD_LOG_LEVEL=warn";
    grow_and_replace(&lab, &UNIT_WITH_FLAGS, V3_4, |hosts| drop(lab.on(&hosts[hosts.len() - 2..], site)));
    let unit = lab.on("h3", "cat /etc/systemd/system/keystore.service");
    assert!(["# Ours.", "Nice=1", "ETCD_MAX_WALS=7", "--name=h3"].iter().all(|part| unit.contains(part)), "{unit}");
}

#[test]
fn a_unit_with_a_yaml_config() {
    let lab = Lab::boot("h1 h2 h3");
    grow_and_replace(&lab, &UNIT_WITH_YAML, ETCD, |_| {});
    lab.on("h3", "grep -x 'max-wals: 7' /etc/etcd.yml");
}

#[test]
fn openshift_3_11() {
    needs_etcd!(V3_2);
    needs_kubelet!();
    let lab = Lab::boot("h1 h2 h3");
    grow_and_replace(&lab, &OPENSHIFT_3_11, V3_2, |hosts| {
        lab.start_kubelet(hosts, &format!("{OPENSHIFT_PODS} {V3_2} shell"))
    });
    lab.on("h3", "ls -d /var/log/pods/kube-system_master-etcd-h3_*");
}

#[test]
fn kubeadm() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2 h3");
    let kubelet = format!("{MANIFESTS} {ETCD}");
    lab.start_kubelet("h1 h2", &kubelet);
    lab.seed_kubeadm("h1", &ip("h1"), ETCD);
    let (writer, before) = (lab.keep_writing_to("h1"), lab.processes("h1"));
    lab.inventory("h1", "h2, h3");
    lab.assert_refused("h1", "").says("h3: no kubelet");
    lab.start_kubelet("h3", &kubelet);
    lab.watch_manifests("h2 h3", MANIFESTS);

    lab.scaleup("--yes").exits(0).says("static_pod");
    lab.assert_voters("h1 h2 h3");
    // The certificates must be where kubeadm looks for its own.
    lab.put(
        "h3",
        "/root/kubeadm.yml",
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n",
    );
    let report = lab.on("h3", "/lab/kubernetes/kubeadm certs check-expiration --config /root/kubeadm.yml");
    for name in ["etcd-server", "etcd-peer", "etcd-healthcheck-client"] {
        assert!(report.lines().any(|line| line.starts_with(name) && line.contains("etcd-ca")), "{report}");
    }
    let manifest = lab.on("h3", &format!("cat {MANIFESTS}/etcd.yaml"));
    for part in [
        "etcd.advertise-client-urls: https://10.77.0.13:2379",
        "livenessProbe",
        "--listen-metrics-urls=http://127.0.0.1:2381",
    ] {
        assert!(manifest.contains(part), "{manifest}");
    }

    lab.on("h2", "rm -r /var/lib/etcd/member; kill -KILL $(pgrep -x etcd)");
    lab.scaleup("--yes --replace h2").exits(0);
    lab.assert_voters("h1 h2 h3");
    ["h2", "h3"].iter().for_each(|host| lab.assert_only_the_manifest_appeared(host));
    lab.assert_survives_reboot("h3");
    writer.stop().assert_kept_on("h1 h2 h3");
    assert_eq!(lab.processes("h1"), before);
}

#[test]
fn of_two_like_etcds_the_port_decides_and_the_others_data_is_safe_behind_a_link() {
    let lab = Lab::boot("h1 h2");
    lab.on("h1", "mkdir /srv/events; ln -s /srv/events /var/lib/etcd-events; mkdir /var/lib/etcd; ln -s /srv/events /var/lib/etcd/link");
    lab.seed_events_etcd("h1", ETCD);
    lab.on(
        "h1",
        "cd /etc/systemd/system; sed 's/2383/2393/g; s/2382/2392/g; s/etcd-events/own/; s/events/h1/g' etcd-events.service >own.service
         systemctl enable -q --now own",
    );
    let events = || lab.on("h1", "systemctl show -p MainPID etcd-events; ls /srv/events");
    let (before, endpoint) = (events(), |host: &str| format!("http://{}:2393", ip(host)));
    lab.etcdctl_near("h1", &endpoint("h1"), "put precious yes").exits(0);
    lab.inventory("h2", "");
    lab.add_group("old_etcd", "h1");

    lab.scaleup("--yes").exits(3).says("h1: this host has two etcd instances").says("Set etcd_client_port");
    lab.scaleup("--yes -e etcd_client_port=2393 --replace h1").exits(0);

    assert_eq!(lab.members_at("h2", &endpoint("h2")), [format!("h2 http://{}:2392", ip("h2"))]);
    lab.etcdctl_near("h2", &endpoint("h2"), "get precious").says("yes");
    assert_eq!(events(), before);
}

#[test]
fn a_second_cluster_across_the_hosts_is_never_restored_over_or_guessed_at() {
    let lab = Lab::boot("h1 h2");
    lab.seed_with(&ETCDADM, "h1", ETCD);
    ["h1", "h2"].iter().for_each(|host| lab.seed_events_etcd(host, ETCD));
    let peers = format!("h1=http://{}:2382,h2=http://{}:2382", ip("h1"), ip("h2"));
    lab.on_each(
        "h1 h2",
        &format!(
            "systemctl stop etcd-events; rm -r /var/lib/etcd-events
             sed -i \"s/--name events/--name $HOSTNAME/; s|events=http.*|{peers}|\" /etc/systemd/system/etcd-events.service
             systemctl daemon-reload; systemctl start etcd-events"
        ),
    );
    let events = format!("http://{}:2383", ip("h2"));
    lab.etcdctl_near("h2", &events, "put event yes").exits(0);
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab.inventory("h1, h2", "");

    lab.assert_refused("h1", "").says("h1: this host has two etcd instances").says("Set etcd_client_port");
    lab.scaleup("snapshot saved.db --with-ca -e etcd_client_port=2379").exits(0);
    lab.inventory("h1", "");
    lab.assert_refused("h1", "recover --from-snapshot saved.db -e etcd_client_port=2384")
        .says("no etcd is on the inventory's ports");

    lab.on("h1", "systemctl disable -q --now etcd; rm -r /etc/systemd/system/etcd.service /var/lib/etcd /etc/etcd; systemctl daemon-reload");
    lab.inventory("h1, h2", "");
    lab.sh(&format!("tar -C $SCALEUP_LAB_CACHE/share/bin/{ETCD} -cf etcd-v{ETCD}-lab.tar .")).exits(0);
    let restore =
        format!("--yes recover --from-snapshot saved.db -e etcd_client_port=2379 -e etcd_archive=etcd-v{ETCD}-lab.tar");
    lab.scaleup(&restore).exits(0);
    lab.assert_voters("h1 h2");
    lab.etcdctl("h2", "get precious").says("yes");
    lab.etcdctl_near("h2", &events, "get event").says("yes");
}
