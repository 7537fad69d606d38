//! Authenticates to etcd as root, either by a certificate's common name or with a token for root's password.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use futures::future::select_ok;
use secrecy::{ExposeSecret, SecretString};

use super::channel::{AuthedChannel, CHANGE_DEADLINE, CallError, READ_DEADLINE};
use super::proto;
use crate::etcd::Route;

/// etcd won't turn authentication on without this user, nor take the root role from it.
pub const ROOT_USER: &str = "root";
const LOG_IN: &str = "/etcdserverpb.Auth/Authenticate";

type Routes = Box<dyn FnOnce() -> Vec<Route> + Send>;

/// The other credentials to try when a member denies a call.
pub struct Credentials {
    /// Routes to the same member, each with a different certificate. They are made on first use, since issuing a
    /// certificate takes time and most clusters never need one.
    certified: LazyLock<Vec<Route>, Routes>,
    password: Option<Arc<Password>>,
}

pub struct Password {
    secret: SecretString,
    /// Members that can be asked for a token. A learner accepts tokens but issues none.
    issuers: Mutex<BTreeMap<String, Route>>,
}

impl Credentials {
    pub fn new(certified: impl FnOnce() -> Vec<Route> + Send + 'static, password: Option<Arc<Password>>) -> Self {
        Self { certified: LazyLock::new(Box::new(certified)), password }
    }

    pub fn password(&self) -> Option<&Password> {
        self.password.as_deref()
    }

    /// Returns a connection for each certificate whose TLS handshake works. A status call tests that, because a change
    /// that failed in the handshake would have an unknown outcome.
    pub async fn certified_channels(&self) -> Vec<AuthedChannel> {
        let shake_hands = async |route: &Route| {
            let channel = AuthedChannel::new(route.clone());
            let reply: Result<proto::Empty, _> = channel.call(proto::STATUS_CALL, proto::Empty {}, READ_DEADLINE).await;
            (!matches!(reply, Err(CallError::Unknown(_)))).then_some(channel)
        };
        futures::future::join_all(self.certified.iter().map(shake_hands)).await.into_iter().flatten().collect()
    }
}

impl Password {
    pub fn new(secret: SecretString) -> Self {
        Self { secret, issuers: Mutex::default() }
    }

    pub fn add_issuer(&self, host: &str, route: Route) {
        self.issuers.lock().unwrap_or_else(PoisonError::into_inner).insert(format!("{host} {}", route.url), route);
    }

    /// Logs in as root, and returns the connection with a fresh token. This needs quorum, and leaves an
    /// entry in the raft log.
    pub async fn log_in(&self, member: &AuthedChannel) -> Result<AuthedChannel, CallError> {
        let ask = async |issuer: AuthedChannel| request_token(&issuer, ROOT_USER, self.secret.expose_secret()).await;
        let token = match ask(member.clone()).await {
            Err(error) if error.is_authentication_off() => return Ok(member.clone()),
            Err(refusal @ CallError::Refused(_)) if !refusal.is_wrong_password() => {
                let issuers = self.issuers.lock().unwrap_or_else(PoisonError::into_inner).clone();
                if issuers.is_empty() {
                    return Err(refusal);
                }
                let asking = issuers.into_values().map(|route| Box::pin(ask(AuthedChannel::new(route))));
                select_ok(asking)
                    .await
                    .map_err(|error| CallError::Unknown(format!("no member issues an auth token: {error}")))?
                    .0
            }
            answer => answer?,
        };
        Ok(member.with_token(&token))
    }
}

pub async fn request_token(issuer: &AuthedChannel, user: &str, password: &str) -> Result<String, CallError> {
    let request = proto::AuthenticateRequest { name: user.to_owned(), password: password.to_owned() };
    issuer.call(LOG_IN, request, CHANGE_DEADLINE).await.map(|reply: proto::AuthenticateResponse| reply.token)
}
