//! Recognises each kind of client in what `facts.sh` has sent.

use super::{patroni, text_of};
use crate::address::Address;
use crate::etcd::Url;
use crate::host::exec::Records;
use crate::model::BootstrapFiles;
use crate::model::clients::edit::{SERVERS_FLAG, manifest_flag};
use crate::model::clients::settings::{API_SERVER_TLS_FLAGS, KUBEADM_TLS_KEYS, OPENSHIFT_TLS_KEYS};
use crate::model::clients::yaml_spans::Scalars;
use crate::model::clients::{Edit, Program, ProgramKind, Runner, Syntax, TlsFiles, flags, tls_files};
use crate::model::path::{absolute, folder_of};
use crate::model::service::{pod_host_path, property};

const KUBEADM_CONFIG: &str = "/etc/kubernetes/kubeadm-config.yaml";
const KUBERNETES_PKI: &str = "/etc/kubernetes/pki";
const MASTER_CONFIG: &str = "/etc/origin/master/master-config.yaml";

pub fn programs(records: &Records, rendered: Option<&str>) -> Vec<Program> {
    let api_server = api_server_pod(records).or_else(|| api_server_unit(records));
    let is_explained = rendered.is_some() || records.has("bootstrap_files");
    let api_server = api_server.map(|program| with_process(records, program)).or_else(|| {
        let obstacle = Some("the API server is running, but scaleup can't find its manifest or unit".into());
        let stray = Program { file: "kube-apiserver".into(), obstacle, is_running: true, ..Program::default() };
        (records.has("api_server") && !is_explained).then_some(stray)
    });
    let mut kubeadm = kubeadm(records);
    if let Some((kubeadm, api_server)) = kubeadm.as_mut().zip(api_server.as_ref()) {
        let spare = api_server.spare_tls_files.clone().unwrap_or_default();
        (kubeadm.spare_tls_files, kubeadm.borrows_tls_files) = (Some(api_server.tls_files.completed_by(&spare)), true);
    }
    let known = [api_server, kubeadm, openshift(records)].into_iter().flatten().chain(patroni::programs(records));
    let known = known.map(without_spares_that_cant_be_named);
    let template = rendered.filter(|_| records.has("rendered_folder")).map(|file| {
        let (kind, text) = (ProgramKind::Template, text_of(records, file));
        let obstacle = text.clone().and_then(Result::err);
        Program {
            kind,
            file: file.into(),
            text: text.and_then(Result::ok),
            obstacle,
            is_running: true,
            ..Program::default()
        }
    });
    known.filter(|program| Some(program.file.as_str()) != rendered).chain(template).collect()
}

fn without_spares_that_cant_be_named(program: Program) -> Program {
    let can_name = |spare: &TlsFiles| {
        let missing = |own: &Option<String>, spare: &Option<String>| spare.clone().filter(|_| own.is_none());
        let own = &program.tls_files;
        let (ca, certificate) = (missing(&own.ca, &spare.ca), missing(&own.certificate, &spare.certificate));
        let tls_files = TlsFiles { ca, certificate, key: missing(&own.key, &spare.key), shared: Vec::new() };
        program.edited(&Edit { tls_files, ..Edit::default() }).is_ok()
    };
    Program { spare_tls_files: program.spare_tls_files.clone().filter(can_name), ..program }
}

/// Adds what the running kube-apiserver processes show. That takes precedence over what the config says.
fn with_process(records: &Records, program: Program) -> Program {
    let lists: Vec<&str> = records.all("api_server").filter_map(|line| Some(line.split_once(' ')?.1)).collect();
    Program {
        is_running: program.is_running || program.runner == Runner::Pod && !lists.is_empty(),
        has_unloaded_list: !lists.is_empty() && !lists.contains(&program.entries.join(",").as_str()),
        started: records.all("api_server_started").filter_map(|time| time.parse().ok()).min(),
        ..program
    }
}

