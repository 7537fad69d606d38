//! Keeps kubeadm's stored configuration in step, so that its next `upgrade` or `join` undoes nothing.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Setting;
use super::client_state::Follower;
use super::projected_members::{Post, Posts};
use crate::etcd::Settings;
use crate::model::clients::{Program, ProgramKind, StoredEtcd, StoredEtcdChange};
use crate::model::{ClientFacts, Observed};
use crate::plan::{Job, MemberConfig};
use crate::problem::Problem;
use crate::spec::Kind;

#[derive(Clone, Debug, Serialize)]
pub struct KubeadmUpdate {
    /// Blank but for its host, which has the admin kubeconfig.
    #[serde(skip)]
    pub config: MemberConfig,
    pub becomes_external: bool,
    #[serde(flatten)]
    pub change: StoredEtcdChange,
}

fn api_server(facts: &ClientFacts) -> Option<&Program> {
    facts.programs.iter().find(|program| program.kind == ProgramKind::ApiServer)
}

impl Setting<'_> {
    /// One job for each Kubernetes cluster, with the members as `posts` has them. Also gives what can't be seen to.
    pub fn kubeadm_updates(&self, posts: &Posts) -> (Vec<Job>, Vec<Problem>) {
        let (mut jobs, mut unread, mut clusters) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (host, facts) in self.observation.clients.iter().filter(|(host, _)| self.spares(host).is_none()) {
            let Some(facts) = facts.known() else { continue };
            match &facts.kubeadm {
                Some(Observed::Known(stored)) if clusters.insert(&stored.uid) => {
                    let change = self.change_in(stored, host, facts, posts).filter(|change| !change.is_empty());
                    jobs.extend(change.map(|change| {
                        let becomes_external = stored.external.entries.is_empty() && !change.endpoints.is_empty();
                        Job::Kubeadm(KubeadmUpdate { config: facts.blank_config(host), becomes_external, change })
                    }));
                }
                Some(Observed::Unknown(problem)) => {
                    let problem = problem.clone().context("kubeadm's stored configuration can't be read").at(host);
                    unread.push(problem.remedy("It stays as it is. Run this again once the API server answers."));
                }
                _ => {}
            }
        }
        (jobs, if clusters.is_empty() { unread } else { Vec::new() })
    }

    fn change_in(
        &self,
        stored: &StoredEtcd,
        host: &str,
        facts: &ClientFacts,
        posts: &Posts,
    ) -> Option<StoredEtcdChange> {
        let (wish, voters) = (self.wish.clients.get(host)?, posts.voters());
        let members: Vec<&Post> = posts.all.iter().filter(|post| post.votes).collect();
        // The stored endpoints may be out of date altogether, so the API server shows whose etcd this is.
        let user = Follower::new(host, wish, facts, api_server(facts)?, posts);
        let lists_a_member = user.listed().iter().any(|at| !posts.all[*at].is_foreign);
        if !lists_a_member && !self.wish.orders.moves_clients || user.credentials.trusts_only_others(&members) {
            return None;
        }
        if stored.external.entries.is_empty() && !self.has_left_the_control_plane(&members) {
            return Some(self.change_in_stacked(stored, &members));
        }
        let follower = Follower::new(host, wish, facts, &stored.external, posts);
        if follower.is_stacked(posts) || self.hold(&voters, posts).is_some() || !follower.differs(&voters, posts) {
            return None;
        }
        let has_tls = members.iter().any(|post| post.url.as_ref().is_some_and(|url| url.tls));
        let own = user.program.tls_files.completed_by(&user.program.spare_tls_files.clone().unwrap_or_default());
        let tls_files = if has_tls { stored.external.tls_files.completed_by(&own) } else { Default::default() };
        Some(StoredEtcdChange {
            endpoints: follower.texts_for(&voters, posts),
            tls_files,
            ..StoredEtcdChange::default()
        })
    }

    /// Whether every member's host is seen to have no API server.
    fn has_left_the_control_plane(&self, members: &[&Post]) -> bool {
        members.iter().all(|post| {
            let facts = self.observation.clients.get(&post.name).or(self.others.hosts.get(&post.name));
            facts.and_then(Observed::known).is_some_and(|facts| api_server(facts).is_none())
        })
    }

    /// kubeadm writes a stacked member's manifest anew from these.
    fn change_in_stacked(&self, stored: &StoredEtcd, members: &[&Post]) -> StoredEtcdChange {
        let (orders, hosts) = (&self.wish.orders, || self.wish.members.values());
        if orders.left_out.contains(&Kind::Roll) || !orders.spared.is_empty() {
            return StoredEtcdChange::default();
        }
        // kubeadm can name only an image of the form REPOSITORY/etcd:TAG.
        let images: BTreeSet<Option<(&str, &str)>> =
            members.iter().map(|post| post.image.as_deref()?.split('@').next()?.rsplit_once("/etcd:")).collect();
        let is_pinned = stored.image_tag.is_some() || hosts().any(|host| host.stated_version().is_some());
        let (repository, tag) = images.first().filter(|_| images.len() == 1 && is_pinned).copied().flatten().unzip();
        let wished = hosts().next().map_or_else(Settings::default, |host| host.settings.clone());
        let extra_args = wished.filtered(|key, value| {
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
