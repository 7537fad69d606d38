//! What stands in the way of changing the cluster as it is.

use super::roster::{Roster, Settled, awaited_voter};
use super::{Blocker, MemberConfig, Planner};
use crate::etcd::{Alarm, Feature};
use crate::observe::{Observed, Seat};
use crate::problem::Problem;
use crate::spec::{Goal, RuntimeWish};

impl Planner<'_> {
    pub(super) fn no_quorum(&self) -> Blocker {
        let line = |seat: &Seat| format!("{}: {}", seat.label(), seat.ailment().unwrap_or_default());
        let mut voters: Vec<String> = self.cluster.voters().map(line).collect();
        voters.sort();
        Blocker::NoQuorum { voters }
    }

    pub(super) fn raise_objections(&mut self, roster: &Roster<'_>) {
        self.judge_unseen_hosts();
        for seat in &roster.unresolved {
            match &seat.host {
                None if awaited_voter(self.cluster).is_some() && seat.member.is_pending() => {}
                None if seat.member.is_pending() => self.refuse(Blocker::ForeignPending(seat.member.clone())),
                None => self.refuse(Blocker::Unlisted(seat.member.clone())),
                Some(host) if self.observation.host(host).is_some() => {
                    self.refuse(Blocker::Unhealthy { host: host.clone(), ailment: seat.ailment().unwrap_or_default() });
                }
                Some(_) => {}
            }
        }
        self.judge_alarms(roster);
        for member in roster.settled.iter().filter(|_| !roster.newcomers.is_empty()) {
            if !member.version.has(Feature::Supported) {
                self.refuse(Blocker::VersionTooOld { host: member.host.name.to_owned(), version: member.version });
            }
            self.refuse_force_flag(member);
        }
    }

    pub(super) fn judge_unseen_hosts(&mut self) {
        for (name, facts) in &self.observation.hosts {
            let Some(problem) = facts.why_unknown().cloned() else { continue };
            let note =
                |what: &str, remedy: &str| Problem { remedy: Some(remedy.to_owned()), ..problem.clone().context(what) };
            match (self.is_wanted(name), self.cluster.seat_of(name)) {
                (false, _) => self.warn(note(
                    "not cleaned up",
                    "While it is in [old_etcd], a run that reaches it stops and disables its etcd.",
                )),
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
        if cluster.has_alarm(Alarm::NoSpace) {
            self.refuse(Blocker::NoSpace);
        }
        let mut fingerprints: Vec<_> = roster.staying().filter_map(|member| member.seat.fingerprint).collect();
        fingerprints.dedup();
        let is_uncompared =
            cluster.seats.len() == 1 && roster.newcomers.is_empty() && matches!(self.wish.orders.goal, Goal::Converge);
        if cluster.has_alarm(Alarm::Corrupt) && (fingerprints.len() > 1 || is_uncompared) {
            let odd = roster.staying().filter(|member| cluster.is_odd_one_out(member.seat));
            let suspects: Vec<String> = odd.map(|member| member.host.name.to_owned()).collect();
            self.refuse(Blocker::Corrupt { is_outvoted: suspects.len() < roster.staying().count(), suspects });
        }
    }

    pub(super) fn refuse_force_flag(&mut self, member: &Settled<'_>) {
        let at_next_start = member.installation.unit.as_ref().map_or(&member.settings, |unit| &unit.settings);
        if at_next_start.is_on("force-new-cluster") {
            self.refuse(Blocker::ForceFlag { host: member.host.name.to_owned() });
        }
    }

    /// Growing leaves members alone, which an operator who changed a variable should be told.
    pub(super) fn warn_of_unapplied_wishes(&mut self, member: &Settled<'_>) {
        let (wish, runtime) = (member.host.wish, member.installation.runtime());
        let differences = [
            ("etcd_version", wish.version.is_some_and(|version| version != member.version)),
            (
                "etcd_runtime",
                matches!(wish.runtime, Some(RuntimeWish::Exactly(wanted)) if runtime.is_some_and(|runtime| runtime != wanted)),
            ),
            (
                "etcd_settings",
                wish.settings.iter().any(|(key, value)| member.settings.get(key).unwrap_or_default() != value),
            ),
        ];
        for (variable, _) in differences.into_iter().filter(|(_, differs)| *differs) {
            let cause = format!("{variable} differs from what this member runs with; it applies to newcomers only");
            self.warn(Problem::new(cause).at(member.host.name));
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
