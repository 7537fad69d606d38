//! Against the files that real etcds wrote, and what etcdctl said of them. tests/data/make.sh makes both.

use std::io::{Read, Write};

use serde_json::Value;

use super::*;
use crate::etcd::MemberId;
use crate::etcd::integrity::{Damage, Storage};
use crate::etcd::wal::Reader;

const VERSIONS: [&str; 6] = ["3.3.15", "3.4.23", "3.5.16", "3.5.36", "3.6.17", "3.7.4"];

fn stored(version: &str, name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/{version}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn unpacked(version: &str, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&stored(version, name)[..]).read_to_end(&mut bytes).unwrap();
    bytes
}

/// Without its padding.
fn database_bytes(version: &str) -> Vec<u8> {
    let database = Database::open(file_of(&unpacked(version, "db.gz"))).unwrap();
    database.chunks().flat_map(Result::unwrap).collect()
}

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn read(bytes: &[u8]) -> Result<(Database, Summary), Fault> {
    let database = Database::open(file_of(bytes))?;
    Ok((database.clone(), database.summary()?))
}

fn log(bytes: &[u8]) -> Reader {
    let mut reader = Reader::new(None).unwrap();
    reader.open("0.wal").unwrap();
    reader.feed(bytes).unwrap();
    reader
}

fn damage(database: &[u8], log: &Reader) -> Option<Damage> {
    let mut storage = Storage::default();
    storage.take_in_database(file_of(database), Some(log)).unwrap();
    storage.database_damage
}

fn with_every(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    for at in (0..bytes.len()).filter(|at| bytes[*at..].starts_with(old)) {
        changed[at..at + new.len()].copy_from_slice(new);
    }
    assert_ne!(changed, bytes);
    changed
}

#[test]
fn the_revision_the_keys_and_the_hash_are_what_etcdctl_says() {
    for version in VERSIONS {
        let [status, hash] =
            ["status.json", "hash.json"].map(|name| serde_json::from_slice::<Value>(&stored(version, name)).unwrap());
        let (_, summary) = read(&database_bytes(version)).unwrap();
        assert_eq!(status["header"]["revision"], summary.revision, "{version}");
        assert_eq!(status["count"], summary.key_count, "{version}");
        assert_eq!(hash[0]["HashKV"]["hash"], summary.hash, "{version}");
        assert_eq!(hash[0]["HashKV"]["compact_revision"], summary.compacted, "{version}");
        assert_eq!(status["header"]["member_id"], summary.members[0].id.0, "{version}");
        assert_eq!(summary.series().unwrap().series(), version[..3], "{version}");
        assert_eq!(damage(&database_bytes(version), &log(&unpacked(version, "wal.gz"))), None, "{version}");
    }
}

#[test]
fn a_changed_value_is_found_by_the_log_and_by_another_database() {
    for version in VERSIONS {
        let intact = database_bytes(version);
        let spoiled = with_every(&intact, b"precious", b"spurious");
        let (one, other) = (read(&intact).unwrap(), read(&spoiled).unwrap());
        let found = damage(&spoiled, &log(&unpacked(version, "wal.gz")));
        assert_eq!(found, Some(Damage::WrongRevision(one.1.revision)), "{version}");
        let difference = one.0.compare(&one.1, &other.0, &other.1).unwrap();
        assert_eq!(difference.lines(), [format!("key last differs at revision {}", one.1.revision)]);
        assert!(!one.0.compare(&one.1, &one.0, &one.1).unwrap().is_any());
    }
}

#[test]
fn a_changed_member_is_damage_where_etcd_would_believe_it() {
    for version in VERSIONS {
        let (intact, log) = (database_bytes(version), log(&unpacked(version, "wal.gz")));
        let member = read(&intact).unwrap().1.members.remove(0);
        let (id, other_id) = (member.id, MemberId(member.id.0 ^ 1));
        let changes = [
            (id.to_string(), other_id.to_string()),
            (id.0.to_string(), other_id.0.to_string()),
            ("\"default\"".to_owned(), "\"defaulu\"".to_owned()),
            ("\"name\":\"default\"".to_owned(), "\"isLearner\":true".to_owned()),
        ];
        // An early 3.5 never stores the client URLs.
        assert_eq!(member.client_urls.is_empty(), version == "3.5.16", "{version}");
        let urls = member.peer_urls.iter().chain(&member.client_urls);
        for (old, new) in urls.map(|url| (url.clone(), url.replace("http", "hutp"))).chain(changes) {
            let found = damage(&with_every(&intact, old.as_bytes(), new.as_bytes()), &log);
            assert_eq!(found, (version >= "3.6").then_some(Damage::WrongMember(id)), "{new} in {version}");
        }
    }
}

