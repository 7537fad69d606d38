//! A pure function from a wish and an observation to operations, or to everything that blocks them.

mod addresses;
mod blocker;
mod config;
mod convert;
mod join;
pub mod quorum;
mod roster;
mod security;
mod software;
#[cfg(test)]
mod tests;
mod way_back;

pub use blocker::Blocker;
pub use config::{Endpoint, MemberConfig, Provision, Tls};
pub use convert::Conversion;
pub use join::Join;
pub use security::{Signing, signing_for};

use self::roster::Roster;
use self::security::Security;
use crate::observe::{Cluster, KnownAuthority, Observation};
use crate::problem::Problem;
use crate::spec::Wish;

/// A conversion comes first, then the joins in order.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub conversion: Option<Conversion>,
    pub joins: Vec<Join>,
    /// The CAs that will sign certificates.
    pub signers: Vec<KnownAuthority>,
    pub voters_after: usize,
    pub warnings: Vec<Problem>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.conversion.is_none() && self.joins.is_empty()
    }

    pub fn configs(&self) -> impl Iterator<Item = &MemberConfig> {
        self.conversion.iter().map(|conversion| &conversion.config).chain(self.joins.iter().map(|join| &join.config))
    }
}

/// The inputs, and what has been found wrong so far.
struct Planner<'a> {
    wish: &'a Wish,
    observation: &'a Observation,
    cluster: &'a Cluster,
    blockers: Vec<Blocker>,
    warnings: Vec<Problem>,
}

pub fn plan(wish: &Wish, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    let blockers = Blocker::for_unseen(observation);
    let Ok(cluster) = &observation.cluster else { return Err(blockers) };
    let mut planner = Planner { wish, observation, cluster, blockers, warnings: Vec::new() };
    let roster = planner.roster();
    let mut plan = planner.operations(&roster).unwrap_or_default();
    if !planner.blockers.is_empty() {
        roster::awaited_voter(cluster).into_iter().for_each(|blocker| planner.refuse(blocker));
        return Err(planner.blockers);
    }
    plan.voters_after = roster.settled.len() + plan.joins.len();
    planner.warnings.extend(quorum::Tally::all_healthy(plan.voters_after).evenness_warning());
    Ok(Plan { warnings: planner.warnings, ..plan })
}

impl<'a> Planner<'a> {
    /// Nothing when there is nothing to do, or when a blocker leaves too little to go on.
    fn operations(&mut self, roster: &Roster<'a>) -> Option<Plan> {
        let converts = !roster.newcomers.is_empty() && self.needs_conversion(roster);
        roster.settled.iter().filter(|_| !converts).for_each(|member| self.warn_of_unapplied_wishes(member));
        let model = roster.model().filter(|_| !roster.newcomers.is_empty())?;
        let security = Security::decide(self, model, converts).map_err(|blocker| self.blockers.push(blocker)).ok()?;
        let conversion = if converts { Some(self.conversion(model, roster, &security)?) } else { None };
        let joins = self.joins(roster, model, conversion.as_ref(), &security);
        let mut plan = Plan { conversion, joins, ..Plan::default() };
        plan.signers = security.signers_used(&plan);
        self.refuse_duplicates(roster, &plan);
        self.require_way_back(model, &mut plan);
        Some(plan)
    }

    fn block<T>(&mut self, blocker: Blocker) -> Option<T> {
        if !self.blockers.contains(&blocker) {
            self.blockers.push(blocker);
        }
        None
    }

    fn refuse(&mut self, blocker: Blocker) {
        self.block::<()>(blocker);
    }
}
