//! Plans which ports to open on the hosts that are being set up, where scaleup manages the firewall.

use std::fmt;

use crate::etcd::Role;
use crate::model::Firewall;
use crate::plan::inputs::Inputs;
use crate::plan::{Operation, Plan};

#[derive(Clone, Debug)]
pub struct Opening {
    pub host: String,
    pub kind: Firewall,
    pub ports: [u16; 2],
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [client, peer] = self.ports;
        write!(f, "opens TCP {client} and {peer} in {}", self.kind)
    }
}

fn sets_up(operation: &Operation) -> bool {
    operation.join().is_some_and(|join| !join.has_own_data) || matches!(operation, Operation::Convert(_))
}

impl Plan {
    pub fn opening_for(&self, operation: &Operation) -> Option<&Opening> {
        self.openings.iter().find(|opening| sets_up(operation) && opening.host == operation.config().host)
    }

    /// Returns the conversion whose ports `operation` opens as well, if it is the first join. That new member's
    /// preparation checks the ports of the member that is converted later.
    pub fn conversion_opened_in(&self, operation: &Operation) -> Option<&Operation> {
        let first = self.operations.iter().find(|operation| operation.join().is_some())?;
        let conversion = self.operations.iter().find(|operation| matches!(operation, Operation::Convert(_)))?;
        std::ptr::eq(first, operation).then_some(conversion)
    }

    pub fn opens_ports_in(&self, operation: &Operation) -> bool {
        [operation]
            .into_iter()
            .chain(self.conversion_opened_in(operation))
            .any(|operation| self.opening_for(operation).is_some())
    }
}

pub fn plan_openings(inputs: &Inputs<'_>, plan: &Plan) -> Vec<Opening> {
    let opening = |operation: &Operation| {
        let config = operation.config();
        let kind = inputs.observation.host(&config.host)?.firewall?;
        let ports = Role::BOTH.map(|role| config.endpoint(role).local_url.port);
        Some(Opening { host: config.host.clone(), kind, ports })
    };
    plan.all_operations().filter(|operation| sets_up(operation)).filter_map(opening).collect()
}
