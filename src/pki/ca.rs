//! Making a CA, and issuing certificates from one.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod,
    KeyPair, KeyUsagePurpose, RsaKeySize, SanType, SigningKey,
};
use time::OffsetDateTime;
use x509_parser::asn1_rs::{Any, Class, Header, Length, Tag, ToDer};
use x509_parser::extensions::ParsedExtension;
use x509_parser::parse_x509_certificate;

use super::certificate::OtherName;
use super::{Certificate, Identity, PrivateKey, Requirement, Usage};
use crate::address::Address;
use crate::problem::{Problem, Result};
use crate::wording::enumerated;

const YEAR: i64 = 365 * 24 * 3600;
const CA_LIFETIME: i64 = 10 * YEAR;
const LEAF_LIFETIME: i64 = 5 * YEAR;
/// Certificates start this many seconds early, so that a host whose clock is a little behind accepts a fresh one.
pub const BACKDATE: i64 = 3600;
/// The positions of the issuer and the subject among the fields of a certificate's body.
const ISSUER_FIELD: usize = 3;
const SUBJECT_FIELD: usize = 5;
/// Marks a CA as one that scaleup made, and therefore keeps on every member.
const OWN_ORGANIZATION: &str = "scaleup";

#[derive(Clone, Debug)]
pub struct Authority {
    pub certificate: Certificate,
    pub key: PrivateKey,
    /// The chain that follows each certificate this CA issues: this CA and those above it, leaving out any root.
    pub intermediates: Vec<Certificate>,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub common_name: String,
    /// If set, the name goes in the organizational unit instead. With authentication on, etcd's JSON gateway refuses a
    /// certificate that has a common name.
    pub omits_common_name: bool,
    pub names: Vec<Address>,
    pub other_names: Vec<OtherName>,
    pub usages: Vec<Usage>,
}

impl Certificate {
    pub fn is_scaleup_ca(&self) -> bool {
        self.is_ca && self.organization.as_deref() == Some(OWN_ORGANIZATION)
    }
}

impl Authority {
    pub fn generate(now: i64) -> Result<Self> {
        Self::generate_named("etcd CA", now)
    }

