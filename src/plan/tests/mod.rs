//! Tests the planner on made-up observations, for the corner cases that are awkward to build from real hosts.

mod client_cases;
mod clients;
mod creation;
mod exhaustive;
mod growth;
mod guard;
mod inheritance;
mod limit;
mod model;
mod only_skip;
mod repair;
mod rolling;
mod scenarios;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::*;
use crate::etcd::{Alarm, Answer, ClusterId, Member, MemberId, Role, Status};
use crate::model::{
    BACKUP_ROOT, Cluster, DiskFacts, EtcdInstance, HostFacts, Observed, ObservedMember, PackageManager, Runtime, Unit,
};
use crate::problem::Problem;
use crate::spec::MemberSpec;

struct World {
    spec: ClusterSpec,
    hosts: BTreeMap<String, HostFacts>,
    members: Vec<ObservedMember>,
    corrupt_alarm_members: BTreeSet<MemberId>,
}

fn ip(n: usize) -> IpAddr {
    IpAddr::from([192, 0, 2, n as u8])
}

/// Returns the facts of blank host number `n`, which has a route to the first `peers` hosts.
fn blank_host(n: usize, peers: usize) -> HostFacts {
    let mut facts = HostFacts::default();
    facts.basic_facts.system.addresses = vec![ip(n)];
    facts.basic_facts.system.package_manager = Some(PackageManager::Dnf);
    facts.disk_facts = Some(DiskFacts {
        free_bytes: ["/data", BACKUP_ROOT].map(|path| (path.to_owned(), u64::MAX)).into(),
        sources: (1..=peers).map(|peer| (ip(peer).into(), ip(n))).collect(),
        ..DiskFacts::default()
    });
    facts
}

fn member_unit(n: usize) -> Unit {
    let mut unit = Unit { config_file: Some("/conf".into()), ..Unit::default() };
    unit.settings.set("data-dir", "/data");
    unit.settings.set("name", format!("h{n}"));
    for role in Role::BOTH {
        for key in [role.listen_key(), role.advertise_key()] {
            unit.settings.set(key, format!("http://{}:{}", ip(n), role.default_port()));
        }
    }
    unit
}

impl World {
    /// Builds a cluster with one plaintext member for each version, followed by `new_members` blank hosts.
    fn new(versions: &[&str], new_members: usize) -> Self {
        let mut world = Self {
            spec: ClusterSpec::default(),
            hosts: BTreeMap::new(),
            members: Vec::new(),
            corrupt_alarm_members: BTreeSet::new(),
        };
        for n in 1..=versions.len() + new_members {
            world.hosts.insert(format!("h{n}"), blank_host(n, versions.len()));
            world.spec.members.insert(format!("h{n}"), MemberSpec::default());
        }
        versions.iter().enumerate().for_each(|(index, version)| world.observed(index + 1, version));
        world
    }

    fn observed(&mut self, n: usize, version: &str) {
        let (name, id) = (format!("h{n}"), MemberId(n as u64));
        let [client, peer] = [2379, 2380].map(|port| format!("http://{}:{port}", ip(n)));
        self.host(&name).basic_facts.instance = Some(EtcdInstance { unit: Some(member_unit(n)), process: None });
        let status = Status {
            cluster: ClusterId(1),
            member: id,
            version: version.parse().unwrap(),
            leader: Some(MemberId(1)),
            ..Status::default()
        };
        let member =
            Member { id, name: name.clone(), peer_urls: vec![peer], client_urls: vec![client], is_learner: false };
        self.members.push(ObservedMember {
            member,
            host: Some(name),
            answer: Observed::Known(Answer { status, members: Vec::new(), unhealthy_reason: None, is_denied: false }),
            kv_hash: None,
            may_be_healthy: false,
            has_confirmed_record: false,
        });
    }

    fn host(&mut self, name: &str) -> &mut HostFacts {
        self.hosts.get_mut(name).unwrap()
    }

    fn unit(&mut self, name: &str) -> &mut Unit {
        self.host(name).basic_facts.instance.as_mut().unwrap().unit.as_mut().unwrap()
    }

    fn plan(&self) -> Result<Plan, Vec<Blocker>> {
        let alarms = self.members.iter().filter_map(|observed| observed.kv_hash).map(|_| Alarm::Corrupt).collect();
        let cluster = Cluster {
            id: ClusterId(1),
            corrupt_alarm_members: self.corrupt_alarm_members.clone(),
            members: self.members.clone(),
            alarms: Some(Observed::Known(alarms)),
            ..Cluster::default()
        };
        let facts =
            |name: &String| self.hosts.get(name).cloned().ok_or_else(|| Problem::new("unreachable").at(name)).into();
        let hosts = self.spec.hosts().map(|(name, _)| (name.clone(), facts(name))).collect();
        plan(
            &self.spec,
            &Observation { hosts, cluster: Ok(cluster), authorities: Vec::new(), clients: BTreeMap::new() },
        )
    }

    /// Makes the host unreachable, and its etcd silent.
    fn kill(&mut self, name: &str) {
        self.hosts.remove(name);
        let observed = self.members.iter_mut().find(|observed| observed.name() == name).unwrap();
        observed.answer = Observed::Unknown(Problem::new("unreachable"));
    }

    fn dismiss(&mut self, name: &str) {
        self.spec.leaving.extend(self.spec.members.remove_entry(name));
    }

    fn outline(&self) -> String {
        crate::wording::joined(
            self.plan()
                .unwrap()
                .all_operations()
                .map(|operation| format!("{} {}", operation.kind(), operation.subject())),
            ", ",
        )
    }

    fn joins(&self) -> Vec<Join> {
        self.plan().unwrap().operations.iter().filter_map(Operation::join).cloned().collect()
    }

    fn new_member(&self) -> MemberConfig {
        self.joins().remove(0).config
    }

    fn refusal(&self) -> String {
        crate::wording::joined(self.plan().unwrap_err().iter().map(Blocker::explain), "; ")
    }
}
