//! A `Route` to an etcd port from one host, and the questions that are asked there by HTTP.

use std::sync::Arc;

use hyper::body::Bytes;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use super::network::Network;
use crate::address::Address;
use crate::etcd::{Credentials, Metrics, Url, Version};
use crate::pki::tls::client_config;
use crate::pki::{Certificate, Identity, Requirement, Usage};
use crate::problem::Problem;
use crate::ssh::DialError;

/// Two readings are equal only if etcd has neither restarted nor seen a new leader between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeadershipEpoch {
    leader_changes: String,
    started: String,
}

impl LeadershipEpoch {
    pub fn is_of_same_process(&self, other: &Self) -> bool {
        self.started == other.started
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{0}")]
    Conversation(String),
}

impl ConnectError {
    pub fn from_root(error: impl std::error::Error + 'static) -> Self {
        Self::Conversation(Problem::root_cause(&error).cause.replace("unexpected error: ", ""))
    }

    pub fn silent() -> Self {
        Self::Conversation("the port is open, but nothing answers there".into())
    }
}

/// A URL as seen from one host.
#[derive(Clone)]
pub struct Route {
    pub from: Arc<dyn Network>,
    pub url: Url,
    pub tls: ClientConfig,
    /// Set for a client port, in case etcd's own authentication is on.
    pub credentials: Option<Arc<Credentials>>,
}

impl Route {
    /// Returns the route that a member with these trusted CAs and this peer certificate takes to another's peer port.
    pub fn as_peer(
        from: &Arc<dyn Network>,
        url: &Url,
        trust: &[Certificate],
        own: Option<&Identity>,
    ) -> Result<Self, Problem> {
        let requirement = Requirement {
            trust: trust.to_vec(),
            names: vec![url.address.clone()],
            usages: vec![Usage::Server],
            ..Requirement::default()
        };
        let tls = client_config(requirement, None, own)?;
        Ok(Self { from: from.clone(), url: url.clone(), tls, credentials: None })
    }

    /// Returns the name that a TLS handshake asks for.
    pub fn server_name(&self) -> Result<ServerName<'static>, ConnectError> {
        match &self.url.address {
            Address::Ip(ip) => Ok(ServerName::from(*ip)),
            Address::Name(name) => ServerName::try_from(name.clone()).map_err(ConnectError::from_root),
        }
    }

    /// Asks a peer port for its version. It answers even without quorum.
    pub async fn version(&self) -> Result<Version, ConnectError> {
        self.version_of("etcdserver").await
    }

    /// Returns the minor version that the members have agreed on. It rises once all of them run a later one.
    pub async fn cluster_version(&self) -> Option<Version> {
        self.version_of("etcdcluster").await.ok()
    }

    pub async fn metrics(&self) -> Option<Metrics> {
        Some(Metrics::parse(&String::from_utf8_lossy(&self.get("/metrics").await.ok()?)))
    }

    /// Whether the JSON gateway puts an error's text in `message` and not in `error`. A read with no key provokes an
    /// error to look at.
    pub async fn gives_errors_as_messages(&self) -> bool {
        let answer = self.send(http::Request::post("/v3/kv/range"), b"{}".to_vec()).await.ok();
        let json = answer.and_then(|(_, body)| serde_json::from_slice::<serde_json::Value>(&body).ok());
        json.is_some_and(|json| json.get("message").is_some() && json.get("error").is_none())
    }

    async fn version_of(&self, field: &str) -> Result<Version, ConnectError> {
        let json = serde_json::from_slice::<serde_json::Value>(&self.get("/version").await?).ok();
        json.and_then(|json| json.get(field)?.as_str()?.parse().ok())
            .ok_or_else(|| ConnectError::Conversation("the service on that port is not etcd".into()))
    }

    /// Reads the epoch from a client port's metrics, which etcd serves even without quorum.
    pub async fn leadership_epoch(&self) -> Option<LeadershipEpoch> {
        let metrics = self.get("/metrics").await.ok()?;
        let text = String::from_utf8_lossy(&metrics);
        let value = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value("etcd_server_leader_changes_seen_total").zip(value("process_start_time_seconds")).map(
            |(leader_changes, started)| LeadershipEpoch {
                leader_changes: leader_changes.into(),
                started: started.into(),
            },
        )
    }

    async fn get(&self, path: &str) -> Result<Bytes, ConnectError> {
        Ok(self.send(http::Request::get(path), Vec::new()).await?.1)
    }

    /// Sends an HTTP request, and returns the response's status and body.
    pub async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Result<(u16, Bytes), ConnectError> {
        let (path, started) = (request.uri_ref().map(|uri| uri.path().to_owned()), std::time::Instant::now());
        let request = request.header("host", self.url.address.with_port(self.url.port));
        let answer = self.from.http(self, request.body(Bytes::from(body)).map_err(ConnectError::from_root)?).await;
        let status = answer.as_ref().ok().map(|(status, _)| *status);
        tracing::debug!(url = %self.url, path, status, took = ?started.elapsed(), "HTTP request");
        answer
    }
}
