//! What it takes to go from one version of etcd to the next.

use super::catalogue::{Standing, standing};
use super::{Role, Settings, Version};

/// The last patch of each series that is known here.
const LATEST: [Version; 6] = [
    Version::new(2, 32),
    Version::new(3, 27),
    Version::new(4, 45),
    Version::new(5, 33),
    Version::new(6, 14),
    Version::new(7, 1),
];
/// What every member must run before the next series: the first cleans out members that were removed long ago.
const STEPPING_STONES: [Version; 2] = [Version::new(5, 32), Version::new(6, 11)];
/// Switches that are feature gates from 3.7.
const GATES: [(&str, &str); 6] = [
    ("experimental-initial-corrupt-check", "InitialCorruptCheck"),
    ("experimental-compact-hash-check-enabled", "CompactHashCheck"),
    ("experimental-enable-lease-checkpoint", "LeaseCheckpoint"),
    ("experimental-enable-lease-checkpoint-persist", "LeaseCheckpointPersist"),
    ("experimental-stop-grpc-service-on-defrag", "StopGRPCServiceOnDefrag"),
    ("experimental-txn-mode-write-with-shared-buffer", "TxnModeWriteWithSharedBuffer"),
];

/// What bears on an upgrade, besides the settings.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub has_authentication: bool,
    pub has_v2_keys: bool,
}

pub fn latest_patch(version: Version) -> Option<Version> {
    LATEST.into_iter().find(|latest| latest.is_same_series(version))
}

/// The series to pass through, with any patch that is a must.
fn path(from: Version, to: Version) -> String {
    let stone = |series: Version| STEPPING_STONES.into_iter().find(|stone| stone.is_same_series(series));
    let passed = LATEST.into_iter().filter(|series| (from.without_patch()..to.without_patch()).contains(series));
    let stops = passed.filter_map(|series| match stone(series) {
        Some(stone) => (from < stone).then(|| format!("{stone} or later")),
        None => (!series.is_same_series(from)).then(|| series.series()),
    });
    stops.chain([to.to_string()]).collect::<Vec<_>>().join(", then ")
}

/// Why a cluster whose oldest member runs `from` may not go to `to`, and what to do instead.
pub fn objection(from: Version, to: Version, usage: Usage) -> Option<(String, String)> {
    let crosses = |minor| from < Version::new(minor, 0) && to >= Version::new(minor, 0);
    let by_steps = || format!("Upgrade to {}, with a run for each.", path(from, to));
    let stone = STEPPING_STONES.into_iter().find(|stone| stone.is_same_series(from) && from < *stone);
    Some(if latest_patch(to).is_none() || latest_patch(from).is_none() {
        (format!("this scaleup doesn't know the way from etcd {from} to {to}"), "Keep to 3.2 through 3.7.".into())
    } else if (Version::new(5, 0)..=Version::new(5, 2)).contains(&to) {
        (format!("etcd {to} can leave members with differing data"), "Use a later 3.5.".into())
    } else if to.without_patch() > from.next_series() {
        (format!("etcd can't go from {from} to {to} in one step"), by_steps())
    } else if let Some(stone) = stone.filter(|_| !to.is_same_series(from)) {
        (format!("etcd {} needs every member on {stone} or later, and one runs {from}", to.series()), by_steps())
    } else if crosses(5) && usage.has_authentication {
        let remedy = "Run `etcdctl auth disable`, upgrade, and enable it again.";
        ("etcd doesn't support a rolling upgrade to 3.5 with its own authentication on".into(), remedy.into())
    } else {
        return None;
    })
}

