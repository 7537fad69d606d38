//! What one operation has done on its host so far, and the variables that its playbook and templates see.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use minijinja::Value;
use serde_json::json;
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use super::playbook::Task;
use super::tasks::ClientProgress;
use super::tasks::rolling::RollProgress;
use crate::address::Address;
use crate::etcd::{ClusterId, LeadershipEpoch, Member, MemberId};
use crate::input::jinja::Scope;
use crate::inventory::HostScope;
use crate::model::Cluster;
use crate::pki::Identity;
use crate::plan::{MemberConfig, Operation};

#[derive(Default)]
pub struct OperationState {
    registered: RefCell<BTreeMap<String, Value>>,
    pub written_files: RefCell<BTreeSet<String>>,
    pub has_announced_backups: Cell<bool>,
    pub has_old_files_back: Cell<bool>,
    /// The server certificate and the peer certificate, with their keys, once they have been chosen or issued.
    pub identities: [OnceCell<Option<Identity>>; 2],
    /// The same two certificates while they are being issued in the background, in case the host has no suitable ones.
    pub issuing: [Cell<Option<JoinHandle<Option<Identity>>>>; 2],
    /// The value of `initial-cluster`. It is predicted at first, and later built from the cluster's member list.
    pub initial_cluster: RefCell<String>,
    pub member_id: Cell<Option<MemberId>>,
    /// The ID that the member had before its failed join was undone.
    pub former_id: Cell<Option<MemberId>>,
    /// True if a member at this host's peer URL was added by this run or an earlier one. This run may then finish that
    /// join, or remove the member.
    pub owns_registration: Cell<bool>,
    /// The sole member's epoch when it was last seen to lead. It is set only in a join that costs that member quorum.
    pub sole_members_epoch: RefCell<Option<LeadershipEpoch>>,
    pub is_on_trial: Cell<bool>,
    pub has_failed: Cell<bool>,
    pub has_restarted: Cell<bool>,
    pub is_stopped_for_good: Cell<bool>,
    /// Whether the task has succeeded, in an operation that consists of one task.
    pub has_done_its_task: Cell<bool>,
    /// The revision at this operation's snapshot. The member must never come back with a lower one.
    pub snapshot_revision: Cell<Option<i64>>,
    /// The host's time when etcd was last started, which may have been a trial start.
    pub started_at: Cell<Option<i64>>,
    pub has_started: Cell<bool>,
    /// The `initial-cluster-token`, which makes a new cluster's IDs unique.
    pub token: Option<String>,
    /// True once this initial member has answered, which shows that the cluster exists.
    pub is_introduced: Cell<bool>,
    pub client: ClientProgress,
    pub roll: RollProgress,
}

/// The start of etcd that a config is rendered for: either the real start or a trial start.
pub struct Start<'c> {
    pub config: &'c MemberConfig,
    pub initial_cluster: String,
    pub state: &'static str,
    pub token: Option<String>,
    /// The domain for DNS discovery. If it is set, it replaces `initial_cluster`.
    pub discovery_srv: Option<&'c Address>,
}

