//! `--listen`: serves the metrics and a health check. A request only reads what the last looks have found.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::Shared;
use crate::problem::{Problem, Result};
use crate::report::autopilot_metrics;
use crate::wording::enumerated;

const MOST_CONNECTIONS: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A cluster that has not been inspected for this long fails the health check. A repair of a large one takes minutes.
const LONGEST_SILENCE_SECONDS: i64 = 1800;

pub async fn bind(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener =
        TcpListener::bind(address).await.map_err(|error| Problem::new(format!("can't listen at {address}: {error}")));
    listener.map(Some).map_err(|problem| problem.remedy("Give --listen a free port, at an address of this machine."))
}

/// Never returns.
pub async fn serve(listener: Option<TcpListener>, shared: &Shared<'_>) {
    let Some(listener) = &listener else { return std::future::pending().await };
    let handle = async |accepted: std::io::Result<(TcpStream, SocketAddr)>| {
        // Accepting fails while the process is out of file descriptors.
        let Ok((socket, _)) = accepted else { return sleep(REQUEST_TIMEOUT).await };
        let service = service_fn(async |request| Ok::<_, Infallible>(answer(request.uri().path(), shared)));
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        timeout(REQUEST_TIMEOUT, connection).await.ok();
    };
    stream::poll_fn(|context| listener.poll_accept(context).map(Some))
        .for_each_concurrent(MOST_CONNECTIONS, handle)
        .await;
}

fn answer(path: &str, shared: &Shared<'_>) -> Response<String> {
    let (statuses, now) = (shared.statuses.borrow(), crate::pki::now());
    let silent = statuses.iter().filter(|(_, own)| now - own.last_look > LONGEST_SILENCE_SECONDS).map(|(name, _)| name);
    let silent = enumerated(silent);
    let (status, body) = match path {
        "/metrics" => {
            (StatusCode::OK, autopilot_metrics(&statuses.iter().collect::<Vec<_>>(), shared.makes_repairs(), now))
        }
        "/healthz" if silent.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        "/healthz" => (StatusCode::SERVICE_UNAVAILABLE, format!("not inspected lately: {silent}\n")),
        _ => (StatusCode::NOT_FOUND, "There is /metrics, and /healthz.\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
