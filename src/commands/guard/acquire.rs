//! Takes a hold. The cluster is observed, the hold recorded and leadership moved all under the run lock, so that no
//! other run can come in between.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

use super::GuardContext;
use super::clusters::{ObservedCluster, ObservedClusters};
use super::owner_liveness::OwnerLock;
use super::wait::{NotCleared, abandoned_holds, require_yes};
use crate::commands::Stop;
use crate::etcd::Feature;
use crate::gate::{self, Gate};
use crate::host::{HoldStep, Lock};
use crate::model::{Cluster, HoldId, HoldRecord, Holder, ObservedMember};
use crate::plan::Plan;
use crate::plan::{GuardVerdict, Holds, is_majority};
use crate::problem::{Problem, Result};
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
    pub observed: ObservedClusters,
}

impl GuardContext<'_> {
    pub(super) async fn take(&self) -> Result<Taken, NotCleared> {
        let lock = self.lock_hosts().await.map_err(NotCleared::Locked)?;
        let mut taken = None;
        let recording = async {
            let (observed, verdict) = self.decide().await?;
            let verdict = require_yes(verdict)?;
            let draft = self.draft(observed).map_err(|problem| NotCleared::Fatal(Stop::mistaken(problem)))?;
            Ok(self.record(taken.insert(draft), &verdict, &lock).await)
        };
        let recorded = lock.while_held(recording).await;
        self.start_afresh();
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

    /// Takes the run lock on the machines of all the host's clusters, once on each.
    async fn lock_hosts(&self) -> Result<Lock> {
        let (others, mut machines) = (self.others.borrow().clone(), BTreeSet::new());
        let listed =
            [&self.main].into_iter().chain(&others).flat_map(|one| one.spec.hosts().map(move |host| (one, host)));
        let connecting = listed
            .filter(|(_, (_, host))| machines.insert(host.access.machine()))
            .map(|(cluster, (name, host))| cluster.connections.connect(name, &host.access, self.report));
        let hosts = join_all(connecting).await.into_iter().flatten().collect();
        Lock::take(&self.main.connections, hosts, |host| self.report.waiting(host)).await
    }

    fn draft(&self, observed: ObservedClusters) -> Result<Taken> {
        let boot = observed.main.host_facts().map(|facts| facts.basic_facts.system.boot.clone());
        let mut record =
            HoldRecord::new(self.host, observed.main.member(), boot, self.guard.reboot, Holder::this_run());
        // Each cluster finds the held host by its member's peer URLs, whatever it calls the host.
        let other_members = observed.others.iter().filter_map(ObservedCluster::member);
        record.peer_urls.extend(other_members.flat_map(|member| member.peer_urls.clone()));
        let (id, inherited) = (HoldId::random()?, abandoned_holds(&observed.main));
        Ok(Taken { source_host: OwnerLock::new(&id)?, inherited, id, record, observed })
    }

    async fn record(&self, taken: &Taken, verdict: &GuardVerdict, lock: &Lock) -> Result<()> {
        let Taken { id, record, observed, .. } = taken;
        self.report.verdict(verdict, false);
        self.allow_changes();
        remove_old_holds(observed).await;

        let is_rebooter = self.guard.command.is_empty();
        for one in observed.all() {
            let (keepers, problems) = one.record(id, HoldStep::Put(record)).await;
            let is_kept = |cluster| is_majority(cluster, |host| keepers.contains(host));
            let is_missing_on_host = is_rebooter && !keepers.contains(&one.cluster.host);
            if !one.connected.observation.cluster.as_ref().is_ok_and(is_kept) || is_missing_on_host {
                let lines =
                    problems.into_iter().flat_map(|problem| [vec![problem.to_string()], problem.evidence].concat());
                let problem = Problem::new("too few hosts could record the hold").evidence(lines);
                return Err(problem.remedy("Check that the hosts have free space in /var/lib/scaleup."));
            }
        }
        self.report.guard_step(self.host, &GuardStep::Held { hold: id });
        for one in observed.all() {
            self.hand_over(one, verdict.other_clusters.get(&one.cluster.label).unwrap_or(verdict), lock).await?;
        }
        Ok(())
    }

    /// Returns the cluster, the host's member and the member that should lead next. Returns `None` if the host doesn't
    /// lead or can't transfer leadership, and warns if that is because its etcd is too old.
    pub(super) fn succession<'s>(
        &self,
        one: &'s ObservedCluster,
        verdict: &GuardVerdict,
    ) -> Option<(&'s Cluster, &'s ObservedMember, &'s ObservedMember)> {
        let cluster = one.connected.observation.cluster.as_ref().ok()?;
        let observed = cluster.member_on(&one.cluster.host)?;
        if !observed.status().filter(|status| status.is_leader())?.version.has(Feature::MoveLeader) {
            let cause = "this member is the leader, and etcd before 3.3 can't transfer leadership, so writes will \
                         pause for an election when it goes down";
            self.report.warnings(&[Problem::new(cause).at(self.host)]);
            return None;
        }
        Some((cluster, observed, cluster.members.iter().find(|other| Some(other.member.id) == verdict.transferee)?))
    }

    async fn hand_over(&self, one: &ObservedCluster, verdict: &GuardVerdict, lock: &Lock) -> Result<()> {
        let Some((cluster, observed, transferee)) = self.succession(one, verdict) else { return Ok(()) };
        let gate = Gate::new(&one.connected, cluster, &Plan::default(), lock, &one.cluster.connections.approval)?;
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

/// Removes what is left of earlier holds. Errors are ignored, since the leftovers do no harm.
async fn remove_old_holds(observed: &ObservedClusters) {
    for one in observed.all() {
        release_lapsed_holds(&one.cluster.connections, &one.connected).await.iter().for_each(OwnerLock::dismiss);
        for id in &Holds::of(&one.connected.observation).forgettable {
            one.record(id, HoldStep::Forget).await;
        }
    }
}
