//! Selects which of a host's etcds a run manages. The other etcds on the host are left alone.

use std::cell::{Cell, RefCell};

use crate::etcd::Role;
use crate::model::{BasicFacts, EtcdInstance, System, Unit};

/// The score that `claim` gives an etcd that listens on a port given in the inventory.
pub const STATED_CLAIM: u8 = 3;

#[derive(Default)]
pub struct InstanceSelector {
    /// The client and peer ports that the inventory gives.
    pub stated_ports: Cell<[Option<u16>; 2]>,
    /// The ports of the inventory's other clusters on this machine.
    pub ports_of_other_clusters: RefCell<Vec<u16>>,
    /// The ports of each etcd that turned out to belong to another cluster.
    dismissed_ports: RefCell<Vec<u16>>,
    /// The data folders of the host's other etcds, as of the last time that the basic facts were read.
    other_instances_data: RefCell<Vec<String>>,
    last_facts: RefCell<BasicFacts>,
}

impl InstanceSelector {
    /// Scores how likely `found` is to be the etcd that the inventory means. Higher is more likely.
    pub fn claim(&self, found: &EtcdInstance) -> u8 {
        let ports = found.ports();
        if self.stated_ports.get().iter().flatten().any(|port| ports.contains(port)) {
            return STATED_CLAIM;
        }
        u8::from(found.unit.as_ref().is_some_and(Unit::is_usual))
            + u8::from(ports.contains(&Role::Client.default_port()))
    }

    pub fn dismiss(&self, found: &EtcdInstance) {
        self.dismissed_ports.borrow_mut().extend(found.ports());
    }

    /// Whether the inventory shows that `found` is not meant. On a machine with several clusters, a port in the inventory
    /// rules out every other etcd, even if none is on that port yet.
    pub fn is_ruled_out(&self, found: &EtcdInstance) -> bool {
        let others = self.ports_of_other_clusters.borrow();
        let states_a_port = self.stated_ports.get().iter().any(Option::is_some);
        self.claim(found) != STATED_CLAIM
            && (states_a_port && !others.is_empty() || found.ports().iter().any(|port| others.contains(port)))
    }

    pub fn has_dismissed(&self, found: &EtcdInstance) -> bool {
        self.is_ruled_out(found) || found.ports().iter().any(|port| self.dismissed_ports.borrow().contains(port))
    }

    pub fn other_instances_data(&self) -> Vec<String> {
        self.other_instances_data.borrow().clone()
    }

    pub fn last_facts(&self) -> BasicFacts {
        self.last_facts.borrow().clone()
    }

    /// Picks the etcd to manage from `found`, which is sorted most likely first, and builds the host's basic facts.
    /// Candidates that share a port count as alternative setups of one etcd, not as separate etcds.
    pub fn narrow(&self, system: System, mut units: Vec<Unit>, found: Vec<EtcdInstance>) -> BasicFacts {
        let is_in_use = |one: &EtcdInstance| {
            one.process.is_some()
                || one
                    .unit
                    .iter()
                    .any(|unit| unit.is_active || unit.is_enabled || unit.settings.has_routable_peer_url())
        };
        let is_dismissed = |one: &EtcdInstance| self.is_ruled_out(one) || is_in_use(one) && self.has_dismissed(one);
        let eligible = || found.iter().filter(|one| !is_dismissed(one));
        let strongest =
            eligible().rev().max_by_key(|one| (self.claim(one) == STATED_CLAIM, is_in_use(one), self.claim(one)));
        let is_ours = |one: &EtcdInstance| !is_dismissed(one) && strongest.is_some_and(|best| best.shares_a_port(one));
        let instance = found.iter().find(|one| is_ours(one)).or(strongest).cloned();
        let other_instances: Vec<EtcdInstance> = (found.iter())
            .filter(|one| is_in_use(one) && !is_ours(one) && !strongest.is_some_and(|best| std::ptr::eq(best, *one)))
            .cloned()
            .collect();
        units.retain(|unit| !other_instances.iter().flat_map(|one| &one.unit).any(|other| other.name == unit.name));
        let own_data = instance.as_ref().map(EtcdInstance::host_data_dir);
        let data =
            other_instances.iter().map(EtcdInstance::host_data_dir).filter(|path| Some(path) != own_data.as_ref());
        self.other_instances_data.replace(data.collect());
        let runs_beside = |one: &&EtcdInstance| {
            one.process.is_some() && is_ours(one) && Some(one.host_data_dir()) != own_data && !one.is_trial()
        };
        let is_settled = instance.as_ref().is_some_and(|own| !own.is_trial());
        let port_sharer = found.iter().find(runs_beside).filter(|_| is_settled).map(EtcdInstance::label);
        let basic_facts = BasicFacts { system, units, instance, other_instances, port_sharer, ..BasicFacts::default() };
        self.last_facts.replace(basic_facts.clone());
        basic_facts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Process;

    fn etcd(name: &str, port: u16, is_running: bool) -> EtcdInstance {
        let mut unit = Unit { name: name.into(), is_enabled: true, ..Unit::default() };
        unit.settings.set("listen-client-urls", format!("http://localhost:{port}"));
        unit.settings.set("listen-peer-urls", format!("http://localhost:{}", port + 1));
        let process = is_running.then(|| Process { settings: unit.settings.clone(), ..Process::default() });
        EtcdInstance { unit: Some(unit), process }
    }

    #[test]
    fn a_stopped_member_is_not_passed_over_for_a_running_neighbour() {
        let found =
            [etcd("events.service", 2383, true), etcd("own.service", 2379, true), etcd("etcd.service", 2379, false)];
        let selector = InstanceSelector::default();
        let chosen = |found: &[EtcdInstance]| {
            let basic_facts = selector.narrow(System::default(), Vec::new(), found.to_vec());
            (basic_facts.instance.map(|found| found.label()).unwrap_or_default(), basic_facts.other_instances.len())
        };
        assert_eq!(chosen(&found), ("own.service".into(), 1));
        assert_eq!(chosen(&[found[0].clone(), found[2].clone()]), ("etcd.service".into(), 1));
        selector.stated_ports.set([Some(2383), None]);
        assert_eq!(chosen(&found), ("events.service".into(), 2));
        assert_eq!(chosen(&found[1..]), ("own.service".into(), 0));
        selector.ports_of_other_clusters.replace(vec![2379]);
        assert_eq!(chosen(&found[1..]), (String::new(), 2));
        selector.dismiss(&found[0]);
        assert_eq!(chosen(&found[..1]), (String::new(), 1));
    }
}
