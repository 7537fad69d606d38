//! Clears the CORRUPT alarm, once every member is seen to hold the same data.

use futures::future::try_join_all;

use super::guard::{PATIENCE, leader, send};
use crate::engine::Run;
use crate::engine::live::{Setback, poll};
use crate::etcd::Alarm;
use crate::plan::quorum::Tally;
use crate::problem::{Problem, Result};

pub async fn disarm(run: &Run<'_>) -> Result<bool> {
    let mut changed = false;
    let disarming = poll(PATIENCE, async || {
        let view = run.live.view().await;
        let leader = leader(run, &view)?;
        let alarms = leader.list_alarms().await.map_err(Setback::not_yet)?;
        let Some((accused, _)) = alarms.into_iter().find(|(_, alarm)| *alarm == Alarm::Corrupt) else { return Ok(()) };
        let Tally { voters, healthy } = view.tally();
        if healthy < voters {
            return Err(Setback::not_yet(format!("only {healthy} of {voters} voters can be compared")));
        }
        // The alarm stops all writes, so sound members agree on their latest revision too.
        let hashes = view.answers.iter().map(async |(id, answer)| {
            let hash = run.live.client(*id)?.hash(0).await.map_err(Setback::not_yet)?;
            Ok::<_, Setback>((*id, (answer.status.revision, hash.0)))
        });
        let hashes = try_join_all(hashes).await?;
        if hashes.windows(2).any(|pair| pair[0].1 != pair[1].1) {
            let lines =
                hashes.iter().map(|(id, (revision, hash))| format!("member {id}: hash {hash} at revision {revision}"));
            return Err(Setback::NotYet(Problem::new("the members' data still differs").evidence(lines)));
        }
        changed = true;
        send(run, leader.disarm_corrupt(accused)).await.and(Err(Setback::not_yet("the alarm is still active")))
    });
    disarming.await.map_err(|problem| problem.remedy("The alarm stays. The next plan names the member to replace."))?;
    Ok(changed)
}
