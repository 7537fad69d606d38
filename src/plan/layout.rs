//! Gives a newcomer the layout of a member, so that the installer that made the member knows the newcomer too.

use super::addresses::Addresses;
use super::config::{ClientCertificate, Inheritance};
use super::provision::Placement;
use super::rehoming::Rehoming;
use super::roster::{Candidate, Roster, Settled};
use super::security::Security;
use super::software::Software;
use super::{MemberConfig, Planner};
use crate::etcd::{Role, Settings, settings};
use crate::host::config_format::flags;
use crate::host::env_file::{self, Variables};
use crate::host::path::{beneath, name_of};
use crate::host::{ConfigFormat, File, Installation, Runtime, StoredFile, Unit, UnitFile, waiting_place};
use crate::observe::KeyPlace;
use crate::pki::{Request, Usage};

/// The member whose files a newcomer's are made after. A host that was a member takes after itself.
pub struct Layout<'a> {
    source: Candidate<'a>,
    installation: &'a Installation,
    rehoming: Rehoming,
    /// As etcd sees them.
    pub conf_dir: String,
    pub data_dir: String,
    /// The source's, made over. Nothing if the newcomer gets a package's, or one from a template.
    pub unit: Option<Unit>,
}

/// Who the newcomer is to be.
pub struct Heir<'a> {
    pub host: Candidate<'a>,
    pub name: &'a str,
    pub addresses: &'a Addresses,
    pub software: &'a Software,
}

/// One that runs etcd as the newcomer will, if there is such a member.
pub fn member_like<'r, 'a>(roster: &'r Roster<'a>, model: &'r Settled<'a>, runtime: Runtime) -> &'r Settled<'a> {
    let mut members = [model].into_iter().chain(&roster.settled);
    members.find(|member| member.installation.runtime() == Some(runtime)).unwrap_or(model)
}

impl<'a> Layout<'a> {
    pub fn new(source: Candidate<'a>, installation: &'a Installation, heir: &Heir<'_>) -> Self {
        let wish = heir.host.wish;
        let unit = installation.unit.as_ref().filter(|unit| can_inherit(installation, unit, heir.software.runtime));
        let mut rehoming = Rehoming::default();
        let mut settle = |inside: String, wished: Option<&String>| {
            let outside = installation.unit.as_ref().and_then(|unit| unit.host_path(&inside)).unwrap_or(inside.clone());
            let own = wished.unwrap_or(&outside).clone();
            rehoming.replace(&outside, &own);
            if unit.is_some() && inside != outside { inside } else { own }
        };
        let data_dir = settle(installation.data_dir(), wish.data_dir.as_ref());
        // Some installers mean by it the folder above the certificates'.
        let conf_dir = wish.conf_dir.as_ref().filter(|folder| beneath(&installation.conf_dir(), folder).is_none());
        let conf_dir = settle(installation.conf_dir(), conf_dir);
        introduce(&mut rehoming, source, installation, heir);
        let unit = unit.and_then(|unit| made_over(unit, &rehoming, heir));
        Self { source, installation, rehoming, conf_dir, data_dir, unit }
    }

    /// Where the source has a role's files. One that is not plainly etcd's own, such as the system's CAs, is not followed.
    pub fn placement<'p>(&self, role: Role, runtime: Runtime, security: &Security) -> Placement<'p> {
        let (usual, settings) = (Placement::usual(role, &self.conf_dir, security), self.installation.settings());
        let follow = |file: Option<&str>| {
            let path = self.installation.absolute(file?);
            let own = match beneath(&path, &self.installation.conf_dir()) {
                Some(rest) => format!("{}{}", self.conf_dir, self.rehoming.apply(rest)),
                None if runtime.is_container() => return None,
                None => self.rehoming.apply(&path),
            };
            own.contains("etcd").then_some(own)
        };
        let pair = follow(settings.get(&role.key("cert-file"))).zip(follow(settings.get(&role.key("key-file"))));
        let (cert_file, key_file) =
            pair.filter(|(certificate, key)| certificate != key).unwrap_or((usual.cert_file, usual.key_file));
        let trusted_ca_file = follow(settings.trust_file(role)).unwrap_or(usual.trusted_ca_file);
        Placement { cert_file, key_file, trusted_ca_file, ..usual }
    }

