//! Patroni's etcd settings, and how they are edited.

pub mod config;
pub mod state;

use secrecy::{ExposeSecret, SecretString};

use crate::model::clients::patroni::config::{Config, ConfigFile};
use crate::model::clients::{Edit, EditedFile, Login, PatroniState};

pub const TLS_KEYS: [&str; 3] = ["cacert", "cert", "key"];

#[derive(Clone, Debug, Default)]
pub struct Patroni {
    /// True if the config has the section `etcd` instead of `etcd3`. etcd's v3 users don't apply to the v2 API.
    pub uses_v2_api: bool,
    /// True if Patroni uses only its configured endpoints. Otherwise it follows the URLs that the members advertise.
    pub uses_proxies: bool,
    /// The prefix of the Patroni cluster's keys in etcd.
    pub prefix: String,
    /// The key that holds the Patroni cluster's settings, including `pause`.
    pub config_key: String,
    /// This Patroni's member key, whose lease it renews in each cycle. With the v3 API, only that renewal proves that
    /// it still has access to etcd, since it reads from a watch that may stay open after access is lost.
    pub leased_key: Option<String>,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    /// True if the login is in a YAML file, so that a reload picks it up. Any other etcd setting needs a restart.
    pub reloads_login: bool,
    /// Why a login can't be written into its config.
    pub login_obstacle: Option<String>,
    /// Why Patroni can't be restarted without stopping PostgreSQL.
    pub restart_obstacle: Option<String>,
    /// True if one of the config files has been written since the process started.
    pub has_newer_config: bool,
    pub state: PatroniState,
    /// The state as read from etcd, for a Patroni whose REST API can't be asked.
    pub stored: StoredState,
    pub config: Config,
}

#[derive(Clone, Debug, Default)]
pub struct StoredState {
    pub has_lease: bool,
    pub is_paused_by_scaleup: bool,
}

/// The parts of Patroni's `url` setting.
pub struct SingleUrl {
    pub tls: bool,
    pub entry: String,
    pub login: Option<(String, String)>,
}

impl SingleUrl {
    pub fn parse(url: &str) -> Option<Self> {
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

    /// Whether the config has this login. A facts file has no password, so there only the user name is compared.
    pub fn logs_in_as(&self, user: &str, password: &SecretString) -> bool {
        let has_password = self.password.as_ref().is_some_and(|own| own.expose_secret() == password.expose_secret());
        self.user.as_deref() == Some(user) && (has_password || self.config.0.is_empty())
    }

    /// Returns the files that `edit` changes. `entries` are the current endpoints.
    pub fn edited(&self, entries: &[String], edit: &Edit<'_>) -> Result<Vec<EditedFile>, String> {
        let (section, mut config) = (self.section(), self.config.clone());
        let url = config.get(&format!("{section} url")).and_then(|url| SingleUrl::parse(&url));
        // A `url` includes the protocol and the login, and overrides their own settings. So changing either, or the
        // endpoints, means replacing it with `hosts`.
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
        // Each new key is inserted at the top of its section, so go in reverse order.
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
