//! Pauses Patroni's clusters, and resumes them. A paused Patroni does not stop PostgreSQL when it exits, and does not
//! demote it while etcd is unavailable.
//!
//! scaleup writes the pause to etcd, where `patronictl pause` also has it stored. So it needs no credentials for
//! Patroni's REST API.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::engine::Event;
use crate::engine::Run;
use crate::etcd::Client;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::poll;
use crate::model::clients::{PAUSE_MARK, PAUSE_VALUE, Patroni, PatroniReport, Program, is_paused_by_scaleup};
use crate::plan::managed_patronis;
use crate::problem::{Problem, Result, all_or_problems};

const ASKING_INTERVAL: Duration = Duration::from_millis(250);

/// The Patronis of one cluster, each with its host.
type Nodes<'o> = Vec<(&'o String, &'o Program, &'o Patroni)>;

fn patroni_clusters<'a>(run: &Run<'a>) -> Vec<(&'a Patroni, Nodes<'a>)> {
    let mut all = managed_patronis(run.inputs.spec, &run.inputs.connected.observation);
    all.sort_by_key(|(.., patroni)| &patroni.config_key);
    let clusters = all.chunk_by(|(.., one), (.., other)| one.config_key == other.config_key);
    clusters.filter_map(|nodes| Some((nodes.first()?.2, nodes.to_vec()))).collect()
}

/// Pauses the Patroni clusters. A failure is only a warning, since a repair must not wait for the pause. The task
/// that restarts Patroni checks for itself that a working Patroni is paused.
pub async fn pause_patronis(run: &Run<'_>) {
    let clusters = patroni_clusters(run);
    let due = clusters.iter().filter(|(first, _)| run.pauses.tried.borrow_mut().insert(first.config_key.clone()));
    let pause = async |(first, nodes): &(&Patroni, Nodes<'_>)| {
        let problem = pause(run, first, nodes).await.err()?;
        Some(problem.context(format!("Patroni's cluster {} can't be paused", first.prefix)))
    };
    for problem in join_all(due.map(pause)).await.into_iter().flatten() {
        run.inputs.listener.on_event(&Event::Warning(&problem));
    }
}

async fn pause(run: &Run<'_>, first: &Patroni, nodes: &Nodes<'_>) -> Result<()> {
    let editing = edit_patronis_settings(run, first, |settings| {
        // If the operator has already paused the cluster, that pause is not marked as scaleup's.
        if !is_on(&settings["pause"]) {
            (settings["pause"], settings[PAUSE_MARK]) = (PAUSE_VALUE.into(), json!({ "version": 1 }));
        }
        if is_paused_by_scaleup(settings) {
            run.pauses.held.borrow_mut().insert(first.config_key.clone());
        }
    });
    if !editing.await? {
        return Ok(());
    }
    let mut reading = nodes.clone();
    reading.retain(|(.., patroni)| patroni.state.reaches_etcd() == Some(true));
    let pausing = await_patronis(run, &reading, "has not paused", |report, _| report.is_paused);
    tokio::try_join!(pausing, await_cycle_of_the_unasked(run, nodes)).map(drop)
}

/// Waits for each Patroni whose REST API can't be asked to renew its lease. Nothing else shows that it has read
/// etcd.
async fn await_cycle_of_the_unasked(run: &Run<'_>, nodes: &Nodes<'_>) -> Result<()> {
    let unasked = nodes.iter().filter(|(.., patroni)| patroni.stored.has_lease);
    try_join_all(unasked.map(|(name, _, patroni)| await_lease_renewal(run, name, patroni))).await.map(drop)
}

/// Resumes the clusters that this run paused, and those that an earlier run left paused. A cluster stays paused
/// while it can't reach etcd.
pub async fn resume_patronis(run: &Run<'_>) -> Result<(), Vec<Problem>> {
    let (held, clusters) = (run.pauses.held.take(), patroni_clusters(run));
    let tried = run.pauses.tried.take();
    let was_left = |nodes: &Nodes<'_>| nodes.iter().any(|(.., patroni)| patroni.is_paused_by_scaleup());
    let due = clusters.iter().filter(|(first, nodes)| {
        held.contains(&first.config_key) || was_left(nodes) && !tried.contains(&first.config_key)
    });
    let resume = async |(first, nodes): &(&Patroni, Nodes<'_>)| {
        resume(run, first, nodes).await.map_err(|problem| {
            let problem = problem.context(format!("Patroni's cluster {} stays PAUSED, with no failover", first.prefix));
            problem.remedy("Fix the cause and run this again, or run `patronictl resume`.")
        })
    };
    all_or_problems(join_all(due.map(resume)).await).map(drop)
}

