//! The current state of the cluster. Tasks ask the members through this module, since the plan may be stale.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use futures::future::join_all;

use super::poll::PollError;
use crate::etcd::{Answer, Client, ClusterId, LeadershipEpoch, Member, MemberId, Route, Url, Version};
use crate::model::Cluster;
use crate::observe::ConnectedCluster;
use crate::plan::Plan;
use crate::plan::quorum::VoterCount;
use crate::plan::{Operation, OperationKind};
use crate::problem::{Problem, Result};

struct Node {
    route: Route,
    client: Option<Client>,
    votes: bool,
}

pub struct LiveCluster {
    id: Cell<ClusterId>,
    nodes: RefCell<BTreeMap<MemberId, Node>>,
}

/// The answers that the voters gave to one round of questions, and the member list from the best of those answers.
pub struct View {
    pub members: Vec<Member>,
    pub answers: BTreeMap<MemberId, Answer>,
}

impl LiveCluster {
    /// Registers the members to ask. A member that is down is left out, so that no step waits for it, unless the plan
    /// starts it or it is waiting for a join.
    pub fn new(connected: &ConnectedCluster, cluster: &Cluster, plan: &Plan) -> Result<Self> {
        let live = Self { id: cluster.id.into(), nodes: RefCell::default() };
        for observed in &cluster.members {
            let is_starting = plan
                .operations
                .iter()
                .any(|operation| matches!(operation, Operation::Start(_)) && operation.subject() == observed.name());
            let awaits_new_member = cluster.is_silent() && plan.has(OperationKind::Join);
            if is_starting || (observed.status().is_some() || awaits_new_member) && !observed.member.is_pending() {
                live.add_route(observed.member.id, connected.route_to(cluster, observed)?, true);
            }
        }
        Ok(live)
    }

    pub fn id(&self) -> ClusterId {
        self.id.get()
    }

    pub fn start_over(&self, id: ClusterId) {
        self.id.set(id);
        self.nodes.take();
    }

    /// Records how to reach a member. `view` asks it only if `votes` is true, since a member that is still starting
    /// would delay the view.
    pub fn add_route(&self, id: MemberId, route: Route, votes: bool) {
        self.nodes.borrow_mut().insert(id, Node { route, client: None, votes });
    }

    /// Includes the member in later views. Returns true if it was not included before.
    pub fn count_as_voter(&self, id: MemberId) -> bool {
        self.nodes.borrow_mut().get_mut(&id).is_some_and(|node| !std::mem::replace(&mut node.votes, true))
    }

    pub fn forget(&self, id: MemberId) {
        self.nodes.borrow_mut().remove(&id);
    }

    /// Drops the connection to a member, because a stopping etcd waits for its clients to disconnect.
    pub fn hang_up(&self, id: MemberId) {
        self.nodes.borrow_mut().entry(id).and_modify(|node| node.client = None);
    }

    pub fn client(&self, id: MemberId) -> Result<Client> {
        let mut nodes = self.nodes.borrow_mut();
        let node = nodes.get_mut(&id).ok_or_else(|| Problem::new(format!("there is no connection to member {id}")))?;
        Ok(node.client.get_or_insert_with(|| Client::new(node.route.clone())).clone())
    }

    pub fn route(&self, id: MemberId) -> Result<Route> {
        let route = self.nodes.borrow().get(&id).map(|node| node.route.clone());
        route.ok_or_else(|| Problem::new(format!("there is no connection to member {id}")))
    }

    /// Whether a member's host can open a connection to `url`.
    pub async fn reaches(&self, id: MemberId, url: &Url) -> bool {
        let Some(from) = self.nodes.borrow().get(&id).map(|node| node.route.from.clone()) else { return false };
        from.dial(&url.address, url.port).await.is_ok()
    }

    /// Returns a client of the view's leader.
    pub fn leader(&self, view: &View) -> Result<Client, PollError> {
        Ok(self.client(view.require_leader()?)?)
    }

    pub async fn leadership_epoch(&self, id: MemberId) -> Option<LeadershipEpoch> {
        let route = self.nodes.borrow().get(&id)?.route.clone();
        route.leadership_epoch().await
    }

    /// Returns the highest cluster version that any member reports.
    pub async fn cluster_version(&self) -> Option<Version> {
        let routes: Vec<Route> = self.nodes.borrow().values().map(|node| node.route.clone()).collect();
        join_all(routes.iter().map(Route::cluster_version)).await.into_iter().flatten().max()
    }

    pub fn voter_clients(&self) -> Vec<(MemberId, Client)> {
        let ids: Vec<MemberId> = self.nodes.borrow().iter().filter(|(_, node)| node.votes).map(|(id, _)| *id).collect();
        ids.into_iter().filter_map(|id| Some((id, self.client(id).ok()?))).collect()
    }

    pub async fn view(&self) -> View {
        let asked = join_all(self.voter_clients().into_iter().map(async |(id, client)| (id, client.ask().await))).await;
        let is_itself = |id, answer: &Answer| (answer.status.cluster, answer.status.member) == (self.id(), id);
        let answers: BTreeMap<MemberId, Answer> = asked
            .into_iter()
            .filter_map(|(id, answer)| Some((id, answer.ok().filter(|answer| is_itself(id, answer))?)))
            .collect();
        let best = answers.values().max_by_key(|answer| {
            (!answer.members.is_empty(), answer.unhealthy_reason.is_none(), answer.status.is_leader())
        });
        View { members: best.map(|answer| answer.members.clone()).unwrap_or_default(), answers }
    }
}

impl View {
    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn is_healthy(&self, id: MemberId) -> bool {
        self.answers.get(&id).is_some_and(|answer| answer.unhealthy_reason.is_none() && !answer.status.is_learner)
    }

    pub fn healthy_others(&self, id: MemberId) -> impl Iterator<Item = MemberId> {
        self.answers.keys().copied().filter(move |other| *other != id && self.is_healthy(*other))
    }

    /// Whether any member reports an alarm. Before etcd 3.4, a member's status lists no alarms.
    pub fn has_alarm(&self) -> bool {
        self.answers.values().any(|answer| !answer.status.alarms.is_empty())
    }

    pub fn voter_count(&self) -> VoterCount {
        let voters = || self.members.iter().filter(|member| !member.is_learner);
        VoterCount { voters: voters().count(), healthy: voters().filter(|member| self.is_healthy(member.id)).count() }
    }

    /// Whether a majority of the voters answer, healthy or not.
    pub fn has_answering_majority(&self) -> bool {
        let answering =
            self.members.iter().filter(|member| !member.is_learner && self.answers.contains_key(&member.id));
        VoterCount { healthy: answering.count(), ..self.voter_count() }.has_quorum()
    }

    pub fn require_leader(&self) -> Result<MemberId, PollError> {
        self.leader().ok_or_else(|| PollError::not_yet("there is no healthy leader"))
    }

    pub fn leader(&self) -> Option<MemberId> {
        self.answers.iter().find(|(id, answer)| answer.status.is_leader() && self.is_healthy(**id)).map(|(id, _)| *id)
    }
}
