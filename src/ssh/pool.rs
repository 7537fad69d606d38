//! Opens channels to a host. It logs in again when the connection drops, and adds a login when the open ones have no
//! room for another command.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use russh::{ChannelOpenFailure, Disconnect};
use tokio::time::{Instant, sleep, timeout};

use super::exec::Exec;
use super::handshake::Session;
use super::login::Login;
use super::tunnel::{DialError, Tunnel};
use super::{locked, relay};
use crate::address::Address;
use crate::problem::{Problem, Result};

/// How long callers wait for a host whose connection has dropped. It is short, since a new member that has died may be
/// holding up writes.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const OPEN_DEADLINE: Duration = Duration::from_secs(60);
/// With `MaxSessions 1`, each concurrent command or relay needs a login of its own.
const MOST_LOGINS: usize = 16;
const EXTRA_LOGIN_PAUSE: Duration = Duration::from_secs(10);
/// How often `dial` tries if the connection drops as soon as it is used.
const MOST_ATTEMPTS: usize = 3;

pub struct Pool {
    login: Login,
    open: Mutex<Open>,
    /// Held while logging in, so that callers share one attempt.
    outage: tokio::sync::Mutex<Option<Outage>>,
    /// Set once a relay has worked where forwarding was forbidden.
    uses_relays: AtomicBool,
}

struct Open {
    sessions: Vec<Arc<Session>>,
    drops: usize,
    /// When an attempt to add an extra login last failed.
    turned_away: Option<Instant>,
}

struct Outage {
    began: Instant,
    last_failure: Option<(Instant, Problem)>,
}

impl Pool {
    pub fn new(login: Login, session: Session) -> Self {
        let open = Open { sessions: vec![Arc::new(session)], drops: 0, turned_away: None };
        Self { login, open: open.into(), outage: Default::default(), uses_relays: false.into() }
    }

    pub fn is_open(&self) -> bool {
        self.first_session().is_some()
    }

    /// Returns how many times a connection has dropped so far.
    pub fn drops(&self) -> usize {
        self.open().drops
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        let mut open = locked(&self.open);
        let before = open.sessions.len();
        open.sessions.retain(|session| !session.is_closed());
        open.drops += before - open.sessions.len();
        open
    }

    fn first_session(&self) -> Option<Arc<Session>> {
        self.open().sessions.first().cloned()
    }

    async fn add_session(&self) -> Result<Arc<Session>> {
        let session = Arc::new(self.login.again().await?);
        self.open().sessions.push(session.clone());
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
                Some((at, problem)) if *at >= asked && outage.began.elapsed() > OUTAGE_TIMEOUT => {
                    return Err(problem.clone().context(DialError::Disconnected));
                }
                Some((at, _)) => tokio::time::sleep_until(*at + RETRY_INTERVAL).await,
                None => {}
            }
            outage.last_failure = self.add_session().await.err().map(|problem| (Instant::now(), problem));
        }
    }

    /// Logs in again if no connection is open, and waits until one is.
    pub async fn reopen(&self) -> Result<()> {
        self.session().await.map(drop)
    }

    /// Closes every connection. This is not counted as a drop.
    pub async fn hang_up(&self) {
        let sessions = std::mem::take(&mut self.open().sessions);
        for session in sessions {
            let closing = async {
                // `disconnect` only queues a message, so wait: the caller counts on the connection being gone.
                session.disconnect(Disconnect::ByApplication, "", "").await.ok();
                while !session.is_closed() {
                    sleep(Duration::from_millis(1)).await;
                }
            };
            timeout(RETRY_INTERVAL, closing).await.ok();
        }
    }

    pub async fn exec(&self, command: &str) -> Result<Exec> {
        let starting = async {
            loop {
                if let Some(exec) = self.open_channel().await?
                    && exec.begin(command).await
                {
                    return Ok(exec);
                }
                sleep(RETRY_INTERVAL / 10).await;
            }
        };
        let too_slow = |_| {
            Problem::new("sshd started no command within 60 s").remedy("Check the host's load, and sshd's MaxSessions.")
        };
        timeout(OPEN_DEADLINE, starting).await.map_err(too_slow)?
    }

    /// Opens a session channel, with an extra login if need be. Returns `None` if the caller should try again.
    async fn open_channel(&self) -> Result<Option<Exec>> {
        self.session().await?;
        let sessions = self.open().sessions.clone();
        for session in &sessions {
            match open_session_channel(session.clone()).await {
                Err(russh::Error::ChannelOpenFailure(_)) => {}
                opened => return Ok(opened.ok()),
            }
        }
        let _turn = self.outage.lock().await;
        let logins = self.open().sessions.len();
        let is_too_soon = self.open().turned_away.is_some_and(|at| at.elapsed() < EXTRA_LOGIN_PAUSE);
        if logins != sessions.len() || logins >= MOST_LOGINS || is_too_soon {
            return Ok(None);
        }
        // The host may limit logins, and a session will come free in time.
        let Ok(session) = self.login.again().await.map(Arc::new) else {
            self.open().turned_away = Some(Instant::now());
            return Ok(None);
        };
        let channel = open_session_channel(session.clone()).await;
        self.open().sessions.push(session);
        channel
            .map(Some)
            .map_err(|_| Problem::new("sshd does not allow any session").remedy("Set MaxSessions to 1 or more."))
    }

    /// Opens a TCP connection from the host.
    pub async fn dial(&self, address: &Address, port: u16, deadline: Duration) -> Result<Tunnel, DialError> {
        for _ in 0..MOST_ATTEMPTS {
            let session = self.session().await.map_err(|_| DialError::Disconnected)?;
            let forwarded = if self.uses_relays.load(Ordering::Relaxed) {
                None
            } else {
                forward(session, address, port, deadline).await
            };
            let dialled = match forwarded {
                Some(dialled) => dialled,
                None => (relay::dial(self, address, port, deadline).await)
                    .inspect(|_| self.uses_relays.store(true, Ordering::Relaxed)),
            };
            match dialled {
                Err(DialError::Disconnected) => sleep(RETRY_INTERVAL / 10).await,
                dialled => return dialled,
            }
        }
        Err(DialError::Disconnected)
    }
}

/// Runs `opening` in a task of its own, so that a channel which opens after its caller has given up is closed again.
async fn to_its_end<T: Send + 'static>(
    opening: impl Future<Output = Result<T, russh::Error>> + Send + 'static,
) -> Result<T, russh::Error> {
    tokio::spawn(opening).await.unwrap_or(Err(russh::Error::Disconnect))
}

async fn open_session_channel(session: Arc<Session>) -> Result<Exec, russh::Error> {
    to_its_end(async move { session.channel_open_session().await.map(Exec::of_channel) }).await
}

/// Opens a TCP connection by SSH port forwarding. Returns `None` if sshd forbids that.
async fn forward(
    session: Arc<Session>,
    address: &Address,
    port: u16,
    deadline: Duration,
) -> Option<Result<Tunnel, DialError>> {
    let address = address.to_string();
    let opening = to_its_end(async move {
        Ok(session.channel_open_direct_tcpip(address, port.into(), "127.0.0.1", 0).await?.into_stream())
    });
    Some(match timeout(deadline, opening).await {
        Ok(Ok(stream)) => Ok(Box::new(stream)),
        Ok(Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::ConnectFailed))) => Err(DialError::Refused),
        Ok(Err(russh::Error::ChannelOpenFailure(_))) => return None,
        Ok(Err(_)) => Err(DialError::Disconnected),
        Err(_) => Err(DialError::Dropped),
    })
}
