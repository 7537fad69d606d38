//! `rotate-certs --ca` and `--drop-old-ca`: all trust both CAs, then all get new certificates, then the old CA goes.

use super::renewal::Holding;
use super::{Roll, Source};
use crate::etcd::Role;
use crate::host::CaRotation;
use crate::host::path::folder_of;
use crate::observe::{KnownAuthority, NEXT_CA};
use crate::pki::Certificate;
use crate::plan::clients::{self, Turnover};
use crate::plan::roster::Settled;
use crate::plan::{Blocker, Job, Plan, Planner};
use crate::problem::Problem;
use crate::spec::Purpose;

impl Settled<'_> {
    fn trusts_any(&self, authorities: &[Certificate]) -> bool {
        Role::BOTH.iter().flat_map(|role| &self.host.facts.certificates(*role).trust).any(|ca| authorities.contains(ca))
    }

    /// A restart, with each trusted CA file as `change` makes it.
    fn retrusting(&self, purpose: Purpose, rotation: &CaRotation, change: impl Fn(&mut Vec<Certificate>)) -> Roll {
        let mut roll = Roll::new(self, purpose);
        for role in Role::BOTH {
            let trust = &self.host.facts.certificates(role).trust;
            let Some(file) = self.settings.trust_file(role).filter(|_| !trust.is_empty()) else { continue };
            let (file, mut bundle) = (self.installation.readable_path(file), trust.clone());
            change(&mut bundle);
            role.pick(&mut roll.config.client.tls, &mut roll.config.peer.tls)
                .iter_mut()
                .for_each(|tls| tls.bundle.clone_from(&bundle));
            if bundle != *trust && roll.authorities.bundles.iter().all(|(known, _)| *known != file) {
                roll.authorities.bundles.push((file, bundle));
            }
        }
        roll.authorities.rotation = Some(rotation.clone().into());
        Roll { restarts: !roll.authorities.bundles.is_empty(), ..roll }
    }
}

impl<'a> Planner<'a> {
    pub(super) fn rotation(&mut self, drops_old: bool) -> Option<Plan> {
        let members = self.members_with_tls()?;
        if let Some(host) = self.wish.orders.spared.iter().find(|host| self.cluster.seat_of(host).is_some()) {
            self.object(host, "outside --limit, but a CA's rotation takes every member", "Limit only the clients.");
        }
        let (rotation, new) = self.rotation_under_way(&members, drops_old)?;
        let trust: Vec<(&Settled<'a>, Roll)> =
            members.iter().map(|member| (member, trusting(member, &rotation, new))).collect();
        let is_dead = |ca: &Certificate| members.iter().any(|member| ca.not_after < member.now());
        let is_stranded = |member: &Settled<'_>| {
            let is_half_revived = member.host.facts.ca_rotation.is_some() && !self.cluster.has_quorum();
            (member.has_expired() || is_half_revived) && self.is_open_to(member, Purpose::Renew)
        };
        let cannot_renew = rotation.old.iter().any(|ca| is_dead(ca) || !self.has_key_of(ca));
        if !drops_old && cannot_renew && members.iter().any(is_stranded) {
            return Some(self.revival_under(&rotation, new, trust));
        }
        if let Some(revival) = (!drops_old).then(|| self.revival(&members, Some(0))).flatten() {
            return Some(revival);
        }
        self.require_all_well();
        let is_due = |roll: &Roll| roll.restarts || !roll.authorities.key_files.is_empty();
        let trust = trust.into_iter().filter(|(_, roll)| is_due(roll)).collect::<Vec<_>>();
        let trust: Vec<Job> = trust.into_iter().map(|(member, roll)| self.checked(member, roll)).collect();

        // Clients first, as they must trust the new CA before any member shows it.
        let mut reissue = self.clients_turns(&Turnover::Adopt(&rotation.new), drops_old);
        for member in &members {
            let roll = member.renewing(self.renewals_under(member, &rotation, drops_old));
            reissue.extend(roll.map(|roll| self.checked(member, roll)));
        }
        let mut distrust = Vec::new();
        if drops_old {
            for member in &members {
                let roll = self.distrusting(member, &rotation, new);
                let is_due = is_due(&roll) || !roll.authorities.obsolete_files.is_empty();
                distrust.extend(is_due.then(|| self.checked(member, roll)));
            }
            distrust.extend(self.clients_turns(&Turnover::Drop(&rotation.old), true));
        }
        self.warn(notice(drops_old));

        let mut parts = [trust, reissue, distrust].into_iter().filter(|part| !part.is_empty());
        let (jobs, later) = (parts.next().unwrap_or_default(), parts.flatten().collect::<Vec<_>>());
        Some(Plan {
            signers: self.signers_of(&[&jobs[..], &later].concat()),
            client_bundle: (later.is_empty() && !drops_old).then(|| bundle(&rotation)),
            ends_rotation: later.is_empty() && drops_old,
            sequel: (!later.is_empty()).then_some(later),
            jobs,
            ..Plan::default()
        })
    }

