//! The run lock, which allows one run at a time. It is a kernel lock on every reachable host, held for as long as
//! heartbeats get through.

mod protocol;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use self::protocol::{Answer, LEASE, LockOwner, LockSession, Order};
use super::{Connections, Host};
use crate::model::Holder;
use crate::problem::{Problem, Result};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// A run stops this long before its lease expires and its hosts would let another run in.
const LEASE_MARGIN: Duration = Duration::from_secs(5);
/// After a longer wait, the quorum check that came before the confirmation would be stale.
const CONFIRMATION_DEADLINE: Duration = Duration::from_secs(2);
/// How long to wait for an earlier run's scripts to end. This is the longest timeout of any built-in script.
const WORK_TIMEOUT: Duration = Duration::from_secs(3600);
pub const HOW_TO_FIND_WORK: &str = "`fuser -v /run/scaleup/work.lock` shows the shell that is still running, and \
                                    `pstree -ap PID` shows what that shell runs.";
/// The wait for a release can be short, since a host frees its lock by itself when the lease expires.
const RELEASE_DEADLINE: Duration = Duration::from_secs(1);

/// The run lock on a set of hosts. `Lock::default()` locks no host.
#[derive(Default)]
pub struct Lock {
    machines: Vec<Machine>,
    /// Counts the requests for a renewal.
    requested: watch::Sender<u64>,
    /// Signals each time that a machine confirms a renewal.
    answered: watch::Sender<()>,
    renewed_at: Cell<Option<Instant>>,
}

struct Machine {
    /// The inventory hosts that are this machine. There are several if the inventory lists it under several names.
    hosts: Vec<Rc<Host>>,
    owner: Rc<LockOwner>,
    session: RefCell<Option<LockSession>>,
    /// The number of the latest renewal request that this machine has confirmed.
    confirmed: Cell<u64>,
}

impl Holder {
    pub fn this_run() -> Self {
        let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
        Self {
            version: 1,
            user: user.unwrap_or_else(|| "someone".into()),
            machine: gethostname::gethostname().to_string_lossy().into_owned(),
            pid: std::process::id(),
            since: time::OffsetDateTime::now_utc().unix_timestamp(),
        }
    }
}

impl Lock {
    /// Locks every host. A host that can't be locked counts as unreachable. `on_wait` is called for each host where a
    /// script of an earlier run is still running.
    pub async fn take(connections: &Connections, hosts: Vec<Rc<Host>>, on_wait: impl Fn(&str)) -> Result<Self> {
        let owner = Rc::new(LockOwner::new()?);
        let open = async |host: &Rc<Host>| {
            connections.despite_drops(async || LockSession::open_trying(host, &owner).await).await
        };
        let (mut by_machine, mut has_all) = (BTreeMap::<String, Machine>::new(), true);
        for (host, opened) in hosts.iter().zip(join_all(hosts.iter().map(open)).await) {
            let Ok((session, is_taken)) = opened.map_err(|problem| connections.give_up(&host.name, problem)) else {
                continue;
            };
            has_all &= is_taken;
            let entry = by_machine.entry(session.machine.clone());
            let machine = Machine {
                hosts: Vec::new(),
                owner: owner.clone(),
                session: Some(session).into(),
                confirmed: Cell::new(0),
            };
            entry.or_insert(machine).hosts.push(host.clone());
        }
        let mut lock = Self { machines: by_machine.into_values().collect(), ..Self::default() };

        if !has_all {
            lock.take_in_order(connections).await?;
        }
        lock.await_earlier_work(connections, on_wait).await?;
        lock.machines.retain(|machine| machine.session.borrow().is_some());
        Ok(lock)
    }

    /// Releases every lock, and then takes them one by one. All runs use the same order, so if two runs compete, one of
    /// them gets all the locks.
    async fn take_in_order(&self, connections: &Connections) -> Result<()> {
        try_join_all(self.machines.iter().map(|machine| machine.acquire(Order::Yield, connections))).await?;
        for machine in &self.machines {
            machine.acquire(Order::Take, connections).await?;
        }
        Ok(())
    }

    async fn await_earlier_work(&self, connections: &Connections, on_wait: impl Fn(&str)) -> Result<()> {
        let (began, mut is_announced) = (Instant::now(), false);
        loop {
            self.renewed_at.set(Some(Instant::now()));
            let answers =
                try_join_all(self.machines.iter().map(|machine| machine.acquire(Order::Claim, connections))).await?;
            let at_work =
                self.machines.iter().zip(answers).filter(|(_, answer)| matches!(answer, Some(Answer::Working)));
            let at_work: Vec<&Machine> = at_work.map(|(machine, _)| machine).collect();
            let Some(first) = at_work.first() else { return Ok(()) };
            if began.elapsed() > WORK_TIMEOUT {
                return Err(first
                    .problem(
                        "a command that an earlier run left running on this host has not ended within an hour".into(),
                    )
                    .remedy(format!("{HOW_TO_FIND_WORK} Once the command has ended, run this again.")));
            }
            if !std::mem::replace(&mut is_announced, true) {
                at_work.iter().for_each(|machine| on_wait(&machine.hosts[0].name));
            }
        }
    }

