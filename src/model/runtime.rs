//! The ways in which a host can run etcd.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Runtime {
    #[default]
    Package,
    Binary,
    Docker,
    Podman,
    StaticPod,
}

impl Runtime {
    pub const ALL: [Self; 5] = [Self::Package, Self::Binary, Self::Docker, Self::Podman, Self::StaticPod];
    pub const ENGINES: [Self; 2] = [Self::Docker, Self::Podman];

    pub fn is_container(self) -> bool {
        !matches!(self, Self::Package | Self::Binary)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Package => "package",
            Self::Binary => "binary",
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::StaticPod => "static_pod",
        }
    }

    /// The usual name of the unit, or for a static pod, of its manifest.
    pub fn usual_unit(self) -> &'static str {
        match self {
            Self::Package | Self::Binary => "etcd.service",
            Self::Docker | Self::Podman => "etcd_container.service",
            Self::StaticPod => "etcd.yaml",
        }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
