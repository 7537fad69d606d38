//! Tests the `binary` and `static_pod` runtimes, and the config formats, in operations other than growth.

use crate::support::*;

/// Takes a cluster of h1 and h2 through every kind of repair. `ca_key` is the path of the CA's key, and `stop` is a
/// script that stops a member and keeps it stopped.
fn repair_in_every_way(lab: &Lab, stop: &str, ca_key: &str) {
    lab.etcdctl("h1", "put precious yes").exits(0);
    let holds = |value: &str| {
        lab.assert_voters("h1 h2");
        assert_eq!(lab.etcdctl("h2", "get precious --print-value-only").stdout.trim(), value);
    };
    let stop = |host: &str| {
        lab.on(host, stop);
        eventually("etcd stops", || !lab.runs_etcd(host));
    };
    lab.scaleup("snapshot saved.db").exits(0);
    lab.etcdctl("h1", "put precious later").exits(0);

    stop("h2");
    lab.scaleup("--yes").exits(0).says("+ start");
    holds("later");

    stop("h2");
    lab.on("h2", "rm -r /var/lib/etcd/member");
    lab.scaleup("--yes recover").exits(0);
    holds("later");

    lab.scaleup("--yes recover --from-snapshot saved.db").exits(0);
    holds("yes");

    lab.on_each("h1 h2", &format!("rm -f {ca_key}"));
    lab.scaleup("--yes --new-ca").exits(0).says("~ trust");
    holds("yes");

    lab.add_group("old_etcd", "h2");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1");
    assert!(!lab.runs_etcd("h2"));
}

#[test]
fn a_localhost_pod_is_converted_once_its_twin_is_gone_and_then_repaired_in_every_way() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2");
    lab.start_kubelet("h1 h2", &format!("{MANIFESTS} {ETCD}"));
    lab.seed_kubeadm("h1", "localhost", ETCD);
    lab.inventory("h1", "h2");
    lab.on("h1", &format!("cp {MANIFESTS}/etcd.yaml{{,.bak}}"));
    lab.scaleup("--yes").exits(3).says("etcd.yaml.bak define the same pod");
    lab.on("h1", &format!("cmp {MANIFESTS}/etcd.yaml{{,.bak}}"));
    lab.on("h1", &format!("mv {MANIFESTS}/* /root/"));
    eventually("both pods stop", || lab.on("h1", "ctr -n k8s.io tasks list -q").is_empty());
    lab.on("h1", &format!("mv /root/etcd.yaml {MANIFESTS}"));
    lab.await_serving("h1", "https://127.0.0.1:2379");
    lab.watch_manifests("h1 h2", MANIFESTS);

    lab.insert_task("convert.yml", "Reach it from the new members", "- fail:");
    lab.scaleup("--yes --playbooks playbooks").exits(1);
    lab.etcdctl_near("h1", "https://127.0.0.1:2379", "put early yes").exits(0);
    assert!(!lab.on("h1", "ps -o args= -C etcd").contains(&ip("h1")), "the conversion is undone");

    lab.scaleup("--yes").exits(0).says("~ convert");
    lab.etcdctl("h2", "get early").says("yes");
    let stop =
        format!("mkdir -p /etc/kubernetes/scaleup-waiting; mv {MANIFESTS}/etcd.yaml /etc/kubernetes/scaleup-waiting/");
    repair_in_every_way(&lab, &stop, "/etc/kubernetes/pki/etcd/ca.key");
    ["h1", "h2"].iter().for_each(|host| lab.assert_only_the_manifest_appeared(host));
    assert_eq!(lab.on("h2", &format!("ls -A {MANIFESTS}")), "");
}

#[test]
fn a_localhost_binary_with_a_yaml_config_is_converted_and_then_repaired_in_every_way() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost_with(&UNIT_WITH_YAML, "h1", ETCD);
    lab.inventory("h1", "h2");
    lab.on("h1", "touch -d '1 hour' /etc/etcd.yml");
    lab.scaleup("--yes").exits(3).says("its config file has changed since etcd started");
    lab.on("h1", "touch -d '1 hour ago' /etc/etcd.yml");

    lab.scaleup("--yes").exits(0).says("~ convert").says("copies etcd from h1");
    lab.fetch_client_cert();
    repair_in_every_way(&lab, "systemctl stop etcd", "/etc/etcd/ca/ca.key");
}