pub fn failed_units(records: &Records) -> Vec<String> {
    let failed = records.all("unit").map(Service).filter(|unit| unit.get("ActiveState") == "failed");
    failed.map(|unit| unit.get("Id").to_owned()).collect()
}

fn listing(records: &Records, kind: ProgramKind, file: &str, syntax: Syntax) -> Program {
    let text = text_of(records, file).unwrap_or_else(|| Err("it is missing".into()));
    let entries = text.as_ref().map_err(String::clone).and_then(|text| syntax.read(text));
    let (obstacle, entries) = (entries.clone().err(), entries.unwrap_or_default());
    Program {
        kind,
        file: file.to_owned(),
        text: text.ok(),
        syntax: Some(syntax),
        entries,
        obstacle,
        ..Program::default()
    }
}

/// What `systemctl show` says of a unit.
#[derive(Clone, Copy)]
pub struct Service<'r>(&'r str);

impl<'r> Service<'r> {
    pub fn all(records: &'r Records, is_it: impl Fn(&Self) -> bool) -> Vec<Self> {
        let mut units: Vec<Self> = records.all("unit").map(Self).filter(is_it).collect();
        units.sort_by_key(|unit| !unit.is_running());
        units
    }

    pub fn get(&self, name: &str) -> &'r str {
        let value = |line: &'r str| line.strip_prefix(name)?.strip_prefix('=');
        self.0.lines().find_map(value).unwrap_or_default()
    }

    fn is_running(&self) -> bool {
        match self.get("ActiveState") {
            "inactive" => false,
            "failed" => self.get("UnitFileState") == "enabled",
            _ => true,
        }
    }

    /// The unit's file and its drop-ins. Later files override earlier ones.
    pub fn unit_files(&self) -> Vec<&'r str> {
        [self.get("FragmentPath")].into_iter().chain(self.get("DropInPaths").split_whitespace()).collect()
    }

    pub fn env_files(&self) -> impl Iterator<Item = &'r str> + use<'r> {
        let lines = property(self.0, "EnvironmentFiles").chain(property(self.0, "EnvironmentFile"));
        lines.filter_map(|line| line.split(" (ignore_errors").next())
    }

    pub fn runs(&self, program: Program) -> Program {
        let user = Some(self.get("User").to_owned()).filter(|user| !user.is_empty());
        Program { user, runner: Runner::Units(vec![self.get("Id").into()]), is_running: self.is_running(), ..program }
    }
}

/// The URL at which the host itself can reach a listen address, which may be a wildcard.
pub fn local_url(tls: bool, place: &str) -> Option<Url> {
    let place = place.replace("*:", ":");
    Some(Url { tls, ..format!("http://{place}").parse().ok()? }.dialled_locally())
}

fn api_server_health(flag: &dyn Fn(&str) -> Option<String>) -> Option<(Url, String)> {
    let port = flag("secure-port").map_or(Some(6443), |port| port.parse().ok())?;
    let address: Address = flag("bind-address").as_deref().unwrap_or("0.0.0.0").parse().ok()?;
    Some((local_url(true, &address.with_port(port))?, "/readyz".into()))
}

/// Paths in `folder` for the API server's TLS files, named as kubeadm names its client certificate for etcd.
fn api_server_files_in(folder: &str) -> TlsFiles {
    TlsFiles::named(["ca.crt", "client.crt", "client.key"].map(|name| format!("{folder}/apiserver-etcd-{name}")))
}

