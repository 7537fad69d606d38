//! Sorts the wanted hosts into members and newcomers, and judges whether the cluster is fit to grow.

use super::{Blocker, Plan, Planner, quorum::Tally};
use crate::etcd::{Feature, Settings, Version};
use crate::host::Installation;
use crate::observe::{Cluster, HostFacts, Observed, Seat};
use crate::problem::Problem;
use crate::spec::{MemberWish, RuntimeWish};

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub wish: &'a MemberWish,
    pub facts: &'a HostFacts,
}

/// A running voter whose join is long finished.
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
}

#[derive(Default)]
pub struct Roster<'a> {
    pub settled: Vec<Settled<'a>>,
    /// In the order of joining.
    pub newcomers: Vec<Newcomer<'a>>,
}

impl<'a> Roster<'a> {
    /// The member that newcomers take after: the oldest version, since all the others accept it.
    pub fn model(&self) -> Option<&Settled<'a>> {
        self.settled.iter().min_by_key(|member| member.version)
    }
}

/// The outage is the most pressing thing to say, whatever else is wrong.
pub fn awaited_voter(cluster: &Cluster) -> Option<Blocker> {
    let seat = cluster.voters().find(|seat| !seat.member.has_started()).filter(|_| awaits_voter(cluster))?;
    Some(Blocker::AwaitsVoter { host: seat.host.clone().unwrap_or_else(|| seat.member.peer_urls.join(",")) })
}

/// A voter that was added and never started can take quorum with it, until a run starts it.
fn awaits_voter(cluster: &Cluster) -> bool {
    let started = cluster.voters().filter(|seat| seat.member.has_started()).count();
    !Tally { voters: cluster.voters().count(), healthy: started }.has_quorum()
}

impl<'a> Planner<'a> {
    pub(super) fn roster(&mut self) -> Roster<'a> {
        let mut roster = Roster::default();
        for (name, facts) in self.observation.known_hosts() {
            let Some(wish) = self.wish.members.get(name) else { continue };
            let host = Candidate { name, wish, facts };
            match self.cluster.seat_of(name) {
                Some(seat) if !seat.member.is_pending() => {
                    roster.settled.extend(seat.status().zip(facts.installation()).map(|(status, installation)| {
                        Settled { host, seat, version: status.version, installation, settings: installation.settings() }
                    }))
                }
                pending => roster.newcomers.push(Newcomer { host, pending }),
            }
        }
        // etcd admits no second member while one is unfinished.
        roster.newcomers.sort_by_key(|newcomer| newcomer.pending.is_none());
        self.judge_seats();
        if !roster.newcomers.is_empty() {
            roster.settled.iter().for_each(|member| self.judge_for_growth(member));
        }
        roster
    }

    fn judge_seats(&mut self) {
        let cluster = self.cluster;
        let awaits_voter = awaits_voter(cluster);
        for seat in &cluster.seats {
            let is_excused = seat.member.is_pending() || awaits_voter && seat.status().is_some();
            match (&seat.host, seat.ailment()) {
                (None, _) if awaits_voter && seat.member.is_pending() => self.blockers.extend(awaited_voter(cluster)),
                (None, _) if seat.member.is_pending() => self.refuse(Blocker::ForeignPending(seat.member.clone())),
                (None, _) => self.refuse(Blocker::Unlisted(seat.member.clone())),
                (Some(host), Some(ailment)) if !is_excused && self.observation.host(host).is_some() => {
                    self.refuse(Blocker::Unhealthy { host: host.clone(), ailment });
                }
                _ => {}
            }
        }
        match &cluster.alarms {
            None => self.warnings.push(
                Problem::new("a dry run doesn't check for alarms before etcd 3.4, as that would write to its log")
                    .remedy("A real run does, and so does `scaleup status`."),
            ),
            Some(Observed::Known(alarms)) => alarms.iter().for_each(|alarm| self.refuse(Blocker::Alarm(*alarm))),
            Some(Observed::Unknown(problem)) if self.blockers.is_empty() && !awaits_voter => {
                self.refuse(Blocker::Unseen(
                    problem.clone().context("can't list the alarms").remedy("Run this again."),
                ));
            }
            Some(Observed::Unknown(_)) => {}
        }
    }

    fn judge_for_growth(&mut self, member: &Settled<'_>) {
        let host = member.host.name.to_owned();
        if !member.version.has(Feature::Supported) {
            self.refuse(Blocker::VersionTooOld { host: host.clone(), version: member.version });
        }
        if member.installation.unit.as_ref().map_or(&member.settings, |unit| &unit.settings).is_on("force-new-cluster")
        {
            self.refuse(Blocker::ForceFlag { host });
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
            self.warnings.push(Problem::new(cause).at(member.host.name));
        }
    }

    pub(super) fn refuse_duplicates(&mut self, roster: &Roster<'_>, plan: &Plan) {
        let unchanged = roster.settled.iter().filter(|_| plan.conversion.is_none());
        let members = unchanged
            .map(|member| (member.host.name, member.seat.member.name.as_str(), member.seat.member.routable_peer_url()));
        let all: Vec<_> = members
            .chain(
                plan.configs()
                    .map(|config| (config.host.as_str(), config.name.as_str(), Some(config.peer.url.clone()))),
            )
            .collect();
        for (index, (host, name, url)) in
            all.iter().enumerate().filter(|(_, (host, ..))| plan.configs().any(|config| config.host == *host))
        {
            for (other, other_name, other_url) in &all[..index] {
                let hosts = [other, host].map(|name| (*name).to_owned());
                if name == other_name {
                    self.refuse(Blocker::SameName { hosts: hosts.clone(), name: (*name).to_owned() });
                }
                if let Some(url) = url.as_ref().filter(|url| {
                    other_url.as_ref().is_some_and(|other| other.address == url.address && other.port == url.port)
                }) {
                    self.refuse(Blocker::SameAddress { hosts, address: url.address.clone() });
                }
            }
        }
    }
}
