//! Patroni: what its config says of etcd, and how that is changed.

mod config;
mod state;
#[cfg(test)]
mod tests;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use self::config::{Config, ConfigFile, Format};
pub use self::state::{PAUSE_MARK, PAUSE_VALUE, PatroniReport, PatroniState, is_paused_by_scaleup};
use super::detect::{Service, local_url, tls_files};
use super::settings::{Edit, EditedFile, Login};
use super::yaml_spans::Scalars;
use super::{Endpoint, Program, ProgramKind, TlsFiles, text_of};
use crate::host::exec::Records;
use crate::host::path::{absolute, name_of};

const TLS_KEYS: [&str; 3] = ["cacert", "cert", "key"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Patroni {
    /// With the section `etcd` in place of `etcd3`, it uses the v2 API, which etcd's v3 users don't cover.
    pub uses_v2_api: bool,
    /// It keeps to its own list. Otherwise it follows the URLs that the members advertise.
    pub uses_proxies: bool,
    /// Its cluster's keys start with this.
    pub prefix: String,
    /// The key that holds its cluster's settings, among them `pause`.
    pub config_key: String,
    /// Its own key, whose lease it renews in each cycle. With the v3 API only that shows that it still gets in, since
    /// it reads from a watch that may outlive its way in.
    pub leased_key: Option<String>,
    pub user: Option<String>,
    #[serde(skip)]
    password: Option<SecretString>,
    /// Its login is in a YAML file, which a reload reads. Nothing else about etcd changes without a restart.
    pub reloads_login: bool,
    /// Why a login can't be written into its config.
    pub login_obstacle: Option<String>,
    /// Why it can't be restarted without PostgreSQL.
    pub restart_obstacle: Option<String>,
    /// One of its files has been written since its process started.
    pub has_newer_config: bool,
    pub state: PatroniState,
    /// What etcd shows of one whose REST API can't be asked.
    pub stored: StoredState,
    #[serde(skip)]
    config: Config,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredState {
    pub has_lease: bool,
    pub is_paused_by_scaleup: bool,
}

/// The parts of Patroni's `url` setting.
struct SingleUrl {
    tls: bool,
    entry: String,
    login: Option<(String, String)>,
}

impl SingleUrl {
    fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let authority = rest.split('/').next()?;
        let (login, place) = authority.rsplit_once('@').unwrap_or(("", authority));
        let login = login.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()));
        Some(Self { tls: scheme == "https", entry: place.to_owned(), login })
    }
}

impl Patroni {
    fn section(&self) -> &'static str {
        if self.uses_v2_api { "etcd" } else { "etcd3" }
    }

    pub fn is_paused_by_scaleup(&self) -> bool {
        self.state.report().map_or(self.stored.is_paused_by_scaleup, |report| report.is_paused_by_scaleup)
    }

    /// A facts file has no password, so there the user's name must do.
    pub fn logs_in_as(&self, user: &str, password: &SecretString) -> bool {
        let has_password = self.password.as_ref().is_some_and(|own| own.expose_secret() == password.expose_secret());
        self.user.as_deref() == Some(user) && (has_password || self.config.0.is_empty())
    }

    /// `entries` are those that it has now.
    pub(super) fn edited(&self, entries: &[String], edit: &Edit<'_>) -> Result<Vec<EditedFile>, String> {
        let (section, mut config) = (self.section(), self.config.clone());
        let url = config.get(&format!("{section} url")).and_then(|url| SingleUrl::parse(&url));
        // A `url` has the protocol and the login in it, and outranks their own settings.
        let url = url.filter(|_| edit.endpoints.is_some() || edit.uses_tls.is_some() || edit.login.is_some());
        if edit.endpoints.is_some() || url.is_some() {
            config.set_hosts(section, edit.endpoints.unwrap_or(entries))?;
        }
        match (&edit.login, url.as_ref().and_then(|url| url.login.as_ref())) {
            (Some(Login::Removed), _) => {
                ["username", "password"].iter().try_for_each(|key| config.remove(section, key))?
            }
            (Some(Login::As { user, password }), _) => set_login(&mut config, section, user, password.expose_secret())?,
            (None, Some((user, password))) => set_login(&mut config, section, user, password)?,
            (None, None) => {}
        }
        // Each new key goes in front of the last.
        for (key, path) in TLS_KEYS.into_iter().zip(edit.tls_files.paths()).rev() {
            path.iter().try_for_each(|path| config.set(section, key, path))?;
        }
        if let Some(tls) = edit.uses_tls.or(url.map(|url| url.tls)) {
            config.set(section, "protocol", if tls { "https" } else { "http" })?;
        }
        let has_new_password =
            config.get(&format!("{section} password")) != self.config.get(&format!("{section} password"));
        let with_password = config.file_with(&format!("{section} password")).map(|file| file.path.clone());
        let files = self.config.0.iter().zip(config.0).filter(|(before, after)| before.text != after.text);
        let edited = |(before, after): (&ConfigFile, ConfigFile)| EditedFile {
            gains_password: has_new_password && with_password.as_ref() == Some(&after.path),
            path: after.path,
            before: Some(before.text.clone()),
            after: after.text,
        };
        Ok(files.map(edited).collect())
    }
}

