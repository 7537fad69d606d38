//! The programs on a host that use etcd: finding them, editing what their configs say of it, and restarting them.

mod detect;
mod edit;
mod endpoint;
mod flags;
mod kubeadm;
mod patroni;
mod settings;
mod sockets;
#[cfg(test)]
mod tests;
mod update;
mod yaml_keys;
mod yaml_spans;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use self::edit::Syntax;
pub use self::endpoint::Endpoint;
pub use self::kubeadm::{StoredEtcd, StoredEtcdChange};
pub use self::patroni::{PAUSE_MARK, PAUSE_VALUE, Patroni, PatroniReport, PatroniState, is_paused_by_scaleup};
pub use self::settings::{Edit, EditedFile, Login};
pub use self::sockets::Socket;
pub use self::update::{ClientFile, PatroniSignal, Purpose, Repointing};
use super::config_format::text;
use super::exec::{Records, Script, TOO_LARGE};
use super::facts::System;
use super::{BootstrapFiles, Host};
use crate::address::Address;
use crate::etcd::Url;
use crate::pki::Certificate;
use crate::problem::{Problem, Result};

const SURVEY: Script =
    Script::reading(concat!(include_str!("../service/static_pod.lib.sh"), include_str!("facts.sh")), 30);
const TIME: Script = Script::reading("emit time \"$(date +%s)\"", 30);
const DETAILS: Script = Script::reading(include_str!("certs_and_dns.sh"), 60);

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

#[derive(Clone, Debug, Default)]
pub struct ClientSurvey {
    pub system: System,
    pub programs: Vec<Program>,
    /// The ID of each kube-apiserver process, and its `--etcd-servers`.
    pub api_servers: Vec<(String, String)>,
    pub failed_units: Vec<String>,
    pub has_admin_kubeconfig: bool,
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

impl Host {
    /// `rendered` is the file that the operator's template makes.
    pub async fn survey_clients(&self, rendered: Option<&str>) -> Result<ClientSurvey> {
        let records = self.run(SURVEY, &[&[BootstrapFiles::PATH], rendered.as_slice()].concat()).await?;
        if records.text("uid") != "0" {
            let problem = Problem::new("scaleup is not root there").at(&self.name);
            return Err(problem.remedy("Set ansible_become=true, or log in as root."));
        }
        let mut system = System {
            boot: records.text("boot").to_owned(),
            hostname: records.text("hostname").to_owned(),
            addresses: records.text("addresses").lines().filter_map(|line| line.parse().ok()).collect(),
            ..System::default()
        };
        system.clock.now = records.text("clock").parse().unwrap_or_default();
        let mut programs = detect::programs(&records, rendered);
        for program in &mut programs {
            let mark = records.get(&format!("mark:{}", Repointing::path(program.kind)));
            let mark = mark.filter(|mark| Repointing::may_be_for(mark, program));
            program.unfinished = mark.and_then(Repointing::backups_in);
            // The restart that was left half done may have been what stopped it.
            program.is_running |= program.unfinished.is_some() && matches!(program.runner, Runner::Units(_));
        }
        let process = |line: &str| line.split_once(' ').map(|(pid, list)| (pid.to_owned(), list.to_owned()));
        Ok(ClientSurvey {
            system,
            programs,
            api_servers: records.all("api_server").filter_map(process).collect(),
            failed_units: detect::failed_units(&records),
            has_admin_kubeconfig: records.has("admin_kubeconfig"),
        })
    }

    /// Unix time, by the host's clock.
    pub async fn time(&self) -> Result<i64> {
        let time = self.run(TIME, &[]).await?.text("time").parse();
        time.map_err(|_| Problem::new("`date` gave no time").at(&self.name))
    }

    /// Reads no key.
    pub async fn client_details(&self, programs: &[Program], names: &[Address]) -> Result<ClientDetails> {
        let files = programs.iter().map(|program| &program.tls_files);
        let paths: Vec<&String> = files.flat_map(TlsFiles::paths).flatten().collect();
        let arguments: Vec<String> = (paths.iter().map(|path| format!("file={path}")))
            .chain(names.iter().map(|name| format!("name={name}")))
            .collect();
        if arguments.is_empty() {
            return Ok(ClientDetails::default());
        }
        let records = self.run(DETAILS, &arguments.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        let read = |path: &&String| {
            let pem = records.get(&format!("pem:{path}"))?;
            Some(((*path).clone(), Certificate::parse_all(pem.as_bytes()).unwrap_or_default()))
        };
        let resolve = |name: &Address| {
            (name.clone(), records.text(&format!("name:{name}")).lines().filter_map(|ip| ip.parse().ok()).collect())
        };
        Ok(ClientDetails {
            certificates: paths.iter().filter_map(read).collect(),
            written: (paths.iter())
                .filter_map(|path| Some(((*path).clone(), records.get(&format!("written:{path}"))?.parse().ok()?)))
                .collect(),
            resolved: names.iter().map(resolve).collect(),
        })
    }
}

/// The text of a config, or why it can't be edited. Returns `None` if there is no such file.
fn text_of(records: &Records, path: &str) -> Option<Result<String, String>> {
    if records.has(&format!("too_large:{path}")) {
        return Some(Err(format!("{path} is {TOO_LARGE}")));
    }
    let content = text::encode(records.get(&format!("exact:{path}"))?);
    Some(String::from_utf8(content).map_err(|_| format!("{path} is not UTF-8")))
}
