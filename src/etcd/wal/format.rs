//! The log's framing and messages. The messages that scaleup writes have `required` fields, so that they are encoded
//! even when they are zero, as etcd encodes them.

use prost::Message;

use crate::etcd::rpc::proto::AlarmRequest;

pub const METADATA_RECORD: i64 = 1;
pub const ENTRY_RECORD: i64 = 2;
pub const STATE_RECORD: i64 = 3;
/// This record starts each file, and carries the checksum over from the previous file.
pub const CHECKSUM_RECORD: i64 = 4;
pub const SNAPSHOT_RECORD: i64 = 5;

pub const NORMAL_ENTRY: i32 = 0;
pub const MEMBERSHIP_ENTRY: i32 = 1;

pub const REMOVE_MEMBER: i32 = 1;
pub const UPDATE_MEMBER: i32 = 2;
pub const ADD_LEARNER: i32 = 3;

const HEADER_BYTES: usize = 8;
const IS_PADDED: u8 = 0x80;

pub enum Frame<'a> {
    /// An encoded record, and the size of its whole frame.
    Whole(&'a [u8], usize),
    /// The records have ended. The rest of a file is preallocated zeros.
    End,
    /// The frame is incomplete, and needs this many bytes in all.
    Partial(u64),
}

/// A frame starts with seven bytes of length, then one that gives the padding.
pub fn first_frame(bytes: &[u8]) -> Frame<'_> {
    let Some(header) = bytes.first_chunk::<HEADER_BYTES>() else { return Frame::Partial(HEADER_BYTES as u64) };
    let length = u64::from_le_bytes(*header) & (u64::MAX >> 8);
    let padding = if header[7] & IS_PADDED == 0 { 0 } else { header[7] & 7 };
    let size = HEADER_BYTES as u64 + length + u64::from(padding);
    match usize::try_from(size).ok().filter(|size| *size <= bytes.len()) {
        _ if length == 0 => Frame::End,
        Some(size) => Frame::Whole(&bytes[HEADER_BYTES..size - usize::from(padding)], size),
        None => Frame::Partial(size),
    }
}

/// Encodes a record as a frame, and updates the log's running `checksum` with it.
pub fn frame(kind: i64, message: &impl Message, checksum: &mut u32) -> Vec<u8> {
    let data = message.encode_to_vec();
    *checksum = crc32c::crc32c_append(*checksum, &data);
    let record = Record { kind, checksum: *checksum, data }.encode_to_vec();
    let padding = record.len().next_multiple_of(8) - record.len();
    let mut header = (record.len() as u64).to_le_bytes();
    header[7] = if padding == 0 { 0 } else { IS_PADDED | padding as u8 };
    [&header[..], &record, &[0; 7][..padding]].concat()
}

#[derive(Message)]
pub struct Record {
    #[prost(int64, required, tag = "1")]
    pub kind: i64,
    #[prost(uint32, required, tag = "2")]
    pub checksum: u32,
    #[prost(bytes, tag = "3")]
    pub data: Vec<u8>,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(uint64, tag = "2")]
    pub cluster: u64,
}

#[derive(Message)]
pub struct Entry {
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint64, required, tag = "2")]
    pub term: u64,
    #[prost(uint64, required, tag = "3")]
    pub index: u64,
    #[prost(bytes, tag = "4")]
    pub data: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct State {
    #[prost(uint64, required, tag = "1")]
    pub term: u64,
    #[prost(uint64, required, tag = "2")]
    pub vote: u64,
    #[prost(uint64, required, tag = "3")]
    pub committed: u64,
}

#[derive(Message)]
pub struct SnapshotMark {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, tag = "2")]
    pub term: u64,
}

#[derive(Clone, Message)]
pub struct MembershipChange {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(int32, required, tag = "2")]
    pub kind: i32,
    #[prost(uint64, required, tag = "3")]
    pub member: u64,
    #[prost(bytes, tag = "4")]
    pub member_json: Vec<u8>,
}

