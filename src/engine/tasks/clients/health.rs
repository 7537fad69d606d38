//! Checks a client's health: after its own update, and once more at the end of a run.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

use crate::engine::Run;
use crate::engine::tasks::clients::patroni::await_lease_renewal;
use crate::gate::PollError;
use crate::gate::poll;
use crate::host::{Host, last_lines};
use crate::model::Observation;
use crate::model::clients::{Program, ProgramKind};
use crate::problem::{Problem, Result, all_or_problems};
use crate::spec::{ClientSpec, OperationFilter};

/// The pause between health checks. Each check may run a script on a host that is busy starting a program.
pub const HEALTH_INTERVAL: Duration = Duration::from_millis(400);

/// A repair must not wait for a command that hangs because etcd is down.
const FIRST_CHECK_DEADLINE: Duration = Duration::from_secs(5);

/// The clients that a run must leave working. Each is identified by its host and its config file.
#[derive(Default)]
pub struct WorkingClients(BTreeSet<(String, String)>);

impl WorkingClients {
    /// Records the clients that work now. A client with an `etcd_client_health_command` counts as working if that
    /// command succeeds.
    pub async fn note(&mut self, run: &Run<'_>) {
        let ask = async |(name, program): (&String, &Program)| {
            let is_working = match health_command(run, name, program) {
                Some((host, spec)) => {
                    let words = spec.health_command(program.kind).unwrap_or_default();
                    host.command(words, "/", &[], FIRST_CHECK_DEADLINE).await.is_ok_and(|output| output.status == 0)
                }
                None => program.reaches_etcd == Some(true) && !is_unhealthy(run, name, program),
            };
            is_working.then(|| (name.clone(), program.file.clone()))
        };
        let programs = running_programs(&run.inputs.connected.observation);
        self.0.extend(join_all(programs.map(ask)).await.into_iter().flatten());
    }
}

fn running_programs(observation: &Observation) -> impl Iterator<Item = (&String, &Program)> {
    let hosts = observation.clients.iter().filter_map(|(name, facts)| Some((name, facts.known()?)));
    hosts.flat_map(|(name, facts)| facts.programs.iter().filter(|one| one.is_running).map(move |one| (name, one)))
}

/// Succeeds if the program is healthy. Patroni must also have heard from etcd after `since`, by its host's clock.
pub async fn check_client(host: &Host, spec: &ClientSpec, program: &mut Program, since: i64) -> Result<()> {
    if let Some(words) = spec.health_command(program.kind) {
        return run_command(host, words, spec, "etcd_client_health_command").await;
    }
    host.ask_how_client_is(program, since).await?;
    let report = program.patroni.as_ref().and_then(|patroni| patroni.state.report());
    if report.is_none_or(|report| report.has_read_since(since)) {
        Ok(())
    } else {
        Err(Problem::new("Patroni has not reached etcd recently"))
    }
}

pub async fn run_command(host: &Host, words: &[String], spec: &ClientSpec, variable: &str) -> Result<()> {
    let output = host.command(words, "/", &[], spec.health_timeout()).await?;
    if output.status == 0 {
        return Ok(());
    }
    Err(Problem::new(format!("{variable} exited with status {}", output.status)).evidence(last_lines(&output.stderr)))
}

fn is_unhealthy(run: &Run<'_>, name: &str, program: &Program) -> bool {
    let facts = run.inputs.connected.observation.clients.get(name).and_then(|facts| facts.known());
    program.kind != ProgramKind::Patroni && facts.is_none_or(|facts| facts.unhealthy.contains(&program.kind))
}

/// Returns `None` unless the operator's own command checks that program, and the run may run it.
fn health_command<'a>(run: &Run<'a>, name: &str, program: &Program) -> Option<(&'a Host, &'a ClientSpec)> {
    let (spec, run_options) = (run.inputs.spec.clients.get(name)?, &run.inputs.spec.run_options);
    let is_excluded =
        run_options.left_out.contains(&OperationFilter::Clients) || run_options.clients_outside_limit.contains(name);
    spec.health_command(program.kind).filter(|_| !is_excluded)?;
    Some((run.inputs.connected.client(name)?.0, spec))
}

/// Waits until each client in `working` is seen to work again.
pub async fn check_clients(run: &Run<'_>, working: &WorkingClients) -> Result<(), Vec<Problem>> {
    let check = async |(name, file): &(String, String)| {
        let mut programs = running_programs(&run.inputs.connected.observation);
        let found = programs.find(|(own, program)| *own == name && program.file == *file);
        let Some(((_, program), (host, _))) = found.zip(run.inputs.connected.client(name)) else {
            return Err(Problem::new(format!(
                "the client with {file} worked before this run, but is not seen running now"
            ))
            .at(name));
        };
        let (mut program, built_in) = (program.clone(), ClientSpec::default());
        let spec = health_command(run, name, &program).map_or(&built_in, |(_, spec)| spec);
        let time_limit = run.inputs.spec.clients.get(name).unwrap_or(spec).health_timeout();
        let since = if program.patroni.is_some() { host.time().await? } else { 0 };
        let waiting = poll(time_limit, async || {
            let Err(problem) = check_client(host, spec, &mut program, since).await else { return Ok(()) };
            tokio::time::sleep(HEALTH_INTERVAL).await;
            Err(PollError::NotYet(problem))
        });
        let renewal = async {
            let Some(patroni) = &found.and_then(|(_, program)| program.patroni.as_ref()) else { return Ok(()) };
            await_lease_renewal(run, name, patroni).await
        };
        let problem = tokio::try_join!(waiting, renewal).err().map(|problem| problem.at(name));
        problem.map_or(Ok(()), |problem| {
            Err(problem.context(format!("{} worked before this run, and doesn't now", program.kind)))
        })
    };
    let with_remedy = |result: Result<()>| {
        result.map_err(|problem| problem.remedy("Check the client's log, and run `scaleup status`."))
    };
    all_or_problems(join_all(working.0.iter().map(check)).await.into_iter().map(with_remedy)).map(drop)
}
