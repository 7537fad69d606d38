//! Plans what `etcd_settings`, `etcd_version`, `etcd_image` and `etcd_runtime` ask of the members.

use std::collections::BTreeSet;

use super::Roll;
use crate::etcd::catalogue::expected_instead;
use crate::etcd::upgrade::{self, Usage};
use crate::etcd::{Feature, Role, Settings, Version};
use crate::host::{ConfigFormat, Runtime, Unit, config_format::flags};
use crate::pki;
use crate::plan::roster::Settled;
use crate::plan::software::{image_for, names_a_build};
use crate::plan::{Blocker, Job, Planner, ProgramSource};
use crate::problem::Problem;
use crate::spec::Purpose;

impl Settled<'_> {
    pub(super) fn wished_runtime(&self) -> Runtime {
        let present = self.installation.runtime().unwrap_or_default();
        self.host.wish.move_from(present).unwrap_or(present)
    }

    /// An image's tag or an archive's name speaks only for a member that is run from it.
    pub(super) fn wished_version(&self) -> Version {
        let wish = self.host.wish;
        let claimed = || match self.wished_runtime() {
            Runtime::Package => None,
            Runtime::Binary => wish.archive.as_ref()?.version(),
            _ => Version::of_image(wish.image.as_deref().filter(|image| Some(*image) != self.installation.image())?),
        };
        wish.version.or_else(claimed).unwrap_or(self.version)
    }

    /// `in_use` is an image that some member runs the wished version from.
    fn wished_image(&self, in_use: Option<&str>) -> Option<String> {
        let (wished, version) = (self.host.wish.image.as_deref(), self.wished_version());
        let image = match self.installation.image() {
            Some(own) if wished.is_none_or(|image| !names_a_build(image)) => {
                let (repository, tag) = split_image(own);
                if version == self.version && wished.is_none_or(|wished| wished == repository) {
                    own.to_owned()
                } else if wished.is_none() && tag.contains(&self.version.to_string()) {
                    format!("{repository}:{}", tag.replace(&self.version.to_string(), &version.to_string()))
                } else {
                    image_for(wished.or(Some(repository)), None, version)
                }
            }
            _ => image_for(wished, in_use, version),
        };
        self.wished_runtime().is_container().then_some(image)
    }
}

/// The repository and the tag, less any digest.
fn split_image(image: &str) -> (&str, &str) {
    let named = image.split('@').next().unwrap_or(image);
    named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, ""))
}

