//! Holds the private keys and passwords, which are kept out of the `Observation`.

use std::collections::BTreeMap;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretSlice};

use super::host_files::{HostFiles, configured_paths, key_paths};
use crate::etcd::{Password, Role, Settings};
use crate::model::observation::RoleCertificates;
use crate::model::{EtcdInstance, KeyPlace, KnownAuthority};
use crate::pki::{Allowed, Authority, Certificate, Identity, PrivateKey};
use crate::problem::{Problem, Result};
use crate::spec::ClusterSpec;

pub struct Keyring {
    pub authorities: Vec<Certificate>,
    authority_keys: Vec<(KeyPlace, PrivateKey)>,
    pub identities: Vec<(String, Role, Identity)>,
    pub root_identity: Option<Identity>,
    pub root_password: Option<Arc<Password>>,
    /// What each host requires of a client's certificate, besides a trusted CA.
    pub allowed_clients: Vec<Allowed>,
    token_keys: BTreeMap<(String, String), SecretSlice<u8>>,
}

impl Keyring {
    /// `spares` are new CAs made before planning, so that the planner can choose a new CA and still be pure.
    pub fn new(spec: &ClusterSpec, spares: Vec<Authority>) -> Self {
        let supplied = spec
            .members
            .values()
            .filter_map(|member| member.certificates.as_ref())
            .flat_map(|supplied| &supplied.trust);
        let operators = || [&spec.authority].into_iter().chain(spec.run_options.goal.saved_authorities());
        let keys = operators().filter_map(|authority| Some((KeyPlace::Operator, authority.key.clone()?)));
        let certificates = operators().flat_map(|authority| &authority.certificates).chain(supplied);
        Self {
            authorities: certificates.cloned().chain(spares.iter().map(|spare| spare.certificate.clone())).collect(),
            authority_keys: keys.chain(spares.into_iter().map(|spare| (KeyPlace::Spare, spare.key))).collect(),
            identities: Vec::new(),
            root_identity: spec.root.identity.clone(),
            root_password: spec.root.password.clone().map(|secret| Arc::new(Password::new(secret))),
            allowed_clients: spec.members.values().map(|member| allowed_clients(&member.settings)).collect(),
            token_keys: BTreeMap::new(),
        }
    }

    /// Stores a host's keys, and returns its client and peer certificates.
    pub fn absorb(
        &mut self,
        host: &str,
        instance: Option<&EtcdInstance>,
        found: &HostFiles,
    ) -> (RoleCertificates, RoleCertificates) {
        self.allowed_clients.extend(instance.map(|found| allowed_clients(&found.settings())));
        for (option, path) in &found.token_key_files {
            self.token_keys
                .extend(found.token_key(path).map(|key| ((host.to_owned(), option.clone()), key.to_vec().into())));
        }
        for file in &found.ca_files {
            self.authorities.extend(found.certificates(Some(file)));
            let keys = key_paths(file).into_iter().filter_map(|path| Some((found.key(&path)?, path)));
            self.authority_keys.extend(keys.map(|(key, path)| (KeyPlace::Host { host: host.to_owned(), path }, key)));
        }
        (Role::BOTH.map(|role| {
            let [certificate, key, trust] = configured_paths(instance, role);
            let chain = found.certificates(certificate.as_ref());
            self.absorb_intermediates(&chain);
            let identity = key.and_then(|path| Identity::new(chain.clone(), found.key(&path)?).ok());
            self.identities.extend(identity.map(|identity| (host.to_owned(), role, identity)));
            RoleCertificates { chain, trust: found.certificates(trust.as_ref()) }
        }))
        .into()
    }

    /// Adds the intermediate CAs in `chain`. One with the key of a known CA is skipped, since it is that same CA,
    /// cross-signed by an older one.
    fn absorb_intermediates(&mut self, chain: &[Certificate]) {
        for link in chain.iter().skip(1) {
            if !self.authorities.iter().any(|known| known.has_same_key(link)) {
                self.authorities.push(link.clone());
            }
        }
    }

    pub fn known_authorities(&self) -> Vec<KnownAuthority> {
        let mut known: Vec<KnownAuthority> = Vec::new();
        for certificate in self.authorities.iter().filter(|certificate| certificate.is_ca) {
            if known.iter().all(|seen| seen.certificate != *certificate) {
                let keys = self
                    .authority_keys
                    .iter()
                    .filter(|(_, key)| key.belongs_to(certificate))
                    .map(|(place, _)| place.clone());
                known.push(KnownAuthority { certificate: certificate.clone(), keys: keys.collect() });
            }
        }
        known
    }

    pub fn authority(&self, certificate: &Certificate) -> Result<Authority> {
        let (_, key) = (self.authority_keys.iter().find(|(_, key)| key.belongs_to(certificate)))
            .ok_or_else(|| Problem::new(format!("the key of the CA {} was not found", certificate.subject)))?;
        let path = certificate.with_issuers(self.authorities.iter());
        let intermediates = path.into_iter().filter(|link| !link.is_root()).cloned().collect();
        Ok(Authority { certificate: certificate.clone(), key: key.clone(), intermediates })
    }

    /// Returns the CAs that can issue a certificate for a port that trusts `trust`. Only CAs whose
    /// keys were found count.
    pub fn signers_for(&self, trust: &[Certificate]) -> Vec<Authority> {
        let known = self.authorities.iter();
        let intermediates = known.clone().filter(|ca| !trust.contains(ca) && ca.leads_to(trust, known.clone()));
        trust.iter().chain(intermediates).filter_map(|ca| self.authority(ca).ok()).collect()
    }

    pub fn identity(&self, host: &str, role: Role) -> Option<&Identity> {
        self.identities.iter().find(|(owner, kind, _)| owner == host && *kind == role).map(|(.., identity)| identity)
    }

    pub fn identities_of(&self, host: &str) -> Vec<Identity> {
        Role::BOTH.iter().filter_map(|role| self.identity(host, *role)).cloned().collect()
    }

    /// The content of a key file that a host's `auth-token` names, by its option.
    pub fn token_key(&self, host: &str, option: &str) -> Option<&[u8]> {
        self.token_keys.get(&(host.to_owned(), option.to_owned())).map(ExposeSecret::expose_secret)
    }
}

fn allowed_clients(settings: &Settings) -> Allowed {
    let names = settings.get("client-cert-allowed-hostname").unwrap_or_default().split(',');
    Allowed { names: names.filter_map(|name| name.parse().ok()).collect(), ..Allowed::default() }
}
