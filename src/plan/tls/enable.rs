//! Plans `etcd_tls=true` for a cluster that runs in plain text. It takes three passes, each over all members.
//!
//! First each member gets certificates, so that it can connect to a peer that has TLS, and serves clients both with and
//! without TLS. Then each moves its peer port to TLS. Last, once the clients have moved, each advertises TLS to them
//! and closes its plaintext listeners, on loopback too. So a client that follows the advertised URLs is at no more risk
//! than any other.

use super::certificate_source::Placement;
use super::policy::Policy;
use crate::address::Address;
use crate::etcd::{Role, Settings, Url};
use crate::model::KnownAuthority;
use crate::pki::{Allowed, Certificate};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::addresses::{Addresses, choose_addresses};
use crate::plan::membership::classify::CurrentMember;
use crate::plan::preflight::restartable::not_mounted;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::rolling::step::checked_roll;
use crate::plan::rolling::{Roll, may_be_rolled};
use crate::plan::tls::add_ca::refuse_key_in_the_way;
use crate::plan::tls::ca_key::cas_to_keep;
use crate::plan::tls::certificate_source::plan_tls;
use crate::plan::tls::policy::first_bundle;
use crate::plan::{Operation, Plan, Provision, Tls, signing_for};
use crate::problem::Problem;
use crate::spec::{OperationFilter, Purpose};

impl CurrentMember<'_> {
    /// Returns the stored peer URL, if it is in plain text.
    fn plain_peer_url(&self) -> Option<Url> {
        self.observed.member.peer_url().filter(|url| !url.tls)
    }

    pub fn lacks_tls(&self) -> bool {
        Role::BOTH.iter().any(|role| self.settings.has_plaintext(*role)) || self.plain_peer_url().is_some()
    }

    fn needs_certificates(&self, role: Role) -> bool {
        let listeners = self.settings.outermost_listeners(role);
        let own = self.host.facts.certificates(role);
        let has_them = match role {
            Role::Client => listeners.iter().any(|url| url.tls),
            Role::Peer => !own.chain.is_empty() && !own.trust.is_empty(),
        };
        listeners.iter().any(|url| !url.tls) && !has_them
    }

    /// Returns its client listeners, with a TLS listener beside each of the outermost.
    fn client_listeners_both_ways(&self) -> String {
        let outermost = self.settings.outermost_listeners(Role::Client);
        map_urls(&self.settings.listen_text(Role::Client), |url| {
            let with_tls = outermost.contains(&url).then(|| Url { tls: true, ..url.clone() });
            [url].into_iter().chain(with_tls).collect()
        })
    }

    /// Returns the settings that move all of a port's listeners and advertised URLs to TLS.
    fn settings_with_tls_only(&self, role: Role) -> Settings {
        let with_tls = |list: &str| map_urls(list, |url| vec![Url { tls: true, ..url }]);
        let mut settings = Settings::default();
        settings.set(role.listen_key(), with_tls(&self.settings.listen_text(role)));
        settings.set(role.advertise_key(), with_tls(&self.settings.advertise_text(role)));
        if role == Role::Client
            && let Some(list) = self.settings.get("listen-client-http-urls")
        {
            settings.set("listen-client-http-urls", with_tls(list));
        }
        settings
    }
}

/// Replaces each URL in a comma-separated list, and drops duplicates. Unix sockets stay, and so does the spelling of
/// each URL that doesn't change.
fn map_urls(list: &str, replace: impl Fn(Url) -> Vec<Url>) -> String {
    let mut texts: Vec<String> = Vec::new();
    for text in list.split(',').map(str::trim).filter(|text| !text.is_empty()) {
        let replacements = match text.parse::<Url>() {
            Ok(url) => {
                let spelled = |new: Url| if new == url { text.to_owned() } else { new.to_string() };
                replace(url.clone()).into_iter().map(spelled).collect()
            }
            Err(()) => vec![text.to_owned()],
        };
        for replacement in replacements {
            if !texts.contains(&replacement) {
                texts.push(replacement);
            }
        }
    }
    texts.join(",")
}

