//! Works out which TLS files, CAs and certificate a client lacks for the members that it is to list.

use super::Context;
use super::projected_members::ProjectedMember;
use crate::model::ClientFacts;
use crate::model::clients::{Program, ProgramKind, Runner, TlsFiles};
use crate::pki::Certificate;
use crate::plan::signing_for;

/// The TLS files and certificates that a client has, or will have at some point in the plan.
#[derive(Clone)]
pub struct Credentials {
    files: TlsFiles,
    trust: Vec<Certificate>,
    /// Empty if it has no certificate, or no key.
    chain: Vec<Certificate>,
    /// Its CA file was written after its process started, for example because a member uses the same file.
    has_unloaded_trust: bool,
    /// The operator has passed `--move-clients`, so its certificate may be from another cluster's CA.
    pub is_moving: bool,
    /// It has not used TLS so far, so its TLS files don't show which cluster it belongs to.
    pub is_new_to_tls: bool,
    /// It uses no TLS so far, or it lists a member that doesn't ask for a client certificate.
    pub is_new_to_certificates: bool,
    /// The common name of the certificate that it has, or is to be issued.
    common_name: Option<String>,
}

/// The requirements that a client's credentials must meet.
pub struct Need<'a> {
    /// The members that the client connects to with TLS.
    pub members: &'a [&'a ProjectedMember],
    pub refuses_common_name: bool,
    /// The time on the client's host.
    pub now: i64,
}

#[derive(Clone, Debug, Default)]
pub struct TlsChanges {
    /// The files that its config is to name from now on, and doesn't yet.
    pub new_files: TlsFiles,
    /// The CAs to add to its CA file.
    pub authorities: Vec<Certificate>,
    /// The CA that issues it a certificate.
    pub signer: Option<Box<Certificate>>,
    /// An old CA that is to cross-sign `signer`.
    pub cross_signer: Option<Box<Certificate>>,
    /// Its CA file already has the new CA, and it must restart to read that.
    pub reloads: bool,
    /// The new certificate is a renewal, and keeps the old one's names.
    pub renews: bool,
    /// The CAs to remove from its CA file.
    pub dropped: Vec<Certificate>,
}

impl TlsChanges {
    pub fn is_empty(&self) -> bool {
        self.new_files.is_empty()
            && self.authorities.is_empty()
            && self.signer.is_none()
            && !self.reloads
            && self.dropped.is_empty()
    }
}

fn verifies(authorities: &[Certificate], chain: &[Certificate]) -> bool {
    chain.iter().any(|link| authorities.iter().any(|ca| link.has_same_key(ca) || link.was_issued_by(ca)))
}

impl Credentials {
    pub fn of(facts: &ClientFacts, program: &Program) -> Self {
        let read = |path: &Option<String>| path.as_ref().and_then(|path| facts.details.certificates.get(path)).cloned();
        let files = &program.tls_files;
        let chain = read(&files.key).and(read(&files.certificate)).unwrap_or_default();
        let written = files.ca.as_ref().and_then(|path| facts.details.written.get(path));
        // Patroni reads the CA file for each connection, so it never has a stale copy.
        let started = program.started.filter(|_| program.kind != ProgramKind::Patroni);
        Self {
            files: files.clone(),
            trust: read(&files.ca).unwrap_or_default(),
            common_name: chain.first().and_then(|leaf| leaf.common_name.clone()),
            chain,
            has_unloaded_trust: written.zip(started).is_some_and(|(written, started)| *written > started + 2),
            is_moving: false,
            is_new_to_tls: false,
            is_new_to_certificates: false,
        }
    }

    pub fn common_name(&self) -> Option<&str> {
        self.common_name.as_deref()
    }

    pub fn expiry(&self) -> Option<i64> {
        self.chain.iter().map(|link| link.not_after).min()
    }

    /// Returns the TLS settings that the client lacks for `members`, each with the file that it is to name.
    fn missing_files(&self, program: &Program, members: &[&ProjectedMember]) -> Result<TlsFiles, String> {
        let needs_ca = self.is_new_to_tls && !members.is_empty();
        let needs_certificate = self.is_new_to_certificates && members.iter().any(|member| !member.accepts.is_empty());
        let from = |spare: &TlsFiles| {
            let missing = |own: &Option<String>, spare: &Option<String>, is_needed: bool| {
                spare.clone().filter(|_| is_needed && own.is_none())
            };
            TlsFiles {
                ca: missing(&self.files.ca, &spare.ca, needs_ca),
                certificate: missing(&self.files.certificate, &spare.certificate, needs_certificate),
                key: missing(&self.files.key, &spare.key, needs_certificate),
                shared: Vec::new(),
            }
        };
        let usual = from(&TlsFiles::usual_for(&program.kind.to_string()));
        match program.spare_tls_files.as_ref().map(from) {
            _ if usual.is_empty() => Ok(usual),
            Some(files) if files.paths().map(Option::is_some) == usual.paths().map(Option::is_some) => Ok(files),
            _ if program.runner == Runner::Pod => {
                Err("it needs TLS files, and its pod has no folder for them; mount /etc/kubernetes/pki from the host"
                    .into())
            }
            _ => Err(format!(
                "it needs TLS settings that scaleup can't add; add {}, and scaleup supplies those files",
                program.tls_settings_to_add(&usual)
            )),
        }
    }

