//! Where a host keeps the certificates and keys of CAs.

use crate::pki::Certificate;

#[derive(Clone, Debug)]
pub struct CaKeyFile {
    pub authority: Certificate,
    pub path: String,
    /// True if scaleup put the file there. Any other file belongs to an installer or the operator.
    pub is_scaleups: bool,
}

/// Where the CA and its key are kept. Like the paths below, it is relative to the folder of a member's certificates,
/// and has no extension.
pub const KEPT_CA: &str = "ca/ca";
/// Replaces `KEPT_CA` on a host where another etcd may need the CA that is already there.
pub const OWN_CA: &str = "ca/own";
/// Where a new CA and its key are kept until the old CA is dropped.
pub const NEXT_CA: &str = "ca/next";
/// Like `NEXT_CA`, for peers that have a CA of their own. Afterwards that CA is kept at `PEER_CA`.
pub const NEXT_PEER_CA: &str = "ca/next-peer";
pub const PEER_CA: &str = "ca/peer-ca";

/// The usual path of a CA's certificate, given the path of its key.
pub fn certificate_beside(key_file: &str) -> Option<String> {
    let with = |ending: &str, other: &str| Some(format!("{}{other}", key_file.strip_suffix(ending)?));
    with(".key", ".crt").or_else(|| with("-key.pem", ".pem"))
}
