//! Sorts the members and the listed hosts into those that stay, join or leave.

use crate::etcd::integrity::Damage;
use crate::etcd::wal::Log;
use crate::etcd::{Member, MemberId, Settings, Version};
use crate::model::{Cluster, EtcdInstance, HostFacts, LocalView, ObservedMember};
use crate::plan::inputs::Inputs;
use crate::plan::membership::same_cluster::{is_alone_elsewhere, is_member_elsewhere};
use crate::plan::quorum::{VoterCount, quorum};
use crate::plan::recovery::stored_data::{find_danger_of_starting, is_outvoted_on_disk};
use crate::plan::renumber::moved::has_lost_its_address;
use crate::spec::{Goal, MemberSpec};

#[derive(Clone, Copy)]
pub struct ReachableHost<'a> {
    pub name: &'a str,
    pub spec: &'a MemberSpec,
    pub facts: &'a HostFacts,
}

/// A voter that has finished joining, and that is serving or is about to be started.
pub struct CurrentMember<'a> {
    pub host: ReachableHost<'a>,
    pub observed: &'a ObservedMember,
    pub version: Version,
    pub instance: &'a EtcdInstance,
    pub settings: Settings,
}

pub struct NewMember<'a> {
    pub host: ReachableHost<'a>,
    /// The member that an interrupted run has already registered for this host.
    pub pending: Option<&'a ObservedMember>,
    /// The member that it replaces, on the same host.
    pub former: Option<&'a ObservedMember>,
    /// Folders of used data that are to be set aside.
    pub discards: Vec<String>,
}

pub struct Departure<'a> {
    pub observed: &'a ObservedMember,
    /// True if the member still serves, and so is removed last. One that doesn't is removed first, because etcd adds no
    /// member while an unhealthy one is listed.
    pub is_serving: bool,
}

#[derive(Default)]
pub struct MembershipDiff<'a> {
    pub serving: Vec<CurrentMember<'a>>,
    /// The new members, in the order in which they join.
    pub new_members: Vec<NewMember<'a>>,
    pub departures: Vec<Departure<'a>>,
    /// Members that are none of the above: they are unlisted, unreachable, or unhealthy in a way that scaleup can't
    /// fix.
    pub unresolved: Vec<&'a ObservedMember>,
    pub danger_of_starting: Option<String>,
    /// The members that are down, and that must not be started until they have been moved to their new addresses.
    pub with_lost_address: Vec<MemberId>,
}

impl<'a> MembershipDiff<'a> {
    /// Returns the reference member, whose setup the new members copy. It is one with the oldest version, since all the
    /// other members accept that version.
    pub fn reference_member(&self) -> Option<&CurrentMember<'a>> {
        self.serving.iter().min_by_key(|member| (member.version, self.departs(member.observed)))
    }

    pub fn departs(&self, observed: &ObservedMember) -> bool {
        self.departures.iter().any(|departure| departure.observed.member.id == observed.member.id)
    }

    pub fn staying(&self) -> impl Iterator<Item = &CurrentMember<'a>> {
        self.serving.iter().filter(|member| !self.departs(member.observed))
    }

    /// Whether the member that a new member replaces keeps serving until just before that new member joins.
    pub fn replaces_one_by_one(&self, new_member: &NewMember<'_>) -> bool {
        new_member.former.is_some() && self.serving.iter().any(|member| member.host.name == new_member.host.name)
    }

    /// Returns the number of voters that are left once those that don't serve have been removed.
    pub fn serving_voters(&self) -> usize {
        self.staying().count() + self.departures.iter().filter(|departure| departure.is_serving).count()
    }

    pub fn stopped(&self) -> impl Iterator<Item = &CurrentMember<'a>> {
        self.unhealthy().filter(|member| !member.host.facts.runs_etcd())
    }

    /// Returns the members that are not healthy, but will be once they run and have quorum.
    pub fn unhealthy(&self) -> impl Iterator<Item = &CurrentMember<'a>> {
        let must_move = |member: &CurrentMember<'_>| self.with_lost_address.contains(&member.observed.member.id);
        self.serving.iter().filter(move |member| !member.observed.is_healthy() && !must_move(member))
    }

    /// Whether there are stopped members, and starting them is safe and leaves the cluster with quorum.
    pub fn gains_by_starting(&self, cluster: &Cluster) -> bool {
        let serves = |observed: &ObservedMember| {
            self.serving.iter().any(|member| member.observed.member.id == observed.member.id)
        };
        let able = cluster.voters().filter(|observed| serves(observed) || observed.status().is_some());
        let able = able.filter(|observed| !self.with_lost_address.contains(&observed.member.id)).count();
        self.stopped().next().is_some()
            && self.danger_of_starting.is_none()
            && (cluster.has_quorum() || able >= quorum(cluster.voters().count()))
    }
}

