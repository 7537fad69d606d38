//! The main job, and `recover`: look, plan, ask, and make the cluster match the inventory.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::{Exit, Stop, dry_exit, load_wish, local_file};
use crate::cli::{Changes, Options, Sources};
use crate::engine::{Inputs, Playbooks, Run};
use crate::host::Fleet;
use crate::inventory::Inventory;
use crate::observe::{Sighting, Trace, observe};
use crate::pki::to_pem;
use crate::plan::quorum::Tally;
use crate::plan::{self, Plan};
use crate::problem::Problem;
use crate::report::{Ending, Report};
use crate::spec::{Goal, Orders, Wish};

/// A recovery or a start, then a new CA, then the joins; and one to spare.
const MOST_PARTS: usize = 4;
const DEFAULT_BUNDLE_FILE: &str = "etcd-ca-bundle.crt";

struct Session<'a> {
    options: &'a Options,
    report: &'a Report,
    inventory: Arc<Inventory>,
    wish: Wish,
    playbooks: Playbooks,
    fleet: Fleet,
    bundle_file: &'a Path,
    /// The part that has just run, and when the first began.
    done: Option<(Plan, Instant)>,
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    changes: &Changes,
    orders: Orders,
    report: &Report,
) -> Result<Exit, Stop> {
    let (inventory, wish) = load_wish(sources, report)?;
    let replace = changes.replace.iter().cloned().collect();
    let wish = wish
        .with_orders(Orders { replace, prune: changes.prune, new_ca: changes.new_ca, ..orders })
        .map_err(Stop::bad_input)?;
    let playbooks =
        Playbooks::load(options.playbooks.as_deref(), options.templates.as_deref()).map_err(Stop::bad_input)?;
    report.warnings(&playbooks.warnings);
    let bundle_file = changes.ca_bundle.as_deref().unwrap_or(Path::new(DEFAULT_BUNDLE_FILE));
    if changes.new_ca {
        local_file::check_replaceable(bundle_file, local_file::holds_certificates, "a CA bundle")
            .map_err(|problem| Stop::new(Exit::BadInput, problem.remedy("Name another file with --ca-bundle.")))?;
    }

    let mut session =
        Session { options, report, inventory, wish, playbooks, fleet: Fleet::default(), bundle_file, done: None };
    for _ in 0..MOST_PARTS {
        if let Some(exit) = session.next_part().await? {
            return Ok(exit);
        }
    }
    Err(Stop::new(
        Exit::Failed,
        Problem::new("members keep stopping").remedy("`scaleup status` shows which; see their journals."),
    ))
}