fn api_server_pod(records: &Records) -> Option<Program> {
    // Skip the pods that scaleup placed on a bootstrap host. They come from the operator's templates, and are removed
    // when the bootstrap member leaves.
    let placed = BootstrapFiles::parse(records.text("bootstrap_files").as_bytes()).unwrap_or_default();
    let manifests: Vec<&str> = records.all("manifest").filter(|path| placed.iter().all(|own| own != path)).collect();
    let mut program = listing(records, ProgramKind::ApiServer, manifests.first()?, Syntax::Manifest);
    if let Some(duplicate) = manifests.get(1) {
        program.obstacle = Some(format!("{duplicate} defines an API server too, and the kubelet may run either"));
    }
    let text = program.text.clone().unwrap_or_default();
    if let Ok(scalars) = Scalars::parse(&text) {
        let flag = |name: &str| manifest_flag(&text, &scalars, name);
        let command: Vec<&str> = scalars.command_words().iter().map(|word| word.value.as_str()).collect();
        program.tls_files =
            tls_files(API_SERVER_TLS_FLAGS.map(flag), &command.join(" "), |path| pod_host_path(&text, path));
        program.health = api_server_health(&flag);
        // A pod sees only what is mounted, so new files go beside the certificates that it has.
        let certificate_paths =
            ["client-ca-file", "tls-cert-file", "service-account-key-file"].into_iter().filter_map(flag);
        let mut folders = certificate_paths.map(|file| folder_of(&file).to_owned()).chain([KUBERNETES_PKI.to_owned()]);
        let is_mounted =
            |folder: &String| pod_host_path(&text, &format!("{folder}/file")) == Some(format!("{folder}/file"));
        program.spare_tls_files = folders.find(is_mounted).map(|folder| api_server_files_in(&folder));
        let users = ["spec containers - securityContext runAsUser", "spec securityContext runAsUser"];
        program.user = users.iter().find_map(|path| scalars.text(path)).map(str::to_owned);
    }
    Some(Program { runner: Runner::Pod, is_running: records.has("kubelet"), ..program })
}

fn api_server_unit(records: &Records) -> Option<Program> {
    let is_it = |unit: &Service<'_>| [unit.get("Id"), unit.get("ExecStart")].concat().contains("kube-apiserver");
    let unit = *Service::all(records, is_it).first()?;
    let with_text = |path| Some((path, text_of(records, path)?.ok()?));
    let own: Vec<(&str, String)> = unit.unit_files().into_iter().filter_map(with_text).collect();
    let environment: Vec<(&str, String)> = unit.env_files().filter_map(with_text).collect();
    let starts = |text: &str| text.lines().any(|line| line.trim_start().starts_with("ExecStart="));
    let command = own.iter().rposition(|(_, text)| starts(text)).unwrap_or(0);
    // Search for a flag on the command line first, and then in the files that its variables may come from.
    let sources: Vec<&(&str, String)> =
        own.get(command).into_iter().chain(environment.iter().rev()).chain(own.iter().skip(command).rev()).collect();
    let assignments = || environment.iter().rev().chain(own.iter().rev());
    let find = |name: &str| {
        let in_file = |(path, text): &&(&str, String)| {
            flags::values(text, name).pop().map(|value| ((*path).to_owned(), text[value].to_owned()))
        };
        let (path, value) = sources.iter().find_map(in_file)?;
        let assigned = flags::variable(&value).and_then(|variable| {
            assignments().find_map(|(path, text)| {
                let value = text[flags::assignment(text, variable)?].to_owned();
                Some(((*path).to_owned(), Syntax::Variable(variable.to_owned()), value))
            })
        });
        Some(assigned.unwrap_or((path, Syntax::Flag, value)))
    };
    // The endpoint list may be in a file that can't be read. In that case, report that file as the obstacle.
    let mut files = unit.unit_files().into_iter().chain(unit.env_files());
    let unread = files.find(|path| text_of(records, path).is_some_and(|text| text.is_err()));
    let otherwise = (unread.unwrap_or(unit.get("FragmentPath")).into(), Syntax::Flag, String::new());
    let found = find(SERVERS_FLAG).filter(|(.., value)| unread.is_none() || !value.contains('$'));
    let (file, syntax, _) = found.unwrap_or(otherwise);
    let flag = |name: &str| find(name).map(|(.., value)| value);
    let texts = own.iter().skip(command).chain(&environment).flat_map(|(_, text)| text.lines());
    let settings: Vec<&str> = texts.filter(|line| !line.trim_start().starts_with('#')).collect();
    let on_host = |path: &str| (!path.contains(['$', '%'])).then(|| absolute(path, unit.get("WorkingDirectory")));
    // A flag can be added only where a space starts another word: on the command line, or in a variable that is split.
    let command_line = own.get(command);
    let is_in_env_file = environment.iter().any(|(path, _)| *path == file);
    let splits_words = command_line.is_some_and(|(path, text)| {
        let has_list = |line: &str| line.contains("Environment") && line.contains(SERVERS_FLAG);
        if is_in_env_file { !text.contains("${") } else { *path == file && !text.lines().any(has_list) }
    });
    Some(unit.runs(Program {
        spare_tls_files: (syntax == Syntax::Flag && splits_words).then(|| TlsFiles::usual_for("kube-apiserver")),
        tls_files: tls_files(API_SERVER_TLS_FLAGS.map(flag), &settings.join("\n"), on_host),
        health: api_server_health(&flag),
        ..listing(records, ProgramKind::ApiServer, &file, syntax)
    }))
}

