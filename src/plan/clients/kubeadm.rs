//! Keeps kubeadm's stored configuration up to date, so that its next `upgrade` or `join` undoes nothing.

use std::collections::BTreeSet;

use super::Context;
use super::client_state::ClientState;
use super::projected_members::{ProjectedCluster, ProjectedMember};
use crate::etcd::Settings;
use crate::model::clients::{Program, ProgramKind, StoredEtcd, StoredEtcdChange};
use crate::model::{ClientFacts, Observed};
use crate::plan::{MemberConfig, Operation};
use crate::problem::Problem;
use crate::spec::OperationFilter;

#[derive(Clone, Debug)]
pub struct KubeadmUpdate {
    /// Only the host is meaningful here. It is the host that has the admin kubeconfig.
    pub config: MemberConfig,
    pub becomes_external: bool,
    pub change: StoredEtcdChange,
}

fn api_server(facts: &ClientFacts) -> Option<&Program> {
    facts.programs.iter().find(|program| program.kind == ProgramKind::ApiServer)
}

impl Context<'_> {
    /// Returns one operation for each Kubernetes cluster whose stored configuration is out of date for `projected`. If
    /// no stored configuration could be read, also returns the warnings that say why.
    pub fn kubeadm_updates(&self, projected: &ProjectedCluster) -> (Vec<Operation>, Vec<Problem>) {
        let (mut operations, mut unread, mut clusters) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (host, facts) in self.observation.clients.iter().filter(|(host, _)| self.why_excluded(host).is_none()) {
            let Some(facts) = facts.known() else { continue };
            match &facts.kubeadm {
                Some(Observed::Known(stored)) if clusters.insert(&stored.uid) => {
                    let change = self.change_in(stored, host, facts, projected).filter(|change| !change.is_empty());
                    operations.extend(change.map(|change| {
                        let becomes_external = stored.external.entries.is_empty() && !change.endpoints.is_empty();
                        Operation::Kubeadm(KubeadmUpdate { config: facts.blank_config(host), becomes_external, change })
                    }));
                }
                Some(Observed::Unknown(problem)) => {
                    let problem = problem.clone().context("kubeadm's stored configuration can't be read").at(host);
                    unread.push(problem.remedy(
                        "The stored configuration is left unchanged. Run this again once the API server answers.",
                    ));
                }
                _ => {}
            }
        }
        (operations, if clusters.is_empty() { unread } else { Vec::new() })
    }

    fn change_in(
        &self,
        stored: &StoredEtcd,
        host: &str,
        facts: &ClientFacts,
        projected: &ProjectedCluster,
    ) -> Option<StoredEtcdChange> {
        let (spec, voters) = (self.spec.clients.get(host)?, projected.voters());
        let members: Vec<&ProjectedMember> = projected.all.iter().filter(|member| member.votes).collect();
        // The stored endpoints may all be out of date, so the API server's own list shows which etcd cluster it uses.
        let user = ClientState::new(host, spec, facts, api_server(facts)?, projected);
        let lists_a_member = user.listed().iter().any(|at| !projected.all[*at].is_foreign);
        if !lists_a_member && !self.spec.run_options.moves_clients || user.credentials.trusts_only_others(&members) {
            return None;
        }
        if stored.external.entries.is_empty() && !self.has_left_the_control_plane(&members) {
            return Some(self.change_in_stacked(stored, &members));
        }
        let client = ClientState::new(host, spec, facts, &stored.external, projected);
        if client.is_stacked(projected)
            || self.hold(&voters, projected).is_some()
            || !client.differs(&voters, projected)
        {
            return None;
        }
        let has_tls = members.iter().any(|member| member.url.as_ref().is_some_and(|url| url.tls));
        let own = user.program.tls_files.completed_by(&user.program.spare_tls_files.clone().unwrap_or_default());
        let tls_files = if has_tls { stored.external.tls_files.completed_by(&own) } else { Default::default() };
        Some(StoredEtcdChange {
            endpoints: client.texts_for(&voters, projected),
            is_for_events: spec.uses_events_cluster,
            tls_files,
            ..StoredEtcdChange::default()
        })
    }

    /// Whether every member's host is seen to have no API server.
    fn has_left_the_control_plane(&self, members: &[&ProjectedMember]) -> bool {
        members.iter().all(|member| {
            let facts = self.observation.clients.get(&member.name).or(self.others.hosts.get(&member.name));
            facts.and_then(Observed::known).is_some_and(|facts| api_server(facts).is_none())
        })
    }

    /// Returns the image and extra arguments to store for a stacked etcd. kubeadm rewrites a stacked member's manifest
    /// from them.
    fn change_in_stacked(&self, stored: &StoredEtcd, members: &[&ProjectedMember]) -> StoredEtcdChange {
        let (run_options, hosts) = (&self.spec.run_options, || self.spec.members.values());
        if run_options.left_out.contains(&OperationFilter::Roll) || !run_options.outside_limit.is_empty() {
            return StoredEtcdChange::default();
        }
        // kubeadm can name only an image of the form REPOSITORY/etcd:TAG.
        let images: BTreeSet<Option<(&str, &str)>> =
            members.iter().map(|member| member.image.as_deref()?.split('@').next()?.rsplit_once("/etcd:")).collect();
        let is_pinned = stored.image_tag.is_some() || hosts().any(|host| host.stated_version().is_some());
        let (repository, tag) = images.first().filter(|_| images.len() == 1 && is_pinned).copied().flatten().unzip();
        let requested = hosts().next().map_or_else(Settings::default, |host| host.settings.clone());
        let extra_args = requested.filtered(|key, value| {
            hosts().all(|host| host.settings.get(key).unwrap_or_default() == value)
                && !stored.extra_args.has_value(key, value)
        });
        let unless_stored =
            |new: Option<&str>, old: &Option<String>| new.filter(|_| new != old.as_deref()).map(str::to_owned);
        StoredEtcdChange {
            image_repository: unless_stored(repository, &stored.image_repository),
            image_tag: unless_stored(tag, &stored.image_tag),
            extra_args,
            ..StoredEtcdChange::default()
        }
    }
}
