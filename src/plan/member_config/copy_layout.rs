//! Gives a new member the file layout of a member, so that the installer that set up the member can manage the new
//! member too.

use super::addresses::Addresses;
use super::copy_unit::{can_inherit, in_place_of_a_volume, made_over};
use super::runtime::Software;
use super::substitute::Substitutions;
use super::{ClientCertificate, Inheritance, without_trial_folder};
use crate::etcd::{Role, Settings, settings};
use crate::model::config_format::manifest::CLIENT_URL_ANNOTATION;
use crate::model::config_format::text;
use crate::model::env_file::Variables;
use crate::model::path::{beneath, name_of};
use crate::model::{DEFAULT_DATA_DIR, EtcdInstance, File, KeyPlace, Runtime, StoredFile, Unit, UnitFile, env_file};
use crate::pki::{Certificate, Request, Usage};
use crate::plan::MemberConfig;
use crate::plan::membership::classify::{CurrentMember, MembershipDiff, ReachableHost};
use crate::plan::tls::certificate_source::Placement;
use crate::plan::tls::policy::Security;

/// A new member's file layout, and the member that it is copied from. A host that was a member copies its own.
pub struct Layout<'a> {
    source: ReachableHost<'a>,
    instance: &'a EtcdInstance,
    substitutions: Substitutions,
    /// The config folder. This and `data_dir` are the paths as etcd sees them.
    pub conf_dir: String,
    pub data_dir: String,
    /// The source's unit, adapted for the new member. `None` if the new member gets a package's unit, or one from a
    /// template.
    pub unit: Option<Unit>,
}

/// The host, name, addresses and software that the new member is to have.
pub struct NewMemberIdentity<'a> {
    pub host: ReachableHost<'a>,
    pub name: &'a str,
    pub addresses: &'a Addresses,
    pub software: &'a Software,
    /// Its host still has the unit and config that it ran as a member.
    pub is_rebuilt: bool,
}

/// Returns a member that has this `runtime`, or the reference member `model` if none has.
pub fn member_like<'r, 'a>(
    diff: &'r MembershipDiff<'a>,
    reference_member: &'r CurrentMember<'a>,
    runtime: Runtime,
) -> &'r CurrentMember<'a> {
    let mut members = [reference_member].into_iter().chain(&diff.serving);
    members.find(|member| member.instance.runtime() == Some(runtime)).unwrap_or(reference_member)
}

impl<'a> Layout<'a> {
    pub fn new(source: ReachableHost<'a>, instance: &'a EtcdInstance, new_member: &NewMemberIdentity<'_>) -> Self {
        let spec = new_member.host.spec;
        let unit = instance.unit.as_ref().filter(|unit| can_inherit(instance, unit, source, new_member));
        let mut substitutions = Substitutions::default();
        let mut settle = |inside: String, requested: Option<&String>| {
            let outside = instance.unit.as_ref().and_then(|unit| unit.host_path(&inside)).unwrap_or(inside.clone());
            let own = requested.unwrap_or(&outside).clone();
            substitutions.replace(&outside, &own);
            // The source may name the new folder already, and the old one's path may be the start of that.
            substitutions.replace(&own, &own);
            if unit.is_some() && inside != outside { inside } else { own }
        };
        let usual_data_dir = in_place_of_a_volume(instance, &instance.data_dir(), DEFAULT_DATA_DIR);
        let usual_conf_dir = in_place_of_a_volume(instance, &instance.conf_dir(), "/etc/etcd");
        let data_dir =
            settle(without_trial_folder(&instance.data_dir()), spec.data_dir.as_ref().or(usual_data_dir.as_ref()));
        // Some installers' inventories name the folder above the certificates' folder here. Such a value is ignored.
        let conf_dir = spec.conf_dir.as_ref().filter(|folder| beneath(&instance.conf_dir(), folder).is_none());
        let conf_dir = settle(instance.conf_dir(), conf_dir.or(usual_conf_dir.as_ref()));
        introduce(&mut substitutions, source, instance, new_member);
        let unit = unit.and_then(|unit| made_over(unit, source, &substitutions, new_member));
        Self { source, instance, substitutions, conf_dir, data_dir, unit }
    }

