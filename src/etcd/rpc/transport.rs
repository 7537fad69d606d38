//! Connects to an etcd port through a host's SSH connection.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::address::Address;
use crate::etcd::{Credentials, Metrics, Url, Version};
use crate::problem::Problem;
use crate::ssh::{Connection, DialError, Tunnel};

/// etcd binds its ports before it serves them, so a handshake can hang.
const ANSWER_DEADLINE: Duration = Duration::from_secs(10);
/// Metrics run to a few hundred kilobytes.
const MAX_BODY_BYTES: usize = 8 << 20;

/// Two readings are equal only if etcd has neither restarted nor seen a new leader between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeadershipEpoch {
    leader_changes: String,
    started: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{0}")]
    Conversation(String),
}

impl ConnectError {
    fn from_root(error: impl std::error::Error + 'static) -> Self {
        Self::Conversation(Problem::root_cause(&error).cause.replace("unexpected error: ", ""))
    }

    fn silent() -> Self {
        Self::Conversation("the port is open, but nothing answers there".into())
    }
}

/// A URL as seen from one host.
#[derive(Clone)]
pub struct Route {
    pub from: Arc<Connection>,
    pub url: Url,
    pub tls: ClientConfig,
    /// Set for a client port, in case etcd's own authentication is on.
    pub credentials: Option<Arc<Credentials>>,
}

impl Route {
    pub async fn connect(&self, protocol: Option<&[u8]>) -> Result<Tunnel, ConnectError> {
        let tunnel: Tunnel = self.from.dial(&self.url.address, self.url.port).await?;
        if !self.url.tls {
            return Ok(tunnel);
        }
        let mut config = self.tls.clone();
        config.alpn_protocols = protocol.into_iter().map(<[u8]>::to_vec).collect();
        let name = match &self.url.address {
            Address::Ip(ip) => ServerName::from(*ip),
            Address::Name(name) => ServerName::try_from(name.clone()).map_err(ConnectError::from_root)?,
        };
        let handshake =
            tokio::time::timeout(ANSWER_DEADLINE, TlsConnector::from(Arc::new(config)).connect(name, tunnel));
        Ok(Box::new(handshake.await.map_err(|_| ConnectError::silent())?.map_err(ConnectError::from_root)?))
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
            .ok_or_else(|| ConnectError::Conversation("what answers there is not etcd".into()))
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
        let answer = self.exchange(request, body).await;
        let status = answer.as_ref().ok().map(|(status, _)| *status);
        tracing::debug!(url = %self.url, path, status, took = ?started.elapsed(), "HTTP request");
        answer
    }

    async fn exchange(&self, request: http::request::Builder, body: Vec<u8>) -> Result<(u16, Bytes), ConnectError> {
        let stream = self.connect(None).await?;
        let asking = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(ConnectError::from_root)?;
            tokio::spawn(connection);
            let request = request.header("host", self.url.address.with_port(self.url.port));
            let request = request.body(Full::new(Bytes::from(body))).map_err(ConnectError::from_root)?;
            let response = sender.send_request(request).await.map_err(ConnectError::from_root)?;
            let status = response.status().as_u16();
            let body = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await;
            Ok((status, body.map_err(|error| ConnectError::Conversation(error.to_string()))?.to_bytes()))
        };
        tokio::time::timeout(ANSWER_DEADLINE, asking).await.map_err(|_| ConnectError::silent())?
    }
}