#[test]
fn a_log_that_does_not_reach_the_start_still_finds_a_changed_value_and_excuses_older_ones() {
    let (intact, log) = (database_bytes("3.5.16"), log(&unpacked("3.5.16", "wal.gz")));
    let contradiction = |bytes: &[u8], first_entry| {
        let (database, summary) = read(bytes).unwrap();
        log.puts().since(first_entry).contradiction(&database, summary.consistent_index, false).unwrap()
    };
    (1..100).for_each(|first_entry| assert_eq!(contradiction(&intact, first_entry), None, "from {first_entry}"));
    assert!(contradiction(&with_every(&intact, b"precious", b"spurious"), 60).is_some());
}

#[test]
fn a_database_that_is_ahead_of_its_log_is_damage() {
    let found = damage(&database_bytes("3.5.16"), &log(&unpacked("3.5.16", "wal.gz")[..4096]));
    assert!(matches!(found, Some(Damage::LogIsBehind { log, database }) if log < database), "{found:?}");
}

/// Each flip either is in a byte that holds no data, or is noticed by the reader or by a comparison.
#[test]
fn no_flipped_byte_panics_or_changes_the_keys_unnoticed() {
    let mut random = fastrand::Rng::with_seed(1);
    let contents = |database: &Database| -> Vec<_> {
        database.changes().unwrap().map(Result::unwrap).map(|one| (one.revision, one.key, one.value)).collect()
    };
    for version in VERSIONS {
        let intact = database_bytes(version);
        let (database, summary) = read(&intact).unwrap();
        let mut refused = 0;
        for _ in 0..600 {
            // Most of a page is values or padding, so half of the flips go to where its header and elements are.
            let within = if random.bool() { 4096 } else { 96 };
            let (mut flipped, at) =
                (intact.clone(), random.usize(..intact.len() / 4096) * 4096 + random.usize(..within));
            flipped[at] ^= 1 << random.u8(..8);
            let Ok((other, its_summary)) = read(&flipped) else {
                refused += 1;
                continue;
            };
            let difference = database.compare(&summary, &other, &its_summary).unwrap();
            let is_noticed = difference.with_missing_revisions(&summary, &its_summary).is_any();
            // With its newer meta page spoiled, it is the database of a moment before.
            let is_earlier = its_summary.consistent_index < summary.consistent_index;
            assert!(is_noticed || is_earlier || contents(&other) == contents(&database), "{version}, byte {at}");
        }
        assert!(refused > 50, "{version}: only {refused} were refused");
    }
}

#[test]
fn a_database_that_is_cut_short_or_zeroed_is_refused() {
    let intact = database_bytes("3.5.16");
    for length in (0..intact.len()).step_by(1000) {
        assert!(matches!(read(&intact[..length]), Err(Fault::Damaged(_))), "cut at {length}");
    }
    let zeroed = [&intact[..8192], &vec![0; intact.len() - 8192]].concat();
    assert!(matches!(read(&zeroed), Err(Fault::Damaged(_))));
}

#[test]
fn each_versions_files_show_their_series_and_their_v2_entries() {
    for name in VERSIONS {
        let version: crate::etcd::Version = name.parse().unwrap();
        let (_, summary) = read(&database_bytes(name)).unwrap();
        assert_eq!(summary.series(), Some(version.without_patch()), "{name}");
        assert_eq!(summary.storage_version.is_some(), name >= "3.6", "{name}");

        let log = log(&unpacked(name, "wal.gz")).finish().unwrap();
        assert!(log.has_had_quorum() && !log.is_restored, "{name}");
        assert_eq!((log.version, &*log.members[0].name), (summary.cluster_version, "default"), "{name}");
        let crashes = ["3.6.17", "3.7.0"].map(|next| log.would_crash(next.parse().unwrap()));
        assert_eq!(crashes, [false, name < "3.6"], "{name}");
    }
}
