//! The records that make a stopped member a cluster of one.
//!
//! etcd's `force-new-cluster` appends the same removals, but acts again at every start for as long as it is set, and
//! misses learners. It also drops the entries past the commit index on disk, which after a crash trails what the
//! member had acknowledged. Here the whole log is committed, as it would be if this member won an election.

use prost::Message;
use serde_json::json;

use super::format::{Entry, MembershipChange, SnapshotMark, State};
use super::{Log, Position, format};
use crate::etcd::{ClusterId, MemberId, Url};

pub struct WalAppend {
    pub file: String,
    pub offset: u64,
    pub bytes: Vec<u8>,
    /// The cluster's old and new ID, if every log file is to get the new one.
    pub cluster_ids: Option<[ClusterId; 2]>,
    checksum: u32,
}

impl WalAppend {
    /// Appends a record of the empty raft snapshot that every log begins with, so that etcd replays the
    /// log from its first entry.
    pub fn record_empty_snapshot(&mut self) {
        let empty = SnapshotMark { index: 0, term: 0 };
        self.bytes.extend(format::frame(format::SNAPSHOT_RECORD, &empty, &mut self.checksum));
    }
}

impl Log {
    /// Whether this log's member is a voter. A learner that was left alone would have nobody to promote it.
    pub fn can_force_single_member(&self) -> bool {
        self.eventual_members.iter().any(|member| member.id == self.member && !member.is_learner)
    }

    /// Returns the records that remove the other members. With `new`, the member also gets that peer URL and cluster ID.
    pub fn force_single(&self, new: Option<(&Url, ClusterId)>) -> WalAppend {
        let (mut checksum, mut bytes) = (self.end.checksum, Vec::new());
        let Position { term, mut index } = self.position;
        // Use a new term, so that no other member's log has different entries at the same term and index.
        let term = term.max(self.state.term).saturating_add(1);
        // Removing an ID that is not a member is harmless: etcd ignores it.
        let removal =
            |other: &MemberId| MembershipChange { kind: format::REMOVE_MEMBER, member: other.0, ..Default::default() };
        let update = new.map(|(url, _)| MembershipChange {
            kind: format::UPDATE_MEMBER,
            member: self.member.0,
            member_json: json!({ "id": self.member.0, "peerURLs": [url] }).to_string().into(),
            ..Default::default()
        });
        for change in self.ids.iter().filter(|id| **id != self.member).map(removal).chain(update) {
            index = index.saturating_add(1);
            let entry = Entry { kind: format::MEMBERSHIP_ENTRY, term, index, data: change.encode_to_vec() };
            bytes.extend(format::frame(format::ENTRY_RECORD, &entry, &mut checksum));
        }
        bytes.extend(format::frame(format::STATE_RECORD, &State { term, vote: 0, committed: index }, &mut checksum));
        let cluster_ids = new.map(|(_, cluster)| [self.cluster, cluster]);
        WalAppend { file: self.end.file.clone(), offset: self.end.offset, bytes, cluster_ids, checksum }
    }
}
