//! Getting past etcd's own authentication: as root by a certificate's name, or with a token for root's password.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use futures::future::select_ok;
use secrecy::{ExposeSecret, SecretString};

use super::channel::{CHANGE_DEADLINE, CallError, Pass, READ_DEADLINE};
use super::proto;
use crate::etcd::Route;

/// etcd won't turn authentication on without this user, nor take the root role from it.
pub const ROOT_USER: &str = "root";
const LOG_IN: &str = "/etcdserverpb.Auth/Authenticate";

type Routes = Box<dyn FnOnce() -> Vec<Route> + Send>;

/// What to try on one member when it turns a call away.
pub struct Credentials {
    /// The same member, each with another certificate. Issuing one takes time, and most clusters never ask.
    certified: LazyLock<Vec<Route>, Routes>,
    password: Option<Arc<Password>>,
}

pub struct Password {
    secret: SecretString,
    /// A learner takes tokens but gives none, so these are asked in its place.
    issuers: Mutex<BTreeMap<String, Route>>,
}

impl Credentials {
    pub fn new(certified: impl FnOnce() -> Vec<Route> + Send + 'static, password: Option<Arc<Password>>) -> Self {
        Self { certified: LazyLock::new(Box::new(certified)), password }
    }

    pub fn password(&self) -> Option<&Password> {
        self.password.as_deref()
    }

    /// Those whose handshake works. Finding that out with a change would leave its outcome unknown.
    pub async fn certified_passes(&self) -> Vec<Pass> {
        let shake_hands = async |route: &Route| {
            let pass = Pass::new(route.clone());
            let reply: Result<proto::Empty, _> = pass.call(proto::STATUS_CALL, proto::Empty {}, READ_DEADLINE).await;
            (!matches!(reply, Err(CallError::Unknown(_)))).then_some(pass)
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

    /// A pass with a fresh token. Needs quorum, and leaves an entry in the raft log.
    pub async fn log_in(&self, member: &Pass) -> Result<Pass, CallError> {
        let ask = async |issuer: Pass| request_token(&issuer, ROOT_USER, self.secret.expose_secret()).await;
        let token = match ask(member.clone()).await {
            Err(error) if error.is_authentication_off() => return Ok(member.clone()),
            Err(refusal @ CallError::Refused(_)) if !refusal.is_wrong_password() => {
                let issuers = self.issuers.lock().unwrap_or_else(PoisonError::into_inner).clone();
                if issuers.is_empty() {
                    return Err(refusal);
                }
                let asking = issuers.into_values().map(|route| Box::pin(ask(Pass::new(route))));
                select_ok(asking)
                    .await
                    .map_err(|error| CallError::Unknown(format!("no member gives a token: {error}")))?
                    .0
            }
            answer => answer?,
        };
        member.with_token(&token)
    }
}

pub async fn request_token(issuer: &Pass, user: &str, password: &str) -> Result<String, CallError> {
    let request = proto::AuthenticateRequest { name: user.to_owned(), password: password.to_owned() };
    issuer.call(LOG_IN, request, CHANGE_DEADLINE).await.map(|reply: proto::AuthenticateResponse| reply.token)
}
