//! Tests the guard's verdicts against the quorum oracle, and each stage of a hold from being taken until it lapses.

use super::model::oracle::can_decide;
use super::*;
use crate::etcd::wal::{Log, Position};
use crate::model::{Cluster, DataFolder, HoldId, HoldRecord, HoldStage, Holder};
use crate::problem::Problem;
use crate::spec::PdbSpec;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Voter {
    Healthy,
    Stopped,
    Dead,
    /// Its etcd is healthy, but its host can't be reached over SSH.
    Hidden,
}

const VOTERS: [Voter; 4] = [Voter::Healthy, Voter::Stopped, Voter::Dead, Voter::Hidden];

fn id(n: usize) -> HoldId {
    HoldId::parse(&n.to_string()).unwrap()
}

fn request(host: &str) -> Request<'_> {
    Request { host, takes_hold: true, reboots: false, own: &[], abandoned: &[] }
}

impl World {
    fn of_size(voters: usize, new_members: usize) -> Self {
        Self::new(&vec!["3.5.16"; voters], new_members)
    }

    fn seen(&self) -> Observation {
        let cluster = Cluster { id: ClusterId(1), members: self.members.clone(), ..Cluster::default() };
        let facts =
            |name: &String| self.hosts.get(name).cloned().ok_or_else(|| Problem::new("unreachable").at(name)).into();
        let hosts = self.spec.hosts().map(|(name, _)| (name.clone(), facts(name))).collect();
        Observation { hosts, cluster: Ok(cluster), authorities: Vec::new(), clients: BTreeMap::new() }
    }

    fn ail(&mut self, n: usize) {
        self.members[n - 1].answer = Observed::Unknown(Problem::new("stopped"));
    }

    /// Stops member `n`, and gives it a log from which it can be started.
    fn halt(&mut self, n: usize) {
        self.ail(n);
        let members = self.members.iter().map(|observed| observed.member.clone()).collect();
        let log = Log::of_members(ClusterId(1), MemberId(n as u64), Position { term: 1, index: 9 }, members);
        let facts = self.host(&format!("h{n}"));
        facts.log = Some(Ok(log));
        let folder = DataFolder { path: "/data".into(), ..Default::default() };
        facts.disk_facts.as_mut().unwrap().data = vec![folder];
    }

    /// Puts a hold on member `n`, as an operator would who has another name for its host. Only one host records it.
    fn hold(&mut self, n: usize, awaits_reboot: bool) {
        let record = HoldRecord::new(
            "theirs",
            Some(&self.members[n - 1].member),
            Some(String::new()),
            awaits_reboot,
            Holder::this_run(),
        );
        if let Some(storing_host) = self.hosts.values_mut().last() {
            storing_host.basic_facts.holds.records.insert(id(n), Some(record));
        }
    }

    fn advance(&mut self, n: usize, stage: HoldStage) {
        self.host("h2").basic_facts.holds.stages.push((id(n), stage));
    }

    fn awaited(&self) -> Vec<Awaited> {
        Holds::of(&self.seen()).active.iter().map(|hold| hold.awaited).collect()
    }

    fn verdict(&self, request: Request<'_>) -> GuardVerdict {
        decide(request, &self.seen()).unwrap()
    }

    fn under_holds(&self, own: &[HoldId]) -> String {
        match respect_holds(self.plan(), &self.seen(), own) {
            Ok(plan) => crate::wording::joined(
                plan.all_operations().map(|operation| format!("{} {}", operation.kind(), operation.subject())),
                ", ",
            ),
            Err(blockers) => crate::wording::joined(blockers.iter().map(Blocker::explain), "; "),
        }
    }
}

