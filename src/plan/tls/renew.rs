//! Plans `rotate-certs`: new keys and certificates with the old names, even if the old certificates have expired.

use std::time::Duration;

use crate::address::Address;
use crate::etcd::{Feature, Role};
use crate::model::{Clock, KnownAuthority};
use crate::pki::{Certificate, Requirement};
use crate::plan::clients::CertificateChange;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::preflight::cluster::refuse_force_flag;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::rolling::step::checked_roll;
use crate::plan::rolling::{Roll, may_be_rolled, require_all_healthy, wanted_members};
use crate::plan::tls::certificate_source::supplied_certificate;
use crate::plan::{Blocker, Operation, Plan, clients, signing_for};
use crate::problem::Problem;
use crate::spec::Purpose;
use crate::wording::date;

/// A new certificate is backdated by an hour, and must be valid on every host.
const MOST_CLOCK_ERROR_MS: i64 = 1_800_000;

/// The renewal of one certificate and its key. The field names are public.
#[derive(Clone, Debug)]
pub struct Renewal {
    /// This and `key_file` are paths on the host.
    pub cert_file: String,
    pub key_file: String,
    /// The Unix time at which the present certificate expires.
    pub expires: i64,
    pub added_names: Vec<Address>,
    pub source: Source,
    /// The ports that are to present the certificate.
    pub ports: Vec<Role>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Issue {
        like: Box<Certificate>,
        signer: Box<Certificate>,
        /// The intermediates that follow the certificate in its file.
        tail: Vec<Certificate>,
        /// An old CA that is to cross-sign `signer`.
        cross_signer: Option<Box<Certificate>>,
    },
    /// The certificate comes from `etcd_certs_dir`.
    Supplied(Role),
}

/// A certificate on a member's host: one of etcd's own, or one that its installer keeps beside them.
pub struct CertificateFile<'a> {
    pub chain: &'a [Certificate],
    pub leaf: &'a Certificate,
    pub files: [String; 2],
    pub ports: Vec<Role>,
}

impl CertificateFile<'_> {
    pub fn renewed(&self, source: Source) -> Renewal {
        let [cert_file, key_file] = self.files.clone();
        let (expires, ports) = (self.leaf.not_after, self.ports.clone());
        Renewal { cert_file, key_file, expires, added_names: Vec::new(), source, ports }
    }

    /// Returns the certificates that follow the leaf in its file and are still valid.
    pub fn intermediates(&self, now: i64) -> Vec<Certificate> {
        self.chain.iter().skip(1).filter(|link| link.date_defect(now).is_none()).cloned().collect()
    }

    /// Whether its files are only inside a container.
    pub fn is_hidden(&self) -> bool {
        self.files.iter().any(|path| path.starts_with("/proc/"))
    }
}

impl<'a> CurrentMember<'a> {
    pub fn now(&self) -> i64 {
        self.host.facts.basic_facts.system.clock.now
    }

    pub fn has_expired(&self) -> bool {
        self.host.facts.certificates_expire().is_some_and(|at| at < self.now())
    }

    /// Whether this is a member of an events cluster, whose certificates the same command renews for the main cluster.
    pub fn leaves_certificates_to_main(&self, inputs: &Inputs<'_>) -> bool {
        let shared = &self.host.facts.other_instances_tls.certificates;
        inputs.spec.run_options.follows_main_cluster
            && self.instance.tls_files("cert-file").iter().all(|file| shared.contains_key(file))
    }

    pub fn certificate_files(&self) -> Vec<CertificateFile<'a>> {
        let (facts, mut certificate_files) = (self.host.facts, Vec::<CertificateFile<'a>>::new());
        for role in Role::BOTH {
            let path = |key: &str| Some(self.instance.readable_path(self.settings.get(&role.key(key))?));
            let chain = &facts.certificates(role).chain;
            let Some((leaf, files)) = chain.first().zip(path("cert-file").zip(path("key-file"))) else { continue };
            match certificate_files.iter_mut().find(|known| known.files[0] == files.0) {
                Some(shared) => shared.ports.push(role),
                None => certificate_files.push(CertificateFile { chain, leaf, files: files.into(), ports: vec![role] }),
            }
        }
        let other_instances: Vec<String> =
            facts.basic_facts.other_instances.iter().flat_map(|one| one.tls_files("cert-file")).collect();
        let trusted = || facts.client.trust.iter().chain(&facts.peer.trust);
        for (leaf, files) in &facts.installer_files.certificates {
            let is_ours = !leaf.is_ca && files[0].contains("etcd") && trusted().any(|ca| leaf.was_issued_by(ca));
            if is_ours
                && !other_instances.contains(&files[0])
                && certificate_files.iter().all(|known| known.files[0] != files[0])
            {
                certificate_files.push(CertificateFile {
                    chain: std::slice::from_ref(leaf),
                    leaf,
                    files: files.clone(),
                    ports: Vec::new(),
                });
            }
        }
        certificate_files
    }