    /// Returns where the new member's TLS files for `role` go, following the source's paths. A path that is not clearly
    /// etcd's own, such as the system's CA bundle, is replaced with the usual one.
    pub fn placement<'p>(&self, role: Role, runtime: Runtime, security: &Security) -> Placement<'p> {
        let (usual, settings) = (Placement::usual(role, &self.conf_dir, security), self.instance.settings());
        let follow = |file: Option<&str>| {
            let path = self.instance.absolute(file?);
            let own = match beneath(&path, &self.instance.conf_dir()) {
                Some(rest) => format!("{}{}", self.conf_dir, self.substitutions.apply(rest)),
                None if runtime.is_container() => return None,
                None => self.substitutions.apply(&path),
            };
            own.contains("etcd").then_some(own)
        };
        let pair = follow(settings.get(&role.key("cert-file"))).zip(follow(settings.get(&role.key("key-file"))));
        let (cert_file, key_file) =
            pair.filter(|(certificate, key)| certificate != key).unwrap_or((usual.cert_file, usual.key_file));
        let trusted_ca_file = follow(settings.trust_file(role)).unwrap_or(usual.trusted_ca_file);
        Placement { cert_file, key_file, trusted_ca_file, ..usual }
    }

    /// Returns the variables in the source's env file that are not etcd's settings. A secret is never copied to another
    /// host.
    pub fn other_variables(&self, new_member: &NewMemberIdentity<'_>) -> Variables {
        let is_own = self.source.name == new_member.host.name;
        let alike = self.instance.unit.as_ref().filter(|unit| unit.runtime == new_member.software.runtime);
        let flags =
            |value: &str| Settings::from_flags(&value.split_whitespace().map(str::to_owned).collect::<Vec<_>>());
        // A variable may hold flags. If the new member gets a different unit, those settings are written as variables
        // of their own.
        let keeps_flags = is_own || self.unit.is_some();
        let is_kept = |(name, value): &(String, String)| {
            (is_own || !env_file::is_secret(name))
                && flags(value).iter().all(|(key, _)| keeps_flags && !settings::is_managed(key))
        };
        let variables = self.unit.as_ref().or(alike).into_iter().flat_map(Unit::other_variables);
        variables.filter(is_kept).map(|(name, value)| (name, self.substitutions.apply(&value))).collect()
    }

    fn files(&self, config: &MemberConfig) -> Vec<File> {
        let file = |file: &UnitFile| {
            let readable = config.file_mode(&file.text);
            let mode = if file.is_script { readable | (readable & 0o444) >> 2 } else { readable };
            File {
                path: file.path.clone(),
                stored: StoredFile { content: text::encode(&file.text), owner: "root".into(), mode },
            }
        };
        let own = self.unit.iter().flat_map(|unit| &unit.own_files).filter(|file| file.path != config.config_file);
        let is_alike = self.instance.runtime() == Some(config.runtime);
        let helpers =
            self.source.facts.installer_files.helper_files(|text| self.substitutions.apply(text)).filter(|_| is_alike);
        own.map(file).chain(helpers).collect()
    }

