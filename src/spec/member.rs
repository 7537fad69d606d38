//! What the inventory asks of one host. Anything unset is taken from the host or from the existing members.

use std::net::IpAddr;

use super::reader::Reader;
use super::{Access, SuppliedCertificates, kubespray, reader, variables as var};
use crate::address::Address;
use crate::etcd::{Settings, Version, settings};
use crate::input::Value;
use crate::inventory::HostScope;
use crate::model::config_format::text::is_plain;
use crate::model::{Archive, Runtime, env_file};
use crate::problem::{Problem, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeSpec {
    Exactly(Runtime),
    AnyContainer,
}

#[derive(Clone, Debug, Default)]
pub struct MemberSpec {
    pub access: Access,
    /// Whether the host is only in `[new_etcd]`, while other hosts are in `[etcd]`.
    pub is_only_new: bool,
    /// Whether the host is in `[broken_etcd]`, and so is rebuilt unless it is healthy.
    pub is_broken: bool,
    /// Whether this is the bootstrap host, which starts a new cluster alone and leaves when the others are healthy.
    pub is_bootstrap: bool,
    /// Whether the host is in `[spare_etcd]`. It counts as leaving, unless it stands in for a host that is down.
    pub is_spare: bool,
    /// The child group of `[etcd]` that the host is in, if any.
    pub subgroup: Option<String>,
    pub runtime: Option<RuntimeSpec>,
    /// Whether `runtime` comes from `etcd_runtime`. Other installers' variables never move a member to another runtime.
    pub insists_on_runtime: bool,
    pub version: Option<Version>,
    pub image: Option<String>,
    pub archive: Option<Archive>,
    pub name: Option<String>,
    pub ip: Option<IpAddr>,
    pub access_address: Option<Address>,
    pub client_port: Option<u16>,
    pub peer_port: Option<u16>,
    /// The ports of the inventory's other clusters on the same machine. An etcd on one of them is never this member.
    pub ports_of_other_clusters: Vec<u16>,
    pub data_dir: Option<String>,
    pub conf_dir: Option<String>,
    pub settings: Settings,
    pub certificates: Option<SuppliedCertificates>,
    pub certificate_names: Vec<Address>,
    pub manages_firewall: bool,
}

impl MemberSpec {
    pub(super) fn read(reader: &mut Reader, scope: &HostScope, is_only_new: bool) -> Self {
        let kubesprays = [("host", Runtime::Binary), ("kubeadm", Runtime::StaticPod)];
        let runtimes = Runtime::ALL.map(|runtime| (runtime.name(), runtime)).into_iter().chain(kubesprays);
        let runtimes: Vec<_> = runtimes.map(|(name, runtime)| (name, RuntimeSpec::Exactly(runtime))).collect();
        let containerized = |yes| if yes { RuntimeSpec::AnyContainer } else { RuntimeSpec::Exactly(Runtime::Package) };
        let runtime = reader.get(scope, var::RUNTIME, |value| reader::one_of(value, &runtimes));
        let ip = reader.get(scope, var::IP, ip);
        let tuning = kubespray::tuning(reader, scope, ip.map(Address::from));
        let alt_names = [var::CERT_ALT_NAMES, var::CERT_ALT_IPS].map(|names| reader.get(scope, names, addresses));
        Self {
            access: super::connection::read(reader, scope),
            is_only_new,
            is_broken: false,
            is_bootstrap: false,
            is_spare: false,
            subgroup: None,
            ports_of_other_clusters: Vec::new(),
            insists_on_runtime: runtime.is_some(),
            runtime: runtime
                // kubespray's variable has had values that mean nothing here, such as `containerd`.
                .or_else(|| {
                    reader.get(scope, var::DEPLOYMENT_TYPE, |value| Ok(reader::one_of(value, &runtimes).ok()))?
                })
                .or_else(|| reader.get(scope, var::CONTAINERIZED, reader::boolean).map(containerized)),
            version: reader.get(scope, var::VERSION, |value| {
                reader::parsed(value, "a full version, such as 3.5.16", |text| text.parse().ok())
            }),
            image: reader.get(scope, var::IMAGE, |value| reader::word(value, "an image name", "._-:/@")),
            archive: super::archive::read(reader, scope),
            name: reader
                .get(scope, var::NAME, |value| reader::word(value, "a member name of letters, digits and ._-", "._-")),
            ip,
            access_address: reader.get(scope, var::ACCESS_ADDRESS, reader::address),
            client_port: reader.get(scope, var::CLIENT_PORT, reader::port),
            peer_port: reader.get(scope, var::PEER_PORT, reader::port),
            data_dir: reader.get(scope, var::DATA_DIR, reader::host_folder),
            conf_dir: reader.get(scope, var::CONF_DIR, reader::host_folder),
            settings: tuning.overlaid_with(&reader.get(scope, var::SETTINGS, settings_of).unwrap_or_default()),
            certificates: reader.get(scope, var::CERTS_DIR, |value| {
                SuppliedCertificates::load(&reader::local_path(value)?, scope.host())
            }),
            certificate_names: alt_names.into_iter().flatten().flatten().collect(),
            manages_firewall: reader.get(scope, var::MANAGE_FIREWALL, reader::boolean).unwrap_or(false),
        }
    }

    pub fn stated_version(&self) -> Option<Version> {
        self.version.or_else(|| self.archive.as_ref()?.version()).or_else(|| Version::of_image(self.image.as_deref()?))
    }

    /// Returns the inventory's settings that differ from `running`, except those that matter only at the first start.
    /// An empty value means that the setting is to be removed.
    pub fn settings_beyond(&self, running: &Settings) -> Settings {
        self.settings.filtered(|key, value| !settings::is_for_first_start(key) && !running.has_value(key, value))
    }

    /// Returns the runtime that a member must move to from `present`, or `None` if it stays.
    pub fn move_from(&self, present: Runtime) -> Option<Runtime> {
        let Some(RuntimeSpec::Exactly(wanted)) = self.runtime else { return None };
        (self.insists_on_runtime && wanted != present).then_some(wanted)
    }

    /// The address that the inventory gives for other members to use.
    pub fn stated_address(&self) -> Option<Address> {
        self.access_address.clone().or(self.ip.map(Address::from))
    }
}

fn ip(value: &Value) -> Result<IpAddr> {
    let routable_ip = |text: &str| text.parse().ok().filter(Address::is_routable)?.ip();
    reader::parsed(
        value,
        "an IP address that other hosts can reach (loopback and link-local ones won't do)",
        routable_ip,
    )
}

fn addresses(value: &Value) -> Result<Vec<Address>> {
    let one = |value: &Value| reader::parsed(value, "an address or a host name", |text| text.trim().parse().ok());
    match value {
        Value::List(items) => items.iter().map(|item| one(&item.value)).collect(),
        _ => reader::text(value)?.split(',').map(|part| one(&Value::Text(part.to_owned()))).collect(),
    }
}

pub(super) fn settings_of(value: &Value) -> Result<Settings> {
    let Value::Map(entries) = value else {
        return Err(Problem::new("this is not a map")
            .remedy("Write it like etcd_settings={'snapshot-count': 10000}, in a vars section."));
    };
    entries.iter().map(|(key, node)| setting(key, &node.value)).collect()
}

/// Checks one of etcd's settings, and returns its key and its text.
pub(super) fn setting(key: &str, value: &Value) -> Result<(String, String)> {
    if key.is_empty()
        || key.starts_with('-')
        || !key.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    {
        return Err(Problem::new(format!("`{}` is not a flag name", key.escape_debug()))
            .remedy("Use etcd's own names, such as snapshot-count."));
    }
    if key == "discovery-srv" {
        return Err(Problem::new(format!("scaleup sets {key} itself")).remedy("Set etcd_discovery_srv instead."));
    }
    if settings::is_managed(key) || key == "wal-dir" {
        return Err(Problem::new(format!("scaleup sets {key} itself")).remedy(
            "Remove it. scaleup derives such settings from etcd_hostname, etcd_ip, etcd_data_dir and etcd_tls.",
        ));
    }
    let text = match value {
        // Booleans become `true` or `false`, since etcd doesn't know `yes`. `on` and `off` stay, as some
        // settings take them.
        Value::Bool { value, spelling } if !["on", "off"].contains(&spelling.as_str()) => value.to_string(),
        // A null or empty value removes the setting.
        Value::Null => String::new(),
        _ if value.spelling() == Some("") => String::new(),
        _ => reader::text(value).map_err(|problem| problem.context(key))?,
    };
    if !env_file::can_carry(&text) || !is_plain(&text) {
        return Err(Problem::new(format!("{key} is not {}", env_file::CARRIED)).remedy("Correct the value."));
    }
    Ok((key.to_owned(), text))
}
