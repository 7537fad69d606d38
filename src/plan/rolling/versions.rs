//! Checks whether a member may move to another version, and works out which of its settings must change.

use crate::etcd::settings::translation::translated;
use crate::etcd::upgrade::Usage;
use crate::etcd::{Feature, Role, Settings, Version, upgrade};
use crate::model::config_format::flags;
use crate::model::{Runtime, Unit};
use crate::pki;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::preflight::member_lists::shared_peer_url;
use crate::plan::{Blocker, Planner};
use crate::problem::Problem;
use crate::spec::OperationFilter;

impl Planner<'_> {
    /// Returns the settings that must change with the version, or `None` if the member can't move to `to`.
    pub fn settings_for(&mut self, member: &CurrentMember<'_>, to: Version) -> Option<Settings> {
        let from = member.version;
        let (oldest, newest) = (self.cluster.versions().min(), self.cluster.versions().max());
        let (oldest, newest) = (oldest.unwrap_or(from), newest.unwrap_or(from));
        let objection = if to < from {
            upgrade::objection_to_going_back(oldest, newest, to)
        } else {
            upgrade::objection(oldest, to, self.usage())
        };
        if let Some((cause, remedy)) = objection {
            return self.block(Blocker::CannotUpdateMember(Problem::new(cause).remedy(remedy)));
        }
        if to.without_patch() > from {
            self.judge_next_series(member, oldest, to);
        }
        self.translated_settings(member, to)
    }

    pub fn translated_settings(&mut self, member: &CurrentMember<'_>, to: Version) -> Option<Settings> {
        let translated = translated(&member.settings, member.version, to, self.usage());
        let remedy = "Put both CAs in one file, and name it twice.";
        let translated = translated.map_err(|why| self.object(member.host.name, why, remedy)).ok()?;
        Some(translated.filtered(|key, value| member.settings.get(key).unwrap_or_default() != value))
    }

    fn usage(&self) -> Usage {
        let has_v2_keys =
            self.reachable_hosts().iter().flat_map(|host| host.facts.data()).any(|folder| folder.has_v2_keys);
        // In this case the plan turns authentication off before any member restarts.
        let goes_off = self.spec.auth.is_on == Some(false)
            && !self.spec.run_options.left_out.contains(&OperationFilter::Auth)
            && self.cluster.users.iter().any(|users| users.known().is_some());
        Usage { has_authentication: self.has_authentication() && !goes_off, has_v2_keys }
    }

    fn judge_next_series(&mut self, member: &CurrentMember<'_>, oldest: Version, to: Version) {
        for version in [oldest, to] {
            if let Some(latest) = upgrade::latest_patch(version).filter(|latest| version < *latest) {
                let cause = format!("etcd {version} is not the last of its series, which is {latest} or later");
                self.warn(Problem::new(cause).remedy("etcd's advice is to upgrade from, and to, the last."));
            }
        }
        if let Some(problem) = shared_peer_url(self.cluster) {
            self.refuse(Blocker::CannotUpdateMember(problem));
        }
        let host = member.host.name;
        if member.version.has(Feature::StrictFlags) || !to.has(Feature::StrictFlags) {
            return;
        }
        // A package's own unit is replaced along with the package, so only a unit that is kept needs checking.
        let is_kept = |unit: &&Unit| {
            unit.config_format.is_env_file()
                && member.requested_runtime() == unit.runtime
                && (unit.runtime != Runtime::Package
                    || unit.own_files.iter().any(|file| flags::has_command(&file.text)))
        };
        if let Some(unit) =
            member.instance.unit.as_ref().filter(is_kept).filter(|unit| !unit.doubled_settings.is_empty())
        {
            let keys = unit.doubled_settings.join(", --");
            let cause = format!("{} passes --{keys} as well as their variables, which etcd 3.4 refuses", unit.name);
            self.object(host, cause, "Take those flags out of the unit.");
        }
        let peer = member.host.facts.certificates(Role::Peer);
        if !peer.trust.is_empty() && peer.chain.first().is_some_and(|leaf| !leaf.allows(pki::Usage::Client)) {
            let cause = "its peer certificate lacks the clientAuth usage, which etcd 3.4 asks for";
            self.object(host, cause, "Give it one that has both usages.");
        }
    }
}