impl Session<'_> {
    /// Nothing if there is more to plan afterwards.
    async fn next_part(&mut self) -> Result<Option<Exit>, Stop> {
        let trace = if self.options.dry_run { Trace::Forbidden } else { Trace::Allowed };
        let looking = observe(&self.wish, &self.fleet, self.report, trace);
        let sighting = self.report.looking(self.wish.hosts().count(), looking).await.map_err(Stop::refused)?;
        let plan = plan::plan(&self.wish, &sighting.observation)
            .map_err(|blockers| self.stop(Stop::blocked(blockers), &sighting))?;
        let (ending, started) = self.carry_out(&sighting, &plan).await?;
        if plan.sequel.is_none() || !matches!(ending, Ending::Changed { .. }) {
            let exit = if matches!(ending, Ending::Changed { .. }) {
                Exit::Done
            } else {
                dry_exit(self.options, !plan.is_empty())
            };
            self.report.ending(ending, exit as u8);
            return Ok(Some(exit));
        }
        let orders = &mut self.wish.orders;
        let seats = sighting.observation.cluster.iter().flat_map(|cluster| &cluster.seats);
        orders.former_members.extend(seats.filter_map(|seat| Some((seat.host.clone()?, seat.member.clone()))));
        if matches!(orders.goal, Goal::Restore(_)) {
            // Their data has gone already, and the restored member's must stay.
            orders.replace.clear();
        }
        if orders.goal.starts_over() {
            orders.goal = Goal::Regrow(orders.goal.saved_authorities().to_vec());
        }
        self.done = Some((plan, started));
        Ok(None)
    }

    async fn carry_out(&self, sighting: &Sighting, plan: &Plan) -> Result<(Ending, Instant), Stop> {
        let Self { options, report, wish, inventory, playbooks, fleet, .. } = self;
        let stop = |stop: Stop| self.stop(stop, sighting);
        let cluster = &sighting.observation.cluster.clone().unwrap_or_default();
        let run = Run::new(Inputs { inventory, wish, sighting, cluster, plan, playbooks, fleet, listener: *report });
        let run = run.map_err(Stop::refused).map_err(stop)?;
        let mut previews = run.rehearse().map_err(Stop::bad_input).map_err(stop)?;
        if options.diff {
            run.foresee_files(&mut previews)
                .await
                .map_err(|problems| stop(Stop { exit: Exit::Refused, problems, epilogue: None }))?;
        }
        let earlier = self.done.as_ref().map(|(plan, _)| plan);
        let is_foreseen = earlier.is_some_and(|earlier| earlier.foresaw(plan));
        report.plan(cluster, plan, &previews, is_foreseen && !options.diff);
        let is_news = |warning: &&Problem| earlier.is_none_or(|earlier| !earlier.warnings.contains(warning));
        report.warnings(&plan.warnings.iter().filter(is_news).cloned().collect::<Vec<_>>());

        let is_idle = plan.is_empty() && earlier.is_none();
        if options.dry_run || wish.is_unmanaged {
            let held_back = if options.dry_run { Ending::DryRun } else { Ending::Unmanaged };
            return Ok((if is_idle { Ending::Unchanged } else { held_back }, Instant::now()));
        }
        if !plan.is_empty() && !options.yes && !is_foreseen {
            approve(report).await.map_err(stop)?;
        }
        let started = self.done.as_ref().map_or_else(Instant::now, |(_, started)| *started);
        self.write_bundle(plan).map_err(|problem| stop(Stop::new(Exit::BadInput, problem)))?;
        run.execute(&previews).await.map_err(|failure| Stop {
            exit: if failure.touched_cluster || earlier.is_some() { Exit::Failed } else { Exit::Refused },
            problems: failure.problems,
            epilogue: Some(format!("{}\n{}", failure.state, self.next_step())),
        })?;
        let changed = Ending::Changed { voters: plan.voters_after, took: started.elapsed() };
        Ok((if is_idle { Ending::Unchanged } else { changed }, started))
    }

    fn write_bundle(&self, plan: &Plan) -> Result<(), Problem> {
        let Some(bundle) = &plan.client_bundle else { return Ok(()) };
        local_file::replace_keeping_old(self.bundle_file, to_pem(bundle).as_bytes(), 0o644)
            .map_err(|problem| problem.remedy("Name another file with --ca-bundle."))?;
        self.report.bundle(self.bundle_file);
        Ok(())
    }

    /// Once a part has run, any stop is a failure part-way.
    fn stop(&self, stop: Stop, sighting: &Sighting) -> Stop {
        let state = sighting
            .observation
            .cluster
            .as_ref()
            .map_or_else(|_| "No member answers now.".into(), |cluster| format!("{}.", Tally::of(cluster)));
        match self.done {
            Some(_) => Stop { exit: Exit::Failed, epilogue: Some(format!("{state}\n{}", self.next_step())), ..stop },
            None => stop,
        }
    }

    fn next_step(&self) -> &'static str {
        match self.wish.orders.goal {
            Goal::Regrow(_) => {
                "The recovery itself is done. Mend the cause, and run scaleup without `recover` to regrow."
            }
            _ => "Mend the cause, and run the same command again.",
        }
    }
}

async fn approve(report: &Report) -> Result<(), Stop> {
    match report.confirm("Go ahead?".into()).await {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Stop { exit: Exit::Refused, problems: Vec::new(), epilogue: Some("Nothing was changed.".into()) })
        }
        None => {
            let problem = Problem::new("changes are pending, and there is no terminal to ask on");
            Err(Stop::new(Exit::BadInput, problem.remedy("Add --yes to go ahead, or --dry-run to only look.")))
        }
    }
}
