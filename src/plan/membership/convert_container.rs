//! Converts a localhost member in a container that no unit runs. A container's settings can't be changed, so a unit
//! takes over its image and its data.

use super::classify::{CurrentMember, MembershipDiff, ReachableHost};
use crate::model::path::beneath;
use crate::model::{ConfigFormat, Container, EtcdInstance, Process, Unit};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::convert_localhost::plan_conversion;
use crate::plan::preflight::restartable::USE_A_UNIT;
use crate::plan::tls::policy::Security;
use crate::plan::{Conversion, MemberConfig, MembershipBlocker};
use crate::problem::Problem;

pub fn plan_container_conversion(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    container: &Unit,
    diff: &MembershipDiff<'_>,
    security: &Security,
) -> Option<Conversion> {
    let instance = match under_a_unit(member, container) {
        Ok(instance) => instance,
        Err(cause) => {
            let why = Problem::new(cause).remedy(USE_A_UNIT);
            return findings.block(MembershipBlocker::CannotConvert { host: member.host.name.to_owned(), why });
        }
    };
    let mut facts = member.host.facts.clone();
    facts.basic_facts.instance = Some(instance.clone());
    let taken_over = CurrentMember {
        host: ReachableHost { facts: &facts, ..member.host },
        observed: member.observed,
        version: member.version,
        settings: instance.settings(),
        instance: &instance,
    };
    let conversion = plan_conversion(inputs, findings, &taken_over, diff, security)?;
    if !conversion.needs_restart {
        let config = MemberConfig { unit: container.name.clone(), ..conversion.config };
        return Some(Conversion { config, ..conversion });
    }
    let MemberConfig { unit, data_dir, .. } = &conversion.config;
    let cause = format!("{unit} takes over from the container {}, whose settings can't be changed", container.name);
    findings.warn(Problem::new(cause).at(member.host.name).remedy(format!(
        "Afterwards take the container out of any compose file. The data stays in {data_dir}, so keep that folder."
    )));
    Some(conversion)
}

/// Returns the etcd as it would be if the usual unit ran it, with every path changed to the host's path. The error says
/// why no unit can take over.
fn under_a_unit(member: &CurrentMember<'_>, container: &Unit) -> Result<EtcdInstance, String> {
    let (found, name) = (member.instance, &container.name);
    let on_host = |path: &str| {
        let path = found.absolute(path);
        container.host_path(&path).ok_or_else(|| format!("{name} does not mount {path} from a folder of the host"))
    };
    let data_dir = on_host(&found.data_dir())?;
    let mut settings =
        member.settings.clone().with_token_key_files(|_, path| on_host(path).unwrap_or_else(|_| path.to_owned()));
    settings.set("data-dir", &data_dir);
    let mut paths: Vec<String> = settings.token_key_files().into_iter().map(|(_, path)| path.to_owned()).collect();
    let is_path = |key: &str, value: &str| !value.is_empty() && (key.ends_with("-file") || key == "wal-dir");
    for (key, path) in member.settings.filtered(is_path).iter() {
        settings.set(key, on_host(path)?);
        paths.push(on_host(path)?);
    }
    let process = Some(Process { settings: settings.clone(), ..found.process.clone().unwrap_or_default() });
    let conf_dir = EtcdInstance { unit: None, process: process.clone() }.conf_dir();
    let conf_dir = member.host.spec.conf_dir.clone().unwrap_or(conf_dir);
    let folders = [conf_dir.clone(), data_dir];
    if let Some(path) = paths.iter().find(|path| folders.iter().all(|folder| beneath(path, folder).is_none())) {
        return Err(format!("a unit would take over from {name}, and would not see {path} outside {conf_dir}"));
    }
    let unit = Unit {
        name: container.runtime.usual_unit().to_owned(),
        runtime: container.runtime,
        config_file: Some(format!("{conf_dir}/etcd.conf")),
        config_format: ConfigFormat::ContainerEnvironment,
        settings,
        container: Some(Container {
            image: found.image().map(str::to_owned),
            has_host_network: true,
            mounts: folders.map(|folder| (folder.clone(), folder)).into(),
            ..Container::default()
        }),
        ..Unit::default()
    };
    Ok(EtcdInstance { unit: Some(unit), process })
}
