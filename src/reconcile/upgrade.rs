//! What a run has upgraded, from which the operator is told how to undo it.

use crate::etcd::{Feature, Version};
use crate::model::Observation;
use crate::plan::{Operation, Plan, Roll};
use crate::spec::ClusterSpec;

/// What a run has upgraded.
pub struct Upgrade<'a> {
    pub version_before: Version,
    /// The image before the upgrade. It is set only if the inventory names an image, since that image would otherwise
    /// keep the members on the new version.
    pub image_before: Option<&'a str>,
    pub needs_restore: bool,
    /// The snapshot taken by an earlier run that began this upgrade and was killed.
    pub earlier_snapshot: Option<&'a str>,
}

impl<'a> Upgrade<'a> {
    /// Returns `None` if the plan upgrades no member.
    pub fn in_plan(plan: &'a Plan, spec: &ClusterSpec, observation: &Observation) -> Option<Self> {
        let names_an_image = |host: &str| spec.host(host).is_some_and(|host| host.image.is_some());
        let rolls = plan
            .operations
            .iter()
            .filter(|operation| matches!(operation, Operation::Roll(_)))
            .filter_map(Operation::roll);
        let upgrades: Vec<&Roll> = rolls.filter(|roll| roll.config.version > roll.before.etcd_version).collect();
        if let Some(version_before) = upgrades.iter().map(|roll| roll.before.etcd_version).max() {
            let mut with_image = upgrades.iter().filter(|roll| names_an_image(&roll.config.host));
            let is_final = |roll: &&Roll| roll.raises_cluster_version && !roll.config.version.has(Feature::Downgrade);
            return Some(Self {
                version_before,
                image_before: with_image.find_map(|roll| roll.image_before.as_deref()),
                needs_restore: upgrades.iter().any(is_final),
                earlier_snapshot: None,
            });
        }

        // If a run was killed while it rolled the last member, only that host's mark shows the upgrade.
        let (host, mark) = plan.operations.iter().find_map(|operation| match operation {
            Operation::Settle(one) if !one.puts_back => Some((&one.config.host, &one.mark)),
            _ => None,
        })?;
        let (before, after) = (mark.before.etcd_version, mark.after.etcd_version);
        let is_finished = observation.known_hosts().all(|(_, facts)| facts.version() != Some(before));
        (after > before && is_finished).then(|| Self {
            version_before: before,
            image_before: mark.image_before.as_deref().filter(|_| names_an_image(host)),
            needs_restore: mark.is_to_next_series() && !after.has(Feature::Downgrade),
            earlier_snapshot: mark.snapshot.as_deref(),
        })
    }
}
