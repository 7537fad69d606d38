//! Gives a client its new endpoints, restarts it and waits for it, or puts its old files back.

pub mod files;
pub mod health;
pub mod kubeadm;
pub mod patroni;
pub mod updater;

use futures::future::join_all;

use self::files::pending;
use self::health::{HEALTH_INTERVAL, check_client, run_command};
use self::updater::ClientUpdater;
use crate::engine::Event;
use crate::engine::playbook::modules::ClientTask;
use crate::engine::progress::ClientProgress;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::SEE_STATUS;
use crate::gate::poll;
use crate::host::clients::{ClientFile, PatroniSignal};
use crate::host::log_place;
use crate::model::clients::{PatroniState, Program, ProgramKind, Runner};
use crate::problem::{Problem, Result};

impl ClientUpdater<'_> {
    pub async fn run(&self, task: ClientTask) -> Result<bool> {
        match task {
            ClientTask::Files => self.write().await,
            ClientTask::Restart => self.restart().await,
            ClientTask::Wait => self.await_health().await.map(|()| false),
            ClientTask::Restore => self.restore().await,
        }
    }

    fn steps(&self) -> ClientProgress {
        self.target.progress.client.borrow().clone()
    }

    fn note(&self, change: impl FnOnce(&mut ClientProgress)) {
        change(&mut self.target.progress.client.borrow_mut());
    }

    async fn write(&self) -> Result<bool> {
        if self.operation.changes_list {
            self.require_served().await?;
        }
        let (basic_facts, program) = self.read_program().await?;
        let files: Vec<ClientFile> = (pending(self, &program).await?.into_iter())
            .map(|(pending, purpose)| ClientFile { file: pending.file, purpose })
            .collect();
        // A rollback must restore the files that last worked. If an earlier run left an update unfinished, those are in
        // that run's backups.
        let own = || format!("{}/clients/{}", self.run.backups, self.operation.update_number);
        let backups = program.unfinished.clone().unwrap_or_else(own);
        self.note(|steps| {
            steps.backups = Some(backups.clone());
            steps.has_new_manifest = files.iter().any(|one| one.file.path == program.file);
            // If the endpoints stay the same, only the process ID tells the old API server from the new one.
            let replaced =
                basic_facts.api_servers.iter().filter(|_| steps.has_new_manifest && !self.operation.changes_list);
            steps.stopped = replaced.map(|(pid, _)| pid.clone()).collect();
        });
        self.run.gate.note_change();
        self.target.host.put_client_files(&program, &files, &backups).await?;
        if files.iter().any(|one| one.file.path == program.file) && program.text.is_some() {
            let saved = Event::Saved { host: self.target.host_name(), what: "old files", path: &backups };
            self.run.inputs.listener.on_event(&saved);
        }
        Ok(!files.is_empty())
    }

    /// Checks again what the planner checked: the new endpoints must be voters, and enough of them must be healthy.
    /// This host must also be able to reach the healthy ones.
    async fn require_served(&self) -> Result<()> {
        let operation = self.operation;
        let serving = poll(CHANGE_TIMEOUT, async || {
            let (view, mut serving) = (self.run.gate.live.view().await, Vec::new());
            for (listed, peer_url) in operation.members.iter().zip(&operation.peer_urls) {
                let voter = view.members.iter().find(|member| member.is_at(peer_url) && !member.is_pending());
                let voter = voter.ok_or_else(|| PollError::not_yet(format!("{} is not a voter", listed.host)))?;
                serving.extend(view.is_healthy(voter.id).then_some(&listed.url));
            }
            if serving.len() >= operation.fewest_healthy {
                Ok(serving)
            } else {
                Err(PollError::not_yet(format!("only {} of the client's new endpoints are healthy", serving.len())))
            }
        });
        let serving = serving.await.map_err(|problem| problem.remedy(SEE_STATUS))?;
        let network = &self.target.host.network;
        let dial_all = async || {
            let dialled = join_all(serving.iter().map(|url| network.dial(&url.address, url.port))).await;
            serving.iter().zip(dialled).try_for_each(|(url, dialled)| {
                let problem = |error| Problem::new(format!("this client can't reach {url}: {error}"));
                dialled
                    .map(drop)
                    .map_err(|error| problem(error).remedy("Allow connections from this host to that port."))
            })
        };
        self.run.inputs.connections.despite_drops(dial_all).await
    }

    async fn restart(&self) -> Result<bool> {
        let (host, steps) = (&self.target.host, self.steps());
        if steps.backups.is_none() {
            return Ok(false);
        }
        let is_due = self.is_restarted(&steps);
        let restarted = if is_due { self.reload(&steps).await } else { Ok(()) };
        if steps.is_undone {
            // The old files are back, so the marker is removed whether or not the restart worked.
            host.unmark_client(self.operation.program).await?;
        }
        restarted.map(|()| is_due)
    }

    /// Whether the program must be restarted or reloaded. A Patroni that has never read its new files needs neither to
    /// go back to its old ones.
    fn is_restarted(&self, steps: &ClientProgress) -> bool {
        let is_as_before = self.operation.program == ProgramKind::Patroni && steps.is_undone && !steps.has_signalled;
        (self.operation.restarts || self.operation.reloads) && !is_as_before
    }

    async fn reload(&self, steps: &ClientProgress) -> Result<()> {
        let (host, (basic_facts, mut program)) = (&self.target.host, self.read_program().await?);
        self.note(|steps| steps.restarted_at = Some(basic_facts.system.clock.now));
        if program.patroni.is_some() {
            return self.signal_patroni(&mut program, basic_facts.system.clock.now).await;
        }
        if let Some(words) = self.spec.reload_command(program.kind) {
            return run_command(host, words, self.spec, "etcd_client_reload_command").await;
        }
        let must_signal = program.runner == Runner::Pod && !steps.has_new_manifest;
        let own =
            basic_facts.api_servers.into_iter().filter(|(_, list)| must_signal && *list == program.entries.join(","));
        let stopped: Vec<String> = own.map(|(pid, _)| pid).collect();
        self.note(|steps| steps.stopped.extend(stopped.iter().cloned()));
        match host.restart_client(&program.runner, &stopped).await {
            Err(problem) => Err(self.with_log(problem.context("this client can't be restarted"), &program).await),
            done => done,
        }
    }

    async fn signal_patroni(&self, program: &mut Program, now: i64) -> Result<()> {
        let (host, Runner::Units(units)) = (&self.target.host, &program.runner.clone()) else { return Ok(()) };
        host.ask_how_client_is(program, now).await.ok();
        let state = program.patroni.as_ref().map(|patroni| patroni.state.clone()).unwrap_or_default();
        let signal = match &state {
            PatroniState::Answers(_) if !self.operation.restarts => PatroniSignal::Reload,
            PatroniState::Answers(report) if report.is_paused => PatroniSignal::Restart,
            _ if state.reaches_etcd() == Some(false) => PatroniSignal::KillAndRestart,
            _ => {
                let problem =
                    Problem::new("Patroni is not confirmed to be paused, so restarting it would stop PostgreSQL");
                return Err(problem.remedy("Run `patronictl pause`, run this again, and then run `patronictl resume`."));
            }
        };
        self.note(|steps| steps.has_signalled = true);
        if let Some(words) = self.spec.reload_command(program.kind) {
            run_command(host, words, self.spec, "etcd_client_reload_command").await?;
            // The command may only have reloaded Patroni, which then picks up only its new login. The start time shows
            // whether it restarted.
            let starts = self.read_program().await?.1.started.zip(program.started);
            if !self.operation.restarts || starts.is_none_or(|(now, before)| now > before.saturating_add(2)) {
                return Ok(());
            }
            if let Some(why) = program.patroni.as_ref().and_then(|patroni| patroni.restart_obstacle.as_ref()) {
                let problem = Problem::new(format!("etcd_client_reload_command has not restarted Patroni, and {why}"));
                return Err(problem.remedy("Remove that line from the unit, and run `systemctl daemon-reload`."));
            }
        }
        host.signal_patroni(units.first().map_or("", String::as_str), signal).await
    }

    async fn await_health(&self) -> Result<()> {
        let steps = self.steps();
        if steps.backups.is_none() {
            return Ok(());
        }
        if self.is_restarted(&steps) {
            let unrestarted =
                || Problem::new("the client has not restarted").remedy("Put client_restart before this task.");
            steps.restarted_at.ok_or_else(unrestarted)?;
            let (_, program) = self.read_program().await?;
            let waiting = poll(self.spec.health_timeout(), async || {
                tokio::time::sleep(HEALTH_INTERVAL).await;
                self.check(&program, &steps).await
            });
            if let Err(problem) = waiting.await {
                return Err(self.with_log(problem.context(format!("{} is not healthy", program.kind)), &program).await);
            }
        }
        self.target.host.unmark_client(self.operation.program).await?;
        self.note(|steps| steps.is_finished = !steps.is_undone);
        Ok(())
    }

    async fn check(&self, program: &Program, steps: &ClientProgress) -> Result<(), PollError> {
        let (basic_facts, _) = self.read_program().await?;
        if let Runner::Units(units) = &program.runner
            && let Some(unit) = units.iter().find(|unit| basic_facts.failed_units.contains(unit))
        {
            return Err(Problem::new(format!("{unit} has failed")).into());
        }
        // The old API server answers until the kubelet gets round to stopping it.
        let is_new =
            |(pid, list): &(String, String)| !steps.stopped.contains(pid) && *list == program.entries.join(",");
        let can_be_told = program.runner == Runner::Pod || !basic_facts.api_servers.is_empty();
        if program.kind == ProgramKind::ApiServer && can_be_told && !basic_facts.api_servers.iter().any(is_new) {
            return Err(PollError::not_yet(
                "no new process is running with the endpoints that are in the client's config",
            ));
        }
        let since = steps.restarted_at.unwrap_or_default();
        check_client(&self.target.host, self.spec, &mut program.clone(), since).await.map_err(PollError::NotYet)
    }

    async fn with_log(&self, problem: Problem, program: &Program) -> Problem {
        let unit = match &program.runner {
            Runner::Units(units) => units.first().cloned().unwrap_or_default(),
            Runner::Pod | Runner::MasterRestart => return problem.remedy(format!("See {}.", log_place(&program.file))),
            Runner::Nothing => return problem.remedy("Check the template, and the program's own log."),
        };
        let since = self.steps().restarted_at.unwrap_or_default();
        // systemd's own lines would crowd out the program's.
        let lines = self.target.host.telling_journal(&unit, since, |line| line.contains(&unit)).await;
        problem.evidence(lines).remedy(format!("See {}.", log_place(&unit)))
    }

    async fn restore(&self) -> Result<bool> {
        let Some(backups) = self.steps().backups else { return Ok(false) };
        let (_, program) = self.read_program().await?;
        let restored = self.target.host.restore_client_files(&program, &backups).await;
        let restored =
            restored.map_err(|problem| problem.remedy(format!("Copy the old files back from {backups}/old.")))?;
        // If the host has no marker, no file was changed, so the client needs no restart.
        let was_marked = program.unfinished.is_some();
        self.note(|steps| {
            (steps.is_undone, steps.has_new_manifest) = (true, restored.contains(&program.file));
            steps.stopped.clear();
            steps.backups.take_if(|_| !was_marked);
        });
        Ok(!restored.is_empty())
    }
}
