//! Makes a member's unit or manifest over for a newcomer.

use super::layout::Heir;
use super::rehoming::Rehoming;
use crate::etcd::{Settings, settings};
use crate::host::config_format::flags;
use crate::host::env_file::Variables;
use crate::host::path::name_of;
use crate::host::{ConfigFormat, Installation, Runtime, Unit, UnitFile, waiting_place};

/// A package's unit comes with the package. The usual container's comes from a template, which relabels nothing.
pub fn can_inherit(installation: &Installation, unit: &Unit, runtime: Runtime) -> bool {
    let is_started_by = |file: &UnitFile| file.is_script || flags::has_command(&file.text);
    let is_whole = match unit.runtime {
        Runtime::StaticPod => true,
        Runtime::Package => unit.own_files.iter().any(is_started_by),
        _ => {
            unit.name != "etcd_container.service" && unit.own_files.iter().any(|file| name_of(&file.path) == unit.name)
        }
    };
    unit.runtime == runtime
        && is_whole
        && unit.config_file.is_some()
        && unit.container.iter().all(|container| container.has_host_network)
        && unit.host_path(&installation.data_dir()).is_some()
}

/// Nothing if it has the source's identity in a place where that can't be changed.
pub fn made_over(source: &Unit, rehoming: &Rehoming, heir: &Heir<'_>) -> Option<Unit> {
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
        file.text = flags::without_variables(&file.text, is_identity);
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
        unit.fixed_settings = source.fixed_settings.filtered(|key, _| !is_taken_out(key));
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
