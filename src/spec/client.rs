//! What the inventory says of a host whose programs use the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::reader::Reader;
use super::{Access, ClusterSpec, reader, variables as var};
use crate::address::Address;
use crate::etcd::{Role, Url};
use crate::input::{Value, jinja, read_text};
use crate::inventory::HostScope;
use crate::model::clients::{ProgramKind, TlsFiles};
use crate::problem::{Problem, Result};

/// An API server may take a minute to stop, and as long to start.
const DEFAULT_HEALTH_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Default)]
pub struct ClientSpec {
    pub access: Access,
    /// Whether a program that lists only its own host's member, by a loopback address, gets the whole list too.
    pub lists_all_members: bool,
    /// Whether the cluster is the one for Kubernetes events, which an API server lists apart from its main cluster.
    pub uses_events_cluster: bool,
    /// The user in `etcd_users` that the host's programs log in as.
    pub user: Option<String>,
    pub template: Option<ClientTemplate>,
    reload_command: Option<Vec<String>>,
    health_command: Option<Vec<String>>,
    health_timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct ClientTemplate {
    /// The template, read from the operator's machine.
    source: jinja::Template,
    variables: jinja::Scope,
    pub dest: String,
    pub tls_files: TlsFiles,
}

/// An item of `endpoints` in a client's template. Templates use the field names, so they are public.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedMember {
    /// The member's inventory name, if it has one.
    pub host: String,
    pub url: Url,
    pub address: Address,
    pub port: u16,
}

impl ListedMember {
    pub fn new(host: &str, url: &Url) -> Self {
        Self { host: host.to_owned(), url: url.clone(), address: url.address.clone(), port: url.port }
    }
}

impl ClusterSpec {
    /// How to log in to each etcd host and each client host.
    pub fn accesses(&self) -> BTreeMap<&String, &Access> {
        let clients = self.clients.iter().map(|(name, client)| (name, &client.access));
        clients.chain(self.hosts().map(|(name, host)| (name, &host.access))).collect()
    }

    /// Returns the client hosts that are not also etcd hosts.
    pub fn client_only_hosts(&self) -> BTreeSet<String> {
        self.clients.keys().filter(|name| self.hosts().all(|(host, _)| host != *name)).cloned().collect()
    }
}

impl ClientSpec {
    /// Returns `None` if the host has `etcd_client_managed=false`.
    pub(super) fn read(reader: &mut Reader, scope: &HostScope) -> Option<Self> {
        if !reader.get(scope, var::CLIENT_MANAGED, reader::boolean).unwrap_or(true) {
            return None;
        }
        let seconds = |value: &Value| {
            let in_range = |text: &str| text.parse().ok().filter(|seconds| (1..=86_400).contains(seconds));
            reader::parsed(value, "from 1 to 86400 seconds", in_range).map(Duration::from_secs)
        };
        let spec = Self {
            access: super::connection::read(reader, scope),
            lists_all_members: reader.get(scope, var::CLIENT_LIST_ALL, reader::boolean).unwrap_or(false),
            uses_events_cluster: false,
            user: reader.get(scope, var::CLIENT_USER, super::users::user_name),
            template: ClientTemplate::read(reader, scope),
            reload_command: reader.get(scope, var::CLIENT_RELOAD_COMMAND, command),
            health_command: reader.get(scope, var::CLIENT_HEALTH_COMMAND, command),
            health_timeout: reader.get(scope, var::CLIENT_HEALTH_TIMEOUT, seconds),
        };
        if spec.template.is_some() && (spec.reload_command.is_none() || spec.health_command.is_none()) {
            let problem =
                Problem::new("etcd_client_template needs a command to reload its program, and one to check it");
            reader.complain(problem.at(scope.host()).remedy(
                "Set etcd_client_reload_command and etcd_client_health_command. Where there is nothing to do, use /bin/true.",
            ));
        }
        Some(spec)
    }