    /// Returns new paths for Patroni's certificate and key, if a member or Patroni itself has another use for the old
    /// files. Fails if the client uses a member's certificate and can't be given new paths.
    fn files_of_its_own(&self, program: &Program, context: &Context<'_>) -> Result<TlsFiles, String> {
        let sides = context.observation.known_hosts().flat_map(|(_, facts)| [&facts.client, &facts.peer]);
        let is_a_members = sides.filter_map(|side| side.chain.first()).any(|leaf| self.chain.first() == Some(leaf));
        let mut identity = [&self.files.certificate, &self.files.key].into_iter().flatten();
        let is_shared = is_a_members || identity.any(|path| self.files.shared.contains(path));
        match program.spare_tls_files.clone().filter(|_| program.patroni.is_some()) {
            Some(spare) if is_shared => Ok(TlsFiles { ca: None, ..spare }),
            None if is_a_members => {
                Err("it needs another certificate, and uses a member's; give it files of its own".into())
            }
            _ => Ok(TlsFiles::default()),
        }
    }

    pub fn can_verify(&self, member: &ProjectedMember) -> bool {
        self.trust.is_empty() || member.chain.is_empty() || verifies(&self.trust, &member.chain)
    }

    /// Whether the client trusts some CAs, but none that issued these members' certificates or that they accept.
    pub fn trusts_only_others(&self, members: &[&ProjectedMember]) -> bool {
        let with_tls = || members.iter().filter(|member| !member.chain.is_empty());
        let is_familiar =
            |member: &&ProjectedMember| verifies(&self.trust, &member.chain) || verifies(&self.trust, &member.accepts);
        !self.is_new_to_tls && !self.trust.is_empty() && with_tls().next().is_some() && !with_tls().any(is_familiar)
    }

    /// Returns the TLS changes that the client needs to meet `need`. Fails with the reason if they can't be made.
    pub fn lacking(&self, program: &Program, need: &Need<'_>, context: &Context<'_>) -> Result<TlsChanges, String> {
        let (known, bundle) = (&context.observation.authorities, &context.bundle);
        let members: Vec<&ProjectedMember> =
            need.members.iter().copied().filter(|member| !member.chain.is_empty()).collect();
        let mut grant = TlsChanges { new_files: self.missing_files(program, &members)?, ..TlsChanges::default() };
        if program.borrows_tls_files {
            return Ok(grant);
        }
        let files = &self.files.completed_by(&grant.new_files);
        if files.ca.is_some() && !members.is_empty() {
            grant.reloads = self.has_unloaded_trust && !bundle.is_empty();
            let untrusted = members.iter().filter(|member| !verifies(&self.trust, &member.chain));
            let issuers = untrusted.flat_map(|member| {
                let issued_it = |ca: &&Certificate| verifies(std::slice::from_ref(ca), &member.chain);
                known.iter().map(|known| &known.certificate).filter(issued_it)
            });
            for ca in issuers.chain(bundle) {
                if !self.trust.iter().chain(&grant.authorities).any(|held| held.has_same_key(ca)) {
                    grant.authorities.push(ca.clone());
                }
            }
        }
        let demanding = members.iter().find(|member| !member.accepts.is_empty());
        let is_unfit = |member: &&&ProjectedMember| {
            self.chain.is_empty()
                || (self.is_moving || self.is_new_to_certificates) && !verifies(&member.accepts, &self.chain)
                || need.refuses_common_name && member.has_client_cert_auth && self.common_name.is_some()
        };
        if let Some(member) = demanding.filter(is_unfit).filter(|_| files.certificate.is_some() && files.key.is_some())
        {
            let signer = signing_for(known, &member.accepts, &[]).signer;
            let signer =
                signer.ok_or("it needs a certificate, and no listed host has the CA's key; set etcd_ca_key_file")?;
            grant.signer = Some(Box::new(signer.certificate));
            grant.new_files = self.files_of_its_own(program, context)?.completed_by(&grant.new_files);
        }
        let files = &self.files.replaced_by(&grant.new_files);

        if let Some(certificate_change) = context.certificate_change.filter(|_| !members.is_empty()) {
            certificate_change.extend(&mut grant, (&self.chain, &self.trust), known, need.now)?;
        }
        let written = [
            (&files.ca, !grant.authorities.is_empty() || !grant.dropped.is_empty()),
            (&files.certificate, grant.signer.is_some()),
            (&files.key, grant.signer.is_some()),
        ];
        let mut written = written.into_iter().filter_map(|(path, is_written)| path.as_ref().filter(|_| is_written));
        match written.find(|path| files.shared.contains(path)) {
            Some(path) => Err(format!(
                "{path} must change, but is also used for something else; give the client separate files for etcd"
            )),
            None => Ok(grant),
        }
    }

    pub fn receive(&mut self, grant: &TlsChanges, kind: ProgramKind) {
        self.files = self.files.replaced_by(&grant.new_files);
        if grant.signer.is_some() && !grant.renews {
            self.common_name = (kind != ProgramKind::Patroni).then(|| kind.to_string());
        }
        self.has_unloaded_trust = false;
        self.trust.extend(grant.authorities.iter().cloned());
        if let Some(signer) = &grant.signer {
            self.chain = vec![(**signer).clone()];
        }
    }
}