/// Plans the first pass that has anything to do. The later passes are the plan's predicted operations.
pub fn plan_move_to_tls(inputs: &Inputs<'_>, findings: &mut Findings, members: &[CurrentMember<'_>]) -> Plan {
    if inputs.spec.tls != Some(true) || !members.iter().any(CurrentMember::lacks_tls) {
        return Plan::default();
    }
    if let Some(host) =
        inputs.spec.run_options.outside_limit.iter().find(|host| inputs.cluster.member_on(host).is_some())
    {
        findings.refuse_update(
            host,
            "this host is outside --limit, but turning TLS on must include every member",
            "Run without --limit.",
        );
    }
    let (mut passes, mut signers) = ([Vec::new(), Vec::new(), Vec::new()], Vec::<KnownAuthority>::new());
    let policy = policy_for(inputs, members);
    for member in members {
        let rolls = [certificate_roll(inputs, findings, member, &policy), peer_encryption(member), closing(member)];
        for (pass, roll) in passes.iter_mut().zip(rolls) {
            let roll = roll.filter(|roll| may_be_rolled(inputs, member, roll.purpose));
            pass.extend(roll.map(|roll| checked_roll(inputs, findings, member, roll)));
        }
    }
    // After an interrupted run, a member may listen with TLS while its stored URL is still plain. No peer can connect to it,
    // so that URL is corrected before any other member restarts.
    passes[1].sort_by_key(|operation| operation.roll().is_some_and(|roll| roll.restarts));
    let issues = |operation: &Operation| {
        let mut ports = operation.config().client.tls.iter().chain(&operation.config().peer.tls);
        ports.any(|tls| matches!(tls.provision, Provision::Issue { .. }))
    };
    signers.extend(policy.signing.signer.filter(|_| passes[0].iter().any(issues)));
    if inputs.spec.run_options.left_out.contains(&OperationFilter::ClosePlaintext)
        && passes[..2].iter().any(|pass| !pass.is_empty())
    {
        passes[2].clear();
    }
    if !passes[2].is_empty() {
        findings.warn(
            Problem::new("clients that scaleup doesn't manage lose the plaintext ports, and will need a certificate")
                .remedy("To move those clients first, add --skip close-plaintext, and use `scaleup client-cert`."),
        );
    }
    let mut passes = passes.into_iter().filter(|pass| !pass.is_empty());
    let (operations, later) = (passes.next().unwrap_or_default(), passes.flatten().collect::<Vec<_>>());
    Plan { operations, predicted: (!later.is_empty()).then_some(later), signers, ..Plan::default() }
}

/// Returns a placeholder for the roll that closes a converted member's plaintext listener. The member keeps that
/// listener until its clients have moved, and the roll is planned again then.
pub fn closing_after_conversion(
    inputs: &Inputs<'_>,
    members: &[CurrentMember<'_>],
    membership: &Plan,
) -> Option<Operation> {
    let converted = membership.all_operations().find(|operation| matches!(operation, Operation::Convert(_)))?;
    let member = members.iter().find(|member| member.host.name == converted.subject())?;
    let client = &converted.config().client;
    let keeps_plaintext = client.url.tls && client.listen_urls.iter().any(|url| url.starts_with("http://"));
    (inputs.spec.tls == Some(true) && keeps_plaintext)
        .then(|| Operation::Roll(Roll::new(member, Purpose::ClosePlaintext)))
}

/// Returns the TLS policy for all members. It uses the CAs that some member already trusts, if any does.
fn policy_for(inputs: &Inputs<'_>, members: &[CurrentMember<'_>]) -> Policy {
    let trusted = members.iter().flat_map(|member| [&member.host.facts.peer.trust, &member.host.facts.client.trust]);
    let has_key = |member: &&CurrentMember<'_>| {
        inputs.observation.authorities.iter().any(|known| known.key_hosts().contains(member.host.name))
    };
    let first = || Some(first_bundle(inputs, members.iter().find(has_key).or(members.first())?.host));
    let bundle: Vec<Certificate> =
        trusted.into_iter().find(|bundle| !bundle.is_empty()).cloned().or_else(first).unwrap_or_default();
    let signing = signing_for(&inputs.observation.authorities, &bundle, &[]);
    Policy { bundle, demands_certificates: true, signing, allowed: Allowed::default() }
}

