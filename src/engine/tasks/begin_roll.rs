//! Marks a host before a roll changes it, so that a later run can finish or undo that roll.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::host::{Step, Switch};
use crate::model::{BasicFacts, CaRotation, Rolling, is_pod, waiting_place};
use crate::plan::{Operation, Renumbering, Roll};
use crate::problem::Result;

/// Writes the roll's marker and saves what a rollback needs. Every task calls this before it changes the host in a
/// roll, and only the first call does anything.
pub async fn begin_roll(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let (host, progress) = (&target.host, &target.progress.roll);
    let (Operation::Roll(roll)
    | Operation::Trust(roll)
    | Operation::Revive(roll)
    | Operation::Renumber(Renumbering { roll, .. })) = target.operation
    else {
        return Ok(());
    };
    if progress.has_begun.replace(true) {
        return Ok(());
    }
    if let Some(rotation) = &roll.authorities.rotation {
        host.note(CaRotation::PATH, rotation).await?;
    }
    if target.operation.marked_roll().is_some() {
        let basic_facts = host.basic_facts().await?;
        let mark = mark(run, target, roll, &basic_facts)?;
        progress.mark.replace(Some(mark.clone()));
        host.note(Rolling::PATH, &mark).await?;
        if is_pod(&roll.before.unit) && roll.restarts {
            // A rollback restores the old manifest to its `waiting_place`, where any manifest waits for a start.
            let copy = format!("{}{}", mark.backups, waiting_place(&roll.before.unit));
            host.service(&roll.before.unit, &[Step::Switch(Switch::Keep { file: &roll.before.unit, copy: &copy })])
                .await?;
        }
        if let Some((program, process)) = running_program(&basic_facts).filter(|_| roll.changes_software && !roll.moves)
        {
            // Copy the running program from /proc, since the file on disk may have been replaced after etcd started.
            let (file, copy) = (format!("/proc/{process}/exe"), format!("{}{program}", mark.backups));
            host.service(&roll.before.unit, &[Step::Switch(Switch::Keep { file: &file, copy: &copy })]).await?;
        }
        if roll.moves {
            host.service(&target.config.unit, &[Step::Switch(Switch::Unmask)]).await?;
        }
    }
    run.gate.note_change();
    Ok(())
}

/// Returns the path and the process ID of the running etcd, or `None` if it is stopped or runs in a container.
fn running_program(basic_facts: &BasicFacts) -> Option<(&str, u32)> {
    let found = basic_facts.instance.as_ref().filter(|found| found.runtime().is_some_and(|one| !one.is_container()))?;
    found.process.as_ref().map(|process| (process.program.as_str(), process.pid))
}

fn mark(run: &Run<'_>, target: &Target<'_>, roll: &Roll, basic_facts: &BasicFacts) -> Result<Rolling> {
    Ok(Rolling {
        member_id: target.member_id()?,
        backups: run.backup_folder(),
        process: Rolling::process_in(basic_facts),
        before: roll.before.clone(),
        after: target.config.setup(),
        owned: if roll.moves { target.config.owned_paths() } else { Vec::new() },
        is_forward_only: roll.is_forward_only,
        image_before: roll.image_before.clone(),
        snapshot: run.first_snapshot().map(str::to_owned),
        ..Rolling::default()
    })
}
