//! Plans what `etcd_settings`, `etcd_version`, `etcd_image` and `etcd_runtime` ask of the members.

use std::collections::BTreeSet;

use super::Roll;
use super::v2::raft_snapshot_before;
use crate::etcd::settings::catalogue::expected_instead;
use crate::etcd::{Feature, Settings, Version};
use crate::model::{Archive, ConfigFormat, EtcdInstance, Runtime};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::runtime::{image_for, names_a_build};
use crate::plan::membership::classify::CurrentMember;
use crate::plan::preflight::etcd_settings::{check_keys, check_values};
use crate::plan::rolling::change_runtime::plan_runtime_change;
use crate::plan::rolling::downgrade::{needs_downgrade, with_downgrade};
use crate::plan::rolling::may_be_rolled;
use crate::plan::rolling::step::checked_roll;
use crate::plan::rolling::v2::v2_rolls;
use crate::plan::rolling::versions::settings_for;
use crate::plan::{ConfigBlocker, Operation, Plan, ProgramSource};
use crate::spec::Purpose;

impl CurrentMember<'_> {
    pub fn requested_runtime(&self) -> Runtime {
        let present = self.instance.runtime().unwrap_or_default();
        self.host.spec.move_from(present).unwrap_or(present)
    }

    /// Returns the version that the inventory asks for, or else the running one. An image's tag or an archive's name
    /// gives the version only for a member that is to run from that image or archive.
    pub fn requested_version(&self) -> Version {
        let spec = self.host.spec;
        let claimed = || match self.requested_runtime() {
            Runtime::Package => None,
            Runtime::Binary => spec.archive.as_ref()?.version(),
            _ => Version::of_image(spec.image.as_deref().filter(|image| Some(*image) != self.instance.image())?),
        };
        spec.version.or_else(claimed).unwrap_or(self.version)
    }

    /// Returns the image that the member is to run, or `None` if it is not to run in a container. `in_use` is an image
    /// from which some member already runs the requested version.
    pub fn requested_image(&self, in_use: Option<&str>) -> Option<String> {
        let (requested, version) = (self.host.spec.image.as_deref(), self.requested_version());
        let image = match self.instance.image() {
            Some(own) if requested.is_none_or(|image| !names_a_build(image)) => {
                let (repository, tag) = split_image(own);
                if version == self.version && requested.is_none_or(|requested| requested == repository) {
                    own.to_owned()
                } else if requested.is_none() && tag.contains(&self.version.to_string()) {
                    format!("{repository}:{}", tag_for(tag, self.version, version))
                } else {
                    image_for(requested.or(Some(repository)), None, version)
                }
            }
            _ => image_for(requested, in_use, version),
        };
        self.requested_runtime().is_container().then_some(image)
    }
}

/// Returns the tag with the version `from` replaced by `to`.
fn tag_for(tag: &str, from: Version, to: Version) -> String {
    let tag = tag.replace(&from.to_string(), &to.to_string());
    let without_architecture = ["-amd64", "-arm64", "-ppc64le", "-s390x"].iter().find_map(|end| tag.strip_suffix(end));
    without_architecture.filter(|_| to.has(Feature::NoArchitectureTags)).unwrap_or(&tag).to_owned()
}

/// Splits an image name into its repository and its tag, and drops any digest.
fn split_image(image: &str) -> (&str, &str) {
    let named = image.split('@').next().unwrap_or(image);
    named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, ""))
}

/// Plans the rolls that change the members' settings or software. The software is staged on every host before the
/// first member restarts.
pub fn plan_reconfiguration(inputs: &Inputs<'_>, findings: &mut Findings, members: &[CurrentMember<'_>]) -> Plan {
    let mut rolls = Vec::new();
    for member in members {
        if may_be_rolled(inputs, member, Purpose::Reconfigure)
            && let Some(roll) = plan_member_reconfiguration(inputs, findings, member, members)
        {
            let is_first = !rolls.iter().filter_map(Operation::roll).any(|earlier| earlier.takes_snapshot);
            // Enabling a downgrade begins with a snapshot of its own.
            let takes_snapshot = is_first && roll.changes_software && !needs_downgrade(inputs, &roll);
            rolls.push(checked_roll(inputs, findings, member, Roll { takes_snapshot, ..roll }));
        }
    }
    mark_last_of_series(inputs, &mut rolls);
    let staged = rolls.iter().filter_map(Operation::roll).filter(|roll| roll.changes_software);
    let staged: Vec<Operation> = staged.cloned().map(Operation::Stage).collect();
    let v2_rolls = v2_rolls(inputs, findings, members, &rolls);
    let preparations = staged.iter().cloned().chain(raft_snapshot_before(&rolls)).collect();
    let operations = with_downgrade(inputs, findings, members, preparations, rolls);
    if v2_rolls.is_empty() {
        return Plan { operations, ..Plan::default() };
    }
    Plan { operations: [staged, v2_rolls].concat(), predicted: Some(operations), ..Plan::default() }
}

