//! Certificates and keys: reading, judging, issuing, and TLS settings. Does no I/O.

mod authority;
mod certificate;
mod fitness;
mod key;
pub mod tls;

pub use authority::{Authority, Request};
pub use certificate::{Certificate, to_pem};
pub use fitness::{Allowed, Flaw, Requirement, Usage};
pub use key::{Identity, PrivateKey};

pub fn now() -> i64 {
    time::OffsetDateTime::now_utc().unix_timestamp()
}