fn set_login(config: &mut Config, section: &str, user: &str, password: &str) -> Result<(), String> {
    config.set(section, "password", password)?;
    config.set(section, "username", user)
}

/// Each unit that runs a Patroni with a list of etcd's endpoints. Debian has a unit for each PostgreSQL cluster.
pub(super) fn programs(records: &Records) -> Vec<Program> {
    let mut programs: Vec<Program> = Vec::new();
    for unit in Service::all(records, |unit| records.has(&format!("patroni:{}", unit.get("Id")))) {
        if let Some(program) = program(records, unit).filter(|new| programs.iter().all(|known| known.file != new.file))
        {
            programs.push(unit.runs(program));
        }
    }
    programs
}

fn read_config(records: &Records, unit: Service<'_>) -> Result<Config, (String, String)> {
    let key = format!("config:{}", unit.get("Id"));
    let yaml = records.all(&key).map(|path| (path, Format::Yaml));
    let units = unit.unit_files().into_iter().map(|path| (path, Format::Unit));
    let mut config = Config::default();
    for (path, format) in yaml.chain(units).chain(unit.env_files().map(|path| (path, Format::EnvFile))) {
        let Some(text) = text_of(records, path) else { continue };
        let is_valid =
            |text: String| if format == Format::Yaml { Scalars::parse(&text).map(|_| text) } else { Ok(text) };
        let text = text.and_then(is_valid).map_err(|why| (path.to_owned(), why))?;
        config.0.push(ConfigFile { path: path.to_owned(), format, text });
    }
    Ok(config)
}

