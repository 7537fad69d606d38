//! One gRPC call to one member. Each has a deadline, since membership calls can hang for ever.

use std::time::{Duration, Instant};

use prost::Message;
use tokio::time::timeout;
use tracing::debug;

use super::network::{Call, Grpc, Replies};
use crate::etcd::{Route, Url};
use crate::problem::{Problem, Result};
use futures::TryStreamExt;
use hyper::body::Bytes;
use secrecy::{ExposeSecret, SecretString};
use std::rc::Rc;

pub const READ_DEADLINE: Duration = Duration::from_secs(6);
/// Longer than the server's own timeout of 7 s.
pub const CHANGE_DEADLINE: Duration = Duration::from_secs(10);
const TIMED_OUT: &str = "etcd did not answer in time";

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// etcd refused the call, so nothing changed.
    #[error("{0}")]
    Refused(String),
    /// The call may or may not have taken effect.
    #[error("{0}")]
    Unknown(String),
}

impl CallError {
    /// Puts the host's name in front of the message, for a call that went to several members.
    pub fn on(self, host: &str) -> Self {
        match self {
            Self::Refused(text) => Self::Refused(format!("{host}: {text}")),
            Self::Unknown(text) => Self::Unknown(format!("{host}: {text}")),
        }
    }

    /// Whether the error may be transient. This matches on the text, because the codes vary between versions.
    pub fn is_passing(&self) -> bool {
        let passing = [
            "unhealthy cluster",
            "in sync with leader",
            "no leader",
            "not leader",
            "member not found",
            "already exist",
            "proposal dropped",
            "not capable",
        ];
        match self {
            Self::Refused(text) => passing.iter().any(|phrase| text.contains(phrase)),
            Self::Unknown(_) => true,
        }
    }

    /// Whether etcd's own authentication denied the call.
    pub fn is_denial(&self) -> bool {
        self.is_stale_token()
            || self.says(&["user name is empty", "permission denied", "user name not found", "user not found"])
    }

    pub fn is_future_revision(&self) -> bool {
        self.says(&["future revision"])
    }

    pub fn is_compacted(&self) -> bool {
        self.says(&["has been compacted"])
    }

    fn is_stale_token(&self) -> bool {
        self.says(&["invalid auth token", "revision of auth store is old", "revision in header is old"])
    }

    pub fn is_wrong_password(&self) -> bool {
        self.says(&["authentication failed"])
    }

    pub fn is_authentication_off(&self) -> bool {
        self.says(&["authentication is not enabled"])
    }

    /// Whether the outcome is unknown for a reason other than scaleup's own deadline, such as a lost connection.
    pub fn is_hang_up(&self) -> bool {
        matches!(self, Self::Unknown(text) if text != TIMED_OUT)
    }

    pub fn says(&self, phrases: &[&str]) -> bool {
        matches!(self, Self::Refused(text) if phrases.iter().any(|phrase| text.contains(phrase)))
    }

    pub fn timed_out() -> Self {
        Self::Unknown(TIMED_OUT.into())
    }
}

impl From<tonic::Status> for CallError {
    fn from(status: tonic::Status) -> Self {
        match std::error::Error::source(&status) {
            Some(source) => Self::Unknown(Problem::root_cause(source).cause),
            // etcd can return these errors after it has proposed the change, so the outcome is unknown.
            None if ["timed out", "server stopped", "leader changed"]
                .iter()
                .any(|phrase| status.message().contains(phrase))
                || !["etcdserver:", "auth:"].iter().any(|speaker| status.message().starts_with(speaker)) =>
            {
                Self::Unknown(status.message().to_owned())
            }
            None => Self::Refused(status.message().to_owned()),
        }
    }
}

pub fn no_way_in() -> Problem {
    Problem::new("etcd's own authentication is on, and scaleup has no credentials that etcd accepts for the root role")
        .remedy(
            "Set etcd_root_password. If client-cert-auth is on, you can instead set etcd_ca_key_file, or \
             etcd_root_cert_file with etcd_root_key_file. On etcd 3.2, only those certificate settings work.",
        )
}

impl From<CallError> for Problem {
    fn from(error: CallError) -> Self {
        if error.is_wrong_password() {
            Self::new("etcd's own authentication is on, and etcd_root_password is not root's password")
                .remedy("Correct etcd_root_password, or unset it to authenticate with a certificate.")
        } else if error.is_stale_token() {
            Self::new("etcd's own authentication is on, and a member rejects a token that was just issued").remedy(
                "Restart a member that has run ever since it joined. With JWT, compare the members' keys and clocks.",
            )
        } else if error.is_denial() {
            no_way_in()
        } else {
            Self::new(error)
        }
    }
}

/// A gRPC connection, with the certificate and any token that its calls are made with.
#[derive(Clone)]
pub struct AuthedChannel {
    grpc: Rc<dyn Grpc>,
    /// The member's URL, used only in the debug log.
    url: Url,
    token: Option<SecretString>,
}

impl AuthedChannel {
    pub fn new(route: Route) -> Self {
        Self { url: route.url.clone(), grpc: route.from.clone().grpc(route), token: None }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    async fn start(&self, path: &'static str, request: Vec<u8>) -> Result<Replies, CallError> {
        self.grpc.call(Call { path, token: self.token.as_ref().map(ExposeSecret::expose_secret), request }).await
    }

    pub async fn call<Q, R>(&self, path: &'static str, message: Q, deadline: Duration) -> Result<R, CallError>
    where
        Q: Message,
        R: Message + Default,
    {
        decode(self.call_encoded(path, message.encode_to_vec(), deadline).await?)
    }

    async fn call_encoded(&self, path: &'static str, request: Vec<u8>, deadline: Duration) -> Result<Bytes, CallError> {
        let calling = async {
            let mut replies = self.start(path, request).await?;
            let reply = replies.try_next().await?.ok_or_else(|| CallError::Unknown("etcd sent no reply".into()))?;
            // The call's status comes after the reply.
            replies.try_next().await.map(|_| reply)
        };
        let started = Instant::now();
        let result = timeout(deadline, calling).await.unwrap_or_else(|_| Err(CallError::timed_out()));
        let error = result.as_ref().err().map(ToString::to_string);
        debug!(url = %self.url, call = %path, took = ?started.elapsed(), error, "etcd call");
        result
    }

    /// Makes a call that has many replies.
    pub async fn open_stream(&self, path: &'static str, request: Vec<u8>) -> Result<Replies, CallError> {
        debug!(url = %self.url, call = %path, "etcd stream");
        timeout(READ_DEADLINE, self.start(path, request)).await.map_err(|_| CallError::timed_out())?
    }
}

pub fn decode<R: Message + Default>(reply: Bytes) -> Result<R, CallError> {
    R::decode(reply).map_err(|error| CallError::Unknown(format!("etcd's reply is unreadable: {error}")))
}
