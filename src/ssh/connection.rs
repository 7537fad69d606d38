//! Channels to a host, over a login that is made again when it drops, or has no room for another command.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use russh::client::Msg;
use russh::{Channel, ChannelOpenFailure};
use tokio::time::{Instant, sleep, timeout};

use super::config::Destination;
use super::exec::Exec;
use super::login::{DIAL_DEADLINE, Login, Session, UnknownKeyPrompt};
use crate::address::Address;
use crate::problem::{Problem, Result};

/// How long callers wait for a dropped host. Short, since a dead newcomer may be holding up writes.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const OPEN_DEADLINE: Duration = Duration::from_secs(60);
/// With `MaxSessions 1`, each command that runs at once takes a login.
const MOST_LOGINS: usize = 8;
/// For a login that drops as soon as it is used.
const MOST_ATTEMPTS: usize = 3;

pub type Tunnel = russh::ChannelStream<Msg>;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("the connection was refused")]
    Refused,
    #[error("there was no answer: packets are being dropped")]
    Dropped,
    #[error("sshd forbids TCP forwarding (AllowTcpForwarding), which scaleup needs to reach etcd")]
    Forbidden,
    #[error("the SSH connection was lost")]
    Disconnected,
}

pub struct Connection {
    login: Login,
    pool: Mutex<Pool>,
    /// Held while logging in, so that callers share one attempt.
    outage: tokio::sync::Mutex<Option<Outage>>,
}

struct Pool {
    sessions: Vec<Arc<Session>>,
    drops: usize,
}

struct Outage {
    began: Instant,
    last_failure: Option<(Instant, Problem)>,
}

impl Connection {
    pub async fn open(destination: &Destination, prompt: &impl UnknownKeyPrompt) -> Result<Self> {
        let (login, session) = Login::first(destination, prompt).await?;
        let pool = Pool { sessions: vec![Arc::new(session)], drops: 0 };
        Ok(Self { login, pool: pool.into(), outage: Default::default() })
    }

    /// The address that was dialled to reach the host.
    pub fn address(&self) -> IpAddr {
        self.login.address
    }

    /// How often it has dropped so far.
    pub fn drops(&self) -> usize {
        self.pool().drops
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        let mut pool = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        let before = pool.sessions.len();
        pool.sessions.retain(|session| !session.is_closed());
        pool.drops += before - pool.sessions.len();
        pool
    }

    fn first_session(&self) -> Option<Arc<Session>> {
        self.pool().sessions.first().cloned()
    }

    async fn add_session(&self) -> Result<Arc<Session>> {
        let session = Arc::new(self.login.again().await?);
        self.pool().sessions.push(session.clone());
        Ok(session)
    }

    async fn session(&self) -> Result<Arc<Session>> {
        if let Some(session) = self.first_session() {
            return Ok(session);
        }
        let asked = Instant::now();
        let mut state = self.outage.lock().await;
        loop {
            if let Some(session) = self.first_session() {
                *state = None;
                return Ok(session);
            }
            let outage = state.get_or_insert(Outage { began: asked, last_failure: None });
            match &outage.last_failure {
                Some((at, problem)) if *at >= asked && outage.began.elapsed() > OUTAGE_PATIENCE => {
                    return Err(problem.clone().context(DialError::Disconnected));
                }
                Some((at, _)) => tokio::time::sleep_until(*at + RETRY_INTERVAL).await,
                None => {}
            }
            outage.last_failure = self.add_session().await.err().map(|problem| (Instant::now(), problem));
        }
    }

    /// Waits for it to be open.
    pub async fn reopen(&self) -> Result<()> {
        self.session().await.map(drop)
    }

    pub async fn exec(&self, command: &str) -> Result<Exec> {
        let starting = async {
            loop {
                if let Some(channel) = self.open_channel().await?
                    && channel.exec(true, command).await.is_ok()
                {
                    return Ok(Exec::new(channel));
                }
                sleep(RETRY_INTERVAL / 10).await;
            }
        };
        let too_slow =
            |_| Problem::new("sshd started no command within 60 s").remedy("Check its load and MaxSessions.");
        timeout(OPEN_DEADLINE, starting).await.map_err(too_slow)?
    }

    /// Nothing if it is worth another try.
    async fn open_channel(&self) -> Result<Option<Channel<Msg>>> {
        self.session().await?;
        let sessions = self.pool().sessions.clone();
        for session in &sessions {
            match session.channel_open_session().await {
                Err(russh::Error::ChannelOpenFailure(_)) => {}
                opened => return Ok(opened.ok()),
            }
        }
        let _turn = self.outage.lock().await;
        let logins = self.pool().sessions.len();
        if logins != sessions.len() || logins >= MOST_LOGINS {
            return Ok(None);
        }
        let session = self.login.again().await?;
        let channel = session.channel_open_session().await;
        self.pool().sessions.push(Arc::new(session));
        channel.map(Some).map_err(|_| Problem::new("sshd allows no command").remedy("Set MaxSessions to 1 or more."))
    }

    /// Opens a TCP connection from the host.
    pub async fn dial(&self, address: &Address, port: u16) -> Result<Tunnel, DialError> {
        for _ in 0..MOST_ATTEMPTS {
            let session = self.session().await.map_err(|_| DialError::Disconnected)?;
            let opening = session.channel_open_direct_tcpip(address.to_string(), port.into(), "127.0.0.1", 0);
            match timeout(DIAL_DEADLINE, opening).await.map_err(|_| DialError::Dropped)? {
                Ok(channel) => return Ok(channel.into_stream()),
                Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited)) => {
                    return Err(DialError::Forbidden);
                }
                Err(russh::Error::ChannelOpenFailure(_)) => return Err(DialError::Refused),
                Err(_) => sleep(RETRY_INTERVAL / 10).await,
            }
        }
        Err(DialError::Disconnected)
    }
}