#[derive(Message)]
pub struct V2Request {
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(string, tag = "3")]
    pub path: String,
    #[prost(bytes, tag = "4")]
    pub value: Vec<u8>,
    #[prost(bool, tag = "5")]
    pub is_folder: bool,
    #[prost(bytes, tag = "6")]
    pub previous_value: Vec<u8>,
    #[prost(uint64, tag = "7")]
    pub previous_index: u64,
    #[prost(bool, optional, tag = "8")]
    pub must_exist: Option<bool>,
    /// The expiry time. Both it and `now` are in Unix nanoseconds.
    #[prost(int64, tag = "9")]
    pub expires: i64,
    #[prost(bool, tag = "12")]
    pub is_recursive: bool,
    #[prost(int64, tag = "15")]
    pub now: i64,
    #[prost(bool, tag = "17")]
    pub is_refresh: bool,
}

impl V2Request {
    pub fn in_entry(entry: &Entry) -> Option<Self> {
        Self::decode(&entry.data[..]).ok().filter(|request| entry.kind == NORMAL_ENTRY && !request.method.is_empty())
    }
}

/// Decodes only the kinds of v3 request that store no key. Any other kind leaves all of these fields unset.
#[derive(Message)]
pub struct V3Request {
    #[prost(bytes, optional, tag = "3")]
    pub range: Option<Vec<u8>>,
    #[prost(message, optional, tag = "10")]
    pub alarm: Option<AlarmRequest>,
    #[prost(bytes, optional, tag = "1013")]
    pub auth_status: Option<Vec<u8>>,
    #[prost(message, optional, tag = "1300")]
    pub cluster_version: Option<ClusterVersion>,
    #[prost(message, optional, tag = "1301")]
    pub publication: Option<Publication>,
}

#[derive(Message)]
pub struct ClusterVersion {
    #[prost(string, tag = "1")]
    pub version: String,
}

/// The name and client URLs that a member publishes each time it starts.
#[derive(Message)]
pub struct Publication {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(message, required, tag = "2")]
    pub attributes: Attributes,
}

#[derive(Clone, Message, serde::Deserialize)]
#[serde(default)]
pub struct Attributes {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    #[serde(rename = "clientURLs", deserialize_with = "go_list")]
    pub client_urls: Vec<String>,
}

/// Go writes an empty list as `null`.
pub fn go_list<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Vec<String>, D::Error> {
    serde::Deserialize::deserialize(json).map(Option::unwrap_or_default)
}

/// A `.snap` file.
#[derive(Message)]
pub struct SnapshotFile {
    #[prost(uint32, tag = "1")]
    pub checksum: u32,
    #[prost(bytes, tag = "2")]
    pub data: Vec<u8>,
}

#[derive(Message)]
pub struct RaftSnapshot {
    #[prost(bytes, tag = "1")]
    pub v2_store_json: Vec<u8>,
    /// The metadata stays encoded, so that none of its fields is lost when it is written back.
    #[prost(bytes, tag = "2")]
    metadata: Vec<u8>,
}

#[derive(Message)]
struct RaftSnapshotMetadata {
    #[prost(uint64, tag = "2")]
    index: u64,
}

impl RaftSnapshot {
    /// Parses a `.snap` file into the snapshot and the index of the last entry it covers. Returns
    /// `None` if it is damaged.
    pub fn from_file(bytes: &[u8]) -> Option<(Self, u64)> {
        let file = SnapshotFile::decode(bytes).ok().filter(|file| crc32c::crc32c(&file.data) == file.checksum)?;
        let snapshot = Self::decode(&file.data[..]).ok()?;
        let index = RaftSnapshotMetadata::decode(&snapshot.metadata[..]).ok()?.index;
        Some((snapshot, index))
    }

    pub fn to_file(&self) -> Vec<u8> {
        let data = self.encode_to_vec();
        SnapshotFile { checksum: crc32c::crc32c(&data), data }.encode_to_vec()
    }
}