fn certificate_roll(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    policy: &Policy,
) -> Option<Roll> {
    let roles: Vec<Role> = Role::BOTH.into_iter().filter(|role| member.needs_certificates(*role)).collect();
    roles.first()?;
    let (mut settings, mut ports) = (Settings::default(), Vec::new());
    for role in roles {
        let tls = port_files(inputs, findings, member, role, policy)?;
        settings.set(&role.key("cert-file"), &tls.cert_file);
        settings.set(&role.key("key-file"), &tls.key_file);
        settings.set(&role.key("trusted-ca-file"), tls.trusted_ca_file.as_deref().unwrap_or_default());
        settings.set(&role.key("client-cert-auth"), true);
        if role == Role::Client {
            settings.set(role.listen_key(), member.client_listeners_both_ways());
            // etcd refuses to start if the listeners are set and the advertised URLs are not.
            settings.set(role.advertise_key(), member.settings.advertise_text(role));
        }
        ports.push((role, tls));
    }
    let mut roll = Roll::with_settings(member, Purpose::Certify, &settings);
    for (role, tls) in ports {
        *role.pick(&mut roll.config.client.tls, &mut roll.config.peer.tls) = Some(tls);
    }
    let own = policy.signing.signer.as_ref().filter(|known| known.is_kept_by_members());
    roll.config.kept_cas =
        cas_to_keep(inputs, member.host, &roll.config, own.map(|own| own.certificate.clone()).as_slice());
    refuse_key_in_the_way(inputs, findings, &roll.config);
    Some(roll)
}

fn port_files(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    role: Role,
    policy: &Policy,
) -> Option<Tls> {
    let peers = inputs.cluster.members.iter().filter_map(|observed| observed.member.routable_peer_url());
    let others: Vec<Address> = peers.map(|url| url.address).collect();
    let record = &member.observed.member;
    let own = record.routable_peer_url().or(record.routable_client_url()).map(|url| url.address);
    let addresses = if own.is_none() && others.is_empty() {
        Addresses::loopback()
    } else {
        choose_addresses(findings, member.host, own.clone(), &others)?
    };
    let advertised = Role::BOTH.into_iter().flat_map(|role| member.settings.advertised(role));
    let names_in_use = advertised.map(|url| url.address).chain(own).filter(Address::is_routable).collect();

    let folder = member.instance.conf_dir();
    if member.instance.unit.iter().any(|unit| unit.host_path(&folder).is_none()) {
        let why = not_mounted(&member.instance.label(), &folder);
        return findings.block(RollBlocker::CannotRestart { host: member.host.name.to_owned(), why });
    }
    let trusts_it = |role: &Role| member.host.facts.certificates(*role).trust == policy.bundle;
    let trusted = Role::BOTH.into_iter().find(trusts_it).and_then(|role| member.settings.trust_file(role));
    // The other port may already use files with the usual names.
    let other = member.host.facts.certificates(role.pick(Role::Peer, Role::Client));
    let stem = role.file_stem().to_owned() + if other.chain.is_empty() { "" } else { "-only" };
    let ca = if other.chain.is_empty() { "ca".to_owned() } else { format!("{stem}-ca") };
    let placement = Placement {
        role,
        cert_file: format!("{folder}/{stem}.crt"),
        key_file: format!("{folder}/{stem}.key"),
        trusted_ca_file: trusted.map_or(format!("{folder}/{ca}.crt"), |file| member.instance.absolute(file)),
        present: None,
        earlier: None,
        names_in_use,
    };
    Some(plan_tls(findings, member.host, &record.name, &addresses, policy, placement))
}

fn peer_encryption(member: &CurrentMember<'_>) -> Option<Roll> {
    let mut settings = Settings::default();
    if member.settings.has_plaintext(Role::Peer) {
        settings = member.settings_with_tls_only(Role::Peer);
    }
    let roll = Roll::with_settings(member, Purpose::Encrypt, &settings);
    let new_peer_url = member.plain_peer_url().map(|url| Url { tls: true, ..url });
    let restarts = !roll.settings.is_empty();
    (restarts || new_peer_url.is_some()).then_some(Roll { restarts, new_peer_url, ..roll })
}

fn closing(member: &CurrentMember<'_>) -> Option<Roll> {
    let roll = || Roll::with_settings(member, Purpose::ClosePlaintext, &member.settings_with_tls_only(Role::Client));
    member.settings.has_plaintext(Role::Client).then(roll)
}
