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

use serde::{Deserialize, Serialize};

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

/// The names are public.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProgramKind {
    #[default]
    #[serde(rename = "kube-apiserver")]
    ApiServer,
    Kubeadm,
    OpenShift,
    Patroni,
    Template,
}

impl ProgramKind {
    /// The common name of a certificate that scaleup issues it on `host`. For an API server it is the one kubeadm gives.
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Runner {
    /// The file is only read when somebody runs a tool, or the inventory says how to reload it.
    #[default]
    Nothing,
    Units(Vec<String>),
    Pod,
    /// OpenShift's own script, from 3.10.
    MasterRestart,
}

/// As the host sees them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TlsFiles {
    pub ca: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    /// Those of them that the program has another use for as well.
    pub shared: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    pub kind: ProgramKind,
    /// The one that has the list.
    pub file: String,
    /// Nothing if a template has yet to make the file.
    pub text: Option<String>,
    /// Its text is cut down to the endpoints in it, as in a facts file.
    pub is_abridged: bool,
    /// Nothing for a template.
    pub syntax: Option<Syntax>,
    /// As they are written.
    pub entries: Vec<String>,
    /// Why its list can't be read.
    pub obstacle: Option<String>,
    /// Set if its entries have no scheme: whether it uses TLS.
    pub implied_tls: Option<bool>,
    pub tls_files: TlsFiles,
    /// Where those go that its config doesn't name yet. Nothing if scaleup can't add their settings.
    pub spare_tls_files: Option<TlsFiles>,
    /// Its TLS files are those of the host's API server, and change in that program's turn.
    pub borrows_tls_files: bool,
    pub user: Option<String>,
    pub runner: Runner,
    /// False if somebody has stopped it. One that keeps failing counts as running.
    pub is_running: bool,
    /// Where it says how it is, and the path to ask for.
    pub health: Option<(Url, String)>,
    /// Where the files are from before a change that has not been seen to work.
    pub unfinished: Option<String>,
    /// Its process has another list than its file.
    pub has_unloaded_list: bool,
    /// When its process started, to within two seconds. Known only of an API server and of Patroni.
    pub started: Option<i64>,
    /// By its own word. Nothing if it was not asked, or gave no answer that tells.
    pub reaches_etcd: Option<bool>,
    pub patroni: Option<Patroni>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientDetails {
    /// Of each file that is there and not empty. A key has none.
    pub certificates: BTreeMap<String, Vec<Certificate>>,
    /// When each of those was last written.
    pub written: BTreeMap<String, i64>,
    pub resolved: BTreeMap<Address, Vec<IpAddr>>,
}

/// `text` has every setting of the program, and so shows whether a file has another use.
pub fn tls_files(named: [Option<String>; 3], text: &str, on_host: impl Fn(&str) -> Option<String>) -> TlsFiles {
    let words = || text.split(|c: char| c.is_whitespace() || "\"'=,\\".contains(c));
    let is_shared = |path: &&String| {
        words().filter(|word| word == path).count() > named.iter().flatten().filter(|one| one == path).count()
    };
    let shared = named.iter().flatten().filter(is_shared).filter_map(|path| on_host(path)).collect();
    let [ca, certificate, key] = named.map(|path| on_host(&path?));
    TlsFiles { ca, certificate, key, shared }
}
