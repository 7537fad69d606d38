//! Checks whether a snapshot may be restored over these hosts.

use crate::etcd::{ClusterId, Feature, Member};
use crate::plan::MemberConfig;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::resume::was_restored_from;
use crate::problem::Problem;
use crate::spec::SnapshotFile;
use crate::wording::{count, enumerated, joined};

/// Describes a member as `NAME at PEER-URL`, for a plan or a refusal.
pub fn describe(member: &Member) -> String {
    format!("{} at {}", member.label(), member.peer_urls.join(","))
}

fn routable_peer_urls<'m>(members: impl Iterator<Item = &'m Member>) -> Vec<String> {
    let mut urls: Vec<String> = members.filter_map(|member| Some(member.routable_peer_url()?.to_string())).collect();
    urls.sort();
    urls
}

/// Returns the members' hosts. If no log or running member gives a member list, returns every host that has a
/// database.
fn data_holders<'a>(inputs: &Inputs<'a>) -> Vec<ReachableHost<'a>> {
    if inputs.cluster.members.is_empty() {
        return inputs.reachable_hosts().into_iter().filter(|host| host.facts.database().is_some()).collect();
    }
    inputs.cluster.members.iter().filter_map(|observed| inputs.host_of(observed)).collect()
}

/// Returns the members. If no log or running member gives a member list, returns every member that a database
/// lists.
fn present_members<'a>(inputs: &Inputs<'a>) -> Vec<&'a Member> {
    if !inputs.cluster.members.is_empty() {
        return inputs.cluster.members.iter().map(|observed| &observed.member).collect();
    }
    let databases = data_holders(inputs).into_iter().filter_map(|host| host.facts.database());
    let mut members: Vec<&Member> = databases.flat_map(|database| &database.members).collect();
    members.sort_by_key(|member| member.id);
    members.dedup_by_key(|member| member.id);
    members
}

/// Whether anything shows that the snapshot was taken from the cluster on these hosts, before or after an earlier
/// restore.
pub fn is_own_snapshot(inputs: &Inputs<'_>, file: &SnapshotFile) -> bool {
    let (cluster, theirs) = (inputs.cluster, &file.contents.members);
    let ours = || present_members(inputs).into_iter();
    let shares_a_member = ours().any(|one| theirs.iter().any(|other| one.is_surely(other)));
    // A restore gives the cluster and its members new IDs.
    let urls = routable_peer_urls(ours());
    let has_same_urls = !urls.is_empty() && urls == routable_peer_urls(theirs.iter());
    let saved = file.cluster_file.as_deref();
    let is_from_a_member = saved.and_then(|saved| saved.hostname.as_ref()).is_some_and(|hostname| {
        data_holders(inputs).iter().any(|host| host.facts.basic_facts.system.hostname == *hostname)
    });
    let has_same_id = saved.is_some_and(|saved| saved.cluster_id == Some(cluster.id));
    let is_on_localhost = urls.is_empty() && routable_peer_urls(theirs.iter()).is_empty();
    shares_a_member
        || was_restored_from(&file.sha256, cluster.id, inputs.observation)
        || has_same_urls
        || has_same_id && (cluster.id != ClusterId::OF_DEFAULTS || is_from_a_member)
        || is_on_localhost && is_from_a_member
}

pub fn refuse_foreign_snapshot(inputs: &Inputs<'_>, findings: &mut Findings, file: &SnapshotFile) {
    let is_at_stake =
        |host: &ReachableHost<'_>| host.facts.holds_used_data() && !inputs.spec.run_options.replace.contains(host.name);
    let mut hosts: Vec<&str> = data_holders(inputs).into_iter().filter(is_at_stake).map(|host| host.name).collect();
    hosts.sort_unstable();
    if hosts.is_empty() || is_own_snapshot(inputs, file) {
        return;
    }
    let contents = &file.contents;
    let evidence = [
        format!("the snapshot's members: {}", joined(contents.members.iter().map(describe), "; ")),
        format!("it has {} at revision {}", count(contents.key_count as usize, "key"), contents.revision),
        format!("this cluster's members: {}", joined(present_members(inputs).into_iter().map(describe), "; ")),
    ];
    let mut holders: Vec<&str> = data_holders(inputs).iter().map(|host| host.name).collect();
    holders.sort_unstable();
    let cause = format!("scaleup can't confirm that this snapshot comes from the cluster on {}", enumerated(holders));
    findings.refuse(RecoveryBlocker::CannotRestore(Problem::new(cause).at(&file.name).evidence(evidence).remedy(
        format!(
            "Check the file and the inventory. To replace this cluster's data with the snapshot's, add --replace {}.",
            joined(&hosts, ",")
        ),
    )));
}

/// Checks that the host's etcd version and quota suit the snapshot. Otherwise these faults would show only after
/// the old members had been stopped.
pub fn require_fit_host(findings: &mut Findings, file: &SnapshotFile, config: &MemberConfig, v2_keys: usize) {
    let mut refuse = |cause: String, remedy: String| {
        findings.refuse(RecoveryBlocker::CannotRestore(Problem::new(cause).at(&config.host).remedy(remedy)));
    };
    if let Some(series) = file.contents.series().filter(|series| *series > config.version) {
        let series = series.series();
        let cause =
            format!("the snapshot is from etcd {series}, which etcd {} can't be trusted to read", config.version);
        refuse(
            cause,
            format!(
                "Set etcd_version to a {series} release, or restore a snapshot from before the upgrade to {series}."
            ),
        );
    }
    if v2_keys > 0 && config.version.has(Feature::NoV2Keys) {
        let cause = format!("the snapshot comes with v2 keys, which etcd {} can't hold", config.version);
        refuse(cause, "Set etcd_version to a 3.5 release.".to_owned());
    }
    if let Err(problem) = config.settings.check_quota(file.bytes) {
        let remedy = "Raise quota-backend-bytes. For a blank host, set it in etcd_settings. For any other host, set it \
                      in etcd's config there.";
        refuse(format!("no write would succeed after the restore: {}", problem.cause), remedy.to_owned());
    }
}