    /// Returns the spec of the same host as a client of the events cluster, which only an API server uses.
    pub fn for_events(&self) -> Self {
        let plain = Self { access: self.access.clone(), health_timeout: self.health_timeout, ..Self::default() };
        // With a template, the host's own commands are for that program, and not for the API server.
        let base = if self.template.is_some() { plain } else { self.clone() };
        Self { uses_events_cluster: true, user: None, ..base }
    }

    pub fn reload_command(&self, kind: ProgramKind) -> Option<&[String]> {
        self.reload_command.as_deref().filter(|_| self.commands_are_for(kind))
    }

    pub fn health_command(&self, kind: ProgramKind) -> Option<&[String]> {
        self.health_command.as_deref().filter(|_| self.commands_are_for(kind))
    }

    pub fn health_timeout(&self) -> Duration {
        self.health_timeout.unwrap_or(DEFAULT_HEALTH_TIMEOUT)
    }

    /// Whether the inventory's reload and health commands apply to this kind of program. If there is a template, they
    /// apply only to its program. Otherwise they replace scaleup's own commands for every kind but kubeadm.
    fn commands_are_for(&self, kind: ProgramKind) -> bool {
        kind == ProgramKind::Template || self.template.is_none() && kind != ProgramKind::Kubeadm
    }
}

impl ClientTemplate {
    fn read(reader: &mut Reader, scope: &HostScope) -> Option<Self> {
        let source = reader.get(scope, var::CLIENT_TEMPLATE, |value| {
            let path = reader::local_path(value)?;
            let text = read_text(&path).map_err(|problem| problem.context(path.display()))?;
            Ok(jinja::Template { origin: path.display().to_string(), text })
        })?;
        let [dest, ca, certificate, key] =
            [var::CLIENT_CONFIG_FILE, var::CLIENT_CA_FILE, var::CLIENT_CERT_FILE, var::CLIENT_KEY_FILE]
                .map(|names| reader.get(scope, names, host_file));
        let mut complain =
            |cause: &str, remedy: &str| reader.complain(Problem::new(cause).at(scope.host()).remedy(remedy));
        if certificate.is_some() != key.is_some() {
            complain("only one of etcd_client_cert_file and etcd_client_key_file is set", "Set both.");
        }
        let Some(dest) = dest else {
            complain(
                "etcd_client_template is set, but the file to write it to is not",
                "Set etcd_client_config_file to its path on the host.",
            );
            return None;
        };
        let tls_files = TlsFiles { ca, certificate, key, shared: Vec::new() };
        let template = Self { source, variables: scope.to_jinja(), dest, tls_files };
        // Render with as many endpoints as a template may rely on, so that a mistake shows before any
        // host is contacted.
        let sample = vec![ListedMember::new("etcd", &Url::loopback(true, Role::Client.default_port())); 3];
        template.render(&sample).map_err(|problem| reader.complain(problem)).ok()?;
        Some(template)
    }

    pub fn render(&self, endpoints: &[ListedMember]) -> Result<String> {
        jinja::render(&self.source, &self.variables.clone().with("endpoints", endpoints), None)
            .map_err(|problem| problem.remedy("Correct the template, or define the variables that it uses."))
    }
}

fn host_file(value: &Value) -> Result<String> {
    let is_file =
        |path: &&str| path.starts_with('/') && !path.ends_with('/') && !path.split('/').any(|part| part == "..");
    reader::parsed(value, "an absolute path to a file", |path| Some(path).filter(is_file).map(str::to_owned))
}

/// Parses a command into its words. They are never interpreted by a shell.
fn command(value: &Value) -> Result<Vec<String>> {
    let words = match value {
        Value::List(items) => Some(items.iter().map(|item| reader::text(&item.value)).collect::<Result<_>>()?),
        _ => shlex::split(&reader::text(value)?),
    };
    words.filter(|words| !words.is_empty()).ok_or_else(|| {
        Problem::new("this is not a command with balanced quotes")
            .remedy("Write PROGRAM ARGUMENTS, or a list of words.")
    })
}
