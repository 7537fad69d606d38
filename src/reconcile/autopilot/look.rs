//! One look at the cluster, and the schedule on which the members' data is compared.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::log::Log;
use super::tries;
use crate::etcd::MemberId;
use crate::model::{Cluster, Observed, Tries};
use crate::observe::{ConnectedCluster, RaftWrites, observe_with_clients};
use crate::plan::autopilot::{Evidence, Fault, find_faults};
use crate::problem::Result;
use crate::reconcile::{Context, Operator};
use crate::spec::{ClusterSpec, DataCheck};

const FULL_COMPARISON_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// Hashing or copying a larger database takes long enough to matter.
const LARGE_DATABASE_BYTES: u64 = 128 << 20;

pub struct Look {
    pub connected: ConnectedCluster,
    pub cut_off: BTreeSet<MemberId>,
    pub tries: Tries,
    pub faults: Vec<Fault>,
    /// Whether it has hashed or copied a large database, and the next look would do so again.
    pub is_costly: bool,
}

#[derive(Default)]
pub struct Comparisons {
    /// The last comparison has failed or has found a difference, so every look compares until that changes.
    is_in_doubt: bool,
    last_quick: Option<Instant>,
    last_full: Option<Instant>,
}

impl Comparisons {
    fn next(&mut self, quick_interval: Duration) -> DataCheck {
        let is_due = |last: Option<Instant>, interval: Duration| last.is_none_or(|at| at.elapsed() >= interval);
        if self.is_in_doubt || is_due(self.last_full, FULL_COMPARISON_INTERVAL) {
            DataCheck::Always
        } else if is_due(self.last_quick, quick_interval) {
            self.last_quick = Some(Instant::now());
            DataCheck::IfQuick
        } else {
            DataCheck::OnSuspicion
        }
    }

    fn note(&mut self, check: DataCheck, cluster: &Cluster) {
        if cluster.has_quorum() {
            self.is_in_doubt = cluster.has_different_data() || matches!(cluster.comparison, Some(Observed::Unknown(_)));
            self.last_full = if check == DataCheck::Always { Some(Instant::now()) } else { self.last_full };
        }
    }
}

impl Look {
    pub async fn take<O: Operator + Log>(
        spec: &ClusterSpec,
        context: &Context<'_, O>,
        comparisons: &mut Comparisons,
        reads_databases: bool,
    ) -> Result<Self> {
        let (mut looking, data_check) = (spec.clone(), comparisons.next(spec.autopilot.grace));
        let options = &mut looking.observe_options;
        (options.reads_metrics, options.reads_databases, options.data_check) = (true, reads_databases, data_check);
        let is_read_only = context.policy.is_dry_run || spec.is_unmanaged;
        let raft_writes = if is_read_only { RaftWrites::Forbidden } else { RaftWrites::Allowed };
        let connected =
            Box::pin(observe_with_clients(&looking, context.connections, context.operator, raft_writes)).await?;
        let cluster = connected.observation.cluster.as_ref().ok();
        cluster.into_iter().for_each(|cluster| comparisons.note(data_check, cluster));
        let is_costly = (reads_databases || comparisons.is_in_doubt)
            && cluster.is_some_and(|one| one.db_bytes() > LARGE_DATABASE_BYTES);
        let (cut_off, tries) = tokio::join!(connected.cut_off_members(spec), tries::read(spec, &connected));
        let mut look = Self { connected, cut_off, tries: tries?, faults: Vec::new(), is_costly };
        look.faults = find_faults(&look.evidence(spec, context.operator.now_ms()));
        Ok(look)
    }

    pub fn evidence<'a>(&'a self, spec: &'a ClusterSpec, now_ms: i64) -> Evidence<'a> {
        Evidence { spec, observation: &self.connected.observation, cut_off: &self.cut_off, tries: &self.tries, now_ms }
    }
}
