//! Injects faults into `scaleup guard` while its job restarts a member, and a second guard waits to restart another.
//!
//! The two jobs must never overlap. Running the first command again must finish its job and let the second guard
//! proceed.

use std::io::Write;

use super::DEFAULT_SEED;
use crate::support::*;

const HOSTS: &str = "h1 h2 h3";
/// A guard prints five events: its decision, the hold, the leadership transfer, the end of the command, and the
/// release. The event for a wait is not counted, because it appears only sometimes.
const EVENTS: usize = 5;

/// The job that runs under each guard. It doesn't depend on the guard's process, and keeps running if that dies.
const JOB: &str = r#"exec >/dev/null 2>&1
exec 7>>busy; flock -n 7 || touch overlapped
touch "began-$1"
[ "$1" != h1 ] || [ ! -e mid-job ] || { mv mid-job struck; pid=$PPID bash -e fault.sh; }
ssh "$1" 'systemctl stop etcd; systemctl start --no-block etcd'
touch "ended-$1""#;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Interrupt,
    DropSsh,
    /// Cuts the power of the guarded host, and boots it again.
    CutPower,
}

/// A fault, and the moment at which to inject it. `None` means in the middle of the job.
type Trial = (Fault, Option<Moment<'static>>);

impl Fault {
    fn script(self) -> String {
        match self {
            Self::Kill => "kill -KILL $pid 2>/dev/null || true".into(),
            Self::Interrupt => "kill -INT $pid 2>/dev/null || true".into(),
            Self::DropSsh => drop_ssh("h2 h3"),
            Self::CutPower => "$LAB_INSIDE cut h1; $LAB_INSIDE up h1".into(),
        }
    }
}

fn run_trial(lab: &Lab, (fault, moment): Trial) -> i32 {
    lab.sh("rm -f began-* ended-* struck").exits(0);
    lab.make_leader("h1");
    lab.write("fault.sh", &fault.script());
    let guard = |host: &str| Lab::scaleup_line(&format!("--output json guard {host} --wait=3m -- bash job.sh {host}"));
    let striker = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/strike.sh");
    let line = match moment {
        Some(Moment::Event(number)) => format!("{striker} event={number} '. ./fault.sh' {}", guard("h1")),
        Some(Moment::Seconds(seconds)) => format!("{striker} seconds={seconds:.3} '. ./fault.sh' {}", guard("h1")),
        _ => format!("touch mid-job; {} || exit $?", guard("h1")),
    };
    let rival = lab.in_background(&format!("{}; {}", until_file("began-h1"), guard("h2")));
    let struck = lab.in_background(&line).end();
    let statuses: &[i32] = match fault {
        Fault::Kill => &[137, 0],
        Fault::DropSsh => &[0],
        Fault::Interrupt => &[0, 1, 3],
        Fault::CutPower => &[0, 3],
    };
    assert!(statuses.contains(&struck.status.unwrap()), "{}", struck.transcript());

    lab.in_background(&guard("h1")).end().exits(0);
    rival.end().exits(0);
    assert!(lab.has_file("ended-h1") && lab.has_file("ended-h2") && !lab.has_file("overlapped"));
    lab.assert_voters(HOSTS);
    lab.scaleup("status").exits(0).never_says("is held");
    struck.status.unwrap()
}

fn run(choose: fn(Vec<Trial>, &mut fastrand::Rng) -> Vec<Trial>) {
    let seed = std::env::var("SEED").map_or(DEFAULT_SEED, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let moments = || [None].into_iter().chain((1..=EVENTS).map(|number| Some(Moment::Event(number))));
    let faults = [Fault::Kill, Fault::Interrupt, Fault::DropSsh];
    let mut trials: Vec<Trial> = faults.into_iter().flat_map(|fault| moments().map(move |at| (fault, at))).collect();
    trials.extend((0..super::TIMED_KILLS).map(|_| (Fault::Kill, Some(Moment::Seconds(3.0 * random.f64())))));
    trials.extend([1, 2, 4].map(|number| (Fault::CutPower, Some(Moment::Event(number)))));

    let lab = Lab::for_guards(HOSTS, ETCD, "");
    lab.write("job.sh", JOB);
    for trial in choose(trials, &mut random) {
        let name = format!("guard: {:?} at {}", trial.0, trial.1.map_or("mid-job".into(), |at| format!("{at:?}")));
        if std::env::var("TRIAL").is_ok_and(|wanted| !name.contains(&wanted)) {
            continue;
        }
        println!("with SEED={seed}: {name}");
        let writer = lab.keep_writing_to(HOSTS);
        let status = run_trial(&lab, trial);
        let count = writer.stop().assert_kept_on(HOSTS).count();
        lab.etcdctl("h1", "del load/ --prefix").exits(0);
        // Write to stderr directly, because the test harness would capture `eprintln!`.
        let line = format!("trial {name}: ok, exit {status}, {count} writes kept\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
}

#[test]
fn a_sample() {
    run(|trials, random| {
        let (kills, others): (Vec<Trial>, Vec<_>) =
            trials.into_iter().partition(|(fault, _)| matches!(fault, Fault::Kill));
        random.choice(kills).into_iter().chain(random.choice(others)).collect()
    });
}

#[test]
#[ignore = "make soak"]
fn every_fault() {
    run(|trials, _| trials);
}
