//! Keeps the clients served while members that still work at their old addresses move to new ones.

use super::restriction::{LIST_IT, described};
use super::schedule::{ClientScheduler, LEAVE_IT};
use super::update::UpdateTime;
use crate::plan::{Blocker, Operation};
use crate::problem::Problem;

/// Whether the operation takes a client URL away from a member that is serving there.
fn takes_an_endpoint_away(operation: &Operation) -> bool {
    let Operation::Renumber(renumbering) = operation else { return false };
    let mut changes = renumbering.roll.settings.iter();
    renumbering.can_be_undone
        && (renumbering.roll.new_peer_url.is_some() || changes.any(|one| one.key.contains("client")))
}

impl ClientScheduler<'_> {
    /// Returns the client updates that must come before the operation at `index`, if that moves a serving member.
    pub fn before_move(&mut self, operations: &[Operation], index: usize) -> Result<Vec<Operation>, Vec<Blocker>> {
        let (context, projected, subject) = (self.context, &self.projected, operations[index].subject());
        let moving = projected.all.iter().position(|member| member.name == subject);
        let Some(moving) = moving.filter(|_| takes_an_endpoint_away(&operations[index])) else { return Ok(Vec::new()) };
        let voters = projected.voters();
        let has_others = projected.count_serving(&voters) > 1;

        let is_moved = |member: &String| {
            operations[..=index].iter().any(|one| one.subject() == member && takes_an_endpoint_away(one))
        };
        let cut_off = context.connections().filter(|one| one.members.iter().all(is_moved));
        let cut_off = cut_off.map(|one| (one.host.as_str(), described(one)));
        let unlisted = self.unlisted.iter().filter(|one| one.depends_on(moving, false, projected));
        let unlisted =
            unlisted.filter(|one| !one.is_stacked(projected)).map(|one| (one.host, one.program.kind.to_string()));
        let mut blockers: Vec<Blocker> =
            cut_off.chain(unlisted).map(|(host, client)| waits_for_unlisted(subject, host, &client)).collect();
        // A client whose list is unknown may depend on any member.
        blockers.extend(self.unknown.iter().map(|problem| {
            let problem = problem.clone().context(format!("moving {subject} may leave a client with no endpoint"));
            Blocker::ClientAtRisk(problem.remedy(format!("Fix that problem, or {LEAVE_IT}.")))
        }));

        let mut updates = Vec::new();
        for client in self.clients.iter_mut().filter(|client| !client.is_stacked(projected)) {
            let knows_no_other = client.follows_members() && client.program.is_running && client.discovered == [moving];
            if client.depends_on(moving, false, projected) || knows_no_other {
                let update = match context.why_excluded(client.host) {
                    Some(why) => Err((why.to_owned(), "Include this client in the run.".to_owned())),
                    // The only member's clients can be updated only once it has moved.
                    None if !has_others => Ok(None),
                    None => (client.next_update(Some(&voters), projected, context, UpdateTime::BeforeLosingMembers))
                        .map_err(|why| (why, format!("Fix that problem, or {LEAVE_IT}."))),
                };
                match update {
                    Ok(update) => updates.extend(update),
                    Err((why, remedy)) => {
                        let kind = client.program.kind;
                        let cause = format!("moving {subject} would leave {kind} with no endpoint, because {why}");
                        blockers.push(Blocker::ClientAtRisk(Problem::new(cause).at(client.host).remedy(remedy)));
                    }
                }
            }
            client.discovered.retain(|known| *known != moving);
        }
        if blockers.is_empty() { Ok(self.numbered(updates)) } else { Err(blockers) }
    }
}

fn waits_for_unlisted(member: &str, host: &str, client: &str) -> Blocker {
    let cause = format!(
        "moving {member} is blocked, because it may be the last endpoint of {client}, which scaleup doesn't manage"
    );
    Blocker::ClientAtRisk(Problem::new(cause).at(host).remedy(format!(
        "{LIST_IT} Otherwise give the client the new addresses beside the old ones, and add --assume-ready {host}."
    )))
}
