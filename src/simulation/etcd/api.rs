//! The answers of a simulated etcd to gRPC calls and HTTP requests.

use std::time::Duration;

use super::database_file;
use super::process::member_id;
use super::protobuf::{Fields, Writer, message};
use super::state::Command;
use crate::etcd::{Feature, Member, MemberId};
use crate::simulation::world::World;

/// etcd counts a peer as connected only once it has been so for this long.
const HEALTH_INTERVAL: Duration = Duration::from_secs(5);
const USED_BYTES: u64 = 1 << 20;
const LIST_ALARMS: u64 = 0;
const NO_SPACE: u64 = 1;
const ENABLE_DOWNGRADE: u64 = 1;

pub enum CallFailure {
    Refused(&'static str),
    /// The call needs quorum, and there is none.
    NoAnswer,
}

impl From<&'static str> for CallFailure {
    fn from(reason: &'static str) -> Self {
        Self::Refused(reason)
    }
}

type Reply = Result<Writer, CallFailure>;

pub fn is_change(method: &str, request: &[u8]) -> bool {
    match method {
        "Status" | "MemberList" | "Range" | "HashKV" | "Hash" | "Snapshot" => false,
        "Authenticate" | "UserList" | "UserGet" | "RoleGet" => false,
        "Alarm" => Fields::of(request).number(1) != LIST_ALARMS,
        _ => true,
    }
}

impl World {
    /// `caller` is the user that the call's token or certificate names.
    pub fn answer_call(&mut self, host: usize, method: &str, caller: Option<&str>, request: &[u8]) -> Reply {
        let (process, request) = (self.process(host), &Fields::of(request));
        let is_local_read = method == "Range" && request.number(7) == 1;
        if !process.is_voter() && !is_local_read && method != "Status" {
            return Err("rpc not supported for learner".into());
        }
        let auth = &process.state.auth;
        match method {
            "Status" | "MemberList" if process.version.has(Feature::LoginForEveryCall) => auth.require_login(caller)?,
            "Status" | "MemberList" | "Authenticate" | "Range" => {}
            _ => auth.require_root(caller)?,
        }
        match method {
            "Status" => Ok(self.status(host)),
            "MemberList" => Ok(message().repeated(2, process.state.members.values().map(encode_member))),
            "Range" => {
                if !is_local_read {
                    self.leader_of(host)?;
                }
                auth.require_login(caller)?;
                let revision = self.stored_revision(host, request.number(4))?;
                let count = process.state.keys.writes.iter().filter(|(written, _)| *written <= revision).count();
                Ok(message().number(4, count as u64))
            }
            "HashKV" => {
                let (keys, revision) = (&process.state.keys, self.stored_revision(host, request.number(1))?);
                let hash = database_file::hash(keys, revision, self.machines[host].member_data().has_wrong_value);
                Ok(message()
                    .number(2, hash.into())
                    .number(3, if keys.compacted > 0 { keys.compacted } else { -1 } as u64))
            }
            "Snapshot" => Ok(message().bytes(3, self.take_snapshot(host))),
            "Defragment" => {
                self.check_pause_of(host);
                self.machines[host].member_data_mut().free_bytes = 0;
                Ok(message())
            }
            _ => self.answer_with_quorum(host, method, request),
        }
    }

    fn answer_with_quorum(&mut self, host: usize, method: &str, request: &Fields<'_>) -> Reply {
        let leader = self.leader_of(host)?;
        let (state, id) = (&self.process(host).state, MemberId(request.number(1)));
        let mut reply = message();
        let command = match method {
            "MemberAdd" => self.add_member(host, request)?,
            "MemberPromote" | "MemberRemove" | "MemberUpdate" if !state.members.contains_key(&id) => {
                return Err("member not found".into());
            }
            "MemberPromote" => self.promote_member(leader, id)?,
            "MemberRemove" => self.remove_member(host, id)?,
            "MemberUpdate" => Command::SetPeerUrls(id, request.texts(2)),
            "MoveLeader" if leader != host => return Err("not leader".into()),
            "MoveLeader" => {
                self.make_leader(self.connected_member(host, id).ok_or(CallFailure::NoAnswer)?);
                return Ok(reply);
            }
            "Alarm" if request.number(1) == LIST_ALARMS => {
                let alarm = state.no_space_alarm.map(|member| message().number(1, member.0).number(2, NO_SPACE));
                reply = reply.repeated(2, alarm);
                Command::Nothing
            }
            "Alarm" => Command::SetNoSpaceAlarm(None),
            "Compact" if request.number(1) as i64 <= state.keys.compacted => {
                return Err("mvcc: required revision has been compacted".into());
            }
            "Compact" => Command::Compact(request.number(1) as i64),
            "Downgrade" => match (request.number(1) == ENABLE_DOWNGRADE, state.downgrade) {
                (true, Some(_)) => return Err("cluster has a downgrade job in progress".into()),
                (true, None) => Command::SetDowngrade(format!("{}.0", request.text(2)).parse().ok()),
                (false, Some(_)) => Command::SetDowngrade(None),
                (false, None) => return Err("no inflight downgrade job".into()),
            },
            "Authenticate" => return Ok(state.auth.log_in(request)?),
            _ => {
                let mut auth = state.auth.clone();
                reply = auth.answer(method, request)?;
                Command::SetAuth(auth)
            }
        };
        self.commit(leader, command);
        Ok(reply)
    }