impl<'a> ReachableHost<'a> {
    pub fn as_current_member(self, observed: &'a ObservedMember) -> Option<CurrentMember<'a>> {
        let instance = self.facts.instance()?;
        let version = observed.status().map(|status| status.version).or_else(|| self.facts.version())?;
        Some(CurrentMember { host: self, observed, version, instance, settings: instance.settings() })
    }

    pub fn used_data(self) -> Vec<String> {
        self.facts.data().iter().filter(|folder| !folder.is_unused).map(|folder| folder.path.clone()).collect()
    }

    /// Returns the folders that hold the data of the member in this host's `LocalView`.
    pub fn own_data(self) -> Vec<String> {
        let ids = self.facts.local_view().map(|local_view| (local_view.cluster, local_view.member));
        let own = self.facts.data().iter().filter(|folder| ids.is_some() && folder.owner_ids() == ids);
        own.map(|folder| folder.path.clone()).collect()
    }
}

/// Returns a voter that was added but never started, if that alone is why the cluster has no quorum. Quorum comes
/// back once a run starts it.
pub fn awaited_voter<'a>(inputs: &Inputs<'a>) -> Option<&'a ObservedMember> {
    let cluster = inputs.cluster;
    let awaited = cluster.voters().find(|observed| !observed.member.has_started())?;
    let started = || cluster.voters().filter(|observed| observed.member.has_started());
    if (VoterCount { voters: cluster.voters().count(), healthy: started().count() }).has_quorum() {
        return None;
    }
    // A stopped member's log may not show that the join was finished. But a host with no data must join anyway.
    let has_no_data = inputs.host_of(awaited).is_some_and(|host| !host.facts.holds_used_data());
    let will_run = |observed: &ObservedMember| {
        let can_start = |host| has_intact_data(inputs, host, observed) && !is_to_be_given_up(inputs, host);
        is_running(inputs, observed) || has_no_data && inputs.host_of(observed).is_some_and(can_start)
    };
    started().all(will_run).then_some(awaited)
}

/// Whether the command line or the inventory says that the host's data may be lost, or that the host leaves.
fn is_to_be_given_up(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    host.spec.is_broken || inputs.spec.run_options.replace.contains(host.name) || !inputs.is_wanted(host.name)
}

/// Whether the member's etcd is running. An etcd that was started without quorum answers nobody, so a running
/// process with intact data counts too.
pub fn is_running(inputs: &Inputs<'_>, observed: &ObservedMember) -> bool {
    let runs = |host: ReachableHost<'_>| host.facts.runs_etcd() && has_intact_data(inputs, host, observed);
    observed.status().is_some() || inputs.host_of(observed).is_some_and(runs)
}

/// Whether the operator has given up the host's data, with `--replace` or `[broken_etcd]`.
pub fn is_to_be_rebuilt(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    // `[broken_etcd]` may be left over from an earlier failure, so it never breaks a tie between members whose data
    // differs.
    let is_good_member = inputs
        .cluster
        .member_on(host.name)
        .is_some_and(|observed| is_or_will_be_serving(inputs, observed) && !inputs.cluster.is_outvoted(observed));
    let damage = host.facts.storage.as_ref().and_then(|storage| storage.database_damage.as_ref());
    let has_the_only_copy = matches!(damage, Some(Damage::AheadOfCluster { .. })) || is_alone_elsewhere(inputs, host);
    inputs.spec.run_options.replace.contains(host.name)
        || host.spec.is_broken && !is_good_member && !is_member_elsewhere(inputs, host) && !has_the_only_copy
}