    /// The lines of the source's env file that are not etcd's settings, or secrets.
    pub fn other_variables(&self) -> Variables {
        let variables = self.unit.iter().flat_map(Unit::other_variables).filter(|(name, _)| !env_file::is_secret(name));
        let has_identity = |value: &str| {
            let words: Vec<String> = value.split_whitespace().map(str::to_owned).collect();
            Settings::from_flags(&words).iter().any(|(key, _)| settings::is_managed(key))
        };
        variables
            .filter(|(_, value)| !has_identity(value))
            .map(|(name, value)| (name, self.rehoming.apply(&value)))
            .collect()
    }

    fn files(&self, config: &MemberConfig) -> Vec<File> {
        let file = |file: &UnitFile| {
            let mode = if file.is_script { 0o755 } else { config.file_mode() };
            File {
                path: file.path.clone(),
                stored: StoredFile { content: file.text.clone().into(), owner: "root".into(), mode },
            }
        };
        let own = self.unit.iter().flat_map(|unit| &unit.own_files).filter(|file| file.path != config.config_file);
        let is_alike = self.installation.runtime() == Some(config.runtime);
        let helpers = self.source.facts.companions.helper_files(|text| self.rehoming.apply(text)).filter(|_| is_alike);
        own.map(file).chain(helpers).collect()
    }

    /// For each that the source has for its installer's use. Where files are named after hosts, only its own count.
    fn client_certificates(&self, config: &MemberConfig, security: &Security) -> Option<Vec<ClientCertificate>> {
        let signer = &security.policy(Role::Client)?.signing.signer.as_ref()?.certificate;
        let (facts, folder) = (self.source.facts, config.host_path(&self.conf_dir));
        let is_personal = |path: &str| self.rehoming.apply(name_of(path)) != name_of(path);
        let are_personal = self.installation.settings().get("cert-file").is_some_and(is_personal);
        let taken = [&config.client.tls, &config.peer.tls].into_iter().flatten().map(|tls| name_of(&tls.cert_file));
        let taken: Vec<&str> = taken.collect();
        let copies = facts.companions.certificates.iter().filter_map(|(certificate, files)| {
            let is_for_a_client =
                !certificate.is_ca && certificate.allows(Usage::Client) && certificate.was_issued_by(signer);
            let is_etcds_own = Role::BOTH.iter().any(|role| facts.certificates(*role).chain.contains(certificate));
            (is_for_a_client && !is_etcds_own && (!are_personal || is_personal(&files[0]))).then_some(())?;
            let [cert_file, key_file] =
                files.each_ref().map(|path| format!("{folder}/{}", self.rehoming.apply(name_of(path))));
            let common_name = self.rehoming.apply(certificate.common_name.as_deref()?);
            let request = Request { common_name, names: Vec::new(), usages: vec![Usage::Client] };
            Some(ClientCertificate { cert_file, key_file, authority: signer.clone(), request })
        });
        Some(copies.filter(|copy| !taken.contains(&name_of(&copy.cert_file))).collect())
    }
}

impl Planner<'_> {
    pub(super) fn inheritance(
        &self,
        layout: &Layout<'_>,
        config: &MemberConfig,
        roster: &Roster<'_>,
        security: &Security,
    ) -> Inheritance {
        // Where every member has the CA's key, the installer counts on that.
        let signer =
            security.policy(Role::Peer).or(security.policy(Role::Client)).and_then(|one| one.signing.signer.as_ref());
        let shared_key =
            signer.filter(|_| roster.settled.len() > 1 && security.kept_authority().is_none()).and_then(|known| {
                let is_on = |member: &Settled<'_>, path: &String| {
                    known.keys.contains(&KeyPlace::Host { host: member.host.name.to_owned(), path: path.clone() })
                };
                let mut paths = known
                    .keys
                    .iter()
                    .filter_map(|place| if let KeyPlace::Host { path, .. } = place { Some(path) } else { None });
                let path = paths.find(|path| {
                    !path.starts_with("/proc/") && roster.settled.iter().all(|member| is_on(member, path))
                })?;
                Some((known.certificate.clone(), path.clone()))
            });
        Inheritance {
            files: layout.files(config),
            client_certificates: layout.client_certificates(config, security).unwrap_or_default(),
            shared_key,
        }
    }
}

