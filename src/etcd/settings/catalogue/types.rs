//! The type of each setting's value.

use crate::etcd::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Switch,
    /// Holds the lowest and the highest value that etcd accepts.
    Integer(i128, i128),
    Duration,
    /// A whole number of hours or revisions, or a duration.
    Retention,
    OneOf(&'static [&'static str]),
    /// URLs that etcd binds to.
    Listeners,
    /// `*`, or URLs that have a port.
    Origins,
    CipherSuites,
    AuthToken,
    FeatureGates,
    JsonObject,
    Text,
}

const SIGNED: Type = Type::Integer(i64::MIN as i128, i64::MAX as i128);
const UNSIGNED: Type = Type::Integer(0, u64::MAX as i128);
/// etcd doesn't start with a longer election timeout, in milliseconds.
const LONGEST_ELECTION_TIMEOUT: i128 = 50_000;

/// Settings are listed without the `experimental-` prefix, since a setting keeps its type when it loses the prefix.
const TYPES: [(Type, &str); 25] = [
    (
        Type::Switch,
        "auto-tls compact-hash-check-enabled debug enable-distributed-tracing enable-grpc-gateway \
         enable-lease-checkpoint enable-lease-checkpoint-persist enable-log-rotation enable-pprof enable-v2 \
         initial-corrupt-check initial-election-tick-advance memory-mlock peer-auto-tls \
         peer-skip-client-san-verification pre-vote socket-reuse-address socket-reuse-port stop-grpc-service-on-defrag \
         strict-reconfig-check txn-mode-write-with-shared-buffer unsafe-no-fsync",
    ),
    (SIGNED, "backend-batch-limit compaction-batch-limit max-learners quota-backend-bytes"),
    (
        UNSIGNED,
        "auth-token-ttl bootstrap-defrag-threshold-megabytes max-request-bytes max-snapshots max-txn-ops max-wals \
         proxy-dial-timeout proxy-failure-wait proxy-read-timeout proxy-refresh-interval proxy-write-timeout \
         self-signed-cert-validity snapshot-catchup-entries snapshot-count",
    ),
    (Type::Integer(1, LONGEST_ELECTION_TIMEOUT), "election-timeout heartbeat-interval"),
    (Type::Integer(0, u32::MAX as i128), "max-concurrent-streams"),
    (Type::Integer(4, 31), "bcrypt-cost"),
    (Type::Integer(0, 1_000_000), "distributed-tracing-sampling-rate"),
    (
        Type::Duration,
        "backend-batch-interval compact-hash-check-time compaction-sleep-interval corrupt-check-time \
         downgrade-check-time grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout raft-read-timeout \
         raft-write-timeout warning-apply-duration warning-unary-request-duration watch-progress-notify-interval",
    ),
    (Type::Retention, "auto-compaction-retention"),
    (Type::OneOf(&["periodic", "revision"]), "auto-compaction-mode"),
    (Type::OneOf(&["array", "map"]), "backend-bbolt-freelist-type"),
    (Type::OneOf(&["exit", "proxy"]), "discovery-fallback"),
    (Type::OneOf(&["json", "console"]), "log-format"),
    (Type::OneOf(&["debug", "info", "warn", "error", "dpanic", "panic", "fatal"]), "log-level"),
    (Type::OneOf(&["zap"]), "logger"),
    (Type::OneOf(&["basic", "extensive"]), "metrics"),
    (Type::OneOf(&["off", "readonly", "on"]), "proxy"),
    (Type::OneOf(&["TLS1.2", "TLS1.3"]), "tls-max-version tls-min-version"),
    (Type::OneOf(&["write-only", "write-only-skip-check", "write-only-drop-data", "gone"]), "v2-deprecation"),
    (Type::Listeners, "listen-client-http-urls listen-metrics-urls"),
    (Type::Origins, "cors"),
    (Type::CipherSuites, "cipher-suites"),
    (Type::AuthToken, "auth-token"),
    (Type::FeatureGates, "feature-gates"),
    (Type::JsonObject, "log-rotation-config-json"),
];

/// The settings that take any text.
const TEXTS: &str = "client-cert-allowed-hostname client-cert-file client-crl-file client-key-file discovery \
                     discovery-proxy discovery-srv-name distributed-tracing-address distributed-tracing-instance-id \
                     distributed-tracing-service-name enable-v2v3 host-whitelist initial-cluster-token log-output \
                     log-outputs log-package-levels peer-cert-allowed-cn peer-cert-allowed-hostname \
                     peer-client-cert-file peer-client-key-file peer-crl-file";

/// Settings that had another type in older versions, each with the last minor version that had that type.
const EARLIER_TYPES: [(&str, u32, Type); 4] = [
    ("auto-compaction-retention", 2, Type::Integer(0, i64::MAX as i128)),
    ("cors", 3, Type::Text),
    ("logger", 4, Type::OneOf(&["capnslog", "zap"])),
    ("v2-deprecation", 5, Type::OneOf(&["not-yet", "write-only", "write-only-drop-data", "gone"])),
];

/// Returns a setting's type in the latest version that has it, or `None` if the setting is not in the catalogue.
pub fn type_of(key: &str) -> Option<Type> {
    let key = key.strip_prefix("experimental-").unwrap_or(key);
    let mut all = TYPES.into_iter().chain([(Type::Text, TEXTS)]);
    all.find(|(_, keys)| keys.split_whitespace().any(|known| known == key)).map(|(found, _)| found)
}

pub fn type_in(key: &str, version: Version) -> Option<Type> {
    let earlier = EARLIER_TYPES
        .iter()
        .find(|(known, last, _)| *known == key && version.without_patch() <= Version::new(*last, 0));
    earlier.map(|(.., found)| *found).or_else(|| type_of(key))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_setting_in_the_catalogue_has_a_type() {
        let untyped = crate::etcd::settings::catalogue::entries().filter(|(key, ..)| super::type_of(key).is_none());
        assert_eq!(untyped.collect::<Vec<_>>(), []);
    }
}
