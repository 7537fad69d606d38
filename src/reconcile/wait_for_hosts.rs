//! Waits for the hosts that a new cluster still lacks. No lock is held meanwhile.

use std::time::Duration;

use futures::future::select_ok;
use tokio::time::{Instant, sleep, timeout_at};

use super::context::Operator;
use crate::host::Connections;
use crate::spec::ClusterSpec;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// The pause between logins grows to this, since a host may count the failed ones while its keys are being installed.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct HostWaiter {
    deadline: Instant,
    pause: Duration,
}

impl HostWaiter {
    pub fn within(time_limit: Duration) -> Self {
        Self { deadline: Instant::now() + time_limit, pause: FIRST_PAUSE }
    }

    /// Returns true as soon as scaleup can log in to one of `hosts`, and false if the deadline passes first.
    pub async fn next(
        &mut self,
        hosts: &[String],
        spec: &ClusterSpec,
        connections: &Connections,
        operator: &impl Operator,
    ) -> bool {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let awaited: Vec<_> = spec.members.iter().filter(|(name, _)| hosts.contains(name)).collect();
        if left.is_zero() || awaited.is_empty() {
            return false;
        }
        operator.waits_for_hosts(hosts, left);
        let deadline = self.deadline;
        let trying = async {
            loop {
                sleep(self.pause).await;
                self.pause = self.pause.saturating_add(FIRST_PAUSE).min(LONGEST_PAUSE);
                connections.forget_failures();
                let logins =
                    awaited.iter().map(|(name, host)| Box::pin(connections.connect(name, &host.access, operator)));
                if select_ok(logins).await.is_ok() {
                    return;
                }
            }
        };
        timeout_at(deadline, trying).await.is_ok()
    }
}
