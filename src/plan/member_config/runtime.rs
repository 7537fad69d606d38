//! Chooses a new member's runtime, version and image.

use super::copy_layout::member_like;
use crate::etcd::Version;
use crate::model::path::folder_of;
use crate::model::{Archive, DEFAULT_PROGRAM, PROGRAMS, PackageManager, Runtime};
use crate::plan::findings::Findings;
use crate::plan::membership::classify::{CurrentMember, MembershipDiff, ReachableHost};
use crate::plan::{ConfigBlocker, ProgramSource};
use crate::spec::RuntimeSpec;

/// etcd's own images, for when no member runs one.
const UPSTREAM_IMAGE: &str = "quay.io/coreos/etcd";

#[derive(Default)]
pub struct Software {
    pub runtime: Runtime,
    pub version: Version,
    pub image: Option<String>,
    pub program: Option<String>,
    pub program_source: Option<ProgramSource>,
    /// The env file that the distribution's unit reads.
    pub package_config_file: Option<&'static str>,
}

impl ProgramSource {
    pub fn copy_of(member: &CurrentMember<'_>) -> Option<Self> {
        let process = member.instance.process.as_ref()?;
        // The file that the process was started from may have been replaced since.
        let paths = PROGRAMS.map(|name| match name {
            "etcd" => format!("/proc/{}/exe", process.pid),
            tool => format!("/proc/{}/root{}/{tool}", process.pid, folder_of(&process.program)),
        });
        Some(Self::Member { host: member.host.name.to_owned(), paths })
    }

    /// Returns the programs of `version` that an upgrade has left among the host's backups, if there are any.
    pub fn kept_on(host: ReachableHost<'_>, version: Version) -> Option<Self> {
        let folder = host.facts.disk_facts.as_ref()?.kept_programs.get(&version)?;
        Some(Self::Member { host: host.name.to_owned(), paths: PROGRAMS.map(|name| format!("{folder}/{name}")) })
    }
}

impl ReachableHost<'_> {
    /// Returns the version of the package or binary that the host already has for `runtime`, if any.
    pub fn installed(self, runtime: Runtime, program: Option<&str>) -> Option<Version> {
        let disk_facts = self.facts.disk_facts.as_ref()?;
        match runtime {
            Runtime::Package => disk_facts.package_version,
            Runtime::Binary => disk_facts.versions.get(program?).copied(),
            _ => None,
        }
    }

    /// Like `installed`, but returns `None` if that version is to be replaced: `etcd_version` asks for another series,
    /// and the host has no other etcd that may be using it.
    fn installed_to_stay(self, runtime: Runtime, program: Option<&str>) -> Option<Version> {
        let is_replaced = |installed: &Version| {
            self.spec.version.is_some_and(|requested| !requested.is_same_series(*installed))
                && self.facts.basic_facts.other_instances.is_empty()
        };
        self.installed(runtime, program).filter(|installed| !is_replaced(installed))
    }
}

pub fn choose_software(
    findings: &mut Findings,
    host: ReachableHost<'_>,
    diff: &MembershipDiff<'_>,
    reference_member: &CurrentMember<'_>,
) -> Option<Software> {
    let (runtime, system) = (runtime(host, diff), &host.facts.basic_facts.system);
    // If the members are still to be upgraded, `rolling::spec_for_new_members` has taken the version out of the spec.
    let wanted = host.spec.version.unwrap_or(reference_member.version);
    let software = if !system.can_run(runtime) {
        return findings.block(ConfigBlocker::NoContainerEngine { host: host.name.to_owned(), runtime });
    } else if runtime == Runtime::Binary {
        choose_binary(findings, host, diff, reference_member, wanted)?
    } else if runtime.is_container() {
        let members_image =
            diff.serving.iter().filter(|member| member.version == wanted).find_map(|member| member.instance.image());
        let image = image_for(host.spec.image.as_deref(), members_image, wanted);
        // A tag is only a claim: the trial start checks the real version.
        let tagged = Version::of_image(&image).filter(|_| Some(image.as_str()) != members_image);
        Software { runtime, version: tagged.unwrap_or(wanted), image: Some(image), ..Software::default() }
    } else {
        let installed = host.installed_to_stay(runtime, None);
        if installed.is_none() && system.package_manager.is_none() {
            return findings.block(ConfigBlocker::NoPackageManager { host: host.name.to_owned() });
        }
        Software {
            runtime,
            version: installed.unwrap_or(wanted),
            package_config_file: Some(package_config_file(system.package_manager)),
            ..Software::default()
        }
    };
    for version in [software.version, wanted] {
        if !diff.serving.iter().any(|member| member.version.is_same_series(version)) {
            findings.refuse(ConfigBlocker::WrongVersion {
                host: host.name.to_owned(),
                version,
                members: reference_member.version,
            });
        }
    }
    Some(software)
}

