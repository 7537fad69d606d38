//! The reasons for refusing a plan because of its certificates, with their messages.

use crate::etcd::Role;
use crate::pki::CertificateError;
use crate::plan::blocker::{anywhere, on};
use crate::problem::Problem;
use crate::wording::joined;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum TlsBlocker {
    TlsDiffers { host: String, role: Role, has_tls: bool },
    WouldExposeWithoutTls { host: String },
    UnreadableCertificates { host: String, role: Role },
    MissingCaKey { subjects: Vec<String> },
    NewCaUnfinished,
    KeyInTheWay { host: String, path: String },
    CaNotTrusted,
    UnfitCa { host: String, subject: String, defect: CertificateError },
    CertificateNotSupplied { host: String, file: String },
    UnfitCertificate { host: String, file: String, defects: Vec<CertificateError> },
}

impl TlsBlocker {
    pub fn message(&self) -> Problem {
        match self {
            Self::TlsDiffers { host, role, has_tls } => on(
                host,
                format!(
                    "etcd_tls is {}, but the cluster's {} port {} TLS",
                    !has_tls,
                    role.port_name(),
                    if *has_tls { "uses" } else { "has no" }
                ),
                "Leave etcd_tls unset. New members follow the existing ones, and scaleup never changes a cluster from \
                 TLS to plain text.",
            ),
            Self::WouldExposeWithoutTls { host } => on(
                host,
                "this member listens only on loopback and requires no certificate, so adding members would open the \
                 data to the network"
                    .into(),
                "Set etcd_tls=false to accept that. Or, if this is the only member, set etcd_tls=true to require a \
                 certificate from every TLS client.",
            ),
            Self::UnreadableCertificates { host, role } => on(
                host,
                format!("its {} port uses TLS, but its certificate or CA file can't be read", role.port_name()),
                "Give this member certificate and trusted CA files; auto-tls is not supported.",
            ),
            Self::MissingCaKey { subjects } => anywhere(
                format!(
                    "no listed host has the key of the cluster's CA ({})",
                    if subjects.is_empty() { "whose certificate is missing too".into() } else { subjects.join("; ") }
                ),
                "Supply the key with etcd_ca_key_file, or ready-made certificates with etcd_certs_dir. If the key is \
                 lost, add --new-ca to make the members trust a second CA, which restarts each member once.",
            ),
            Self::NewCaUnfinished => anywhere(
                "a new CA was being rolled out, and not every member trusts it yet".into(),
                "Add --new-ca to finish the rollout.",
            ),
            Self::KeyInTheWay { host, path } => on(
                host,
                format!("the new CA's key belongs in {path}, which holds another CA's key"),
                "Move the existing key next to its trusted CA file, with the same name and the extension .key.",
            ),
            Self::CaNotTrusted => anywhere(
                "the CA in etcd_ca_cert_file or etcd_ca_key_file is not one that the members trust".into(),
                "Supply the cluster's own CA, or unset both variables. For a member without TLS, set both.",
            ),
            Self::UnfitCa { host, subject, defect } => on(
                host,
                format!("the CA {subject} {defect}"),
                "Correct the host's clock, or replace the CA with `scaleup rotate-certs --ca`.",
            ),
            Self::CertificateNotSupplied { host, file } => on(
                host,
                format!("{file} is missing"),
                "etcd_certs_dir needs HOST/server.crt, server.key, peer.crt and peer.key.",
            ),
            Self::UnfitCertificate { host, file, defects } => on(
                host,
                format!("{file} {}", joined(defects, ", and ")),
                "Reissue the certificate, or unset etcd_certs_dir to have scaleup issue certificates.",
            ),
        }
    }
}
