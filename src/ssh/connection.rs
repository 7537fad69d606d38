//! A connection to one host, which runs commands there and opens TCP connections from there.

use std::net::IpAddr;
use std::time::Duration;

use futures::stream;
use tokio::time::timeout;

use super::exec::Exec;
use super::pool::Pool;
use super::quote::MARKER;
use super::tunnel::{DialError, Tunnel};
use super::{local, quote};
use crate::address::Address;
use crate::problem::Result;

const LOCAL_ADDRESSES: &str = include_str!("local_addresses.sh");
const LOOK_UP: &str = include_str!("look_up.sh");
const QUESTION_DEADLINE: Duration = Duration::from_secs(10);

pub struct Connection {
    /// `None` if the host is this machine.
    pool: Option<Pool>,
    user: String,
    address: Option<IpAddr>,
}

impl Connection {
    pub(super) fn new(pool: Option<Pool>, user: &str, address: Option<IpAddr>) -> Self {
        Self { pool, user: user.to_owned(), address }
    }

    /// Asks the host for its address, if that is not known yet. The name of a host that was not dialled directly may
    /// not resolve on this machine, or may resolve to another host.
    pub(super) async fn located(self) -> Self {
        if self.address.is_some() {
            return self;
        }
        let address =
            self.ask_for_addresses(LOCAL_ADDRESSES, &[]).await.into_iter().find(|ip| Address::from(*ip).is_routable());
        Self { address, ..self }
    }

    /// Resolves a name on the host.
    pub(super) async fn look_up(&self, name: &str) -> Vec<IpAddr> {
        self.ask_for_addresses(LOOK_UP, &[name]).await
    }

    async fn ask_for_addresses(&self, script: &str, arguments: &[&str]) -> Vec<IpAddr> {
        let asking = async {
            let mut exec = self.exec(&quote::plain(&quote::script(script, arguments)).ok()?).await.ok()?;
            exec.read_until(MARKER).await.ok()??;
            Some(exec.finish(stream::empty(), QUESTION_DEADLINE).await.ok()?.stdout)
        };
        let answer = timeout(QUESTION_DEADLINE, asking).await.ok().flatten().unwrap_or_default();
        String::from_utf8_lossy(&answer).lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// The address at which the host was reached.
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// Returns how many times the connection has dropped so far.
    pub fn drops(&self) -> usize {
        self.pool.as_ref().map_or(0, Pool::drops)
    }

    /// Logs in again if the connection is closed, and waits until it is open.
    pub async fn reopen(&self) -> Result<()> {
        match &self.pool {
            Some(pool) => pool.reopen().await,
            None => Ok(()),
        }
    }

    /// Closes the connection. It is opened again when it is next needed.
    pub async fn hang_up(&self) {
        if let Some(pool) = &self.pool {
            pool.hang_up().await;
        }
    }

    pub async fn exec(&self, command: &str) -> Result<Exec> {
        match &self.pool {
            Some(pool) => pool.exec(command).await,
            None => local::exec(command),
        }
    }

    /// Like `dial`, with a deadline. The future is boxed because it is recursive: it may have to log in again, through
    /// a bastion's `dial_within`.
    pub fn dial_within<'a>(
        &'a self,
        address: &'a Address,
        port: u16,
        deadline: Duration,
    ) -> futures::future::BoxFuture<'a, Result<Tunnel, DialError>> {
        match &self.pool {
            Some(pool) => Box::pin(pool.dial(address, port, deadline)),
            None => Box::pin(local::dial(address, port, deadline)),
        }
    }
}
