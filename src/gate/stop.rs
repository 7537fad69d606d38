//! Every reason for which scaleup may stop an etcd, and what is checked for each.

use std::time::Duration;

use super::{Gate, PollError, View, check_quorum, poll};
use crate::etcd::MemberId;
use crate::host::{Host, Step};
use crate::observe::ELECTION_TIMEOUT;
use crate::plan::quorum::Change;
use crate::problem::{Problem, Result};

/// The timeout for the check before a stop. etcd imposes no wait on a stop, so this only has to outlast an election.
const CHECK_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub enum StopReason {
    /// The etcd is not a member: it is a trial start, an unused etcd, or a new member that has been taken out again.
    NotAMember,
    /// A member is stopped, and started again in the same script. Quorum must survive that, unless etcd leaves no way
    /// to keep it and a snapshot has been taken.
    Restart { member: MemberId, has_snapshot: bool },
    /// A member is stopped and stays down. Quorum must survive that.
    Stop(MemberId),
    /// The member has been removed, so the cluster must no longer list it.
    Removed(MemberId),
    /// The cluster is to be recovered from a survivor, so no member may be healthy.
    Recovery,
    /// The operator has approved an outage of the whole cluster: for a restore, for a new CA that all members must
    /// move to at once, or because the hosts are copies of another cluster's.
    WholeCluster,
}

impl Gate<'_> {
    /// Runs steps of which one stops etcd, if the check for `reason` passes. The check is repeated if the steps must be
    /// sent again. `on_stop` is called once the check has passed. If a step starts etcd, returns the time of that start
    /// by the host's clock.
    pub async fn stop(
        &self,
        host: &Host,
        unit: &str,
        steps: &[Step<'_>],
        reason: StopReason,
        on_stop: impl FnOnce(),
    ) -> Result<Option<i64>> {
        self.prepare_stop(reason).await?;
        if !matches!(reason, StopReason::NotAMember) {
            self.note_change();
        }
        on_stop();
        host.service_with_stop(unit, steps, async || self.prepare_stop(reason).await).await
    }

    /// Checks a stop, and moves leadership away from a member that is to stop. `stop` does this itself.
    pub async fn prepare_stop(&self, reason: StopReason) -> Result<()> {
        self.approval.require()?;
        match reason {
            StopReason::NotAMember | StopReason::WholeCluster => Ok(()),
            StopReason::Restart { member, has_snapshot } => {
                self.check_and_move_leadership(member, |is_healthy| Change::RestartVoter { is_healthy }, has_snapshot)
                    .await
            }
            StopReason::Stop(member) => {
                self.check_and_move_leadership(member, |is_healthy| Change::StopVoter { is_healthy }, false).await
            }
            StopReason::Removed(member) => match self.view_with_members().await?.member(member) {
                Some(_) => Err(Problem::new("this host is still a member")),
                None => Ok(()),
            },
            StopReason::Recovery => {
                let view = self.live.view().await;
                if view.answers.keys().any(|id| view.is_healthy(*id)) {
                    let problem = Problem::new("quorum has come back since the plan was made");
                    return Err(problem.remedy("Run scaleup without `recover`."));
                }
                Ok(())
            }
        }
    }

    /// Stops and disables a host's units, if the check for `reason` passes. `member` is the member that they run.
    pub async fn stop_and_disable(
        &self,
        host: &Host,
        units: &[&str],
        member: Option<MemberId>,
        reason: StopReason,
    ) -> Result<()> {
        self.prepare_stop(reason).await?;
        if let Some(member) = member {
            self.live.forget(member);
            self.note_change();
        }
        for unit in units {
            host.service_with_stop(unit, &[Step::Disable, Step::Stop], async || Ok(())).await?;
        }
        Ok(())
    }

    /// Stops one of two voters whose cluster has lost quorum, because the second failed to join. That happens only before
    /// etcd 3.4. Writes are blocked until this is done, so the caller's own check stands in for a view of the cluster,
    /// and is repeated as `is_still_lost` if the stop must be sent again.
    pub async fn stop_after_failed_join(
        &self,
        host: &Host,
        unit: &str,
        is_still_lost: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        self.approval.require()?;
        self.note_change();
        host.service_with_stop(unit, &[Step::Stop], is_still_lost).await.map(drop)
    }

    async fn view_with_members(&self) -> Result<View> {
        poll(CHECK_TIMEOUT, async || {
            let view = self.live.view().await;
            if view.members.is_empty() { Err(PollError::not_yet("no member gives the member list")) } else { Ok(view) }
        })
        .await
    }

    /// Waits for an election in which the member may be needed. Meanwhile it looks unhealthy, and an unhealthy member may
    /// be restarted without regard to quorum. If no leader emerges in time, the member really is unhealthy.
    async fn await_election(&self, id: MemberId) {
        let waiting = poll(ELECTION_TIMEOUT, async || {
            let view = self.live.view().await;
            let may_be_needed = view.answers.contains_key(&id) && !view.voter_count().has_quorum();
            let is_electing = may_be_needed && view.has_answering_majority();
            if is_electing && self.had_quorum { Err(PollError::not_yet("there is no leader")) } else { Ok(()) }
        });
        waiting.await.ok();
    }

    /// Checks that quorum survives `change`, and moves leadership to another member.
    async fn check_and_move_leadership(
        &self,
        id: MemberId,
        change: fn(bool) -> Change,
        has_snapshot: bool,
    ) -> Result<()> {
        self.await_election(id).await;
        poll(CHECK_TIMEOUT, async || {
            let view = self.live.view().await;
            if view.member(id).is_some_and(|member| member.is_pending()) {
                return Ok(());
            }
            check_quorum(&view, change(view.is_healthy(id)), has_snapshot)?;
            self.hand_over(&view, id, None).await
        })
        .await?;
        self.live.hang_up(id);
        Ok(())
    }
}
