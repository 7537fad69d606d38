//! Reads, validates and issues certificates and keys, and makes TLS settings. This module does no I/O.

mod ca;
mod certificate;
mod key;
pub mod revocation;
pub mod tls;
mod validate;

pub use self::ca::{Authority, BACKDATE, Request};
pub use self::certificate::{Certificate, to_pem};
pub use self::key::{Identity, PrivateKey};
pub use self::validate::{Allowed, CertificateError, Requirement, Usage};
use crate::problem::{Problem, Result};

/// Returns random bytes in hex, for names that must not collide.
pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut random).map_err(|_| Problem::new("this machine's random number generator failed"))?;
    Ok(data_encoding::HEXLOWER.encode(&random))
}

pub fn now() -> i64 {
    time::OffsetDateTime::now_utc().unix_timestamp()
}