#[test]
fn a_sole_member_with_flags_on_3_3_is_converted_and_comes_back_when_its_second_fails() {
    needs_etcd!(V3_3);
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost_with(&UNIT_WITH_FLAGS, "h1", V3_3);
    lab.etcdctl_near("h1", PLAIN_LOCALHOST, "put precious yes").exits(0);
    lab.inventory("h1", "h2");
    let unit = || lab.on("h1", "cat /etc/systemd/system/keystore.service");
    let before = unit();

    lab.insert_task("convert.yml", "Reach it from the new members", "- fail:");
    lab.scaleup("--yes --playbooks playbooks").exits(1);
    assert_eq!(unit(), before);
    assert!(!lab.on("h1", "ps -o args= -C etcd").contains(&ip("h1")), "the conversion is undone");

    lab.sh("rm playbooks/convert.yml").exits(0);
    lab.insert_task("join.yml", "Start etcd", "- fail:");
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("before the forced restart");
    lab.fetch_client_cert();
    lab.assert_voters("h1");
    lab.etcdctl("h1", "put later yes").exits(0);

    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2");
    lab.etcdctl("h2", "get precious").says("yes");
}

#[test]
fn new_members_beside_a_package_get_an_archive_from_a_file_or_a_url_or_run_a_pod() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.start_kubelet("h4", &format!("{MANIFESTS} {ETCD}"));
    let pack = format!(
        "mkdir /srv/www; cd /srv/www; for v in {V3_4} {ETCD}; do tar -C /lab/bin -cf $v.tar $v/etcd; done
                        systemd-run -q python3 -m http.server -d /srv/www 8080; sha256sum {ETCD}.tar | cut -c -64"
    );
    let (digest, url) = (lab.on("h1", &pack), format!("http://{}:8080", ip("h1")));
    eventually("the archives are served", || {
        lab.sh(&format!("curl -fs -O {url}/{V3_4}.tar -O {url}/{ETCD}.tar")).succeeded()
    });
    let from_url =
        |digest: &str| format!("h3 etcd_archive={url}/{ETCD}.tar?token=hush etcd_archive_checksum=sha256:{digest}");

    lab.inventory("h1", &format!("h2 etcd_archive={url}/{ETCD}.tar"));
    lab.scaleup("--yes").exits(2).says("a URL needs a checksum");
    lab.inventory("h1", &format!("h2 etcd_archive={V3_4}.tar, {}", from_url(&"0".repeat(64))));
    let refused = lab.assert_refused("h1", "").says(&format!("is etcd 3.4.23, but {} is needed", &ETCD[..3]));
    refused.says(&format!("its SHA-256 is {digest}, not 0000")).never_says("hush");
    lab.on_each("h2 h3", "test -z \"$(ls -A /usr/local/bin)\"");

    lab.inventory("h1", &format!("h2 etcd_archive={ETCD}.tar, {}, h4 etcd_runtime=static_pod", from_url(&digest)));
    lab.assert_refused("h1", "-e etcd_image=registry.example.com/missing").says("ErrImagePull");
    lab.scaleup(&format!("--yes -e etcd_image={}", image(ETCD))).exits(0);
    lab.assert_voters("h1 h2 h3 h4");
    assert_eq!(lab.on("h3", "ps -o user=,exe= -C etcd | xargs"), "etcd /usr/local/bin/etcd");
    lab.assert_survives_reboot("h2");
}

#[test]
fn a_setting_that_is_both_a_flag_and_a_variable_is_found_before_it_stops_etcd() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost_with(&AUTOBASE, "h1", V3_4);
    lab.on("h1", "sed -i '/^ETCD_NAME=/d' /etc/etcd/etcd.conf; sed -i 's|/usr/local/bin/etcd|& --name h1|' /etc/systemd/system/etcd.service
                  systemctl daemon-reload; systemctl restart etcd");
    lab.inventory("h1", "h2");
    lab.on("h2", "systemctl set-environment ETCD_CONFIG_FILE=/etc/site.yml");
    lab.scaleup("--yes").exits(3).says("ETCD_CONFIG_FILE would be").says("systemctl show-environment");
    lab.on("h2", "systemctl unset-environment ETCD_CONFIG_FILE");

    lab.scaleup("--yes").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1 h2");
    lab.on("h1", "grep -- '--name h1' /etc/systemd/system/etcd.service; ! grep ETCD_NAME /etc/etcd/etcd.conf");
}

#[test]
fn a_sole_pod_on_3_2_comes_back_when_its_second_fails() {
    needs_etcd!(V3_2);
    needs_kubelet!();
    let lab = Lab::boot("h1 h2");
    lab.start_kubelet("h1 h2", &format!("{OPENSHIFT_PODS} {V3_2} shell"));
    lab.seed_with(&OPENSHIFT_3_11, "h1", V3_2);
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab.inventory("h1", "h2");

    lab.insert_task("join.yml", "Start etcd", "- fail:");
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("before the forced restart").never_says("cleaning up");
    lab.assert_voters("h1");
    assert_eq!(lab.on("h2", &format!("ls -A {OPENSHIFT_PODS}")), "");

    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2");
    lab.etcdctl("h2", "get precious").says("yes");
}
