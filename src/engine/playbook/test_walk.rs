//! Walks the playbooks with no hosts, for the tests of the public surface.

use std::sync::Arc;

use serde_json::json;

use super::{Body, Step};
use crate::engine::operation_state::OperationState;
use crate::engine::{Playbooks, tasks};
use crate::input::jinja::Scope;
use crate::inventory::{HostScope, Inventory};
use crate::model::Cluster;
use crate::plan::{Operation, OperationKind, Plan};

impl Playbooks {
    /// Returns, for each operation, its playbook's name, the variables that it sees, and the tasks that it runs if none
    /// fails.
    pub fn rehearse_offline(
        &self,
        plan: &Plan,
        cluster: &Cluster,
        inventory: &Arc<Inventory>,
    ) -> Vec<serde_json::Value> {
        let rehearse = |(operation, progress): (&Operation, OperationState)| {
            let variables = HostScope::new(inventory, &operation.config().host).unwrap();
            let scope = progress.scope(
                operation,
                &progress.start(operation),
                cluster.id,
                plan.opens_ports_in(operation),
                &variables,
            );
            let preparation =
                matches!(operation, Operation::Join(_) | Operation::Create(_)).then_some(OperationKind::Prepare);
            let operations = preparation.into_iter().chain([operation.kind()]);
            let tasks: Vec<String> = operations.flat_map(|one| self.expand(self.steps(one), &scope)).collect();
            let [member, cluster, operation_kind] =
                ["member", "cluster", "operation"].map(|name| scope.own(name).unwrap());
            json!({
                "playbook": operation.kind(),
                "member": member,
                "cluster": cluster,
                "operation": operation_kind,
                "tasks": tasks,
            })
        };
        OperationState::foreseen(&plan.operations, cluster, "token").into_iter().map(rehearse).collect()
    }

    fn expand(&self, steps: &[Step], scope: &Scope) -> Vec<String> {
        let mut names = Vec::new();
        for step in steps.iter().filter(|step| step.applies(scope).unwrap()) {
            match &step.body {
                Body::Task(task) => {
                    for expression in task.action.expressions() {
                        tasks::expand(expression, scope).unwrap();
                    }
                    if let Some(source) = task.action.template_source() {
                        self.templates.render(source, scope).unwrap();
                    }
                    names.push(task.name.clone());
                }
                Body::Block { tasks, rescue, always } => {
                    self.expand(rescue, scope);
                    names.extend([tasks, always].into_iter().flat_map(|steps| self.expand(steps, scope)));
                }
            }
        }
        names
    }
}