    /// The one that the hosts have a note of, or else a new one. With it, the new CA's keys.
    fn rotation_under_way(
        &mut self,
        members: &[Settled<'_>],
        drops_old: bool,
    ) -> Option<(CaRotation, &'a KnownAuthority)> {
        let authorities = &self.observation.authorities;
        let with_key =
            |ca: &Certificate| authorities.iter().find(|known| known.certificate == *ca && !known.keys.is_empty());
        let is_trusted = |all: &[Certificate]| members.iter().any(|member| member.trusts_any(all));
        let noted = members.iter().filter_map(|member| member.host.facts.ca_rotation.as_ref());
        let mut noted =
            noted.filter(|one| is_trusted(std::slice::from_ref(&one.new)) && (drops_old || is_trusted(&one.old)));
        if let Some(rotation) = noted.clone().find(|one| is_trusted(&one.old)).or_else(|| noted.next()) {
            let subjects = vec![rotation.new.subject.clone()];
            return Some((
                rotation.clone(),
                with_key(&rotation.new).or_else(|| self.block(Blocker::MissingCaKey { subjects }))?,
            ));
        }
        if drops_old {
            let problem = Problem::new("no rotation of the CA is under way");
            return self.block(Blocker::Upkeep(problem.remedy("Begin one with `scaleup rotate-certs --ca`.")));
        }
        let chains =
            || members.iter().flat_map(|member| Role::BOTH.map(|role| &member.host.facts.certificates(role).chain));
        let is_in_use = |ca: &&Certificate| chains().flatten().any(|link| link.was_issued_by(ca));
        let old: Vec<Certificate> =
            authorities.iter().map(|known| &known.certificate).filter(is_in_use).cloned().collect();
        let supplied = self.wish.authority.certificates.iter().filter(|ca| !old.contains(ca)).find_map(with_key);
        let new = supplied.or_else(|| self.observation.spare_authority())?;
        members.iter().for_each(|member| self.require_own_authority(member, &old));
        Some((CaRotation { version: Default::default(), new: new.certificate.clone(), old }, new))
    }

    fn require_own_authority(&mut self, member: &Settled<'_>, old: &[Certificate]) {
        let (host, facts) = (member.host.name, member.host.facts);
        let neighbours: Vec<String> =
            facts.survey.neighbours.iter().flat_map(|one| one.tls_files("trusted-ca-file")).collect();
        let files = Role::BOTH.into_iter().filter_map(|role| member.settings.trust_file(role));
        for file in files.map(|file| member.installation.readable_path(file)) {
            if !file.contains("etcd") || file.starts_with("/proc/") || neighbours.contains(&file) {
                self.object(host, format!("{file} may not be this member's alone"), "Give etcd a copy of its own.");
            }
        }
        let [clients, peers] = [&facts.client.trust, &facts.peer.trust];
        if !member.trusts_any(old) || peers.is_empty() && !facts.peer.chain.is_empty() {
            let cause = "no trusted CA file of its has the CA that its certificates are from";
            self.object(host, cause, "Without --ca, its certificates are renewed all the same.");
        }
        if !peers.is_empty() && clients.iter().any(|ca| old.contains(ca) && !peers.contains(ca)) {
            let cause = "its peers have a CA of their own, and one new CA would let any client pass for a peer";
            self.object(host, cause, "Add new CAs to its files yourself, restart, and supply etcd_certs_dir.");
        }
    }

    fn has_key_of(&self, ca: &Certificate) -> bool {
        self.observation.authorities.iter().any(|known| known.certificate == *ca && !known.keys.is_empty())
    }

    fn clients_turns(&mut self, turnover: &Turnover<'_>, is_needed: bool) -> Vec<Job> {
        let (turns, obstacles) = clients::turn_over(self.wish, self.observation, turnover);
        for problem in obstacles {
            if is_needed { self.refuse(Blocker::Client(problem)) } else { self.warn(problem) }
        }
        turns
    }

    /// A client that knows only the old CA can verify a new server certificate as long as the old CA vouches for the new.
    /// Where it can't, that certificate waits until the old CA is dropped.
    fn renewals_under(&mut self, member: &Settled<'_>, rotation: &CaRotation, drops_old: bool) -> Vec<super::Renewal> {
        let mut renewals = Vec::new();
        for holding in member.holdings() {
            let is_new = holding.leaf.was_issued_by(&rotation.new);
            let is_from_old = |holding: &Holding<'_>| {
                rotation.old.iter().find(|ca| holding.chain.iter().any(|link| link.was_issued_by(ca)))
            };
            let Some(old) = is_from_old(&holding).filter(|_| drops_old || !is_new) else { continue };
            let needs_sponsor = holding.ports.contains(&Role::Client) && !drops_old && old.not_after > member.now();
            let can_sponsor = self.has_key_of(old) && old.allows_intermediates;
            if needs_sponsor && !can_sponsor && holding.leaf.not_after > member.now() {
                let cause =
                    "the old CA can't vouch for the new, so the servers' certificates change only with --drop-old-ca";
                self.warn(Problem::new(cause));
                continue;
            }
            let (like, signer) = (holding.leaf.clone().into(), rotation.new.clone().into());
            let sponsor = (needs_sponsor && can_sponsor).then(|| old.clone().into());
            renewals.push(holding.renewed(Source::Issue { like, signer, tail: Vec::new(), sponsor }));
        }
        renewals
    }

