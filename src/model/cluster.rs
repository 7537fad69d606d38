//! The cluster as it was seen: its members, and the hosts that they belong to.

use std::collections::{BTreeMap, BTreeSet};

use crate::etcd::Comparison;
use crate::etcd::KvHash;
use crate::etcd::{Alarm, Answer, ClusterId, Member, MemberId, Status, Version};
use crate::model::{Observed, OtherClients, Users};
use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoCluster {
    NoneRunning,
    /// The hosts run several clusters, and nothing shows which one is meant. Each string names one cluster's hosts.
    Several(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub id: ClusterId,
    pub members: Vec<ObservedMember>,
    /// The active alarms, or `None` if they were not asked for.
    pub alarms: Option<Observed<BTreeSet<Alarm>>>,
    /// The members that a CORRUPT alarm names. etcd may name nobody, or a sound member that differs from a corrupt
    /// leader.
    pub corrupt_alarm_members: BTreeSet<MemberId>,
    /// The comparison of the healthy voters' data, or `None` if none was due. A facts file stores only its outcome, as
    /// each member's `kv_hash`.
    pub comparison: Option<Observed<Comparison>>,
    /// Voters that serve reads, but were seen not to finish a request that goes through the log, as every write does.
    pub unwritable: BTreeSet<MemberId>,
    pub other_clients: OtherClients,
    /// etcd's users. They are read only if the inventory mentions users or authentication.
    pub users: Option<Observed<Users>>,
    /// True if etcd's JSON gateway was seen to format errors as etcd 3.6 does, which Debian 13's build of 3.5 does too.
    /// This is checked only if a client is a Patroni.
    pub gives_errors_as_messages: bool,
    /// What answers at the stored peer address of each member whose host doesn't have that address.
    pub stored_addresses: BTreeMap<MemberId, AtStoredAddress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtStoredAddress {
    /// Nothing answers, or something that is not this member.
    Nothing,
    /// The member's own etcd, through NAT.
    Itself,
    /// Another process with this member's identity. The member's host is a copy of that one's.
    Original,
    /// Something takes connections there, but it can't be told whether that is the member's own etcd.
    Unknown,
}

/// A registered member, and the inventory host that it belongs to.
#[derive(Clone, Debug)]
pub struct ObservedMember {
    pub member: Member,
    pub host: Option<String>,
    pub answer: Observed<Answer>,
    /// The hash of the member's data. It is taken under the CORRUPT alarm, which stops all writes, and whenever the
    /// members' data is compared.
    pub kv_hash: Option<KvHash>,
    /// True if the member's host can't be read, or its etcd runs and doesn't let scaleup in. The member may then be
    /// healthy, though it gave no answer.
    pub may_be_healthy: bool,
    /// True if the member lists itself at the peer URLs that its settings give. Another member that describes it
    /// differently is then wrong.
    pub has_confirmed_record: bool,
}

impl Cluster {
    pub fn voters(&self) -> impl Iterator<Item = &ObservedMember> {
        self.members.iter().filter(|observed| !observed.member.is_learner)
    }

    /// One healthy voter proves quorum, because it has served a linearizable read. The others need not be reachable.
    pub fn has_quorum(&self) -> bool {
        self.voters().any(ObservedMember::is_healthy)
    }

    /// Like `has_quorum`, but returns `None` if that can't be told: no voter is healthy, the voters that couldn't be
    /// asked are a majority, and no voter reports that it has no leader.
    pub fn known_quorum(&self) -> Option<bool> {
        let unknown = self.voters().filter(|observed| observed.known_health().is_none()).count();
        let is_leaderless =
            self.voters().any(|observed| observed.status().is_some_and(|status| status.leader.is_none()));
        let may_be_hidden = !self.has_quorum() && 2 * unknown > self.voters().count() && !is_leaderless;
        if may_be_hidden { None } else { Some(self.has_quorum()) }
    }

    /// Whether two members were compared, and found to hold different data.
    pub fn has_different_data(&self) -> bool {
        let mut taken = self.members.iter().filter_map(|observed| observed.kv_hash);
        taken.next().is_some_and(|first| taken.any(|other| other != first))
    }

    /// Whether any member's host is a copy of a host that still runs.
    pub fn has_copies(&self) -> bool {
        self.stored_addresses.values().any(|found| *found == AtStoredAddress::Original)
    }

    pub fn is_silent(&self) -> bool {
        self.members.iter().all(|observed| observed.status().is_none())
    }

    /// The series that a downgrade in progress is going to. Only members from 3.6 on report it.
    pub fn downgrade_target(&self) -> Option<Version> {
        self.members.iter().find_map(|observed| observed.status()?.downgrade_target)
    }

    /// The versions of the members that answer.
    pub fn versions(&self) -> impl Iterator<Item = Version> {
        self.members.iter().filter_map(|observed| Some(observed.status()?.version))
    }

    pub fn has_alarm(&self, alarm: Alarm) -> bool {
        self.alarms.as_ref().and_then(Observed::known).is_some_and(|alarms| alarms.contains(&alarm))
    }

    /// The hash that a majority of the compared members have, if there is one.
    fn prevailing_kv_hash(&self) -> Option<KvHash> {
        let taken = || self.members.iter().filter_map(|observed| observed.kv_hash);
        taken().find(|one| 2 * taken().filter(|other| other == one).count() > taken().count())
    }

    /// Whether the member was compared, and its data is not that of a majority.
    pub fn is_odd_one_out(&self, observed: &ObservedMember) -> bool {
        observed.kv_hash.is_some() && observed.kv_hash != self.prevailing_kv_hash()
    }

    pub fn is_outvoted(&self, observed: &ObservedMember) -> bool {
        self.is_odd_one_out(observed) && self.prevailing_kv_hash().is_some()
    }

    /// Whether a list of members contradicts a member's own record of itself, where that member's settings confirm it.
    fn refutes(&self, list: &[Member]) -> bool {
        let own_record = |observed: &ObservedMember| {
            observed.member_list()?.into_iter().find(|member| member.id == observed.member.id)
        };
        self.members
            .iter()
            .filter(|observed| observed.has_confirmed_record)
            .filter_map(own_record)
            .any(|own| !list.contains(&own))
    }

    /// Whether this member is a healthy voter whose member list is not that of a majority. Lists that are shown to be
    /// wrong are not counted.
    pub fn has_odd_member_list(&self, observed: &ObservedMember) -> bool {
        let Some(own) = observed.member_list().filter(|_| self.has_different_member_lists()) else { return false };
        let lists: Vec<_> =
            self.members.iter().filter_map(ObservedMember::member_list).filter(|list| !self.refutes(list)).collect();
        2 * lists.iter().filter(|other| **other == own).count() <= lists.len()
    }

    pub fn has_different_member_lists(&self) -> bool {
        let mut lists = self.members.iter().filter_map(ObservedMember::member_list);
        lists.next().is_some_and(|first| lists.any(|other| other != first))
    }

    pub fn member_on(&self, host: &str) -> Option<&ObservedMember> {
        self.members.iter().find(|observed| observed.host.as_deref() == Some(host))
    }

    pub fn host_of(&self, id: MemberId) -> Option<&str> {
        self.members.iter().find(|observed| observed.member.id == id)?.host.as_deref()
    }

    pub fn db_bytes(&self) -> u64 {
        self.members.iter().filter_map(ObservedMember::status).map(|status| status.db_bytes).max().unwrap_or(0)
    }
}

impl ObservedMember {
    /// A placeholder for a member that has yet to be created or restored.
    pub fn on_no_host() -> Self {
        let answer = Observed::Unknown(Problem::default());
        Self {
            member: Member::default(),
            host: None,
            answer,
            kv_hash: None,
            may_be_healthy: false,
            has_confirmed_record: false,
        }
    }

    pub fn status(&self) -> Option<&Status> {
        self.answer.known().map(|answer| &answer.status)
    }

    /// This member's own list of members, sorted by ID. Returns `None` unless it is a healthy voter, since only then is
    /// its list sure to be current.
    pub fn member_list(&self) -> Option<Vec<Member>> {
        let answer =
            self.answer.known().filter(|answer| answer.unhealthy_reason.is_none() && !answer.members.is_empty())?;
        let mut members: Vec<Member> = answer.members.iter().map(Member::shared_part).collect();
        members.sort_by_key(|member| member.id);
        Some(members)
    }

    pub fn is_healthy(&self) -> bool {
        self.unhealthy_reason().is_none()
    }

    /// Whether the member is healthy. Returns `None` if it couldn't be asked, and nothing else shows that it is down.
    pub fn known_health(&self) -> Option<bool> {
        if self.may_be_healthy && self.status().is_none() { None } else { Some(self.is_healthy()) }
    }

    pub fn unhealthy_reason(&self) -> Option<String> {
        match &self.answer {
            Observed::Known(answer) => answer.unhealthy_reason.clone(),
            Observed::Unknown(problem) => Some(problem.cause.clone()),
        }
    }

    /// The name by which the operator refers to this member on a command line.
    pub fn name(&self) -> String {
        self.host.clone().unwrap_or_else(|| self.member.label())
    }

    /// Like `name`, but worded for use in a sentence.
    pub fn label(&self) -> String {
        self.host.clone().unwrap_or_else(|| format!("member {}", self.member.label()))
    }
}
