//! Finds out whether etcd's own authentication is on, and whether the members take scaleup for root.

use futures::future::join_all;

use crate::etcd::{Admission, Client, no_way_in};
use crate::model::{Cluster, Observation, Observed, Seat};
use crate::observe::Sighting;
use crate::problem::Problem;
use crate::spec::{Goal, Wish};

impl Sighting {
    pub async fn seek_admission(&mut self, wish: &Wish, cluster: &Cluster) {
        // One that is unwell must not stand in the way of its own removal.
        for seat in cluster.seats.iter().filter(|seat| !seat.is_healthy() && cluster.has_quorum()) {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&seat.name()) {
                facts.admission = Admission::Open;
            }
        }
        let orders = &wish.orders;
        let stays_as_it_is = |name: &String| cluster.seat_of(name).is_some_and(Seat::is_healthy);
        let is_at_rest = wish.members.len() == cluster.seats.len()
            && wish.members.keys().all(stays_as_it_is)
            && matches!(orders.goal, Goal::Converge)
            && orders.replace.is_empty()
            && !orders.new_ca
            && !wish.auth.is_stated()
            && !self.observation.may_roll(wish);
        let seek = async |seat: &Seat| {
            let (host, answer) = (seat.host.clone()?, seat.answer.known().filter(|answer| !answer.status.is_learner)?);
            let client = Client::new(self.route(&host, None).ok()?);
            Some((host, client.admission(answer, !is_at_rest).await))
        };
        let asked = cluster.seats.iter().filter(|seat| seat.is_healthy() || !cluster.has_quorum());
        for (host, admission) in join_all(asked.map(seek)).await.into_iter().flatten() {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&host) {
                facts.admission = admission;
            }
        }
        if matches!(orders.goal, Goal::Recover) && !cluster.has_quorum() {
            self.read_admission_from_databases(cluster);
        }
    }

    /// A stopped member can't be asked, but its database shows whether authentication is on, and who has the root role.
    fn read_admission_from_databases(&mut self, cluster: &Cluster) {
        for seat in cluster.seats.iter().filter(|seat| seat.status().is_none()) {
            let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&seat.name()) else { continue };
            let Some(database) = facts.database().filter(|database| database.has_authentication) else { continue };
            let takes_certificates =
                facts.installation().is_some_and(|found| found.settings().is_on("client-cert-auth"));
            let has_certificate = self.keyring.has_certificate_for(&database.root_users, &facts.client.trust);
            if takes_certificates && has_certificate || facts.admission != Admission::Open {
                continue;
            }
            facts.admission = match self.keyring.root_password {
                Some(_) => Admission::Untested,
                None => Admission::Denied(no_way_in()),
            };
        }
    }
}

impl Observation {
    pub fn admission(&self, seat: &Seat) -> &Admission {
        seat.host.as_deref().and_then(|host| self.host(host)).map_or(&Admission::Open, |facts| &facts.admission)
    }

    pub fn is_admitted(&self, seat: &Seat) -> bool {
        matches!(self.admission(seat), Admission::Open | Admission::Root)
    }

    pub fn has_authentication(&self, cluster: &Cluster) -> bool {
        cluster.seats.iter().any(|seat| *self.admission(seat) != Admission::Open)
    }

    /// Each reason once. One that doesn't hold for all names its member.
    pub fn denials(&self, cluster: &Cluster) -> Vec<Problem> {
        let is_partial = cluster.seats.iter().any(|seat| *self.admission(seat) == Admission::Root);
        let mut denials = Vec::new();
        for seat in &cluster.seats {
            let Admission::Denied(problem) = self.admission(seat) else { continue };
            let problem = if is_partial { problem.clone().at(seat.name()) } else { problem.clone() };
            if !denials.contains(&problem) {
                denials.push(problem);
            }
        }
        denials
    }
}
