//! What a run has done on one host so far, and the names that playbooks and templates know it by.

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
    /// The server's and the peer's, once chosen or issued.
    pub identities: [OnceCell<Option<Identity>>; 2],
    /// Those that are being issued beforehand, in case the host has none that will do.
    pub issuing: [Cell<Option<JoinHandle<Option<Identity>>>>; 2],
    /// Foreseen at first, then as the cluster lists it.
    pub initial_cluster: RefCell<String>,
    pub member_id: Cell<Option<MemberId>>,
    /// Its ID before a failed join was undone.
    pub former_id: Cell<Option<MemberId>>,
    /// A member at its peer URL is this run's to finish or to remove.
    pub owns_registration: Cell<bool>,
    /// When the sole member was last seen to lead, in a join that costs it quorum.
    pub sole_members_epoch: RefCell<Option<LeadershipEpoch>>,
    pub is_on_trial: Cell<bool>,
    pub has_failed: Cell<bool>,
    pub has_restarted: Cell<bool>,
    pub is_stopped_for_good: Cell<bool>,
    /// For an operation that consists of one task.
    pub has_done_its_task: Cell<bool>,
    /// Set by a snapshot. The store must never be seen below it.
    pub snapshot_revision: Cell<Option<i64>>,
    /// The host's time when etcd was last started for real, or on trial.
    pub started_at: Cell<Option<i64>>,
    pub has_started: Cell<bool>,
    /// What makes a new cluster's IDs its own.
    pub token: Option<String>,
    /// A founder has answered, so the cluster exists.
    pub is_introduced: Cell<bool>,
    pub client: ClientProgress,
    pub roll: RollProgress,
}

/// What a config is rendered for: the real thing, or a trial.
pub struct Start<'c> {
    pub config: &'c MemberConfig,
    pub initial_cluster: String,
    pub state: &'static str,
    pub token: Option<String>,
    /// Takes the place of `initial_cluster`.
    pub discovery_srv: Option<&'c Address>,
}

impl OperationState {
    /// For each job, as things will stand when its turn comes.
    pub fn foreseen<'j>(operations: &'j [Operation], cluster: &Cluster, token: &str) -> Vec<(&'j Operation, Self)> {
        let record = |at: usize, operation: &Operation| {
            let config = operation.config();
            let is_new = operation.join().is_some_and(|join| !join.is_registered)
                || matches!(operation, Operation::Restore(_) | Operation::Repoint(_));
            let observed = cluster.member_on(&config.host).map(|observed| observed.member.id).filter(|_| !is_new);
            let (id, peer_urls) = (observed.unwrap_or(MemberId(at as u64)), vec![config.peer.url.to_string()]);
            (observed, Member { id, name: config.name.clone(), peer_urls, ..Member::default() })
        };
        let is_founding = |operation: &Operation| matches!(operation, Operation::Create(initial_member) if !initial_member.join.is_registered);
        let initial_members = operations
            .iter()
            .enumerate()
            .filter(|(_, operation)| is_founding(operation))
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
                token: is_founding(operation).then(|| token.to_owned()),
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

    /// `new` only for a founder that is yet to start, so that no member whose data is lost can found an empty cluster.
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

/// Every registered member, started or not, under distinct names and with its URLs as stored.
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
