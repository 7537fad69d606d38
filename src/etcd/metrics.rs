//! Reads the database's size, its last compaction and the disk's latency from a member's metrics.

/// With fewer samples than this, the syncs that etcd makes as it starts would dominate the percentile.
const FEWEST_SYNCS: f64 = 100.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metrics {
    pub db_used_bytes: Option<u64>,
    /// The 99th percentile of the WAL's fsync time since etcd started, rounded up to a histogram bucket's bound.
    pub wal_sync_seconds: Option<f64>,
    /// The 99th percentile of the database's commit time, rounded up in the same way.
    pub commit_seconds: Option<f64>,
    /// The revision of the last compaction, or 0 if there has been none. etcd reports it from 3.4.
    pub compacted: Option<i64>,
    /// The Unix time of the last compaction, or 0 if there has been none since etcd started. etcd reports it from 3.5.
    pub compacted_at: Option<i64>,
}

impl Metrics {
    pub(super) fn parse(metrics: &str) -> Self {
        Self {
            db_used_bytes: value(metrics, "etcd_mvcc_db_total_size_in_use_in_bytes").map(|bytes| bytes as u64),
            wal_sync_seconds: percentile_99(metrics, "etcd_disk_wal_fsync_duration_seconds"),
            commit_seconds: percentile_99(metrics, "etcd_disk_backend_commit_duration_seconds"),
            compacted: value(metrics, "etcd_debugging_mvcc_compact_revision").map(|revision| (revision as i64).max(0)),
            compacted_at: value(metrics, "etcd_debugging_mvcc_db_compaction_last").map(|time| time as i64),
        }
    }
}

fn value(metrics: &str, name: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

fn percentile_99(metrics: &str, histogram: &str) -> Option<f64> {
    let total = value(metrics, &format!("{histogram}_count")).filter(|total| *total >= FEWEST_SYNCS)?;
    let bucket = |line: &str| {
        let (bound, count) = line.strip_prefix(histogram)?.strip_prefix("_bucket{le=\"")?.split_once("\"} ")?;
        Some((bound.parse::<f64>().ok().filter(|bound| bound.is_finite())?, count.parse::<f64>().ok()?))
    };
    let buckets = || metrics.lines().filter_map(bucket);
    buckets().find(|(_, count)| *count >= 0.99 * total).or_else(|| buckets().next_back()).map(|(bound, _)| bound)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentile_is_the_first_bucket_that_holds_it() {
        let histogram = |counts: [u32; 3]| {
            let buckets = ["0.008", "0.064", "+Inf"].iter().zip(counts);
            let lines: String = buckets.map(|(bound, count)| format!("h_bucket{{le=\"{bound}\"}} {count}\n")).collect();
            percentile_99(&format!("{lines}h_count {}\n", counts[2]), "h")
        };
        assert_eq!(histogram([990, 1000, 1000]), Some(0.008));
        assert_eq!(histogram([989, 1000, 1000]), Some(0.064));
        assert_eq!(histogram([0, 0, 1000]), Some(0.064));
        assert_eq!(histogram([0, 0, 99]), None);
    }
}
