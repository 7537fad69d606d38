//! The programs on a host that use etcd: finding them, editing their etcd settings, and restarting them.

mod detect;
mod events;
mod kubeadm;
mod patroni;
mod sockets;
#[cfg(test)]
mod tests;
mod update;

pub use self::kubeadm::StoredConfig;
pub use self::sockets::Socket;
pub use self::update::{ClientFile, ClientUpdate, PatroniSignal, Purpose};
use super::Host;
use super::exec::{Records, Script, TOO_LARGE};
use crate::address::Address;
use crate::model::clients::{ClientDetails, Program, Runner, TlsFiles};
use crate::model::config_format::text;
use crate::model::{BootstrapFiles, System};
use crate::pki::Certificate;
use crate::problem::{Problem, Result};
use crate::spec::ClientSpec;

const FACTS: Script = Script::reading(source!("../service/static_pod.lib.sh", "facts.sh"), 30);
const TIME: Script = Script::reading(source!("time.sh"), 30);
const DETAILS: Script = Script::reading(source!("certs_and_dns.sh"), 60);

#[derive(Clone, Debug, Default)]
pub struct ClientHostFacts {
    pub system: System,
    pub programs: Vec<Program>,
    /// The ID of each kube-apiserver process, and its endpoints for this cluster, separated by commas.
    pub api_servers: Vec<(String, String)>,
    pub failed_units: Vec<String>,
    pub has_admin_kubeconfig: bool,
}

impl Host {
    /// Finds the etcd clients on this host.
    pub async fn find_clients(&self, spec: &ClientSpec) -> Result<ClientHostFacts> {
        let rendered = spec.template.as_ref().map(|template| template.dest.as_str());
        let records = self.run(FACTS, &[&[BootstrapFiles::PATH], rendered.as_slice()].concat()).await?;
        if records.text("uid") != "0" {
            let problem = Problem::new("scaleup is not root on this host").at(&self.name);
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
        let process = |line: &str| line.split_once(' ').map(|(pid, list)| (pid.to_owned(), list.to_owned()));
        let mut api_servers: Vec<(String, String)> = records.all("api_server").filter_map(process).collect();
        if spec.uses_events_cluster {
            let overrides = records.all("overrides").filter_map(process);
            api_servers = overrides.map(|(pid, value)| (pid, events::endpoints_in(&value))).collect();
            let loaded: Vec<&str> = api_servers.iter().map(|(_, list)| list.as_str()).collect();
            programs =
                programs.into_iter().filter_map(|program| events::as_client_of_events(program, &loaded)).collect();
        }
        for program in &mut programs {
            let mark = records.get(&format!("mark:{}", ClientUpdate::path(program.kind)));
            let mark = mark.filter(|mark| ClientUpdate::may_be_for(mark, program));
            program.unfinished = mark.and_then(ClientUpdate::backups_in);
            // An interrupted update may have stopped the unit while restarting it, so count the unit as running.
            program.is_running |= program.unfinished.is_some() && matches!(program.runner, Runner::Units(_));
        }
        Ok(ClientHostFacts {
            system,
            programs,
            api_servers,
            failed_units: detect::failed_units(&records),
            has_admin_kubeconfig: records.has("admin_kubeconfig"),
        })
    }

    /// Unix time, by the host's clock.
    pub async fn time(&self) -> Result<i64> {
        let time = self.run(TIME, &[]).await?.text("time").parse();
        time.map_err(|_| Problem::new("`date` did not print the time").at(&self.name))
    }

    /// Reads the certificates that `programs` use, and resolves `names` on the host. No private key is fetched.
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
