//! Sorts the members and the listed hosts by what is to become of them.

use crate::etcd::integrity::Damage;
use crate::etcd::wal::Log;
use crate::etcd::{Member, Settings, Version};
use crate::model::{Account, Cluster, HostFacts, Installation, Seat};
use crate::plan::Planner;
use crate::plan::quorum::{Tally, quorum};
use crate::spec::{Goal, MemberWish};

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub wish: &'a MemberWish,
    pub facts: &'a HostFacts,
}

/// A voter whose join is long finished, and that serves or is about to be started.
pub struct Settled<'a> {
    pub host: Candidate<'a>,
    pub seat: &'a Seat,
    pub version: Version,
    pub installation: &'a Installation,
    pub settings: Settings,
}

pub struct Newcomer<'a> {
    pub host: Candidate<'a>,
    /// Left by a run that was interrupted.
    pub pending: Option<&'a Seat>,
    /// The member that it replaces, on the same host.
    pub former: Option<&'a Seat>,
    /// Folders of used data that are to be set aside.
    pub discards: Vec<String>,
}

pub struct Departure<'a> {
    pub seat: &'a Seat,
    /// It serves meanwhile, so it goes last. One that doesn't goes first, as etcd adds no member while it is listed.
    pub is_serving: bool,
}

#[derive(Default)]
pub struct Roster<'a> {
    pub settled: Vec<Settled<'a>>,
    /// In the order of joining.
    pub newcomers: Vec<Newcomer<'a>>,
    pub departures: Vec<Departure<'a>>,
    /// Members that are none of the above: unlisted, unseen, or unwell for no reason that scaleup can mend.
    pub unresolved: Vec<&'a Seat>,
    pub danger_of_starting: Option<String>,
}

impl<'a> Roster<'a> {
    /// The member that newcomers take after: the oldest version, since all the others accept it.
    pub fn model(&self) -> Option<&Settled<'a>> {
        self.settled.iter().min_by_key(|member| (member.version, self.departs(member.seat)))
    }

    pub fn departs(&self, seat: &Seat) -> bool {
        self.departures.iter().any(|departure| departure.seat.member.id == seat.member.id)
    }

    pub fn staying(&self) -> impl Iterator<Item = &Settled<'a>> {
        self.settled.iter().filter(|member| !self.departs(member.seat))
    }

    /// Whether the member that a newcomer replaces serves until its turn comes.
    pub fn replaces_in_turn(&self, newcomer: &Newcomer<'_>) -> bool {
        newcomer.former.is_some() && self.settled.iter().any(|member| member.host.name == newcomer.host.name)
    }

    /// Once those that don't serve have been removed.
    pub fn serving_voters(&self) -> usize {
        self.staying().count() + self.departures.iter().filter(|departure| departure.is_serving).count()
    }

    pub fn stopped(&self) -> impl Iterator<Item = &Settled<'a>> {
        self.settled.iter().filter(|member| !member.host.facts.runs_etcd() && !member.seat.is_healthy())
    }

    /// Whether there are stopped members, and starting them is safe and leaves the cluster with quorum.
    pub fn gains_by_starting(&self, cluster: &Cluster) -> bool {
        let is_settled = |seat: &Seat| self.settled.iter().any(|member| member.seat.member.id == seat.member.id);
        let able = cluster.voters().filter(|seat| is_settled(seat) || seat.status().is_some()).count();
        self.stopped().next().is_some()
            && self.danger_of_starting.is_none()
            && (cluster.has_quorum() || able >= quorum(cluster.voters().count()))
    }
}

impl<'a> Candidate<'a> {
    pub fn settled_as(self, seat: &'a Seat) -> Option<Settled<'a>> {
        let installation = self.facts.installation()?;
        let version = seat.status().map(|status| status.version).or_else(|| self.facts.version())?;
        Some(Settled { host: self, seat, version, installation, settings: installation.settings() })
    }

    pub fn used_data(self) -> Vec<String> {
        self.facts.data().iter().filter(|folder| !folder.is_unused).map(|folder| folder.path.clone()).collect()
    }

    /// The folders that hold the data of the member that it gives an account of.
    pub fn own_data(self) -> Vec<String> {
        let ids = self.facts.account().map(|account| (account.cluster, account.member));
        let own = self.facts.data().iter().filter(|folder| ids.is_some() && folder.owner_ids() == ids);
        own.map(|folder| folder.path.clone()).collect()
    }
}

impl<'a> Planner<'a> {
    pub fn candidate(&self, name: &'a str) -> Option<Candidate<'a>> {
        Some(Candidate { name, wish: self.wish.host(name)?, facts: self.observation.host(name)? })
    }

    pub fn candidates(&self) -> Vec<Candidate<'a>> {
        self.observation.known_hosts().filter_map(|(name, _)| self.candidate(name)).collect()
    }

