//! Certificates and keys: reading, judging, issuing, and TLS settings. Does no I/O.

mod authority;
mod certificate;
mod fitness;
mod key;
pub mod revocation;
pub mod tls;

pub use authority::{Authority, Request};
pub use certificate::{Certificate, to_pem};
pub use fitness::{Allowed, Flaw, Requirement, Usage};
pub use key::{Identity, PrivateKey};

use crate::problem::{Problem, Result};

/// For names that must not collide.
pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut random).map_err(|_| Problem::new("this machine gives no random numbers"))?;
    Ok(data_encoding::HEXLOWER.encode(&random))
}

pub fn now() -> i64 {
    time::OffsetDateTime::now_utc().unix_timestamp()
}
