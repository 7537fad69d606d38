//! A rehearsal with no hosts, for the tests of the public surface.

use std::sync::Arc;

use serde_json::json;

use super::{Body, Step};
use crate::engine::operation_state::Progress;
use crate::engine::{Playbooks, tasks};
use crate::input::jinja::Scope;
use crate::inventory::{HostScope, Inventory};
use crate::model::Cluster;
use crate::plan::{Job, Operation, Plan};

impl Playbooks {
    /// For each job: its playbook's name, the variables that it sees, and the tasks that it comes to if none fails.
    pub fn rehearse_offline(
        &self,
        plan: &Plan,
        cluster: &Cluster,
        inventory: &Arc<Inventory>,
    ) -> Vec<serde_json::Value> {
        let rehearse = |(job, progress): (&Job, Progress)| {
            let variables = HostScope::new(inventory, &job.config().host).unwrap();
            let scope = progress.scope(job, &progress.start(job), cluster.id, plan.opens_ports_in(job), &variables);
            let preparation = matches!(job, Job::Join(_) | Job::Create(_)).then_some(Operation::Prepare);
            let operations = preparation.into_iter().chain([job.operation()]);
            let tasks: Vec<String> = operations.flat_map(|one| self.expand(self.steps(one), &scope)).collect();
            let [member, cluster, operation] = ["member", "cluster", "operation"].map(|name| scope.own(name).unwrap());
            json!({
                "playbook": job.operation(),
                "member": member,
                "cluster": cluster,
                "operation": operation,
                "tasks": tasks,
            })
        };
        Progress::foreseen(&plan.jobs, cluster, "token").into_iter().map(rehearse).collect()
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
