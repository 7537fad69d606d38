//! Installing etcd from a package or a container image.

use crate::etcd::Version;
use crate::host::Host;
use crate::host::exec::Script;
use crate::model::{PackageManager, Runtime};
use crate::problem::{Problem, Result};

const INSTALL_PACKAGE: Script = Script::changing(source!("packages.lib.sh", "install_package.sh"), 1200);
const TRY_IMAGE: Script = Script::changing(source!("../service/static_pod.lib.sh", "image_version.sh"), 1200);
const AVAILABLE_VERSIONS: Script = Script::reading(source!("available_versions.sh"), 300);
const FETCH_IMAGE: Script = Script::changing(source!("pull_image.sh"), 1200);

impl Host {
    /// Installs etcd's package. A package that is already installed is left alone, whatever its version. Returns true
    /// if one was installed.
    pub async fn install_package(
        &self,
        manager: PackageManager,
        version: Version,
        needs_restore_tool: bool,
    ) -> Result<bool> {
        self.get_package(manager, version, if needs_restore_tool { "tool" } else { "install" }).await
    }

    /// Downloads the package into the package manager's cache. None of the package's scripts run.
    pub async fn download_package(&self, manager: PackageManager, version: Version) -> Result<bool> {
        self.get_package(manager, version, "download").await
    }

    /// Runs `etcd --version` in an image. `runner` is a container engine, or the kubelet's manifest folder.
    pub async fn version_in_image(&self, runner: &str, image: &str) -> Result<Version> {
        let said = self.run(TRY_IMAGE, &[runner, image]).await;
        let version = said
            .and_then(|said| said.text("version").parse().map_err(|()| Problem::new("etcd did not print its version")));
        version.map_err(|problem| {
            problem
                .context(format!("etcd can't be run from {image}"))
                .remedy("Set etcd_image to an image that the host can pull.")
        })
    }

    async fn get_package(&self, manager: PackageManager, version: Version, how: &str) -> Result<bool> {
        let installing = self.run(INSTALL_PACKAGE, &[manager.program(), &version.to_string(), how]).await;
        installing.map(|records| records.has("changed")).map_err(|problem: Problem| {
            problem.context(format!("{} can't install etcd {version}", manager.program())).remedy(format!(
                "Add a repository that has that version, or set etcd_version to a {} that is available. To install \
                 without a package, set etcd_runtime to binary with etcd_archive, or to docker or podman.",
                version.series()
            ))
        })
    }

    pub async fn available_versions(&self, manager: PackageManager) -> Result<Vec<Version>> {
        let upstream = |release: &str| release.rsplit(':').next()?.split('~').next()?.parse().ok();
        Ok(self
            .run(AVAILABLE_VERSIONS, &[manager.program()])
            .await?
            .text("versions")
            .lines()
            .filter_map(upstream)
            .collect())
    }

    /// Returns true if the image had to be pulled.
    pub async fn fetch_image(&self, engine: Runtime, image: &str) -> Result<bool> {
        self.run(FETCH_IMAGE, &[engine.name(), image]).await.map(|records| records.has("changed")).map_err(|problem| {
            problem
                .context(format!("{engine} can't fetch {image}"))
                .remedy("Load the image on the host, or set etcd_image to one that it can pull.")
        })
    }
}
