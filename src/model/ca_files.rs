//! Where a host keeps the certificates and keys of CAs.

use serde::{Deserialize, Serialize};

use crate::pki::Certificate;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaKeyFile {
    pub authority: Certificate,
    pub path: String,
    /// scaleup put it there. Any other is an installer's or the operator's.
    pub is_scaleups: bool,
}

/// In the folder of a member's certificates: the CA and its key.
pub const KEPT_CA: &str = "ca/ca";
/// The same on a host where another etcd may need the CA that is in the usual place.
pub const OWN_CA: &str = "ca/own";
/// A new CA and its key, until the old one is dropped.
pub const NEXT_CA: &str = "ca/next";
/// The same for peers that have a CA of their own, and where that one is kept afterwards.
pub const NEXT_PEER_CA: &str = "ca/next-peer";
pub const PEER_CA: &str = "ca/peer-ca";

/// The file that a CA's certificate usually has, beside its key.
pub fn certificate_beside(key_file: &str) -> Option<String> {
    let with = |ending: &str, other: &str| Some(format!("{}{other}", key_file.strip_suffix(ending)?));
    with(".key", ".crt").or_else(|| with("-key.pem", ".pem"))
}
