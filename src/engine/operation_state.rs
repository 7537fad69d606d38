//! What one operation has done on its host so far, and the variables that its playbook and templates see.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use minijinja::Value;
use serde_json::json;

use crate::address::Address;
use crate::engine::playbook::step::Task;
use crate::engine::progress::CertificateProgress;
use crate::engine::progress::ClientProgress;
use crate::engine::progress::FileProgress;
use crate::engine::progress::MemberProgress;
use crate::engine::progress::RollProgress;
use crate::engine::progress::ServiceProgress;
use crate::etcd::{ClusterId, Member, MemberId};
use crate::input::jinja::Scope;
use crate::inventory::HostScope;
use crate::model::Cluster;
use crate::plan::{MemberConfig, Operation};

#[derive(Default)]
pub struct OperationState {
    registered: RefCell<BTreeMap<String, Value>>,
    pub files: FileProgress,
    pub certificates: CertificateProgress,
    pub member: MemberProgress,
    pub service: ServiceProgress,
    pub roll: RollProgress,
    pub client: RefCell<ClientProgress>,
    /// True once the task that the operation exists for has succeeded.
    pub is_done: Cell<bool>,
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
    pub fn predicted<'j>(operations: &'j [Operation], cluster: &Cluster, token: &str) -> Vec<(&'j Operation, Self)> {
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
        let predict = |(at, operation): (usize, &'j Operation)| {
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
                member: MemberProgress {
                    initial_cluster: initial_cluster(&members, id, &operation.config().name).into(),
                    id: observed.into(),
                    owns_registration: operation.join().is_some_and(|join| join.is_registered).into(),
                    token: starts_new_cluster(operation).then(|| token.to_owned()),
                    ..MemberProgress::default()
                },
                ..Self::default()
            };
            (operation, progress)
        };
        operations.iter().enumerate().map(predict).collect()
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
            Operation::Create(initial_member) if !self.member.has_answered.get() => Some(initial_member),
            _ => None,
        };
        let discovery_srv = initial_member.and_then(|initial_member| initial_member.discovery_srv.as_ref());
        Start {
            config: operation.config(),
            initial_cluster: if discovery_srv.is_some() {
                String::new()
            } else {
                self.member.initial_cluster.borrow().clone()
            },
            state: if initial_member.is_some() { "new" } else { "existing" },
            token: self.member.token.clone(),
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
        operation_kind["has_restarted"] = self.service.has_restarted.get().into();
        operation_kind["opens_ports"] = opens_ports.into();
        member["id"] = json!(self.member.id.get());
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
