//! The rules for upgrading and downgrading etcd.

use super::{Feature, Version};

/// The latest patch that scaleup knows of each minor version.
const LATEST: [Version; 6] = [
    Version::new(2, 32),
    Version::new(3, 27),
    Version::new(4, 45),
    Version::new(5, 36),
    Version::new(6, 17),
    Version::new(7, 4),
];
/// The patch that every member must have reached before an upgrade to the next minor version. 3.5.32 cleans out members
/// that were removed long ago.
const REQUIRED_PATCHES: [Version; 2] = [Version::new(5, 32), Version::new(6, 11)];

/// How the cluster is used, as far as that affects an upgrade.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub has_authentication: bool,
    pub has_v2_keys: bool,
}

pub fn latest_patch(version: Version) -> Option<Version> {
    LATEST.into_iter().find(|latest| latest.is_same_series(version))
}

/// Describes the minor versions to upgrade through, with any patch that is required on the way.
fn path(from: Version, to: Version) -> String {
    let required_patch =
        |series: Version| REQUIRED_PATCHES.into_iter().find(|required_patch| required_patch.is_same_series(series));
    let passed = LATEST.into_iter().filter(|series| (from.without_patch()..to.without_patch()).contains(series));
    let stops = passed.filter_map(|series| match required_patch(series) {
        Some(required_patch) => (from < required_patch).then(|| format!("{required_patch} or later")),
        None => (!series.is_same_series(from)).then(|| series.series()),
    });
    stops.chain([to.to_string()]).collect::<Vec<_>>().join(", then ")
}

/// Returns the cause and the remedy if a cluster whose oldest member runs `from` may not be upgraded to `to`.
pub fn objection(from: Version, to: Version, usage: Usage) -> Option<(String, String)> {
    let crosses = |minor| from < Version::new(minor, 0) && to >= Version::new(minor, 0);
    let by_steps = || format!("Upgrade to {}, in a separate run for each version.", path(from, to));
    let required_patch = REQUIRED_PATCHES
        .into_iter()
        .find(|required_patch| required_patch.is_same_series(from) && from < *required_patch);
    Some(if !to.is_known() || !from.is_known() {
        unknown_way(from, to)
    } else if let Some(objection) = unsafe_release(to) {
        objection
    } else if to.without_patch() > from.next_series() {
        (format!("etcd can't go from {from} to {to} in one step"), by_steps())
    } else if let Some(required_patch) = required_patch.filter(|_| !to.is_same_series(from)) {
        (
            format!("etcd {} needs every member on {required_patch} or later, and one runs {from}", to.series()),
            by_steps(),
        )
    } else if crosses(5) && usage.has_authentication {
        let remedy =
            "Add `-e etcd_auth=false` for the upgrade. Afterwards run with etcd_auth=true and etcd_root_password.";
        ("etcd doesn't support a rolling upgrade to 3.5 with its own authentication on".into(), remedy.into())
    } else {
        return None;
    })
}

/// Returns the cause and the remedy if a cluster may not be downgraded to `to`. Once every member has run a minor
/// version, the cluster's version has risen to it.
pub fn objection_to_going_back(oldest: Version, newest: Version, to: Version) -> Option<(String, String)> {
    let restore = format!(
        "Set etcd_version and etcd_image to what the members run. Or restore a snapshot from before the upgrade, which \
         loses all later writes: `scaleup recover --from-snapshot FILE -e etcd_version={to}`."
    );
    let has_risen = to.without_patch() < oldest.without_patch();
    Some(if !to.is_known() || !newest.is_known() {
        unknown_way(newest, to)
    } else if let Some(objection) = unsafe_release(to) {
        objection
    } else if has_risen && !oldest.has(Feature::Downgrade) {
        (
            format!(
                "etcd {to} would be a downgrade from {oldest}, and etcd supports a rolling downgrade only from 3.6 \
                 or later"
            ),
            restore,
        )
    } else if newest.without_patch() > to.next_series() {
        let previous = LATEST.into_iter().find(|latest| latest.next_series().is_same_series(newest))?;
        let remedy = format!("Downgrade by one minor version in each run, beginning with {}.", previous.series());
        (format!("etcd can't go from {newest} to {to} in one step"), remedy)
    } else {
        return None;
    })
}

fn unknown_way(from: Version, to: Version) -> (String, String) {
    (
        format!("this release of scaleup doesn't know how to go from etcd {from} to {to}"),
        "Use versions from 3.2 through 3.7.".into(),
    )
}

fn unsafe_release(version: Version) -> Option<(String, String)> {
    let is_unsafe = (Version::new(5, 0)..=Version::new(5, 2)).contains(&version);
    is_unsafe
        .then(|| (format!("etcd {version} can leave members with differing data"), "Use a later 3.5 release.".into()))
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
        assert_eq!(
            remedy("3.2.21", "3.5.16").unwrap(),
            "Upgrade to 3.3, then 3.4, then 3.5.16, in a separate run for each version."
        );
        assert_eq!(
            remedy("3.5.19", "3.6.4").unwrap(),
            "Upgrade to 3.5.32 or later, then 3.6.4, in a separate run for each version."
        );
        assert!(remedy("3.5.32", "3.7.1").unwrap().contains("to 3.6.11 or later, then 3.7.1"));
        assert_eq!(remedy("3.4.23", "3.5.2").unwrap(), "Use a later 3.5 release.");
        assert!(remedy("3.7.1", "4.0.0").is_some());
        for (from, to) in [("3.2.0", "3.3.0"), ("3.5.1", "3.5.16"), ("3.5.32", "3.6.0"), ("3.6.11", "3.7.0")] {
            assert_eq!(remedy(from, to), None);
        }
        let usage = Usage { has_authentication: true, has_v2_keys: true };
        assert!(objection(version("3.4.23"), version("3.5.16"), usage).unwrap().0.contains("authentication"));
    }

    #[test]
    fn a_cluster_goes_back_one_series_from_3_6_and_any_that_it_has_not_finished_leaving() {
        for (oldest, newest, to, cause) in [
            ("3.6.17", "3.6.17", "3.5.36", None),
            ("3.7.4", "3.7.4", "3.6.17", None),
            ("3.4.23", "3.4.23", "3.4.20", None),
            ("3.4.23", "3.5.16", "3.4.23", None),
            ("3.5.16", "3.5.16", "3.4.23", Some("only from 3.6")),
            ("3.5.16", "3.5.16", "3.5.2", Some("differing data")),
            ("3.7.4", "3.7.4", "3.5.36", Some("in one step")),
            ("3.6.17", "3.7.4", "3.5.36", Some("in one step")),
            ("3.8.0", "3.8.0", "3.7.4", Some("doesn't know")),
        ] {
            let found = objection_to_going_back(version(oldest), version(newest), version(to));
            assert_eq!(found.is_some(), cause.is_some(), "{oldest} {to}: {found:?}");
            assert!(found.zip(cause).is_none_or(|((found, _), cause)| found.contains(cause)), "{oldest} {to}");
        }
    }
}
