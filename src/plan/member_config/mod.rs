//! How one member is to be set up. Templates and playbooks see this as `member`, so its field names are public.

pub mod addresses;
pub mod blocker;
pub mod copy_layout;
pub mod copy_unit;
pub mod existing_member;
pub mod firewall;
pub mod named_paths;
pub mod new_member;
pub mod previous_identity;
pub mod runtime;
pub mod substitute;

pub(super) use self::named_paths::{is_system_folder, without_trial_folder};
use crate::etcd::{Role, Settings, Url, Version};
use crate::model::env_file::{Variables, is_secret};
use crate::model::{Archive, ConfigFormat, File, Runtime, TRIAL_FOLDER, Unit};
use crate::pki::{Certificate, Request, Requirement};

#[derive(Clone, Debug)]
pub struct MemberConfig {
    pub host: String,
    pub name: String,
    pub runtime: Runtime,
    pub version: Version,
    pub image: Option<String>,
    /// The path of docker or podman.
    pub engine: Option<String>,
    /// The path of etcd, if it is not in a container.
    pub program: Option<String>,
    /// The user that runs etcd. `None` for root, and where a package's unit decides.
    pub user: Option<String>,
    /// A systemd unit's name, or the path of a static pod's manifest.
    pub unit: String,
    /// Its unit or manifest is made from a member's, and not from a template.
    pub inherits_unit: bool,
    pub config_file: String,
    pub config_format: ConfigFormat,
    pub conf_dir: String,
    pub data_dir: String,
    pub client: Endpoint,
    pub peer: Endpoint,
    /// All of etcd's other settings, by flag name.
    pub settings: Settings,
    /// Lines of the env file that are not etcd's settings.
    pub other_variables: Variables,
    /// The unit that stays as it is, or that a new member inherits.
    pub kept_unit: Option<Unit>,
    /// The CAs that scaleup created, whose keys every member keeps.
    pub kept_cas: Vec<KeptCa>,
    pub program_source: Option<ProgramSource>,
    pub inheritance: Inheritance,
}

#[derive(Clone, Debug)]
pub struct KeptCa {
    pub certificate: Certificate,
    /// The path on the host.
    pub key_file: String,
}

#[derive(Clone, Debug)]
pub enum ProgramSource {
    Archive(Archive),
    /// A host to copy from, with the path there of each of the `PROGRAMS`. Some of them may not exist.
    Member {
        host: String,
        paths: [String; 3],
    },
}

/// The files and folders that a new member gets because the members have them.
#[derive(Clone, Debug, Default)]
pub struct Inheritance {
    pub files: Vec<File>,
    pub client_certificates: Vec<ClientCertificate>,
    /// Copies of the files that the members' settings name.
    pub copies: Vec<FileCopy>,
    /// The folders of the files that the members' `log-outputs` names, as etcd sees them.
    pub output_folders: Vec<String>,
    /// A CA, and where its key goes.
    pub shared_key: Option<(Certificate, String)>,
}

/// A file to copy to a new member. Both paths are paths on a host, and not inside a container.
#[derive(Clone, Debug)]
pub struct FileCopy {
    pub source: FileSource,
    pub path: String,
}

#[derive(Clone, Debug)]
pub enum FileSource {
    Member {
        host: String,
        path: String,
    },
    /// The content that was saved beside a snapshot.
    Saved(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct ClientCertificate {
    pub cert_file: String,
    pub key_file: String,
    pub authority: Certificate,
    pub request: Request,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    /// The URL that other hosts connect to.
    pub url: Url,
    /// The same URL with the host's own address, which differs behind NAT.
    pub local_url: Url,
    pub listen_urls: Vec<String>,
    pub advertise_urls: Vec<String>,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug)]
pub struct Tls {
    pub cert_file: String,
    pub key_file: String,
    pub trusted_ca_file: Option<String>,
    pub client_cert_auth: bool,
    /// The CAs that belong in the trusted CA file.
    pub bundle: Vec<Certificate>,
    pub requirement: Requirement,
    pub provision: Provision,
}

#[derive(Clone, Debug)]
pub enum Provision {
    /// The member keeps its present certificate.
    Keep,
    Issue {
        authority: Box<Certificate>,
        request: Request,
    },
    /// The certificate comes from `etcd_certs_dir`.
    Supplied,
}

impl MemberConfig {
    pub fn endpoint(&self, role: Role) -> &Endpoint {
        role.pick(&self.client, &self.peer)
    }

    /// Returns the paths that etcd's user must be able to reach.
    pub fn paths_read(&self) -> Vec<&str> {
        let files = self.client.tls.iter().chain(&self.peer.tls).map(|tls| tls.key_file.as_str());
        let data_dir =
            self.data_dir.strip_suffix(TRIAL_FOLDER).map_or(&*self.data_dir, |parent| parent.trim_end_matches('/'));
        files.chain(self.named_files()).chain([data_dir]).chain(self.settings.get("wal-dir")).collect()
    }

    /// The path on the host of a CA's key in the config folder. `stem` is its name there, without the ending.
    pub fn ca_key_file(&self, stem: &str) -> String {
        format!("{}/{stem}.key", self.host_path(&self.conf_dir))
    }

    pub fn host_data_dir(&self) -> String {
        self.host_path(&self.data_dir)
    }

    /// Returns the mode for a new config or unit that holds `text`. Only root may read one that has a secret, or a
    /// static pod's manifest, as is the installers' practice.
    pub fn file_mode(&self, text: &str) -> u32 {
        if self.runtime == Runtime::StaticPod || is_secret(text) { 0o600 } else { 0o644 }
    }

    /// Translates a path as etcd sees it into the path on the host.
    pub fn host_path(&self, path: &str) -> String {
        self.kept_unit.as_ref().and_then(|unit| unit.host_path(path)).unwrap_or_else(|| path.to_owned())
    }
}
