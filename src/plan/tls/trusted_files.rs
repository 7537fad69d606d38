//! One member's trusted CA files, and the CAs' keys on its host, at each step of a CA's rotation.

use crate::etcd::{Role, Settings};
use crate::model::path::folder_of;
use crate::model::{CaRotation, KnownAuthority, NEXT_CA, NEXT_PEER_CA, PEER_CA};
use crate::pki::Certificate;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::rolling::Roll;
use crate::spec::Purpose;

impl CurrentMember<'_> {
    pub fn trusts_any(&self, authorities: &[Certificate]) -> bool {
        Role::BOTH.iter().flat_map(|role| &self.host.facts.certificates(*role).trust).any(|ca| authorities.contains(ca))
    }

    fn other_instances_files(&self, setting: &str) -> Vec<String> {
        self.host.facts.basic_facts.other_instances.iter().flat_map(|one| one.tls_files(setting)).collect()
    }

    /// Whether another etcd on its host uses one of its trusted CA files or certificates.
    pub fn shares_files_with_other_instance(&self) -> bool {
        let shares = |setting: &str| {
            self.instance.tls_files(setting).iter().any(|file| self.other_instances_files(setting).contains(file))
        };
        shares("trusted-ca-file") || shares("cert-file")
    }

    /// Returns a new path for a port's trusted CA file, as etcd would see it, if other programs may use the present
    /// file too.
    pub fn own_trust_file(&self, role: Role) -> Option<String> {
        let file = self.instance.readable_path(self.settings.trust_file(role)?);
        let is_shared = !file.contains("etcd")
            || file.starts_with("/proc/")
            || self.other_instances_files("trusted-ca-file").contains(&file);
        // The name contains the port, which no other etcd on the host has.
        is_shared.then(|| format!("{}/etcd-{}-ca.crt", self.instance.conf_dir(), self.port(role)))
    }

    /// Returns a roll that applies `change` to each trusted CA file. It restarts the member only if a file changes.
    fn retrusting(&self, purpose: Purpose, rotation: &CaRotation, change: impl Fn(&mut Vec<Certificate>)) -> Roll {
        let (mut settings, mut bundles) = (Settings::default(), Vec::new());
        for role in Role::BOTH {
            let trust = &self.host.facts.certificates(role).trust;
            let mut bundle = trust.clone();
            change(&mut bundle);
            if let Some(own) = self.own_trust_file(role).filter(|_| bundle != *trust) {
                let keys = ["trusted-ca-file", "ca-file"].map(|key| role.key(key));
                keys.iter().filter(|key| self.settings.get(key).is_some()).for_each(|key| settings.set(key, &own));
            }
            bundles.push((role, bundle));
        }
        let mut roll = if settings.iter().next().is_some() {
            Roll::with_settings(self, purpose, &settings)
        } else {
            Roll::new(self, purpose)
        };
        for (role, bundle) in bundles {
            let Some(present) = self.settings.trust_file(role) else { continue };
            let file = match self.own_trust_file(role) {
                Some(own) => roll.config.host_path(&own),
                None => self.instance.readable_path(present),
            };
            if let Some(tls) = role.pick(&mut roll.config.client.tls, &mut roll.config.peer.tls) {
                tls.bundle.clone_from(&bundle);
            }
            let is_listed = roll.authorities.bundles.iter().any(|(known, _)| *known == file);
            if bundle != self.host.facts.certificates(role).trust && !is_listed {
                roll.authorities.bundles.push((file, bundle));
            }
        }
        roll.authorities.rotation = Some(rotation.clone().into());
        Roll { restarts: !roll.authorities.bundles.is_empty(), ..roll }
    }

    /// Returns a roll that adds each old CA's successor to the files that have that old CA. `known` holds all the CAs
    /// that were found.
    pub fn trusting(&self, rotation: &CaRotation, known: &[KnownAuthority]) -> Roll {
        let mut roll = self.retrusting(Purpose::Trust, rotation, |bundle| {
            for old in rotation.old.iter().filter(|old| bundle.contains(old)).collect::<Vec<_>>() {
                let new = rotation.successor_of(old);
                if !bundle.contains(new) {
                    bundle.push(new.clone());
                }
            }
        });
        // Where the file is shared with a client, the other cluster's rotation may have added the new CA to it already.
        let has_begun = self.host.facts.ca_rotation.as_ref().is_some_and(|own| own.new == rotation.new);
        roll.restarts |= rotation.is_old_shared && !has_begun;
        for new in new_authorities(rotation, known) {
            if new.has_key_for_members() && new.key_files_on(self.host.name).is_empty() {
                let [next, _] = self.key_stems(&roll, rotation, new, known);
                roll.authorities.key_files.push((new.certificate.clone(), format!("{next}.key")));
            }
        }
        roll
    }

    /// Returns a roll that removes the old CAs from the trusted CA files. A new CA's key takes the old key's place, so
    /// that an installer finds it beside the certificate.
    pub fn distrusting(&self, rotation: &CaRotation, known: &[KnownAuthority]) -> Roll {
        let mut roll =
            self.retrusting(Purpose::Distrust, rotation, |bundle| bundle.retain(|ca| !rotation.old.contains(ca)));
        for new in new_authorities(rotation, known) {
            let is_replaced = |old: &&KnownAuthority| {
                rotation.old.contains(&old.certificate) && *rotation.successor_of(&old.certificate) == new.certificate
            };
            // Another system may use the old CA too, so only a key that is clearly this etcd's is replaced or deleted.
            let facts = self.host.facts;
            let has_all_moved_on = facts.other_instances_tls.trust.contains(&rotation.new);
            let has_other_etcd = !facts.basic_facts.other_instances.is_empty() && !has_all_moved_on;
            let is_ours =
                |path: &String| folder_of(path).contains("etcd") && !rotation.is_old_shared && !has_other_etcd;
            let old_keys = known.iter().filter(is_replaced).flat_map(|old| old.key_files_on(self.host.name));
            let old_keys: Vec<String> = old_keys.collect();
            if !new.has_key_for_members() {
                roll.authorities.obsolete_files.extend(old_keys.into_iter().filter(is_ours));
                continue;
            }
            let ([next, kept], present) =
                (self.key_stems(&roll, rotation, new, known), new.key_files_on(self.host.name));
            let kept = format!("{kept}.key");
            let mut paths: Vec<String> = old_keys.into_iter().filter(|path| is_ours(path) && *path != kept).collect();
            if !present.contains(&kept) {
                paths.push(kept);
            }
            roll.authorities.key_files.extend(paths.into_iter().map(|path| (new.certificate.clone(), path)));
            if present.contains(&format!("{next}.key")) {
                roll.authorities.obsolete_files.extend(["key", "crt"].map(|ending| format!("{next}.{ending}")));
            }
        }
        roll
    }

    /// Returns the path of a new CA's files during the rotation, and their path afterwards, each without an extension.
    fn key_stems(
        &self,
        roll: &Roll,
        rotation: &CaRotation,
        new: &KnownAuthority,
        known: &[KnownAuthority],
    ) -> [String; 2] {
        let stems = if new.certificate == rotation.new {
            [NEXT_CA, self.host.stem_for(&new.certificate, &roll.config, known)]
        } else {
            [NEXT_PEER_CA, PEER_CA]
        };
        stems.map(|stem| format!("{}/{stem}", roll.config.host_path(&roll.config.conf_dir)))
    }
}

pub fn new_authorities<'k>(rotation: &CaRotation, known: &'k [KnownAuthority]) -> Vec<&'k KnownAuthority> {
    rotation.new_authorities().filter_map(|new| known.iter().find(|known| known.certificate == *new)).collect()
}
