//! Ends a roll that a run has left half done on a host: keeps it if the member is healthy with it, and else undoes it.

use serde::Serialize;

use super::Roll;
use crate::model::{Rolling, Seat};
use crate::plan::membership::classify::Candidate;
use crate::plan::{Job, MemberConfig, Plan, Planner};
use crate::spec::{Goal, Kind, Purpose};

/// The field names are public.
#[derive(Clone, Debug, Serialize)]
pub struct Settlement {
    #[serde(skip)]
    pub config: MemberConfig,
    #[serde(skip)]
    pub mark: Rolling,
    pub puts_back: bool,
    pub restarts: bool,
    pub pauses_writes: bool,
    /// Every other voter answers, so it will have quorum.
    pub awaits_health: bool,
}

impl<'a> Planner<'a> {
    /// Nothing if there are none, or if the operator has other plans for their hosts.
    pub fn unfinished_rolls(&mut self) -> Option<Plan> {
        let orders = &self.wish.orders;
        (matches!(orders.goal, Goal::Converge) && !orders.left_out.contains(&Kind::Roll)).then_some(())?;
        let mut jobs = Vec::new();
        for seat in &self.cluster.seats {
            let is_meant = |host: &Candidate<'_>| {
                self.is_wanted(host.name)
                    && !orders.spared.contains(host.name)
                    && !self.is_to_be_rebuilt(*host)
                    && host.facts.holds_used_data()
            };
            let Some(host) = self.host_of(seat).filter(is_meant) else { continue };
            match host.facts.rolling.as_ref().filter(|mark| mark.member_id == seat.member.id) {
                // The others are started first, as it could not become healthy without them.
                Some(mark) if mark.is_forward_only && !seat.is_healthy() && self.has_other_stopped(seat) => {}
                Some(mark) if mark.is_forward_only && !seat.is_healthy() => jobs.extend(self.forward(host, seat)),
                Some(mark) => jobs.extend(self.settlement(host, seat, mark)),
                None => {}
            }
        }
        (!jobs.is_empty()).then(|| Plan { jobs, sequel: Some(Vec::new()), ..Plan::default() })
    }

    fn has_other_stopped(&self, seat: &Seat) -> bool {
        !self.cluster.has_quorum() && self.roster().stopped().any(|other| other.seat.member.id != seat.member.id)
    }

    /// Nothing if it would take a healthy member from a cluster that needs a repair first.
    fn settlement(&self, host: Candidate<'_>, seat: &Seat, mark: &Rolling) -> Option<Job> {
        let Rolling { before, after, .. } = mark;
        let is_untouched = mark.has_same_process(&host.facts.survey);
        // After a power cut the old program may run with the new settings, which mean something else to it.
        let has_arrived = seat.is_healthy()
            && host.facts.installation().and_then(|found| found.runtime()) == Some(after.runtime)
            && (before.etcd_version == after.etcd_version || host.facts.version() != Some(before.etcd_version));
        let puts_back = !mark.is_forward_only && (is_untouched || !has_arrived);
        let others = || self.cluster.voters().filter(|other| other.member.id != seat.member.id);
        let (restarts, config) = (puts_back && !is_untouched, MemberConfig::as_found(host));
        let takes_one_out = restarts && seat.is_healthy();
        (!takes_one_out || others().all(Seat::is_healthy)).then(|| {
            Job::Settle(Settlement {
                config: MemberConfig { unit: before.unit.clone(), ..config },
                mark: mark.clone(),
                puts_back,
                restarts,
                pauses_writes: takes_one_out && self.pauses_writes(),
                awaits_health: restarts && others().all(|other| other.status().is_some()),
            })
        })
    }

    /// It gets what the inventory asks for now, and another start.
    fn forward(&mut self, host: Candidate<'a>, seat: &'a Seat) -> Vec<Job> {
        let Some(member) = host.settled_as(seat) else { return Vec::new() };
        let roll = self.reconfigured(&member, &[]).unwrap_or_else(|| Roll::new(&member, Purpose::Reconfigure));
        let roll = Roll { is_forward_only: true, ..roll };
        let stage = roll.changes_software.then(|| Job::Stage(roll.clone()));
        stage.into_iter().chain([self.checked(&member, roll)]).collect()
    }
}