/// The settings that mean to `to` what these mean to `from`. One that is gone is left empty.
pub fn translated(settings: &Settings, from: Version, to: Version, usage: Usage) -> Result<Settings, String> {
    let crosses = |minor| from < Version::new(minor, 0) && to >= Version::new(minor, 0);
    let mut next = settings.clone();
    if crosses(4) {
        Role::BOTH.into_iter().try_for_each(|role| keep_verification(&mut next, role, usage))?;
        if usage.has_v2_keys && settings.get("enable-v2").is_none() {
            next.set("enable-v2", true);
        }
    }
    if crosses(5) && settings.get("logger") == Some("capnslog") {
        next.set("logger", "");
    }
    let is_lost = |key: &str| standing(key, from) == Standing::Present && standing(key, to) != Standing::Present;
    for (key, value) in settings.iter().filter(|(key, value)| !value.is_empty() && is_lost(key)) {
        next.set(key, "");
        let bare = key.strip_prefix("experimental-").filter(|bare| standing(bare, to) == Standing::Present);
        let successor = match (key, GATES.iter().find(|(switch, _)| *switch == key)) {
            (_, Some((_, gate))) => {
                let others = next.get("feature-gates").map(|gates| format!("{gates},")).unwrap_or_default();
                next.set("feature-gates", format!("{others}{gate}={}", settings.is_on(key)));
                None
            }
            ("log-output", _) => Some(("log-outputs", value)),
            ("debug", _) => settings.is_on(key).then_some(("log-level", "debug")),
            _ => bare.map(|bare| (bare, value)),
        };
        if let Some((key, value)) = successor.filter(|(key, _)| settings.get(key).is_none()) {
            next.set(key, value);
        }
    }
    Ok(next)
}

/// Until 3.4 `ca-file` demands certificates and `trusted-ca-file` doesn't. Then the first is ignored, and the second does.
fn keep_verification(settings: &mut Settings, role: Role, usage: Usage) -> Result<(), String> {
    let [old, new, switch] = ["ca-file", "trusted-ca-file", "client-cert-auth"].map(|key| role.key(key));
    match [&old, &new].map(|key| settings.get(key).map(str::to_owned)) {
        [Some(one), Some(other)] if one != other => {
            return Err(format!("{old} and {new} name two files, and etcd 3.4 reads only the second"));
        }
        [Some(file), _] => {
            settings.set(&old, "");
            settings.set(&new, file);
            // It would also make a certificate's name a user.
            if role == Role::Peer || !usage.has_authentication {
                settings.set(&switch, true);
            }
        }
        [None, Some(_)] if role == Role::Client && !settings.is_on(&switch) => settings.set(&new, ""),
        [None, _] => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn a_refusal_gives_the_path() {
        let remedy = |from, to| objection(version(from), version(to), Usage::default()).map(|(_, remedy)| remedy);
        assert_eq!(remedy("3.2.21", "3.5.16").unwrap(), "Upgrade to 3.3, then 3.4, then 3.5.16, with a run for each.");
        assert_eq!(remedy("3.5.19", "3.6.4").unwrap(), "Upgrade to 3.5.32 or later, then 3.6.4, with a run for each.");
        assert!(remedy("3.5.32", "3.7.1").unwrap().contains("to 3.6.11 or later, then 3.7.1"));
        assert_eq!(remedy("3.4.23", "3.5.2").unwrap(), "Use a later 3.5.");
        assert!(remedy("3.7.1", "4.0.0").is_some());
        for (from, to) in [("3.2.0", "3.3.0"), ("3.5.1", "3.5.16"), ("3.5.32", "3.6.0"), ("3.6.11", "3.7.0")] {
            assert_eq!(remedy(from, to), None);
        }
        let usage = Usage { has_authentication: true, has_v2_keys: true };
        assert!(objection(version("3.4.23"), version("3.5.16"), usage).unwrap().0.contains("authentication"));
    }

    #[test]
    fn settings_keep_their_meaning() {
        let flags = |line: &str| Settings::from_flags(&line.split(' ').map(str::to_owned).collect::<Vec<_>>());
        for (from, to, before, after) in [
            ("3.3.15", "3.4.23", "--ca-file=a", "--trusted-ca-file=a --client-cert-auth"),
            ("3.3.15", "3.4.23", "--trusted-ca-file=a --peer-trusted-ca-file=a", "--peer-trusted-ca-file=a"),
            (
                "3.4.23",
                "3.5.16",
                "--debug --log-output=stderr --logger=capnslog",
                "--log-level=debug --log-outputs=stderr",
            ),
            ("3.5.33", "3.6.14", "--enable-v2 --proxy=off --colour=red", "--colour=red"),
            (
                "3.6.14",
                "3.7.1",
                "--experimental-initial-corrupt-check --experimental-corrupt-check-time=1h",
                "--feature-gates=InitialCorruptCheck=true --corrupt-check-time=1h",
            ),
        ] {
            let next = translated(&flags(before), version(from), version(to), Usage::default()).unwrap();
            assert_eq!(next.filtered(|_, value| !value.is_empty()), flags(after));
        }
        let two = flags("--ca-file=a --trusted-ca-file=b");
        assert!(translated(&two, version("3.3.15"), version("3.4.23"), Usage::default()).is_err());
    }
}
