//! Builds the spec and the host facts that scaleup would have for a model. The real code then identifies the cluster.

use super::{Command, Disk, Exposure, Listing, Machine, MemberKind, Model};
use crate::etcd::Version;
use crate::etcd::wal::{Log, Position, Summary};
use crate::model::{DataFolder, Process};
use crate::observe::identify_offline;
use crate::plan::tests::*;
use crate::problem::Problem;
use crate::spec::Goal;

const OURS: ClusterId = ClusterId(1);
const LOCALHOST_PEER: &str = "http://localhost:2380";
/// A removed member's ID is its host's number plus this.
const FORMER: usize = 100;

fn member(n: usize, id: usize) -> Member {
    let [client_urls, peer_urls] = [2379, 2380].map(|port| vec![format!("http://{}:{port}", ip(n))]);
    Member { id: MemberId(id as u64), name: format!("h{n}"), peer_urls, client_urls, is_learner: false }
}

/// The member list, leader and version that all of a model's members agree on.
struct SharedView<'a> {
    model: &'a Model,
    members: Vec<Member>,
    leader: Option<MemberId>,
    version: Version,
}

impl Model {
    pub fn numbered(&self) -> impl Iterator<Item = (usize, &Machine)> {
        (1..).zip(&self.machines)
    }

    pub fn version(&self) -> &'static str {
        if self.has_learners { "3.5.16" } else { "3.2.21" }
    }

    pub fn plan(&self) -> Result<Plan, Vec<Blocker>> {
        self.plan_with_limit(&[])
    }

    /// Plans with a `--limit` that leaves out the machines at these indexes.
    pub fn plan_with_limit(&self, outside_limit: &[usize]) -> Result<Plan, Vec<Blocker>> {
        let mut spec = self.spec();
        spec.run_options.outside_limit = outside_limit.iter().map(|at| format!("h{}", at + 1)).collect();
        plan(&spec, &self.observation(&spec))
    }

    pub fn observation(&self, spec: &ClusterSpec) -> Observation {
        SharedView::of(self).observation(spec)
    }

    pub fn spec(&self) -> ClusterSpec {
        let mut spec = ClusterSpec { tls: Some(false), ..ClusterSpec::default() };
        for (n, machine) in self.numbered() {
            let name = format!("h{n}");
            let host = MemberSpec {
                ip: Some(ip(n)),
                is_only_new: machine.listing == Listing::New,
                is_broken: machine.listing == Listing::Broken,
                ..MemberSpec::default()
            };
            spec.run_options.replace.extend((machine.listing == Listing::Replaced).then(|| name.clone()));
            let name_or_id = || if machine.listing == Listing::Unlisted { format!("{n:x}") } else { name.clone() };
            spec.run_options.assume_dead.extend(machine.is_assumed_dead.then(name_or_id));
            match machine.listing {
                Listing::Unlisted => None,
                Listing::Leaving => spec.leaving.insert(name, host),
                _ => spec.members.insert(name, host),
            };
        }
        spec.run_options.prune = self.prunes;
        spec.run_options.goal = match self.command {
            Command::Plain => Goal::Converge,
            Command::Recover => Goal::Recover,
            Command::Regrow => Goal::Regrow(Vec::new()),
        };
        spec
    }
}

impl<'a> SharedView<'a> {
    fn of(model: &'a Model) -> Self {
        let record = |(n, machine): (usize, &Machine)| {
            let mut record = Member { is_learner: !model.votes(machine), ..member(n, n) };
            if machine.member_kind == MemberKind::Unstarted {
                record.name.clear();
            }
            if machine.exposure != Exposure::Routable {
                record.peer_urls = vec![LOCALHOST_PEER.into()];
            }
            if machine.exposure == Exposure::Localhost {
                record.client_urls = vec!["http://localhost:2379".into()];
            }
            record
        };
        let leader = model.numbered().find(|(_, machine)| machine.is_up_as_voter()).filter(|_| model.has_quorum());
        Self {
            model,
            members: model.numbered().filter(|(_, machine)| machine.is_member()).map(record).collect(),
            leader: leader.map(|(n, _)| MemberId(n as u64)),
            version: model.version().parse().unwrap(),
        }
    }

