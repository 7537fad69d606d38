//! Tests `render`, and the checks on the input for a new cluster.

use std::os::unix::fs::PermissionsExt;

use super::Workdir;

const HOSTS: &str = "[etcd]\na.example.com etcd_ip=192.0.2.1\nb.example.com ansible_host=192.0.2.2\nc.example.com\n";
const RENDER: &str = "-i hosts render --dest-dir site";

impl Workdir {
    #[track_caller]
    fn text(&self, path: &str) -> String {
        std::fs::read_to_string(self.0.path().join(path)).unwrap()
    }

    fn has(&self, path: &str) -> bool {
        self.0.path().join(path).symlink_metadata().is_ok()
    }

    #[track_caller]
    fn renders(&self, flags: &str) -> String {
        let (status, stdout, stderr) = self.run(&format!("{RENDER} {flags}"));
        assert_eq!(status, 0, "{stderr}");
        stdout + &stderr
    }
}

#[test]
fn a_second_render_keeps_the_keys_and_whatever_it_replaces() {
    let workdir = Workdir::with(&[("hosts", HOSTS)]);
    assert_eq!(workdir.run(&format!("{RENDER} --dry-run --exit-code")).0, 4);
    assert!(!workdir.has("site"));
    let shown = workdir.renders("--diff");
    assert!(shown.contains("+ETCD_LISTEN_PEER_URLS=https://0.0.0.0:2380") && !shown.contains("BEGIN"), "{shown}");
    for path in ["site", "site/.scaleup/ca.key", "site/a.example.com/etc/etcd/peer.key"] {
        assert_eq!(workdir.0.path().join(path).metadata().unwrap().permissions().mode() & 0o077, 0, "{path}");
    }
    let of_a = |name: &str| workdir.text(&format!("site/a.example.com/etc/etcd/{name}"));
    let token = || of_a("etcd.conf").lines().find(|line| line.contains("TOKEN")).unwrap().to_owned();
    let lasting = || (["ca.crt", "ca/ca.key", "peer.key", "server.crt"].map(of_a), token());
    let (first, first_config) = (lasting(), of_a("etcd.conf"));
    assert!(first_config.contains("b.example.com=https://192.0.2.2:2380,c.example.com=https://c.example.com:2380"));
    assert!(workdir.renders("--dry-run --exit-code").contains("Nothing to do"));

    let old_key = workdir.text("site/b.example.com/etc/etcd/peer.key");
    workdir.write("hosts", HOSTS.replace("c.example", "d.example").replace("192.0.2.2", "192.0.2.3"));
    workdir.renders("--limit d.example.com");
    assert!(workdir.has("site/d.example.com") && of_a("etcd.conf") == first_config);
    workdir.write("site/a.example.com/etc/motd", "the operator's own");
    workdir.renders("");
    assert_eq!(lasting(), first);
    assert!(of_a("etcd.conf").contains("d.example.com") && workdir.has("site/a.example.com/etc/motd"));
    assert!(!workdir.has("site/c.example.com") && workdir.has("site/.scaleup/old/1/c.example.com/etc/etcd/peer.key"));
    assert_eq!(workdir.text("site/.scaleup/old/2/b.example.com/etc/etcd/peer.key"), old_key);

    workdir.write("site/.scaleup/ca.key", "cut sh");
    workdir.rejects(RENDER, &["site/.scaleup/ca.key", "Restore the original file"]);
}

#[test]
fn the_operators_templates_and_playbooks_apply() {
    let prepare = include_str!("../../playbooks/prepare.yml").to_owned()
        + "    - template: {src: etcd-drop-in.conf.j2, dest: '/etc/{{ member.name }}', mode: '0640'}\n    - command: reboot\n";
    let config = include_str!("../../templates/etcd.conf.j2").to_owned() + "{{ env('RACK', rack) }}\n";
    let workdir = Workdir::with(&[("hosts", HOSTS), ("p/prepare.yml", &prepare), ("t/etcd.conf.j2", &config)]);
    workdir.rejects(&format!("{RENDER} --templates t"), &["t/etcd.conf.j2", "RACK"]);
    assert!(!workdir.has("site"));
    assert!(workdir.renders("--playbooks p --templates t -e rack=7").contains("`render` does not run `command` tasks"));
    assert!(workdir.text("site/a.example.com/etc/default/etcd").ends_with("RACK=7\n"));
    assert!(workdir.has("site/c.example.com/etc/c.example.com"));
}

#[test]
fn discovery_is_rendered_with_the_records_that_it_needs() {
    let workdir = Workdir::with(&[("hosts", HOSTS)]);
    let shown = workdir.renders("-e etcd_discovery_srv=example.com");
    assert!(shown.contains("_etcd-server-ssl._tcp.example.com → a.example.com:2380"), "{shown}");
    let config = workdir.text("site/a.example.com/etc/etcd/etcd.conf");
    assert!(config.contains("DISCOVERY_SRV=example.com") && !config.contains("INITIAL_CLUSTER="), "{config}");
    assert!(config.contains("LISTEN_PEER_URLS=https://192.0.2.1:2380"), "{config}");
}

#[test]
fn slips_in_a_new_clusters_input_are_named() {
    let bootstrap = |hosts: &str| format!("{HOSTS}[bootstrap_etcd]\n{hosts}\n");
    let workdir = Workdir::with(&[("file", ""), ("pods/a.yaml", "kind: Service"), ("broken/a.yaml", "\n{{ absent }}")]);
    for (hosts, flags, complaint) in [
        (HOSTS.to_owned(), "-e etcd_runtime=podman", "Set etcd_version"),
        (HOSTS.to_owned(), "-e etcd_discovery_srv=192.0.2.1", "a DNS domain"),
        (HOSTS.to_owned(), "-e etcd_hostname=same", "same"),
        ("localhost".to_owned(), "", "Set etcd_ip"),
        ("192.0.2.1".to_owned(), "-e etcd_discovery_srv=example.com", "must point to a host name"),
        (".. etcd_ip=192.0.2.1".to_owned(), "", "can't be used as a folder name"),
        (bootstrap("x\ny"), "", "List only one host"),
        (bootstrap("c.example.com"), "", "is also wanted as a member"),
        (bootstrap("x"), "-e etcd_discovery_srv=example.com", "Use one or the other"),
        (bootstrap("x"), "-e etcd_bootstrap_manifests=pods", "is not a manifest of kind Pod"),
        (bootstrap("x"), "-e etcd_bootstrap_manifests=broken", "broken/a.yaml:2"),
        (bootstrap("x"), "-e etcd_bootstrap_configs=file", "can't be read"),
    ] {
        workdir.write("hosts", hosts);
        workdir.rejects(&format!("{RENDER} {flags}"), &[complaint]);
        assert!(!workdir.has("site"));
    }
    workdir.write("hosts", bootstrap("x"));
    workdir.rejects("-i hosts render --dest-dir file", &["file: is not a folder"]);
    workdir.rejects("-i hosts --only joins", &["join"]);
    workdir.rejects("-i hosts --wait soon", &["90s"]);
    workdir.rejects("-i hosts recover --only join", &["`recover` can't run only some"]);
    assert!(workdir.renders("-e etcd_bootstrap_manifests=absent").contains("which does not exist"));
}
