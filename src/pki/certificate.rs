//! Parses X.509 certificates, and follows their chains of issuers.

use std::net::IpAddr;

use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

use crate::address::Address;
use crate::problem::{Problem, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub(super) der: CertificateDer<'static>,
    pub(super) public_key: Vec<u8>,
    pub subject: String,
    pub common_name: Option<String>,
    pub(super) organization: Option<String>,
    pub names: Vec<Address>,
    pub other_names: Vec<OtherName>,
    pub not_before: i64,
    pub not_after: i64,
    pub is_ca: bool,
    /// Whether it is a CA that may sign another CA.
    pub allows_intermediates: bool,
    pub(super) for_servers: bool,
    pub(super) for_clients: bool,
}

/// A subject alternative name that is not an address. etcd ignores it, but a service mesh or a policy may depend on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OtherName {
    Uri(String),
    Email(String),
}

impl Certificate {
    /// Reads every certificate in a PEM file, of which there must be at least one.
    pub fn parse_all(pem: &[u8]) -> Result<Vec<Self>> {
        let certificates: Vec<Self> = CertificateDer::pem_slice_iter(pem)
            .map(|der| der.map_err(|_| Problem::new("is not valid PEM")).and_then(Self::from_der))
            .collect::<Result<_>>()?;
        if certificates.is_empty() { Err(Problem::new("holds no PEM certificate")) } else { Ok(certificates) }
    }

    pub(super) fn from_der(der: CertificateDer<'static>) -> Result<Self> {
        let (_, parsed) =
            parse_x509_certificate(&der).map_err(|error| Problem::new(format!("is not a certificate: {error}")))?;
        let alternative_names = parsed.subject_alternative_name().ok().flatten();
        let general_names = || alternative_names.iter().flat_map(|names| &names.value.general_names);
        let usage = parsed.extended_key_usage().ok().flatten().map(|extension| extension.value);
        let subject = parsed.subject();
        Ok(Self {
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
            subject: subject.to_string(),
            common_name: subject.iter_common_name().find_map(|value| value.as_str().ok()).map(str::to_owned),
            organization: subject.iter_organization().find_map(|value| value.as_str().ok()).map(str::to_owned),
            names: general_names().filter_map(address_of).collect(),
            other_names: general_names().filter_map(other_name_of).collect(),
            not_before: parsed.validity().not_before.timestamp(),
            not_after: parsed.validity().not_after.timestamp(),
            // A version 1 certificate has no extensions to mark it as a CA, and Go accepts it as a root.
            is_ca: parsed.is_ca() || parsed.version().0 == 0,
            allows_intermediates: (parsed.basic_constraints().ok().flatten())
                .is_some_and(|extension| extension.value.ca && extension.value.path_len_constraint != Some(0)),
            for_servers: usage.is_none_or(|usage| usage.any || usage.server_auth),
            for_clients: usage.is_none_or(|usage| usage.any || usage.client_auth),
            der: der.clone(),
        })
    }

    pub fn covers(&self, address: &Address) -> bool {
        let wildcard = match address {
            Address::Name(name) => name.split_once('.').map(|(_, domain)| Address::Name(format!("*.{domain}"))),
            Address::Ip(_) => None,
        };
        self.names.iter().any(|name| name == address || Some(name) == wildcard.as_ref())
    }

    pub fn was_issued_by(&self, authority: &Self) -> bool {
        match (parse_x509_certificate(&self.der), parse_x509_certificate(&authority.der)) {
            (Ok((_, own)), Ok((_, issuer))) => own.verify_signature(Some(issuer.public_key())).is_ok(),
            _ => false,
        }
    }

    pub fn is_root(&self) -> bool {
        self.was_issued_by(self)
    }

    /// This certificate, then its issuer, and so on for as long as the issuers are among `known`.
    pub fn with_issuers<'c>(&'c self, known: impl Iterator<Item = &'c Self> + Clone) -> Vec<&'c Self> {
        let mut path = vec![self];
        while let Some(last) = path.last().filter(|last| !last.is_root())
            && let Some(issuer) = known.clone().find(|ca| !path.contains(ca) && last.was_issued_by(ca))
        {
            path.push(issuer);
        }
        path
    }

    /// Whether this CA is in `trust`, or is an intermediate that leads to one that is.
    pub fn leads_to<'c>(&'c self, trust: &[Self], known: impl Iterator<Item = &'c Self> + Clone) -> bool {
        trust.contains(self) || self.with_issuers(known).iter().any(|link| trust.contains(link))
    }

    pub fn has_same_key(&self, other: &Self) -> bool {
        self.public_key == other.public_key
    }
}

impl std::fmt::Display for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&to_pem(std::slice::from_ref(self)))
    }
}

impl std::str::FromStr for Certificate {
    type Err = Problem;

    fn from_str(pem: &str) -> Result<Self> {
        Self::parse_all(pem.as_bytes())?.into_iter().next().ok_or_else(|| Problem::new("holds no PEM certificate"))
    }
}

serialize_as_text!(Certificate);
deserialize_from_text!(Certificate);

fn address_of(name: &GeneralName<'_>) -> Option<Address> {
    match name {
        GeneralName::DNSName(name) => Some(Address::Name(name.to_lowercase())),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(*bytes)
            .map(IpAddr::from)
            .or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from))
            .ok()
            .map(Address::from),
        _ => None,
    }
}

fn other_name_of(name: &GeneralName<'_>) -> Option<OtherName> {
    match name {
        GeneralName::URI(uri) => Some(OtherName::Uri((*uri).to_owned())),
        GeneralName::RFC822Name(address) => Some(OtherName::Email((*address).to_owned())),
        _ => None,
    }
}

pub fn to_pem(certificates: &[Certificate]) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates.iter().map(|one| pem::encode_config(&pem::Pem::new("CERTIFICATE", one.der.to_vec()), style)).collect()
}
