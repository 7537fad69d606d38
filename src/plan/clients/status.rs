//! Reports the state of each managed client, for `status`.

use super::Context;
use super::client_state::ClientState;
use super::projected_members::{ProjectedCluster, ProjectedMember};
use crate::model::clients::ProgramKind;
use crate::model::{Observation, Observed};
use crate::plan::Plan;
use crate::plan::status_warnings::{EXPIRY_NOTICE_SECONDS, RUN_SCALEUP};
use crate::problem::Problem;
use crate::spec::ClusterSpec;
use crate::wording::date;

/// The state of one client program. The field names are public, and an unknown value is null in the JSON.
#[derive()]
pub struct ClientStatus {
    pub host: String,
    pub program: ProgramKind,
    pub file: String,
    pub running: bool,
    pub reaches_etcd: Option<bool>,
    pub endpoints: Vec<String>,
    /// Whether its list is the one that a run would give it.
    pub list_is_current: Option<bool>,
    /// The Unix time at which its certificate expires, or an intermediate in its chain if that is earlier.
    pub certificate_expires: Option<i64>,
}

impl ClientStatus {
    pub fn is_locked_out(&self, now: i64) -> bool {
        self.running && (self.reaches_etcd == Some(false) || self.certificate_expires.is_some_and(|at| at < now))
    }

    fn warnings(&self, now: i64) -> Vec<Problem> {
        let (program, mut warnings) = (self.program, Vec::new());
        if let Some(at) = self.certificate_expires.filter(|at| *at < now + EXPIRY_NOTICE_SECONDS) {
            let fate = if at < now { "EXPIRED on" } else { "is valid only until" };
            let cause = format!("the etcd certificate of {program} {fate} {}", date(at));
            warnings.push(Problem::new(cause).remedy("Run `scaleup rotate-certs`."));
        }
        if self.reaches_etcd == Some(false) {
            let remedy = "Run `scaleup` without `status` to update this client's settings. If that doesn't help, see \
                          the client's own log.";
            warnings.push(Problem::new(format!("{program} does NOT REACH etcd")).remedy(remedy));
        }
        if self.list_is_current == Some(false) {
            warnings.push(Problem::new(format!("the endpoints in {} are out of date", self.file)).remedy(RUN_SCALEUP));
        }
        warnings
    }
}

/// Returns the status of each client program, and the warnings about them.
pub fn client_statuses(spec: &ClusterSpec, observation: &Observation, now: i64) -> (Vec<ClientStatus>, Vec<Problem>) {
    let (plan, mut statuses, mut warnings) = (Plan::default(), Vec::new(), Vec::new());
    let context = Context::new(spec, observation, &plan);
    let projected = ProjectedCluster::new(&context, &plan.cluster_in(observation), &[]);
    let members: Vec<&ProjectedMember> = projected.all.iter().filter(|member| member.votes).collect();
    for (host, client) in &spec.clients {
        let facts = match observation.clients.get(host) {
            Some(Observed::Known(facts)) => facts,
            Some(Observed::Unknown(problem)) if !observation.hosts.contains_key(host) => {
                warnings.push(problem.clone().context("this client can't be inspected").at(host));
                continue;
            }
            _ => continue,
        };
        for program in &facts.programs {
            let state = ClientState::new(host, client, facts, program, &projected);
            let foreign = state.sign_of_another_cluster(&projected, &members, false).map(|sign| format!("it {sign}"));
            let doubt = program.obstacle.clone().or(foreign.clone());
            let status = ClientStatus {
                host: host.clone(),
                program: program.kind,
                file: program.file.clone(),
                running: program.is_running,
                reaches_etcd: program.reaches_etcd.filter(|reaches| !reaches || foreign.is_none()),
                endpoints: state.texts(),
                list_is_current: doubt.is_none().then(|| state.is_current(&projected)),
                certificate_expires: state.credentials.expiry().filter(|_| !program.borrows_tls_files),
            };
            let mut own = status.warnings(now);
            own.extend(doubt.map(|why| {
                Problem::new(format!("{} is not kept up to date: {why}", program.file)).remedy(RUN_SCALEUP)
            }));
            if let Some(user) = state.user_with_another_password(&context) {
                own.push(
                    Problem::new(format!("its password for {user} is not the one in etcd_users")).remedy(RUN_SCALEUP),
                );
            }
            if state.is_left_paused() {
                own.push(
                    Problem::new("Patroni was paused by a run that is still in progress, or was interrupted")
                        .remedy(RUN_SCALEUP),
                );
            }
            warnings.extend(own.into_iter().map(|problem| problem.at(host)));
            statuses.push(status);
        }
    }
    (statuses, warnings)
}
