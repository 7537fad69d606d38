//! Finds each Patroni on a host, and reads its etcd settings.

mod state;
#[cfg(test)]
mod tests;

use super::detect::{Service, local_url};
use super::text_of;
use crate::host::exec::Records;
use crate::model::clients::patroni::config::{Config, ConfigFile, Format};
use crate::model::clients::yaml_spans::Scalars;
use crate::model::clients::{
    Edit, Endpoint, Login, Patroni, Program, ProgramKind, SingleUrl, TLS_KEYS, TlsFiles, tls_files,
};
use crate::model::path::{absolute, name_of};

/// Each unit that runs a Patroni with a list of etcd's endpoints. Debian has a unit for each PostgreSQL cluster.
pub fn programs(records: &Records) -> Vec<Program> {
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
    // Skip a Patroni that has no endpoint list: one that uses `srv` or `proxy`, or a store other than etcd.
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