/// Whether the member serves, or will serve as soon as the voter that is half-way through its join is up.
fn is_or_will_be_serving(inputs: &Inputs<'_>, observed: &ObservedMember) -> bool {
    observed.is_healthy() || is_running(inputs, observed) && awaited_voter(inputs).is_some()
}

fn serves_good_data(inputs: &Inputs<'_>, observed: &ObservedMember) -> bool {
    is_or_will_be_serving(inputs, observed)
        && !inputs.cluster.is_odd_one_out(observed)
        && !inputs.cluster.has_odd_member_list(observed)
}

/// Whether the host's unit would bring this member back, with the right data.
pub fn has_intact_data(inputs: &Inputs<'_>, host: ReachableHost<'_>, observed: &ObservedMember) -> bool {
    has_own_log(inputs, host, observed) && host.facts.damage().is_none() && !is_outvoted_on_disk(inputs, host)
}

/// Whether the host has a unit, and this member's log or the first part of it.
pub fn has_own_log(inputs: &Inputs<'_>, host: ReachableHost<'_>, observed: &ObservedMember) -> bool {
    // A restore by hand can reuse the IDs of a cluster that has run, and has then lost that member's log. So a
    // freshly restored log counts only if no member of the cluster has run.
    let has_run = |facts: &HostFacts| {
        facts.local_view().is_some_and(|local_view| local_view.cluster == inputs.cluster.id)
            && (facts.serves() || facts.log().is_some_and(Log::has_had_quorum))
    };
    let is_all_restored = || !inputs.observation.known_hosts().any(|(_, facts)| has_run(facts));
    host.facts.log().is_some_and(|log| log.has_had_quorum() || log.is_restored && is_all_restored())
        && host.facts.local_view().is_some_and(|local_view| local_view.is_of(inputs.cluster.id, &observed.member))
        && host.facts.instance().is_some_and(|found| found.unit.is_some())
}

pub fn classify<'a>(inputs: &Inputs<'a>) -> MembershipDiff<'a> {
    let mut diff = MembershipDiff::default();
    let mut members: Vec<&ObservedMember> = inputs.cluster.members.iter().collect();
    members.sort_by_key(|observed| observed.name());
    for observed in members {
        diff.with_lost_address.extend(has_lost_its_address(inputs, observed).then_some(observed.member.id));
        let is_leaving = observed.host.as_deref().map_or(inputs.spec.run_options.prune, |name| !inputs.is_wanted(name));
        match inputs.host_of(observed) {
            _ if is_leaving => sort_leaving_member(inputs, observed, &mut diff),
            Some(host) => sort_member(inputs, host, observed, &mut diff),
            None => diff.unresolved.push(observed),
        }
    }
    for host in inputs.reachable_hosts() {
        if inputs.is_wanted(host.name) && inputs.cluster.member_on(host.name).is_none() {
            diff.new_members.push(NewMember {
                host,
                pending: None,
                former: None,
                discards: data_to_set_aside(inputs, host),
            });
        }
    }
    let mut new_members = std::mem::take(&mut diff.new_members);
    // An unfinished join goes first, because etcd adds no other member until it has finished.
    new_members.sort_by_key(|one| (one.pending.is_none(), diff.replaces_one_by_one(one), one.host.name));
    MembershipDiff { new_members, danger_of_starting: find_danger_of_starting(inputs, &diff), ..diff }
}

