//! Checks whether a certificate is valid for a purpose, and says why if it is not.

use std::time::Duration;

use tokio_rustls::rustls::pki_types::UnixTime;
use webpki::{EndEntityCert, KeyUsage};

use super::{Certificate, Request};
use crate::address::Address;
use crate::wording::{date, joined};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CertificateError {
    #[error("does not name {0}")]
    MissingName(Address),
    #[error("lacks the {} usage", if *.0 == Usage::Server { "serverAuth" } else { "clientAuth" })]
    MissingUsage(Usage),
    #[error("is not valid until {}, and the host's clock says {}", date(*from), date(*now))]
    NotYetValid { from: i64, now: i64 },
    #[error("expired on {}, and the host's clock says {}", date(*at), date(*now))]
    Expired { at: i64, now: i64 },
    #[error("lacks the common name {}, which the members require", joined(.0, " or "))]
    WrongCommonName(Vec<String>),
    #[error("does not name {}, which the members require", joined(.0, " or "))]
    NoAllowedName(Vec<Address>),
    #[error("was not issued by a CA that the members trust ({0})")]
    Untrusted(String),
}

#[derive(Clone, Debug, Default)]
pub struct Requirement {
    pub trust: Vec<Certificate>,
    pub names: Vec<Address>,
    pub usages: Vec<Usage>,
    pub allowed: Allowed,
}

/// The names that etcd's `allowed-cn` and `allowed-hostname` settings accept. One match in a list is enough, and an
/// empty list accepts all.
#[derive(Clone, Debug, Default)]
pub struct Allowed {
    pub common_names: Vec<String>,
    pub names: Vec<Address>,
}

impl Allowed {
    pub fn defects(&self, leaf: &Certificate) -> Vec<CertificateError> {
        let has_common_name = self.common_names.iter().any(|name| leaf.common_name.as_ref() == Some(name));
        let has_name = self.names.iter().any(|name| leaf.covers(name));
        let defects = [
            (!self.common_names.is_empty() && !has_common_name)
                .then(|| CertificateError::WrongCommonName(self.common_names.clone())),
            (!self.names.is_empty() && !has_name).then(|| CertificateError::NoAllowedName(self.names.clone())),
        ];
        defects.into_iter().flatten().collect()
    }

    /// Adjusts a request so that its certificate will be accepted. Names that are already allowed are left as they are.
    pub fn fit(&self, mut request: Request) -> Request {
        if let Some(first) = self.common_names.first().filter(|_| !self.common_names.contains(&request.common_name)) {
            request.common_name.clone_from(first);
        }
        if !self.names.iter().any(|name| request.names.contains(name)) {
            request.names.extend(self.names.first().cloned());
        }
        request
    }
}

impl Certificate {
    pub fn date_defect(&self, now: i64) -> Option<CertificateError> {
        if now < self.not_before {
            return Some(CertificateError::NotYetValid { from: self.not_before, now });
        }
        (now > self.not_after).then_some(CertificateError::Expired { at: self.not_after, now })
    }

    pub fn allows(&self, usage: Usage) -> bool {
        if usage == Usage::Server { self.for_servers } else { self.for_clients }
    }
}

impl Requirement {
    pub fn defects(&self, chain: &[Certificate], now: i64) -> Vec<CertificateError> {
        let Some(leaf) = chain.first() else { return vec![CertificateError::Untrusted("it is empty".into())] };
        let mut defects: Vec<CertificateError> =
            chain.iter().filter_map(|certificate| certificate.date_defect(now)).collect();
        defects.extend(
            self.usages.iter().filter(|usage| !leaf.allows(**usage)).copied().map(CertificateError::MissingUsage),
        );
        // Path building would only report the same faults again, less clearly.
        if defects.is_empty() {
            defects.extend(
                self.build_path(leaf, &chain[1..], now)
                    .err()
                    .map(|error| CertificateError::Untrusted(error.to_string())),
            );
        }
        defects.extend(self.names.iter().filter(|name| !leaf.covers(name)).cloned().map(CertificateError::MissingName));
        defects.extend(self.allowed.defects(leaf));
        defects
    }

    fn build_path(&self, leaf: &Certificate, intermediates: &[Certificate], now: i64) -> Result<(), webpki::Error> {
        let anchors: Vec<_> =
            self.trust.iter().filter_map(|ca| webpki::anchor_from_trusted_cert(&ca.der).ok()).collect();
        let intermediates: Vec<_> = intermediates.iter().map(|certificate| certificate.der.clone()).collect();
        let time = UnixTime::since_unix_epoch(Duration::from_secs(now.try_into().unwrap_or(0)));
        let usage =
            if self.usages.contains(&Usage::Server) { KeyUsage::server_auth() } else { KeyUsage::client_auth() };
        let leaf = EndEntityCert::try_from(&leaf.der)?;
        leaf.verify_for_usage(webpki::ALL_VERIFICATION_ALGS, &anchors, &intermediates, time, usage, None, None)
            .map(drop)
    }
}