async fn resume(run: &Run<'_>, first: &Patroni, nodes: &Nodes<'_>) -> Result<()> {
    await_cycle_of_the_unasked(run, nodes).await?;
    let mut nodes = nodes.clone();
    nodes.retain(|(_, program, _)| program.reaches_etcd == Some(true));
    let renewals = nodes.iter().map(|(name, _, patroni)| await_lease_renewal(run, name, patroni));
    let nodes = &nodes;
    let had_leader = nodes.iter().any(|(.., patroni)| patroni.state.report().is_some_and(|one| one.is_primary));
    let is_back = |report: &PatroniReport, since| report.has_read_since(since) && (report.sees_leader || !had_leader);
    tokio::try_join!(
        await_patronis(run, nodes, "has not found etcd and its leader again", is_back),
        try_join_all(renewals)
    )?;
    let editing = edit_patronis_settings(run, first, |settings| {
        if is_paused_by_scaleup(settings) {
            settings
                .as_object_mut()
                .into_iter()
                .for_each(|all| all.retain(|key, _| key != "pause" && key != PAUSE_MARK));
        }
    });
    editing.await?;
    await_patronis(run, nodes, "has not resumed", |report, _| !report.is_paused_by_scaleup).await
}

/// Applies `edit` to a Patroni cluster's settings in etcd. Returns false if etcd has no settings for that cluster.
async fn edit_patronis_settings(run: &Run<'_>, patroni: &Patroni, edit: impl Fn(&mut Value)) -> Result<bool> {
    poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        let member = view.leader().ok_or_else(|| PollError::not_yet("etcd has no healthy leader"))?;
        let (route, key) = (run.gate.live.route(member)?, &patroni.config_key);
        let client = Client::new(route.clone());
        let stored = if patroni.uses_v2_api { route.get_v2(key).await } else { client.get(key).await };
        let Some(stored) = stored.map_err(PollError::NotYet)? else { return Ok(false) };
        let Some(before) = serde_json::from_slice(&stored.value).ok().filter(Value::is_object) else {
            return Ok(false);
        };
        let mut after = before.clone();
        edit(&mut after);
        if after == before {
            return Ok(true);
        }
        match run.gate.replace_key(member, patroni.uses_v2_api, key, &stored, &after.to_string()).await {
            Ok(true) => Ok(true),
            Ok(false) => Err(PollError::not_yet("something else keeps changing Patroni's settings in etcd")),
            // No write gets through under the NOSPACE alarm, and `defrag` must not wait for one.
            Err(problem) if view.has_alarm() => Err(PollError::Fatal(problem)),
            Err(problem) => Err(PollError::NotYet(problem)),
        }
    })
    .await
}

fn stall_timeout_with(run: &Run<'_>, client: &str) -> Duration {
    run.inputs.spec.clients.get(client).map_or(CHANGE_TIMEOUT, |client| client.health_timeout())
}

/// Waits until the Patroni on the host `name` renews its lease, which shows that it can still use etcd.
pub async fn await_lease_renewal(run: &Run<'_>, name: &str, patroni: &Patroni) -> Result<()> {
    let (Some(key), began) = (&patroni.leased_key, Instant::now()) else { return Ok(()) };
    let waiting = poll(stall_timeout_with(run, name), async || {
        tokio::time::sleep(ASKING_INTERVAL).await;
        let leader =
            run.gate.live.view().await.leader().ok_or_else(|| PollError::not_yet("etcd has no healthy leader"))?;
        let client = run.gate.live.client(leader)?;
        // Allow one second, since etcd rounds down, and a new leader adds an election timeout to every lease.
        let waited = began.elapsed().as_secs().saturating_sub(1);
        match client.lease_age(key).await.map_err(PollError::NotYet)? {
            Some(age) if age < waited => Ok(()),
            // This etcd has neither the lease nor the settings, so that Patroni uses another etcd cluster.
            None if client.get(&patroni.config_key).await.is_ok_and(|config| config.is_none()) => Ok(()),
            _ => Err(PollError::not_yet("Patroni has not renewed its lease in etcd")),
        }
    });
    waiting.await.map_err(|problem| problem.at(name))
}

/// Waits until `holds` is true of each Patroni's report. `holds` also gets the time at which the wait began, by
/// that host's clock.
async fn await_patronis(
    run: &Run<'_>,
    nodes: &Nodes<'_>,
    failure: &str,
    holds: impl Fn(&PatroniReport, i64) -> bool,
) -> Result<()> {
    let wait = async |(name, program, _): &(&String, &Program, &Patroni)| {
        let Some((host, _)) = run.inputs.connected.client(name) else { return Ok(()) };
        let (since, mut program) = (host.time().await?, (*program).clone());
        let waiting = poll(stall_timeout_with(run, name), async || {
            host.ask_how_client_is(&mut program, since).await.ok();
            if program.patroni.iter().filter_map(|patroni| patroni.state.report()).any(|report| holds(report, since)) {
                return Ok(());
            }
            tokio::time::sleep(ASKING_INTERVAL).await;
            Err(PollError::not_yet(format!("Patroni {failure}")))
        });
        waiting.await.map_err(|problem| problem.at(name))
    };
    join_all(nodes.iter().map(wait)).await.into_iter().collect()
}

/// Whether Patroni would read this value as true.
fn is_on(value: &Value) -> bool {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    ["on", "true", "yes", "1"].contains(&text.as_str())
}