fn program(records: &Records, unit: Service<'_>) -> Option<Program> {
    let kind = ProgramKind::Patroni;
    let config = match read_config(records, unit) {
        Ok(config) => config,
        Err((file, why)) => return Some(Program { kind, file, obstacle: Some(why), ..Program::default() }),
    };
    // With `srv` or `proxy` it has no list, and with another store no section.
    let (section, list_key) = ["etcd", "etcd3"].into_iter().find_map(|one| Some((one, config.list_key(one)?)))?;
    let own = |key: &str| config.get(&format!("{section} {key}"));
    if own("proxy").is_some() {
        return None;
    }
    let url = own("url").and_then(|url| SingleUrl::parse(&url));
    let entries = match list_key {
        "url" => url.as_ref().map(|url| vec![url.entry.clone()]).ok_or_else(|| "its `url` is not a URL".to_owned()),
        "host" => Ok(own("host").into_iter().collect()),
        _ => config.hosts(section),
    };
    let with_port = |entry: String| match own("port") {
        Some(port) if Endpoint::parse(&entry).is_some_and(|one| one.port.is_none()) => format!("{entry}:{port}"),
        _ => entry,
    };
    let texts: Vec<&str> = config.0.iter().map(|file| file.text.as_str()).collect();
    let on_host = |path: &str| Some(absolute(path, unit.get("WorkingDirectory").trim_start_matches(['!', '-'])));
    let list_file = config.file_with(&format!("{section} {list_key}"))?;
    let listener = config.get("restapi listen").and_then(|at| local_url(config.get("restapi certfile").is_some(), &at));
    let mut program = Program {
        kind,
        file: list_file.path.clone(),
        text: Some(list_file.text.clone()),
        obstacle: entries.clone().err().or_else(|| container_obstacle(unit)),
        entries: entries.unwrap_or_default().into_iter().map(with_port).collect(),
        implied_tls: Some(url.as_ref().map_or(own("protocol").as_deref() == Some("https"), |url| url.tls)),
        tls_files: tls_files(TLS_KEYS.map(own), &texts.join("\n"), on_host),
        spare_tls_files: Some(TlsFiles::usual_for(unit.get("Id").trim_end_matches(".service"))),
        health: listener.map(|url| (url, "/patroni".into())),
        started: records.get(&format!("started:{}", unit.get("Id"))).and_then(|time| time.parse().ok()),
        ..Program::default()
    };
    let login = match url {
        Some(url) => url.login,
        None => own("username").zip(own("password")),
    };
    let written =
        config.0.iter().filter_map(|file| records.get(&format!("written:{}", file.path))?.parse::<i64>().ok());
    let folder = prefix(&config) + &config.get("citus group").map_or_else(String::new, |group| format!("{group}/"));
    let mut patroni = Patroni {
        uses_v2_api: section == "etcd",
        uses_proxies: own("use_proxies").is_some_and(|value| is_on(&value)),
        prefix: prefix(&config),
        config_key: format!("{folder}config"),
        leased_key: config.get("name").filter(|_| section == "etcd3").map(|name| format!("{folder}members/{name}")),
        user: login.as_ref().map(|(user, _)| user.clone()),
        password: login.map(|(_, password)| password.into()),
        reloads_login: list_key != "url"
            && ["username", "password"]
                .iter()
                .all(|key| config.file_for(section, key).is_some_and(|file| file.format == Format::Yaml)),
        restart_obstacle: restart_obstacle(unit),
        has_newer_config: written.max().zip(program.started).is_some_and(|(written, started)| written > started + 2),
        config,
        ..Patroni::default()
    };
    let trial = Edit { login: Some(Login::As { user: "user", password: &"password".into() }), ..Edit::default() };
    patroni.login_obstacle = patroni.edited(&program.entries, &trial).err();
    program.patroni = Some(patroni);
    Some(program)
}

fn is_on(value: &str) -> bool {
    ["on", "true", "yes", "1"].contains(&value.to_lowercase().as_str())
}

fn prefix(config: &Config) -> String {
    let path =
        format!("{}/{}", config.get("namespace").unwrap_or("service".into()), config.get("scope").unwrap_or_default());
    path.split('/').filter(|part| !part.is_empty()).fold("/".to_owned(), |prefix, part| format!("{prefix}{part}/"))
}

fn container_obstacle(unit: Service<'_>) -> Option<String> {
    let program = unit.get("ExecStart").split_once("path=")?.1.split_whitespace().next()?;
    ["docker", "podman"].contains(&name_of(program)).then(|| "it runs in a container, together with PostgreSQL".into())
}

fn restart_obstacle(unit: Service<'_>) -> Option<String> {
    let stops_postgres = |setting: &&str| ["pg_ctl", "postgres"].iter().any(|word| unit.get(setting).contains(word));
    let setting = ["ExecStop", "ExecStopPost"].into_iter().find(stops_postgres)?;
    Some(format!("the {setting} line of {} may stop PostgreSQL", unit.get("Id")))
}