    pub fn host_of(&self, seat: &'a Seat) -> Option<Candidate<'a>> {
        self.candidate(seat.host.as_deref()?)
    }

    /// A voter that was added and never started can take quorum with it, until a run starts it.
    pub fn awaited_voter(&self) -> Option<&'a Seat> {
        let cluster = self.cluster;
        let started = || cluster.voters().filter(|seat| seat.member.has_started());
        let is_only_lack = !Tally { voters: cluster.voters().count(), healthy: started().count() }.has_quorum()
            && started().all(|seat| self.is_running(seat));
        cluster.voters().find(|seat| !seat.member.has_started()).filter(|_| is_only_lack)
    }

    /// One that has started without quorum answers nobody.
    fn is_running(&self, seat: &Seat) -> bool {
        let runs = |host: Candidate<'_>| host.facts.runs_etcd() && self.has_intact_data(host, seat);
        seat.status().is_some() || self.host_of(seat).is_some_and(runs)
    }

    pub fn is_wanted(&self, name: &str) -> bool {
        self.wish.members.contains_key(name)
    }

    /// Whether the operator has given up its data.
    pub fn is_to_be_rebuilt(&self, host: Candidate<'_>) -> bool {
        // The group may be left over from an earlier mishap, so it breaks no tie between differing members.
        let is_sound =
            self.cluster.seat_of(host.name).is_some_and(|seat| self.serves(seat) && !self.cluster.is_outvoted(seat));
        let damage = host.facts.storage.as_ref().and_then(|storage| storage.database_damage.as_ref());
        let has_the_only_copy = matches!(damage, Some(Damage::AheadOfCluster { .. })) || self.is_alone_elsewhere(host);
        self.wish.orders.replace.contains(host.name)
            || host.wish.is_broken && !is_sound && !self.is_member_elsewhere(host) && !has_the_only_copy
    }

    /// Or will, as soon as the voter that is half-way through its join is up.
    fn serves(&self, seat: &Seat) -> bool {
        seat.is_healthy() || self.is_running(seat) && self.awaited_voter().is_some()
    }

    fn is_sound(&self, seat: &Seat) -> bool {
        self.serves(seat) && !self.cluster.is_odd_one_out(seat) && !self.cluster.has_odd_member_list(seat)
    }

    /// Whether its unit would bring this member back, with the right data.
    pub fn has_intact_data(&self, host: Candidate<'_>, seat: &Seat) -> bool {
        self.has_own_log(host, seat) && host.facts.damage().is_none() && !self.is_outvoted_on_disk(host)
    }

    /// Whether it has a unit, and this member's log or the first part of it.
    pub fn has_own_log(&self, host: Candidate<'_>, seat: &Seat) -> bool {
        // A restore by hand can reuse the IDs of a cluster that has run, and has then lost that member's log.
        let has_run = |facts: &HostFacts| {
            facts.account().is_some_and(|account| account.cluster == self.cluster.id)
                && (facts.serves() || facts.log().is_some_and(Log::has_had_quorum))
        };
        let is_all_restored = || !self.observation.known_hosts().any(|(_, facts)| has_run(facts));
        host.facts.log().is_some_and(|log| log.has_had_quorum() || log.is_restored && is_all_restored())
            && host.facts.account().is_some_and(|account| account.is_of(self.cluster.id, &seat.member))
            && host.facts.installation().is_some_and(|found| found.unit.is_some())
    }

