//! Relays a TCP connection through a program on the host, for hosts whose sshd forbids forwarding.

use std::time::Duration;

use tokio::time::timeout;

use super::exec::{ExecError, last_lines};
use super::pool::Pool;
use super::quote;
use super::quote::MARKER;
use super::tunnel::{DialError, Tunnel};
use crate::address::Address;

const RELAY: &str = include_str!("relay.sh");
const START_DEADLINE: Duration = Duration::from_secs(30);

/// Starts a relay to the address. It runs as the SSH user, since it needs no privilege.
pub async fn dial(pool: &Pool, address: &Address, port: u16, deadline: Duration) -> Result<Tunnel, DialError> {
    let failed = |error| match error {
        ExecError::Other(problem) => DialError::Forbidden(problem.cause),
        _ => DialError::Disconnected,
    };
    let place = [address.to_string(), port.to_string(), address.with_port(port)];
    let command = quote::plain(&quote::script(RELAY, &place.each_ref().map(String::as_str)));
    let command = command.map_err(|problem| failed(problem.into()))?;
    let mut relay = pool
        .exec(&command)
        .await
        .map_err(|problem| if pool.is_open() { failed(problem.into()) } else { DialError::Disconnected })?;

    let started = timeout(START_DEADLINE, relay.read_until(MARKER)).await;
    if started.map_err(|_| DialError::Forbidden("no shell started within 30 s".into()))?.map_err(failed)?.is_none() {
        let reason = last_lines(relay.errors()).pop();
        return Err(DialError::Forbidden(
            reason.unwrap_or_else(|| "the account is not allowed to run commands".into()),
        ));
    }
    match timeout(deadline, relay.read_until(b"\n")).await.map_err(|_| DialError::Dropped)?.map_err(failed)? {
        Some(_) => Ok(relay.into_tunnel()),
        None => Err(DialError::from_message(&String::from_utf8_lossy(relay.errors()))),
    }
}
