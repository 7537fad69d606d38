//! Tests the mistakes in backup settings and options. Every run ends before any connection.

use std::os::unix::fs::PermissionsExt;

use super::{HOST_WITHOUT_KEY, Workdir};

#[test]
fn a_wrong_setting_or_option_is_named_with_a_next_step() {
    let workdir = Workdir::with(&[("hosts", HOST_WITHOUT_KEY), ("store/other-file", "")]);
    let store = "-e etcd_backup_to=store";
    for (arguments, complaint) in [
        ("backup", "Set etcd_backup_to"),
        ("backup -e etcd_backup_to=gs://bucket", "is not a folder, or s3://BUCKET/PREFIX"),
        ("backup -e etcd_backup_to=s3:/bucket", "is not a folder, or s3://BUCKET/PREFIX"),
        ("backup -e etcd_backup_to=s3://bucket/a/../b", "is not a folder, or s3://BUCKET/PREFIX"),
        ("backup -e etcd_backup_to=s3://bucket", "set etcd_backup_encrypt=false"),
        ("backup list -e etcd_backup_to=absent", "absent: can't be opened"),
        (&format!("backup {store} -e etcd_backup_identity_file=key"), "Set etcd_backup_recipients"),
        (&format!("backup {store} -e etcd_backup_recipients=key.pub"), "and not their files"),
        (&format!("backup {store} -e '{{etcd_backup_keep: {{dayly: 3}}}}'"), "daily"),
        (&format!("backup {store} -e '{{etcd_backup_keep: {{daily: -1}}}}'"), "is not a number of snapshots"),
        (&format!("backup --follow list {store}"), "Leave out --follow"),
        (&format!("backup --follow --take-over {store}"), "--take-over` by itself"),
        (&format!("backup export hosts {store}"), "Choose another file"),
        (&format!("backup verify {store} --at-time '2027-01-31 14:05:00'"), "with seconds and a zone"),
        (&format!("recover {store} --at-revision 5"), "Add --from-backup"),
        (&format!("recover {store} --from-backup --prefix /app --replace a.example.com"), "--prefix changes only keys"),
    ] {
        workdir.rejects(&format!("-i hosts {arguments}"), &[complaint]);
    }
}

#[test]
fn a_private_key_among_the_recipients_is_not_printed() {
    let workdir = Workdir::with(&[("hosts", HOST_WITHOUT_KEY)]);
    let (status, _, error) =
        workdir.run("-i hosts backup -e etcd_backup_to=x -e etcd_backup_recipients=AGE-SECRET-KEY-1HUSH");
    assert!(status == 2 && error.contains("entry 1 is not a public key") && !error.contains("HUSH"), "{error}");
}

#[test]
fn an_empty_store_has_nothing_to_list_or_export() {
    let workdir = Workdir::with(&[("hosts", HOST_WITHOUT_KEY), ("store/other-file", "")]);
    let (status, listing, _) = workdir.run("backup list -i hosts -e etcd_backup_to=store");
    assert!(status == 0 && listing.starts_with("There is no backup in /"), "{listing}");
    let (status, _, error) = workdir.run("-i hosts backup export etcd.db --at-time '5m ago' -e etcd_backup_to=store");
    assert!(status == 1 && error.contains("there is no backup"), "{error}");
}

#[test]
fn a_verification_that_comes_before_the_first_backup_leaves_the_store_closed_to_other_users() {
    let workdir = Workdir::with(&[("hosts", HOST_WITHOUT_KEY), ("store/other-file", "")]);
    let (status, _, error) = workdir.run("-i hosts backup verify -e etcd_backup_to=store");
    assert!(status == 1 && error.contains("there is no backup"), "{error}");
    let mode = workdir.0.path().join("store/default").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
}
