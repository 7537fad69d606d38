//! Tests the mistakes that `usage` and `clean` catch without a host.

use super::{HOST_WITHOUT_KEY, Workdir};

#[test]
fn clean_does_not_take_a_bare_number_for_seconds() {
    Workdir::with(&[("hosts", HOST_WITHOUT_KEY)]).rejects("-i hosts clean --older-than 30", &["such as 30d for days"]);
}

#[test]
fn usage_names_a_file_that_is_missing_or_is_no_snapshot() {
    let workdir = Workdir::with(&[("notes.txt", "These are notes.\n")]);
    workdir.rejects("usage --from-snapshot notes.txt", &["notes.txt: is not an etcd snapshot"]);
    workdir.rejects("usage --from-snapshot missing.db", &["missing.db: can't be read"]);
}
