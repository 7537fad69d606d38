//! One day of autopilot: the means to run it for a while, to break things meanwhile, and to judge the outcome.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures::future::LocalBoxFuture;
use tokio::time::{Instant, sleep};

use super::{GRACE, command};
use crate::engine::{Interruption, Playbooks};
use crate::host::Connections;
use crate::plan::OperationKind;
use crate::reconcile::autopilot::Autopilot;
use crate::reconcile::{Context, Policy};
use crate::simulation::calls::{CallKind, Shared};
use crate::simulation::operator::SimulatedOperator;
use crate::simulation::scenario::{Command, PLAYBOOKS};
use crate::simulation::world::World;

pub type Verdict = Result<(), String>;
pub type Fault = for<'a> fn(&'a Running<'a>) -> LocalBoxFuture<'a, Verdict>;

pub struct Day {
    world: World,
    members: Vec<usize>,
    random: Rng,
}

pub struct Running<'a> {
    operator: SimulatedOperator,
    playbooks: &'a Playbooks,
    /// The hosts' numbers, as the inventory lists them.
    pub members: Vec<usize>,
    pub command: RefCell<Command>,
    pub random: RefCell<Rng>,
}

impl Day {
    pub fn new(world: World, members: &[usize], random: Rng) -> Self {
        Self { world, members: members.to_vec(), random }
    }

    /// Returns the world at the end of the day, and a transcript.
    pub fn run(self, fault: Fault) -> (Result<World, String>, String) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let _entered = runtime.enter();
        PLAYBOOKS.with(|playbooks| {
            let (operator, command) =
                (SimulatedOperator::new(Shared::new(self.world)), command(&self.members, "").into());
            let running = Running { operator, playbooks, command, members: self.members, random: self.random.into() };
            let verdict = runtime.block_on(fault(&running)).and_then(|()| running.check_safety());
            assert!(!running.operator.shared.has_panicked());
            (verdict.map(|()| running.world()), running.operator.transcript.take().join("\n"))
        })
    }
}

pub fn require(holds: bool, fault: &str) -> Verdict {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

impl Running<'_> {
    pub fn world(&self) -> World {
        self.operator.shared.lock().world.clone()
    }

    /// Changes the world as fate does. scaleup is not to blame for what that breaks.
    pub fn strike(&self, change: impl FnOnce(&mut World)) {
        let world = &mut self.operator.shared.lock().world;
        let violations = world.checks.violations.clone();
        world.write();
        change(world);
        world.settle();
        (world.checks.violations, world.checks.has_unseen_fault) = (violations, true);
    }

    /// Returns the hosts of the voters, in a random order.
    pub fn voters(&self) -> Vec<usize> {
        let world = self.world();
        let Some(leader) = world.leaders().first().map(|host| world.process(*host)) else { return Vec::new() };
        let mut hosts: Vec<usize> = leader.state.voters().map(|voter| world.host_named(&voter.name)).collect();
        hosts.sort_unstable();
        self.random.borrow_mut().shuffle(&mut hosts);
        hosts
    }

    pub fn up_to(&self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.borrow_mut().f64())
    }

    /// Starts an autopilot, and stops it once `time` has passed or the cluster has been repaired.
    pub async fn autopilot(&self, time: Duration) {
        let (command, connections) = (self.command.borrow().clone(), &Connections::new(self.operator.shared.clone()));
        let (operator, playbooks, interruption) = (&self.operator, self.playbooks, &Interruption::default());
        let context = Context {
            inventory: &command.inventory,
            playbooks,
            connections,
            interruption,
            operator,
            policy: Policy::default(),
        };
        let (mut autopilot, end, repairs) =
            (Autopilot::default(), Instant::now() + time, self.count(r#""decision":"repaired""#));
        while Instant::now() < end {
            if self.count(r#""decision":"repaired""#) > repairs && self.check_full_strength().is_ok() {
                break;
            }
            sleep(Box::pin(autopilot.round(&command.spec, &context)).await.pause).await;
        }
    }

    /// Waits until autopilot has begun a repair.
    pub async fn await_repair(&self) {
        let before = self.count(r#""decision":"repairing""#);
        for _ in 0..3000 {
            if self.count(r#""decision":"repairing""#) > before {
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn count(&self, text: &str) -> usize {
        self.operator.transcript.borrow().iter().filter(|line| line.contains(text)).count()
    }

    pub fn changes(&self) -> usize {
        self.operator.shared.lock().calls.iter().filter(|call| call.kind == CallKind::Changing).count()
    }

    pub async fn expect_repair(&self) -> Verdict {
        let (changes, began) = (self.changes(), Instant::now());
        let watching = async {
            sleep(GRACE).await;
            require(self.changes() == changes, "it acted within the grace period")
        };
        tokio::join!(self.autopilot(10 * GRACE), watching).1?;
        self.check_full_strength().map_err(|fault| format!("after {:?}, {fault}", began.elapsed()))
    }

    /// Expects no change, and that each alarm is raised once. One of them must contain `alarm`.
    pub async fn expect_only_alarm(&self, alarm: &str) -> Verdict {
        let (changes, lines) = (self.changes(), self.operator.transcript.borrow().len());
        self.autopilot(2 * GRACE).await;
        let transcript = self.operator.transcript.borrow();
        let alarms =
            transcript[lines..].iter().filter(|line| line.contains(r#""decision":"alarm""#) && line.contains(alarm));
        require(self.changes() == changes, "it changed something")?;
        require(alarms.count() == 1, &format!("it did not raise the alarm `{alarm}` once"))
    }

    /// Checks that as many voters as the inventory lists are healthy, and have every acknowledged write.
    pub fn check_full_strength(&self) -> Verdict {
        let (mut world, voters) = (self.world(), self.voters());
        // A host that was replaced while it was away is cleaned up by a person's run.
        world.checks.originals = (0..world.machines.len()).filter(|host| !voters.contains(host)).collect();
        require(voters.len() == self.members.len(), &format!("there are {} voters", voters.len()))?;
        require(voters.iter().all(|host| world.machines[*host].is_on), "a voter is off")?;
        world.check_finished(&voters)
    }

    fn check_safety(&self) -> Verdict {
        use OperationKind::{Fetch, Join, Prepare, Remove, Retire, Start};
        let (world, played) = (self.world(), self.operator.playbooks.borrow());
        require(
            played.iter().all(|kind| [Fetch, Prepare, Join, Remove, Retire, Start].contains(kind)),
            &format!("it ran {played:?}"),
        )?;
        require(
            self.count(r#""decision":"repaired""#) + self.count(r#""decision":"failed""#) <= 3,
            "it had over three tries",
        )?;
        require(world.checks.violations.is_empty(), &world.checks.violations.join(", and "))
    }
}