    /// Whether etcd picks up the renewed certificate without a restart. It doesn't if the file is mounted by itself,
    /// since the container then keeps seeing the old content.
    fn reloads(&self, renewal: &Renewal) -> bool {
        let containers = self.instance.unit.iter().flat_map(|unit| &unit.container);
        let mut mounts = containers.flat_map(|container| &container.mounts);
        self.version.has(Feature::CertificateReload)
            && !mounts.any(|(outside, _)| [&renewal.cert_file, &renewal.key_file].contains(&outside))
    }

    /// Returns the roll that carries out `renewals`, or `None` if there are none.
    pub fn renewing(&self, renewals: Vec<Renewal>) -> Option<Roll> {
        let restarts = renewals.iter().any(|renewal| !renewal.ports.is_empty() && !self.reloads(renewal));
        (!renewals.is_empty()).then(|| Roll { restarts, renewals, ..Roll::new(self, Purpose::Renew) })
    }
}

pub fn plan_renewal(inputs: &Inputs<'_>, findings: &mut Findings, within: Option<Duration>) -> Option<Plan> {
    let mut members = members_with_tls(inputs, findings)?;
    members.retain(|member| !member.leaves_certificates_to_main(inputs));
    if members.is_empty() {
        return Some(Plan::default());
    }
    let margin = within.map(|within| i64::try_from(within.as_secs()).unwrap_or(i64::MAX));
    if let Some(revival) = plan_revival(inputs, findings, &members, margin) {
        return Some(revival);
    }
    require_all_healthy(inputs, findings);
    let mut operations = Vec::new();
    for member in &members {
        if may_be_rolled(inputs, member, Purpose::Renew)
            && let Some(roll) = renewal_roll(inputs, findings, member, margin)
        {
            operations.push(checked_roll(inputs, findings, member, roll));
        }
    }
    let (turns, obstacles) =
        clients::plan_certificate_change(inputs.spec, inputs.observation, &CertificateChange::Renew { margin });
    obstacles.into_iter().for_each(|problem| findings.warn(problem));
    operations.extend(turns);
    Some(Plan { signers: signers_of(inputs, &operations), operations, ..Plan::default() })
}

pub fn members_with_tls<'a>(inputs: &Inputs<'a>, findings: &mut Findings) -> Option<Vec<CurrentMember<'a>>> {
    let members = wanted_members(inputs);
    if members.iter().all(|member| member.certificate_files().is_empty()) {
        let problem = Problem::new("no reachable member has a certificate");
        Blocker::for_unseen(inputs.observation).for_each(|blocker| findings.refuse(blocker));
        return findings
            .block(RollBlocker::CannotUpdateMember(problem.remedy("To give the cluster TLS, set etcd_tls=true.")));
    }
    for member in &members {
        let lead_ms = member.host.facts.basic_facts.system.clock.certain_lead_ms(Clock::default());
        if lead_ms.abs() > MOST_CLOCK_ERROR_MS {
            let cause = format!(
                "its clock says {}, which differs from the clock of the machine that runs scaleup",
                date(member.now())
            );
            findings.refuse_update(member.host.name, cause, "Correct the clock that is wrong.");
        }
        if let Some(hidden) =
            member.certificate_files().iter().flat_map(|one| &one.files).find(|path| path.starts_with("/proc/"))
        {
            findings.refuse_update(
                member.host.name,
                format!("{hidden} is only inside its container"),
                "Mount that path from the host.",
            );
        }
    }
    Some(members)
}

pub fn signers_of(inputs: &Inputs<'_>, operations: &[Operation]) -> Vec<KnownAuthority> {
    let signs = |known: &&KnownAuthority| {
        let mut renewals = operations.iter().filter_map(Operation::roll).flat_map(|roll| &roll.renewals);
        renewals.any(|one| matches!(&one.source, Source::Issue { signer, .. } if **signer == known.certificate))
    };
    inputs.observation.authorities.iter().filter(signs).cloned().collect()
}

/// Plans the renewal of expired certificates, or returns `None` if that is not needed. Members with expired
/// certificates can't reconnect to each other, so they are renewed together, and none waits for another to be
/// healthy.
pub fn plan_revival<'a>(
    inputs: &Inputs<'a>,
    findings: &mut Findings,
    members: &[CurrentMember<'a>],
    margin: Option<i64>,
) -> Option<Plan> {
    let mut operations = Vec::new();
    for member in members.iter().filter(|member| member.has_expired()) {
        if may_be_rolled(inputs, member, Purpose::Renew) {
            let roll = renewal_roll(inputs, findings, member, margin);
            if roll.as_ref().is_some_and(|roll| roll.restarts) && member.observed.is_healthy() {
                let problem =
                    Problem::new("this member reads its new certificates only when it starts").at(member.host.name);
                findings.warn(problem.remedy("Run `scaleup restart` afterwards."));
            }
            // These members are all renewed at once, so one that still serves is never restarted.
            let restarts =
                |roll: &Roll| !member.observed.is_healthy() && (roll.restarts || !member.host.facts.runs_etcd());
            operations
                .extend(roll.map(|roll| revival_roll(findings, member, Roll { restarts: restarts(&roll), ..roll })));
        }
    }
    let is_needed = !operations.is_empty() || !findings.blockers.is_empty();
    is_needed.then(|| Plan {
        signers: signers_of(inputs, &operations),
        operations,
        predicted: Some(Vec::new()),
        ..Plan::default()
    })
}

