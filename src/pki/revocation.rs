//! Certificate revocation lists.

use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Version};

pub fn is_version_2_list(der: &[u8]) -> bool {
    CertificateRevocationList::from_der(der).is_ok_and(|(_, list)| list.version() == Some(X509Version::V2))
}
