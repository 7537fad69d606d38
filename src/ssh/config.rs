//! What OpenSSH would do for a host. `ssh -G` works it out, since only OpenSSH reads its config right.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use secrecy::SecretString;

use crate::input::with_home;
use crate::problem::{Problem, Result};

/// `ssh -G` needs a timeout, since `Match exec` can run any command.
const RESOLVE_DEADLINE: Duration = Duration::from_secs(30);

/// What the inventory says about reaching a host.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    pub host: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub key_file: Option<PathBuf>,
    pub arguments: Vec<String>,
    pub password: Option<SecretString>,
    /// Whether the host is this machine, in which case the other fields don't apply.
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proxy {
    /// Bastions, separated by commas.
    Jump(String),
    Command(String),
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
    pub certificate_files: Vec<PathBuf>,
    pub uses_keys: bool,
    pub only_key_files: bool,
    pub agent_socket: Option<PathBuf>,
    pub unknown_keys: UnknownKeyPolicy,
    pub host_key_alias: Option<String>,
    pub user_known_hosts: Vec<PathBuf>,
    pub global_known_hosts: Vec<PathBuf>,
    pub revoked_keys: Vec<PathBuf>,
    /// The command's words, with `%h` and its like filled in. The tokens that `KnownHostsCommand` fills in are left.
    pub known_hosts_command: Vec<String>,
    pub connect_timeout: Option<Duration>,
    pub proxy: Option<Proxy>,
}

