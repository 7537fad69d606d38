//! What OpenSSH would do for a host. `ssh -G` works it out, since only OpenSSH reads its config right.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use crate::problem::{Problem, Result};

/// `Match exec` can run anything.
const RESOLVE_DEADLINE: Duration = Duration::from_secs(30);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);

/// What the inventory says about reaching a host.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    pub host: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub key_file: Option<PathBuf>,
    pub arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownKeyPolicy {
    Ask,
    Accept,
    Refuse,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub key_files: Vec<PathBuf>,
    pub only_key_files: bool,
    pub agent_socket: Option<PathBuf>,
    pub unknown_keys: UnknownKeyPolicy,
    pub host_key_alias: Option<String>,
    pub user_known_hosts: Vec<PathBuf>,
    pub global_known_hosts: Vec<PathBuf>,
    pub connect_timeout: Option<Duration>,
}

impl Config {
    pub async fn resolve(destination: &Destination) -> Result<Self> {
        // ssh would only warn, and go on with other keys.
        if let Some(file) = destination.key_file.as_ref().filter(|file| !file.is_file()) {
            return Err(Problem::new(format!("the SSH key {} does not exist", file.display()))
                .remedy("Correct ansible_ssh_private_key_file."));
        }
        let mut ssh = tokio::process::Command::new("ssh");
        ssh.arg("-G").stdin(Stdio::null()).kill_on_drop(true);
        ssh.args(destination.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        ssh.args(destination.user.iter().flat_map(|user| ["-l", user]));
        ssh.args(destination.key_file.iter().flat_map(|file| ["-i".as_ref(), file.as_os_str()]));
        ssh.args(&destination.arguments).arg("--").arg(&destination.host);
        let finished = tokio::time::timeout(RESOLVE_DEADLINE, ssh.output()).await;
        let rejected = |cause: &str| Problem::new(cause).remedy("Check ansible_ssh_common_args and your ssh config.");
        match finished.map_err(|_| rejected("`ssh -G` did not finish"))? {
            Ok(output) if output.status.success() => {
                Self::defaults(destination).with(&String::from_utf8_lossy(&output.stdout))
            }
            Ok(output) => Err(rejected("ssh rejects this host's options")
                .evidence(String::from_utf8_lossy(&output.stderr).lines().take(2).map(str::to_owned))),
            Err(error) if error.kind() == ErrorKind::NotFound && destination.arguments.is_empty() => {
                Ok(Self::defaults(destination))
            }
            Err(error) => Err(Problem::new(format!("can't run ssh to read the SSH options: {error}"))
                .remedy("Install the OpenSSH client.")),
        }
    }

    fn defaults(destination: &Destination) -> Self {
        let usual_keys = ["id_ed25519", "id_ecdsa", "id_rsa"].map(|name| expand_home(&format!("~/.ssh/{name}")));
        Self {
            host: destination.host.clone(),
            port: destination.port.unwrap_or(22),
            user: destination.user.clone().or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "root".into()),
            key_files: destination.key_file.clone().map_or_else(|| usual_keys.to_vec(), |file| vec![file]),
            only_key_files: false,
            agent_socket: std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
            unknown_keys: UnknownKeyPolicy::Ask,
            host_key_alias: None,
            user_known_hosts: vec![expand_home("~/.ssh/known_hosts")],
            global_known_hosts: vec!["/etc/ssh/ssh_known_hosts".into()],
            connect_timeout: None,
        }
    }

    fn with(mut self, dump: &str) -> Result<Self> {
        let mut key_files = Vec::new();
        let paths = |list: &str| list.split(' ').filter(|path| *path != "none").map(expand_home).collect();
        for (option, value) in dump.lines().filter_map(|line| line.split_once(' ')) {
            match option {
                "hostname" => self.host = value.to_owned(),
                "user" => self.user = value.to_owned(),
                "port" => self.port = value.parse().unwrap_or(self.port),
                "identityfile" => key_files.push(value),
                "identitiesonly" => self.only_key_files = value == "yes",
                "identityagent" => {
                    self.agent_socket = match (value, value.strip_prefix('$')) {
                        ("none", _) => None,
                        ("SSH_AUTH_SOCK", _) => self.agent_socket,
                        (_, Some(variable)) => std::env::var_os(variable).map(PathBuf::from),
                        (path, None) => Some(expand_home(path)),
                    }
                }
                "stricthostkeychecking" => {
                    self.unknown_keys = match value {
                        "ask" => UnknownKeyPolicy::Ask,
                        "false" | "no" | "off" | "accept-new" => UnknownKeyPolicy::Accept,
                        _ => UnknownKeyPolicy::Refuse,
                    }
                }
                "hostkeyalias" => self.host_key_alias = Some(value.to_owned()),
                "userknownhostsfile" => self.user_known_hosts = paths(value),
                "globalknownhostsfile" => self.global_known_hosts = paths(value),
                "connecttimeout" => {
                    self.connect_timeout = value.parse().ok().filter(|s| *s > 0).map(Duration::from_secs);
                }
                // Dialling directly instead could reach a different machine.
                "proxyjump" | "proxycommand" if value != "none" => {
                    return Err(Problem::new(
                        "the SSH options ask for ProxyJump or ProxyCommand, which are not supported",
                    )
                    .remedy("Run scaleup from a machine that reaches the hosts directly."));
                }
                _ => {}
            }
        }
        let expand =
            |path: &str| expand_home(&path.replace("%d", "~").replace("%h", &self.host).replace("%r", &self.user));
        self.key_files = key_files.into_iter().map(expand).collect();
        Ok(self)
    }

    /// The name under which known_hosts lists this host.
    pub fn known_hosts_name(&self) -> String {
        match (&self.host_key_alias, self.port) {
            (Some(alias), _) => alias.to_lowercase(),
            (None, 22) => self.host.to_lowercase(),
            (None, port) => format!("[{}]:{port}", self.host.to_lowercase()),
        }
    }
}

impl Destination {
    /// What its name resolves to, which is all that can be learned of a host that is down.
    pub async fn addresses(&self) -> Vec<IpAddr> {
        let Ok(config) = Config::resolve(self).await else { return Vec::new() };
        look_up(&config.host).await
    }
}

pub async fn look_up(host: &str) -> Vec<IpAddr> {
    let found = tokio::time::timeout(LOOKUP_DEADLINE, tokio::net::lookup_host((host, 0))).await;
    found.into_iter().flatten().flatten().map(|place| place.ip()).collect()
}

pub fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
