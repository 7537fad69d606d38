//! Reads the start of a write-ahead log, to learn whose data a folder holds without running etcd on it.

use prost::Message;

use super::format;
use super::format::{Entry, Frame, MembershipChange, Metadata, Record, V2Request, V3Request};
use super::membership::Registration;
use crate::etcd::rpc::proto;
use crate::etcd::{ClusterId, MemberId, Url};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub cluster: ClusterId,
    pub member: MemberId,
    /// Whether the log ends within the bytes given, and holds either no entry or only the start-up of a
    /// single member on loopback.
    pub is_idle: bool,
}

pub fn summarize(mut bytes: &[u8]) -> Option<Summary> {
    let mut metadata = None;
    let (mut idle, mut entries, mut membership_changes) = (true, 0, 0);
    let reached_end = loop {
        let (record, size) = match format::first_frame(bytes) {
            Frame::Whole(record, size) => (record, size),
            Frame::End => break bytes.iter().all(|byte| *byte == 0),
            Frame::Partial(_) => break false,
        };
        let Ok(record) = Record::decode(record) else { break false };
        bytes = &bytes[size..];
        entries += u32::from(record.kind == format::ENTRY_RECORD);
        match (record.kind, Entry::decode(&record.data[..])) {
            (format::METADATA_RECORD, _) => metadata = Metadata::decode(&record.data[..]).ok(),
            (format::ENTRY_RECORD, Ok(entry)) if entry.kind == format::NORMAL_ENTRY => {
                idle &= is_housekeeping(&entry.data);
            }
            (format::ENTRY_RECORD, Ok(entry)) => {
                membership_changes += 1;
                idle &= adds_loopback_member(&entry.data).unwrap_or(false);
            }
            (format::ENTRY_RECORD, Err(_)) => idle = false,
            _ => {}
        }
    };
    let is_idle = reached_end && (entries == 0 || idle && membership_changes == 1);
    metadata.map(|ids| Summary { cluster: ClusterId(ids.cluster), member: MemberId(ids.member), is_idle })
}

fn is_housekeeping(data: &[u8]) -> bool {
    // In the v2 store, /0 holds the cluster's own records and users' keys are under /1.
    let harmless_v2 = |request: V2Request| match request.method.as_str() {
        "SYNC" | "QGET" => true,
        "PUT" => request.path.starts_with("/0/"),
        _ => false,
    };
    let harmless_v3 = |request: V3Request| {
        request.alarm.is_some_and(|alarm| alarm.action == proto::LIST_ALARMS)
            || request.publication.is_some()
            || request.cluster_version.is_some()
            || request.range.or(request.auth_status).is_some()
    };
    data.is_empty()
        || match V2Request::decode(data) {
            Ok(request) if !request.method.is_empty() => harmless_v2(request),
            _ => V3Request::decode(data).is_ok_and(harmless_v3),
        }
}

fn adds_loopback_member(data: &[u8]) -> Option<bool> {
    let member: Registration = serde_json::from_slice(&MembershipChange::decode(data).ok()?.member_json).ok()?;
    let is_loopback = |url: &String| url.parse::<Url>().is_ok_and(|url| url.address.is_loopback());
    Some(!member.peer_urls.is_empty() && member.peer_urls.iter().all(is_loopback))
}
