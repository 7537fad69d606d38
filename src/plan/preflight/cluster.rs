//! Checks whether the cluster's present state allows a change: its quorum, its members' health and its alarms.

use std::collections::BTreeSet;

use crate::etcd::integrity::Damage;
use crate::etcd::{Alarm, Feature};
use crate::model::{NoCluster, Observed, ObservedMember};
use crate::plan::membership::classify::{MembershipDiff, ReachableHost};
use crate::plan::quorum::quorum;
use crate::plan::status_warnings::expiry;
use crate::plan::{Blocker, MemberConfig, Planner, restore_from};
use crate::problem::Problem;
use crate::spec::Goal;

impl Planner<'_> {
    pub fn no_quorum(&self, diff: &MembershipDiff<'_>) -> Blocker {
        let voters = self.voter_lines();
        self.hidden_quorum().unwrap_or_else(|| match diff.danger_of_starting.clone() {
            Some(danger) => Blocker::UnsafeStart { danger, voters },
            None if self.cluster.known_quorum().is_none() => Blocker::UnknownQuorum { voters },
            None => Blocker::NoQuorum { voters },
        })
    }

    /// Returns the blockers for when no host can say who the members are. Under `recover`, they also say what data is
    /// left.
    pub fn no_cluster(&self) -> Vec<Blocker> {
        let mut blockers = Blocker::for_no_cluster(self.observation);
        let has_several = matches!(self.observation.cluster, Err(NoCluster::Several(_)));
        if has_several {
            // Leave out the advice on damaged data. It depends on which of the clusters the operator means.
            blockers.retain(|one| !matches!(one, Blocker::UnsafeData(_)));
        }
        let is_recovering = self.spec.run_options.goal.starts_over() && !has_several;
        if is_recovering && blockers.iter().any(|one| matches!(one, Blocker::UnsafeData(_) | Blocker::HiddenCluster)) {
            blockers.retain(|one| !matches!(one, Blocker::UnsafeData(_) | Blocker::HiddenCluster));
            let damage =
                |host: ReachableHost<'_>| Some(format!("{}: its data is damaged: {}", host.name, host.facts.damage()?));
            blockers.push(self.no_survivor(self.reachable_hosts().into_iter().filter_map(damage).collect()));
        }
        blockers
    }

    /// Returns a blocker for each member whose certificates have expired. Starting, recovering or growing from such a
    /// member would fail, and even one that still looks healthy accepts no new connection.
    pub fn expired_members(&self) -> Vec<Blocker> {
        let expired = |observed: &ObservedMember| {
            let host =
                self.host_of(observed).filter(|host| self.is_wanted(host.name) && !self.is_to_be_rebuilt(*host))?;
            let now = host.facts.basic_facts.system.clock.now;
            let has_expired = host.facts.certificates_expire().is_some_and(|at| at < now);
            let problem = expiry(host.facts, now).filter(|_| has_expired)?;
            (observed.is_healthy() || self.has_intact_data(host, observed))
                .then(|| Blocker::CertificateExpired(problem.at(host.name)))
        };
        let mut members: Vec<&ObservedMember> = self.cluster.members.iter().collect();
        members.sort_by_key(|observed| observed.name());
        members.into_iter().filter_map(expired).collect()
    }

    /// Returns a blocker if the cluster may have a quorum that scaleup can't see. That is so when most voters are
    /// running, and none of those says that it has no leader.
    pub fn hidden_quorum(&self) -> Option<Blocker> {
        let may_serve = |observed: &&ObservedMember| {
            let runs = |host: ReachableHost<'_>| {
                host.facts.runs_etcd()
                    && self.has_intact_data(host, observed)
                    && !self.spec.run_options.replace.contains(host.name)
            };
            self.host_of(observed).is_some_and(runs) && observed.status().is_none_or(|status| status.leader.is_some())
        };
        let is_majority = self.cluster.voters().filter(may_serve).count() >= quorum(self.cluster.voters().count());
        let remedy = |observed: &ObservedMember| observed.answer.why_unknown()?.remedy.clone();
        let remedies: BTreeSet<String> = self.cluster.voters().filter(may_serve).filter_map(remedy).collect();
        is_majority
            .then(|| Blocker::HiddenQuorum { voters: self.voter_lines(), remedies: remedies.into_iter().collect() })
    }

    fn voter_lines(&self) -> Vec<String> {
        let line = |observed: &ObservedMember| {
            let is_broken = self.host_of(observed).is_some_and(|host| host.spec.is_broken);
            let group = if is_broken { " (in [broken_etcd], so its data isn't used)" } else { "" };
            format!("{}: {}{group}", observed.label(), self.unhealthy_reason(observed))
        };
        let mut lines: Vec<String> = self.cluster.voters().map(line).collect();
        lines.sort();
        lines
    }

    fn unhealthy_reason(&self, observed: &ObservedMember) -> String {
        match self.host_of(observed).filter(|host| self.is_outvoted_on_disk(*host)) {
            Some(_) => "its database differs from most of the others'".to_owned(),
            None => observed.unhealthy_reason().unwrap_or_default(),
        }
    }

    /// Returns the blocker for an unhealthy member. The usual remedy is to rebuild it, but the advice differs if it may
    /// have writes that the others lack, or if it can't be asked.
    fn unhealthy(&self, host: ReachableHost<'_>, observed: &ObservedMember) -> Blocker {
        let (name, damage) = (host.name, host.facts.storage.as_ref().and_then(|one| one.database_damage.as_ref()));
        match (damage, observed.answer.why_unknown()) {
            (Some(damage @ Damage::AheadOfCluster { .. }), _) => Blocker::UnsafeData(Problem::new(damage).at(name).remedy(format!(
                "To keep its writes, {}. That gives up whatever only the others have. To give its writes up, add --replace {name}.",
                restore_from(name)
            ))),
            (Some(damage @ Damage::DiffersFromCluster(_)), _) => Blocker::UnsafeData(Problem::new(damage).at(name).remedy(format!(
                "To rebuild it from them, add --replace {name}. If their disks were rolled back, that MAY LOSE writes which \
                 only it has; its data is set aside, and not deleted."
            ))),
            (_, Some(problem)) if observed.known_health().is_none() => {
                Blocker::HostUnknown(problem.clone().context("this member's health is unknown").at(name).remedy(format!(
                    "See its log for why it doesn't answer. If it is past mending, rebuild it from the others with --replace {name}."
                )))
            }
            _ => Blocker::MemberUnhealthy { host: name.to_owned(), unhealthy_reason: self.unhealthy_reason(observed), is_damaged: host.facts.damage().is_some() },
        }
    }

    pub fn raise_objections(&mut self, diff: &MembershipDiff<'_>) {
        self.judge_unseen_hosts();
        self.refuse_members_of_other_clusters();
        for observed in &diff.unresolved {
            match &observed.host {
                None if self.awaited_voter().is_some() && observed.member.is_pending() => {}
                None if observed.member.is_pending() => {
                    self.refuse(Blocker::UnknownPendingMember(observed.member.clone()))
                }
                None => self.refuse(Blocker::UnlistedMember(observed.member.clone())),
                Some(_) => {
                    if let Some(host) = self.host_of(observed).filter(|host| self.peers_elsewhere(*host).is_empty()) {
                        self.refuse(self.unhealthy(host, observed));
                    }
                }
            }
        }
        self.judge_alarms(diff);
        let changes_members = !diff.newcomers.is_empty() || !diff.departures.is_empty();
        if changes_members || self.spec.run_options.new_ca || self.cluster.has_alarm(Alarm::Corrupt) {
            self.refuse_authentication();
        }
        for member in diff.settled.iter().filter(|_| !diff.newcomers.is_empty()) {
            if !member.version.has(Feature::Supported) {
                self.refuse(Blocker::VersionTooOld { host: member.host.name.to_owned(), version: member.version });
            }
            self.refuse_force_flag(member.host);
        }
    }

    pub fn judge_unseen_hosts(&mut self) {
        for (name, facts) in &self.observation.hosts {
            let Some(problem) = facts.why_unknown().cloned() else { continue };
            let note =
                |what: &str, remedy: &str| Problem { remedy: Some(remedy.to_owned()), ..problem.clone().context(what) };
            match (self.is_wanted(name), self.cluster.member_on(name)) {
                // The bootstrap host is meant to be thrown away, so its absence needs no warning.
                (false, None) if self.spec.bootstrap_host() == Some(name) => {}
                (false, _) => {
                    let remedy = "Keep it in [old_etcd], and run scaleup again if it comes back.".to_owned();
                    self.warn(note("not cleaned up", &(remedy + self.advice_on_key_left_behind())));
                }
                (true, None) if !matches!(self.spec.run_options.goal, Goal::Converge) => {
                    self.warn(note("left out", "Once it is back or rebuilt, run scaleup without `recover`."));
                }
                (true, Some(observed)) if observed.status().is_none() => self.refuse(Blocker::MissingMember(problem)),
                (true, _) => self.refuse(Blocker::HostUnknown(problem)),
            }
        }
    }

    fn judge_alarms(&mut self, diff: &MembershipDiff<'_>) {
        let cluster = self.cluster;
        match &cluster.alarms {
            None => self.warn(
                Problem::new("a dry run doesn't check for alarms before etcd 3.4, as that would write to its log")
                    .remedy("A real run does, and so does `scaleup status`."),
            ),
            Some(Observed::Unknown(problem)) if self.blockers.is_empty() && cluster.has_quorum() => {
                self.refuse(Blocker::HostUnknown(
                    problem.clone().context("can't list the alarms").remedy("Run this again."),
                ));
            }
            Some(_) => {}
        }
        match (cluster.has_alarm(Alarm::NoSpace), diff.newcomers.is_empty()) {
            (true, true) => self.warn(Blocker::NoSpace.explain()),
            (true, false) => self.refuse(Blocker::NoSpace),
            (false, _) => {}
        }
        self.judge_data_of_members(diff, matches!(self.spec.run_options.goal, Goal::Converge));
        self.judge_member_lists(diff);
    }

    pub fn refuse_force_flag(&mut self, host: ReachableHost<'_>) {
        let at_next_start = host
            .facts
            .instance()
            .map(|found| found.unit.as_ref().map_or_else(|| found.settings(), |unit| unit.settings.clone()));
        if at_next_start.is_some_and(|settings| settings.is_on("force-new-cluster")) {
            self.refuse(Blocker::ForceNewClusterIsSet { host: host.name.to_owned() });
        }
    }

    /// Refuses two members with the same name or peer address. `planned` has the members that get a new config.
    pub fn refuse_duplicates(&mut self, diff: &MembershipDiff<'_>, planned: &[&MemberConfig]) {
        let unchanged = diff.staying().filter(|member| planned.iter().all(|config| config.host != member.host.name));
        let mut all: Vec<_> = unchanged
            .map(|member| {
                (member.host.name, member.observed.member.name.as_str(), member.observed.member.routable_peer_url())
            })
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
