//! Adapts a member's unit or manifest for a new member.

use super::copy_layout::NewMemberIdentity;
use super::substitute::Substitutions;
use crate::etcd::{Settings, settings};
use crate::model::config_format::flags;
use crate::model::env_file::Variables;
use crate::model::path::name_of;
use crate::model::{ConfigFormat, EtcdInstance, Runtime, Unit, UnitFile, waiting_place};
use crate::plan::membership::classify::ReachableHost;

/// Whether the new member can use a copy of the member's `unit`. A package's own unit is not copied, since it comes
/// with the package. Nor is `etcd_container.service` copied to a new host, which gets the template's unit: that one
/// needs no SELinux relabelling.
pub fn can_inherit(
    instance: &EtcdInstance,
    unit: &Unit,
    member: ReachableHost<'_>,
    new_member: &NewMemberIdentity<'_>,
) -> bool {
    let has_own_unit = unit.own_files.iter().any(|file| name_of(&file.path) == unit.name);
    let is_started_by = |file: &UnitFile| file.is_script || flags::has_command(&file.text);
    let is_whole = match unit.runtime {
        Runtime::StaticPod => true,
        // A host's own drop-ins on a package's unit stay as they are.
        Runtime::Package => {
            has_own_unit || member.name != new_member.host.name && unit.own_files.iter().any(is_started_by)
        }
        _ => has_own_unit && (new_member.is_rebuilt || unit.name != "etcd_container.service"),
    };
    unit.runtime == new_member.software.runtime
        && is_whole
        && unit.config_file.is_some()
        && unit.container.iter().all(|container| container.has_host_network)
        && unit.host_path(&instance.data_dir()).is_some()
}

/// Returns `usual` if the member's `folder` is inside its container or one of that container's volumes, and so can't
/// serve as the new member's path.
pub fn in_place_of_a_volume(instance: &EtcdInstance, folder: &str, usual: &str) -> Option<String> {
    instance.is_the_engines(folder).then(|| usual.to_owned())
}

/// Returns the `source` unit, adapted for the new member. Returns `None` if the unit sets the source's identity in a
/// place that scaleup can't edit.
pub fn made_over(
    source: &Unit,
    member: ReachableHost<'_>,
    substitutions: &Substitutions,
    new_member: &NewMemberIdentity<'_>,
) -> Option<Unit> {
    let mut unit = Unit { duplicate_manifests: Vec::new(), ..source.clone() };
    let is_identity = |name: &str| {
        settings::key_of_variable(name).is_some_and(|key| settings::is_managed(&key) && key != "config-file")
    };
    let has_fixed_identity = |unit: &Unit| unit.fixed_settings.iter().any(|(key, _)| settings::is_managed(key));
    for file in &mut unit.own_files {
        file.text = substitutions.apply(&file.text);
    }
    let is_in_unit = |file: &&mut UnitFile| !file.is_script && source.runtime != Runtime::StaticPod;
    let mut directives: Vec<&mut UnitFile> = unit.own_files.iter_mut().filter(is_in_unit).collect();
    for file in &mut directives {
        file.text = flags::without_variables(&file.text, |name, _| is_identity(name));
    }
    if source.config_format.is_env_file() && has_fixed_identity(source) {
        let starter = directives.into_iter().rfind(|file| flags::has_command(&file.text))?;
        if source.own_files.iter().any(|file| file.is_script) {
            return None;
        }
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
        // systemd's default environment differs from host to host, and none of it reaches a container.
        let given = |host: ReachableHost<'_>| {
            host.facts.basic_facts.system.default_settings.filtered(|_, _| source.container.is_none())
        };
        let kept = source.fixed_settings.filtered(|key, _| !is_taken_out(key) && given(member).get(key).is_none());
        unit.fixed_settings = kept.overlaid_with(&given(new_member.host).filtered(|key, _| !settings::is_managed(key)));
        if has_fixed_identity(&unit) {
            return None;
        }
    }
    for (outside, inside) in unit.container.iter_mut().flat_map(|container| &mut container.mounts) {
        (*outside, *inside) = (substitutions.apply(outside), substitutions.apply(inside));
    }
    unit.config_file =
        unit.config_file.map(|path| if source.frame().is_some() { path } else { substitutions.apply(&path) });
    unit.working_folder = unit.working_folder.map(|path| substitutions.apply(&path));
    unit.program = unit.program.map(|path| substitutions.apply(&path));
    if let Some(folder) =
        new_member.host.facts.basic_facts.system.manifest_folder.as_ref().filter(|_| unit.runtime == Runtime::StaticPod)
    {
        // The new member's kubelet may read manifests from another folder.
        unit.name = format!("{folder}/{}", name_of(&source.name));
        unit.own_files.iter_mut().for_each(|file| file.path = waiting_place(&unit.name));
        unit.config_file = if source.frame().is_some() { Some(waiting_place(&unit.name)) } else { unit.config_file };
    }
    Some(unit)
}