/// Reads a client whose YAML config has its endpoints at the path `list`. `keys` are the keys for the CA, the
/// certificate and the private key, in the same section.
fn yaml_program(records: &Records, kind: ProgramKind, file: &str, list: &str, keys: [&str; 3]) -> Program {
    let section = list.rsplit_once(' ').map_or("", |(section, _)| section);
    let files = keys.map(|key| format!("{section} {key}"));
    let program = listing(records, kind, file, Syntax::Yaml(list.to_owned()));
    let Some((text, scalars)) = program.text.as_ref().and_then(|text| Some((text, Scalars::parse(text).ok()?))) else {
        return program;
    };
    let named = files.map(|path| scalars.text(&path).map(str::to_owned));
    Program { tls_files: tls_files(named, text, |path| Some(absolute(path, folder_of(file)))), ..program }
}

fn scalars_of(records: &Records, file: &str) -> Option<Scalars> {
    Scalars::parse(&text_of(records, file)?.ok()?).ok()
}

fn kubeadm(records: &Records) -> Option<Program> {
    if !scalars_of(records, KUBEADM_CONFIG)?.has("etcd external") {
        return None;
    }
    let program =
        yaml_program(records, ProgramKind::Kubeadm, KUBEADM_CONFIG, "etcd external endpoints", KUBEADM_TLS_KEYS);
    Some(Program { spare_tls_files: Some(api_server_files_in(KUBERNETES_PKI)), ..program })
}

fn openshift(records: &Records) -> Option<Program> {
    text_of(records, MASTER_CONFIG).map(drop)?;
    let program =
        yaml_program(records, ProgramKind::OpenShift, MASTER_CONFIG, "etcdClientInfo urls", OPENSHIFT_TLS_KEYS);
    let usual = ["ca.crt", "client.crt", "client.key"].map(|name| format!("/etc/origin/master/master.etcd-{name}"));
    let program = Program { spare_tls_files: Some(TlsFiles::named(usual)), ..program };
    let is_it = |unit: &Service<'_>| unit.get("Id").contains("-master") && unit.is_running();
    let units: Vec<String> = Service::all(records, is_it).iter().map(|unit| unit.get("Id").to_owned()).collect();
    let runner = match units.is_empty() {
        false => Runner::Units(units),
        true if records.has("master_restart") => Runner::MasterRestart,
        true => Runner::Nothing,
    };
    let scalars = scalars_of(records, MASTER_CONFIG);
    let place = scalars.as_ref().and_then(|scalars| scalars.text("servingInfo bindAddress")).unwrap_or(":8443");
    let health = local_url(true, place).map(|url| (url, "/healthz".into()));
    Some(Program { is_running: runner != Runner::Nothing, runner, health, ..program })
}