pub fn revival_roll(findings: &mut Findings, member: &CurrentMember<'_>, roll: Roll) -> Operation {
    if roll.restarts {
        refuse_force_flag(findings, member.host);
    }
    if let Some(why) = member.why_restart_is_unsafe(false).filter(|_| roll.restarts) {
        findings.refuse(RollBlocker::CannotRestart { host: member.host.name.to_owned(), why });
    }
    Operation::Revive(roll)
}

fn renewal_roll(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    margin: Option<i64>,
) -> Option<Roll> {
    let deadline = margin.map(|margin| member.now().saturating_add(margin));
    let mut renewals = Vec::new();
    for certificate_file in member.certificate_files() {
        let trust = &member.host.facts.certificates(*certificate_file.ports.first().unwrap_or(&Role::Client)).trust;
        let signing = signing_for(&inputs.observation.authorities, trust, certificate_file.chain);
        let issuers = inputs
            .observation
            .authorities
            .iter()
            .filter(|known| certificate_file.leaf.was_issued_by(&known.certificate));
        let issuer = issuers.max_by_key(|known| (!known.keys.is_empty(), known.certificate.not_after));
        let expires = issuer.map_or(i64::MAX, |ca| ca.certificate.not_after).min(certificate_file.leaf.not_after);
        if deadline.is_some_and(|deadline| expires > deadline) {
            continue;
        }
        if let Some(role) = certificate_file.ports.first().filter(|_| member.host.spec.certificates.is_some()) {
            renewals.extend(supplied_for(findings, member, &certificate_file, (*role, deadline), signing.anchors));
            continue;
        }
        let Some(signer) = issuer.filter(|known| !known.keys.is_empty()).map(|known| &known.certificate) else {
            let remedy = "Set etcd_ca_key_file or etcd_certs_dir, or replace the CA with `rotate-certs --ca`.";
            let problem = Problem { remedy: Some(remedy.into()), ..Blocker::missing_ca_key(&signing).explain() };
            if certificate_file.ports.is_empty() {
                findings.warn(problem)
            } else {
                findings.refuse(RollBlocker::CannotUpdateMember(problem))
            }
            continue;
        };
        if signer.not_after <= deadline.unwrap_or(member.now()) {
            let cause = format!("the CA {} is valid only until {}", signer.subject, date(signer.not_after));
            findings.refuse(RollBlocker::CannotUpdateMember(
                Problem::new(cause).remedy("Replace the CA with `scaleup rotate-certs --ca`."),
            ));
        }
        let tail = certificate_file.intermediates(member.now());
        let (like, signer) = (certificate_file.leaf.clone().into(), signer.clone().into());
        renewals.push(certificate_file.renewed(Source::Issue { like, signer, tail, cross_signer: None }));
    }
    member.renewing(renewals)
}

/// Returns a renewal with the certificate from `etcd_certs_dir`. Returns `None` if the host already has that
/// certificate, or if it is missing or unfit, which records a blocker.
fn supplied_for(
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    certificate_file: &CertificateFile<'_>,
    (role, deadline): (Role, Option<i64>),
    trust: Vec<Certificate>,
) -> Option<Renewal> {
    let advertised = certificate_file.ports.iter().flat_map(|role| member.settings.advertised(*role));
    let names = advertised.map(|url| url.address).filter(|name| certificate_file.leaf.covers(name)).collect();
    let usages = super::certificate_source::usages(*certificate_file.ports.last()?);
    supplied_certificate(findings, member.host, role, &Requirement { trust, names, usages, ..Requirement::default() })?;
    let supplied = member.host.spec.certificates.as_ref()?.identity(role)?;
    if let Some(leaf) =
        supplied.chain.first().filter(|leaf| deadline.is_some_and(|deadline| leaf.not_after <= deadline))
    {
        let cause = format!("its certificate in etcd_certs_dir is valid only until {}", date(leaf.not_after));
        findings.refuse_update(member.host.name, cause, "Put a newer certificate in etcd_certs_dir.");
    }
    (supplied.chain != certificate_file.chain).then(|| certificate_file.renewed(Source::Supplied(role)))
}
