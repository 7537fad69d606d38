//! Finds out whether etcd's own authentication is on, and whether the members accept scaleup as root.

use futures::future::join_all;

use crate::etcd::{AuthStatus, Client, no_way_in};
use crate::model::{Cluster, Observation, Observed, ObservedMember};
use crate::observe::ConnectedCluster;
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal};

impl ConnectedCluster {
    pub async fn find_root_login(&mut self, spec: &ClusterSpec, cluster: &Cluster) {
        // While there is quorum, an unhealthy member counts as open, so that a denial from it can't block its removal.
        for observed in cluster.members.iter().filter(|observed| !observed.is_healthy() && cluster.has_quorum()) {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&observed.name()) {
                facts.auth_status = AuthStatus::Open;
            }
        }
        let run_options = &spec.run_options;
        let stays_as_it_is = |name: &String| cluster.member_on(name).is_some_and(ObservedMember::is_healthy);
        let is_at_rest = spec.members.len() == cluster.members.len()
            && spec.members.keys().all(stays_as_it_is)
            && matches!(run_options.goal, Goal::Converge)
            && run_options.replace.is_empty()
            && !run_options.new_ca
            && !spec.auth.is_stated()
            && !self.observation.may_roll(spec);
        let seek = async |observed: &ObservedMember| {
            let (host, answer) =
                (observed.host.clone()?, observed.answer.known().filter(|answer| !answer.status.is_learner)?);
            let client = Client::new(self.route(&host, None).ok()?);
            Some((host, client.auth_status(answer, !is_at_rest).await))
        };
        let asked = cluster.members.iter().filter(|observed| observed.is_healthy() || !cluster.has_quorum());
        for (host, auth_status) in join_all(asked.map(seek)).await.into_iter().flatten() {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&host) {
                facts.auth_status = auth_status;
            }
        }
        if matches!(run_options.goal, Goal::Recover) && !cluster.has_quorum() {
            self.read_auth_status_from_databases(cluster);
        }
    }

    /// A stopped member can't be asked, but its database shows whether authentication is on, and who has the root role.
    fn read_auth_status_from_databases(&mut self, cluster: &Cluster) {
        for observed in cluster.members.iter().filter(|observed| observed.status().is_none()) {
            let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&observed.name()) else { continue };
            let Some(database) = facts.database().filter(|database| database.has_authentication) else { continue };
            let takes_certificates = facts.instance().is_some_and(|found| found.settings().is_on("client-cert-auth"));
            let has_certificate = self.keyring.has_certificate_for(&database.root_users, &facts.client.trust);
            if takes_certificates && has_certificate || facts.auth_status != AuthStatus::Open {
                continue;
            }
            facts.auth_status = match self.keyring.root_password {
                Some(_) => AuthStatus::Untested,
                None => AuthStatus::Denied(no_way_in()),
            };
        }
    }
}

impl Observation {
    pub fn auth_status(&self, observed: &ObservedMember) -> &AuthStatus {
        observed.host.as_deref().and_then(|host| self.host(host)).map_or(&AuthStatus::Open, |facts| &facts.auth_status)
    }

    pub fn is_admitted(&self, observed: &ObservedMember) -> bool {
        matches!(self.auth_status(observed), AuthStatus::Open | AuthStatus::Root)
    }

    pub fn has_authentication(&self, cluster: &Cluster) -> bool {
        cluster.members.iter().any(|observed| *self.auth_status(observed) != AuthStatus::Open)
    }

    /// Returns each distinct reason why a member denied access. If other members accept scaleup as root, each
    /// reason names its member.
    pub fn denials(&self, cluster: &Cluster) -> Vec<Problem> {
        let is_partial = cluster.members.iter().any(|observed| *self.auth_status(observed) == AuthStatus::Root);
        let mut denials = Vec::new();
        for observed in &cluster.members {
            let AuthStatus::Denied(problem) = self.auth_status(observed) else { continue };
            let problem = if is_partial { problem.clone().at(observed.name()) } else { problem.clone() };
            if !denials.contains(&problem) {
                denials.push(problem);
            }
        }
        denials
    }
}
