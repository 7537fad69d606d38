//! Decides when a Patroni cluster is paused, so that PostgreSQL is neither restarted nor failed over.

use std::collections::BTreeSet;

use super::client_state::ClientState;
use super::projected_members::ProjectedCluster;
use crate::model::Observation;
use crate::model::clients::{Patroni, PatroniState, Program, ProgramKind};
use crate::plan::{Operation, Plan, Renumbering};
use crate::spec::{ClusterSpec, OperationFilter};

/// The seconds between Patroni's refreshes of the member list, by default. Used if Patroni doesn't report its own.
const USUAL_DISCOVERY_INTERVAL: u64 = 300;

/// Returns the voters that a running Patroni is sure to know: those whose etcd started before Patroni last fetched the
/// member list.
pub fn discovered_members(program: &Program, projected: &ProjectedCluster, now: i64) -> Vec<usize> {
    let Some(patroni) = program.patroni.as_ref().filter(|patroni| patroni.state.reaches_etcd() != Some(false)) else {
        return Vec::new();
    };
    let interval = patroni.state.report().map_or(USUAL_DISCOVERY_INTERVAL, |report| report.discovery_interval);
    let uptime = program.started.and_then(|started| u64::try_from(now.saturating_sub(started)).ok());
    let age_of_list = uptime.map_or(interval, |uptime| uptime.min(interval));
    projected
        .voters()
        .into_iter()
        .filter(|at| projected.all[*at].uptime.is_some_and(|uptime| uptime >= age_of_list))
        .collect()
}

impl ClientState<'_> {
    /// Whether the client discovers and uses every URL that the members advertise. Its configured list then matters
    /// only at startup.
    pub fn follows_members(&self) -> bool {
        self.program.patroni.as_ref().is_some_and(|patroni| !patroni.uses_proxies)
    }

    /// Whether a running Patroni may know too few of `members` to survive the loss of one. It should know two that
    /// serve, if there are two.
    pub fn has_discovered_too_few(&self, members: &[usize], projected: &ProjectedCluster) -> bool {
        let known: Vec<usize> = self.discovered.iter().copied().filter(|at| members.contains(at)).collect();
        self.follows_members()
            && self.program.is_running
            && projected.count_serving(&known) < projected.count_serving(members).min(2)
    }

    /// Returns why Patroni can't be restarted without harm to PostgreSQL, and what to do about that.
    pub fn restart_obstacle(&self) -> Option<String> {
        let patroni = self.program.patroni.as_ref()?;
        let serves_elsewhere = |patroni: &Patroni| {
            self.is_elsewhere && patroni.state.report().is_some_and(|report| report.reaches_etcd && !report.is_paused)
        };
        let why = match &patroni.state {
            PatroniState::Unknown(why) => {
                format!(
                    "{why}; run `patronictl pause` and stop Patroni, then start Patroni and resume it after the run"
                )
            }
            _ if serves_elsewhere(patroni) => "Patroni uses another etcd cluster; run `patronictl pause` there".into(),
            _ => {
                let why = patroni.restart_obstacle.as_ref();
                let why = why.filter(|_| self.spec.reload_command(ProgramKind::Patroni).is_none())?;
                format!("{why}; take that line out, and run `systemctl daemon-reload`")
            }
        };
        Some(format!(
            "Patroni must restart, and scaleup can't keep PostgreSQL running through the restart, because {why}"
        ))
    }
}

impl Operation {
    /// Whether this operation may cut Patroni off from etcd, or stop it, for long enough that it loses its leader lock.
    pub fn needs_patroni_paused(&self) -> bool {
        match self {
            Self::Repoint(update) => update.program == ProgramKind::Patroni && (update.restarts || update.reloads),
            Self::Convert(conversion) => conversion.needs_restart,
            Self::Join(join) => join.costs_quorum,
            Self::Remove(removal) => removal.is_leader && removal.unhealthy_reason.is_none(),
            Self::Roll(roll) | Self::Renumber(Renumbering { roll, .. }) => roll.restarts,
            Self::Users(changes) => changes.users.iter().any(|user| !user.is_new),
            Self::Trust(_) | Self::Defrag(_) | Self::Auth(_) => true,
            _ => false,
        }
    }
}

/// Returns the running Patronis that this run may change, each with its host.
pub fn managed_patronis<'o>(
    spec: &ClusterSpec,
    observation: &'o Observation,
) -> Vec<(&'o String, &'o Program, &'o Patroni)> {
    let is_excluded = |host: &str| {
        spec.run_options.left_out.contains(&OperationFilter::Clients)
            || spec.run_options.clients_outside_limit.contains(host)
    };
    let mut patronis = Vec::new();
    for (host, facts) in observation.clients.iter().filter(|(host, _)| !is_excluded(host)) {
        let programs = facts.known().into_iter().flat_map(|facts| &facts.programs).filter(|program| program.is_running);
        patronis.extend(programs.filter_map(|program| Some((host, program, program.patroni.as_ref()?))));
    }
    patronis
}

pub fn add_patroni_pauses(spec: &ClusterSpec, observation: &Observation, plan: Plan) -> Plan {
    let patronis = managed_patronis(spec, observation).into_iter();
    let prefixes: BTreeSet<String> = patronis.map(|(.., patroni)| patroni.prefix.clone()).collect();
    let is_needed = plan.all_operations().any(Operation::needs_patroni_paused);
    Plan { paused_patronis: if is_needed { prefixes.into_iter().collect() } else { Vec::new() }, ..plan }
}
