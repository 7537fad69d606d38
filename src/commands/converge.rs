//! The main job: look, plan, ask, and make the cluster match the inventory.

use super::{Exit, Stop, dry_exit, load_wish};
use crate::cli::{Options, Sources};
use crate::engine::{Inputs, Playbooks, Run};
use crate::host::Fleet;
use crate::observe::{Trace, observe};
use crate::plan::{self, Blocker};
use crate::problem::Problem;
use crate::report::{Ending, Report};

pub(super) async fn run(sources: &Sources, options: &Options, report: &Report) -> Result<Exit, Stop> {
    let (inventory, wish) = load_wish(sources, report)?;
    let playbooks =
        Playbooks::load(options.playbooks.as_deref(), options.templates.as_deref()).map_err(Stop::bad_input)?;
    report.warnings(&playbooks.warnings);

    let fleet = Fleet::default();
    let trace = if options.dry_run { Trace::Forbidden } else { Trace::Allowed };
    let sighting =
        report.looking(wish.members.len(), observe(&wish, &fleet, report, trace)).await.map_err(Stop::refused)?;
    let plan = plan::plan(&wish, &sighting.observation).map_err(Stop::blocked)?;
    let cluster =
        sighting.observation.cluster.as_ref().map_err(|_| Stop::blocked(Blocker::for_unseen(&sighting.observation)))?;
    let inputs = Inputs {
        inventory: &inventory,
        wish: &wish,
        sighting: &sighting,
        cluster,
        plan: &plan,
        playbooks: &playbooks,
        fleet: &fleet,
        listener: report,
    };
    let run = Run::new(inputs).map_err(Stop::refused)?;
    let mut previews = run.rehearse().map_err(Stop::bad_input)?;
    if options.diff {
        run.foresee_files(&mut previews).await.map_err(|problems| Stop {
            exit: Exit::Refused,
            problems,
            epilogue: None,
        })?;
    }
    report.plan(cluster, &plan, &previews);
    report.warnings(&plan.warnings);

    if plan.is_empty() || options.dry_run || wish.is_unmanaged {
        let exit = dry_exit(options, !plan.is_empty());
        let ending = match (plan.is_empty(), options.dry_run) {
            (true, _) => Ending::Unchanged,
            (false, true) => Ending::DryRun,
            (false, false) => Ending::Unmanaged,
        };
        report.ending(ending, exit as u8);
        return Ok(exit);
    }
    if !options.yes {
        approve(report).await?;
    }

    let started = std::time::Instant::now();
    run.execute(&previews).await.map_err(|failure| Stop {
        exit: if failure.touched_cluster { Exit::Failed } else { Exit::Refused },
        problems: failure.problems,
        epilogue: Some(format!("{}\nMend the cause, and run the same command again.", failure.state)),
    })?;
    report.ending(Ending::Changed { voters: plan.voters_after, took: started.elapsed() }, Exit::Done as u8);
    Ok(Exit::Done)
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
