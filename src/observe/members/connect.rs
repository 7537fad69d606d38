//! Chooses the certificate and credentials with which scaleup connects to a client port.

use std::sync::Arc;

use crate::etcd::{Credentials, ROOT_USER, Route, Url};
use crate::host::Host;
use crate::observe::Keyring;
use crate::pki;
use crate::pki::{Certificate, Identity, Request, Requirement, Usage};
use crate::problem::Result;

impl Keyring {
    /// Returns a request for a client certificate that every member accepts.
    pub fn client_request(&self, common_name: &str) -> Request {
        let request =
            Request { common_name: common_name.to_owned(), usages: vec![Usage::Client], ..Request::default() };
        self.allowed_clients.iter().fold(request, |request, allowed| allowed.fit(request))
    }

    /// Returns a route to a client port that trusts `trust`. It uses an existing certificate, or else one issued in
    /// memory. If `url` is plain text, `tls_url` is where the same etcd accepts certificates.
    pub fn admin_route(
        &self,
        from: &Host,
        url: Url,
        tls_url: Option<Url>,
        trust: &[Certificate],
        pinned: Option<&Certificate>,
        borrowed: &[Identity],
    ) -> Result<Route> {
        // etcd accepts no certificate from a CA that has expired, even a newly issued one.
        let is_in_date = |ca: &&Certificate| ca.not_after > pki::now();
        let in_date: Vec<Certificate> = trust.iter().filter(is_in_date).cloned().collect();
        let trust = if in_date.is_empty() { trust } else { &in_date };
        let (allowed, doubtful): (Vec<Identity>, Vec<Identity>) =
            self.trusted_identities(trust, borrowed).into_iter().partition(|identity| self.is_allowed(identity));
        let authorities = self.signers_for(trust);
        let request = self.client_request(ROOT_USER);
        let issue = move || authorities.iter().find_map(|authority| authority.issue(&request, pki::now()).ok());
        let first = url.tls.then(|| allowed.first().cloned().or_else(&issue).or_else(|| doubtful.first().cloned()));

        let server =
            Requirement { trust: self.authorities.clone(), usages: vec![Usage::Server], ..Requirement::default() };
        let (network, pinned) = (from.network.clone(), pinned.cloned());
        let route_to = move |url: Url, identity: Option<&Identity>| -> Result<Route> {
            let tls = pki::tls::client_config(server.clone(), pinned.clone(), identity)?;
            Ok(Route { from: network.clone(), url, tls, credentials: None })
        };
        let route = route_to(url.clone(), first.flatten().as_ref())?;
        if let Some(password) = &self.root_password {
            password.add_issuer(&from.name, route.clone());
        }
        let certified = move || {
            let Some(url) = Some(url).filter(|url| url.tls).or(tls_url) else { return Vec::new() };
            let identities = one_for_each_user(issue().into_iter().chain(allowed).chain(doubtful));
            identities.iter().filter_map(|identity| route_to(url.clone(), Some(identity)).ok()).collect()
        };
        Ok(Route { credentials: Some(Arc::new(Credentials::new(certified, self.root_password.clone()))), ..route })
    }

    /// Whether there is a certificate for one of these users, or the key to issue one for root.
    pub fn has_certificate_for(&self, users: &[String], trust: &[Certificate]) -> bool {
        let is_for_one = |identity: &Identity| {
            identity.chain.first().and_then(|leaf| leaf.common_name.as_ref()).is_some_and(|name| users.contains(name))
        };
        !self.signers_for(trust).is_empty() || self.trusted_identities(trust, &[]).iter().any(is_for_one)
    }

    fn trusted_identities(&self, trust: &[Certificate], borrowed: &[Identity]) -> Vec<Identity> {
        let acceptable = Requirement { trust: trust.to_vec(), usages: vec![Usage::Client], ..Requirement::default() };
        let found = self.identities.iter().map(|(.., identity)| identity);
        let all = self.root_identity.iter().chain(borrowed).chain(found);
        all.filter(|identity| acceptable.defects(&identity.chain, pki::now()).is_empty()).cloned().collect()
    }

    fn is_allowed(&self, identity: &Identity) -> bool {
        identity.chain.first().is_some_and(|leaf| self.allowed_clients.iter().all(|one| one.defects(leaf).is_empty()))
    }
}

fn one_for_each_user(identities: impl Iterator<Item = Identity>) -> Vec<Identity> {
    let mut users = std::collections::BTreeSet::new();
    identities.filter(|identity| users.insert(identity.chain.first().map(|leaf| leaf.common_name.clone()))).collect()
}
