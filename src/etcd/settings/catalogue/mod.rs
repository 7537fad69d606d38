//! Which settings each version of etcd has, and which values they take.

pub mod conflicts;
pub mod literals;
mod types;
mod values;

pub use self::conflicts::conflicts;
pub use self::types::{Type, type_of};
pub use self::values::{expected_instead, is_same_value};
use crate::etcd::Version;
use crate::wording::near_miss;

/// The releases whose binaries `SETTINGS` was compared with. A later patch may have gained a setting.
const COMPARED: [Version; 6] = [
    Version::new(2, 21),
    Version::new(3, 15),
    Version::new(4, 23),
    Version::new(5, 36),
    Version::new(6, 17),
    Version::new(7, 4),
];
/// Boolean settings, each with the feature gate that replaces it. 3.6 has both forms, and 3.7 has only the gate.
pub const GATES: [(&str, &str); 6] = [
    ("experimental-initial-corrupt-check", "InitialCorruptCheck"),
    ("experimental-compact-hash-check-enabled", "CompactHashCheck"),
    ("experimental-enable-lease-checkpoint", "LeaseCheckpoint"),
    ("experimental-enable-lease-checkpoint-persist", "LeaseCheckpointPersist"),
    ("experimental-stop-grpc-service-on-defrag", "StopGRPCServiceOnDefrag"),
    ("experimental-txn-mode-write-with-shared-buffer", "TxnModeWriteWithSharedBuffer"),
];
const FOR_EVER: u32 = u32::MAX;

