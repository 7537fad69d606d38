//! Every call that scaleup makes passes through here. It is recorded, and may be the one at which a fault is injected.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::world::World;

/// How long each call takes. Without this, a loop that never sleeps would stop the clock.
pub const ROUND_TRIP: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call fails, and has no effect.
    Failure,
    /// The call takes effect, but the connection drops before the answer comes.
    LostAnswer,
    /// This host loses power just before the call, and stays off until the run has ended.
    PowerCut(usize),
    /// The operator presses Ctrl-C.
    Interruption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Reading,
    Changing,
    /// This is no call, but the start of a task. Faults are injected there too.
    TaskStart,
}

/// Identifies a call within a run, so that another run from the same state can be failed there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallId {
    pub host: usize,
    pub name: String,
    /// How many calls of this name have gone to this host before.
    pub number: usize,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub id: CallId,
    pub kind: CallKind,
    /// How many calls of this name have gone to this host since the last change, or the last start of a task.
    pub repeats: usize,
}

/// One run's view of the world, with the record of its calls.
pub struct Simulation {
    pub world: World,
    pub calls: Vec<Call>,
    /// The fault that is still to be injected.
    pub fault: Option<(CallId, Fault)>,
    pub interrupted: Arc<Notify>,
    /// If this is set, it gets the world after each change, which is what a kill there would leave.
    pub checkpoints: Option<Vec<(CallId, World)>>,
    /// A script that the hosts answer with success, but don't run. `sabotage` uses this.
    pub ignored_script: Option<&'static str>,
    began: (Instant, Duration),
    counts: BTreeMap<(usize, String), usize>,
    repeats: BTreeMap<(usize, String), usize>,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Simulation>>);

impl Shared {
    pub fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(Simulation {
            began: (Instant::now(), world.now),
            world,
            calls: Vec::new(),
            fault: None,
            interrupted: Arc::default(),
            checkpoints: None,
            ignored_script: None,
            counts: BTreeMap::new(),
            repeats: BTreeMap::new(),
        })))
    }

    /// Returns the simulation, with its world brought up to the paused clock's time.
    pub fn lock(&self) -> MutexGuard<'_, Simulation> {
        let mut simulation = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = simulation.began.1 + simulation.began.0.elapsed();
        simulation.world.advance_to(now);
        simulation
    }

    /// Whether the model has panicked. A script's model runs in a task of its own, whose panic would go unnoticed.
    pub fn has_panicked(&self) -> bool {
        self.0.is_poisoned()
    }
}

impl Simulation {
    /// Records a call, and injects the fault if this is its call. Returns the fault if the caller has to act on it.
    pub fn begin_call(&mut self, host: usize, name: &str, kind: CallKind) -> Option<Fault> {
        if kind == CallKind::TaskStart {
            self.repeats.clear();
        }
        let count = |counts: &mut BTreeMap<(usize, String), usize>| {
            let count = counts.entry((host, name.to_owned())).or_default();
            std::mem::replace(count, *count + 1)
        };
        let id = CallId { host, name: name.to_owned(), number: count(&mut self.counts) };
        let fault = self.fault.take_if(|(place, _)| *place == id).map(|(_, fault)| fault);
        self.calls.push(Call { id, kind, repeats: count(&mut self.repeats) });
        match fault {
            Some(Fault::PowerCut(victim)) => {
                self.world.power_off(victim);
                self.world.checks.has_unseen_fault = true;
            }
            Some(Fault::Interruption) => self.interrupted.notify_one(),
            _ => {}
        }
        fault
    }

    /// Makes a change that scaleup has asked for, just after a client's write, and checks what it does to quorum.
    pub fn change<T, E>(
        &mut self,
        host: usize,
        name: &str,
        change: impl FnOnce(&mut World) -> Result<T, E>,
    ) -> Result<T, E> {
        self.world.begin_change(format!("{name} on {}", self.world.machines[host].name));
        let result = change(&mut self.world);
        self.world.settle();
        self.world.check_quorum_is_kept();
        self.world.check_clients_have_members();
        let answer = result?;
        self.repeats.clear();
        if let Some(checkpoints) = &mut self.checkpoints {
            let call = self.calls.iter().rfind(|call| call.id.host == host && call.id.name == name).unwrap();
            checkpoints.push((call.id.clone(), self.world.clone()));
        }
        Ok(answer)
    }
}