impl Planner<'_> {
    /// The software is staged everywhere before the first turn.
    pub(super) fn reconfiguration(&mut self, members: &[Settled<'_>]) -> Vec<Job> {
        let mut jobs = Vec::new();
        for member in members {
            if self.is_open_to(member, Purpose::Reconfigure)
                && let Some(roll) = self.reconfigured(member, members)
            {
                let is_first = !jobs.iter().filter_map(Job::roll).any(|earlier| earlier.takes_snapshot);
                jobs.push(self.checked(member, Roll { takes_snapshot: is_first && roll.changes_software, ..roll }));
            }
        }
        self.mark_last_of_series(&mut jobs);
        let staged = jobs.iter().filter_map(Job::roll).filter(|roll| roll.changes_software);
        staged.cloned().map(Job::Stage).chain(jobs.clone()).collect()
    }

    fn mark_last_of_series(&self, jobs: &mut [Job]) {
        let planned =
            |host: &String| jobs.iter().map(Job::config).find(|config| config.host == *host).map(|one| one.version);
        let series = self.cluster.seats.iter().map(|seat| {
            seat.host
                .as_ref()
                .and_then(planned)
                .or(seat.status().map(|status| status.version))
                .map(Version::without_patch)
        });
        let is_uniform = series.collect::<BTreeSet<_>>().len() == 1;
        let last = jobs.iter_mut().rev().find_map(|job| match job {
            Job::Roll(roll) if !roll.config.version.is_same_series(roll.before.etcd_version) => Some(roll),
            _ => None,
        });
        last.into_iter().for_each(|roll| roll.raises_cluster_version = is_uniform);
    }

    /// Nothing if it is as the inventory wants it.
    pub(super) fn reconfigured(&mut self, member: &Settled<'_>, members: &[Settled<'_>]) -> Option<Roll> {
        let (runtime, version) = (member.wished_runtime(), member.wished_version());
        let in_use = members.iter().filter(|other| other.version == version).find_map(|one| one.installation.image());
        let (image, wished) = (member.wished_image(in_use), member.host.wish.settings_beyond(&member.settings));
        let moves = member.installation.runtime().is_some_and(|present| present != runtime);
        let changes_image = member.installation.image().is_some_and(|own| Some(own) != image.as_deref());
        let changes_software = moves || version != member.version || changes_image;
        if !changes_software && wished.iter().next().is_none() {
            return None;
        }
        let carried = if version == member.version { Settings::default() } else { self.upgraded(member, version)? };
        let kept = member.host.wish.settings.filtered(|key, _| carried.iter().any(|(changed, _)| changed == key));
        self.check_keys(&wished.clone().overlaid_with(&kept), version, true);
        let has_yaml = member.installation.unit.iter().any(|unit| unit.config_format == ConfigFormat::Yaml) && !moves;
        let mut restrictions = wished.iter().filter(|(key, value)| key.contains("-cert-allowed-") && !value.is_empty());
        if let Some((key, _)) = restrictions.next().filter(|_| has_yaml && !version.has(Feature::AllowedNamesInYaml)) {
            self.object(
                member.host.name,
                format!("etcd {version} ignores {key} in a YAML config"),
                "Upgrade to 3.5.16 or later.",
            );
        }

        let mut roll =
            Roll::with_settings(member, Purpose::Reconfigure, &carried.overlaid_with(&wished).overlaid_with(&kept));
        if moves {
            roll.config = self.relocated(member, runtime, &roll.changed_settings())?;
        }
        (roll.config.version, roll.config.image, roll.moves, roll.changes_software) =
            (version, image, moves, changes_software);
        // A value that the member runs with may be one that its next version no longer takes.
        let outdated = roll.config.settings.filtered(|key, value| {
            expected_instead(key, value, member.version).is_none() && expected_instead(key, value, version).is_some()
        });
        self.check_values(&outdated.overlaid_with(&wished), &roll.config);
        if changes_software {
            self.require_source(member, &mut roll);
        }
        Some(roll)
    }

    /// The settings that must change with the version.
    fn upgraded(&mut self, member: &Settled<'_>, to: Version) -> Option<Settings> {
        let (host, from) = (member.host.name, member.version);
        if to < from {
            let cause = format!("etcd {to} would be a downgrade from {from}");
            let remedy = "Set etcd_version and etcd_image to what it runs, or later. The only way back is to restore \
                          a snapshot from before the upgrade onto hosts with the old version.";
            self.object(host, cause, remedy);
            return None;
        }
        let has_v2_keys = self.candidates().iter().flat_map(|host| host.facts.data()).any(|folder| folder.has_v2_keys);
        let usage = Usage { has_authentication: self.has_authentication(), has_v2_keys };
        let versions = self.cluster.seats.iter().filter_map(|seat| seat.status()).map(|status| status.version);
        let oldest = versions.min().unwrap_or(from);
        if let Some((cause, remedy)) = upgrade::objection(oldest, to, usage) {
            return self.block(Blocker::Upkeep(Problem::new(cause).remedy(remedy)));
        }
        if !to.is_same_series(from) {
            self.judge_next_series(member, oldest, to);
        }
        // Deleted keys show in the log too, so only etcd's own tool can tell. A member that doesn't start is put back.
        if has_v2_keys && from < Version::new(6, 0) && to >= Version::new(6, 0) {
            let problem = Problem::new("the cluster may hold v2 keys, with which etcd 3.6 doesn't start");
            self.warn(problem.remedy("Check with `etcdutl check v2store`."));
        }
        let translated = upgrade::translated(&member.settings, from, to, usage);
        let translated =
            translated.map_err(|why| self.object(host, why, "Put both CAs in one file, and name it twice.")).ok()?;
        Some(translated.filtered(|key, value| member.settings.get(key).unwrap_or_default() != value))
    }

    fn judge_next_series(&mut self, member: &Settled<'_>, oldest: Version, to: Version) {
        for version in [oldest, to] {
            if let Some(latest) = upgrade::latest_patch(version).filter(|latest| version < *latest) {
                let cause = format!("etcd {version} is not the last of its series, which is {latest} or later");
                self.warn(Problem::new(cause).remedy("etcd's advice is to upgrade from, and to, the last."));
            }
        }
        if to >= Version::new(7, 0) {
            self.warn(
                Problem::new("etcd 3.7 may not start on a log that still holds entries from 3.5")
                    .remedy("Let each member take a raft snapshot on 3.6 first: see snapshot-count."),
            );
        }
        if let Some(disagreement) = self.cluster.disagreement() {
            self.refuse(Blocker::Upkeep(disagreement));
        }
        let host = member.host.name;
        if member.version.has(Feature::StrictFlags) || !to.has(Feature::StrictFlags) {
            return;
        }
        // A package's own unit is replaced with it.
        let is_kept = |unit: &&Unit| {
            unit.config_format.is_env_file()
                && member.wished_runtime() == unit.runtime
                && (unit.runtime != Runtime::Package
                    || unit.own_files.iter().any(|file| flags::has_command(&file.text)))
        };
        if let Some(unit) =
            member.installation.unit.as_ref().filter(is_kept).filter(|unit| !unit.doubled_settings.is_empty())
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

    fn require_source(&mut self, member: &Settled<'_>, roll: &mut Roll) {
        let (host, system, config) = (member.host.name, &member.host.facts.survey.system, &mut roll.config);
        match config.runtime {
            Runtime::Package if system.package_manager.is_none() => {
                self.refuse(Blocker::NoPackageManager { host: host.to_owned() });
            }
            Runtime::Package => {}
            Runtime::Binary => {
                let archive = member.host.wish.archive.clone().map(ProgramSource::Archive);
                let own = || ProgramSource::copy_of(member).filter(|_| member.version == config.version);
                config.program_source = archive.or_else(own);
                if config.program_source.is_none() && member.installed_version() != Some(config.version) {
                    let (version, architecture) = (config.version, system.architecture.clone());
                    self.refuse(Blocker::NoProgram { host: host.to_owned(), version, architecture });
                }
            }
            runtime if !system.can_run(runtime) => self.refuse(Blocker::NoEngine { host: host.to_owned(), runtime }),
            _ => {}
        }
    }
}
