//! Finds settings that each have the right type, but with which etcd would not start, or would accept no writes.

use super::literals::{parse_duration, parse_integer};
use super::{GATES, gates_in};
use crate::etcd::{Role, Settings, Url};
use crate::problem::Problem;

const DEFAULT_HEARTBEAT_MS: i128 = 100;
const DEFAULT_ELECTION_TIMEOUT_MS: i128 = 1000;
const LEAST_HEARTBEATS_PER_ELECTION: i128 = 5;
/// A smaller limit is probably in the wrong unit, and makes etcd reject nearly every write.
const LEAST_REQUEST_BYTES: i128 = 1024;

pub struct Conflict {
    /// The settings that are involved.
    pub keys: Vec<String>,
    pub problem: Problem,
}

impl Conflict {
    fn new(keys: &[&str], cause: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Self {
        Self { keys: keys.iter().map(|key| (*key).to_owned()).collect(), problem: Problem::new(cause).remedy(remedy) }
    }

    fn exclusion(one: &str, other: &str) -> Self {
        let cause = format!("etcd doesn't start with both {one} and {other}");
        Self::new(&[one, other], cause, "Remove one of them, by setting it to null in etcd_settings.")
    }
}

/// Returns every conflict in `settings`, which must be all the settings that one member would run with.
pub fn conflicts(settings: &Settings) -> Vec<Conflict> {
    let checks = [timing, exclusions, tls_versions, compaction, limits, logging, ports];
    checks.into_iter().flat_map(|check| check(settings)).collect()
}

fn integer(settings: &Settings, key: &str, default: i128) -> Option<i128> {
    settings.get(key).map_or(Some(default), parse_integer)
}

fn timing(settings: &Settings) -> Vec<Conflict> {
    let keys @ [heartbeat, election] = ["heartbeat-interval", "election-timeout"];
    let values =
        (integer(settings, heartbeat, DEFAULT_HEARTBEAT_MS), integer(settings, election, DEFAULT_ELECTION_TIMEOUT_MS));
    let (Some(heartbeat), Some(election)) = values else { return Vec::new() };
    let least = heartbeat.saturating_mul(LEAST_HEARTBEATS_PER_ELECTION);
    if election >= least {
        return Vec::new();
    }
    let cause = format!(
        "election-timeout ({election} ms) must be at least {LEAST_HEARTBEATS_PER_ELECTION} times heartbeat-interval \
         ({heartbeat} ms)"
    );
    vec![Conflict::new(&keys, cause, format!("Set election-timeout to {least} or more, or lower heartbeat-interval."))]
}

fn exclusions(settings: &Settings) -> Vec<Conflict> {
    let has = |key: &str| settings.get(key).is_some();
    let mut found = Vec::new();
    for (key, _) in settings.iter().filter(|(key, _)| has(key)) {
        let successor = key.strip_prefix("experimental-").filter(|successor| has(successor));
        found.extend(successor.map(|successor| Conflict::exclusion(key, successor)));
    }
    let has_gate =
        |gate: &str| gates_in(settings.get("feature-gates").unwrap_or_default()).any(|(name, _)| name == gate);
    for (switch, gate) in GATES.into_iter().filter(|(switch, gate)| has(switch) && has_gate(gate)) {
        let cause = format!("etcd doesn't start with both {switch} and the feature gate {gate}");
        let remedy = format!("Remove {switch}, by setting it to null in etcd_settings.");
        found.push(Conflict::new(&[switch, "feature-gates"], cause, remedy));
    }
    if has("peer-cert-allowed-cn") && has("peer-cert-allowed-hostname") {
        found.push(Conflict::exclusion("peer-cert-allowed-cn", "peer-cert-allowed-hostname"));
    }
    if settings.is_on("enable-v2") && settings.get("v2-deprecation").is_some_and(|stage| stage != "not-yet") {
        found.push(Conflict::exclusion("enable-v2", "v2-deprecation"));
    }
    let keys @ [checkpoint, persist] =
        ["experimental-enable-lease-checkpoint", "experimental-enable-lease-checkpoint-persist"];
    if settings.is_on(persist) && !settings.is_on(checkpoint) {
        found.push(Conflict::new(&keys, format!("{persist} needs {checkpoint}"), "Set both to true."));
    }
    for role in Role::BOTH {
        let [certificate, key] = ["client-cert-file", "client-key-file"].map(|setting| role.key(setting));
        if has(&certificate) != has(&key) {
            let cause = format!("etcd needs {certificate} and {key} together");
            found.push(Conflict::new(&[&certificate, &key], cause, "Give both, or neither."));
        }
    }
    found
}

fn tls_versions(settings: &Settings) -> Vec<Conflict> {
    let mut found = Vec::new();
    if settings.get("tls-min-version") != Some("TLS1.3") {
        return found;
    }
    if settings.get("tls-max-version") == Some("TLS1.2") {
        let keys = ["tls-min-version", "tls-max-version"];
        found.push(Conflict::new(&keys, "tls-min-version is above tls-max-version", "Give both the same version."));
    }
    if settings.get("cipher-suites").is_some() {
        let cause = "etcd does not accept cipher-suites when tls-min-version is TLS1.3";
        let remedy = "Remove one of them, by setting it to null in etcd_settings.";
        found.push(Conflict::new(&["tls-min-version", "cipher-suites"], cause, remedy));
    }
    found
}

fn compaction(settings: &Settings) -> Vec<Conflict> {
    let mut found = Vec::new();
    let duration = |key: &str| settings.get(key).and_then(parse_duration);
    let keys @ [mode, retention] = ["auto-compaction-mode", "auto-compaction-retention"];
    if settings.get(mode) == Some("revision") && duration(retention).is_some_and(|time| time > 0) {
        let cause = format!("with {mode}=revision, etcd would keep a revision for each nanosecond of {retention}");
        found.push(Conflict::new(&keys, cause, "Give a number of revisions, or set the mode to periodic."));
    }
    for key in ["experimental-compact-hash-check-time", "compact-hash-check-time"] {
        if duration(key).is_some_and(|time| time <= 0) {
            found.push(Conflict::new(&[key], format!("{key} must be above 0"), "Give a duration such as 1m."));
        }
    }
    found
}

fn limits(settings: &Settings) -> Vec<Conflict> {
    let mut found = Vec::new();
    for (key, least) in [("max-request-bytes", LEAST_REQUEST_BYTES), ("max-txn-ops", 1)] {
        if let Some(given) = integer(settings, key, least).filter(|given| (0..least).contains(given)) {
            let cause = format!("with {key}={given}, etcd would reject ordinary writes");
            found.push(Conflict::new(&[key], cause, format!("Give {least} or more.")));
        }
    }
    if settings.get("proxy").is_some_and(|mode| ["on", "readonly"].contains(&mode)) {
        found.push(Conflict::new(&["proxy"], "a proxy is not a member", "Set proxy to off."));
    }
    found
}

fn logging(settings: &Settings) -> Vec<Conflict> {
    let mut found = Vec::new();
    let outputs: Vec<&str> = settings.get("log-outputs").unwrap_or("default").split(',').collect();
    if outputs.len() > 1 && outputs.contains(&"default") {
        let cause = "log-outputs can't have `default` beside another output";
        found.push(Conflict::new(&["log-outputs"], cause, "Write stderr in place of default."));
    }
    let files = outputs.iter().filter(|output| !["default", "stderr", "stdout"].contains(output));
    if settings.is_on("enable-log-rotation") && files.count() != 1 {
        let cause = "enable-log-rotation needs exactly one file in log-outputs";
        found.push(Conflict::new(
            &["enable-log-rotation", "log-outputs"],
            cause,
            "Name exactly one file in log-outputs.",
        ));
    }
    found
}

fn ports(settings: &Settings) -> Vec<Conflict> {
    let keys = [Role::Client.listen_key(), Role::Peer.listen_key(), "listen-client-http-urls", "listen-metrics-urls"];
    let urls = |key: &str| -> Vec<Url> {
        settings.get(key).unwrap_or_default().split(',').filter_map(|url| url.parse().ok()).collect()
    };
    let overlaps = |one: &Url, other: &Url| {
        one.port == other.port
            && (one.address == other.address || one.address.is_wildcard() || other.address.is_wildcard())
    };
    let mut found = Vec::new();
    // The planner chooses the client and peer listeners, and makes sure itself that those two don't overlap.
    for (position, key) in keys.into_iter().enumerate().skip(2) {
        for earlier in &keys[..position] {
            if let Some(url) = urls(key).iter().find(|url| urls(earlier).iter().any(|other| overlaps(url, other))) {
                let cause = format!("{key} and {earlier} would both listen on port {}", url.port);
                found.push(Conflict::new(&[key, earlier], cause, format!("Give {key} another port.")));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(line: &str) -> usize {
        conflicts(&Settings::from_flags(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())).len()
    }

    #[test]
    fn each_conflict_is_found_and_its_nearest_good_neighbour_is_not() {
        for (bad, good) in [
            ("--heartbeat-interval=201", "--heartbeat-interval=200"),
            ("--election-timeout=499", "--election-timeout=500"),
            (
                "--peer-cert-allowed-cn=a --peer-cert-allowed-hostname=b",
                "--peer-cert-allowed-cn=a --peer-cert-allowed-hostname=",
            ),
            ("--enable-v2 --v2-deprecation=write-only", "--enable-v2 --v2-deprecation=not-yet"),
            ("--experimental-memory-mlock --memory-mlock", "--memory-mlock"),
            (
                "--experimental-initial-corrupt-check --feature-gates=InitialCorruptCheck=true",
                "--experimental-initial-corrupt-check --feature-gates=LeaseCheckpoint=true",
            ),
            ("--peer-client-cert-file=a", "--peer-client-cert-file=a --peer-client-key-file=b"),
            ("--tls-min-version=TLS1.3 --cipher-suites=a", "--tls-min-version=TLS1.2 --cipher-suites=a"),
            ("--auto-compaction-mode=revision --auto-compaction-retention=1h", "--auto-compaction-retention=1h"),
            ("--max-request-bytes=10", "--max-request-bytes=2048"),
            ("--enable-log-rotation", "--enable-log-rotation --log-outputs=/a,stderr"),
            (
                "--listen-peer-urls=http://192.0.2.1:2380 --listen-metrics-urls=http://0.0.0.0:2380",
                "--listen-peer-urls=http://192.0.2.1:2380 --listen-metrics-urls=http://127.0.0.1:2380",
            ),
        ] {
            assert_eq!((count(bad), count(good)), (1, 0), "{bad}");
        }
    }
}
