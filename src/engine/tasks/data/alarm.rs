//! Clears an alarm, once its cause is seen to be gone.

use futures::future::try_join_all;

use crate::engine::Run;
use crate::etcd::Alarm;
use crate::etcd::KvHash;
use crate::etcd::comparison::latest_hash;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::View;
use crate::gate::poll;
use crate::plan::quorum::VoterCount;
use crate::problem::{Problem, Result};
use crate::wording::bytes;

pub async fn disarm(run: &Run<'_>, kind: Alarm) -> Result<bool> {
    let mut changed = false;
    let disarming = poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        let leader = run.gate.live.leader(&view)?;
        let alarms = leader.list_alarms().await.map_err(PollError::not_yet)?;
        let Some((member, _)) = alarms.into_iter().find(|(_, alarm)| *alarm == kind) else { return Ok(()) };
        let VoterCount { voters, healthy } = view.voter_count();
        if healthy < voters {
            return Err(PollError::not_yet(format!("only {healthy} of {voters} voters can be checked")));
        }
        match kind {
            Alarm::Corrupt => require_same_data(run, &view).await?,
            Alarm::NoSpace => require_room(run, &view)?,
        }
        changed = true;
        run.gate.send(&view, Request::Disarm(member, kind)).await?;
        Err(PollError::not_yet("the alarm is still active"))
    });
    disarming.await.map_err(|problem| {
        problem.remedy("The alarm was not cleared. Run this again: the new plan says what is needed to clear it.")
    })?;
    Ok(changed)
}

/// Checks that all members have the same hash and revision. The CORRUPT alarm stops all writes, so members with intact
/// data agree on their latest revision too.
async fn require_same_data(run: &Run<'_>, view: &View) -> Result<(), PollError> {
    let hashes = view.answers.iter().map(async |(id, answer)| {
        let hash = latest_hash(&run.gate.live.client(*id)?, &answer.status).await.map_err(PollError::not_yet)?;
        Ok::<_, PollError>((*id, hash))
    });
    let hashes = try_join_all(hashes).await?;
    if hashes.windows(2).all(|pair| pair[0].1 == pair[1].1) {
        return Ok(());
    }
    let lines =
        hashes.iter().map(|(id, KvHash { revision, hash })| format!("member {id}: hash {hash} at revision {revision}"));
    Err(PollError::NotYet(Problem::new("the members' data still differs").evidence(lines)))
}

fn require_room(run: &Run<'_>, view: &View) -> Result<()> {
    for (id, answer) in &view.answers {
        let Some(host) = run.inputs.cluster.host_of(*id) else { continue };
        let instance = run.inputs.connected.observation.host(host).and_then(|facts| facts.instance());
        let (size, quota) = (answer.status.db_bytes, instance.and_then(|found| found.settings().quota_bytes()));
        // Within 5% of the quota, the next few writes would raise the alarm again.
        if let Some(quota) = quota.filter(|quota| size > quota - quota / 20) {
            let problem = Problem::new(format!(
                "this member's database still takes {} of its quota of {}",
                bytes(size),
                bytes(quota)
            ));
            return Err(problem.at(host).remedy(
                "Delete keys, or raise quota-backend-bytes in etcd_settings and run scaleup. Then run `scaleup defrag` again.",
            ));
        }
    }
    Ok(())
}
