//! The ports that are to be opened, on the hosts that are set up and whose firewall scaleup manages.

use std::fmt;

use serde::Serialize;

use crate::etcd::Role;
use crate::model::Firewall;
use crate::plan::{Job, Plan, Planner};

#[derive(Clone, Debug, Serialize)]
pub struct Opening {
    #[serde(skip)]
    pub host: String,
    pub kind: Firewall,
    pub ports: [u16; 2],
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [client, peer] = self.ports;
        write!(f, "opens TCP {client} and {peer} in {}", self.kind)
    }
}

fn sets_up(job: &Job) -> bool {
    job.join().is_some_and(|join| !join.has_own_data) || matches!(job, Job::Convert(_))
}

impl Plan {
    pub fn opening_for(&self, job: &Job) -> Option<&Opening> {
        self.openings.iter().find(|opening| sets_up(job) && opening.host == job.config().host)
    }

    /// The first newcomer's preparation checks the ports of a member that is converted later, so it opens those too.
    pub fn conversion_opened_in(&self, job: &Job) -> Option<&Job> {
        let first = self.jobs.iter().find(|job| job.join().is_some())?;
        let conversion = self.jobs.iter().find(|job| matches!(job, Job::Convert(_)))?;
        std::ptr::eq(first, job).then_some(conversion)
    }

    pub fn opens_ports_in(&self, job: &Job) -> bool {
        [job].into_iter().chain(self.conversion_opened_in(job)).any(|job| self.opening_for(job).is_some())
    }
}

impl Planner<'_> {
    pub fn openings(&self, plan: &Plan) -> Vec<Opening> {
        let opening = |job: &Job| {
            let config = job.config();
            let kind = self.observation.host(&config.host)?.firewall?;
            let ports = Role::BOTH.map(|role| config.endpoint(role).local_url.port);
            Some(Opening { host: config.host.clone(), kind, ports })
        };
        plan.all_jobs().filter(|job| sets_up(job)).filter_map(opening).collect()
    }
}
