//! Compares the members' disks, to decide whose data can be trusted and who has the newest.

use crate::etcd::Member;
use crate::etcd::integrity::Storage;
use crate::model::{LocalView, ObservedMember};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{MembershipDiff, ReachableHost};
use crate::plan::quorum::quorum;
use crate::problem::Problem;
use crate::wording::{enumerated, joined};

/// A host whose disk holds this cluster's data, damaged or not.
#[derive(Clone, Copy)]
pub struct DataCopy<'a> {
    pub host: ReachableHost<'a>,
    pub storage: &'a Storage,
}

impl DataCopy<'_> {
    pub fn revision(self) -> Option<i64> {
        self.storage.database.as_ref().map(|database| database.revision)
    }

    /// Returns the index of the last entry that this copy shows to be committed. `revision` is the highest that the
    /// sound members have reached. A database with no later revision has nothing to add, so its index is ignored: it
    /// may be damaged.
    pub fn committed_index(self, revision: Option<i64>) -> u64 {
        let newer = self.storage.database.as_ref().filter(|database| Some(database.revision) > revision);
        self.storage.committed_index.max(newer.map_or(0, |database| database.consistent_index))
    }
}

/// Returns every copy of this cluster's data, including those that `--replace` gives up.
pub fn all_copies<'a>(inputs: &Inputs<'a>) -> Vec<DataCopy<'a>> {
    let copy = |host: ReachableHost<'a>| Some(DataCopy { host, storage: host.facts.storage.as_ref()? });
    inputs.reachable_hosts().into_iter().filter_map(copy).filter(|copy| holds_our_data(inputs, copy.host)).collect()
}

pub fn usable_copies<'a>(inputs: &Inputs<'a>) -> Vec<DataCopy<'a>> {
    let mut copies = all_copies(inputs);
    copies.retain(|copy| !inputs.spec.run_options.replace.contains(copy.host.name));
    copies
}

fn holds_our_data(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    let (cluster, local_view) = (inputs.cluster, host.facts.local_view());
    let is_by_log = |local_view: &LocalView<'_>| {
        let is_its_member =
            cluster.member_on(host.name).is_some_and(|observed| local_view.is_of(cluster.id, &observed.member));
        is_its_member
            || local_view.cluster == cluster.id
                && local_view.shares_a_member(cluster.members.iter().map(|observed| &observed.member))
    };
    let is_listed = |observed: &ObservedMember, stored: &Member| {
        stored.is_surely(&observed.member)
            || stored.has_identity_of(&observed.member) && observed.host.as_deref() == Some(host.name)
    };
    let mut stored = host.facts.database().into_iter().flat_map(|database| &database.members);
    let is_ours = match &local_view {
        _ if cluster.members.is_empty() => true,
        Some(local_view) if local_view.cluster != cluster.id => false,
        Some(local_view) if is_by_log(local_view) => true,
        None if host.facts.database().is_none() => cluster.member_on(host.name).is_some(),
        _ => stored.any(|stored| cluster.members.iter().any(|observed| is_listed(observed, stored))),
    };
    let is_removed = |local_view: LocalView<'_>| {
        cluster.members.iter().all(|observed| observed.member.id != local_view.member)
            && inputs.observation.known_hosts().any(|(_, facts)| facts.shows_removal_of(local_view.member))
    };
    is_ours && host.facts.holds_used_data() && !local_view.is_some_and(is_removed)
}

/// The copies whose databases differ from this host's.
fn differing_from<'a>(inputs: &Inputs<'a>, host: ReachableHost<'_>) -> Vec<DataCopy<'a>> {
    let Some(storage) = host.facts.storage.as_ref().filter(|storage| !storage.differences.is_empty()) else {
        return Vec::new();
    };
    usable_copies(inputs).into_iter().filter(|other| storage.differences.contains_key(other.host.name)).collect()
}

/// Whether most of the databases that were read agree with each other, and not with this host's.
pub fn is_outvoted_on_disk(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    let others = differing_from(inputs, host);
    let agree = |one: &DataCopy<'_>| others.iter().all(|other| !one.storage.differences.contains_key(other.host.name));
    !others.is_empty()
        && 2 * others.iter().filter(|one| agree(one)).count()
            > usable_copies(inputs).iter().filter(|copy| copy.revision().is_some()).count()
}

