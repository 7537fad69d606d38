//! Lists the clusters and commands that the exhaustive check starts from.

use super::notation::{conditions, machine};
use super::{Command, Disk, Exposure, Listing, Machine, MemberKind, Model, Reach};

pub struct Sweep {
    pub name: &'static str,
    conditions: Vec<&'static str>,
    listings: Vec<Listing>,
    /// Whether to also try each state without `--prune`, and without any of the `--assume-dead` flags.
    varies_flags: bool,
    /// Whether to try each mix of hosts in every order, instead of in one. Order matters because names break ties and
    /// pick the model's leader.
    tries_every_order: bool,
}

impl Sweep {
    pub fn common() -> Self {
        Self {
            name: "common conditions",
            conditions: vec![
                "running voter",
                "stopped voter",
                "dead voter",
                "emptied voter",
                "voter with foreign data",
                "running learner",
                "unstarted member",
                "blank host",
                "host with foreign data",
            ],
            listings: vec![Listing::Wanted, Listing::Replaced, Listing::Leaving, Listing::Unlisted],
            varies_flags: false,
            tries_every_order: false,
        }
    }

    pub fn every_order() -> Self {
        Self { name: "common conditions, in every order", tries_every_order: true, ..Self::common() }
    }

    pub fn partitions() -> Self {
        Self {
            name: "partitions",
            conditions: vec![
                "running voter",
                "stopped voter",
                "dead voter",
                "partitioned voter",
                "running voter without SSH",
                "unreachable host",
                "removed member",
            ],
            listings: vec![Listing::Wanted, Listing::Replaced, Listing::Leaving],
            varies_flags: true,
            tries_every_order: false,
        }
    }

    pub fn limits() -> Self {
        Self {
            name: "limits",
            conditions: vec!["running voter", "stopped voter", "dead voter", "running learner", "blank host"],
            listings: vec![Listing::Wanted, Listing::Leaving],
            ..Self::common()
        }
    }

    pub fn clients() -> Self {
        Self { name: "clients", listings: vec![Listing::Wanted, Listing::Replaced, Listing::Leaving], ..Self::limits() }
    }

    pub fn everything() -> Self {
        use Listing::*;
        Self {
            name: "every condition, group and flag",
            conditions: conditions(),
            listings: vec![Wanted, New, Broken, Replaced, Leaving, Unlisted],
            varies_flags: true,
            tries_every_order: false,
        }
    }

    pub fn starts(&self, most_hosts: usize) -> Vec<Model> {
        let (kinds, mut mixes, mut starts) = (self.kinds(), vec![Vec::<Machine>::new()], Vec::new());
        for _ in 0..most_hosts {
            let mut longer = Vec::new();
            for mix in &mixes {
                let next = kinds.iter().filter(|kind| self.tries_every_order || mix.last() <= Some(kind));
                longer.extend(next.map(|kind| [&mix[..], &[*kind]].concat()));
            }
            mixes = longer;
            starts.extend(mixes.iter().flat_map(|mix| self.commands(mix)).filter(is_sensible));
        }
        starts
    }

    /// Returns the canonical form of a state, so that it is checked once, however many runs pass through it.
    pub fn canonical(&self, mut model: Model) -> Model {
        model.machines.retain(|machine| machine.is_member() || machine.listing != Listing::Unlisted);
        model.prunes &= model.any(|machine| machine.listing == Listing::Unlisted);
        if !self.tries_every_order {
            model.machines.sort();
        }
        model
    }

    fn kinds(&self) -> Vec<Machine> {
        let listed = |condition: &&'static str| {
            let condition = *condition;
            self.listings.iter().map(move |listing| machine(condition, *listing))
        };
        let mut kinds = Vec::new();
        for kind in self.conditions.iter().flat_map(listed) {
            // scaleup never reads an unlisted host, so one that has lost its data looks the same as one that is
            // stopped.
            let is_distinct = kind.member_kind == MemberKind::Unstarted || kind.is_member() && kind.disk == Disk::Own;
            if kind.listing == Listing::Unlisted && !is_distinct {
                continue;
            }
            // The operator is assumed to pass `--assume-dead` only for hosts that really are dead.
            let is_dead = kind.reach == Reach::CutOff && !kind.is_running;
            kinds.push(Machine { is_assumed_dead: is_dead, ..kind });
            kinds.extend((is_dead && self.varies_flags).then_some(kind));
        }
        kinds
    }

    fn commands(&self, mix: &[Machine]) -> Vec<Model> {
        let has_unlisted = mix.iter().any(|machine| machine.listing == Listing::Unlisted);
        let mut models = Vec::new();
        for has_learners in [true, false] {
            for prunes in [has_unlisted].into_iter().chain((has_unlisted && self.varies_flags).then_some(false)) {
                let machines = mix.iter().map(|machine| Machine { is_assumed_dead: false, ..*machine }).collect();
                models.push(self.canonical(Model { has_learners, command: Command::Plain, prunes, machines }));
                models.push(Model { has_learners, command: Command::Recover, prunes, machines: mix.to_vec() });
            }
        }
        models
    }
}

/// Whether etcd can get into this state, and the inventory says which cluster is meant.
fn is_sensible(model: &Model) -> bool {
    let is_localhost = model.any(|machine| machine.exposure != Exposure::Routable);
    let is_possible = model.any(|machine| machine.member_kind == MemberKind::Voter && machine.disk == Disk::Own)
        && model.count(|machine| matches!(machine.member_kind, MemberKind::Learner | MemberKind::Unstarted)) <= 1
        && (model.has_learners || !model.any(|machine| machine.member_kind == MemberKind::Learner))
        && (!is_localhost || model.count(|machine| machine.is_member() || machine.disk == Disk::Stale) == 1);
    // If scaleup can see only another cluster's data, it can't tell that the inventory means a different cluster.
    let shows_ours = |machine: &Machine| {
        machine.disk == Disk::Own && machine.is_seen() && (!is_localhost || machine.listing == Listing::Wanted)
    };
    let is_clear = model.any(shows_ours) || !model.any(|machine| matches!(machine.disk, Disk::Foreign | Disk::Stale));
    // `[new_etcd]` differs from `[etcd]` only beside an established host.
    let is_established = |machine: &Machine| machine.is_wanted() && machine.listing != Listing::New;
    is_possible && is_clear && model.any(is_established)
}
