use prost::Message;

use super::format::*;
use super::*;
use crate::etcd::rpc::proto;
use crate::etcd::{ClusterId, Member, MemberId};

impl Log {
    pub fn of_members(cluster: ClusterId, member: MemberId, position: Position, members: Vec<Member>) -> Self {
        let version = "3.5.0".parse().ok();
        Self { cluster, member, position, version, eventual_members: members.clone(), members, ..Self::default() }
    }
}

/// The log of member 1 of cluster 9.
struct Writer {
    bytes: Vec<u8>,
    checksum: u32,
}

impl Writer {
    fn new() -> Self {
        Self { bytes: Vec::new(), checksum: 0 }.record(METADATA_RECORD, &Metadata { member: 1, cluster: 9 })
    }

    fn record(mut self, kind: i64, message: &impl Message) -> Self {
        self.bytes.extend(frame(kind, message, &mut self.checksum));
        self
    }

    fn change(self, (term, index): (u64, u64), kind: i32, member: u64, host: &str) -> Self {
        let is_learner = kind == ADD_LEARNER;
        self.change_by(
            (term, index),
            kind,
            member,
            &format!(r#"{{"peerURLs":["http://{host}:2380"],"isLearner":{is_learner}}}"#),
        )
    }

    fn change_by(self, (term, index): (u64, u64), kind: i32, member: u64, json: &str) -> Self {
        let data = MembershipChange { request_id: 0, kind, member, member_json: json.into() }.encode_to_vec();
        self.record(ENTRY_RECORD, &Entry { kind: MEMBERSHIP_ENTRY, term, index, data })
    }

    fn put(self, (term, index): (u64, u64), path: &str) -> Self {
        let (method, path, value) = ("PUT".into(), path.into(), vec![b'x'; 1500]);
        let data = V2Request { method, path, value, ..V2Request::default() }.encode_to_vec();
        self.record(ENTRY_RECORD, &Entry { kind: NORMAL_ENTRY, term, index, data })
    }

    fn commit(self, committed: u64) -> Self {
        self.record(STATE_RECORD, &State { term: 2, vote: 0, committed })
    }

    fn of_three() -> Self {
        Self::new().change((1, 1), 0, 1, "a").change((1, 2), 0, 2, "b").change((1, 3), 0, 3, "c").commit(3)
    }
}

fn read(bytes: &[u8]) -> Result<Log, Damage> {
    let mut reader = Reader::new(None)?;
    reader.open("0.wal")?;
    for chunk in bytes.chunks(7) {
        if !reader.feed(chunk)? {
            break;
        }
    }
    reader.finish()
}

fn ids(log: &Log) -> Vec<u64> {
    log.members.iter().map(|member| member.id.0).collect()
}

#[test]
fn only_a_whole_idle_localhost_log_counts_as_idle() {
    let log = |host, path| [Writer::new().change((1, 1), 0, 1, host).put((1, 2), path).bytes, vec![0; 16]].concat();
    let idle = log("localhost", "/0/version");
    assert_eq!(summarize(&idle), Some(Summary { cluster: ClusterId(9), member: MemberId(1), is_idle: true }));
    assert!(!summarize(&log("localhost", "/1/key")).unwrap().is_idle);
    assert!(!summarize(&log("192.0.2.1", "/0/version")).unwrap().is_idle);
    for length in 0..idle.len() - 8 {
        assert!(summarize(&idle[..length]).is_none_or(|summary| !summary.is_idle), "cut at {length}");
    }
}

#[test]
fn a_change_counts_once_it_is_committed_and_never_if_overwritten_or_turned_down() {
    let proposed = || Writer::of_three().change((1, 4), REMOVE_MEMBER, 3, "");
    assert_eq!(ids(&read(&proposed().bytes).unwrap()), [1, 2, 3]);
    assert_eq!(ids(&read(&proposed().commit(4).bytes).unwrap()), [1, 2]);
    assert_eq!(ids(&read(&proposed().put((2, 4), "/1/key").commit(4).bytes).unwrap()), [1, 2, 3]);
    assert_eq!(ids(&read(&Writer::of_three().change((1, 4), 0, 4, "c").commit(4).bytes).unwrap()), [1, 2, 3]);
}

#[test]
fn a_torn_tail_is_dropped_and_a_flipped_bit_is_damage() {
    let (whole, mut log) = (Writer::of_three().bytes.len(), Writer::of_three().put((2, 4), "/1/key").bytes);
    assert_eq!(read(&log[..log.len() - 9]).unwrap().position, Position { term: 1, index: 3 });
    log[whole + 100] ^= 1;
    assert_eq!(read(&log).unwrap_err(), Damage::Garbled { file: "0.wal".into(), offset: whole as u64 });
    log[1024..].fill(0);
    assert_eq!(read(&log).unwrap().force_single(None).offset, whole as u64);
}

#[test]
fn secession_commits_the_whole_log_and_removes_even_an_uncommitted_member() {
    let mut bytes = Writer::of_three().put((2, 4), "/1/key").change((2, 5), 0, 4, "d").bytes;
    bytes.extend(read(&bytes).unwrap().force_single(None).bytes);
    let log = read(&bytes).unwrap();
    assert_eq!((ids(&log), log.position, log.state.committed), (vec![1], Position { term: 3, index: 8 }, 8));
    assert!(!read(&Writer::of_three().change((2, 4), REMOVE_MEMBER, 1, "").bytes).unwrap().can_force_single_member());
}

#[test]
fn a_second_learner_is_turned_down_and_a_promotion_has_no_urls() {
    let refused = Writer::of_three().change((1, 4), ADD_LEARNER, 4, "d").change((1, 5), ADD_LEARNER, 5, "e");
    let promoted = refused.change_by((1, 6), 0, 4, r#"{"id":4,"peerURLs":null,"isPromote":true}"#);
    let log = read(&promoted.change((1, 7), ADD_LEARNER, 6, "e").commit(7).bytes).unwrap();
    let members: Vec<_> = log.members[3..].iter().map(|member| (member.id.0, member.is_learner)).collect();
    assert_eq!((members, log.ids.len()), (vec![(4, false), (6, true)], 6));
}

#[test]
fn a_snapshot_from_the_leader_leaves_a_gap_that_only_its_file_fills() {
    let log = Writer::of_three().record(SNAPSHOT_RECORD, &SnapshotMark { index: 50, term: 2 }).commit(50);
    assert_eq!(read(&log.bytes).unwrap_err(), Damage::Incomplete);
}

#[test]
fn an_accusation_stands_until_it_is_cleared() {
    let alarm = |log: Writer, index: u64, action: i32, member: u64| {
        let alarm = Some(proto::AlarmRequest { action, member, alarm: proto::CORRUPT_ALARM });
        let data = V3Request { alarm, ..V3Request::default() }.encode_to_vec();
        log.record(ENTRY_RECORD, &Entry { kind: NORMAL_ENTRY, term: 1, index, data })
    };
    let log = alarm(alarm(alarm(Writer::of_three(), 4, 1, 2), 5, 1, 3), 6, proto::CLEAR_ALARM, 2);
    assert_eq!(read(&log.bytes).unwrap().corrupt_alarm_members, [MemberId(3)].into());
}

#[test]
fn records_after_a_hole_are_found_and_a_torn_record_is_none() {
    let log = Writer::of_three().put((2, 4), "/1/a").put((2, 5), "/1/b").put((2, 6), "/1/c").commit(6);
    let (hole, mut bytes) = (Writer::of_three().bytes.len(), log.bytes);
    bytes[hole..hole + 1024].fill(0);
    assert_eq!(read(&bytes).unwrap().position.index, 3);
    let remains = Remains::in_file(&bytes, hole as u64);
    assert_eq!((remains.has_records, remains.last_index, remains.committed_index), (true, 6, 6));

    let mut torn = Writer::of_three().put((2, 4), "/1/a").bytes;
    torn[512..1024].fill(0);
    assert!(!Remains::in_file(&torn, hole as u64).has_records);
}

#[test]
fn a_log_that_skips_an_entry_is_incomplete() {
    assert_eq!(read(&Writer::of_three().put((2, 5), "/1/a").bytes).unwrap_err(), Damage::Incomplete);
}
