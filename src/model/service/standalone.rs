//! A container that docker or podman runs with no unit, as compose leaves it.

use crate::model::{EtcdInstance, Runtime, Unit};

impl Unit {
    pub fn is_standalone(&self) -> bool {
        standalone(&self.name).is_some()
    }

    /// Whether this systemd unit runs that container, or has left it behind.
    pub fn runs_container(&self, other: &Self) -> bool {
        let name = |unit: &Self| unit.container.as_ref().and_then(|container| container.name.clone());
        let has_same_data = || self.as_installed().host_data_dir() == other.as_installed().host_data_dir();
        self.runtime == other.runtime
            && match name(self) {
                Some(own) => Some(own) == name(other),
                None => has_same_data() && (self.is_active || !other.is_active),
            }
    }

    pub fn as_installed(&self) -> EtcdInstance {
        EtcdInstance { unit: Some(self.clone()), process: None }
    }
}

/// The engine and the container's own name, if that is what a unit's name stands for.
pub fn standalone(unit: &str) -> Option<(Runtime, &str)> {
    let (engine, name) = unit.split_once(':')?;
    Some((Runtime::ENGINES.into_iter().find(|known| known.name() == engine)?, name))
}
