//! Decides what the hosts in `[spare_etcd]` are to a run. A spare that is a member stays for as long as a wanted host is
//! neither a member nor up. So nothing needs to be recorded about which host it stands in for.

use crate::model::Observation;
use crate::problem::Problem;
use crate::spec::ClusterSpec;

/// Makes each spare that stands in for a host a wanted member in its place, and drops the idle spares. Any other spare
/// stays a leaving host. Returns the warnings about all that.
pub fn settle_spares(spec: &mut ClusterSpec, observation: &mut Observation) -> Vec<Problem> {
    let cluster = observation.cluster.as_ref().ok();
    let is_member = |host: &String| cluster.is_some_and(|cluster| cluster.member_on(host).is_some());
    let is_missing = |host: &&String| !is_member(host) && observation.host(host).is_none();
    let missing: Vec<String> = spec.members.keys().filter(is_missing).cloned().collect();
    let spares = spec.leaving.iter().filter(|(_, host)| host.is_spare).map(|(name, _)| name.clone());
    let (mut acting, idle): (Vec<String>, Vec<String>) = spares.partition(is_member);
    // If there are more spares than are needed, those that work stay.
    acting
        .sort_by_key(|spare| !cluster.and_then(|cluster| cluster.member_on(spare)).is_some_and(|one| one.is_healthy()));

    let mut warnings = Vec::new();
    for (spare, host) in acting.into_iter().zip(missing) {
        warnings.push(Problem::new(format!("the spare {spare} stands in for this host, which is down")).at(&host).remedy(format!(
            "Once {host} is back, run scaleup, and it takes its place again. If it is gone for good, list {spare} or another \
             host under [etcd] instead."
        )));
        spec.members.remove(&host);
        spec.members.extend(spec.leaving.remove_entry(&spare));
    }
    for spare in idle {
        let is_needless = match observation.hosts.get(&spare).and_then(|facts| facts.why_unknown()) {
            Some(problem) => {
                warnings.push(problem.clone().context("this spare can't be used"));
                cluster.is_some()
            }
            // A spare on which a repair was killed may have an etcd to be retired, though it has no data.
            None => observation.host(&spare).is_some_and(|facts| {
                !facts.holds_used_data() && (cluster.is_none() || facts.instance().is_none() || facts.runs_etcd())
            }),
        };
        if is_needless && !spec.run_options.replace.contains(&spare) {
            spec.leaving.remove(&spare);
        }
    }
    observation.hosts.retain(|name, _| spec.host(name).is_some());
    warnings
}
