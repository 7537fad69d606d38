//! Checks the keys of `etcd_settings` against the version that is to read them.

use crate::etcd::catalogue::{Standing, is_complete_for, standing};
use crate::etcd::{Settings, Version};
use crate::plan::{Blocker, Job, Plan, Planner};
use crate::problem::Problem;

impl Planner<'_> {
    /// etcd would ignore an unknown one, or not start. One that nothing is known of is refused only if `is_strict`.
    pub(super) fn check_keys(&mut self, settings: &Settings, version: Version, is_strict: bool) {
        let is_sure = is_complete_for(version);
        for (key, _) in settings.iter().filter(|(_, value)| !value.is_empty()) {
            let (remedy, refuses) = match standing(key, version) {
                Standing::Present => continue,
                Standing::Misspelt(meant) => (format!("Did you mean {meant}?"), true),
                Standing::Since(first) => (format!("It came with {}: upgrade, or remove it.", first.series()), is_sure),
                Standing::Removed(first) => (format!("It went with {}: remove it.", first.series()), true),
                Standing::Unheard => ("Compare it with `etcd --help`.".to_owned(), is_sure && is_strict),
            };
            let has = if refuses { "has no" } else { "is not known to have a" };
            let problem =
                Problem::new(format!("etcd {version} {has} setting {key}")).at("etcd_settings").remedy(remedy);
            if refuses { self.refuse(Blocker::Upkeep(problem)) } else { self.warn(problem) }
        }
    }

    /// What the members run with already is no newcomer's slip, and must not hold up a repair.
    pub(in crate::plan) fn check_newcomers_settings(&mut self, plan: &Plan) {
        let running: Vec<Settings> = self.wanted_members().into_iter().map(|member| member.settings).collect();
        for config in plan.jobs.iter().filter(|job| job.sets_up_member()).map(Job::config) {
            let wished = self.wish.host(&config.host).map(|host| host.settings.clone()).unwrap_or_default();
            let new = wished.filtered(|key, _| running.iter().all(|settings| settings.get(key).is_none()));
            self.check_keys(&new, config.version, false);
        }
    }
}
