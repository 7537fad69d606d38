//! Walks the playbooks with no hosts, for the tests of the public surface.

use std::sync::Arc;

use serde_json::json;

use crate::engine::Playbooks;
use crate::engine::operation_state::OperationState;
use crate::engine::playbook::step::Position;
use crate::engine::playbook::step::Step;
use crate::engine::playbook::step::Task;
use crate::engine::playbook::step::Walker;
use crate::engine::tasks::arguments::expand;
use crate::input::jinja::Scope;
use crate::inventory::{HostScope, Inventory};
use crate::model::Cluster;
use crate::plan::{Operation, OperationKind, Plan};
use crate::problem::Result;

impl Playbooks {
    /// Returns, for each operation, its playbook's name, the variables that it sees, and the tasks that it runs if none
    /// fails.
    pub fn check_offline(&self, plan: &Plan, cluster: &Cluster, inventory: &Arc<Inventory>) -> Vec<serde_json::Value> {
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
            let mut walk = Walk { playbooks: self, scope: &scope, names: Vec::new() };
            operations.for_each(|one| walk.walk(self.steps(one)).unwrap());
            let tasks = walk.names;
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
        OperationState::predicted(&plan.operations, cluster, "token").into_iter().map(rehearse).collect()
    }
}

struct Walk<'w> {
    playbooks: &'w Playbooks,
    scope: &'w Scope,
    names: Vec<String>,
}

impl<'w> Walker<'w> for Walk<'w> {
    fn applies(&mut self, step: &'w Step) -> Result<bool> {
        step.applies(self.scope)
    }

    fn visit(&mut self, _: &'w Step, task: &'w Task, position: Position) -> Result<()> {
        if !position.applies {
            return Ok(());
        }
        for expression in task.action.expressions() {
            expand(expression, self.scope)?;
        }
        if let Some(source) = task.action.template_source() {
            self.playbooks.templates.render(source, self.scope)?;
        }
        if !position.is_in_rescue {
            self.names.push(task.name.clone());
        }
        Ok(())
    }
}
