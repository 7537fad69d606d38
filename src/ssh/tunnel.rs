//! A TCP connection that starts at a host, however it is carried.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

/// Allows for two lost SYNs.
pub const DIAL_DEADLINE: Duration = Duration::from_secs(5);
/// The buffer size of `with_slack`, which is more than SSH's windows let pile up. It is allocated only as it fills.
const SLACK_BYTES: usize = 64 << 20;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub type Tunnel = Box<dyn Stream>;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("the connection was refused")]
    Refused,
    #[error("there was no answer: packets are being dropped")]
    Dropped,
    /// There is no route, or the host gave some other reason.
    #[error("{0}")]
    Unreachable(String),
    #[error("sshd forbids TCP forwarding (AllowTcpForwarding), and no relay can run in its place: {0}")]
    Forbidden(String),
    #[error("the SSH connection was lost")]
    Disconnected,
}

impl DialError {
    /// Classifies the C library's message for a failed `connect`.
    pub(super) fn from_message(message: &str) -> Self {
        let lower = message.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        if says(&["refused"]) {
            Self::Refused
        } else if says(&["timed out", "timeout"]) {
            Self::Dropped
        } else if says(&["no route", "unreachable"]) {
            Self::Unreachable("there is no route, or a firewall rejects the connection".into())
        } else {
            Self::Unreachable(message.lines().last().unwrap_or("the connection failed").to_owned())
        }
    }
}

/// Adds a large buffer to a stream that carries a whole SSH connection. The stream is then always read,
/// so one busy host can't stall the others on the same bastion, and a keepalive can always be written.
/// `owner` is dropped when the stream ends.
pub(super) fn with_slack(stream: impl Stream + 'static, owner: impl Send + 'static) -> Tunnel {
    let (near, far) = tokio::io::duplex(SLACK_BYTES);
    tokio::spawn(async move {
        let ((mut incoming, mut onward), (mut outgoing, mut back)) = (tokio::io::split(stream), tokio::io::split(far));
        tokio::select! {
            _ = tokio::io::copy(&mut incoming, &mut back) => {}
            _ = tokio::io::copy(&mut outgoing, &mut onward) => {}
        }
        drop(owner);
    });
    Box::new(near)
}
