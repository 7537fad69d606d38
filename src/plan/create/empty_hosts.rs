//! Decides whether a host has never held a member, and what an unfinished attempt to create a cluster has left on it.

use crate::etcd::wal::Log;
use crate::model::path::beneath;
use crate::model::{DEFAULT_DATA_DIR, EtcdInstance, ObservedMember, Runtime};
use crate::plan::Blocker;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{ReachableHost, is_to_be_rebuilt};
use crate::plan::quorum::quorum;
use crate::problem::Problem;

impl<'a> ReachableHost<'a> {
    /// Whether an unfinished creation has marked this host. The mark is in the data folder, so it says nothing about a
    /// volume that isn't mounted there now.
    pub fn is_being_created(self) -> bool {
        self.facts.create_facts.creation_mark.is_some()
    }

    /// Whether an unfinished creation started this etcd, and it has never been part of a quorum. If so, it holds no
    /// write.
    pub fn never_had_quorum(self) -> bool {
        self.is_being_created()
            && !self.facts.serves()
            && self.facts.log().is_some_and(Log::is_of_first_start)
            && self.used_data() == self.own_data()
    }

    pub fn is_set_to_found(self) -> bool {
        self.next_start() == Some("new")
    }

    fn next_start(self) -> Option<&'a str> {
        self.facts.instance().filter(|found| !found.is_trial())?.unit.as_ref()?.settings.get("initial-cluster-state")
    }
}

/// Whether the host's data volume may be unmounted: it has a member's files, and no unfinished run put them there.
pub fn may_be_unmounted(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    let has_peers = host.facts.instance().is_some_and(|found| found.settings().has_routable_peer_url());
    (has_peers || !host.facts.create_facts.leftover_files.is_empty())
        && inputs.cluster.member_on(host.name).is_none()
        && host.facts.unfinished.is_none()
        && !inputs.spec.run_options.replace.contains(host.name)
}

/// Refuses to create a cluster if the host shows signs of a member. A member whose data is missing can still be
/// recognised by its config and certificates.
pub fn require_blank(inputs: &Inputs<'_>, findings: &mut Findings, host: ReachableHost<'_>) {
    // The mark alone is not enough. A failed attempt may have left it beneath the mount point of a volume that is
    // now unmounted.
    let has_served =
        host.next_start() == Some("existing") && !host.facts.holds_used_data() && host.facts.log().is_none();
    if host.is_being_created() && !has_served || inputs.spec.run_options.replace.contains(host.name) {
        return;
    }
    let set_up = host.facts.instance().filter(|found| {
        found.settings().are_a_members()
            || found.runtime() != Some(Runtime::Package)
            || beneath(&found.data_dir(), DEFAULT_DATA_DIR).is_none()
    });
    let config =
        set_up.map(|found| found.unit.as_ref().and_then(|unit| unit.config_file.clone()).unwrap_or(found.label()));
    let keys = inputs.observation.authorities.iter().flat_map(|known| known.key_files_on(host.name));
    // The files of another listed cluster on this machine say nothing about this one.
    let is_another_clusters = |path: &String| {
        let is_listed =
            |other: &&EtcdInstance| other.ports().iter().any(|port| host.spec.ports_of_other_clusters.contains(port));
        host.facts.basic_facts.other_instances.iter().filter(is_listed).any(|other| {
            let is_its_config = other.unit.iter().any(|unit| unit.config_file.as_ref() == Some(path));
            is_its_config || !other.tls_files("cert-file").is_empty() && beneath(path, &other.conf_dir()).is_some()
        })
    };
    let files = host.facts.create_facts.leftover_files.iter().cloned().chain(keys);
    let mut signs: Vec<String> = config.into_iter().chain(files.filter(|path| !is_another_clusters(path))).collect();
    signs.sort();
    signs.dedup();
    if !signs.is_empty() {
        let problem =
            Problem::new("this host has no etcd data, but it has a member's files, so no new cluster is created");
        findings.refuse(Blocker::CannotCreate(problem.at(host.name).evidence(signs).remedy(format!(
            "If its data volume isn't mounted, mount it. If the data is lost, run `scaleup recover --from-snapshot \
             FILE`. To start empty, add --replace {}.",
            host.name
        ))));
    }
}

/// Returns the initial members with which an unfinished creation can be resumed. Returns `None` if there are none,
/// or if the cluster could not reach quorum with them.
pub fn unfinished_initial_members<'a>(inputs: &Inputs<'a>) -> Option<Vec<(ReachableHost<'a>, &'a ObservedMember)>> {
    let cluster = inputs.cluster;
    let initial_member = |observed: &'a ObservedMember| {
        let host = inputs.host_of(observed).filter(|host| host.is_being_created())?;
        let is_meant = (inputs.is_wanted(host.name) || host.spec.is_bootstrap) && !is_to_be_rebuilt(inputs, host);
        let has_unit = host.facts.instance().is_some_and(|found| found.unit.is_some() && !found.is_trial());
        let is_intact = match host.facts.local_view() {
            Some(local_view) => local_view.is_of(cluster.id, &observed.member) && !observed.member.is_learner,
            // A member that has published its client URLs has run, so it must not start empty under the same ID.
            None => !host.facts.holds_used_data() && host.is_set_to_found() && observed.member.client_urls.is_empty(),
        };
        (is_meant && has_unit && is_intact).then_some((host, observed))
    };
    let initial_members: Vec<_> = cluster.members.iter().filter_map(initial_member).collect();
    let is_able = |observed: &&'a ObservedMember| observed.status().is_some() || initial_member(observed).is_some();
    let reach_quorum =
        cluster.has_quorum() || cluster.voters().filter(is_able).count() >= quorum(cluster.voters().count());
    (!initial_members.is_empty() && reach_quorum).then_some(initial_members)
}
