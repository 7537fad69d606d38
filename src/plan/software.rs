//! Chooses a newcomer's runtime, version and image.

use super::roster::{Candidate, Roster, Settled};
use super::{Blocker, Planner};
use crate::etcd::Version;
use crate::host::{PackageManager, Runtime};
use crate::spec::RuntimeWish;

/// etcd's own images, for when no member runs one.
const UPSTREAM_IMAGE: &str = "quay.io/coreos/etcd";

pub struct Software {
    pub runtime: Runtime,
    pub version: Version,
    pub image: Option<String>,
    /// The env file that the distribution's unit reads.
    pub package_config_file: Option<&'static str>,
}

impl Planner<'_> {
    pub(super) fn software(
        &mut self,
        host: Candidate<'_>,
        roster: &Roster<'_>,
        model: &Settled<'_>,
    ) -> Option<Software> {
        let (runtime, system) = (runtime(host, roster), &host.facts.survey.system);
        let wanted = host.wish.version.unwrap_or(model.version);
        let software = if runtime.is_container() {
            system.engine(runtime).or_else(|| self.block(Blocker::NoEngine { host: host.name.to_owned(), runtime }))?;
            let members_image = roster
                .settled
                .iter()
                .filter(|member| member.version == wanted)
                .find_map(|member| member.installation.image());
            let image = match host.wish.image.as_deref().or(members_image) {
                Some(image) if names_a_build(image) || Some(image) == members_image => image.to_owned(),
                repository => format!("{}:v{wanted}", repository.unwrap_or(UPSTREAM_IMAGE)),
            };
            // A tag is only a claim: the trial start checks the real version.
            let tagged = Version::of_image(&image).filter(|_| Some(image.as_str()) != members_image);
            Software { runtime, version: tagged.unwrap_or(wanted), image: Some(image), package_config_file: None }
        } else {
            let installed = host.facts.inspection.as_ref().and_then(|inspection| inspection.package_version);
            if installed.is_none() && system.package_manager.is_none() {
                return self.block(Blocker::NoPackageManager { host: host.name.to_owned() });
            }
            let config_file = if system.package_manager == Some(PackageManager::Apt) {
                "/etc/default/etcd"
            } else {
                "/etc/etcd/etcd.conf"
            };
            Software {
                runtime,
                version: installed.unwrap_or(wanted),
                image: None,
                package_config_file: Some(config_file),
            }
        };
        for version in [software.version, wanted] {
            if !roster.settled.iter().any(|member| member.version.is_same_series(version)) {
                self.refuse(Blocker::WrongVersion { host: host.name.to_owned(), version, members: model.version });
            }
        }
        Some(software)
    }
}

/// The inventory's word, else how the host is already set up, else what the members use.
fn runtime(host: Candidate<'_>, roster: &Roster<'_>) -> Runtime {
    let own = host.facts.installation().and_then(|installation| installation.runtime());
    let habits = own.into_iter().chain(roster.settled.iter().filter_map(|member| member.installation.runtime()));
    let choices: Vec<Runtime> = match host.wish.runtime {
        Some(RuntimeWish::Exactly(runtime)) => return runtime,
        Some(RuntimeWish::AnyContainer) => {
            habits.chain([Runtime::Docker, Runtime::Podman]).filter(|runtime| runtime.is_container()).collect()
        }
        None => habits.collect(),
    };
    let can_run = |runtime: &&Runtime| !runtime.is_container() || host.facts.survey.system.engine(**runtime).is_some();
    choices.iter().find(can_run).or(choices.first()).copied().unwrap_or_default()
}

fn names_a_build(image: &str) -> bool {
    image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']))
}
