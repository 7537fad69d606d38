//! How one member is to be set up. Templates and playbooks see this as `member`, so its field names are public.

use serde::Serialize;

use crate::etcd::{Role, Settings, Url, Version};
use crate::host::env_file::Variables;
use crate::host::{Runtime, Unit};
use crate::pki::{Certificate, Request, Requirement};

#[derive(Clone, Debug, Serialize)]
pub struct MemberConfig {
    pub host: String,
    pub name: String,
    pub runtime: Runtime,
    pub version: Version,
    pub image: Option<String>,
    /// The path of docker or podman.
    pub engine: Option<String>,
    pub unit: String,
    pub config_file: String,
    pub conf_dir: String,
    pub data_dir: String,
    pub client: Endpoint,
    pub peer: Endpoint,
    /// Everything else that etcd is given, by flag name.
    pub settings: Settings,
    /// Lines of the env file that are not etcd's settings.
    pub other_variables: Variables,
    /// The unit that stays as it is, on a host that is not set up anew.
    #[serde(skip)]
    pub kept_unit: Option<Unit>,
    /// A CA of scaleup's own making, which every member keeps a copy of.
    #[serde(skip)]
    pub kept_authority: Option<Certificate>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Endpoint {
    /// What other hosts dial.
    pub url: Url,
    /// The same place as its own host knows it, which differs behind NAT.
    #[serde(skip)]
    pub local_url: Url,
    pub listen_urls: Vec<String>,
    pub advertise_urls: Vec<String>,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Tls {
    pub cert_file: String,
    pub key_file: String,
    pub trusted_ca_file: Option<String>,
    pub client_cert_auth: bool,
    /// What belongs in the trusted CA file.
    #[serde(skip)]
    pub bundle: Vec<Certificate>,
    #[serde(skip)]
    pub requirement: Requirement,
    #[serde(skip)]
    pub provision: Provision,
}

#[derive(Clone, Debug)]
pub enum Provision {
    /// The member's present certificate will do.
    Keep,
    Issue {
        authority: Box<Certificate>,
        request: Request,
    },
    /// From `etcd_certs_dir`.
    Supplied,
}

impl MemberConfig {
    pub fn endpoint(&self, role: Role) -> &Endpoint {
        role.pick(&self.client, &self.peer)
    }

    /// Where the key of a CA that scaleup made goes, on the host.
    pub fn kept_key_file(&self) -> String {
        format!("{}/ca/ca.key", self.host_path(&self.conf_dir))
    }

    /// Where a path that etcd uses is on the host.
    pub fn host_path(&self, path: &str) -> String {
        self.kept_unit.as_ref().and_then(|unit| unit.host_path(path)).unwrap_or_else(|| path.to_owned())
    }
}
