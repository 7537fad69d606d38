//! Plans the way from the cluster as it is to the one in the inventory, and puts the jobs in a safe order.

pub mod classify;
mod convert_container;
pub mod convert_localhost;
pub mod join;
pub mod remove;
mod same_cluster;

use self::classify::{Roster, Settled};
use super::tls::policy::Security;
use super::{Blocker, Conversion, Disarming, Job, Join, MemberConfig, Operation, Plan, Planner};
use crate::etcd::Alarm;
use crate::model::KnownAuthority;

#[derive(Clone, Debug, serde::Serialize)]
pub struct Start {
    #[serde(skip)]
    pub config: MemberConfig,
    /// It only waits for the others.
    pub is_running: bool,
}

#[derive(Default)]
struct Growth {
    conversion: Option<Conversion>,
    joins: Vec<Join>,
    signers: Vec<KnownAuthority>,
}

impl<'a> Planner<'a> {
    pub(super) fn converge(&mut self) -> Option<Plan> {
        let (roster, awaited) = (self.roster(), self.awaited_voter());
        if roster.gains_by_starting(self.cluster) {
            return Some(self.start_first(&roster));
        }
        if !self.cluster.has_quorum() && awaited.is_none() {
            return self.block(self.no_quorum(&roster));
        }
        let plan = self.changes(&roster);
        // The outage is the most pressing thing to say, whatever else is wrong.
        let is_joining = roster.newcomers.iter().any(|newcomer| newcomer.pending.is_some());
        if let Some(seat) = awaited.filter(|_| !is_joining || !self.blockers.is_empty()) {
            self.refuse(Blocker::AwaitsVoter {
                host: seat.host.clone().unwrap_or_else(|| seat.member.peer_urls.join(",")),
            });
        }
        plan
    }

    fn start_first(&mut self, roster: &Roster<'a>) -> Plan {
        roster.stopped().for_each(|member| self.refuse_force_flag(member.host));
        // Members that take writes can't be compared on disk, and give their hashes only to root.
        if self.cluster.has_quorum() || self.copies().iter().any(|copy| copy.storage.is_changing) {
            self.refuse_authentication();
        }
        let start = |member: &Settled<'_>| {
            Job::Start(Start { config: MemberConfig::as_found(member.host), is_running: member.host.facts.runs_etcd() })
        };
        let starts = roster.settled.iter().filter(|member| !member.seat.is_healthy()).map(start).collect();
        let mut later = Planner::new(self.wish, self.observation, self.cluster);
        let rest = later.changes(roster);
        self.followed_by(starts, self.cluster.voters().count(), later.finish(rest))
    }

    fn changes(&mut self, roster: &Roster<'a>) -> Option<Plan> {
        self.raise_objections(roster);
        self.require_safe_removals(roster);
        let roll = self.trust_roll(roster);
        let Growth { conversion, joins, signers } = self.growth(roster, roll.as_ref().map(|roll| &roll.authority))?;
        let voters_after = roster.staying().count() + joins.len();
        let staying = roster.staying().next().map(|member| MemberConfig::as_found(member.host));
        let anchor = staying.or_else(|| joins.first().map(|join| join.config.clone()));
        let anchor = anchor.or_else(|| self.blockers.is_empty().then(|| self.block(Blocker::NoWantedHost))?)?;

        // A voter that is registered and not running weakens the cluster now, so it waits for as little as it can.
        let can_join_at_once = roster.departures.iter().all(|departure| departure.is_serving);
        let (urgent, joins): (Vec<Join>, _) =
            joins.into_iter().partition(|join| can_join_at_once && join.is_registered && !join.as_learner);
        let (early_copies, mut late_copies): (Vec<Job>, _) =
            self.key_copies(roster, &anchor).into_iter().partition(|_| roster.staying().next().is_some());
        let mut jobs: Vec<Job> = urgent.into_iter().map(Job::Join).chain(early_copies).collect();
        jobs.extend(self.retire_outsiders(roster));
        jobs.extend(self.departures(roster, &anchor, |departure| !departure.is_serving));
        jobs.extend(roll.into_iter().flat_map(|roll| roll.members).map(Job::Trust));
        let first_part = jobs.len();

        // Newcomers get the key of a CA that scaleup made anyway.
        let is_kept = |ca| joins.iter().flat_map(|join| &join.config.kept_cas).any(|kept| kept.certificate == ca);
        late_copies.retain(|job| !matches!(job, Job::CopyCa(copy) if is_kept((*copy.authority).clone())));
        jobs.extend(conversion.map(Job::Convert));
        for join in joins {
            let host = Some(&join.config.host);
            jobs.extend(self.departures(roster, &anchor, |one| one.is_serving && one.seat.host.as_ref() == host));
            jobs.push(Job::Join(join));
        }
        jobs.extend(late_copies);
        let is_replaced = |host: &String| self.wish.members.contains_key(host);
        jobs.extend(self.departures(roster, &anchor, |one| one.is_serving && !one.seat.host.iter().any(is_replaced)));
        jobs.extend(self.key_deletions(&jobs));
        let disarming = Disarming { config: anchor, alarm: Alarm::Corrupt };
        jobs.extend(self.cluster.has_alarm(Alarm::Corrupt).then_some(Job::Disarm(disarming)));
        self.count_voters(&mut jobs);

        // Newcomers are checked against what the members are seen to trust.
        let rolls = jobs.iter().any(|job| job.operation() == Operation::Trust);
        let sequel = rolls.then(|| jobs.split_off(first_part));
        let client_bundle = self.client_bundle(roster).filter(|_| !rolls);
        Some(Plan { jobs, sequel, signers, client_bundle, voters_after, ..Plan::default() })
    }

    fn growth(&mut self, roster: &Roster<'a>, new_authority: Option<&KnownAuthority>) -> Option<Growth> {
        let converts = !roster.newcomers.is_empty() && roster.needs_conversion();
        if roster.newcomers.is_empty() {
            return Some(Growth { signers: new_authority.into_iter().cloned().collect(), ..Growth::default() });
        }
        let model = roster.model().or_else(|| self.block(Blocker::NoModel))?;
        let security =
            Security::decide(self, model, converts, new_authority).map_err(|blocker| self.refuse(blocker)).ok()?;
        let conversion = if converts { Some(self.conversion(model, roster, &security)?) } else { None };
        let mut joins = self.joins(roster, model, conversion.as_ref(), &security);
        self.require_way_back(model, conversion.as_ref(), &mut joins);
        let configs: Vec<&MemberConfig> = conversion
            .iter()
            .map(|conversion| &conversion.config)
            .chain(joins.iter().map(|join| &join.config))
            .collect();
        self.refuse_duplicates(roster, &configs);
        Some(Growth { signers: security.signers_used(&configs), conversion, joins })
    }

    fn count_voters(&self, jobs: &mut [Job]) {
        let mut voters = self.cluster.voters().count();
        for job in jobs {
            match job {
                Job::Remove(removal) => {
                    removal.voters_before = voters;
                    voters = voters.saturating_sub(usize::from(!removal.is_learner));
                }
                Job::Join(join) => voters += usize::from(join.as_learner || !join.is_registered),
                _ => {}
            }
        }
    }
}