    pub fn roster(&self) -> Roster<'a> {
        let mut roster = Roster::default();
        let mut seats: Vec<&Seat> = self.cluster.seats.iter().collect();
        seats.sort_by_key(|seat| seat.name());
        for seat in seats {
            let is_leaving = seat.host.as_deref().map_or(self.wish.orders.prune, |name| !self.is_wanted(name));
            match self.host_of(seat) {
                _ if is_leaving => self.sort_leaver(seat, &mut roster),
                Some(host) => self.sort_member(host, seat, &mut roster),
                None => roster.unresolved.push(seat),
            }
        }
        for host in self.candidates() {
            if self.is_wanted(host.name) && self.cluster.seat_of(host.name).is_none() {
                roster.newcomers.push(Newcomer { host, pending: None, former: None, discards: self.discards(host) });
            }
        }
        let mut newcomers = std::mem::take(&mut roster.newcomers);
        // etcd admits no second member while one is unfinished.
        newcomers.sort_by_key(|one| (one.pending.is_none(), roster.replaces_in_turn(one), one.host.name));
        Roster { newcomers, danger_of_starting: self.danger_of_starting(&roster), ..roster }
    }

    /// A leaver that is down stays down, unless there is no quorum without it.
    fn sort_leaver(&self, seat: &'a Seat, roster: &mut Roster<'a>) {
        let host = self.host_of(seat);
        let is_needed = !self.cluster.has_quorum()
            && (seat.status().is_some()
                || host.is_some_and(|host| self.has_intact_data(host, seat) && !self.is_to_be_rebuilt(host)));
        // Without SSH it can't be made to trust a new CA.
        let is_in_the_way = seat.member.is_pending() || host.is_none() && self.wish.orders.new_ca;
        let is_serving = (self.is_sound(seat) || is_needed) && !is_in_the_way;
        roster.settled.extend(host.filter(|_| is_serving).and_then(|host| host.settled_as(seat)));
        roster.departures.push(Departure { seat, is_serving });
    }

    fn sort_member(&self, host: Candidate<'a>, seat: &'a Seat, roster: &mut Roster<'a>) {
        let (has_quorum, is_intact) = (self.cluster.has_quorum(), self.has_intact_data(host, seat));
        let is_resuming = self.awaited_voter().is_some();
        let is_rebuilt = self.is_to_be_rebuilt(host) && !matches!(self.wish.orders.goal, Goal::Restore(_));
        // With everyone down, the log may not show that a voter's join was finished.
        let may_vote = !seat.member.is_learner && is_intact && !has_quorum && !is_resuming;
        let has_only_own_data = host.used_data().iter().all(|path| host.own_data().contains(path));
        if seat.member.is_pending() && !may_vote && (has_only_own_data || !is_rebuilt) {
            roster.newcomers.push(Newcomer { host, pending: Some(seat), former: None, discards: Vec::new() });
        } else if is_rebuilt || !host.facts.holds_used_data() && seat.status().is_none() {
            let is_serving = self.is_sound(seat);
            roster.settled.extend(host.settled_as(seat).filter(|_| is_serving));
            roster.departures.push(Departure { seat, is_serving });
            roster.newcomers.push(Newcomer { host, pending: None, former: Some(seat), discards: host.used_data() });
        } else {
            let awaits_quorum = !has_quorum && (seat.status().is_some() || is_intact);
            let will_serve = seat.is_healthy() || awaits_quorum || is_intact && !host.facts.runs_etcd();
            match host.settled_as(seat).filter(|_| will_serve) {
                Some(member) => roster.settled.push(member),
                None => roster.unresolved.push(seat),
            }
        }
    }

    /// Where the log is too damaged to say whose the data is, the database may still show it.
    fn database_lists_a_member(&self, host: Candidate<'_>) -> bool {
        let is_listed = |stored: &Member| self.cluster.seats.iter().any(|seat| stored.is_surely(&seat.member));
        host.facts.database().is_some_and(|database| database.members.iter().any(is_listed))
    }

    /// Unasked, only the data of a member that this cluster has removed is set aside.
    fn discards(&self, host: Candidate<'a>) -> Vec<String> {
        let is_ours = |account: Account<'_>| {
            account.cluster == self.cluster.id
                && account.shares_a_member(self.cluster.seats.iter().map(|seat| &seat.member))
        };
        if self.is_to_be_rebuilt(host) || matches!(self.wish.orders.goal, Goal::Restore(_)) {
            host.used_data()
        } else if !host.facts.serves() && host.facts.account().is_some_and(is_ours) {
            host.own_data()
        } else if !host.facts.serves() && host.facts.account().is_none() && self.database_lists_a_member(host) {
            let own = host.facts.installation().map(Installation::host_data_dir);
            host.used_data()
                .into_iter()
                .filter(|path| own.as_ref().is_some_and(|own| own.trim_end_matches('/') == path))
                .collect()
        } else {
            Vec::new()
        }
    }
}
