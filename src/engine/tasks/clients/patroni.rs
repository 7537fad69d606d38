//! Pauses Patroni's clusters, and resumes them. A paused Patroni does not stop PostgreSQL when it exits, and does not
//! demote it while etcd is unavailable.
//!
//! scaleup writes the pause to etcd, where `patronictl pause` also has it stored. So it needs no credentials for
//! Patroni's REST API.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::engine::live_cluster::{PollError, poll};
use crate::engine::tasks::CHANGE_TIMEOUT;
use crate::engine::{Event, Run};
use crate::etcd::Client;
use crate::model::clients::{PAUSE_MARK, PAUSE_VALUE, Patroni, PatroniReport, Program, is_paused_by_scaleup};
use crate::plan::managed_patronis;
use crate::problem::{Problem, Result, all_or_problems};

const ASKING_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Pauses {
    /// The config keys of the Patroni clusters that this run has tried to pause, whether or not they needed it.
    tried: RefCell<BTreeSet<String>>,
    /// The config keys of the clusters that this run must resume.
    held: RefCell<BTreeSet<String>>,
}

impl Pauses {
    pub fn is_any_held(&self) -> bool {
        !self.held.borrow().is_empty()
    }
}

/// The Patronis of one cluster, each with its host.
type Nodes<'o> = Vec<(&'o String, &'o Program, &'o Patroni)>;

impl<'a> Run<'a> {
    fn patroni_clusters(&self) -> Vec<(&'a Patroni, Nodes<'a>)> {
        let mut all = managed_patronis(self.inputs.spec, &self.inputs.connected.observation);
        all.sort_by_key(|(.., patroni)| &patroni.config_key);
        let clusters = all.chunk_by(|(.., one), (.., other)| one.config_key == other.config_key);
        clusters.filter_map(|nodes| Some((nodes.first()?.2, nodes.to_vec()))).collect()
    }

    /// Pauses the Patroni clusters. A failure is only a warning, since a repair must not wait for the pause. The task
    /// that restarts Patroni checks for itself that a working Patroni is paused.
    pub async fn pause_patronis(&self) {
        let clusters = self.patroni_clusters();
        let due = clusters.iter().filter(|(first, _)| self.pauses.tried.borrow_mut().insert(first.config_key.clone()));
        let pause = async |(first, nodes): &(&Patroni, Nodes<'_>)| {
            let problem = self.pause(first, nodes).await.err()?;
            Some(problem.context(format!("Patroni's cluster {} can't be paused", first.prefix)))
        };
        for problem in join_all(due.map(pause)).await.into_iter().flatten() {
            self.inputs.listener.hear(&Event::Warning(&problem));
        }
    }

    async fn pause(&self, first: &Patroni, nodes: &Nodes<'_>) -> Result<()> {
        let editing = self.edit_patronis_settings(first, |settings| {
            // If the operator has already paused the cluster, that pause is not marked as scaleup's.
            if !is_on(&settings["pause"]) {
                (settings["pause"], settings[PAUSE_MARK]) = (PAUSE_VALUE.into(), json!({ "version": 1 }));
            }
            if is_paused_by_scaleup(settings) {
                self.pauses.held.borrow_mut().insert(first.config_key.clone());
            }
        });
        if !editing.await? {
            return Ok(());
        }
        let mut reading = nodes.clone();
        reading.retain(|(.., patroni)| patroni.state.reaches_etcd() == Some(true));
        let pausing = self.await_patronis(&reading, "has not paused", |report, _| report.is_paused);
        tokio::try_join!(pausing, self.await_cycle_of_the_unasked(nodes)).map(drop)
    }

    /// Waits for each Patroni whose REST API can't be asked to renew its lease. Nothing else shows that it has read
    /// etcd.
    async fn await_cycle_of_the_unasked(&self, nodes: &Nodes<'_>) -> Result<()> {
        let unasked = nodes.iter().filter(|(.., patroni)| patroni.stored.has_lease);
        try_join_all(unasked.map(|(name, _, patroni)| self.await_lease_renewal(name, patroni))).await.map(drop)
    }

    /// Resumes the clusters that this run paused, and those that an earlier run left paused. A cluster stays paused
    /// while it can't reach etcd.
    pub async fn resume_patronis(&self) -> Result<(), Vec<Problem>> {
        let (held, clusters) = (self.pauses.held.take(), self.patroni_clusters());
        let tried = self.pauses.tried.take();
        let was_left = |nodes: &Nodes<'_>| nodes.iter().any(|(.., patroni)| patroni.is_paused_by_scaleup());
        let due = clusters.iter().filter(|(first, nodes)| {
            held.contains(&first.config_key) || was_left(nodes) && !tried.contains(&first.config_key)
        });
        let resume = async |(first, nodes): &(&Patroni, Nodes<'_>)| {
            self.resume(first, nodes).await.map_err(|problem| {
                let problem =
                    problem.context(format!("Patroni's cluster {} stays PAUSED, with no failover", first.prefix));
                problem.remedy("Mend that and run this again, or run `patronictl resume`.")
            })
        };
        all_or_problems(join_all(due.map(resume)).await).map(drop)
    }