    fn leader_of(&self, host: usize) -> Result<usize, CallFailure> {
        self.process(host).leader.ok_or(CallFailure::NoAnswer)
    }

    fn connected_member(&self, host: usize, id: MemberId) -> Option<usize> {
        self.process(host).connected.keys().copied().find(|other| self.process(*other).id == id)
    }

    /// Checks that the member has a revision. Zero stands for the latest.
    fn stored_revision(&self, host: usize, revision: u64) -> Result<i64, &'static str> {
        let keys = &self.process(host).state.keys;
        match revision as i64 {
            0 => Ok(keys.revision),
            revision if revision > keys.revision => Err("mvcc: required revision is a future revision"),
            revision if revision < keys.compacted => Err("mvcc: required revision has been compacted"),
            revision => Ok(revision),
        }
    }

    pub fn take_snapshot(&mut self, host: usize) -> Vec<u8> {
        let state = self.process(host).state.clone();
        let snapshot = database_file::snapshot(&state, self.machines[host].member_data().has_wrong_value);
        self.snapshots.insert(crc32c::crc32c(&snapshot), state);
        snapshot
    }

    fn status(&self, host: usize) -> Writer {
        let (process, data) = (self.process(host), self.machines[host].member_data());
        let state = &process.state;
        let header = message().number(1, data.cluster.0).number(2, data.id.0).number(3, state.keys.revision as u64);
        let leader = process.leader.map_or(0, |leader| self.process(leader).id.0);
        let mut status = message().bytes(1, header).bytes(2, process.version.to_string());
        status = status.number(3, USED_BYTES + data.free_bytes).number(4, leader).number(5, state.applied as u64);
        if process.version.has(Feature::Learners) {
            let alarm = state.no_space_alarm.map(|member| format!("memberID:{} alarm:NOSPACE", member.0));
            status = status.number(7, state.applied as u64).repeated(8, alarm).number(9, USED_BYTES);
            status = status.number(10, (!process.is_voter()).into());
        }
        if process.version.has(Feature::Downgrade) {
            let downgrade = state.downgrade.map(|target| message().number(1, 1).bytes(2, target.to_string()));
            status = status.repeated(11, state.version.map(|version| version.to_string())).repeated(13, downgrade);
        }
        status
    }

    /// Counts the voters that etcd's strict reconfiguration check takes for connected. Returns `None` if it is off.
    fn steady_voters(&self, host: usize) -> Option<usize> {
        let process = self.process(host);
        let is_steady = |voter: &&Member| {
            let since = self.connected_member(host, voter.id).map(|other| process.connected[&other]);
            voter.id == process.id || since.is_some_and(|since| self.now >= since + HEALTH_INTERVAL)
        };
        let is_strict = process.settings.get("strict-reconfig-check") != Some("false");
        is_strict.then(|| process.state.voters().filter(is_steady).count())
    }

    fn add_member(&mut self, host: usize, request: &Fields<'_>) -> Result<Command, &'static str> {
        let token = self.next_number().to_string();
        let (process, url) = (self.process(host), request.text(1));
        let is_learner = request.number(2) == 1 && process.version.has(Feature::Learners);
        let members = || process.state.members.values();
        if self.steady_voters(host).is_some_and(|steady| steady < process.state.voters().count()) {
            return Err("unhealthy cluster");
        }
        if members().any(|member| member.peer_urls.contains(&url)) {
            return Err("Peer URLs already exists");
        }
        if is_learner && members().any(|member| member.is_learner) {
            return Err("too many learner members in cluster");
        }
        Ok(Command::Add(Member { id: member_id(&url, &token), peer_urls: vec![url], is_learner, ..Member::default() }))
    }

    /// Like etcd, this promotes a learner that has died since it caught up.
    fn promote_member(&self, leader: usize, id: MemberId) -> Result<Command, &'static str> {
        match &self.process(leader).state.members[&id] {
            member if !member.is_learner => Err("can only promote a learner member"),
            member if !member.has_started() => Err("can only promote a learner member which is in sync with leader"),
            _ => Ok(Command::Promote(id)),
        }
    }

    fn remove_member(&self, host: usize, id: MemberId) -> Result<Command, &'static str> {
        let process = self.process(host);
        let is_active = process.id == id || self.connected_member(host, id).is_some();
        let staying = process.state.voters().count() - 1;
        let are_too_few = self.steady_voters(host).is_some_and(|steady| 2 * (steady - 1) <= staying);
        if !process.state.members[&id].is_learner && is_active && are_too_few {
            return Err("unhealthy cluster");
        }
        Ok(Command::Remove(id))
    }

    pub fn answer_request(&self, host: usize, path: &str) -> (u16, String) {
        let process = self.process(host);
        match path {
            "/version" => {
                let cluster = process.state.version.map_or("not_decided".into(), |version| version.to_string());
                (200, format!(r#"{{"etcdserver":"{}","etcdcluster":"{cluster}"}}"#, process.version))
            }
            "/metrics" => {
                let (changes, started) = (process.leader_changes, process.started.as_secs_f64());
                (
                    200,
                    format!("etcd_server_leader_changes_seen_total {changes}\nprocess_start_time_seconds {started}\n"),
                )
            }
            _ => (404, "404 page not found".into()),
        }
    }
}

fn encode_member(member: &Member) -> Writer {
    let identity = message().number(1, member.id.0).bytes(2, &member.name).repeated(3, &member.peer_urls);
    identity.repeated(4, &member.client_urls).number(5, member.is_learner.into())
}
