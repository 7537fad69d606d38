//! What a member stores: its raft log, and the state that applying the log gives.

use std::collections::{BTreeMap, BTreeSet};

use super::auth::Auth;
use crate::etcd::{ClusterId, Member, MemberId, Version};

#[derive(Clone, Debug)]
pub enum Command {
    /// A request that stores nothing, such as a new leader's first entry or a listing of the alarms.
    Nothing,
    Add(Member),
    Promote(MemberId),
    Remove(MemberId),
    SetPeerUrls(MemberId, Vec<String>),
    Publish {
        id: MemberId,
        name: String,
        client_urls: Vec<String>,
    },
    SetVersion(Version),
    SetDowngrade(Option<Version>),
    /// A client's write. Each has a number, and a key of its own.
    Put(u32),
    Compact(i64),
    SetNoSpaceAlarm(Option<MemberId>),
    SetAuth(Auth),
    /// The data that a restore brought.
    Restore(Keys, Auth),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub term: u64,
    pub command: Command,
}

/// The content of a data folder.
#[derive(Clone, Debug, Default)]
pub struct MemberData {
    pub cluster: ClusterId,
    pub id: MemberId,
    pub term: u64,
    pub log: Vec<Entry>,
    /// The commit index on disk. As in etcd, it is written only with the next entry, or when etcd stops cleanly.
    pub committed: usize,
    /// The free pages in the database file, which a defragmentation gives back.
    pub free_bytes: u64,
    /// Whether the disk has silently changed the value of the first key.
    pub has_wrong_value: bool,
}

#[derive(Clone, Debug)]
pub struct Keys {
    /// The revision and the number of each write.
    pub writes: Vec<(i64, u32)>,
    pub revision: i64,
    pub compacted: i64,
}

impl Default for Keys {
    fn default() -> Self {
        Self { writes: Vec::new(), revision: 1, compacted: 0 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct State {
    /// The index of the last entry that has been applied.
    pub applied: usize,
    pub members: BTreeMap<MemberId, Member>,
    pub removed: BTreeSet<MemberId>,
    pub version: Option<Version>,
    pub downgrade: Option<Version>,
    pub keys: Keys,
    pub no_space_alarm: Option<MemberId>,
    pub auth: Auth,
}

impl MemberData {
    /// Raft compares candidates' logs by this.
    pub fn position(&self) -> (u64, usize) {
        (self.log.last().map_or(0, |entry| entry.term), self.log.len())
    }

    pub fn committed_state(&self) -> State {
        let mut state = State::default();
        state.catch_up(&self.log[..self.committed]);
        state
    }
}

impl State {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !member.is_learner)
    }

    pub fn catch_up(&mut self, log: &[Entry]) {
        for entry in &log[self.applied..] {
            self.apply(entry.command.clone());
        }
        self.applied = log.len();
    }

    fn apply(&mut self, command: Command) {
        match command {
            Command::Nothing => {}
            Command::Add(member) => drop(self.members.insert(member.id, member)),
            Command::Promote(id) => self.edit(id, |member| member.is_learner = false),
            Command::Remove(id) => self.removed.extend(self.members.remove(&id).map(|member| member.id)),
            Command::SetPeerUrls(id, urls) => self.edit(id, |member| member.peer_urls = urls),
            Command::Publish { id, name, client_urls } => {
                self.edit(id, |member| (member.name, member.client_urls) = (name, client_urls));
            }
            Command::SetVersion(version) => self.version = Some(version),
            Command::SetDowngrade(target) => self.downgrade = target,
            Command::Put(number) => {
                self.keys.revision += 1;
                self.keys.writes.push((self.keys.revision, number));
            }
            Command::Compact(revision) => self.keys.compacted = revision,
            Command::SetNoSpaceAlarm(member) => self.no_space_alarm = member,
            Command::SetAuth(auth) => self.auth = auth,
            Command::Restore(keys, auth) => (self.keys, self.auth) = (keys, auth),
        }
    }

    fn edit(&mut self, id: MemberId, change: impl FnOnce(&mut Member)) {
        if let Some(member) = self.members.get_mut(&id) {
            change(member);
        }
    }
}
