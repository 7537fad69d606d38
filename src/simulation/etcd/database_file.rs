//! Writes a member's state as a bbolt file: two meta pages, and one leaf that holds every bucket inline.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::protobuf::message;
use super::state::{Keys, State};
use crate::etcd::{Feature, Member};

const PAGE_BYTES: usize = 4096;
const LEAF: u16 = 2;
const META: u16 = 4;

type Record = (Vec<u8>, Vec<u8>);

fn revision_key(revision: i64) -> Vec<u8> {
    [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat()
}

/// Returns the records of the `key` bucket, up to a revision.
fn history(keys: &Keys, last: i64, has_wrong_value: bool) -> impl Iterator<Item = Record> {
    let writes = keys.writes.iter().take_while(move |(revision, _)| *revision <= last);
    writes.enumerate().map(move |(position, (revision, number))| {
        let value = if has_wrong_value && position == 0 { "wrong" } else { "value" };
        let record = message().bytes(1, format!("key{number}")).number(2, *revision as u64).number(3, *revision as u64);
        (revision_key(*revision), record.number(4, 1).bytes(5, value).finish())
    })
}

/// The hash that etcd's HashKV call gives.
pub fn hash(keys: &Keys, revision: i64, has_wrong_value: bool) -> u32 {
    let add = |hash, (key, value): Record| crc32c::crc32c_append(crc32c::crc32c_append(hash, &key), &value);
    history(keys, revision, has_wrong_value).fold(crc32c::crc32c(b"key"), add)
}

pub fn write(state: &State, has_wrong_value: bool) -> Vec<u8> {
    let record = |key: &str, value: &[u8]| (key.as_bytes().to_vec(), value.to_vec());
    let member = |member: &Member| {
        let Member { id, name, peer_urls, client_urls, is_learner } = member;
        let json = json!({"name": name, "peerURLs": peer_urls, "clientURLs": client_urls, "isLearner": is_learner});
        record(&id.to_string(), json.to_string().as_bytes())
    };
    let version = |key: &str| state.version.map(|version| record(key, version.to_string().as_bytes()));
    let mut meta = vec![record("consistent_index", &(state.applied as u64).to_be_bytes())];
    if state.keys.compacted > 0 {
        let revision = revision_key(state.keys.compacted);
        meta.extend(["scheduledCompactRev", "finishedCompactRev"].map(|key| record(key, &revision)));
    }
    if state.version.is_some_and(|version| version.has(Feature::Downgrade)) {
        meta.extend(version("storageVersion"));
    }
    let users = state.auth.users.iter().map(|(name, user)| record(name, message().repeated(3, &user.roles).as_ref()));
    let buckets = [
        ("auth", vec![record("authEnabled", &[state.auth.is_on.into()])]),
        ("authUsers", users.collect()),
        ("cluster", Vec::from_iter(version("clusterVersion"))),
        ("key", history(&state.keys, i64::MAX, has_wrong_value).collect()),
        ("members", state.members.values().map(member).collect()),
        ("meta", meta),
    ];
    let inline = |(name, records)| record(name, &[vec![0; 16], leaf(0, records, 0)].concat());
    let mut root = leaf(2, buckets.map(inline).into(), 1);
    let pages = root.len().div_ceil(PAGE_BYTES);
    root[12..16].copy_from_slice(&(pages as u32 - 1).to_le_bytes());
    let mut file = vec![0; (2 + pages) * PAGE_BYTES];
    for (page, content) in [meta_page(0, 2 + pages), meta_page(1, 2 + pages), root].iter().enumerate() {
        file[page * PAGE_BYTES..][..content.len()].copy_from_slice(content);
    }
    file
}

/// A snapshot is the database followed by its SHA-256.
pub fn snapshot(state: &State, has_wrong_value: bool) -> Vec<u8> {
    let database = write(state, has_wrong_value);
    [&database, digest(&SHA256, &database).as_ref()].concat()
}

fn page_header(page: u64, kind: u16, count: usize) -> Vec<u8> {
    [&page.to_le_bytes()[..], &kind.to_le_bytes(), &(count as u16).to_le_bytes(), &[0; 4]].concat()
}

/// `flags` is 1 if the records are buckets.
fn leaf(page: u64, mut records: Vec<Record>, flags: usize) -> Vec<u8> {
    records.sort();
    let (mut bytes, mut content) = (page_header(page, LEAF, records.len()), Vec::new());
    for (position, (key, value)) in records.iter().enumerate() {
        let offset = 16 * (records.len() - position) + content.len();
        for number in [flags, offset, key.len(), value.len()] {
            bytes.extend_from_slice(&(number as u32).to_le_bytes());
        }
        content.extend_from_slice(key);
        content.extend_from_slice(value);
    }
    [bytes, content].concat()
}

fn meta_page(page: u64, page_count: usize) -> Vec<u8> {
    let (magic, format_version, root, no_free_list) = (0xED0C_DAED, 2, 2, u64::MAX);
    let mut meta = [magic, format_version, PAGE_BYTES as u32, 0].map(u32::to_le_bytes).concat();
    meta.extend([root, 0, no_free_list, page_count as u64, page].map(u64::to_le_bytes).concat());
    let fnv_1a = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    let checksum = meta.iter().fold(0xcbf2_9ce4_8422_2325, fnv_1a);
    [page_header(page, META, 0), meta, checksum.to_le_bytes().into()].concat()
}
