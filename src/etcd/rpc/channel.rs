//! One gRPC call to one member. Each has a deadline, since membership calls can hang for ever.

use std::time::{Duration, Instant};

use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::time::timeout;
use tonic::Streaming;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;
use tracing::debug;

use super::proto;
use crate::etcd::{Route, Url};
use crate::problem::{Problem, Result};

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
    Problem::new("etcd's own authentication is on, and scaleup has nothing that it takes for the root role").remedy(
        "Set etcd_root_password. Where client-cert-auth is on, etcd_ca_key_file or etcd_root_cert_file with \
         etcd_root_key_file will do too, and on etcd 3.2 only they will.",
    )
}

impl From<CallError> for Problem {
    fn from(error: CallError) -> Self {
        if error.is_wrong_password() {
            Self::new("etcd's own authentication is on, and etcd_root_password is not root's password")
                .remedy("Correct it, or unset it to get in by a certificate.")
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

/// A gRPC connection, with the certificate and any token that its calls are made with. It connects on first use, and
/// again after a failure.
#[derive(Clone)]
pub struct Pass {
    channel: Channel,
    /// The member's URL, used only in the debug log.
    url: Url,
    token: Option<AsciiMetadataValue>,
}

impl Pass {
    pub fn new(route: Route) -> Self {
        let url = route.url.clone();
        let connector = tower::service_fn(move |_: http::Uri| {
            let route = route.clone();
            async move { route.connect(Some(b"h2")).await.map(TokioIo::new) }
        });
        // The connector does the dialling and the TLS, so this name is never looked up.
        Self {
            channel: Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector),
            url,
            token: None,
        }
    }

    pub fn with_token(&self, token: &str) -> Result<Self, CallError> {
        let mut token: AsciiMetadataValue =
            token.parse().map_err(|_| CallError::Refused("etcd gave an unreadable token".into()))?;
        token.set_sensitive(true);
        Ok(Self { token: Some(token), ..self.clone() })
    }

    async fn ready(&self) -> Result<Grpc<Channel>, CallError> {
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|error| CallError::Unknown(Problem::root_cause(&error).cause))?;
        Ok(grpc)
    }

    fn request<Q>(&self, message: Q) -> tonic::Request<Q> {
        let mut request = tonic::Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("token", token.clone());
        }
        request
    }

    pub async fn call<Q, R>(&self, path: &'static str, message: Q, deadline: Duration) -> Result<R, CallError>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let calling = async {
            let path = PathAndQuery::from_static(path);
            Ok(self.ready().await?.unary(self.request(message), path, ProstCodec::default()).await?.into_inner())
        };
        let started = Instant::now();
        let result: Result<R, CallError> =
            timeout(deadline, calling).await.unwrap_or_else(|_| Err(CallError::timed_out()));
        let error = result.as_ref().err().map(ToString::to_string);
        debug!(url = %self.url, call = %path, took = ?started.elapsed(), error, "etcd call");
        result
    }

    pub async fn open_snapshot(&self) -> Result<Streaming<proto::SnapshotResponse>, CallError> {
        debug!(url = %self.url, "etcd is asked for a snapshot");
        let opening = async {
            let path = PathAndQuery::from_static("/etcdserverpb.Maintenance/Snapshot");
            let request = self.request(proto::Empty {});
            Ok(self.ready().await?.server_streaming(request, path, ProstCodec::default()).await?.into_inner())
        };
        timeout(READ_DEADLINE, opening).await.map_err(|_| CallError::timed_out())?
    }
}