/// Tries every voter in every condition, with and without a hold. The guard is asked about each voter, a learner, and a
/// host that is not a member.
#[test]
fn a_host_may_go_down_exactly_when_the_oracle_finds_quorum_without_it_and_the_held() {
    let mut verdicts = 0;
    for size in 1..=5 {
        for code in 0..8_usize.pow(size as u32) {
            let states: Vec<(Voter, bool)> =
                (0..size).map(|n| code >> (3 * n)).map(|bits| (VOTERS[bits & 3], bits & 4 != 0)).collect();
            let mut world = World::of_size(size + 1, 1);
            world.members[size].member.is_learner = true;
            for (n, (voter, is_held)) in (1..).zip(&states) {
                if matches!(voter, Voter::Stopped | Voter::Dead) {
                    world.ail(n);
                }
                if matches!(voter, Voter::Dead | Voter::Hidden) {
                    world.hosts.remove(&format!("h{n}"));
                }
                if *is_held {
                    world.hold(n, false);
                }
            }
            let observation = world.seen();
            let in_sight: Vec<bool> =
                states.iter().map(|(voter, _)| matches!(voter, Voter::Healthy | Voter::Stopped)).collect();
            let sees_every_hold = can_decide(&in_sight);
            for target in 0..size + 2 {
                let stays = |(n, (voter, is_held)): (usize, &(Voter, bool))| {
                    n != target && !is_held && matches!(voter, Voter::Healthy | Voter::Hidden)
                };
                let up: Vec<bool> = states.iter().enumerate().map(stays).collect();
                let is_taken = states.get(target).is_some_and(|(_, is_held)| *is_held);
                let verdict = decide(request(&format!("h{}", target + 1)), &observation).unwrap();
                let expected = sees_every_hold && !is_taken && can_decide(&up);
                assert_eq!(verdict.may_go_down, expected, "h{} of {states:?}", target + 1);
                assert!(verdict.objections.iter().all(|objection| objection.remedy.is_some()));
                assert!(!expected || up[verdict.transferee.unwrap().0 as usize - 1], "the next leader stays up");
                assert_eq!(verdict.is_final, size <= 2 && target < size);
                verdicts += 1;
            }
        }
    }
    assert_eq!(verdicts, 256_792);
}

#[test]
fn a_hold_stands_until_its_command_has_ended_its_host_has_rebooted_and_its_member_is_healthy() {
    let mut world = World::of_size(3, 0);
    world.hold(1, true);
    world.host("h1").basic_facts.system.boot = "second".into();
    assert_eq!(world.awaited(), [Awaited::Command]);

    world.host("h1").basic_facts.system.boot.clear();
    world.advance(1, HoldStage::Ended);
    assert_eq!(world.awaited(), [Awaited::Reboot]);

    world.host("h1").basic_facts.system.boot = "second".into();
    world.host("h1").basic_facts.holds.is_stopping = true;
    assert_eq!(world.awaited(), [Awaited::Health]);
    world.host("h1").basic_facts.holds.is_stopping = false;
    assert_eq!((world.awaited(), Holds::of(&world.seen()).lapsed), (vec![], vec![id(1)]));

    world.ail(1);
    assert_eq!(world.awaited(), [Awaited::Health]);
    world.advance(1, HoldStage::Overdue);
    assert_eq!(world.awaited(), []);
    world.kill("h1");
    assert_eq!(world.awaited(), [Awaited::Reboot], "no time ends the wait for a reboot");
}

#[test]
fn a_release_outranks_a_stale_copy_and_is_remembered_while_there_can_be_one() {
    let mut world = World::of_size(3, 0);
    world.hold(1, true);
    world.advance(1, HoldStage::Released);
    let forgettable = |world: &World| Holds::of(&world.seen()).forgettable;
    assert_eq!((world.awaited(), forgettable(&world)), (vec![], vec![]));

    world.host("h3").basic_facts.holds.records.clear();
    assert_eq!(forgettable(&world), [id(1)]);
    world.kill("h3");
    assert_eq!(forgettable(&world), []);
}

#[test]
fn a_hold_follows_a_member_that_is_rebuilt_and_one_that_cannot_be_read_stops_everything() {
    let mut world = World::of_size(3, 0);
    world.hold(1, false);
    world.members[0].member.id = MemberId(9);
    assert_eq!(world.verdict(request("h2")).held, ["h1"]);

    let mut world = World::of_size(5, 1);
    world.host("h2").basic_facts.holds.records.insert(id(7), None);
    assert!(!world.verdict(request("h1")).may_go_down);
    assert!(world.under_holds(&[]).contains("7.json is a guard's hold that can't be read"));
}