impl Config {
    pub async fn resolve(destination: &Destination) -> Result<Self> {
        // ssh would only warn about a missing key file, and go on with other keys.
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
        let usual_keys = ["id_ed25519", "id_ecdsa", "id_rsa"].map(|name| with_home(&format!("~/.ssh/{name}")));
        Self {
            host: destination.host.clone(),
            port: destination.port.unwrap_or(22),
            user: destination.user.clone().or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "root".into()),
            key_files: destination.key_file.clone().map_or_else(|| usual_keys.to_vec(), |file| vec![file]),
            certificate_files: Vec::new(),
            uses_keys: true,
            only_key_files: false,
            agent_socket: std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
            unknown_keys: UnknownKeyPolicy::Ask,
            host_key_alias: None,
            user_known_hosts: vec![with_home("~/.ssh/known_hosts")],
            global_known_hosts: vec!["/etc/ssh/ssh_known_hosts".into()],
            revoked_keys: Vec::new(),
            known_hosts_command: Vec::new(),
            connect_timeout: None,
            proxy: None,
        }
    }

    fn with(mut self, dump: &str) -> Result<Self> {
        let (given_name, mut key_files, mut certificate_files) = (self.host.clone(), Vec::new(), Vec::new());
        let paths = |list: &str| list.split(' ').filter(|path| *path != "none").map(with_home).collect();
        for (option, value) in dump.lines().filter_map(|line| line.split_once(' ')) {
            match option {
                "hostname" => self.host = value.to_owned(),
                "user" => self.user = value.to_owned(),
                "port" => self.port = value.parse().unwrap_or(self.port),
                "identityfile" => key_files.push(value),
                "certificatefile" => certificate_files.push(value),
                "pubkeyauthentication" => self.uses_keys &= !["false", "no"].contains(&value),
                "preferredauthentications" => self.uses_keys &= value.contains("publickey"),
                // The value may be one path with spaces in it. From OpenSSH 10.3 it may also be a list of paths.
                "revokedhostkeys" if with_home(value).is_file() => self.revoked_keys = vec![with_home(value)],
                "revokedhostkeys" => self.revoked_keys = paths(value),
                "knownhostscommand" if value != "none" => {
                    let unreadable = || Problem::new("the KnownHostsCommand has a quote that is not closed");
                    self.known_hosts_command =
                        shlex::split(value).ok_or_else(|| unreadable().remedy("Correct it in your ssh config."))?;
                }
                "identitiesonly" => self.only_key_files = value == "yes",
                "identityagent" => {
                    self.agent_socket = match (value, value.strip_prefix('$')) {
                        ("none", _) => None,
                        ("SSH_AUTH_SOCK", _) => self.agent_socket,
                        (_, Some(variable)) => std::env::var_os(variable).map(PathBuf::from),
                        (path, None) => Some(with_home(path)),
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
                "proxyjump" if value != "none" => self.proxy = Some(Proxy::Jump(value.to_owned())),
                "proxycommand" if value != "none" => self.proxy = Some(Proxy::Command(value.to_owned())),
                "proxyusefdpass" if value == "yes" => {
                    return Err(Problem::new("the SSH options ask for ProxyUseFdpass, which is not supported")
                        .remedy("Use a ProxyCommand that carries the connection on its input and output."));
                }
                _ => {}
            }
        }
        let path = |path: &str| with_home(&self.expand(path, &given_name));
        let files = [key_files, certificate_files].map(|files| files.into_iter().map(path).collect());
        let proxy = match &self.proxy {
            Some(Proxy::Jump(hops)) => Some(Proxy::Jump(self.expand(hops, &given_name))),
            Some(Proxy::Command(command)) => Some(Proxy::Command(self.expand_for_shell(command, &given_name)?)),
            None => None,
        };
        let [key_files, certificate_files] = files;
        let known_hosts_command = self.known_hosts_command.iter().map(|word| self.expand(word, &given_name)).collect();
        Ok(Self { key_files, certificate_files, proxy, known_hosts_command, ..self })
    }

    fn token(&self, letter: char, given_name: &str) -> Option<String> {
        match letter {
            '%' => Some("%".into()),
            'h' => Some(self.host.clone()),
            'k' => Some(self.host_key_alias.as_deref().unwrap_or(given_name).into()),
            'n' => Some(given_name.into()),
            'p' => Some(self.port.to_string()),
            'r' => Some(self.user.clone()),
            'd' => Some(std::env::home_dir()?.display().to_string()),
            'u' => std::env::var("USER").ok(),
            _ => None,
        }
    }

    /// Fills in `%h` and its like, which `ssh -G` leaves as they are.
    fn expand(&self, text: &str, given_name: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), text.chars().peekable());
        while let Some(character) = rest.next() {
            match rest.peek().filter(|_| character == '%').and_then(|letter| self.token(*letter, given_name)) {
                Some(value) => expanded.extend(rest.next().map(|_| value)),
                None => expanded.push(character),
            }
        }
        expanded
    }

    /// Fills in a ProxyCommand's tokens. A value that would need shell quoting is refused, since no quoting is right
    /// for every place where a token may stand.
    fn expand_for_shell(&self, command: &str, given_name: &str) -> Result<String> {
        let is_plain = |value: &String| value.chars().all(|c| c.is_ascii_alphanumeric() || "._-:%@".contains(c));
        let used = "hknr".chars().filter(|letter| command.contains(&format!("%{letter}")));
        match used.filter_map(|letter| self.token(letter, given_name)).find(|value| !is_plain(value)) {
            Some(odd) => Err(Problem::new(format!("`{}` can't be put into a ProxyCommand", odd.escape_debug()))
                .remedy("Use a plain ansible_host and ansible_user, or ProxyJump.")),
            None => Ok(self.expand(command, given_name)),
        }
    }

    /// Returns the principal that the host's certificate must have.
    pub fn principal(&self) -> String {
        self.host_key_alias.as_ref().unwrap_or(&self.host).to_lowercase()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(host: &str, dump: &str) -> Result<Option<Proxy>> {
        Ok(Config::defaults(&Destination { host: host.into(), ..Destination::default() }).with(dump)?.proxy)
    }

    #[test]
    fn a_proxy_command_gets_its_tokens_and_nothing_that_a_shell_would_act_on() {
        let dump = "hostname 192.0.2.1\nport 2222\nuser ops\nproxycommand via %n %r@%h:%p 5%%h";
        assert_eq!(proxy("a", dump), Ok(Some(Proxy::Command("via a ops@192.0.2.1:2222 5%h".into()))));
        assert!(proxy("a$(id)", dump).unwrap_err().cause.contains("can't be put into a ProxyCommand"));
    }
}
