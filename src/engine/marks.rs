//! Leaves a plan's mark on the hosts, and takes it off again.

use futures::future::join_all;

use super::{Event, Run};
use crate::host::Unfinished;
use crate::problem::Result;

impl Run<'_> {
    /// A full disk must not stop a repair, so a failure only warns.
    pub(super) async fn mark_hosts(&self, mark: &Unfinished) {
        let results = join_all(self.inputs.sighting.hosts.values().map(|host| host.mark(mark))).await;
        for problem in results.into_iter().filter_map(Result::err) {
            self.inputs.listener.hear(&Event::Warning(&problem.context("the run can't be noted there")));
        }
    }

    /// One that stays makes a later run do less, never more, and that run says so.
    pub async fn unmark_hosts(&self) {
        let (plan, sighting) = (self.inputs.plan, self.inputs.sighting);
        let was_marked = |name: &str| sighting.observation.host(name).is_some_and(|facts| facts.unfinished.is_some());
        let marked = sighting.hosts.values().filter(|host| plan.mark.is_some() || was_marked(&host.name));
        join_all(marked.map(|host| host.unmark())).await;
    }
}