impl OperationState {
    /// Returns the starting state of each operation, with the member list that is predicted for when it runs.
    pub fn foreseen<'j>(operations: &'j [Operation], cluster: &Cluster, token: &str) -> Vec<(&'j Operation, Self)> {
        let record = |at: usize, operation: &Operation| {
            let config = operation.config();
            let is_new = operation.join().is_some_and(|join| !join.is_registered)
                || matches!(operation, Operation::Restore(_) | Operation::Repoint(_));
            let observed = cluster.member_on(&config.host).map(|observed| observed.member.id).filter(|_| !is_new);
            let (id, peer_urls) = (observed.unwrap_or(MemberId(at as u64)), vec![config.peer.url.to_string()]);
            (observed, Member { id, name: config.name.clone(), peer_urls, ..Member::default() })
        };
        let starts_new_cluster = |operation: &Operation| matches!(operation, Operation::Create(initial_member) if !initial_member.join.is_registered);
        let initial_members = operations
            .iter()
            .enumerate()
            .filter(|(_, operation)| starts_new_cluster(operation))
            .map(|(at, operation)| record(at, operation).1);
        let mut members: Vec<Member> =
            cluster.members.iter().map(|observed| observed.member.clone()).chain(initial_members).collect();
        let foresee = |(at, operation): (usize, &'j Operation)| {
            let (observed, own) = record(at, operation);
            let id = own.id;
            match operation {
                Operation::Remove(removal) => members.retain(|member| member.id != removal.member_id),
                Operation::Prepare(_) | Operation::Restore(_) => members = vec![own],
                Operation::Convert(_) | Operation::Join(_) => {
                    members.retain(|member| member.id != id);
                    members.push(own);
                }
                _ => {}
            }
            let progress = Self {
                initial_cluster: initial_cluster(&members, id, &operation.config().name).into(),
                member_id: observed.into(),
                owns_registration: operation.join().is_some_and(|join| join.is_registered).into(),
                token: starts_new_cluster(operation).then(|| token.to_owned()),
                ..Self::default()
            };
            (operation, progress)
        };
        operations.iter().enumerate().map(foresee).collect()
    }

    pub fn register(&self, task: &Task, value: Value) {
        self.registered.borrow_mut().extend(task.register.clone().map(|name| (name, value)));
    }

    pub fn register_skipped(&self, task: &Task) {
        self.register(task, minijinja::context! { skipped => true, changed => false, failed => false });
    }

    /// Returns the values for the member's next start. The state is `new` only for an initial member that has not yet
    /// answered, so that a member which loses its data can't create an empty cluster.
    pub fn start<'j>(&self, operation: &'j Operation) -> Start<'j> {
        let initial_member = match operation {
            Operation::Create(initial_member) if !self.is_introduced.get() => Some(initial_member),
            _ => None,
        };
        let discovery_srv = initial_member.and_then(|initial_member| initial_member.discovery_srv.as_ref());
        Start {
            config: operation.config(),
            initial_cluster: if discovery_srv.is_some() {
                String::new()
            } else {
                self.initial_cluster.borrow().clone()
            },
            state: if initial_member.is_some() { "new" } else { "existing" },
            token: self.token.clone(),
            discovery_srv,
        }
    }

    pub fn scope(
        &self,
        operation: &Operation,
        start: &Start<'_>,
        id: ClusterId,
        opens_ports: bool,
        variables: &HostScope,
    ) -> Scope {
        let (mut operation_kind, mut member) = (json!(operation), json!(start.config));
        operation_kind["has_restarted"] = self.has_restarted.get().into();
        operation_kind["opens_ports"] = opens_ports.into();
        member["id"] = json!(self.member_id.get());
        let cluster = json!({
            "id": id,
            "initial_cluster": start.initial_cluster,
            "initial_cluster_state": start.state,
            "initial_cluster_token": start.token,
            "discovery_srv": start.discovery_srv,
        });
        let scope =
            self.registered.borrow().iter().fold(variables.to_jinja(), |scope, (name, value)| scope.with(name, value));
        scope.with("member", member).with("cluster", cluster).with("operation", operation_kind)
    }
}

/// Builds the value of `initial-cluster`. It lists every registered member, started or not, under a distinct name and
/// with the peer URLs that the cluster has stored.
pub fn initial_cluster(members: &[Member], own: MemberId, own_name: &str) -> String {
    let mut taken = BTreeSet::from([own_name.to_owned()]);
    let mut entries = Vec::new();
    for member in members {
        let name = match member.label() {
            _ if member.id == own => own_name.to_owned(),
            label if !label.contains([',', '=', '&', ';', '%', '+']) && taken.insert(label.clone()) => label,
            _ => member.id.to_string(),
        };
        entries.extend(member.peer_urls.iter().map(|url| format!("{name}={url}")));
    }
    entries.sort();
    entries.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_initial_cluster_lists_unnamed_and_like_named_members() {
        let member = |id: u64, name: &str| Member {
            id: MemberId(id),
            name: name.into(),
            peer_urls: vec![format!("http://192.0.2.{id}:2380")],
            client_urls: Vec::new(),
            is_learner: false,
        };
        let members = [member(1, "default"), member(2, "default"), member(3, ""), member(4, "")];
        assert_eq!(
            initial_cluster(&members, MemberId(4), "new"),
            "2=http://192.0.2.2:2380,3=http://192.0.2.3:2380,default=http://192.0.2.1:2380,new=http://192.0.2.4:2380"
        );
    }
}