/// A package's unit comes with the package. The usual container's comes from a template, which relabels nothing.
fn can_inherit(installation: &Installation, unit: &Unit, runtime: Runtime) -> bool {
    let is_started_by = |file: &UnitFile| file.is_script || flags::has_command(&file.text);
    let is_whole = match unit.runtime {
        Runtime::StaticPod => true,
        Runtime::Package => unit.own_files.iter().any(is_started_by),
        _ => {
            unit.name != "etcd_container.service" && unit.own_files.iter().any(|file| name_of(&file.path) == unit.name)
        }
    };
    unit.runtime == runtime
        && is_whole
        && unit.config_file.is_some()
        && unit.container.iter().all(|container| container.has_host_network)
        && unit.host_path(&installation.data_dir()).is_some()
}

fn introduce(rehoming: &mut Rehoming, source: Candidate<'_>, installation: &Installation, heir: &Heir<'_>) {
    let settings = installation.settings();
    let [old, new] = [source, heir.host].map(|host| host.facts.survey.system.hostname.as_str());
    rehoming.replace(source.name, heir.host.name);
    rehoming.replace(settings.name(), heir.name);
    rehoming.replace(old, new);
    rehoming.replace(old.split('.').next().unwrap_or(old), new.split('.').next().unwrap_or(new));
    for role in Role::BOTH {
        let urls = [
            (settings.listeners(role), &heir.addresses.listen),
            (settings.advertised(role), &heir.addresses.advertised),
        ];
        for (urls, own) in urls {
            urls.iter().filter(|url| url.address.is_routable()).for_each(|url| rehoming.replace(&url.address, own));
        }
    }
    if let Some((old, new)) = installation.image().zip(heir.software.image.as_deref()) {
        rehoming.replace(old, new);
    }
}

/// Nothing if it has the source's identity in a place where that can't be changed.
fn made_over(source: &Unit, rehoming: &Rehoming, heir: &Heir<'_>) -> Option<Unit> {
    let mut unit = Unit { twins: Vec::new(), ..source.clone() };
    let is_identity = |name: &str| {
        settings::key_of_variable(name).is_some_and(|key| settings::is_managed(&key) && key != "config-file")
    };
    let has_fixed_identity = |unit: &Unit| unit.fixed_settings.iter().any(|(key, _)| settings::is_managed(key));
    for file in &mut unit.own_files {
        file.text = rehoming.apply(&file.text);
    }
    let is_in_unit = |file: &&mut UnitFile| !file.is_script && source.runtime != Runtime::StaticPod;
    let mut directives: Vec<&mut UnitFile> = unit.own_files.iter_mut().filter(is_in_unit).collect();
    for file in &mut directives {
        file.text = flags::without_variables(&file.text, is_identity);
    }
    if source.config_format.is_env_file() && has_fixed_identity(source) {
        let starter = directives.into_iter().rfind(|file| flags::has_command(&file.text))?;
        source.own_files.iter().all(|file| !file.is_script).then_some(())?;
        starter.text = flags::write(&starter.text, &Settings::default(), &Variables::new())?;
        unit.fixed_settings = Settings::default();
    }
    if source.config_format == ConfigFormat::Flags {
        let is_taken_out = |key: &str| {
            source
                .own_files
                .iter()
                .flat_map(|file| flags::environment(&file.text))
                .any(|(name, _)| is_identity(&name) && name == settings::variable_name(key))
        };
        unit.fixed_settings = source.fixed_settings.filtered(|key, _| !is_taken_out(key));
    }
    for (outside, inside) in unit.container.iter_mut().flat_map(|container| &mut container.mounts) {
        (*outside, *inside) = (rehoming.apply(outside), rehoming.apply(inside));
    }
    unit.config_file = unit.config_file.map(|path| if source.frame().is_some() { path } else { rehoming.apply(&path) });
    unit.working_folder = unit.working_folder.map(|path| rehoming.apply(&path));
    unit.program = unit.program.map(|path| rehoming.apply(&path));
    if let Some(folder) =
        heir.host.facts.survey.system.manifest_folder.as_ref().filter(|_| unit.runtime == Runtime::StaticPod)
    {
        // Its kubelet may look in another folder.
        unit.name = format!("{folder}/{}", name_of(&source.name));
        unit.own_files.iter_mut().for_each(|file| file.path = waiting_place(&unit.name));
        unit.config_file = if source.frame().is_some() { Some(waiting_place(&unit.name)) } else { unit.config_file };
    }
    Some(unit)
}
