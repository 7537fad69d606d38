//! How a new cluster is to start.

use std::path::{Path, PathBuf};

use super::groups::{BOOTSTRAP_GROUP, Groups};
use super::reader::Reader;
use super::{ClusterSpec, MemberSpec, reader, variables as var};
use crate::address::Address;
use crate::input::{Value, decode, read_bytes, unreadable};
use crate::inventory::{HostScope, Inventory};
use crate::problem::{Problem, Result};
use crate::wording::enumerated;

const LARGEST_FILE_BYTES: usize = 1 << 20;
const MOST_FILES: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct Bootstrap {
    pub discovery_srv: Option<Address>,
    pub manifests: Vec<SiteFile>,
    pub configs: Vec<SiteFile>,
    /// The folder of manifests, if the inventory names one that doesn't exist.
    pub absent_folder: Option<PathBuf>,
    /// Whether the inventory names a folder of configs that doesn't exist.
    pub lacks_configs: bool,
}

/// A file on the operator's machine that goes to the bootstrap host.
#[derive(Clone)]
pub struct SiteFile {
    pub source: PathBuf,
    /// The file's name on the host, which has no `.j2` ending.
    pub name: String,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Template(String),
    Verbatim(Vec<u8>),
}

/// Shows only the name, since the content may be a private key.
impl std::fmt::Debug for SiteFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl ClusterSpec {
    /// Returns the name of the bootstrap host, which is one of the hosts in `leaving`.
    pub fn bootstrap_host(&self) -> Option<&str> {
        self.hosts().find(|(_, host)| host.is_bootstrap).map(|(name, _)| name.as_str())
    }

    /// Must be called after the members and the leaving hosts are read. A host that is also in `[old_etcd]` is not a
    /// bootstrap host, since that group wins over any other.
    pub(super) fn read_bootstrap(
        &mut self,
        reader: &mut Reader,
        inventory: &std::sync::Arc<Inventory>,
        groups: &Groups<'_>,
        members: &[HostScope],
    ) {
        self.bootstrap.discovery_srv = reader.shared(members, var::DISCOVERY_SRV, domain);
        let hosts = &groups.bootstrap - &groups.leaving;
        let Some(scope) = hosts.first().and_then(|host| HostScope::new(inventory, host)) else { return };
        let complaint = if hosts.len() > 1 {
            Problem::new(format!("[{BOOTSTRAP_GROUP}] lists {}", enumerated(&hosts)))
                .remedy("List only one host in that group.")
        } else if self.members.contains_key(scope.host()) {
            Problem::new(format!(
                "{} is in [{BOOTSTRAP_GROUP}], whose host leaves the cluster, and is also wanted as a member",
                scope.host()
            ))
            .remedy("Take it out of one of the groups. Members need no bootstrap host to start together.")
        } else if self.bootstrap.discovery_srv.is_some() {
            Problem::new(format!(
                "etcd_discovery_srv starts the members together, but [{BOOTSTRAP_GROUP}] starts them one after another"
            ))
            .remedy("Use one or the other.")
        } else {
            let host = MemberSpec { is_bootstrap: true, ..MemberSpec::read(reader, &scope, false) };
            self.leaving.insert(scope.host().to_owned(), host);
            return self.bootstrap.read_files(reader, &scope);
        };
        reader.complain(complaint);
    }
}

impl Bootstrap {
    fn read_files(&mut self, reader: &mut Reader, scope: &HostScope) {
        let mut folder = |names, are_templates: bool| {
            let read = |value: &Value| {
                let path = reader::local_path(value)?;
                files_in(&path, are_templates).map(|files| (path, files))
            };
            reader.get(scope, names, read).unzip()
        };
        let (place, manifests) = folder(var::BOOTSTRAP_MANIFESTS, true);
        self.absent_folder = place.filter(|place| !place.exists());
        self.manifests = manifests.unwrap_or_default();
        let (place, configs) = folder(var::BOOTSTRAP_CONFIGS, false);
        self.lacks_configs = place.is_some_and(|place| !place.exists());
        self.configs = configs.unwrap_or_default();
    }
}

fn domain(value: &Value) -> Result<Address> {
    let name = |text: &str| text.parse().ok().filter(|address: &Address| address.ip().is_none());
    reader::parsed(value, "a DNS domain", name)
}

/// Reads the files in a folder. Hidden files and editors' backups are skipped, since the kubelet would run a backup
/// of a manifest too.
fn files_in(folder: &Path, are_templates: bool) -> Result<Vec<SiteFile>> {
    let named = |problem: Problem| Problem { cause: problem.to_string(), ..problem };
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect::<std::io::Result<Vec<_>>>),
    };
    let mut paths: Vec<PathBuf> =
        entries.map_err(|error| named(unreadable(folder, &error)))?.iter().map(std::fs::DirEntry::path).collect();
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with(['.', '#']) && !["~", ".bak", ".orig"].iter().any(|ending| name.ends_with(ending))
    });
    paths.sort();
    if paths.len() > MOST_FILES {
        let problem = Problem::new(format!("{} holds more than {MOST_FILES} files", folder.display()));
        return Err(problem.remedy("Name a folder that holds only the bootstrap files."));
    }
    let mut files: Vec<SiteFile> = Vec::new();
    for path in paths {
        let file = site_file(&path, are_templates).map_err(|problem| named(problem.at(path.display())))?;
        if let Some(duplicate) = files.iter().find(|other| other.name == file.name) {
            let cause = format!("{} and {} would be the same file", duplicate.source.display(), path.display());
            return Err(Problem::new(cause).remedy("Remove one."));
        }
        files.push(file);
    }
    Ok(files)
}

fn site_file(path: &Path, is_template: bool) -> Result<SiteFile> {
    let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+@".contains(c));
    let name = path.file_name().and_then(|name| name.to_str()).filter(is_plain);
    let name = name.ok_or_else(|| {
        Problem::new("has unsupported characters in its name").remedy("Use letters, digits and ._-+@.")
    })?;
    if !path.is_file() {
        return Err(Problem::new("is not a file").remedy("Keep only files in that folder."));
    }
    let bytes = read_bytes(path)?;
    if bytes.len() > LARGEST_FILE_BYTES {
        return Err(Problem::new("is larger than 1 MiB").remedy("Put it on the host yourself."));
    }
    let stem = name.strip_suffix(".j2");
    let content =
        if is_template || stem.is_some() { Content::Template(decode(&bytes)?) } else { Content::Verbatim(bytes) };
    Ok(SiteFile { source: path.to_owned(), name: stem.unwrap_or(name).to_owned(), content })
}
