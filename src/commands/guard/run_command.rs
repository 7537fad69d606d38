//! Runs the command or the reboot while the host is held, and waits for its member to come back.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use tokio::process::{Child, Command};

use super::acquire::Taken;
use super::owner_liveness::{HOLDS_VARIABLE, own_holds};
use super::{GuardContext, POLL_INTERVAL};
use crate::commands::{Exit, Stop};
use crate::host::HoldStep;
use crate::model::HoldStage;
use crate::plan::{Awaited, awaited, release_command};
use crate::problem::{Problem, Result};
use crate::report::{Format, GuardStep};
use crate::wording::joined;

/// These are the exit statuses that a shell would report.
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: i32 = 128;

impl GuardContext<'_> {
    pub(super) async fn attend(&self, mut taken: Taken) -> Result<Exit, Stop> {
        let status = match self.guard.command.split_first().map(|(program, rest)| self.start(program, rest, &taken)) {
            None => 0,
            Some(Ok(child)) => self.finish(child).await?,
            Some(Err(mut stop)) => {
                stop.problems.extend(self.give_back(&taken).await.err());
                return Err(stop);
            }
        };
        // Once this stage is recorded, the holds lapse by themselves even if this guard dies.
        for id in taken.inherited.iter().chain([&taken.id]) {
            for one in taken.observed.all() {
                one.record(id, HoldStep::End { time_limit: self.guard.timeout }).await;
            }
        }
        let failure = if status == 0 { Exit::Failed } else { Exit::Passed(status) };
        if let Err((awaited, problem)) = self.await_return(&mut taken).await {
            let is_spent = awaited == Awaited::Health && self.interruption.check().is_ok();
            let state = if is_spent && self.give_back(&taken).await.is_ok() {
                format!("The hold is released. Other guards count {} as down while it is unhealthy.", self.host)
            } else {
                format!(
                    "{} stays held {}. If that will never happen, run {}.",
                    self.host,
                    awaited.until(),
                    release_command(self.host)
                )
            };
            return Err(Stop { epilogue: Some(state), ..Stop::new(failure, problem.at(self.host)) });
        }
        self.settle_inheritance(&taken).await;
        self.give_back(&taken).await.map_err(|problem| Stop::new(failure, problem))?;
        self.report.guard_finished(true, status);
        Ok(Exit::Passed(status))
    }

    /// Starts the command. It shares the guard's terminal and process group, so Ctrl-C reaches it as usual.
    fn start(&self, program: &OsString, arguments: &[OsString], taken: &Taken) -> Result<Child, Stop> {
        let mut command = Command::new(program);
        // The inherited holds are listed too, so that they don't block a scaleup that the command runs.
        let holds = joined(own_holds().iter().chain(&taken.inherited).chain([&taken.id]), ",");
        command.args(arguments).env(HOLDS_VARIABLE, holds);
        if self.options.output == Format::Json {
            command.stdout(std::io::stderr());
        }
        taken.source_host.shared_with(|| command.spawn()).map_err(|error| {
            let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE };
            let problem = Problem::new(format!("can't run {}: {error}", program.display()));
            Stop::new(Exit::Passed(status), problem.remedy("The command runs on this machine, and without a shell."))
        })
    }

    async fn finish(&self, mut child: Child) -> Result<u8, Stop> {
        let ended = child.wait().await.map_err(|error| {
            let problem = Problem::new(format!("can't tell whether the command has ended: {error}"));
            Stop::new(
                Exit::Failed,
                problem.remedy(format!("Once the command has ended, run {}.", release_command(self.host))),
            )
        })?;
        let status = ended.code().or(ended.signal().map(|signal| SIGNALLED + signal));
        let exit_status = status.and_then(|status| status.try_into().ok()).unwrap_or(u8::MAX);
        self.report.guard_step(self.host, &GuardStep::CommandFinished { exit_status });
        Ok(exit_status)
    }

    /// Waits for the host to come back, after rebooting it if there is no command. This runs even if the command
    /// failed, since it may have begun a reboot: ssh exits with 255 when the host goes down under it.
    async fn await_return(&self, taken: &mut Taken) -> Result<(), (Awaited, Problem)> {
        let (began, mut announced) = (Instant::now(), None);
        let mut must_reboot = self.guard.command.is_empty();
        let mut missing = if self.guard.reboot { Awaited::Reboot } else { Awaited::Health };
        loop {
            if must_reboot {
                must_reboot = !self.reboot(taken).await.map_err(|problem| (missing, problem))?;
            }
            self.start_afresh();
            if let Ok(observed) = self.observe_again(&taken.observed).await {
                let still =
                    observed.all().find_map(|one| awaited(&taken.record, HoldStage::Ended, &one.connected.observation));
                taken.observed = observed;
                let Some(still) = still else { return Ok(()) };
                missing = still;
            }
            if began.elapsed() >= self.guard.timeout {
                return Err((missing, self.overdue(taken, missing)));
            }
            if announced.replace(missing) != Some(missing) {
                self.report.guard_step(self.host, &GuardStep::Waiting { awaits: missing });
            }
            let pause = self.interruption.cuts_short(tokio::time::sleep(POLL_INTERVAL));
            pause.await.map_err(|problem| (missing, problem))?;
        }
    }

    /// Asks the host to reboot. Returns false if it is not known whether the host got the request.
    async fn reboot(&self, taken: &Taken) -> Result<bool> {
        let Some((host, boot)) = taken.observed.main.connected.hosts.get(self.host).zip(taken.record.boot.as_ref())
        else {
            return Ok(false);
        };
        self.report.guard_step(self.host, &GuardStep::Rebooting);
        match host.reboot(&taken.id, boot).await {
            Ok(Some(refusal)) => Err(refusal.remedy("Reboot the host some other way.")),
            answer => Ok(answer.is_ok()),
        }
    }

    fn overdue(&self, taken: &Taken, missing: Awaited) -> Problem {
        let observation = &taken.observed.main.connected.observation;
        let unseen = observation.hosts.get(self.host).and_then(|facts| Some(facts.why_unknown()?.cause.clone()));
        let unhealthy_reason = taken.observed.all().find_map(|one| {
            let reason =
                one.connected.observation.cluster.as_ref().ok()?.member_on(&one.cluster.host)?.unhealthy_reason()?;
            Some(if taken.observed.others.is_empty() { reason } else { format!("{}: {reason}", one.cluster.label) })
        });
        let (what, remedy) = match missing {
            Awaited::Reboot => (
                "has not rebooted",
                "Check the host's console. If the host is only slow, wait for it, and use a longer --timeout next \
                 time.",
            ),
            _ => ("is not healthy", "Run scaleup without `guard`: it starts the member, or says how to repair it."),
        };
        let timeout = humantime::format_duration(self.guard.timeout);
        Problem::new(format!("the host {what} after {timeout}")).evidence(unseen.or(unhealthy_reason)).remedy(remedy)
    }
}
