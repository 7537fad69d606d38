//! Gets a member's next software onto its host, beside the software that it runs.

use super::config_edits;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::install::binary;
use crate::etcd::{Feature, Version};
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::poll;
use crate::host::{Step, Switch};
use crate::model::Runtime;
use crate::model::path::folder_of;
use crate::pki::revocation::is_version_2_list;
use crate::plan::{MemberConfig, Roll};
use crate::problem::{Problem, Result};

/// Returns the folder for the new binaries. It is beside the current ones, so that they can be renamed into place.
pub fn staging_folder(config: &MemberConfig) -> Option<String> {
    let program = config.program.as_ref().filter(|_| config.runtime == Runtime::Binary)?;
    Some(format!("{}/.scaleup-{}", folder_of(program), config.version))
}

pub async fn stage(run: &Run<'_>, target: &Target<'_>, roll: &Roll) -> Result<bool> {
    if target.config.version.without_patch() > roll.before.etcd_version && roll.restarts {
        // The last upgrade may only just have ended, so the cluster's version may still have to rise.
        await_cluster_version(run, roll.before.etcd_version).await?;
    }
    if !roll.moves {
        // If the config can't be edited, fail now, while the member still runs.
        config_edits(target).await?;
    }
    if target.config.version.has(Feature::StrictRevocationLists) {
        check_revocation_lists(target).await?;
    }
    fetch(run, target).await
}

/// Checks that the new etcd can read the member's revocation lists. A member that turns its peers away still looks
/// healthy, so the roll would go on until quorum was lost.
async fn check_revocation_lists(target: &Target<'_>) -> Result<()> {
    let Some(instance) = target.facts.instance() else { return Ok(()) };
    for (key, path) in target.config.settings.iter().filter(|(key, _)| key.ends_with("-crl-file")) {
        let readable = instance.readable_path(path);
        if target
            .host
            .read_files(&[&readable])
            .await?
            .get(&readable)
            .is_some_and(|file| !is_version_2_list(&file.content))
        {
            let cause = format!(
                "{key} names {path}, and etcd {} reads only a version 2 certificate revocation list (CRL) in DER \
                 format",
                target.config.version
            );
            return Err(
                Problem::new(cause).remedy("Issue the CRL again. With openssl, set crlnumber in the CA's config.")
            );
        }
    }
    Ok(())
}

async fn fetch(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let (host, config, system) = (&target.host, target.config, &target.facts.basic_facts.system);
    if let Some((folder, source)) = staging_folder(config).zip(config.program_source.as_ref()) {
        let is_staged = host.hash_programs(&[&format!("{folder}/etcd")]).await?.iter().any(Option::is_some);
        return if is_staged {
            Ok(false)
        } else {
            binary::bring(run, host, source, &folder, &config.version.to_string()).await
        };
    }
    if let Some(manager) = system.package_manager.filter(|_| config.runtime == Runtime::Package) {
        return host.download_package(manager, config.version).await;
    }
    let Some(image) = &config.image else { return Ok(false) };
    check_image(target, image, |version| version == config.version).await
}

/// Returns the step that installs the fetched software. Returns `None` for an image, which needs no such step.
pub fn installing<'a>(
    target: &Target<'_>,
    version: &'a str,
    staged: Option<&'a str>,
    backups: &'a str,
) -> Option<Switch<'a>> {
    let manager = target.facts.basic_facts.system.package_manager.filter(|_| target.config.runtime == Runtime::Package);
    let package = manager.map(|manager| Switch::Package { manager, version });
    package.or(staged.map(|staged| Switch::Programs { staged, backups }))
}

/// Installs the fetched software on a host whose etcd is not a member now. It does not start etcd.
pub async fn install(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let (version, staged, backups) =
        (target.config.version.to_string(), staging_folder(target.config), run.backup_folder());
    let switch = installing(target, &version, staged.as_deref(), &backups);
    let steps: Vec<Step<'_>> = switch.map(Step::Switch).into_iter().chain([Step::Reload]).collect();
    target.host.service(&target.config.unit, &steps).await.map(drop)
}

pub async fn replace_on_new_member(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    fetch(run, target).await?;
    install(run, target).await.map(|()| true)
}

/// Fetches the software for a host that is to be rebuilt. The host's current etcd must stay as it is, so a package is
/// only downloaded.
pub async fn fetch_for_rebuild(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let config = target.config;
    if config.runtime == Runtime::Package || target.join().is_some_and(|join| join.replaces_version.is_some()) {
        return fetch(run, target).await;
    }
    let Some(image) = &config.image else { return binary::install(run, target).await };
    let is_in_use = target.facts.runs_etcd()
        && target
            .facts
            .instance()
            .is_some_and(|found| found.runtime() == Some(config.runtime) && found.image() == Some(image));
    if is_in_use {
        return Ok(false);
    }
    check_image(target, image, |version| version.is_same_series(config.version)).await
}

/// Pulls the image if need be, and has the etcd in it say its version.
async fn check_image(target: &Target<'_>, image: &str, is_right: impl Fn(Version) -> bool) -> Result<bool> {
    let (host, config) = (&target.host, target.config);
    let runner = match &config.engine {
        Some(_) => host.fetch_image(config.runtime, image).await.map(|_| config.runtime.name())?,
        None => target.facts.basic_facts.system.manifest_folder.as_deref().unwrap_or_default(),
    };
    match host.version_in_image(runner, image).await? {
        version if is_right(version) => Ok(true),
        version => Err(Problem::new(format!("{image} has etcd {version}, and the plan is for {}", config.version))
            .remedy("Make etcd_version and etcd_image agree.")),
    }
}

/// Waits until the cluster's version reaches the series of `least`. Also succeeds if no member reports that version, as
/// when `listen-client-http-urls` has moved the HTTP endpoints to another port.
pub async fn await_cluster_version(run: &Run<'_>, least: Version) -> Result<()> {
    let rising = poll(CHANGE_TIMEOUT, async || match run.gate.live.cluster_version().await {
        Some(version) if version < least.without_patch() => Err(PollError::not_yet(format!(
            "the cluster's version is still {}, not {}",
            version.series(),
            least.series()
        ))),
        _ => Ok(()),
    });
    rising.await.map_err(|problem| {
        problem.remedy(
            "The cluster's version rises once the leader can reach every member. Check them with `scaleup status`.",
        )
    })
}
