//! The gate that every change to etcd and every stop of an etcd goes through.
//!
//! It refuses them in a dry run, and checks quorum by what the members say now, since the plan may be stale. It also
//! records whether anything has changed, which decides a failed run's exit status.

mod key_calls;
mod key_writer;
mod live_cluster;
mod poll;
mod request;
mod stop;
mod user_calls;

use std::cell::Cell;
use std::collections::BTreeSet;

pub use self::key_calls::KeyWrite;
pub use self::key_writer::KeyWriter;
pub use self::live_cluster::{LiveCluster, View};
pub use self::poll::{CHANGE_TIMEOUT, PollError, poll};
pub use self::request::Request;
pub use self::stop::StopReason;
use crate::etcd::{CallError, Client, Feature, MemberId, StoredValue};
use crate::host::{Approval, Lock};
use crate::model::Cluster;
use crate::observe::ConnectedCluster;
use crate::plan::quorum::{Change, QuorumViolation};
use crate::plan::{Operation, Plan};
use crate::problem::{Problem, Result};

pub const SEE_STATUS: &str = "`scaleup status` shows which members are unhealthy.";

pub struct Gate<'a> {
    pub live: LiveCluster,
    approval: Approval,
    lock: &'a Lock,
    /// The hosts of the voters that had started when the plan was made.
    voter_hosts: Vec<&'a str>,
    /// The members that the plan removes.
    leaving: BTreeSet<MemberId>,
    /// Whether the cluster had quorum when the plan was made.
    had_quorum: bool,
    /// How many changes may have taken effect.
    changes: Cell<usize>,
}

impl<'a> Gate<'a> {
    pub fn new(
        connected: &ConnectedCluster,
        cluster: &'a Cluster,
        plan: &Plan,
        lock: &'a Lock,
        approval: &Approval,
    ) -> Result<Self> {
        let voters = cluster.voters().filter(|observed| observed.member.has_started());
        let leaving = plan.all_operations().filter_map(|operation| match operation {
            Operation::Remove(removal) => Some(removal.member_id),
            _ => None,
        });
        Ok(Self {
            live: LiveCluster::new(connected, cluster, plan)?,
            approval: approval.clone(),
            lock,
            voter_hosts: voters.filter_map(|observed| observed.host.as_deref()).collect(),
            leaving: leaving.collect(),
            had_quorum: cluster.has_quorum(),
            changes: Cell::new(0),
        })
    }

    /// Returns how many changes may have taken effect so far: requests that etcd did not refuse, stops, and whatever
    /// `note_change` was told of.
    pub fn changes(&self) -> usize {
        self.changes.get()
    }

    /// Records a change that needs no quorum check, but after which the cluster is no longer as it was: a start, or a
    /// change to the files or the data of a member or a client.
    pub fn note_change(&self) {
        self.changes.update(|changes| changes + 1);
    }

    /// Whether the plan removes that member.
    pub fn is_leaving(&self, id: MemberId) -> bool {
        self.leaving.contains(&id)
    }

    /// Succeeds if quorum allows the request. `send` checks this itself, so call it only to fail before other work.
    pub fn check(&self, view: &View, request: Request<'_>) -> Result<(), PollError> {
        match request.quorum_change(view) {
            Some((change, has_snapshot)) => check_quorum(view, change, has_snapshot),
            None => Ok(()),
        }
    }

    /// Sends a request to the leader.
    pub async fn send(&self, view: &View, request: Request<'_>) -> Result<(), PollError> {
        self.send_to(view.require_leader()?, view, request).await
    }

    /// Sends a request to a member, if quorum allows it and the hosts confirm that this run holds the lock. If the
    /// outcome is unknown, the caller's next attempt must find it out by reading the cluster's state.
    pub async fn send_to(&self, member: MemberId, view: &View, request: Request<'_>) -> Result<(), PollError> {
        self.approval.require()?;
        self.check(view, request)?;
        let client = self.live.client(member)?;
        if !self.lock.is_confirmed(&self.voter_hosts).await {
            return Err(PollError::not_yet("too few hosts confirm that this run holds the lock"));
        }
        let result = Box::pin(request.call(&client)).await;
        if !matches!(result, Err(CallError::Refused(_))) {
            self.note_change();
        }
        result.map_err(
            |error| if error.is_passing() { PollError::not_yet(error) } else { PollError::Fatal(error.into()) },
        )
    }

    /// Moves leadership away from `id`, to `preferred` if that is given. Succeeds once `id` is not the leader, or if
    /// leadership can't be transferred.
    pub async fn hand_over(&self, view: &View, id: MemberId, preferred: Option<MemberId>) -> Result<(), PollError> {
        let can_transfer = |member: MemberId| {
            view.answers.get(&member).is_some_and(|answer| answer.status.version.has(Feature::MoveLeader))
        };
        if view.leader() != Some(id) || !can_transfer(id) {
            return Ok(());
        }
        let applied_index = |member: MemberId| view.answers.get(&member).map(|answer| answer.status.applied_index);
        let others = view.healthy_others(id).filter(|other| can_transfer(*other));
        let best = others.max_by_key(|other| (!self.is_leaving(*other), applied_index(*other)));
        let Some(transferee) = preferred.or(best) else { return Ok(()) };
        self.send_to(id, view, Request::MoveLeader(transferee)).await?;
        Err(PollError::not_yet("this member is still the leader"))
    }

    /// Replaces the value of one of a client's keys, through the v2 or the v3 API. Returns false, and writes nothing, if
    /// the key has changed since it was `read`. The lock is not confirmed first, because a Patroni must be resumed even when
    /// the members' hosts can't be reached.
    pub async fn replace_key(
        &self,
        member: MemberId,
        uses_v2_api: bool,
        key: &str,
        read: &StoredValue,
        value: &str,
    ) -> Result<bool> {
        self.approval.require()?;
        let route = self.live.route(member)?;
        if uses_v2_api {
            route.replace_v2(key, read, value).await
        } else {
            Client::new(route).replace(key, read, value).await
        }
    }
}

fn check_quorum(view: &View, change: Change, has_snapshot: bool) -> Result<(), PollError> {
    let voters = view.voter_count();
    let verdict = voters.permit(change, has_snapshot);
    tracing::debug!(?change, ?voters, ?verdict, "quorum check");
    verdict.map_err(|violation| {
        let problem = Problem::new(format!("refused as unsafe: {violation}"));
        match violation {
            QuorumViolation::NoSnapshot => PollError::Fatal(problem.remedy("Put a snapshot task before this one.")),
            _ => PollError::NotYet(problem.remedy(SEE_STATUS)),
        }
    })
}