    async fn resume(&self, first: &Patroni, nodes: &Nodes<'_>) -> Result<()> {
        self.await_cycle_of_the_unasked(nodes).await?;
        let mut nodes = nodes.clone();
        nodes.retain(|(_, program, _)| program.reaches_etcd == Some(true));
        let renewals = nodes.iter().map(|(name, _, patroni)| self.await_lease_renewal(name, patroni));
        let nodes = &nodes;
        let had_leader = nodes.iter().any(|(.., patroni)| patroni.state.report().is_some_and(|one| one.is_primary));
        let is_back =
            |report: &PatroniReport, since| report.has_read_since(since) && (report.sees_leader || !had_leader);
        tokio::try_join!(
            self.await_patronis(nodes, "has not found etcd and its leader again", is_back),
            try_join_all(renewals)
        )?;
        let editing = self.edit_patronis_settings(first, |settings| {
            if is_paused_by_scaleup(settings) {
                settings
                    .as_object_mut()
                    .into_iter()
                    .for_each(|all| all.retain(|key, _| key != "pause" && key != PAUSE_MARK));
            }
        });
        editing.await?;
        self.await_patronis(nodes, "has not resumed", |report, _| !report.is_paused_by_scaleup).await
    }

    /// Applies `edit` to a Patroni cluster's settings in etcd. Returns false if etcd has no settings for that cluster.
    async fn edit_patronis_settings(&self, patroni: &Patroni, edit: impl Fn(&mut Value)) -> Result<bool> {
        poll(CHANGE_TIMEOUT, async || {
            let view = self.live.view().await;
            let member = view.leader().ok_or_else(|| PollError::not_yet("etcd has no healthy leader"))?;
            let (route, key) = (self.live.route(member)?, &patroni.config_key);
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
            let text = after.to_string();
            let replaced = if patroni.uses_v2_api {
                route.replace_v2(key, &stored, &text).await
            } else {
                client.replace(key, &stored, &text).await
            };
            match replaced {
                Ok(true) => Ok(true),
                Ok(false) => Err(PollError::not_yet("somebody else keeps changing its settings")),
                // No write gets through under the NOSPACE alarm, and `defrag` must not wait for one.
                Err(problem) if view.has_alarm() => Err(PollError::Fatal(problem)),
                Err(problem) => Err(PollError::NotYet(problem)),
            }
        })
        .await
    }

    fn stall_timeout_with(&self, client: &str) -> Duration {
        self.inputs.spec.clients.get(client).map_or(CHANGE_TIMEOUT, |client| client.health_timeout())
    }

    /// Waits until the Patroni on the host `name` renews its lease, which shows that it can still use etcd.
    pub async fn await_lease_renewal(&self, name: &str, patroni: &Patroni) -> Result<()> {
        let (Some(key), began) = (&patroni.leased_key, Instant::now()) else { return Ok(()) };
        let waiting = poll(self.stall_timeout_with(name), async || {
            tokio::time::sleep(ASKING_INTERVAL).await;
            let leader =
                self.live.view().await.leader().ok_or_else(|| PollError::not_yet("etcd has no healthy leader"))?;
            let client = self.live.client(leader)?;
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
        &self,
        nodes: &Nodes<'_>,
        failure: &str,
        holds: impl Fn(&PatroniReport, i64) -> bool,
    ) -> Result<()> {
        let wait = async |(name, program, _): &(&String, &Program, &Patroni)| {
            let Some((host, _)) = self.inputs.connected.client(name) else { return Ok(()) };
            let (since, mut program) = (host.time().await?, (*program).clone());
            let waiting = poll(self.stall_timeout_with(name), async || {
                host.ask_how_client_is(&mut program, since).await.ok();
                if program
                    .patroni
                    .iter()
                    .filter_map(|patroni| patroni.state.report())
                    .any(|report| holds(report, since))
                {
                    return Ok(());
                }
                tokio::time::sleep(ASKING_INTERVAL).await;
                Err(PollError::not_yet(format!("Patroni {failure}")))
            });
            waiting.await.map_err(|problem| problem.at(name))
        };
        join_all(nodes.iter().map(wait)).await.into_iter().collect()
    }
}

/// Whether Patroni would read this value as true.
fn is_on(value: &Value) -> bool {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    ["on", "true", "yes", "1"].contains(&text.as_str())
}
