//! Takes a hold. The cluster is observed, the hold recorded and leadership moved all under the run lock, so that no
//! other run can come in between.

use std::time::Duration;

use futures::future::join_all;

use super::GuardContext;
use super::owner_liveness::OwnerLock;
use super::wait::{NotCleared, require_yes};
use crate::commands::Stop;
use crate::etcd::Feature;
use crate::gate::{self, Gate};
use crate::host::{HoldStep, Lock};
use crate::model::{Cluster, HoldId, HoldRecord, Holder, ObservedMember};
use crate::observe::ConnectedCluster;
use crate::plan::Plan;
use crate::plan::{GuardVerdict, Holds, is_majority};
use crate::problem::{Problem, Result};
use crate::reconcile::record_hold;
use crate::reconcile::release_lapsed_holds;
use crate::report::GuardStep;

/// This is long enough for an election and for one call that times out.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Taken {
    pub id: HoldId,
    pub record: HoldRecord,
    pub source_host: OwnerLock,
    /// The holds that dead guards left on this host. This guard takes them over.
    pub inherited: Vec<HoldId>,
    /// The latest observation.
    pub connected: ConnectedCluster,
}

impl GuardContext<'_> {
    pub(super) async fn take(&self) -> Result<Taken, NotCleared> {
        let connecting =
            self.spec.hosts().map(|(name, host)| self.connections.connect(name, &host.access, self.report));
        let hosts = join_all(connecting).await.into_iter().flatten().collect();
        let lock =
            Lock::take(self.connections, hosts, |host| self.report.waiting(host)).await.map_err(NotCleared::Locked)?;
        let mut taken = None;
        let recording = async {
            let (connected, verdict) = self.decide().await?;
            let verdict = require_yes(verdict)?;
            let draft = self.draft(connected).map_err(|problem| NotCleared::Fatal(Stop::mistaken(problem)))?;
            Ok(self.record(taken.insert(draft), &verdict, &lock).await)
        };
        let recorded = lock.while_held(recording).await;
        self.connections.start_afresh();
        let outcome = recorded.unwrap_or_else(|problem| Ok(Err(problem)))?.and_then(|()| self.interruption.check());
        match (taken, outcome) {
            (Some(taken), Ok(())) => Ok(taken),
            (None, outcome) => Err(NotCleared::Blind(outcome.err().into_iter().collect())),
            (Some(taken), Err(problem)) => {
                let problems = [problem].into_iter().chain(self.give_back(&taken).await.err()).collect();
                Err(NotCleared::Fatal(self.refusal(problems, Duration::ZERO)))
            }
        }
    }

    fn draft(&self, connected: ConnectedCluster) -> Result<Taken> {
        let observation = &connected.observation;
        let observed = observation.cluster.as_ref().ok().and_then(|cluster| cluster.member_on(self.host));
        let boot = observation.host(self.host).map(|facts| facts.basic_facts.system.boot.clone());
        let record = HoldRecord::new(
            self.host,
            observed.map(|observed| &observed.member),
            boot,
            self.guard.reboot,
            Holder::this_run(),
        );
        let id = HoldId::random()?;
        Ok(Taken { source_host: OwnerLock::new(&id)?, inherited: self.abandoned(&connected), id, record, connected })
    }

    async fn record(&self, taken: &Taken, verdict: &GuardVerdict, lock: &Lock) -> Result<()> {
        let Taken { id, record, connected, .. } = taken;
        self.report.verdict(verdict, false);
        self.allow_changes();
        self.remove_old_holds(connected).await;

        let (keepers, problems) = record_hold(self.connections, connected, id, HoldStep::Put(record)).await;
        let is_kept = |cluster| is_majority(cluster, |host| keepers.contains(host));
        let is_rebooter = self.guard.command.is_empty();
        if !connected.observation.cluster.as_ref().is_ok_and(is_kept) || is_rebooter && !keepers.contains(self.host) {
            let lines = problems.into_iter().flat_map(|problem| [vec![problem.to_string()], problem.evidence].concat());
            let problem = Problem::new("too few hosts could record the hold").evidence(lines);
            return Err(problem.remedy("Check that the hosts have free space in /var/lib/scaleup."));
        }
        self.report.guard_step(self.host, &GuardStep::Held { hold: id });
        self.hand_over(connected, verdict, lock).await
    }

    /// Removes what is left of earlier holds. Errors are ignored, since the leftovers do no harm.
    async fn remove_old_holds(&self, connected: &ConnectedCluster) {
        release_lapsed_holds(self.connections, connected).await.iter().for_each(OwnerLock::dismiss);
        for id in &Holds::of(&connected.observation).forgettable {
            record_hold(self.connections, connected, id, HoldStep::Forget).await;
        }
    }

    /// Returns the cluster, the host's member and the member that should lead next. Returns `None` if the host doesn't
    /// lead or can't transfer leadership, and warns if that is because its etcd is too old.
    pub(super) fn succession<'s>(
        &self,
        connected: &'s ConnectedCluster,
        verdict: &GuardVerdict,
    ) -> Option<(&'s Cluster, &'s ObservedMember, &'s ObservedMember)> {
        let cluster = connected.observation.cluster.as_ref().ok()?;
        let observed = cluster.member_on(self.host)?;
        if !observed.status().filter(|status| status.is_leader())?.version.has(Feature::MoveLeader) {
            let cause = "this member is the leader, and etcd before 3.3 can't transfer leadership, so writes will \
                         pause for an election when it goes down";
            self.report.warnings(&[Problem::new(cause).at(self.host)]);
            return None;
        }
        Some((cluster, observed, cluster.members.iter().find(|other| Some(other.member.id) == verdict.transferee)?))
    }

    async fn hand_over(&self, connected: &ConnectedCluster, verdict: &GuardVerdict, lock: &Lock) -> Result<()> {
        let Some((cluster, observed, transferee)) = self.succession(connected, verdict) else { return Ok(()) };
        let gate = Gate::new(connected, cluster, &Plan::default(), lock, &self.connections.approval)?;
        let moving = gate::poll(HANDOVER_TIMEOUT, async || {
            let view = gate.live.view().await;
            let leader = view.require_leader()?;
            gate.hand_over(&view, observed.member.id, Some(transferee.member.id)).await.map(|()| leader)
        });
        let leader = self.interruption.cuts_short(moving).await?.map_err(|problem| {
            problem.at(self.host).context("leadership did not move").remedy("`scaleup status` shows every member.")
        })?;
        let to = cluster.host_of(leader).map_or_else(|| leader.to_string(), str::to_owned);
        self.report.guard_step(self.host, &GuardStep::LeaderMoved { to: &to });
        Ok(())
    }
}
