//! Opens connections, and keeps what they share: bastions, unlocked keys and the record of each password.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OnceCell;

use super::config::{Config, Destination};
use super::connection::Connection;
use super::keys::KeyFiles;
use super::login::{Login, PasswordSource, Prompt};
use super::password::{Password, Purpose};
use super::pool::Pool;
use super::proxy;
use crate::address::Address;
use crate::problem::Result;

const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);

type Bastion = Rc<OnceCell<Result<Arc<Connection>>>>;

#[derive(Default)]
pub struct Connector {
    /// The bastions, keyed by the whole route to each, since one name can mean different machines on different routes.
    bastions: RefCell<BTreeMap<String, Bastion>>,
    key_files: Arc<KeyFiles>,
    passwords: RefCell<Vec<(Purpose, String, Arc<Password>)>>,
}

impl Connector {
    pub async fn open(&self, destination: &Destination, prompt: &impl Prompt) -> Result<Connection> {
        if destination.is_local {
            return Ok(Connection::new(None, &std::env::var("USER").unwrap_or_default(), None).located().await);
        }
        let config = Config::resolve(destination).await?;
        let (hops, mut via) = (proxy::bastions(&config, destination).await?, None);
        for (index, hop) in hops.iter().enumerate() {
            let shared = self.bastions.borrow_mut().entry(route_name(&hops[..=index])).or_default().clone();
            // A host's password must not be sent to a bastion, so the operator is asked for the bastion's own.
            let opening = async || self.log_in(hop.clone(), via, PasswordSource::Terminal, prompt).await.map(Arc::new);
            let opened = shared.get_or_init(opening).await.clone();
            via = Some(opened.map_err(|problem| problem.context(format!("the bastion {}", hop.host)))?);
        }
        let password = destination.password.as_ref().map(|text| self.password(Purpose::Login, &config.user, text));
        Ok(self.log_in(config, via, PasswordSource::Given(password), prompt).await?.located().await)
    }

    /// Forgets the bastions that could not be reached, so that they are tried again.
    pub fn forget_failures(&self) {
        self.bastions.borrow_mut().retain(|_, bastion| bastion.get().is_none_or(Result::is_ok));
    }

    async fn log_in(
        &self,
        config: Config,
        via: Option<Arc<Connection>>,
        password: PasswordSource,
        prompt: &impl Prompt,
    ) -> Result<Connection> {
        let (user, stated) = (config.user.clone(), stated_address(&config));
        let (login, session) = Login::first(config, via, self.key_files.clone(), password, prompt).await?;
        let address = login.dialled().or(stated);
        Ok(Connection::new(Some(Pool::new(login, session)), &user, address))
    }

    /// Returns the `Password` that is shared by all hosts with this purpose, user and text.
    pub fn password(&self, purpose: Purpose, user: &str, text: &SecretString) -> Arc<Password> {
        let mut passwords = self.passwords.borrow_mut();
        let known = passwords.iter().find(|(its_purpose, its_user, password)| {
            (*its_purpose, its_user.as_str(), password.text().expose_secret()) == (purpose, user, text.expose_secret())
        });
        if let Some((.., password)) = known {
            return password.clone();
        }
        let password = Arc::new(Password::new(text.clone()));
        passwords.push((purpose, user.to_owned(), password.clone()));
        password
    }

    /// Resolves a destination's name on the machine that dials it: this one, or the last bastion. Behind a ProxyCommand
    /// a name gives no address, since there is no telling what the command does with it.
    pub async fn addresses_of(&self, destination: &Destination) -> Vec<IpAddr> {
        let Ok(config) = Config::resolve(destination).await else { return Vec::new() };
        if config.proxy.is_none() {
            return look_up_here(&config.host).await;
        }
        let route = route_name(&proxy::bastions(&config, destination).await.unwrap_or_default());
        let bastion = self.bastions.borrow().get(&route).and_then(opened);
        match (stated_address(&config), bastion) {
            (Some(address), _) => vec![address],
            (None, Some(bastion)) => bastion.look_up(&config.host).await,
            (None, None) => Vec::new(),
        }
    }

    /// Resolves a name on the bastions, since they are on the hosts' network. If that finds nothing, resolves it here.
    pub async fn look_up(&self, name: &str) -> Vec<IpAddr> {
        if let Ok(address) = name.parse() {
            return vec![address];
        }
        let bastions: Vec<Arc<Connection>> = self.bastions.borrow().values().filter_map(opened).collect();
        let found = join_all(bastions.iter().map(|bastion| bastion.look_up(name))).await.concat();
        if found.is_empty() { look_up_here(name).await } else { found }
    }
}

fn opened(bastion: &Bastion) -> Option<Arc<Connection>> {
    bastion.get()?.clone().ok()
}

fn route_name(hops: &[Config]) -> String {
    let command = hops.first().map(|hop| &hop.proxy);
    format!("{command:?} {:?}", hops.iter().map(|hop| (&hop.user, &hop.host, hop.port)).collect::<Vec<_>>())
}

fn stated_address(config: &Config) -> Option<IpAddr> {
    config.host.parse().ok().filter(Address::is_routable)?.ip()
}

async fn look_up_here(name: &str) -> Vec<IpAddr> {
    let found = tokio::time::timeout(LOOKUP_DEADLINE, tokio::net::lookup_host((name, 0))).await;
    found.into_iter().flatten().flatten().map(|place| place.ip()).collect()
}