    /// Where the old CA can issue nothing, nobody can connect, so the members take all of it in one restart, together.
    fn revival_under(&mut self, rotation: &CaRotation, new: &KnownAuthority, trust: Vec<(&Settled<'_>, Roll)>) -> Plan {
        let mut jobs = Vec::new();
        for (member, roll) in trust {
            let renewals = self.renewals_under(member, rotation, false);
            jobs.push(self.revived(
                member,
                Roll { purpose: Purpose::Renew, restarts: true, pauses_writes: true, renewals, ..roll },
            ));
        }
        Plan { jobs, sequel: Some(Vec::new()), signers: vec![new.clone()], ..Plan::default() }
    }

    /// The new key takes the old one's place, so that an installer finds it beside the certificate.
    fn distrusting(&self, member: &Settled<'_>, rotation: &CaRotation, new: &KnownAuthority) -> Roll {
        let mut roll =
            member.retrusting(Purpose::Distrust, rotation, |bundle| bundle.retain(|ca| !rotation.old.contains(ca)));
        // The old CA may be another system's too.
        let is_etcds = |path: &String| folder_of(path).contains("etcd");
        let olds = self.observation.authorities.iter().filter(|known| rotation.old.contains(&known.certificate));
        let (old_keys, kept) =
            (olds.flat_map(|old| old.key_files_on(member.host.name)).filter(is_etcds), roll.config.kept_key_file());
        if !new.has_key_for_members() {
            roll.authorities.obsolete_files = old_keys.collect();
            return roll;
        }
        let present = new.key_files_on(member.host.name);
        roll.authorities.key_files =
            old_keys.filter(|path| *path != kept).chain((!present.contains(&kept)).then_some(kept.clone())).collect();
        let next = next_stem(&roll);
        if present.contains(&format!("{next}.key")) {
            roll.authorities.obsolete_files = ["key", "crt"].map(|ending| format!("{next}.{ending}")).into();
        }
        roll
    }
}

fn next_stem(roll: &Roll) -> String {
    format!("{}/{NEXT_CA}", roll.config.host_path(&roll.config.conf_dir))
}

fn trusting(member: &Settled<'_>, rotation: &CaRotation, new: &KnownAuthority) -> Roll {
    let add =
        |bundle: &mut Vec<Certificate>| bundle.extend((!bundle.contains(&rotation.new)).then(|| rotation.new.clone()));
    let mut roll = member.retrusting(Purpose::Trust, rotation, add);
    if new.has_key_for_members() && new.key_files_on(member.host.name).is_empty() {
        roll.authorities.key_files.push(format!("{}.key", next_stem(&roll)));
    }
    roll
}

fn bundle(rotation: &CaRotation) -> Vec<Certificate> {
    rotation.old.iter().chain([&rotation.new]).cloned().collect()
}

fn notice(drops_old: bool) -> Problem {
    match drops_old {
        true => {
            Problem::new("any client whose certificate is from the old CA, or that trusts only that CA, is LOCKED OUT")
                .remedy("scaleup sees to the clients that it manages. `scaleup client-cert` serves the others.")
        }
        false => Problem::new("the old CA stays trusted").remedy(
            "Give the clients that scaleup doesn't manage the bundle and a certificate from `scaleup client-cert`. \
             Then run `scaleup rotate-certs --drop-old-ca`.",
        ),
    }
}
