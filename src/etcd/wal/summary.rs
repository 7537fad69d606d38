//! Reads the start of a write-ahead log, to learn whose data a folder holds without running etcd on it.

use prost::Message;

use super::{ClusterId, MemberId, Url};

const METADATA_RECORD: i64 = 1;
const ENTRY_RECORD: i64 = 2;
const NORMAL_ENTRY: i32 = 0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub cluster: ClusterId,
    pub member: MemberId,
    /// The log ends within the bytes given, and holds only the start-up of one member on loopback.
    pub is_idle_localhost: bool,
}

#[derive(Message)]
struct Record {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(bytes, tag = "3")]
    data: Vec<u8>,
}

#[derive(Message)]
struct Metadata {
    #[prost(uint64, tag = "1")]
    member: u64,
    #[prost(uint64, tag = "2")]
    cluster: u64,
}

#[derive(Message)]
struct Entry {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(bytes, tag = "4")]
    data: Vec<u8>,
}

#[derive(Message)]
struct MembershipChange {
    #[prost(bytes, tag = "4")]
    member_json: Vec<u8>,
}

#[derive(Message)]
struct V2Request {
    #[prost(string, tag = "2")]
    method: String,
    #[prost(string, tag = "3")]
    path: String,
}

/// Only the kinds of v3 request that store nothing. Any other leaves all of these unset.
#[derive(Message)]
struct V3Request {
    #[prost(bytes, optional, tag = "3")]
    range: Option<Vec<u8>>,
    #[prost(message, optional, tag = "10")]
    alarm: Option<AlarmRequest>,
    #[prost(bytes, optional, tag = "1013")]
    auth_status: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "1300")]
    cluster_version: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "1301")]
    member_attributes: Option<Vec<u8>>,
}

#[derive(Message)]
struct AlarmRequest {
    /// Zero only lists them.
    #[prost(int32, tag = "1")]
    action: i32,
}

pub fn summarize(mut bytes: &[u8]) -> Option<Summary> {
    let mut metadata = None;
    let (mut idle, mut membership_changes) = (true, 0);
    let reached_end = loop {
        let Some((frame, rest)) = bytes.split_first_chunk::<8>() else { break false };
        // Seven bytes of length, then one that gives the padding. The file is preallocated with zeros.
        let length = usize::try_from(u64::from_le_bytes(*frame) & (u64::MAX >> 8)).ok()?;
        let padding = if frame[7] & 0x80 == 0 { 0 } else { usize::from(frame[7] & 7) };
        if length == 0 {
            break rest.iter().all(|byte| *byte == 0);
        }
        let Some(record) = rest.get(..length).and_then(|record| Record::decode(record).ok()) else { break false };
        bytes = rest.get(length + padding..).unwrap_or_default();
        match (record.kind, Entry::decode(&record.data[..])) {
            (METADATA_RECORD, _) => metadata = Metadata::decode(&record.data[..]).ok(),
            (ENTRY_RECORD, Ok(entry)) if entry.kind == NORMAL_ENTRY => idle &= is_housekeeping(&entry.data),
            (ENTRY_RECORD, Ok(entry)) => {
                membership_changes += 1;
                idle &= adds_loopback_member(&entry.data).unwrap_or(false);
            }
            (ENTRY_RECORD, Err(_)) => idle = false,
            _ => {}
        }
    };
    let is_idle_localhost = reached_end && idle && membership_changes == 1;
    metadata.map(|ids| Summary { cluster: ClusterId(ids.cluster), member: MemberId(ids.member), is_idle_localhost })
}

fn is_housekeeping(data: &[u8]) -> bool {
    // In the v2 store, /0 is the cluster's own and users' keys are under /1.
    let harmless_v2 = |request: V2Request| match request.method.as_str() {
        "SYNC" | "QGET" => true,
        "PUT" => request.path.starts_with("/0/"),
        _ => false,
    };
    let harmless_v3 = |request: V3Request| {
        request.alarm.is_some_and(|alarm| alarm.action == 0)
            || [request.range, request.auth_status, request.cluster_version, request.member_attributes]
                .iter()
                .any(Option::is_some)
    };
    data.is_empty()
        || match V2Request::decode(data) {
            Ok(request) if !request.method.is_empty() => harmless_v2(request),
            _ => V3Request::decode(data).is_ok_and(harmless_v3),
        }
}

fn adds_loopback_member(data: &[u8]) -> Option<bool> {
    let member: serde_json::Value = serde_json::from_slice(&MembershipChange::decode(data).ok()?.member_json).ok()?;
    let is_loopback = |url: &serde_json::Value| {
        url.as_str().and_then(|url| url.parse::<Url>().ok()).is_some_and(|url| url.address.is_loopback())
    };
    Some(member.get("peerURLs")?.as_array()?.iter().all(is_loopback))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: i64, message: &impl Message) -> Vec<u8> {
        let record = Record { kind, data: message.encode_to_vec() }.encode_to_vec();
        [&(record.len() as u64).to_le_bytes()[..], &record].concat()
    }

    fn log(peer_url: &str, v2_path: &str) -> Vec<u8> {
        let added = MembershipChange { member_json: format!(r#"{{"peerURLs":["{peer_url}"]}}"#).into() };
        let put = V2Request { method: "PUT".into(), path: v2_path.into() };
        [
            frame(METADATA_RECORD, &Metadata { member: 1, cluster: 2 }),
            frame(ENTRY_RECORD, &Entry { kind: 1, data: added.encode_to_vec() }),
            frame(ENTRY_RECORD, &Entry { kind: NORMAL_ENTRY, data: put.encode_to_vec() }),
            vec![0; 16],
        ]
        .concat()
    }

    #[test]
    fn only_a_whole_idle_localhost_log_counts_as_idle() {
        let idle = log("http://localhost:2380", "/0/version");
        assert_eq!(
            summarize(&idle),
            Some(Summary { cluster: ClusterId(2), member: MemberId(1), is_idle_localhost: true })
        );
        assert!(!summarize(&log("http://localhost:2380", "/1/key")).unwrap().is_idle_localhost);
        assert!(!summarize(&log("http://192.0.2.1:2380", "/0/version")).unwrap().is_idle_localhost);
        for length in 0..idle.len() - 8 {
            assert!(summarize(&idle[..length]).is_none_or(|summary| !summary.is_idle_localhost), "cut at {length}");
        }
    }
}
