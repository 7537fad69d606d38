//! Reads the files that an installer leaves beside etcd for later use: client certificates, and helpers for etcdctl.
//! Also checks the other paths that etcd's settings name.

use crate::etcd::Settings;
use crate::etcd::settings::names_a_file;
use crate::host::Host;
use crate::host::exec::{Records, Script};
use crate::model::path::folder_of;
use crate::model::{EtcdInstance, InstallerFiles};
use crate::pki::Certificate;
use crate::problem::Result;

const INSTALLER_FILES: Script = Script::reading(source!("../data/folders.lib.sh", "installer_files.sh"), 30);
const NAMED_PATHS: Script = Script::reading(source!("../data/folders.lib.sh", "named_paths.sh"), 30);

impl Host {
    pub async fn installer_files(
        &self,
        instance: Option<&EtcdInstance>,
        requested: &Settings,
    ) -> Result<InstallerFiles> {
        let Some((found, unit)) = instance.and_then(|found| Some((found, found.unit.as_ref()?))) else {
            return Ok(InstallerFiles::default());
        };
        let certificates = unit.host_path(&found.conf_dir()).unwrap_or_default();
        let beside = unit.config_file.iter().chain(&unit.program).map(|path| folder_of(path));
        let data_dir = found.host_data_dir();
        let arguments: Vec<&str> =
            [&data_dir, certificates.as_str(), "/etc/profile.d"].into_iter().chain(beside).collect();
        let records = self.run(INSTALLER_FILES, &arguments).await?;
        let certificate = |section: Records| {
            let leaf = Certificate::parse_all(section.text("pem").as_bytes()).ok()?.into_iter().next()?;
            Some((leaf, ["certificate", "key"].map(|key| section.text(key).to_owned())))
        };
        let helper = |section: Records| {
            let mode = u32::from_str_radix(section.text("mode"), 8).ok()? & 0o777;
            Some((section.text("helper").to_owned(), section.text("text").to_owned(), mode))
        };
        let paths = self.named_paths(found, unit.user.as_deref(), requested).await?;
        Ok(InstallerFiles {
            missing_files: paths.all("missing").map(str::to_owned).collect(),
            missing_requested_files: paths.all("missing_wished").map(str::to_owned).collect(),
            has_fixed_log_folder: paths.has("fixed_log_folder"),
            linked_log: records.get("linked_log").map(str::to_owned),
            data_on_other_disk: records.get("data_on_other_disk").map(str::to_owned),
            certificates: records.sections("certificate").filter_map(certificate).collect(),
            helpers: records.sections("helper").filter_map(helper).collect(),
        })
    }

    async fn named_paths(&self, instance: &EtcdInstance, user: Option<&str>, requested: &Settings) -> Result<Records> {
        let (log, mut files) = (instance.separate_log(), Vec::new());
        for (record, settings) in [("missing", &instance.settings()), ("missing_wished", requested)] {
            for (key, path) in settings.iter().filter(|(key, path)| names_a_file(key) && !path.is_empty()) {
                files.extend([record.to_owned(), key.to_owned(), instance.readable_path(path)]);
            }
        }
        if log.is_none() && files.is_empty() {
            return Ok(Records::default());
        }
        let leading = [user, log.as_deref()].map(Option::unwrap_or_default);
        self.run(NAMED_PATHS, &leading.into_iter().chain(files.iter().map(String::as_str)).collect::<Vec<_>>()).await
    }
}
