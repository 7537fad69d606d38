//! Reads and writes a model as text. Scenarios are written in this notation, and the exhaustive check prints its
//! failures in it.

use std::fmt;

use super::{Command, Disk, Exposure, Listing, Machine, MemberKind, Model, Reach};

const HEALTHY: Machine = Machine {
    listing: Listing::Wanted,
    member_kind: MemberKind::Voter,
    disk: Disk::Own,
    is_running: true,
    reach: Reach::Open,
    exposure: Exposure::Routable,
    is_assumed_dead: false,
};
const STOPPED: Machine = Machine { is_running: false, ..HEALTHY };
const BLANK: Machine = Machine { member_kind: MemberKind::Outside, disk: Disk::Blank, ..STOPPED };

const CONDITIONS: [(&str, Machine); 20] = [
    ("running voter", HEALTHY),
    ("stopped voter", STOPPED),
    ("dead voter", Machine { reach: Reach::CutOff, ..STOPPED }),
    ("partitioned voter", Machine { reach: Reach::CutOff, ..HEALTHY }),
    ("running voter without SSH", Machine { reach: Reach::NoSsh, ..HEALTHY }),
    ("emptied voter", Machine { disk: Disk::Blank, ..STOPPED }),
    ("voter with foreign data", Machine { disk: Disk::Foreign, ..STOPPED }),
    ("running localhost member", Machine { exposure: Exposure::Localhost, ..HEALTHY }),
    ("stopped localhost member", Machine { exposure: Exposure::Localhost, ..STOPPED }),
    ("running half-converted member", Machine { exposure: Exposure::HalfConverted, ..HEALTHY }),
    ("stopped half-converted member", Machine { exposure: Exposure::HalfConverted, ..STOPPED }),
    ("running learner", Machine { member_kind: MemberKind::Learner, ..HEALTHY }),
    ("stopped learner", Machine { member_kind: MemberKind::Learner, ..STOPPED }),
    ("emptied learner", Machine { member_kind: MemberKind::Learner, ..BLANK }),
    ("unstarted member", Machine { member_kind: MemberKind::Unstarted, ..BLANK }),
    ("dead unstarted member", Machine { member_kind: MemberKind::Unstarted, reach: Reach::CutOff, ..BLANK }),
    ("blank host", BLANK),
    ("unreachable host", Machine { reach: Reach::CutOff, ..BLANK }),
    ("host with foreign data", Machine { disk: Disk::Foreign, ..BLANK }),
    ("removed member", Machine { disk: Disk::Stale, ..BLANK }),
];

/// A host that `--replace` names is in `[etcd]`.
const GROUPS: [(&str, Listing); 5] = [
    ("[etcd]", Listing::Wanted),
    ("[new_etcd]", Listing::New),
    ("[broken_etcd]", Listing::Broken),
    ("[old_etcd]", Listing::Leaving),
    ("unlisted", Listing::Unlisted),
];

fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> T {
    let known = || table.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    table.iter().find(|(known, _)| *known == name).unwrap_or_else(|| panic!("`{name}` is none of {:?}", known())).1
}

pub fn conditions() -> Vec<&'static str> {
    CONDITIONS.map(|(name, _)| name).into()
}

pub fn machine(condition: &str, listing: Listing) -> Machine {
    Machine { listing, ..look_up(&CONDITIONS, condition) }
}

/// Reads `etcd VERSION`, a line `hN GROUP CONDITION` for each host in order, and `$ scaleup FLAGS`.
pub fn parse(text: &str) -> Model {
    let mut model = Model { has_learners: true, command: Command::Plain, prunes: false, machines: Vec::new() };
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match &line.split_whitespace().collect::<Vec<_>>()[..] {
            ["etcd", version] => model.has_learners = look_up(&[("3.5.16", true), ("3.2.21", false)], version),
            ["$", "scaleup", words @ ..] => read_command(&mut model, words),
            [host, group, condition @ ..] if *host == format!("h{}", model.machines.len() + 1) => {
                model.machines.push(machine(&condition.join(" "), look_up(&GROUPS, group)));
            }
            _ => panic!("`{line}` is no version, next host or command"),
        }
    }
    model
}

fn read_command(model: &mut Model, words: &[&str]) {
    let mut words = words.iter();
    let place = |host: Option<&&str>| host.unwrap()[1..].parse::<usize>().unwrap() - 1;
    while let Some(word) = words.next() {
        match *word {
            "recover" => model.command = Command::Recover,
            "--prune" => model.prunes = true,
            "--replace" => model.machines[place(words.next())].listing = Listing::Replaced,
            "--assume-dead" => model.machines[place(words.next())].is_assumed_dead = true,
            _ => panic!("the model has no `{word}`"),
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "etcd {}", self.version())?;
        let mut command = String::from(if self.command == Command::Plain { "$ scaleup" } else { "$ scaleup recover" });
        for (n, machine) in self.numbered() {
            let group = GROUPS.iter().find(|(_, listing)| *listing == machine.listing).unwrap_or(&GROUPS[0]).0;
            let bare = Machine { listing: Listing::Wanted, is_assumed_dead: false, ..*machine };
            match CONDITIONS.iter().find(|(_, known)| *known == bare) {
                Some((condition, _)) => writeln!(f, "h{n}  {group:13}  {condition}")?,
                None => writeln!(f, "h{n}  {group:13}  {bare:?}")?,
            }
            command.extend((machine.listing == Listing::Replaced).then(|| format!(" --replace h{n}")));
            command.extend(machine.is_assumed_dead.then(|| format!(" --assume-dead h{n}")));
        }
        write!(f, "{command}{}", if self.prunes { " --prune" } else { "" })
    }
}
