//! Carries a member's settings from one version of etcd to another, later or earlier.

use super::catalogue::{GATES, Support, expected_instead, gates_in, is_removed, support};
use crate::etcd::upgrade::Usage;
use crate::etcd::{Feature, Role, Settings, Version};

/// The feature gates that are new in 3.7. A downgrade drops them, since 3.6 doesn't start with an unknown gate.
const GATES_FROM_3_7: [&str; 2] = ["FastLeaseKeepAlive", "PriorityRequest"];
/// These settings are dropped if the new version doesn't accept their value, since its default does the same job.
const DROPPED_WITH_THEIR_VALUE: [&str; 2] = ["logger", "v2-deprecation"];

/// Translates settings for version `from` into settings that mean the same to version `to`. A setting that must go is
/// given an empty value.
pub fn translated(settings: &Settings, from: Version, to: Version, usage: Usage) -> Result<Settings, String> {
    let mut next = settings.clone();
    match [from, to].map(|version| version.has(Feature::TrustImpliesClientAuth)) {
        [false, true] => {
            Role::BOTH.into_iter().try_for_each(|role| keep_verification(&mut next, role, usage))?;
            if usage.has_v2_keys && settings.get("enable-v2").is_none() {
                next.set("enable-v2", true);
            }
        }
        [true, false] => Role::BOTH.into_iter().for_each(|role| keep_verification_before_3_4(&mut next, role)),
        _ => {}
    }
    for key in DROPPED_WITH_THEIR_VALUE {
        if settings.get(key).is_some_and(|value| expected_instead(key, value, to).is_some()) {
            next.set(key, "");
        }
    }
    if let Some(gates) = settings.get("feature-gates").filter(|_| to < Version::new(7, 0)) {
        let is_known = |gate: &&str| !GATES_FROM_3_7.iter().any(|name| gate.trim().starts_with(name));
        next.set("feature-gates", gates.split(',').filter(is_known).collect::<Vec<_>>().join(","));
    }

    // A leftover variable that `from` ignores would take effect again in `to`, so it is cleared.
    for (key, _) in settings.iter().filter(|(key, _)| is_removed(key, from) && !is_removed(key, to)) {
        next.set(key, "");
    }
    let is_lost = |key: &str| support(key, from) == Support::Present && support(key, to) != Support::Present;
    for (key, value) in settings.iter().filter(|(key, value)| !value.is_empty() && is_lost(key)) {
        next.set(key, "");
        if let Some((_, gate)) = GATES.iter().find(|(switch, _)| *switch == key && to > from) {
            let others = next.get("feature-gates").map(|gates| format!("{gates},")).unwrap_or_default();
            next.set("feature-gates", format!("{others}{gate}={}", settings.is_on(key)));
        }
        for (other, value) in counterparts(settings, key, value) {
            if support(&other, to) == Support::Present && settings.get(&other).is_none() {
                next.set(&other, value);
            }
        }
    }
    Ok(next)
}

/// Returns the settings that mean the same as `key=value` in other versions.
fn counterparts<'v>(settings: &Settings, key: &str, value: &'v str) -> Vec<(String, &'v str)> {
    let switch_of = |gate: &str| GATES.iter().find(|(_, known)| *known == gate).map(|(switch, _)| (*switch).to_owned());
    match key {
        "feature-gates" => gates_in(value).filter_map(|(gate, value)| Some((switch_of(gate)?, value))).collect(),
        "log-output" => vec![("log-outputs".into(), value)],
        "log-outputs" => vec![("log-output".into(), value)],
        "debug" if settings.is_on(key) => vec![("log-level".into(), "debug")],
        "log-level" if value == "debug" => vec![("debug".into(), "true")],
        _ => match key.strip_prefix("experimental-") {
            Some(bare) => vec![(bare.to_owned(), value)],
            None => vec![(format!("experimental-{key}"), value)],
        },
    }
}

/// Keeps client certificate checks the same across an upgrade to 3.4. Before 3.4, `ca-file` demands client certificates
/// and `trusted-ca-file` doesn't. From 3.4, `ca-file` is ignored and `trusted-ca-file` demands them.
fn keep_verification(settings: &mut Settings, role: Role, usage: Usage) -> Result<(), String> {
    let [old, new, switch] = ["ca-file", "trusted-ca-file", "client-cert-auth"].map(|key| role.key(key));
    match [&old, &new].map(|key| settings.get(key).map(str::to_owned)) {
        [Some(one), Some(other)] if one != other => {
            return Err(format!("{old} and {new} name different files, and etcd 3.4 reads only the second"));
        }
        [Some(file), _] => {
            settings.set(&old, "");
            settings.set(&new, file);
            // With authentication on, `client-cert-auth` would also make etcd take a certificate's name as the user.
            if role == Role::Peer || !usage.has_authentication {
                settings.set(&switch, true);
            }
        }
        [None, Some(_)] if role == Role::Client && !settings.is_on(&switch) => settings.set(&new, ""),
        [None, _] => {}
    }
    Ok(())
}

fn keep_verification_before_3_4(settings: &mut Settings, role: Role) {
    let trusted = settings.get(&role.key("trusted-ca-file")).map(str::to_owned);
    if let Some(file) = trusted.filter(|_| !settings.is_on(&role.key("client-cert-auth"))) {
        settings.set(&role.key("ca-file"), file);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translation(from: &str, to: &str, line: &str) -> Result<Settings, String> {
        translated(&flags(line), from.parse().unwrap(), to.parse().unwrap(), Usage::default())
    }

    fn flags(line: &str) -> Settings {
        Settings::from_flags(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn settings_keep_their_meaning() {
        let [switches, gates] = [
            "--experimental-initial-corrupt-check --experimental-corrupt-check-time=1h",
            "--feature-gates=InitialCorruptCheck=true --corrupt-check-time=1h",
        ];
        for (from, to, before, after) in [
            ("3.3.15", "3.4.23", "--ca-file=a", "--trusted-ca-file=a --client-cert-auth"),
            ("3.3.15", "3.4.23", "--trusted-ca-file=a --peer-trusted-ca-file=a", "--peer-trusted-ca-file=a"),
            (
                "3.4.23",
                "3.5.16",
                "--debug --log-output=stderr --logger=capnslog",
                "--log-level=debug --log-outputs=stderr",
            ),
            ("3.5.36", "3.6.17", "--enable-v2 --proxy=off --v2-deprecation=not-yet --colour=red", "--colour=red"),
            ("3.6.17", "3.7.4", switches, gates),
            ("3.7.4", "3.6.17", gates, gates),
            ("3.6.17", "3.5.36", "--enable-v2 --max-wals=1", "--max-wals=1"),
            ("3.7.4", "3.6.17", "--feature-gates=PriorityRequest=true --max-wals=1", "--max-wals=1"),
            ("3.6.17", "3.5.36", &format!("{gates} --max-learners=2 --log-format=json"), switches),
            (
                "3.4.23",
                "3.3.15",
                "--trusted-ca-file=a --log-level=debug --log-outputs=stderr --pre-vote",
                "--trusted-ca-file=a --ca-file=a --debug --log-output=stderr",
            ),
        ] {
            let next = translation(from, to, before).unwrap();
            assert_eq!(next.filtered(|_, value| !value.is_empty()), flags(after), "{from} to {to}");
        }
        assert!(translation("3.3.15", "3.4.23", "--ca-file=a --trusted-ca-file=b").is_err());
    }
}
