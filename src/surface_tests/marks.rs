//! What a release leaves on a host. Each sample lies at its own path under host/, and is looked for where today's code
//! would look.

use std::path::Path;
use std::process::Command;

use serde::Serialize;
use serde_json::json;

use super::pinned;
use crate::etcd::ClusterFile;
use crate::host::clients::ClientUpdate;
use crate::model::clients::ProgramKind;
use crate::model::config_format::yaml;
use crate::model::{
    BootstrapFiles, CaRotation, Creating, HOLDS_FOLDER, HoldRecord, Holder, NEXT_CA, OwedComparison, RESTORE_FOLDER,
    Rolling, StaleTrust, TRIAL_FOLDER, Unfinished,
};
use crate::spec::SnapshotFile;

#[track_caller]
fn stored(path: &str) -> String {
    pinned::text(&format!("host{path}"))
}

#[track_caller]
fn read_whole<T: Serialize>(path: &str, parse: impl Fn(&[u8]) -> Option<T>) -> T {
    let text = stored(path);
    let mark = parse(text.as_bytes()).unwrap_or_else(|| panic!("{path} is no longer read"));
    let mut sample: serde_json::Value = text.parse().unwrap();
    // It may be written back in a later version.
    sample["version"] = "<number>".into();
    pinned::assert_keeps(path, &sample, &json!(mark));
    mark
}

#[test]
fn the_marks_of_unfinished_work_are_read_whole() {
    read_whole(Unfinished::PATH, Unfinished::parse);
    read_whole(Rolling::PATH, Rolling::parse);
    let rotation = read_whole(CaRotation::PATH, CaRotation::parse);
    assert!(rotation.new.is_scaleup_ca() && !rotation.old[0].is_scaleup_ca());

    let stale = stored(StaleTrust::PATH);
    assert!(StaleTrust::names(stale.as_bytes(), 7) && !StaleTrust::names(stale.as_bytes(), 8));
    assert_eq!(
        BootstrapFiles::parse(stored(BootstrapFiles::PATH).as_bytes()).unwrap(),
        ["/etc/kubernetes/manifests/pod.yaml", "/etc/kubernetes/bootstrap-configs/app.conf"]
    );
    // Of these, only the presence counts.
    stored(OwedComparison::PATH);
    stored(&Creating::path("/var/lib/etcd"));
}

#[test]
fn the_file_beside_a_snapshot_is_read_whole() {
    let file = ClusterFile::beside(&pinned::path("beside/etcd.db"), "ab").unwrap().unwrap();
    pinned::assert_keeps("etcd.db.cluster.json", &pinned::json("beside/etcd.db.cluster.json"), &json!(file));
    assert_eq!(file.v2_keys.unwrap().count(), 1);
}

#[test]
fn the_mark_of_each_kind_of_client_is_read() {
    use ProgramKind::{ApiServer, Kubeadm, OpenShift, Patroni, Template};
    for kind in [ApiServer, Kubeadm, OpenShift, Patroni, Template] {
        let backups = ClientUpdate::backups_in(&stored(&ClientUpdate::path(kind)));
        assert_eq!(backups.as_deref(), Some("/var/backups/scaleup/2026-01-02T030405.678Z"), "{kind}");
    }
}

#[test]
fn a_yaml_config_is_known_by_its_first_line() {
    assert!(yaml::is_own(&stored("/etc/etcd/etcd.yml")));
}

#[test]
fn what_is_found_by_its_name_keeps_it() {
    assert_eq!([TRIAL_FOLDER, RESTORE_FOLDER, NEXT_CA], ["scaleup-trial", "scaleup-restore", "ca/next"]);
    assert_eq!(
        json!(SnapshotFile::authority_files(Path::new("etcd.db"))),
        json!([["etcd.db.ca.crt", "etcd.db.ca.key"], ["etcd.db.peer-ca.crt", "etcd.db.peer-ca.key"]])
    );
}

/// What a script says of a copy of host/, with a line for each word. `before` runs first, in that copy.
pub fn output_of(script: &str, before: &str) -> String {
    let root = tempfile::tempdir().unwrap();
    let script = script.replace(" /run/scaleup", " ./run/scaleup").replace(" /var/lib/", " ./var/lib/");
    // Any path that was missed would be this machine's own.
    for folder in ["/run/", "/var/"] {
        assert_eq!(script.matches(folder).count(), script.matches(&format!(" .{folder}")).count(), "{script}");
    }
    let stand_ins =
        r#"emit() { printf '%s\n' "$@"; }; has() { :; }; machine() { :; }; systemctl() { :; }; id() { echo 0; }"#;
    let mut shell = Command::new("sh");
    shell.current_dir(root.path()).env("SAMPLES", pinned::path("host"));
    let output =
        shell.args(["-euc", &format!("cp -R \"$SAMPLES\"/. .\n{stand_ins}\n{before}\n{script}")]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn holds_are_found_at_each_stage_and_read_whole() {
    let path = format!("{HOLDS_FOLDER}/0a.json");
    read_whole(&path, |text| HoldRecord::parse(str::from_utf8(text).unwrap()));
    // The time of an `.ended` file is its deadline.
    for (deadline, stage) in [("tomorrow", "ended"), ("yesterday", "overdue")] {
        let before = format!("touch -d {deadline} var/lib/scaleup/holds/0a.ended");
        let said = output_of(include_str!("../host/markers/hold_list.sh"), &before);
        assert_eq!(said, format!("{stage}\n0a\nhold\n0a {}released\n0b\n", stored(&path)));
    }
}

#[test]
fn the_lock_of_an_earlier_release_is_respected_and_its_holder_named() {
    let holder = stored("/run/scaleup/holder.json");
    read_whole("/run/scaleup/holder.json", |text| serde_json::from_slice::<Holder>(text).ok());
    let described = Holder::describe(&holder);
    assert!(["ops", "jump.example.com", "1970-01-02"].iter().all(|part| described.contains(part)), "{described}");

    let certificate_file = |lock: &str| format!("exec 5>run/scaleup/{lock}; flock -s 5");
    for lock in ["run.lock", "work.lock"] {
        let said = output_of(include_str!("../host/lock/holder.sh"), &certificate_file(lock));
        assert_eq!(said, format!("holder\n{holder}"), "{lock}");
    }
    let taking = format!("{}; set -- run me 60; echo take >orders; exec <orders", certificate_file("run.lock"));
    assert!(output_of(include_str!("../host/lock/lock.sh"), &taking).ends_with(&format!("busy {holder}")));
}