    /// Runs `work` while renewing the lock, and then releases the lock. If the lock is lost, `work` is cancelled at
    /// once.
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let keeping = try_join_all(self.machines.iter().map(|machine| self.keep(machine)));
        let result = tokio::select! {
            biased;
            problem = self.expiry(), if !self.machines.is_empty() => Err(problem),
            Err(problem) = keeping => Err(problem),
            value = work => Ok(value),
        };
        let sessions = self.machines.iter().filter_map(|machine| machine.session.take());
        timeout(RELEASE_DEADLINE, join_all(sessions.map(LockSession::release))).await.ok();
        result.map_err(|problem| problem.context("the lock was lost"))
    }

    /// Whether at least half of the voters' hosts confirm, now, that this run still holds their locks. Another run that
    /// held all the rest could then not see a quorum.
    pub async fn is_confirmed(&self, voters: &[&str]) -> bool {
        let votes = |machine: &&Machine| machine.hosts.iter().any(|host| voters.contains(&host.name.as_str()));
        let asked: Vec<&Machine> = self.machines.iter().filter(votes).collect();
        self.requested.send_modify(|count| *count += 1);
        let (request, mut answers) = (*self.requested.borrow(), self.answered.subscribe());
        let confirmations = || asked.iter().filter(|machine| machine.confirmed.get() >= request).count();
        let is_enough = |(): &()| 2 * confirmations() >= asked.len();
        timeout(CONFIRMATION_DEADLINE, answers.wait_for(is_enough)).await.is_ok()
    }

    async fn expiry(&self) -> Problem {
        let expires = || self.renewed_at.get().map(|at| at + LEASE - LEASE_MARGIN);
        while let Some(at) = expires().filter(|at| *at > Instant::now()) {
            sleep_until(at).await;
        }
        Problem::new(format!("no host has heard from this run for {} s", (LEASE - LEASE_MARGIN).as_secs()))
            .remedy("Check this machine's network.")
    }

    /// Keeps renewing the lock on one machine. Returns only if another run has taken it. A machine that is merely down
    /// does not lose this run the lock, as long as others answer.
    async fn keep(&self, machine: &Machine) -> Result<()> {
        let mut requests = self.requested.subscribe();
        loop {
            timeout(HEARTBEAT, requests.changed()).await.ok();
            let (request, asked) = (*requests.borrow_and_update(), Instant::now());
            match machine.renew().await {
                Ok(Answer::Held { .. }) => {
                    self.renewed_at.set(self.renewed_at.get().max(Some(asked)));
                    machine.confirmed.set(request);
                    self.answered.send_replace(());
                }
                Ok(Answer::Superseded { holder }) => {
                    return Err(machine
                        .problem(format!("another run has taken it: {holder}"))
                        .remedy("Let that run finish."));
                }
                _ => drop(machine.session.take()),
            }
        }
    }
}

impl Machine {
    fn problem(&self, cause: String) -> Problem {
        Problem::new(cause).at(&self.hosts[0].name)
    }

    /// Sends an order. The session is kept for later orders only if it answers.
    async fn ask(&self, mut session: LockSession, order: Order) -> Result<Answer> {
        let answer = session.ask(order).await?;
        if let Answer::Held { claim } = &answer {
            self.hosts.iter().for_each(|host| host.claim.borrow_mut().clone_from(claim));
        }
        self.session.replace(Some(session));
        Ok(answer)
    }

    /// Sends an order while the lock is being taken, and reconnects once if that fails. Returns `None` if the machine
    /// has been given up as unreachable.
    async fn acquire(&self, order: Order, connections: &Connections) -> Result<Option<Answer>> {
        let Some(session) = self.session.take() else { return Ok(None) };
        let retake = async || {
            let mut session = LockSession::open(&self.hosts[0], &self.owner).await?;
            if matches!(order, Order::Yield) {
                return self.ask(session, order).await;
            }
            match session.ask(Order::Take).await? {
                Answer::Taken => self.ask(session, order).await,
                refusal => Ok(refusal),
            }
        };
        let answer = match self.ask(session, order).await {
            Err(_) => retake().await,
            answer => answer,
        };
        match answer {
            Ok(Answer::Busy { holder }) => Err(self.problem(format!("another run holds the lock: {holder}")).remedy(
                "Wait for that run to end. The lock is released at once if that run is killed, and within a minute \
                 if it loses its connection.",
            )),
            Ok(answer) => Ok(Some(answer)),
            Err(problem) => {
                self.hosts.iter().for_each(|host| connections.give_up(&host.name, problem.clone()));
                Ok(None)
            }
        }
    }

    async fn renew(&self) -> Result<Answer> {
        if let Some(session) = self.session.take()
            && let Ok(answer) = self.ask(session, Order::Renew).await
        {
            return Ok(answer);
        }
        self.ask(LockSession::open(&self.hosts[0], &self.owner).await?, Order::Retake).await
    }
}
