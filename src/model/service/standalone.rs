//! Standalone containers: those that docker or podman runs with no systemd unit, such as the ones that compose starts.

use crate::model::{EtcdInstance, Runtime, Unit};

impl Unit {
    pub fn is_standalone(&self) -> bool {
        standalone(&self.name).is_some()
    }

    /// Whether this systemd unit runs the container `other`, or has left it behind.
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

/// Splits a unit name of the form `ENGINE:CONTAINER` into its parts. Returns `None` for any other name.
pub fn standalone(unit: &str) -> Option<(Runtime, &str)> {
    let (engine, name) = unit.split_once(':')?;
    Some((Runtime::ENGINES.into_iter().find(|known| known.name() == engine)?, name))
}
