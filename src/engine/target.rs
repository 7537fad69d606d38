//! A host that a run works on.

use std::rc::Rc;

use super::Inputs;
use super::operation_state::Progress;
pub use super::operation_state::{Start, initial_cluster};
use crate::etcd::ClusterId;
use crate::host::Host;
use crate::input::jinja::Scope;
use crate::inventory::HostScope;
use crate::model::HostFacts;
use crate::plan::{Conversion, Job, Join, MemberConfig};
use crate::problem::{Problem, Result};

pub struct Target<'a> {
    pub job: &'a Job,
    pub config: &'a MemberConfig,
    pub host: Rc<Host>,
    pub facts: &'a HostFacts,
    variables: HostScope,
    cluster: ClusterId,
    opens_ports: bool,
    pub progress: Progress,
}

impl<'a> Target<'a> {
    pub fn all(inputs: &Inputs<'a>, token: &str) -> Result<Vec<Self>> {
        let mut targets = Vec::new();
        for (job, progress) in Progress::foreseen(&inputs.plan.jobs, inputs.cluster, token) {
            let config = job.config();
            let name = &config.host;
            let sighting = inputs.sighting;
            let found = match job {
                Job::Repoint(_) | Job::Kubeadm(_) => sighting.client(name),
                _ => sighting.hosts.get(name).zip(sighting.observation.host(name)),
            };
            let found = found.zip(HostScope::new(inputs.inventory, name));
            let ((host, facts), variables) =
                found.ok_or_else(|| Problem::new("this host was not observed").at(name))?;
            targets.push(Self {
                job,
                config,
                host: host.clone(),
                facts,
                variables,
                cluster: inputs.cluster.id,
                opens_ports: inputs.plan.opens_ports_in(job),
                progress,
            });
        }
        Ok(targets)
    }

    pub fn host_name(&self) -> &'a str {
        &self.config.host
    }

    pub fn join(&self) -> Option<&'a Join> {
        self.job.join()
    }

    pub fn conversion(&self) -> Option<&'a Conversion> {
        if let Job::Convert(conversion) = self.job { Some(conversion) } else { None }
    }

    /// The one that runs its etcd now, or is about to.
    pub fn unit(&self) -> &'a str {
        let undone = self.job.roll().filter(|_| self.progress.has_old_files_back.get());
        undone.map_or(&self.config.unit, |roll| &roll.before.unit)
    }

    pub fn has_snapshot(&self) -> bool {
        self.progress.snapshot_revision.get().is_some()
    }

    pub fn start(&self) -> Start<'a> {
        self.progress.start(self.job)
    }

    pub fn scope(&self) -> Scope {
        self.scope_for(&self.start())
    }

    pub fn scope_for(&self, start: &Start<'_>) -> Scope {
        self.progress.scope(self.job, start, self.cluster, self.opens_ports, &self.variables)
    }
}
