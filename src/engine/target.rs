//! One operation of a run, together with the host that it works on.

use crate::model::Unit;
use std::rc::Rc;

use super::operation_state::OperationState;
use super::operation_state::Start;
use crate::etcd::ClusterId;
use crate::etcd::MemberId;
use crate::host::Host;
use crate::input::jinja::Scope;
use crate::inventory::HostScope;
use crate::inventory::Inventory;
use crate::model::Cluster;
use crate::model::HostFacts;
use crate::observe::ConnectedCluster;
use crate::plan::Plan;
use crate::plan::{Conversion, Join, MemberConfig, Operation};
use crate::problem::{Problem, Result};
use std::sync::Arc;

pub struct Target<'a> {
    pub operation: &'a Operation,
    pub config: &'a MemberConfig,
    pub host: Rc<Host>,
    pub facts: &'a HostFacts,
    variables: HostScope,
    cluster: ClusterId,
    opens_ports: bool,
    pub progress: OperationState,
}

impl<'a> Target<'a> {
    pub fn all(
        plan: &'a Plan,
        cluster: &Cluster,
        connected: &'a ConnectedCluster,
        inventory: &Arc<Inventory>,
        token: &str,
    ) -> Result<Vec<Self>> {
        let mut targets = Vec::new();
        for (operation, progress) in OperationState::predicted(&plan.operations, cluster, token) {
            let config = operation.config();
            let name = &config.host;
            let found = match operation {
                Operation::Repoint(_) | Operation::Kubeadm(_) => connected.client(name),
                _ => connected.hosts.get(name).zip(connected.observation.host(name)),
            };
            let found = found.zip(HostScope::new(inventory, name));
            let ((host, facts), variables) =
                found.ok_or_else(|| Problem::new("this host was not observed").at(name))?;
            targets.push(Self {
                operation,
                config,
                host: host.clone(),
                facts,
                variables,
                cluster: cluster.id,
                opens_ports: plan.opens_ports_in(operation),
                progress,
            });
        }
        Ok(targets)
    }

    pub fn host_name(&self) -> &'a str {
        &self.config.host
    }

    pub fn join(&self) -> Option<&'a Join> {
        self.operation.join()
    }

    pub fn conversion(&self) -> Option<&'a Conversion> {
        if let Operation::Convert(conversion) = self.operation { Some(conversion) } else { None }
    }

    /// Returns the unit that runs the host's etcd now, or is about to. After a rollback, that is the old unit.
    pub fn unit(&self) -> &'a str {
        let undone = self.operation.roll().filter(|_| self.progress.files.are_rolled_back.get());
        undone.map_or(&self.config.unit, |roll| &roll.before.unit)
    }

    /// Reads the planned unit from the host. Returns `None` if the host doesn't have it.
    pub async fn installed_unit(&self) -> Result<Option<Unit>> {
        Ok(self.host.basic_facts().await?.units.into_iter().find(|unit| unit.name == self.config.unit))
    }

    pub fn member_id(&self) -> Result<MemberId> {
        let not_added = || Problem::new("this host is not a member yet").remedy("Put member_add before this task.");
        self.progress.member.id.get().ok_or_else(not_added)
    }

    pub fn has_snapshot(&self) -> bool {
        self.progress.member.snapshot_revision.get().is_some()
    }

    pub fn start(&self) -> Start<'a> {
        self.progress.start(self.operation)
    }

    pub fn scope(&self) -> Scope {
        self.scope_for(&self.start())
    }

    pub fn scope_for(&self, start: &Start<'_>) -> Scope {
        self.progress.scope(self.operation, start, self.cluster, self.opens_ports, &self.variables)
    }
}
