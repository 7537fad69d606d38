//! What a client lacks for TLS with the members that it is to list.

use super::Setting;
use super::posts::Post;
use crate::host::clients::{Program, ProgramKind};
use crate::observe::ClientFacts;
use crate::pki::Certificate;
use crate::plan::signing_for;

/// What a client has, or will have by some point in the plan.
pub struct Credentials {
    trust: Vec<Certificate>,
    /// Empty if it has no certificate, or no key.
    chain: Vec<Certificate>,
    /// Its CA file is a member's too, or for some other reason is newer than its process.
    has_unloaded_trust: bool,
    /// Its certificate is from another cluster's CA, and the operator has asked to move it.
    pub is_moving: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// To be added to those that it trusts.
    pub authorities: Vec<Certificate>,
    /// The CA that issues it a certificate.
    pub signer: Option<Box<Certificate>>,
    /// An old CA that is to vouch for the signer.
    pub sponsor: Option<Box<Certificate>>,
    /// It has a new CA in its file already, and must restart to read it.
    pub reloads: bool,
    /// The certificate that it has is replaced, and its names are kept.
    pub renews: bool,
    /// To be taken out of those that it trusts.
    pub dropped: Vec<Certificate>,
}

impl Grant {
    pub fn is_empty(&self) -> bool {
        self.authorities.is_empty() && self.signer.is_none() && !self.reloads && self.dropped.is_empty()
    }
}

fn vouches_for(authorities: &[Certificate], chain: &[Certificate]) -> bool {
    chain.iter().any(|link| authorities.iter().any(|ca| link.has_same_key(ca) || link.was_issued_by(ca)))
}

impl Credentials {
    pub fn of(facts: &ClientFacts, program: &Program) -> Self {
        let read = |path: &Option<String>| path.as_ref().and_then(|path| facts.details.certificates.get(path)).cloned();
        let files = &program.tls_files;
        let chain = read(&files.key).and(read(&files.certificate)).unwrap_or_default();
        let written = files.ca.as_ref().and_then(|path| facts.details.written.get(path));
        let has_unloaded_trust = written.zip(program.started).is_some_and(|(written, started)| *written > started + 2);
        Self { trust: read(&files.ca).unwrap_or_default(), chain, has_unloaded_trust, is_moving: false }
    }

    pub fn can_verify(&self, member: &Post) -> bool {
        self.trust.is_empty() || member.chain.is_empty() || vouches_for(&self.trust, &member.chain)
    }

    /// Whether it has CAs, and none of them has anything to do with these members.
    pub fn trusts_only_others(&self, members: &[&Post]) -> bool {
        let with_tls = || members.iter().filter(|post| !post.chain.is_empty());
        let is_familiar =
            |post: &&Post| vouches_for(&self.trust, &post.chain) || vouches_for(&self.trust, &post.accepts);
        !self.trust.is_empty() && with_tls().next().is_some() && !with_tls().any(is_familiar)
    }

    /// Fails with what stands in the way.
    pub fn lacking(
        &self,
        program: &Program,
        members: &[&Post],
        setting: &Setting<'_>,
        now: i64,
    ) -> Result<Grant, String> {
        let (known, bundle) = (&setting.observation.authorities, &setting.bundle);
        let (files, mut grant) = (&program.tls_files, Grant::default());
        let members: Vec<&Post> = members.iter().copied().filter(|post| !post.chain.is_empty()).collect();
        if files.ca.is_some() && !members.is_empty() {
            grant.reloads = self.has_unloaded_trust && !bundle.is_empty();
            let untrusted = members.iter().filter(|post| !vouches_for(&self.trust, &post.chain));
            let issuers = untrusted.flat_map(|post| {
                let issued_it = |ca: &&Certificate| vouches_for(std::slice::from_ref(ca), &post.chain);
                known.iter().map(|known| &known.certificate).filter(issued_it)
            });
            for ca in issuers.chain(bundle) {
                if !self.trust.iter().chain(&grant.authorities).any(|held| held.has_same_key(ca)) {
                    grant.authorities.push(ca.clone());
                }
            }
        }
        let demanding = members.iter().find(|post| !post.accepts.is_empty());
        let is_unfit =
            |post: &&&Post| self.chain.is_empty() || self.is_moving && !vouches_for(&post.accepts, &self.chain);
        if let Some(post) = demanding.filter(is_unfit).filter(|_| files.certificate.is_some() && files.key.is_some()) {
            let signer = signing_for(known, &post.accepts, &[]).signer;
            let signer =
                signer.ok_or("it needs a certificate, and no listed host has the CA's key; set etcd_ca_key_file")?;
            grant.signer = Some(Box::new(signer.certificate));
        }

        if let Some(turnover) = setting.turnover.filter(|_| !members.is_empty()) {
            turnover.extend(&mut grant, (&self.chain, &self.trust), known, now)?;
        }
        let written = [
            (&files.ca, !grant.authorities.is_empty() || !grant.dropped.is_empty()),
            (&files.certificate, grant.signer.is_some()),
            (&files.key, grant.signer.is_some()),
        ];
        let mut written = written.into_iter().filter_map(|(path, is_written)| path.as_ref().filter(|_| is_written));
        match written.find(|path| files.shared.contains(path)) {
            Some(path) => Err(format!("{path} must change, but has another use too; give etcd files of its own")),
            None => Ok(grant),
        }
    }

    pub fn receive(&mut self, grant: &Grant) {
        self.has_unloaded_trust = false;
        self.trust.extend(grant.authorities.iter().cloned());
        if let Some(signer) = &grant.signer {
            self.chain = vec![(**signer).clone()];
        }
    }
}

/// Only the list is ever edited, so a program that isn't set up for the members' protocol can't be given them.
pub fn protocol_mismatch(program: &Program, listed_tls: bool, members: &[&Post]) -> Option<String> {
    let has_tls = members.iter().any(|post| post.url.as_ref().is_some_and(|url| url.tls));
    let is_ready = listed_tls
        || program.tls_files.ca.is_some()
        || matches!(program.kind, ProgramKind::Template | ProgramKind::Kubeadm);
    match program.implied_tls {
        Some(tls) if tls != has_tls => {
            Some(format!("its `protocol` must be {}", if has_tls { "https" } else { "http" }))
        }
        _ => (has_tls && !is_ready).then(|| "the members use TLS, and its config names no CA and certificate".into()),
    }
}