/// The first and the last minor version that have each group of settings. Those that scaleup decides
/// itself are left out.
const SETTINGS: [(u32, u32, &str); 15] = [
    (
        2,
        FOR_EVER,
        "auth-token auto-compaction-retention auto-tls cors discovery-fallback election-timeout enable-pprof \
         grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout heartbeat-interval initial-cluster-token \
         initial-election-tick-advance max-request-bytes max-snapshots max-wals metrics peer-auto-tls \
         quota-backend-bytes snapshot-count strict-reconfig-check",
    ),
    (2, 4, "debug log-output log-package-levels"),
    (
        2,
        5,
        "enable-v2 proxy proxy-dial-timeout proxy-failure-wait proxy-read-timeout proxy-refresh-interval \
         proxy-write-timeout",
    ),
    (2, 6, "discovery discovery-proxy"),
    (
        3,
        FOR_EVER,
        "auto-compaction-mode cipher-suites client-crl-file listen-metrics-urls max-txn-ops peer-cert-allowed-cn \
         peer-crl-file",
    ),
    (3, 5, "experimental-enable-v2v3"),
    (3, 6, "experimental-corrupt-check-time experimental-initial-corrupt-check"),
    (
        4,
        FOR_EVER,
        "auth-token-ttl backend-batch-interval backend-batch-limit bcrypt-cost client-cert-allowed-hostname \
         discovery-srv-name enable-grpc-gateway host-whitelist log-level log-outputs logger max-concurrent-streams \
         peer-cert-allowed-hostname pre-vote unsafe-no-fsync",
    ),
    (4, 4, "experimental-backend-bbolt-freelist-type"),
    (
        4,
        6,
        "experimental-compaction-batch-limit experimental-enable-lease-checkpoint \
         experimental-enable-lease-checkpoint-persist experimental-peer-skip-client-san-verification \
         experimental-warning-apply-duration experimental-watch-progress-notify-interval",
    ),
    (
        5,
        FOR_EVER,
        "backend-bbolt-freelist-type client-cert-file client-key-file enable-log-rotation listen-client-http-urls \
         log-rotation-config-json peer-client-cert-file peer-client-key-file raft-read-timeout raft-write-timeout \
         self-signed-cert-validity socket-reuse-address socket-reuse-port tls-max-version tls-min-version \
         v2-deprecation",
    ),
    (
        5,
        6,
        "experimental-bootstrap-defrag-threshold-megabytes experimental-compact-hash-check-enabled \
         experimental-compact-hash-check-time experimental-compaction-sleep-interval \
         experimental-distributed-tracing-address experimental-distributed-tracing-instance-id \
         experimental-distributed-tracing-sampling-rate experimental-distributed-tracing-service-name \
         experimental-downgrade-check-time experimental-enable-distributed-tracing experimental-memory-mlock \
         experimental-snapshot-catchup-entries experimental-stop-grpc-service-on-defrag \
         experimental-txn-mode-write-with-shared-buffer",
    ),
    (6, 6, "experimental-warning-unary-request-duration"),
    (6, FOR_EVER, "feature-gates log-format max-learners"),
    (
        6,
        FOR_EVER,
        "bootstrap-defrag-threshold-megabytes compact-hash-check-time compaction-batch-limit compaction-sleep-interval \
         corrupt-check-time distributed-tracing-address distributed-tracing-instance-id \
         distributed-tracing-sampling-rate distributed-tracing-service-name downgrade-check-time \
         enable-distributed-tracing memory-mlock peer-skip-client-san-verification snapshot-catchup-entries \
         warning-apply-duration warning-unary-request-duration watch-progress-notify-interval",
    ),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Support {
    Present,
    Misspelt(&'static str),
    Since(Version),
    /// Holds the first minor version that lacks the setting.
    Removed(Version),
    Unheard,
}

fn entries() -> impl Iterator<Item = (&'static str, u32, u32)> {
    SETTINGS.iter().flat_map(|(first, last, keys)| keys.split_whitespace().map(|key| (key, *first, *last)))
}

pub fn support(key: &str, version: Version) -> Support {
    let judge = |(_, first, last): (&str, u32, u32)| match version.without_patch() {
        series if series < Version::new(first, 0) => Support::Since(Version::new(first, 0)),
        series if series > Version::new(last, 0) => Support::Removed(Version::new(last, 0).next_series()),
        _ => Support::Present,
    };
    let present = || entries().filter(|entry| judge(*entry) == Support::Present).map(|(key, ..)| key);
    let prefixed = || present().find(|known| known.strip_prefix("experimental-") == Some(key));
    match (entries().find(|(known, ..)| *known == key).map(judge), prefixed()) {
        (Some(Support::Present), _) => Support::Present,
        (_, Some(meant)) => Support::Misspelt(meant),
        (Some(support), None) => support,
        (None, None) => near_miss(key, present()).map_or(Support::Unheard, Support::Misspelt),
    }
}

/// Whether an earlier version had this setting and `version` doesn't. etcd ignores such a setting as an environment
/// variable, and refuses it as a flag.
pub fn is_removed(key: &str, version: Version) -> bool {
    matches!(support(key, version), Support::Removed(_))
}

/// The name and the value of each gate in a `feature-gates` setting.
pub fn gates_in(setting: &str) -> impl Iterator<Item = (&str, &str)> {
    setting.split(',').filter_map(|gate| gate.split_once('=')).map(|(name, value)| (name.trim(), value.trim()))
}

/// Whether `SETTINGS` lists every setting of this version, so that an unlisted one is sure not to exist.
pub fn is_complete_for(version: Version) -> bool {
    COMPARED.iter().any(|compared| compared.is_same_series(version) && version <= *compared)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_judged_by_version() {
        for (key, minor, expected) in [
            ("snapshot-count", 2, Support::Present),
            ("snapshot-cuont", 5, Support::Misspelt("snapshot-count")),
            ("corrupt-check-time", 5, Support::Misspelt("experimental-corrupt-check-time")),
            ("pre-vote", 3, Support::Since(Version::new(4, 0))),
            ("debug", 5, Support::Removed(Version::new(5, 0))),
            ("colour", 5, Support::Unheard),
        ] {
            assert_eq!(support(key, Version::new(minor, 9)), expected, "{key}");
        }
    }
}
