//! Tests that mistakes with `--facts`, `gather`, `status` and `rotate-certs` are caught before any connection.

use serde_json::json;

use super::{HOST_WITHOUT_KEY, Workdir, pinned};

#[test]
fn a_file_that_is_no_facts_of_ours_is_refused_by_name() {
    let facts = pinned::text("facts/lab.json");
    let mut newer = pinned::facts(&json!([]));
    newer["version"] = 999.into();
    let workdir = Workdir::with(&[
        ("hosts", HOST_WITHOUT_KEY),
        ("empty", ""),
        ("cut", &facts[..facts.len() / 2]),
        ("other", r#"{"version": 1, "observation": []}"#),
        ("newer", &newer.to_string()),
        ("folder/file", ""),
    ]);
    assert!(workdir.command("tar").args(["-czf", "other.tgz", "folder"]).status().unwrap().success());
    for (file, complaint) in [
        ("empty", "is not a facts file"),
        ("cut", "is not a facts file"),
        ("other", "is not a facts file"),
        ("newer", "has facts of version 999\n  Use the release of scaleup that wrote the file."),
        ("absent", "can't be read"),
        ("folder", "can't be read"),
        ("other.tgz", "can't be read: the archive contains no facts.json"),
    ] {
        workdir.rejects(&format!("-i hosts --dry-run --facts {file}"), &[&format!("{file}: {complaint}")]);
    }
}

#[test]
fn a_host_that_the_facts_lack_blocks_the_plan() {
    let workdir =
        Workdir::with(&[("hosts", "[etcd]\nh1\nh2\nh5\n[old_etcd]\nh3"), ("facts", &pinned::text("facts/lab.json"))]);
    let (status, stdout, stderr) = workdir.run("-i hosts --dry-run --facts facts");
    assert_eq!((status, stdout.as_str()), (3, ""), "{stderr}");
    assert!(stderr.contains("h5: the facts file doesn't have this host"), "{stderr}");
}

#[test]
fn flags_that_dont_go_together_are_refused() {
    let workdir = Workdir::with(&[("hosts", HOST_WITHOUT_KEY)]);
    for (arguments, complaint) in [
        ("--facts facts", "--facts works only with --dry-run"),
        ("--facts facts --yes restart", "--facts works only with --dry-run"),
        ("--dry-run --facts facts status", "--facts works only with a command that makes a plan"),
        ("--dry-run --facts facts gather", "--facts works only with a command that makes a plan"),
        ("--output prometheus", "--output prometheus works only with `status`"),
        ("--output prometheus inventory --list", "--output prometheus works only with `status`"),
        ("--output prometheus status --watch", "and without --watch"),
        ("rotate-certs --expiring-within 30d --ca", "cannot be used with '--ca'"),
        ("rotate-certs --expiring-within 30d --drop-old-ca", "cannot be used with '--drop-old-ca'"),
        ("rotate-certs --ca-bundle bundle.crt", "were not provided:\n  --ca\n"),
    ] {
        workdir.rejects(&format!("-i hosts {arguments}"), &[complaint]);
    }
}

#[test]
fn gather_overwrites_nothing() {
    let workdir = Workdir::with(&[("hosts", HOST_WITHOUT_KEY), ("etcd.tar.gz", "earlier")]);
    workdir.rejects("-i hosts gather etcd.tar.gz", &["etcd.tar.gz: already exists"]);
    assert_eq!(std::fs::read(workdir.0.path().join("etcd.tar.gz")).unwrap(), b"earlier");
}
