//! Carries HTTP and gRPC, with or without TLS, through a host's SSH connection.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{StreamExt, TryStreamExt};
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use prost::bytes::{Buf, BufMut};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

use super::channel::CallError;
use super::network::{Call, Grpc, HttpResponse, Network, Replies};
use super::transport::{ConnectError, Route};
use crate::address::Address;
use crate::etcd::rpc::network::Dialling;
use crate::problem::Problem;
use crate::ssh::{Connection, Tunnel};

/// etcd binds its ports before it serves them, so a handshake can hang.
const ANSWER_DEADLINE: Duration = Duration::from_secs(10);
/// Metrics run to a few hundred kilobytes.
const MAX_BODY_BYTES: usize = 8 << 20;
/// A reply may hold many values. etcd advises against raising the limit on one value above 10 MiB.
const MAX_REPLY_BYTES: usize = 256 << 20;

impl Network for Connection {
    fn dial_within<'a>(&'a self, address: &'a Address, port: u16, deadline: Duration) -> Dialling<'a> {
        Connection::dial_within(self, address, port, deadline)
    }

    fn http<'a>(&'a self, route: &'a Route, request: http::Request<Bytes>) -> HttpResponse<'a> {
        Box::pin(async move {
            let stream = connect(route, None).await?;
            timeout(ANSWER_DEADLINE, exchange(stream, request)).await.map_err(|_| ConnectError::silent())?
        })
    }

    fn grpc(&self, route: Route) -> Rc<dyn Grpc> {
        let connector = tower::service_fn(move |_: http::Uri| {
            let route = route.clone();
            async move { connect(&route, Some(b"h2")).await.map(TokioIo::new) }
        });
        // The connector does the dialling and the TLS, so this name is never looked up.
        Rc::new(Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector))
    }
}

async fn connect(route: &Route, protocol: Option<&[u8]>) -> Result<Tunnel, ConnectError> {
    let tunnel = route.from.dial(&route.url.address, route.url.port).await?;
    if !route.url.tls {
        return Ok(tunnel);
    }
    let mut config = route.tls.clone();
    config.alpn_protocols = protocol.into_iter().map(<[u8]>::to_vec).collect();
    let handshake =
        timeout(ANSWER_DEADLINE, TlsConnector::from(Arc::new(config)).connect(route.server_name()?, tunnel));
    Ok(Box::new(handshake.await.map_err(|_| ConnectError::silent())?.map_err(ConnectError::from_root)?))
}

async fn exchange(stream: Tunnel, request: http::Request<Bytes>) -> Result<(u16, Bytes), ConnectError> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(ConnectError::from_root)?;
    tokio::spawn(connection);
    let response = sender.send_request(request.map(Full::new)).await.map_err(ConnectError::from_root)?;
    let status = response.status().as_u16();
    let body = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await;
    Ok((status, body.map_err(|error| ConnectError::Conversation(error.to_string()))?.to_bytes()))
}

impl Grpc for Channel {
    fn call<'a>(&'a self, call: Call<'a>) -> LocalBoxFuture<'a, Result<Replies, CallError>> {
        Box::pin(async move {
            let mut request = tonic::Request::new(call.request);
            if let Some(token) = call.token {
                let mut token: AsciiMetadataValue =
                    token.parse().map_err(|_| CallError::Refused("etcd gave an unreadable token".into()))?;
                token.set_sensitive(true);
                request.metadata_mut().insert("token", token);
            }
            let mut grpc = tonic::client::Grpc::new(self.clone()).max_decoding_message_size(MAX_REPLY_BYTES);
            grpc.ready().await.map_err(|error| CallError::Unknown(Problem::root_cause(&error).cause))?;
            let response = grpc.server_streaming(request, PathAndQuery::from_static(call.path), AsBytes).await?;
            Ok(response.into_inner().map_err(CallError::from).boxed_local())
        })
    }
}

/// The codec for messages that the caller encodes and decodes.
struct AsBytes;

impl Codec for AsBytes {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for AsBytes {
    type Item = Vec<u8>;
    type Error = tonic::Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), tonic::Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for AsBytes {
    type Item = Bytes;
    type Error = tonic::Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, tonic::Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
