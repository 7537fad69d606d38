//! Writes a member's log in etcd's file format, and reads the records that scaleup appends to it.

use serde_json::json;

use super::protobuf::{Fields, Writer, message};
use super::state::{Command, Entry, MemberData};
use crate::etcd::{ClusterId, MemberId};

pub const FILE_NAME: &str = "0000000000000000-0000000000000000.wal";
/// etcd pads each file with zeros to this size. The simulation reports this size, but sends only a few of the zeros.
pub const FILE_BYTES: u64 = 64_000_000;

const METADATA_RECORD: u64 = 1;
const ENTRY_RECORD: u64 = 2;
const STATE_RECORD: u64 = 3;
const SNAPSHOT_RECORD: u64 = 5;
const ADD_VOTER: u64 = 0;
const REMOVE: u64 = 1;
const UPDATE: u64 = 2;
const ADD_LEARNER: u64 = 3;

/// Returns the records, and the checksum that the next record must continue from.
fn records(data: &MemberData) -> (Vec<u8>, u32) {
    let (mut bytes, mut checksum) = (Vec::new(), 0);
    let mut append = |kind: u64, content: Writer| {
        checksum = crc32c::crc32c_append(checksum, content.as_ref());
        let record = message().number(1, kind).number(2, checksum.into()).bytes(3, content).finish();
        bytes.extend((record.len() as u64).to_le_bytes());
        bytes.extend(record);
    };
    append(METADATA_RECORD, message().number(1, data.id.0).number(2, data.cluster.0));
    for (index, entry) in (1..).zip(&data.log) {
        let (is_membership_change, content) = encode(&entry.command);
        let header = message().number(1, is_membership_change.into()).number(2, entry.term).number(3, index);
        append(ENTRY_RECORD, header.bytes(4, content));
        if matches!(entry.command, Command::Restore(..)) {
            append(SNAPSHOT_RECORD, message().number(1, index).number(2, entry.term));
        }
    }
    append(STATE_RECORD, message().number(1, data.term).number(3, data.committed as u64));
    (bytes, checksum)
}

pub fn write(data: &MemberData) -> Vec<u8> {
    [records(data).0, vec![0; 16]].concat()
}

/// The first value is true for a change of the membership.
fn encode(command: &Command) -> (bool, Writer) {
    let change = |kind: u64, id: &MemberId, member: serde_json::Value| {
        (true, message().number(2, kind).number(3, id.0).bytes(4, member.to_string()))
    };
    let request = |field: u32, content: Writer| (false, message().bytes(field, content));
    match command {
        Command::Add(member) => {
            let kind = if member.is_learner { ADD_LEARNER } else { ADD_VOTER };
            let json = json!({"peerURLs": member.peer_urls, "name": member.name, "isLearner": member.is_learner});
            change(kind, &member.id, json)
        }
        Command::Promote(id) => change(ADD_VOTER, id, json!({"isPromote": true})),
        Command::Remove(id) => change(REMOVE, id, json!({})),
        Command::SetPeerUrls(id, urls) => change(UPDATE, id, json!({"peerURLs": urls})),
        Command::Publish { id, name, client_urls } => {
            request(1301, message().number(1, id.0).bytes(2, message().bytes(1, name).repeated(2, client_urls)))
        }
        Command::SetVersion(version) => request(1300, message().bytes(1, version.to_string())),
        Command::Put(number) => request(4, message().bytes(1, format!("key{number}")).bytes(2, "value")),
        _ => (false, message()),
    }
}

/// Takes in the records that force a cluster of one. It panics if they don't continue the log, since etcd would find
/// such a log damaged.
pub fn append(data: &mut MemberData, offset: usize, mut bytes: &[u8]) {
    let (earlier, mut checksum) = records(data);
    assert_eq!(offset, earlier.len(), "the records were not appended at the end of the log");
    while let Some((header, rest)) = bytes.split_first_chunk::<8>() {
        let length = (u64::from_le_bytes(*header) & (u64::MAX >> 8)) as usize;
        let record = Fields::of(&rest[..length]);
        bytes = &rest[length + usize::from(header[7] & 7)..];
        checksum = crc32c::crc32c_append(checksum, record.bytes(3));
        assert_eq!(record.number(2), u64::from(checksum), "an appended record has the wrong checksum");
        let content = Fields::of(record.bytes(3));
        match record.number(1) {
            ENTRY_RECORD => {
                let change = Fields::of(content.bytes(4));
                assert_eq!(content.number(3), data.log.len() as u64 + 1);
                let id = MemberId(change.number(3));
                let command = match change.number(2) {
                    REMOVE => Command::Remove(id),
                    UPDATE => {
                        let member: serde_json::Value = serde_json::from_slice(change.bytes(4)).unwrap();
                        assert_eq!(member["id"], id.0);
                        Command::SetPeerUrls(id, serde_json::from_value(member["peerURLs"].clone()).unwrap())
                    }
                    other => panic!("a membership change of kind {other} was appended"),
                };
                data.log.push(Entry { term: content.number(2), command });
            }
            STATE_RECORD => (data.term, data.committed) = (content.number(1), content.number(3) as usize),
            _ => {}
        }
    }
}

/// Takes in the bytes of a new cluster ID. It panics if they change the checksums, since etcd would find the log damaged.
pub fn replace_cluster_id(data: &mut MemberData, field: &[u8]) {
    let (before, checksum) = records(data);
    data.cluster = ClusterId(Fields::of(field).number(2));
    let (after, new_checksum) = records(data);
    assert_eq!((after.len(), new_checksum), (before.len(), checksum), "the new cluster ID has damaged the log");
}