    fn observation(&self, spec: &ClusterSpec) -> Observation {
        let listed = self.model.numbered().filter(|(_, machine)| machine.listing != Listing::Unlisted);
        let see = |(n, machine): (usize, &Machine)| {
            let unreachable = || Problem::new("unreachable").at(format!("h{n}")).remedy("Bring it up.");
            (format!("h{n}"), machine.is_seen().then(|| self.facts(n, machine)).ok_or_else(unreachable).into())
        };
        let hosts = listed.map(see).collect();
        let mut cluster = identify_offline(spec, &hosts);
        if let Ok(cluster) = &mut cluster {
            cluster.alarms = Some(Observed::Known(BTreeSet::new()));
            // A member whose host can't be reached is queried through another member's host.
            let has_witness = cluster.members.iter().any(|observed| observed.status().is_some());
            for (n, machine) in self.model.numbered().filter(|(_, machine)| has_witness && !machine.is_seen()) {
                let observed = cluster.members.iter_mut().find(|observed| observed.member.id.0 == n as u64);
                if let Some((observed, answer)) = observed.zip(self.answer(n, machine)) {
                    observed.answer = Observed::Known(answer);
                }
            }
        }
        Observation { hosts, cluster, authorities: Vec::new(), clients: BTreeMap::new() }
    }

    fn answer(&self, n: usize, machine: &Machine) -> Option<Answer> {
        let (leader, version, is_learner) = (self.leader, self.version, machine.member_kind == MemberKind::Learner);
        machine.is_up().then(|| Answer {
            status: Status {
                cluster: OURS,
                member: MemberId(n as u64),
                version,
                leader,
                is_learner,
                ..Status::default()
            },
            members: if is_learner { Vec::new() } else { self.members.clone() },
            unhealthy_reason: leader.is_none().then(|| "it has no leader".into()),
            is_denied: false,
        })
    }

    fn log(&self, n: usize, disk: Disk) -> Option<Log> {
        let log = |cluster, id: usize, index, members| {
            Log::of_members(cluster, MemberId(id as u64), Position { term: 1, index }, members)
        };
        match disk {
            Disk::Blank => None,
            Disk::Own => {
                let former = self.model.numbered().filter(|(_, machine)| machine.disk == Disk::Stale);
                let mut log = log(OURS, n, 9, self.members.clone());
                log.removed.extend(former.map(|(n, _)| MemberId((FORMER + n) as u64)));
                Some(log)
            }
            Disk::Stale => Some(log(OURS, FORMER + n, 5, [&self.members[..], &[member(n, FORMER + n)]].concat())),
            Disk::Foreign => {
                let alone = Member { peer_urls: vec![LOCALHOST_PEER.into()], ..member(n, FORMER) };
                Some(log(ClusterId(2), FORMER, 1, vec![alone]))
            }
        }
    }

    fn facts(&self, n: usize, machine: &Machine) -> HostFacts {
        let mut facts = blank_host(n, self.model.machines.len());
        let Some(log) = self.log(n, machine.disk) else { return facts };
        let mut unit = member_unit(n);
        if machine.disk == Disk::Foreign || machine.exposure == Exposure::Localhost {
            unit.settings = unit.settings.filtered(|key, _| ["data-dir", "name"].contains(&key));
        }
        let process = machine.is_running.then(|| Process { settings: unit.settings.clone(), ..Process::default() });
        facts.basic_facts.instance = Some(EtcdInstance { unit: Some(unit), process });
        let disk_facts = facts.disk_facts.as_mut().unwrap();
        let owner = Some(Summary { cluster: log.cluster, member: log.member, is_idle: false });
        disk_facts.data.push(DataFolder { path: "/data".into(), owner, ..DataFolder::default() });
        disk_facts.package_version = Some(self.version);
        facts.answer = self.answer(n, machine).map(Observed::Known);
        facts.log = (!facts.serves()).then_some(Ok(log));
        // `observe` doesn't read the disk of a healthy voter that stays, unless it is the only member.
        let stays = matches!(machine.listing, Listing::Wanted | Listing::New) && self.model.command != Command::Recover;
        if facts.serves() && self.members.len() > 1 && stays {
            facts.disk_facts = None;
        }
        facts
    }
}