fn mark_last_of_series(inputs: &Inputs<'_>, operations: &mut [Operation]) {
    let planned = |host: &String| {
        operations.iter().map(Operation::config).find(|config| config.host == *host).map(|one| one.version)
    };
    let series = inputs.cluster.members.iter().map(|observed| {
        observed
            .host
            .as_ref()
            .and_then(planned)
            .or(observed.status().map(|status| status.version))
            .map(Version::without_patch)
    });
    let is_uniform = series.collect::<BTreeSet<_>>().len() == 1;
    let last = operations.iter_mut().rev().find_map(|operation| match operation {
        Operation::Roll(roll) if roll.config.version.without_patch() > roll.before.etcd_version => Some(roll),
        _ => None,
    });
    last.into_iter().for_each(|roll| roll.raises_cluster_version = is_uniform);
}

/// Returns the member's roll. Returns `None` if the member is already as the inventory asks, or if a blocker stops
/// the planning.
pub fn plan_member_reconfiguration(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    members: &[CurrentMember<'_>],
) -> Option<Roll> {
    let (runtime, version) = (member.requested_runtime(), member.requested_version());
    let in_use = members.iter().filter(|other| other.version == version).find_map(|one| one.instance.image());
    let (image, requested) = (member.requested_image(in_use), member.host.spec.settings_beyond(&member.settings));
    let moves = member.instance.runtime().is_some_and(|present| present != runtime);
    let changes_image = member.instance.image().is_some_and(|own| Some(own) != image.as_deref());
    let changes_software = moves || version != member.version || changes_image;
    if !changes_software && requested.iter().next().is_none() {
        return None;
    }
    let carried =
        if version == member.version { Settings::default() } else { settings_for(inputs, findings, member, version)? };
    let kept = member.host.spec.settings.filtered(|key, _| carried.iter().any(|(changed, _)| changed == key));
    check_keys(findings, &requested.clone().overlaid_with(&kept), version, true);
    let has_yaml = member.instance.unit.iter().any(|unit| unit.config_format == ConfigFormat::Yaml) && !moves;
    let mut restrictions = requested.iter().filter(|(key, value)| key.contains("-cert-allowed-") && !value.is_empty());
    if let Some((key, _)) = restrictions.next().filter(|_| has_yaml && !version.has(Feature::AllowedNamesInYaml)) {
        findings.refuse_update(
            member.host.name,
            format!("etcd {version} ignores {key} in a YAML config"),
            "Upgrade to 3.5.16 or later.",
        );
    }

    let mut roll =
        Roll::with_settings(member, Purpose::Reconfigure, &carried.overlaid_with(&requested).overlaid_with(&kept));
    if moves {
        roll.config = plan_runtime_change(findings, member, runtime, &roll.changed_settings())?;
    }
    (roll.config.version, roll.config.image, roll.moves, roll.changes_software) =
        (version, image, moves, changes_software);
    // A value that the member runs with may be one that its next version no longer takes.
    let outdated = roll.config.settings.filtered(|key, value| {
        expected_instead(key, value, member.version).is_none() && expected_instead(key, value, version).is_some()
    });
    check_values(inputs, findings, &outdated.overlaid_with(&requested).overlaid_with(&kept), &roll.config);
    if changes_software {
        require_source(findings, member, &mut roll);
    }
    Some(roll)
}

pub fn require_source(findings: &mut Findings, member: &CurrentMember<'_>, roll: &mut Roll) {
    let (host, system, config) = (member.host.name, &member.host.facts.basic_facts.system, &mut roll.config);
    let shares_the_program = |other: &&EtcdInstance| {
        config.program.is_some() && other.unit.iter().any(|unit| unit.program == config.program)
    };
    let is_older = config.version < member.version.without_patch();
    if let Some(other) =
        member.host.facts.basic_facts.other_instances.iter().filter(|_| is_older).find(shares_the_program)
    {
        let cause =
            format!("{} runs the same etcd binary, and would not start again on an older minor version", other.label());
        findings.refuse_update(host, cause, "First give that etcd its own copy of the binary under another path.");
    }
    match config.runtime {
        Runtime::Package if system.package_manager.is_none() => {
            findings.refuse(ConfigBlocker::NoPackageManager { host: host.to_owned() });
        }
        Runtime::Package => {}
        Runtime::Binary => {
            let archive = member.host.spec.archive.as_ref();
            // The inventory may still name the archive that an upgrade came from.
            let kept = ProgramSource::kept_on(member.host, config.version)
                .filter(|_| archive.and_then(Archive::version) != Some(config.version) && !roll.moves);
            let own = || ProgramSource::copy_of(member).filter(|_| member.version == config.version);
            config.program_source = kept.or(archive.cloned().map(ProgramSource::Archive)).or_else(own);
            if config.program_source.is_none() && member.installed_version() != Some(config.version) {
                let (version, architecture) = (config.version, system.architecture.clone());
                findings.refuse(ConfigBlocker::NoProgram { host: host.to_owned(), version, architecture });
            }
        }
        runtime if !system.can_run(runtime) => {
            findings.refuse(ConfigBlocker::NoContainerEngine { host: host.to_owned(), runtime })
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tag_keeps_its_form_but_loses_its_architecture_at_3_7() {
        for (tag, from, to, expected) in [
            ("v3.5.36-arm64", "3.5.36", "3.6.17", "v3.6.17-arm64"),
            ("v3.6.17-arm64", "3.6.17", "3.7.4", "v3.7.4"),
            ("3.6.17-0", "3.6.17", "3.7.4", "3.7.4-0"),
        ] {
            assert_eq!(super::tag_for(tag, from.parse().unwrap(), to.parse().unwrap()), expected);
        }
    }
}
