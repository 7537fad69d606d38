//! The programs that use etcd: what their configs say, and how those configs are edited.

pub mod edit;
pub mod endpoint;
pub mod flags;
pub mod kubeadm;
pub mod patroni;
pub mod settings;
mod yaml_keys;
pub mod yaml_spans;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

pub use self::edit::Syntax;
pub use self::endpoint::Endpoint;
pub use self::kubeadm::{StoredEtcd, StoredEtcdChange};
pub use self::patroni::state::{
    DEFAULT_LOOP_WAIT, DEFAULT_RETRY_TIMEOUT, DEFAULT_TTL, PAUSE_MARK, PAUSE_VALUE, PatroniReport, PatroniState,
    is_paused_by_scaleup,
};
pub use self::patroni::{Patroni, SingleUrl, TLS_KEYS};
pub use self::settings::{Edit, EditedFile, Login};
use crate::address::Address;
use crate::etcd::Url;
use crate::pki::Certificate;

/// The serialized names are public.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProgramKind {
    #[default]
    ApiServer,
    Kubeadm,
    OpenShift,
    Patroni,
    Template,
}

impl ProgramKind {
    /// The common name of the certificate that scaleup issues to this program on `host`. An API server gets the name
    /// that kubeadm would give it.
    pub fn issued_name(self, host: &str) -> &str {
        if matches!(self, Self::ApiServer | Self::Kubeadm) { "kube-apiserver-etcd-client" } else { host }
    }
}

impl fmt::Display for ProgramKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ApiServer => "kube-apiserver",
            Self::Kubeadm => "kubeadm",
            Self::OpenShift => "openshift",
            Self::Patroni => "patroni",
            Self::Template => "template",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Runner {
    /// There is nothing to restart: the file is read only when somebody runs a tool, or the inventory says how to
    /// reload it.
    #[default]
    Nothing,
    Units(Vec<String>),
    Pod,
    /// OpenShift's `master-restart` script, from 3.10.
    MasterRestart,
}

/// The paths of a client's TLS files, as the host sees them.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    pub ca: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    /// Those of the files that the program also uses for something other than etcd.
    pub shared: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub kind: ProgramKind,
    /// The config file that has the endpoint list.
    pub file: String,
    /// The text of `file`, or `None` if it can't be read or a template has yet to create it.
    pub text: Option<String>,
    /// True if `text` is cut down to the endpoints in it, as in a facts file.
    pub is_abridged: bool,
    /// Where in `file` the list is. This is `None` for a template and for Patroni.
    pub syntax: Option<Syntax>,
    /// The endpoints, as they are written in the config.
    pub entries: Vec<String>,
    /// Why the endpoint list can't be read or edited.
    pub obstacle: Option<String>,
    /// Whether the program uses TLS. This is set only if its entries have no scheme.
    pub implied_tls: Option<bool>,
    pub tls_files: TlsFiles,
    /// The paths to use for TLS files that the config doesn't name yet, or `None` if scaleup can't add their settings.
    pub spare_tls_files: Option<TlsFiles>,
    /// True if the TLS files belong to the host's API server. They then change in the API server's update.
    pub borrows_tls_files: bool,
    pub user: Option<String>,
    pub runner: Runner,
    /// False if somebody has stopped the program. One that keeps failing counts as running.
    pub is_running: bool,
    /// The URL and path of the program's health endpoint.
    pub health: Option<(Url, String)>,
    /// The backup folder of an update that has begun and has not been seen to work.
    pub unfinished: Option<String>,
    /// True if the running process has a different endpoint list from the file.
    pub has_unloaded_list: bool,
    /// When the process started, to within two seconds. This is known only for an API server and for Patroni.
    pub started: Option<i64>,
    /// Whether the program says that it reaches etcd, or `None` if it was not asked or its answer doesn't tell.
    pub reaches_etcd: Option<bool>,
    pub patroni: Option<Patroni>,
}

#[derive(Clone, Debug, Default)]
pub struct ClientDetails {
    /// The certificates in each TLS file that exists and is not empty, by path. A key file has an empty list.
    pub certificates: BTreeMap<String, Vec<Certificate>>,
    /// When each of those files was last written.
    pub written: BTreeMap<String, i64>,
    pub resolved: BTreeMap<Address, Vec<IpAddr>>,
}

/// Maps the CA, certificate and key in `named` to paths on the host. `text` has every setting of the program, so a path
/// that appears there again has another use, and is listed in `shared`.
pub fn tls_files(named: [Option<String>; 3], text: &str, on_host: impl Fn(&str) -> Option<String>) -> TlsFiles {
    let words = || text.split(|c: char| c.is_whitespace() || "\"'=,\\".contains(c));
    let is_shared = |path: &&String| {
        words().filter(|word| word == path).count() > named.iter().flatten().filter(|one| one == path).count()
    };
    let shared = named.iter().flatten().filter(is_shared).filter_map(|path| on_host(path)).collect();
    let [ca, certificate, key] = named.map(|path| on_host(&path?));
    TlsFiles { ca, certificate, key, shared }
}
