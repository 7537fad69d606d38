//! The reasons why a member's config can't be worked out, with their messages.

use crate::address::Address;
use crate::etcd::Version;
use crate::model::Runtime;
use crate::plan::blocker::on;
use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum ConfigBlocker {
    FixedSettings { host: String, unit: String, keys: Vec<String> },
    WrongVersion { host: String, version: Version, members: Version },
    NoContainerEngine { host: String, runtime: Runtime },
    NoPackageManager { host: String },
    NoProgram { host: String, version: Version, architecture: String },
    UnclearAddress { host: String, why: String },
    AddressNotLocal { host: String, address: Address },
}

impl ConfigBlocker {
    pub fn message(&self) -> Problem {
        match self {
            Self::FixedSettings { host, unit, keys } => on(
                host,
                format!(
                    "{unit} passes --{} on the command line, where no environment file can change it",
                    keys.join(", --")
                ),
                "Move those flags to the unit's environment file.",
            ),
            Self::WrongVersion { host, version, members } => on(
                host,
                format!("etcd {version} can't join members that run {members}"),
                &format!(
                    "Give this host etcd {}: set etcd_version={members}, and check any etcd_image or etcd_archive.",
                    members.series()
                ),
            ),
            Self::NoContainerEngine { host, runtime: Runtime::StaticPod } => on(
                host,
                "no kubelet with a folder for static pods is running".into(),
                "Start a kubelet that has staticPodPath set, or choose another etcd_runtime.",
            ),
            Self::NoProgram { host, version, architecture } => on(
                host,
                format!("this host has no etcd, and no member runs {version} on {architecture} to copy it from"),
                "Set etcd_archive to a release archive.",
            ),
            Self::NoContainerEngine { host, runtime } => {
                on(host, format!("{runtime} is not installed"), "Install it, or choose another etcd_runtime.")
            }
            Self::NoPackageManager { host } => {
                on(host, "there is no dnf, yum or apt-get".into(), "Set etcd_runtime to binary, docker or podman.")
            }
            Self::UnclearAddress { host, why } => {
                on(host, format!("its etcd address is unclear: {why}"), "Set etcd_ip for this host.")
            }
            Self::AddressNotLocal { host, address } => on(
                host,
                format!("etcd_ip {address} is on none of its interfaces"),
                "Set etcd_ip to a local address. Behind NAT, put the external address in etcd_access_address.",
            ),
        }
    }
}
