//! Plans the membership changes that turn the observed cluster into the one in the inventory, and puts the operations
//! in a safe order.

pub mod classify;
mod convert_container;
pub mod convert_localhost;
pub mod join;
pub mod remove;
mod same_cluster;

use self::classify::{CurrentMember, MembershipDiff};
use super::tls::policy::Security;
use super::{Blocker, Conversion, Disarming, Join, MemberConfig, Operation, OperationKind, Plan, Planner};
use crate::etcd::Alarm;
use crate::model::KnownAuthority;

#[derive(Clone, Debug, serde::Serialize)]
pub struct Start {
    #[serde(skip)]
    pub config: MemberConfig,
    /// True if its etcd is running already, and is only waiting for the other members.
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
        let (diff, awaited) = (self.diff(), self.awaited_voter());
        if diff.gains_by_starting(self.cluster) {
            return Some(self.start_first(&diff));
        }
        if !self.cluster.has_quorum() && awaited.is_none() {
            return self.block(self.no_quorum(&diff));
        }
        let plan = self.changes(&diff);
        // The outage is the most pressing thing to say, whatever else is wrong.
        let is_joining = diff.newcomers.iter().any(|newcomer| newcomer.pending.is_some());
        if let Some(observed) = awaited.filter(|_| !is_joining || !self.blockers.is_empty()) {
            self.refuse(Blocker::VoterNeverStarted {
                host: observed.host.clone().unwrap_or_else(|| observed.member.peer_urls.join(",")),
            });
        }
        plan
    }

    fn start_first(&mut self, diff: &MembershipDiff<'a>) -> Plan {
        diff.stopped().for_each(|member| self.refuse_force_flag(member.host));
        // Members that are taking writes can't be compared on disk. They are compared by hash, and etcd gives hashes
        // only to root, so scaleup must be able to log in.
        if self.cluster.has_quorum() || self.copies().iter().any(|copy| copy.storage.is_changing) {
            self.refuse_authentication();
        }
        let start = |member: &CurrentMember<'_>| {
            Operation::Start(Start {
                config: MemberConfig::as_found(member.host),
                is_running: member.host.facts.runs_etcd(),
            })
        };
        let starts = diff.settled.iter().filter(|member| !member.observed.is_healthy()).map(start).collect();
        let mut later = Planner::new(self.spec, self.observation, self.cluster);
        let rest = later.changes(diff);
        self.followed_by(starts, self.cluster.voters().count(), later.finish(rest))
    }

    /// Plans the membership changes in a safe order. Members that don't serve are removed first. Then come a new CA,
    /// the conversion and the joins. Serving members leave last, or just before their own host joins again.
    fn changes(&mut self, diff: &MembershipDiff<'a>) -> Option<Plan> {
        self.raise_objections(diff);
        self.require_safe_removals(diff);
        let roll = self.trust_roll(diff);
        let Growth { conversion, joins, signers } = self.growth(diff, roll.as_ref().map(|roll| &roll.authority))?;
        let voters_after = diff.staying().count() + joins.len();
        let staying = diff.staying().next().map(|member| MemberConfig::as_found(member.host));
        let anchor = staying.or_else(|| joins.first().map(|join| join.config.clone()));
        let anchor = anchor.or_else(|| self.blockers.is_empty().then(|| self.block(Blocker::NoWantedHost))?)?;

        // A voter that is registered but not running weakens the cluster now, so its join runs as early as it can.
        let can_join_at_once = diff.departures.iter().all(|departure| departure.is_serving);
        let (urgent, joins): (Vec<Join>, _) =
            joins.into_iter().partition(|join| can_join_at_once && join.is_registered && !join.as_learner);
        let (early_copies, mut late_copies): (Vec<Operation>, _) =
            self.key_copies(diff, &anchor).into_iter().partition(|_| diff.staying().next().is_some());
        let mut operations: Vec<Operation> = urgent.into_iter().map(Operation::Join).chain(early_copies).collect();
        operations.extend(self.retire_outsiders(diff));
        operations.extend(self.departures(diff, &anchor, |departure| !departure.is_serving));
        operations.extend(roll.into_iter().flat_map(|roll| roll.members).map(Operation::Trust));
        let first_part = operations.len();

        // Drop a copy of a CA's key if a join places that key anyway, as it does for a CA that scaleup made.
        let is_kept = |ca| joins.iter().flat_map(|join| &join.config.kept_cas).any(|kept| kept.certificate == ca);
        late_copies
            .retain(|operation| !matches!(operation, Operation::CopyCa(copy) if is_kept((*copy.authority).clone())));
        operations.extend(conversion.map(Operation::Convert));
        for join in joins {
            let host = Some(&join.config.host);
            operations
                .extend(self.departures(diff, &anchor, |one| one.is_serving && one.observed.host.as_ref() == host));
            operations.push(Operation::Join(join));
        }
        operations.extend(late_copies);
        let is_replaced = |host: &String| self.spec.members.contains_key(host);
        operations
            .extend(self.departures(diff, &anchor, |one| one.is_serving && !one.observed.host.iter().any(is_replaced)));
        operations.extend(self.key_deletions(&operations));
        let disarming = Disarming { config: anchor, alarm: Alarm::Corrupt };
        operations.extend(self.cluster.has_alarm(Alarm::Corrupt).then_some(Operation::Disarm(disarming)));
        self.count_voters(&mut operations);

        // Newcomers are checked against the CAs that the members are observed to trust. So after adding a CA, the rest
        // is planned again from a new observation.
        let rolls = operations.iter().any(|operation| operation.kind() == OperationKind::Trust);
        let predicted = rolls.then(|| operations.split_off(first_part));
        let client_bundle = self.client_bundle(diff).filter(|_| !rolls);
        Some(Plan { operations, predicted, signers, client_bundle, voters_after, ..Plan::default() })
    }

    fn growth(&mut self, diff: &MembershipDiff<'a>, new_authority: Option<&KnownAuthority>) -> Option<Growth> {
        let converts = !diff.newcomers.is_empty() && diff.needs_conversion();
        if diff.newcomers.is_empty() {
            return Some(Growth { signers: new_authority.into_iter().cloned().collect(), ..Growth::default() });
        }
        let reference_member = diff.reference_member().or_else(|| self.block(Blocker::NoReferenceMember))?;
        let security = Security::decide(self, reference_member, converts, new_authority)
            .map_err(|blocker| self.refuse(blocker))
            .ok()?;
        let conversion = if converts { Some(self.conversion(reference_member, diff, &security)?) } else { None };
        let mut joins = self.joins(diff, reference_member, conversion.as_ref(), &security);
        self.require_way_back(reference_member, conversion.as_ref(), &mut joins);
        let configs: Vec<&MemberConfig> = conversion
            .iter()
            .map(|conversion| &conversion.config)
            .chain(joins.iter().map(|join| &join.config))
            .collect();
        self.refuse_duplicates(diff, &configs);
        Some(Growth { signers: security.signers_used(&configs), conversion, joins })
    }

    fn count_voters(&self, operations: &mut [Operation]) {
        let mut voters = self.cluster.voters().count();
        for operation in operations {
            match operation {
                Operation::Remove(removal) => {
                    removal.voters_before = voters;
                    voters = voters.saturating_sub(usize::from(!removal.is_learner));
                }
                Operation::Join(join) => voters += usize::from(join.as_learner || !join.is_registered),
                _ => {}
            }
        }
    }
}