/// Adds a leaving member to `diff`. If it is down, it is not started, unless there is no quorum without it.
fn sort_leaving_member<'a>(inputs: &Inputs<'a>, observed: &'a ObservedMember, diff: &mut MembershipDiff<'a>) {
    let host = inputs.host_of(observed);
    let is_needed = !inputs.cluster.has_quorum()
        && (observed.status().is_some()
            || host.is_some_and(|host| has_intact_data(inputs, host, observed) && !is_to_be_rebuilt(inputs, host)));
    // A member whose host scaleup can't reach can't be made to trust a new CA.
    let is_in_the_way = observed.member.is_pending() || host.is_none() && inputs.spec.run_options.new_ca;
    let is_serving = (serves_good_data(inputs, observed) || is_needed) && !is_in_the_way;
    diff.serving.extend(host.filter(|_| is_serving).and_then(|host| host.as_current_member(observed)));
    diff.departures.push(Departure { observed, is_serving });
}

fn sort_member<'a>(
    inputs: &Inputs<'a>,
    host: ReachableHost<'a>,
    observed: &'a ObservedMember,
    diff: &mut MembershipDiff<'a>,
) {
    let (has_quorum, is_intact) = (inputs.cluster.has_quorum(), has_intact_data(inputs, host, observed));
    let is_resuming = awaited_voter(inputs).is_some();
    let is_rebuilt = is_to_be_rebuilt(inputs, host) && !matches!(inputs.spec.run_options.goal, Goal::Restore(_));
    // While every member is down, the log may not show that a voter's join was finished.
    let may_vote = !observed.member.is_learner && is_intact && !has_quorum && !is_resuming;
    let has_only_own_data = host.used_data().iter().all(|path| host.own_data().contains(path));
    if observed.member.is_pending() && !may_vote && (has_only_own_data || !is_rebuilt) {
        diff.new_members.push(NewMember { host, pending: Some(observed), former: None, discards: Vec::new() });
    } else if is_rebuilt || !host.facts.holds_used_data() && observed.status().is_none() {
        let is_serving = serves_good_data(inputs, observed);
        diff.serving.extend(host.as_current_member(observed).filter(|_| is_serving));
        diff.departures.push(Departure { observed, is_serving });
        diff.new_members.push(NewMember { host, pending: None, former: Some(observed), discards: host.used_data() });
    } else {
        let awaits_quorum = !has_quorum && (observed.status().is_some() || is_intact);
        let will_serve = observed.is_healthy() || awaits_quorum || is_intact && !host.facts.runs_etcd();
        match host.as_current_member(observed).filter(|_| will_serve) {
            Some(member) => diff.serving.push(member),
            None => diff.unresolved.push(observed),
        }
    }
}

/// Whether the host's database lists a member of this cluster. That can show whose the data is when the log is too
/// damaged to say.
fn database_lists_a_member(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    let is_listed = |stored: &Member| inputs.cluster.members.iter().any(|observed| stored.is_surely(&observed.member));
    host.facts.database().is_some_and(|database| database.members.iter().any(is_listed))
}

/// Returns the data folders to set aside before the host joins. Unless the operator has given the data up, or is
/// restoring a snapshot, that is only the data of a member that this cluster has removed.
fn data_to_set_aside<'a>(inputs: &Inputs<'a>, host: ReachableHost<'a>) -> Vec<String> {
    let is_ours = |local_view: LocalView<'_>| {
        local_view.cluster == inputs.cluster.id
            && local_view.shares_a_member(inputs.cluster.members.iter().map(|observed| &observed.member))
    };
    if is_to_be_rebuilt(inputs, host) || matches!(inputs.spec.run_options.goal, Goal::Restore(_)) {
        host.used_data()
    } else if !host.facts.serves() && host.facts.local_view().is_some_and(is_ours) {
        host.own_data()
    } else if !host.facts.serves() && host.facts.local_view().is_none() && database_lists_a_member(inputs, host) {
        let own = host.facts.instance().map(EtcdInstance::host_data_dir);
        host.used_data()
            .into_iter()
            .filter(|path| own.as_ref().is_some_and(|own| own.trim_end_matches('/') == path))
            .collect()
    } else {
        Vec::new()
    }
}