/// Chooses the etcd binary: the one installed on the host, else one that an upgrade kept there, else the
/// inventory's archive, else a copy of a member's.
fn choose_binary(
    findings: &mut Findings,
    host: ReachableHost<'_>,
    diff: &MembershipDiff<'_>,
    reference_member: &CurrentMember<'_>,
    wanted: Version,
) -> Option<Software> {
    let instances =
        host.facts.instance().into_iter().chain([member_like(diff, reference_member, Runtime::Binary).instance]);
    let mut units = instances.filter_map(|found| found.unit.as_ref()).filter(|unit| unit.runtime == Runtime::Binary);
    let program = units.find_map(|unit| unit.program.clone()).unwrap_or_else(|| DEFAULT_PROGRAM.to_owned());
    let installed = host.installed_to_stay(Runtime::Binary, Some(&program));
    let architecture = &host.facts.basic_facts.system.architecture;
    let copy = |member: &CurrentMember<'_>| {
        let is_alike = member.version == wanted && member.host.facts.basic_facts.system.architecture == *architecture;
        ProgramSource::copy_of(member).filter(|_| is_alike)
    };
    // After a restore into an older version, the inventory may still name the archive of the newer one.
    let kept = ProgramSource::kept_on(host, wanted).filter(|_| installed.is_none() && host.spec.version.is_some());
    let archive = host.spec.archive.as_ref().filter(|_| kept.is_none());
    let source = kept
        .or(archive.cloned().map(ProgramSource::Archive))
        .or_else(|| diff.staying().chain(&diff.serving).find_map(copy));
    // A member that is yet to start can supply the binary later, when the rest of the run is planned again.
    let will_run = |member: &CurrentMember<'_>| member.instance.process.is_none() && member.observed.host.is_some();
    if installed.is_none() && source.is_none() && !diff.serving.iter().any(will_run) {
        return findings.block(ConfigBlocker::NoProgram {
            host: host.name.to_owned(),
            version: wanted,
            architecture: architecture.clone(),
        });
    }
    Some(Software {
        runtime: Runtime::Binary,
        version: installed.or(archive.and_then(Archive::version)).unwrap_or(wanted),
        program: Some(program),
        program_source: source.filter(|source| installed.is_none() || matches!(source, ProgramSource::Archive(_))),
        ..Software::default()
    })
}

/// Chooses the runtime: the one in the inventory, else the one that the host already has, else the members'.
fn runtime(host: ReachableHost<'_>, diff: &MembershipDiff<'_>) -> Runtime {
    let own = host.facts.instance().and_then(|instance| instance.runtime());
    let lasting = diff.serving.iter().filter(|member| !member.host.spec.is_bootstrap);
    let runtimes_in_use = own.into_iter().chain(lasting.filter_map(|member| member.instance.runtime()));
    let choices: Vec<Runtime> = match host.spec.runtime {
        Some(RuntimeSpec::Exactly(runtime)) => return runtime,
        Some(RuntimeSpec::AnyContainer) => {
            runtimes_in_use.chain(Runtime::ENGINES).filter(|runtime| runtime.is_container()).collect()
        }
        None if host.spec.archive.is_some() => return Runtime::Binary,
        None => runtimes_in_use.collect(),
    };
    let can_run = |runtime: &&Runtime| host.facts.basic_facts.system.can_run(**runtime);
    choices.iter().find(can_run).or(choices.first()).copied().unwrap_or_default()
}

pub fn package_config_file(manager: Option<PackageManager>) -> &'static str {
    if manager == Some(PackageManager::Apt) { "/etc/default/etcd" } else { "/etc/etcd/etcd.conf" }
}

/// Returns the image for `version`, and adds a tag where one is needed. `in_use` is an image from which a member
/// already runs that version.
pub fn image_for(requested: Option<&str>, in_use: Option<&str>, version: Version) -> String {
    match requested.or(in_use) {
        Some(image) if names_a_build(image) || Some(image) == in_use => image.to_owned(),
        repository => format!("{}:v{version}", repository.unwrap_or(UPSTREAM_IMAGE)),
    }
}

pub fn names_a_build(image: &str) -> bool {
    image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']))
}
