//! What stands in the way of changing the cluster as it is.

use super::quorum::quorum;
use super::roster::{Candidate, Roster};
use super::{Blocker, MemberConfig, Planner};
use crate::etcd::{Alarm, Feature};
use crate::observe::{Observed, Seat};
use crate::problem::Problem;
use crate::spec::Goal;

impl Planner<'_> {
    pub(super) fn no_quorum(&self) -> Blocker {
        self.hidden_quorum().unwrap_or_else(|| Blocker::NoQuorum { voters: self.voter_lines() })
    }

    /// A majority that runs and doesn't say that it lacks a leader may only be out of scaleup's reach.
    pub(super) fn hidden_quorum(&self) -> Option<Blocker> {
        let may_serve = |seat: &&Seat| {
            let runs = |host: Candidate<'_>| {
                host.facts.runs_etcd()
                    && self.has_intact_data(host, seat)
                    && !self.wish.orders.replace.contains(host.name)
            };
            self.host_of(seat).is_some_and(runs) && seat.status().is_none_or(|status| status.leader.is_some())
        };
        let is_majority = self.cluster.voters().filter(may_serve).count() >= quorum(self.cluster.voters().count());
        is_majority.then(|| Blocker::HiddenQuorum { voters: self.voter_lines() })
    }

    fn voter_lines(&self) -> Vec<String> {
        let line = |seat: &Seat| {
            let is_broken = self.host_of(seat).is_some_and(|host| host.wish.is_broken);
            let group = if is_broken { " (in [broken_etcd], so its data isn't used)" } else { "" };
            format!("{}: {}{group}", seat.label(), seat.ailment().unwrap_or_default())
        };
        let mut lines: Vec<String> = self.cluster.voters().map(line).collect();
        lines.sort();
        lines
    }

    pub(super) fn raise_objections(&mut self, roster: &Roster<'_>) {
        self.judge_unseen_hosts();
        for seat in &roster.unresolved {
            match &seat.host {
                None if self.awaited_voter().is_some() && seat.member.is_pending() => {}
                None if seat.member.is_pending() => self.refuse(Blocker::ForeignPending(seat.member.clone())),
                None => self.refuse(Blocker::Unlisted(seat.member.clone())),
                Some(host) if self.observation.host(host).is_some() => {
                    self.refuse(Blocker::Unhealthy { host: host.clone(), ailment: seat.ailment().unwrap_or_default() });
                }
                Some(_) => {}
            }
        }
        self.judge_alarms(roster);
        let changes_members = !roster.newcomers.is_empty() || !roster.departures.is_empty();
        if changes_members || self.wish.orders.new_ca || self.cluster.has_alarm(Alarm::Corrupt) {
            self.refuse_authentication();
        }
        for member in roster.settled.iter().filter(|_| !roster.newcomers.is_empty()) {
            if !member.version.has(Feature::Supported) {
                self.refuse(Blocker::VersionTooOld { host: member.host.name.to_owned(), version: member.version });
            }
            self.refuse_force_flag(member.host);
        }
    }

    pub(super) fn judge_unseen_hosts(&mut self) {
        for (name, facts) in &self.observation.hosts {
            let Some(problem) = facts.why_unknown().cloned() else { continue };
            let note =
                |what: &str, remedy: &str| Problem { remedy: Some(remedy.to_owned()), ..problem.clone().context(what) };
            match (self.is_wanted(name), self.cluster.seat_of(name)) {
                // It is meant to be thrown away.
                (false, None) if self.wish.bootstrap_host() == Some(name) => {}
                (false, _) => {
                    self.warn(note("not cleaned up", "Keep it in [old_etcd], and run scaleup again if it comes back."))
                }
                (true, None) if !matches!(self.wish.orders.goal, Goal::Converge) => {
                    self.warn(note("left out", "Once it is back or rebuilt, run scaleup without `recover`."));
                }
                (true, Some(seat)) if seat.status().is_none() => self.refuse(Blocker::MissingMember(problem)),
                (true, _) => self.refuse(Blocker::Unseen(problem)),
            }
        }
    }

    fn judge_alarms(&mut self, roster: &Roster<'_>) {
        let cluster = self.cluster;
        match &cluster.alarms {
            None => self.warn(
                Problem::new("a dry run doesn't check for alarms before etcd 3.4, as that would write to its log")
                    .remedy("A real run does, and so does `scaleup status`."),
            ),
            Some(Observed::Unknown(problem)) if self.blockers.is_empty() && cluster.has_quorum() => {
                self.refuse(Blocker::Unseen(
                    problem.clone().context("can't list the alarms").remedy("Run this again."),
                ));
            }
            Some(_) => {}
        }
        match (cluster.has_alarm(Alarm::NoSpace), roster.newcomers.is_empty()) {
            (true, true) => self.warn(Blocker::NoSpace.explain()),
            (true, false) => self.refuse(Blocker::NoSpace),
            (false, _) => {}
        }
        // Only --replace settles a tie: a group says where a host should be, not whose data is right.
        let is_given_up = |seat: &Seat| self.wish.orders.replace.contains(&seat.name());
        let odd: Vec<&Seat> =
            cluster.seats.iter().filter(|seat| cluster.is_odd_one_out(seat) && !is_given_up(seat)).collect();
        let is_disputed = roster.staying().any(|member| {
            cluster.is_odd_one_out(member.seat) && odd.iter().any(|other| other.fingerprint != member.seat.fingerprint)
        });
        let is_uncompared =
            cluster.seats.len() == 1 && roster.newcomers.is_empty() && matches!(self.wish.orders.goal, Goal::Converge);
        let is_outvoted = roster.staying().any(|member| cluster.is_outvoted(member.seat));
        if cluster.has_alarm(Alarm::Corrupt) && (is_disputed || is_outvoted || is_uncompared) {
            let mut suspects: Vec<String> = odd.into_iter().map(Seat::name).collect();
            suspects.sort();
            self.refuse(Blocker::Corrupt { is_outvoted, suspects });
        }
    }

    pub(super) fn refuse_force_flag(&mut self, host: Candidate<'_>) {
        let at_next_start = host
            .facts
            .installation()
            .map(|found| found.unit.as_ref().map_or_else(|| found.settings(), |unit| unit.settings.clone()));
        if at_next_start.is_some_and(|settings| settings.is_on("force-new-cluster")) {
            self.refuse(Blocker::ForceFlag { host: host.name.to_owned() });
        }
    }

    /// `planned` are the members that get a new config.
    pub(super) fn refuse_duplicates(&mut self, roster: &Roster<'_>, planned: &[&MemberConfig]) {
        let unchanged = roster.staying().filter(|member| planned.iter().all(|config| config.host != member.host.name));
        let mut all: Vec<_> = unchanged
            .map(|member| (member.host.name, member.seat.member.name.as_str(), member.seat.member.routable_peer_url()))
            .collect();
        for config in planned {
            let url = &config.peer.url;
            for (other, name, other_url) in &all {
                let hosts = [(*other).to_owned(), config.host.clone()];
                if *name == config.name {
                    self.refuse(Blocker::SameName { hosts: hosts.clone(), name: config.name.clone() });
                }
                if other_url.as_ref().is_some_and(|other| other.address == url.address && other.port == url.port) {
                    self.refuse(Blocker::SameAddress { hosts, address: url.address.clone() });
                }
            }
            all.push((&config.host, &config.name, Some(url.clone())));
        }
    }
}