#[test]
fn only_its_own_or_a_dead_guards_host_is_held_twice_and_no_guard_queues_behind_itself() {
    let (mut world, ours) = (World::of_size(3, 0), [id(1)]);
    world.hold(1, false);
    assert!(world.verdict(Request { takes_hold: false, ..request("h1") }).may_go_down);
    assert!(world.verdict(Request { own: &ours, ..request("h1") }).may_go_down);
    assert!(world.verdict(Request { abandoned: &ours, ..request("h1") }).may_go_down);
    let [nested, queued] = [&ours[..], &[]].map(|own| world.verdict(Request { own, ..request("h2") }));
    assert_eq!([nested.may_go_down, nested.is_final, queued.may_go_down, queued.is_final], [false, true, false, false]);
}

#[test]
fn an_unseen_host_is_not_rebooted_nor_taken_for_no_member() {
    let mut world = World::of_size(5, 0);
    world.hosts.remove("h5");
    assert!(world.verdict(request("h5")).may_go_down);
    assert!(!world.verdict(Request { reboots: true, ..request("h5") }).may_go_down);
    world.members[4].host = None;
    assert!(world.verdict(request("h5")).objections[0].cause.contains("could be a voter"));

    // h4 can't be seen and may be a second name for a voter's machine, even though every voter has a host.
    let mut world = World::of_size(3, 1);
    world.hosts.remove("h4");
    assert!(world.verdict(request("h4")).objections[0].cause.contains("could be a voter"));
}

#[test]
fn two_voters_are_no_final_refusal_while_another_guard_holds_a_host_that_may_join() {
    let mut world = World::of_size(3, 0);
    world.hold(3, false);
    world.members.pop();
    let [queued, nested] = [&[][..], &[id(3)]].map(|own| world.verdict(Request { own, ..request("h1") }));
    assert_eq!([queued.may_go_down, queued.is_final, nested.is_final], [false, false, true]);
}

#[test]
fn under_a_hold_a_changing_run_only_starts_the_other_members() {
    let is_held = |outline: String| outline.starts_with("h1: a guard holds this host");
    let mut world = World::of_size(5, 0);
    world.hold(1, false);
    assert_eq!(world.under_holds(&[]), "");
    world.halt(1);
    assert!(is_held(world.under_holds(&[])));
    assert_eq!(world.under_holds(&[id(1)]), "start h1");
    world.halt(2);
    assert_eq!(world.under_holds(&[]), "start h2");

    let mut world = World::of_size(3, 1);
    world.hold(1, false);
    assert!(is_held(world.under_holds(&[])));
    assert!(world.under_holds(&[id(1)]).contains("would change other hosts too"));

    let mut world = World::of_size(3, 0);
    world.hold(1, true);
    world.kill("h1");
    assert!(is_held(world.under_holds(&[])), "the hold is named before the advice to give the host up");
    world.dismiss("h1");
    assert!(is_held(world.under_holds(&[])));
    assert_eq!(world.under_holds(&[id(1)]), "remove h1");
}

#[test]
fn the_drain_guard_is_sized_by_the_voters_and_probes_a_plain_loopback_listener_that_all_have() {
    let guard = |version: &str, listeners: &[&str]| {
        let mut world = World::new(&vec![version; listeners.len() + 1], 0);
        world.members[listeners.len()].member.is_learner = true;
        for (n, urls) in (1..).zip(listeners) {
            let (name, answer) = (format!("h{n}"), world.members[n - 1].answer.clone());
            world.unit(&name).settings.set("listen-metrics-urls", urls);
            world.host(&name).basic_facts.system.hostname = format!("Node-{n}");
            world.host(&name).answer = Some(answer);
        }
        drain_guard(&PdbSpec::default(), &world.seen()).map_err(|problems| problems[0].to_string())
    };
    let usual = "http://127.0.0.1:2381";
    let made =
        guard("3.5.16", &[usual, "http://0.0.0.0:2381", "http://192.0.2.3:9,http://localhost:2381", usual]).unwrap();
    assert_eq!((made.voters, made.quorum, made.probe_port, made.nodes[0].as_str()), (4, 3, 2381, "node-1"));
    assert!(made.warning().is_none() && guard("3.5.16", &[usual, usual]).unwrap().warning().is_some());
    for unfit in ["", "https://127.0.0.1:2381", "http://192.0.2.3:2381", "http://127.0.0.1:9"] {
        let refusal = guard("3.5.16", &[usual, usual, unfit]).unwrap_err();
        assert_eq!(refusal, format!("h3: this member has no metrics listener at {usual} for the probe"));
    }
    assert!(guard("3.2.21", &[""]).unwrap_err().contains("before 3.3"));
}
