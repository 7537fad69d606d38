//! Tests what a new member inherits when the members differ, or have more than the usual settings.

use super::*;

/// Two members with these values of one setting, and a new member.
fn with(key: &str, values: [&str; 2]) -> World {
    let mut world = World::new(&["3.5.16", "3.5.16"], 1);
    for (host, value) in ["h1", "h2"].into_iter().zip(values) {
        world.unit(host).settings.set(key, value);
    }
    world
}

#[test]
fn a_listener_on_every_address_is_inherited_unless_the_inventory_names_one() {
    let mut world = with("listen-client-urls", ["http://0.0.0.0:2379"; 2]);
    assert_eq!(world.new_member().client.listen_urls, ["http://0.0.0.0:2379"]);
    world.spec.members.get_mut("h3").unwrap().ip = Some(ip(3));
    assert_eq!(world.new_member().client.listen_urls, ["http://192.0.2.3:2379", "http://127.0.0.1:2379"]);
}

#[test]
fn only_what_every_member_serves_is_inherited() {
    let world =
        with("listen-client-urls", ["http://0.0.0.0:2379,unix://a:0", "http://192.0.2.2:2379,http://localhost:2379"]);
    assert_eq!(world.new_member().client.listen_urls, ["http://192.0.2.3:2379", "http://127.0.0.1:2379"]);
    for (key, value) in [("wal-dir", "/log/wal"), ("peer-crl-file", "/crl"), ("listen-metrics-urls", "http://[::1]:1")]
    {
        assert_eq!(with(key, [value, ""]).new_member().settings.get(key), None);
        assert_eq!(with(key, [value; 2]).new_member().settings.get(key), Some(value));
    }
}

#[test]
fn a_file_is_copied_from_a_member_that_has_it() {
    let mut world = with("peer-crl-file", ["/crl/h1.der", "/crl/h2.der"]);
    world.host("h1").installer_files.missing_files = vec!["peer-crl-file".into()];
    let copy = world.new_member().inheritance.copies.remove(0);
    let crate::plan::FileSource::Member { host, path } = copy.source else { panic!("{copy:?}") };
    assert_eq!([host, path, copy.path], ["h2", "/crl/h2.der", "/crl/h3.der"]);
    world.host("h2").installer_files.missing_files = vec!["peer-crl-file".into()];
    assert!(world.refusal().contains("which is missing"));
    world.spec.members.get_mut("h3").unwrap().settings.set("peer-crl-file", "");
    assert_eq!(world.new_member().settings.get("peer-crl-file"), None);
}

#[test]
fn a_container_never_gets_a_whole_system_folder_for_its_log() {
    let mut world = with("wal-dir", ["/var/lib/etcd-wal"; 2]);
    world.host("h3").basic_facts.system.engines = vec![(Runtime::Podman, "/bin/podman".into())];
    world.spec.members.get_mut("h3").unwrap().runtime = Some(crate::spec::RuntimeSpec::AnyContainer);
    let config = world.new_member();
    assert_eq!(config.settings.get("wal-dir"), Some("/var/lib/etcd-wal/wal"));
    assert_eq!(config.extra_mounts().iter().map(|mount| &mount.path).collect::<Vec<_>>(), ["/var/lib/etcd-wal"]);
}
