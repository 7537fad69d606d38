//! Makes a member's unit or manifest over for a newcomer.

use super::copy_layout::Heir;
use super::substitute::Rehoming;
use crate::etcd::{Settings, settings};
use crate::model::config_format::flags;
use crate::model::env_file::Variables;
use crate::model::path::name_of;
use crate::model::{ConfigFormat, Installation, Runtime, Unit, UnitFile, waiting_place};
use crate::plan::membership::classify::Candidate;

/// A package's unit comes with the package. A new host's `etcd_container.service` comes from a template, which
/// relabels nothing.
pub fn can_inherit(installation: &Installation, unit: &Unit, member: Candidate<'_>, heir: &Heir<'_>) -> bool {
    let has_own_unit = unit.own_files.iter().any(|file| name_of(&file.path) == unit.name);
    let is_started_by = |file: &UnitFile| file.is_script || flags::has_command(&file.text);
    let is_whole = match unit.runtime {
        Runtime::StaticPod => true,
        // A host's own drop-ins on a package's unit stay as they are.
        Runtime::Package => has_own_unit || member.name != heir.host.name && unit.own_files.iter().any(is_started_by),
        _ => has_own_unit && (heir.is_rebuilt || unit.name != "etcd_container.service"),
    };
    unit.runtime == heir.software.runtime
        && is_whole
        && unit.config_file.is_some()
        && unit.container.iter().all(|container| container.has_host_network)
        && unit.host_path(&installation.data_dir()).is_some()
}

/// `usual`, if the member has `folder` in a place that belongs to its container engine.
pub fn in_place_of_a_volume(installation: &Installation, folder: &str, usual: &str) -> Option<String> {
    installation.is_the_engines(folder).then(|| usual.to_owned())
}

/// Nothing if it has the source's identity in a place where that can't be changed.
pub fn made_over(source: &Unit, member: Candidate<'_>, rehoming: &Rehoming, heir: &Heir<'_>) -> Option<Unit> {
    let mut unit = Unit { twins: Vec::new(), ..source.clone() };
    let is_identity = |name: &str| {
        settings::key_of_variable(name).is_some_and(|key| settings::is_managed(&key) && key != "config-file")
    };
    let has_fixed_identity = |unit: &Unit| unit.fixed_settings.iter().any(|(key, _)| settings::is_managed(key));
    for file in &mut unit.own_files {
        file.text = rehoming.apply(&file.text);
    }
    let is_in_unit = |file: &&mut UnitFile| !file.is_script && source.runtime != Runtime::StaticPod;
    let mut directives: Vec<&mut UnitFile> = unit.own_files.iter_mut().filter(is_in_unit).collect();
    for file in &mut directives {
        file.text = flags::without_variables(&file.text, |name, _| is_identity(name));
    }
    if source.config_format.is_env_file() && has_fixed_identity(source) {
        let starter = directives.into_iter().rfind(|file| flags::has_command(&file.text))?;
        source.own_files.iter().all(|file| !file.is_script).then_some(())?;
        starter.text = flags::write(&starter.text, &Settings::default(), &Variables::new())?;
        unit.fixed_settings = Settings::default();
    }
    if source.config_format == ConfigFormat::Flags {
        let is_taken_out = |key: &str| {
            source
                .own_files
                .iter()
                .flat_map(|file| flags::environment(&file.text))
                .any(|(name, _)| is_identity(&name) && name == settings::variable_name(key))
        };
        // Each host's systemd gives what it gives; a container gets none of it.
        let given =
            |host: Candidate<'_>| host.facts.survey.system.default_settings.filtered(|_, _| source.container.is_none());
        let kept = source.fixed_settings.filtered(|key, _| !is_taken_out(key) && given(member).get(key).is_none());
        unit.fixed_settings = kept.overlaid_with(&given(heir.host).filtered(|key, _| !settings::is_managed(key)));
        (!has_fixed_identity(&unit)).then_some(())?;
    }
    for (outside, inside) in unit.container.iter_mut().flat_map(|container| &mut container.mounts) {
        (*outside, *inside) = (rehoming.apply(outside), rehoming.apply(inside));
    }
    unit.config_file = unit.config_file.map(|path| if source.frame().is_some() { path } else { rehoming.apply(&path) });
    unit.working_folder = unit.working_folder.map(|path| rehoming.apply(&path));
    unit.program = unit.program.map(|path| rehoming.apply(&path));
    if let Some(folder) =
        heir.host.facts.survey.system.manifest_folder.as_ref().filter(|_| unit.runtime == Runtime::StaticPod)
    {
        // Its kubelet may look in another folder.
        unit.name = format!("{folder}/{}", name_of(&source.name));
        unit.own_files.iter_mut().for_each(|file| file.path = waiting_place(&unit.name));
        unit.config_file = if source.frame().is_some() { Some(waiting_place(&unit.name)) } else { unit.config_file };
    }
    Some(unit)
}