    /// Plans a counterpart of each client certificate that the source keeps for its installer. Where files are named
    /// after hosts, only those named after the source count.
    fn client_certificates(&self, config: &MemberConfig, security: &Security) -> Option<Vec<ClientCertificate>> {
        let policy = security.policy(Role::Client)?;
        let signer = &policy.signing.signer.as_ref()?.certificate;
        let (facts, folder) = (self.source.facts, config.host_path(&self.conf_dir));
        let is_personal = |path: &str| self.substitutions.apply(name_of(path)) != name_of(path);
        let are_personal = self.instance.settings().get("cert-file").is_some_and(is_personal);
        let taken = [&config.client.tls, &config.peer.tls].into_iter().flatten().map(|tls| name_of(&tls.cert_file));
        let taken: Vec<&str> = taken.collect();
        let copies = facts.installer_files.certificates.iter().filter_map(|(certificate, files)| {
            let is_for_a_client =
                !certificate.is_ca && certificate.allows(Usage::Client) && certificate.was_issued_by(signer);
            let is_etcds_own = Role::BOTH.iter().any(|role| facts.certificates(*role).chain.contains(certificate));
            if !is_for_a_client || is_etcds_own || are_personal && !is_personal(&files[0]) {
                return None;
            }
            let [cert_file, key_file] =
                files.each_ref().map(|path| format!("{folder}/{}", self.substitutions.apply(name_of(path))));
            let common_name = self.substitutions.apply(certificate.common_name.as_deref()?);
            let request =
                policy.allowed.fit(Request { common_name, usages: vec![Usage::Client], ..Request::default() });
            Some(ClientCertificate { cert_file, key_file, authority: signer.clone(), request })
        });
        Some(copies.filter(|copy| !taken.contains(&name_of(&copy.cert_file))).collect())
    }

    pub fn inheritance(&self, config: &MemberConfig, diff: &MembershipDiff<'_>, security: &Security) -> Inheritance {
        Inheritance {
            files: self.files(config),
            client_certificates: self.client_certificates(config, security).unwrap_or_default(),
            copies: Vec::new(),
            output_folders: Vec::new(),
            shared_key: shared_key(self, diff, security),
        }
    }
}

/// Returns the CA and the path of its key if every member has the key at that path, since the installer then relies on
/// it. A single member is no evidence of that, unless kubeadm set it up.
fn shared_key(layout: &Layout<'_>, diff: &MembershipDiff<'_>, security: &Security) -> Option<(Certificate, String)> {
    let is_kubeadms = layout.unit.iter().filter_map(Unit::frame).any(|text| text.contains(CLIENT_URL_ANNOTATION));
    if diff.serving.len() <= 1 && !is_kubeadms || !security.kept_authorities().is_empty() {
        return None;
    }
    let signer = security.policy(Role::Peer).or(security.policy(Role::Client))?.signing.signer.as_ref()?;
    let is_on = |member: &CurrentMember<'_>, path: &String| {
        signer.keys.contains(&KeyPlace::Host { host: member.host.name.to_owned(), path: path.clone() })
    };
    signer.keys.iter().find_map(|place| match place {
        KeyPlace::Host { path, .. } if diff.serving.iter().all(|member| is_on(member, path)) => {
            (!path.starts_with("/proc/")).then(|| (signer.certificate.clone(), path.clone()))
        }
        _ => None,
    })
}

/// Adds the substitutions that turn the source's names, addresses and image into the new member's.
pub fn introduce(
    substitutions: &mut Substitutions,
    source: ReachableHost<'_>,
    instance: &EtcdInstance,
    new_member: &NewMemberIdentity<'_>,
) {
    let settings = instance.settings();
    let [old, new] = [source, new_member.host].map(|host| host.facts.basic_facts.system.hostname.as_str());
    substitutions.replace(source.name, new_member.host.name);
    substitutions.replace(settings.name(), new_member.name);
    substitutions.replace(old, new);
    substitutions.replace(old.split('.').next().unwrap_or(old), new.split('.').next().unwrap_or(new));
    for role in Role::BOTH {
        let urls = [
            (settings.listeners(role), &new_member.addresses.listen),
            (settings.advertised(role), &new_member.addresses.advertised),
        ];
        for (urls, own) in urls {
            urls.iter()
                .filter(|url| url.address.is_routable())
                .for_each(|url| substitutions.replace(&url.address, own));
        }
    }
    if let Some((old, new)) = instance.image().zip(new_member.software.image.as_deref()) {
        substitutions.replace(old, new);
    }
}
