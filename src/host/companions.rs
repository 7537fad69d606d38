//! What an installer leaves beside etcd for its own later use: client certificates, and helpers for etcdctl.

use serde::{Deserialize, Serialize};

use super::path::folder_of;
use super::script::{Records, Script};
use super::{File, Host, Installation, StoredFile};
use crate::pki::Certificate;
use crate::problem::Result;

const COMPANIONS: Script = Script::reading(include_str!("scripts/companions.sh"), 30);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Companions {
    /// Each with its path and its key's. No key is read.
    pub certificates: Vec<(Certificate, [String; 2])>,
    /// Each with its path and mode.
    pub helpers: Vec<(String, String, u32)>,
}

impl Companions {
    pub fn helper_files(&self, adapt: impl Fn(&str) -> String) -> impl Iterator<Item = File> {
        self.helpers.iter().map(move |(path, text, mode)| File {
            path: path.clone(),
            stored: StoredFile { content: adapt(text).into_bytes(), owner: "root".into(), mode: *mode },
        })
    }
}

impl Host {
    pub async fn companions(&self, installation: Option<&Installation>) -> Result<Companions> {
        let Some((found, unit)) = installation.and_then(|found| Some((found, found.unit.as_ref()?))) else {
            return Ok(Companions::default());
        };
        let certificates = unit.host_path(&found.conf_dir()).unwrap_or_default();
        let beside = unit.config_file.iter().chain(&unit.program).map(|path| folder_of(path));
        let arguments: Vec<&str> = [certificates.as_str(), "/etc/profile.d"].into_iter().chain(beside).collect();
        let records = self.run(COMPANIONS, &arguments).await?;
        let certificate = |section: Records| {
            let leaf = Certificate::parse_all(section.text("pem").as_bytes()).ok()?.into_iter().next()?;
            Some((leaf, ["certificate", "key"].map(|key| section.text(key).to_owned())))
        };
        let helper = |section: Records| {
            let mode = u32::from_str_radix(section.text("mode"), 8).ok()? & 0o777;
            Some((section.text("helper").to_owned(), section.text("text").to_owned(), mode))
        };
        Ok(Companions {
            certificates: records.sections("certificate").filter_map(certificate).collect(),
            helpers: records.sections("helper").filter_map(helper).collect(),
        })
    }
}
