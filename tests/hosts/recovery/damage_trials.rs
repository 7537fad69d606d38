//! Damages the files of one or more members at random, follows scaleup's advice, and checks which writes survive.
//!
//! A trial must end with members that agree, and that hold every write that an undamaged log or database had. If any
//! other write is lost while some disk still had it, scaleup must have warned of that. Set `SEED` to get other trials,
//! and `TRIAL` to run only one.

use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::*;

const HOSTS: [&str; 5] = ["h1", "h2", "h3", "h4", "h5"];
/// The members' files are copied after this many writes, for the trials that roll them back.
const HALF: usize = 40;
const ALL: usize = 80;
/// This script restores an empty snapshot, so each key is written at the same revision in every trial.
const RESTORE: &str = ". etc/default/etcd; $etcdutl snapshot restore root/seed.db --data-dir root/seed --name $ETCD_NAME \
    --initial-cluster $ETCD_INITIAL_CLUSTER --initial-advertise-peer-urls $ETCD_INITIAL_ADVERTISE_PEER_URLS >/dev/null 2>&1
    chown -R etcd: root/seed; mv root/seed/member var/lib/etcd/; rmdir root/seed";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Log,
    SnapFiles,
    Database,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Zero,
    Flip,
    Truncate,
    Delete,
    RollBack,
}

#[derive(Debug)]
struct Damage {
    host: &'static str,
    part: Part,
    harm: Harm,
    /// The position of the damage within the file's data, in thousandths.
    place: u32,
}

#[derive(Debug)]
struct Trial {
    members: Vec<&'static str>,
    /// The members that are stopped after the first half of the writes.
    lagging: Vec<&'static str>,
    takes_snapshots: bool,
    /// True if the cluster began with a restore. Its logs then lack part of its history, like logs that etcd has
    /// purged.
    was_restored: bool,
    compacts: bool,
    /// If this is false, only the damaged members are killed.
    all_are_killed: bool,
    damage: Vec<Damage>,
}

impl Trial {
    fn random(random: &mut fastrand::Rng) -> Self {
        let members = HOSTS[..random.usize(1..=HOSTS.len())].to_vec();
        let mut some = |count: Range<usize>| {
            let mut hosts = members.clone();
            random.shuffle(&mut hosts);
            hosts[..random.usize(count)].to_vec()
        };
        let (lagging, victims) = (some(0..members.len().div_ceil(2)), some(1..members.len() + 1));
        let (takes_snapshots, mut damage) = (random.u8(..3) > 0, Vec::new());
        for host in victims {
            let mut parts = vec![Part::Log, Part::Database];
            parts.extend(takes_snapshots.then_some(Part::SnapFiles));
            random.shuffle(&mut parts);
            let is_rolled_back_whole = random.u8(..8) == 0;
            let count = if is_rolled_back_whole { parts.len() } else { 1 + usize::from(random.u8(..3) == 0) };
            for part in parts.into_iter().take(count) {
                let any =
                    random.choice([Harm::Zero, Harm::Flip, Harm::Truncate, Harm::Delete, Harm::RollBack]).unwrap();
                let harm = if is_rolled_back_whole { Harm::RollBack } else { any };
                damage.push(Damage { host, part, harm, place: random.u32(..1000) });
            }
        }
        Self {
            members,
            lagging,
            takes_snapshots,
            compacts: random.u8(..3) == 0,
            all_are_killed: random.u8(..3) > 0,
            damage,
            was_restored: random.u8(..3) == 0,
        }
    }

    /// Returns how many writes must survive: the most that any database, or any log with the whole history, still
    /// holds. A file counts only if it is undamaged or was just rolled back.
    fn safe_writes(&self) -> usize {
        let in_part = |host: &&str, part: Part| match self
            .damage
            .iter()
            .find(|one| (one.host, one.part) == (*host, part))
            .map(|one| one.harm)
        {
            _ if part == Part::Log && self.was_restored => 0,
            None if !self.lagging.contains(host) => ALL,
            None | Some(Harm::RollBack) => HALF,
            Some(_) => 0,
        };
        self.members.iter().flat_map(|host| [Part::Log, Part::Database].map(|part| in_part(host, part))).max().unwrap()
    }
}