/// Returns a problem if the host's database differs from another's, and no majority shows which is right. Only the
/// operator can decide that.
pub fn describe_dispute<'a>(inputs: &Inputs<'a>, host: ReachableHost<'a>) -> Option<Problem> {
    let mut others = differing_from(inputs, host);
    others.retain(|other| !is_outvoted_on_disk(inputs, other.host));
    let storage = host.facts.storage.as_ref().filter(|_| !others.is_empty())?;
    let names: Vec<&str> = others.iter().map(|other| other.host.name).collect();
    let mut evidence = Vec::new();
    for name in &names {
        let lines = storage.differences.get(*name).map(|difference| difference.lines()).unwrap_or_default();
        evidence.extend(lines.into_iter().map(|line| format!("{} and {name}: {line}", host.name)));
    }
    let damage = |copy: &DataCopy<'_>| Some(format!("{}: {}", copy.host.name, copy.storage.damage()?));
    evidence.extend(others.iter().filter_map(damage));
    let mut all = [&names[..], &[host.name]].concat();
    all.sort_unstable();
    // Two databases are seldom damaged in the same place, so the sound one has the fewest differences.
    let difference_count =
        |copy: &DataCopy<'_>| copy.storage.differences.values().map(|one| one.differing).sum::<u64>();
    let rivals = others.iter().copied().filter(|other| !other.storage.has_wrong_value());
    let likeliest = [DataCopy { host, storage }].into_iter().chain(rivals.clone()).min_by_key(difference_count)?.host;
    let against: Vec<&str> = differing_from(inputs, likeliest).iter().map(|other| other.host.name).collect();
    let (name, keep) = (likeliest.name, format!("add --replace {}", joined(&against, ",")));
    let remedy = if rivals.count() == 0 {
        format!("The logs show that only {name} is right. To keep the data of {name}, {keep}.")
    } else {
        format!(
            "Decide which member's data is right. The database of {name} differs least from the others: to keep it, \
             {keep}. To give it up, add --replace {name}. To examine a database first, save it with `scaleup snapshot \
             FILE --from HOST`."
        )
    };
    let cause = format!("the databases of {} differ, and no majority has the same data", enumerated(all));
    Some(Problem::new(cause).evidence(evidence).remedy(remedy))
}

/// Returns why the stopped members of a cluster without quorum must not be started, though each is intact by
/// itself. Returns `None` if there is no such danger.
pub fn find_danger_of_starting<'a>(inputs: &Inputs<'a>, diff: &MembershipDiff<'a>) -> Option<String> {
    let copies = Some(usable_copies(inputs)).filter(|copies| !copies.is_empty() && !inputs.cluster.has_quorum())?;
    let will_run = |copy: &&DataCopy<'_>| {
        let votes = inputs.cluster.member_on(copy.host.name).is_some_and(|observed| !observed.member.is_learner);
        let serves = diff.serving.iter().any(|member| member.host.name == copy.host.name);
        votes && (serves || copy.host.facts.runs_etcd())
    };
    let voters: Vec<&DataCopy<'_>> = copies.iter().filter(will_run).collect();
    for one in &voters {
        if let Some(other) = voters.iter().find(|other| one.storage.differences.contains_key(other.host.name)) {
            return Some(format!("the databases of {} and {} differ", one.host.name, other.host.name));
        }
    }

    // Raft trusts that a committed entry is on a majority. If disks have lost it, a majority without it would write
    // over it.
    let revision = voters.iter().filter_map(|copy| copy.revision()).max();
    let (committed, source_host) = copies.iter().map(|copy| (copy.committed_index(revision), copy.host.name)).max()?;
    let lacks_it = |copy: &&&DataCopy<'_>| copy.host.facts.log().is_none_or(|log| log.position.index < committed);
    let behind: Vec<&str> = voters.iter().filter(lacks_it).map(|copy| copy.host.name).collect();
    (behind.len() >= quorum(inputs.cluster.voters().count())).then(|| {
        format!(
            "{source_host} shows that entry {committed} was committed, and {} would continue without it",
            enumerated(behind)
        )
    })
}