    pub fn generate_named(name: &str, now: i64) -> Result<Self> {
        let key = KeyPair::generate().map_err(failed)?;
        let mut params = params(&format!("{name} {now}"), now, now.saturating_add(CA_LIFETIME))?;
        params.distinguished_name.push(DnType::OrganizationName, OWN_ORGANIZATION);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages =
            vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign, KeyUsagePurpose::DigitalSignature];
        let certificate = Certificate::from_der(params.self_signed(&key).map_err(failed)?.der().clone())?;
        Ok(Self { certificate, key: PrivateKey::parse(key.serialize_pem().as_bytes())?, intermediates: Vec::new() })
    }

    pub fn issue(&self, request: &Request, now: i64) -> Result<Identity> {
        self.issue_like(request, None, now)
    }

    /// Issues a new key and certificate, with the subject, names and usages of `earlier`.
    pub fn reissue(&self, earlier: &Certificate, now: i64) -> Result<Identity> {
        let usages = [Usage::Server, Usage::Client].into_iter().filter(|usage| earlier.allows(*usage)).collect();
        let (names, other_names) = (earlier.names.clone(), earlier.other_names.clone());
        self.issue_like(&Request { names, other_names, usages, ..Request::default() }, Some(earlier), now)
    }

    /// Cross-signs the CA `successor`. The result is appended to the chains that `successor` issues, so that clients
    /// that trust only this CA accept them.
    pub fn cross_sign(&self, successor: &Self, now: i64) -> Result<Certificate> {
        let mut params = params("", now, self.certificate.not_after.min(successor.certificate.not_after))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        if let Some(id) = key_id(&successor.certificate) {
            params.key_identifier_method = KeyIdMethod::PreSpecified(id);
        }
        self.sign(params, &successor.key.pair()?, Some(&successor.certificate))
    }

    /// Signs a certificate for `key`. If `same_name` is given, its subject is copied.
    fn sign(
        &self,
        mut params: CertificateParams,
        key: &KeyPair,
        same_name: Option<&Certificate>,
    ) -> Result<Certificate> {
        let signer = self.key.pair()?;
        params.use_authority_key_identifier_extension = key_id(&self.certificate).is_some();
        let issuer = Issuer::from_ca_cert_der(&self.certificate.der, &signer).map_err(failed)?;
        let draft = params.signed_by(key, &issuer).map_err(failed)?;
        let subject = subject_of(same_name.map_or(draft.der(), |same_name| &same_name.der))?;
        Certificate::from_der(
            with_exact_names(draft.der(), subject_of(&self.certificate.der)?, subject, &signer)?.into(),
        )
    }

    fn issue_like(&self, request: &Request, same_name: Option<&Certificate>, now: i64) -> Result<Identity> {
        let signer = self.key.pair()?;
        let mut params =
            params(&request.common_name, now, now.saturating_add(LEAF_LIFETIME).min(self.certificate.not_after))?;
        if request.omits_common_name {
            params.distinguished_name = DistinguishedName::new();
            params.distinguished_name.push(DnType::OrganizationalUnitName, request.common_name.as_str());
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.subject_alt_names = request.names.iter().filter_map(alternative_name).collect();
        for name in &request.other_names {
            params.subject_alt_names.push(match name {
                OtherName::Uri(uri) => SanType::URI(uri.as_str().try_into().map_err(failed)?),
                OtherName::Email(address) => SanType::Rfc822Name(address.as_str().try_into().map_err(failed)?),
            });
        }
        params.extended_key_usages = (request.usages.iter())
            .map(|usage| {
                if *usage == Usage::Server {
                    ExtendedKeyUsagePurpose::ServerAuth
                } else {
                    ExtendedKeyUsagePurpose::ClientAuth
                }
            })
            .collect();
        // Use an RSA key if the CA has one, since such a cluster may allow only RSA cipher suites.
        let key = if signer.algorithm() == &rcgen::PKCS_RSA_SHA256 {
            params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
            KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_2048)
        } else {
            KeyPair::generate()
        };
        let key = key.map_err(failed)?;
        let leaf = self.sign(params, &key, same_name)?;
        let requirement = Requirement {
            trust: vec![self.certificate.clone()],
            usages: request.usages.clone(),
            ..Requirement::default()
        };
        let defects = requirement.defects(std::slice::from_ref(&leaf), now);
        if !defects.is_empty() {
            return Err(failed(format!("the result {}", enumerated(defects))));
        }
        Identity::new(
            [vec![leaf], self.intermediates.clone()].concat(),
            PrivateKey::parse(key.serialize_pem().as_bytes())?,
        )
    }
}

fn params(common_name: &str, now: i64, not_after: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::from_unix_timestamp(now.saturating_sub(BACKDATE)).map_err(failed)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(not_after).map_err(failed)?;
    Ok(params)
}

fn alternative_name(address: &Address) -> Option<SanType> {
    match address {
        Address::Ip(ip) => Some(SanType::IpAddress(*ip)),
        Address::Name(name) => name.clone().try_into().ok().map(SanType::DnsName),
    }
}

fn key_id(certificate: &Certificate) -> Option<Vec<u8>> {
    let (_, parsed) = parse_x509_certificate(&certificate.der).ok()?;
    parsed.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
        _ => None,
    })
}

fn subject_of(der: &[u8]) -> Result<Vec<u8>> {
    Ok(parse_x509_certificate(der).map_err(failed)?.1.subject().as_raw().to_vec())
}

/// Puts the exact issuer and subject into a draft certificate, and signs it again. rcgen collapses repeated attributes
/// (`DC=example, DC=com`), and a verifier compares names byte for byte.
fn with_exact_names(draft: &[u8], issuer: Vec<u8>, subject: Vec<u8>, signer: &KeyPair) -> Result<Vec<u8>> {
    let Ok([body, algorithm, _]) = <[&[u8]; 3]>::try_from(fields(draft)?) else {
        return Err(failed("unexpected layout"));
    };
    let body_fields = fields(body)?.into_iter().enumerate().map(|(index, field)| match index {
        ISSUER_FIELD => &issuer[..],
        SUBJECT_FIELD => &subject[..],
        _ => field,
    });
    let body = wrap(Tag::Sequence, &body_fields.collect::<Vec<_>>().concat())?;
    let signature = wrap(Tag::BitString, &[&[0], &signer.sign(&body).map_err(failed)?[..]].concat())?;
    wrap(Tag::Sequence, &[&body, algorithm, &signature].concat())
}