impl Damage {
    fn script(&self) -> String {
        let files = match self.part {
            Part::Log => "wal/*.wal",
            Part::SnapFiles => "snap/*.snap",
            Part::Database => "snap/db",
        };
        let edit = match self.harm {
            Harm::Delete => return format!("cd {MEMBER}; rm {files}"),
            Harm::RollBack => {
                return format!("cd {MEMBER}; rm {files}; cd /root/earlier; cp -a --parents {files} {MEMBER}");
            }
            Harm::Zero => "f.seek(at // 512 * 512); f.write(bytes(1024))",
            Harm::Flip => "f.seek(at); f.write(bytes([data[at] ^ 1 << at % 8]))",
            Harm::Truncate => "f.truncate(at)",
        };
        // Most of each file is padding, so the position is counted among the bytes that are not zero.
        format!(
            "cd {MEMBER}; python3 -c 'import sys\nf = open(sys.argv[-1], \"r+b\"); data = f.read(1 << 20).rstrip(bytes(1))\n\
             used = [at for at, byte in enumerate(data) if byte]; at = used[len(used) * {} // 1000]\n{edit}' {files}",
            self.place
        )
    }
}

fn stage(lab: &Lab, trial: &Trial) {
    let members = trial.members.join(" ");
    lab.kill_etcd(&HOSTS.join(" "));
    let snapshots = if trial.takes_snapshots { "ETCD_SNAPSHOT_COUNT=15\n" } else { "" };
    std::thread::scope(|scope| {
        for host in &trial.members {
            let config =
                Lab::member_config(host, &members, ip).replace("=500\n", "=200\n").replace("=2500\n", "=2000\n");
            let restore = if trial.was_restored { RESTORE } else { "" };
            let script = format!(
                "cd /; rm -rf var/lib/etcd/* var/lib/scaleup var/backups/scaleup root/earlier etc/etcd; tar -xf root/etc.tar
                 echo '{config}{snapshots}' >etc/default/etcd; etcdutl=/lab/bin/{ETCD}/etcdutl
                 {restore}
                 systemctl reset-failed; systemctl start --no-block etcd"
            );
            scope.spawn(move || lab.on(host, &script));
        }
    });
    lab.inventory(&trial.members.join(", "), "");
    lab.add_group("all:vars", "ansible_user=root, ansible_become=false");
    let current: Vec<&str> = trial.members.iter().copied().filter(|host| !trial.lagging.contains(host)).collect();
    trial.members.iter().for_each(|host| lab.await_serving(host, &Lab::endpoint(host)));

    lab.put_numbered(current[0], 1..=HALF);
    lab.await_in_database(&members, HALF);
    lab.on_each(
        &members,
        &format!("mkdir /root/earlier; cd {MEMBER}; cp -a --sparse=always --parents snap wal/*.wal /root/earlier"),
    );
    if !trial.lagging.is_empty() {
        lab.make_leader(current[0]);
        lab.kill_etcd(&trial.lagging.join(" "));
    }
    if trial.compacts {
        lab.etcdctl(current[0], &format!("compact --physical {}", HALF / 2)).exits(0);
    }
    lab.put_numbered(current[0], HALF + 1..=ALL);
    lab.await_in_database(&current.join(" "), ALL);

    let is_killed = |host: &&str| trial.all_are_killed || trial.damage.iter().any(|one| one.host == *host);
    lab.kill_etcd(&trial.members.iter().copied().filter(is_killed).collect::<Vec<_>>().join(" "));
    trial.damage.iter().for_each(|damage| drop(lab.on(damage.host, &damage.script())));
}