fn fields(sequence: &[u8]) -> Result<Vec<&[u8]>> {
    use x509_parser::asn1_rs::FromDer;
    let mut rest = Any::from_der(sequence).map_err(failed)?.1.data;
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let (after, _) = Any::from_der(rest).map_err(failed)?;
        fields.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    Ok(fields)
}

fn wrap(tag: Tag, content: &[u8]) -> Result<Vec<u8>> {
    let header = Header::new(Class::Universal, tag == Tag::Sequence, tag, Length::Definite(content.len()));
    Any::new(header, content).to_der_vec().map_err(failed)
}

fn failed(cause: impl std::fmt::Display) -> Problem {
    Problem::new(format!("can't issue a certificate: {cause}"))
        .remedy("Supply ready-made certificates in etcd_certs_dir.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::{Allowed, CertificateError};

    const NOW: i64 = 1_800_000_000;

    fn request() -> Request {
        Request {
            common_name: "a".into(),
            names: vec!["192.0.2.1".parse().unwrap()],
            usages: vec![Usage::Server],
            ..Request::default()
        }
    }

    #[test]
    fn flaws_are_named() {
        let ca = Authority::generate(NOW).unwrap();
        let chain = ca.issue(&request(), NOW).unwrap().chain;
        let fitting = Requirement {
            trust: vec![ca.certificate],
            names: request().names,
            usages: request().usages,
            ..Requirement::default()
        };
        assert_eq!(fitting.defects(&chain, NOW - 900), []);
        assert!(matches!(fitting.defects(&chain, NOW - 2 * BACKDATE)[..], [CertificateError::NotYetValid { .. }]));
        assert!(matches!(fitting.defects(&chain, NOW + 6 * YEAR)[..], [CertificateError::Expired { .. }]));

        let other: Address = "192.0.2.2".parse().unwrap();
        let stricter = Requirement { names: vec![other.clone()], usages: vec![Usage::Client], ..fitting.clone() };
        assert_eq!(
            stricter.defects(&chain, NOW),
            [CertificateError::MissingUsage(Usage::Client), CertificateError::MissingName(other)]
        );

        let other_ca = Requirement { trust: vec![Authority::generate(NOW).unwrap().certificate], ..fitting };
        assert!(matches!(other_ca.defects(&chain, NOW)[..], [CertificateError::Untrusted(_)]));
    }

    #[test]
    fn any_one_of_the_allowed_names_will_do() {
        let ca = Authority::generate(NOW).unwrap();
        let leaf = |request: Request| ca.issue(&request, NOW).unwrap().chain.remove(0);
        let allowed = |common_names: [&str; 2], names: [&str; 2]| Allowed {
            common_names: common_names.map(String::from).into(),
            names: names.map(|name| name.parse().unwrap()).into(),
        };
        let by_the_second = allowed(["b", "a"], ["b.example.com", "192.0.2.1"]);
        assert_eq!(by_the_second.defects(&leaf(request())), []);
        assert_eq!(by_the_second.fit(request()).common_name, "a");

        let others = allowed(["b", "c"], ["b.example.com", "c.example.com"]);
        assert!(matches!(
            others.defects(&leaf(request()))[..],
            [CertificateError::WrongCommonName(_), CertificateError::NoAllowedName(_)]
        ));
        assert_eq!(others.defects(&leaf(others.fit(request()))), []);
    }

    #[test]
    fn a_certificate_never_outlives_its_ca() {
        let ca = Authority::generate(NOW).unwrap();
        assert_eq!(ca.issue(&request(), NOW + 9 * YEAR).unwrap().chain[0].not_after, ca.certificate.not_after);
    }
}