/// Returns the numbers of the values that can be found anywhere in the members' files.
fn on_disks(lab: &Lab, trial: &Trial) -> Vec<usize> {
    let script = format!(
        "cd {MEMBER}; head -qc 1M wal/*.wal snap/db 2>/dev/null | grep -aoE 'value-[0-9]{{4}}-x{{40}}' | sort -u"
    );
    let found = trial.members.iter().map(|host| lab.try_on(host, &script).stdout).collect::<String>();
    (1..=ALL).filter(|number| found.contains(&numbered_value(*number))).collect()
}

fn run_trial(lab: &Lab, trial: &Trial) -> &'static str {
    stage(lab, trial);
    let on_disks = on_disks(lab, trial);
    let followed = lab.follow_advice();
    let transcript = &followed.transcript;
    if followed.needs_backup {
        assert_eq!(trial.safe_writes(), 0, "the data is not gone:\n{transcript}");
        return "said that the data is gone";
    }
    lab.assert_voters(&trial.members.join(" "));
    let held = lab.numbered(trial.members[0]);
    trial.members[1..].iter().for_each(|host| assert_eq!(lab.numbered(host), held, "{host} differs:\n{transcript}"));
    lab.etcdctl(trial.members[0], "put works again").exits(0);

    let lost: Vec<usize> = (1..=ALL).filter(|number| held.get(number) != Some(&numbered_value(*number))).collect();
    assert!(lost.iter().all(|number| *number > trial.safe_writes()), "lost {lost:?}:\n{transcript}");
    if lost.is_empty() {
        "kept every write"
    } else if lost.iter().all(|number| !on_disks.contains(number)) {
        "kept every write that a disk still had"
    } else {
        let garbles = |one: &Damage| one.part == Part::Database && matches!(one.harm, Harm::Zero | Harm::Flip);
        let is_foretold = |number: &usize| {
            let revision = number + 1;
            followed.was_warned_of_losing(revision)
                || trial.damage.iter().any(garbles) && followed.was_told_that_nothing_confirms(revision)
        };
        assert!(lost.iter().all(is_foretold), "lost {lost:?} without a word:\n{transcript}");
        "said beforehand what may be lost"
    }
}

fn run(numbers: Range<u64>) {
    let seed: u64 = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let is_wanted = |number: &u64| {
        std::env::var("TRIAL").map_or(true, |wanted| wanted.split(',').any(|one| one == number.to_string()))
    };
    let numbers: Vec<u64> = numbers.filter(is_wanted).collect();
    assert!(!numbers.is_empty(), "TRIAL names none of these trials");
    let (lab, hosts) = (Lab::boot(&HOSTS.join(" ")), HOSTS.join(" "));
    lab.seed_cluster(&hosts, Deb, ETCD, "");
    lab.give_ca_key("h1");
    lab.on_each(&hosts, "cd /; tar -cf root/etc.tar etc/etcd");

    lab.etcdctl("h1", "snapshot save seed.db").exits(0);
    lab.sh(&format!("for host in {hosts}; do ssh root@$host 'cat >seed.db' <seed.db; done")).exits(0);

    let mut failed = Vec::new();
    for number in numbers {
        let trial = Trial::random(&mut fastrand::Rng::with_seed(seed << 32 | number));
        let outcome = catch_unwind(AssertUnwindSafe(|| run_trial(&lab, &trial)));
        let verdict = outcome.as_ref().map_or_else(|_| format!("FAILED: {trial:?}"), |verdict| (*verdict).to_owned());
        // Write to stderr directly, because the test harness would capture `eprintln!`.
        let line = format!("damage trial {number}, of {} members: {verdict}\n", trial.members.len());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        failed.extend(outcome.is_err().then_some(number));
    }
    assert!(failed.is_empty(), "with SEED={seed}, these failed: {failed:?}");
}

#[test]
fn a_sample() {
    run(1000..1003);
}

macro_rules! batches {
    ($($name:ident: $numbers:expr,)*) => {$(
        #[test]
        #[ignore = "make soak"]
        fn $name() {
            run($numbers);
        }
    )*};
}

batches! {
    from_0: 0..50,
    from_50: 50..100,
    from_100: 100..150,
    from_150: 150..200,
}
