//! The SSH connections of one run. Each host has one, which is opened on first use.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::Approval;
use super::Host;
use super::shell::{Connect, Login};
use crate::problem::{Problem, Result};
use crate::spec::Access;
use crate::ssh::Prompt;

const MOST_REPEATS: usize = 3;

type Attempt = Rc<OnceCell<Result<Rc<Host>>>>;

pub struct Connections {
    /// The result of connecting to each host. Failures are cached too, so that a dead host costs only one timeout.
    attempts: RefCell<BTreeMap<String, Attempt>>,
    pub approval: Approval,
    connector: Rc<dyn Connect>,
    queue: Option<Rc<Queue>>,
}

/// Limits how many of `hosts` are worked on at once.
struct Queue {
    hosts: BTreeSet<String>,
    turns: Semaphore,
}

impl Connections {
    pub fn new(connector: impl Connect + 'static) -> Self {
        Self { attempts: RefCell::default(), approval: Approval::default(), connector: Rc::new(connector), queue: None }
    }

    /// Returns the connections for one cluster. They share this one's keys, passwords, bastions and queue, but no `Host`,
    /// since a `Host` stands for one of the etcds on its machine.
    pub fn for_cluster(&self) -> Self {
        let (connector, queue) = (self.connector.clone(), self.queue.clone());
        Self { attempts: RefCell::default(), approval: self.approval.clone(), connector, queue }
    }

    /// Like `for_cluster`, but a plan that is approved for other connections allows no change through these.
    pub fn for_other_run(&self) -> Self {
        Self { approval: Approval::default(), ..self.for_cluster() }
    }

    /// Allows only `forks` of these hosts to be worked on at once.
    pub fn queueing(self, hosts: BTreeSet<String>, forks: u16) -> Self {
        let queue = (hosts.len() > forks.into()).then(|| Rc::new(Queue { hosts, turns: Semaphore::new(forks.into()) }));
        Self { queue, ..self }
    }

    /// Waits for a free slot in the queue. Returns `None` at once if the host is not subject to the queue.
    pub async fn turn(&self, name: &str) -> Option<SemaphorePermit<'_>> {
        self.queue.as_ref().filter(|queue| queue.hosts.contains(name))?.turns.acquire().await.ok()
    }

    /// Does `work` once the host has a slot in the queue. A queued host is disconnected afterwards, unless that would
    /// release its run lock.
    pub async fn visit<T>(&self, name: &str, work: impl Future<Output = T>) -> T {
        let Some(_turn) = self.turn(name).await else { return work.await };
        let result = work.await;
        let host = self.attempts.borrow().get(name).and_then(|attempt| attempt.get()?.clone().ok());
        if let Some(host) = host.filter(|host| host.claim.borrow().is_empty()) {
            host.shell.hang_up().await;
        }
        result
    }

    pub async fn connect(&self, name: &str, access: &Access, prompt: &impl Prompt) -> Result<Rc<Host>> {
        let attempt = self.attempts.borrow_mut().entry(name.to_owned()).or_default().clone();
        let opening = || async {
            let started = std::time::Instant::now();
            let login = self.connector.log_in(name, access, prompt).await;
            let error = login.as_ref().err().map(|problem| problem.cause.as_str());
            tracing::debug!(host = %name, ok = login.is_ok(), error, took = ?started.elapsed(), "SSH login");
            let Login { shell, network, address } = login.map_err(|problem| problem.at(name))?;
            Ok(Rc::new(Host {
                name: name.to_owned(),
                address,
                network,
                selector: Default::default(),
                shell,
                approval: self.approval.clone(),
                mark_paths: RefCell::default(),
                claim: RefCell::default(),
            }))
        };
        attempt.get_or_init(opening).await.clone()
    }

    /// The IP addresses at which a host was tried. Nothing more can be learned about a host that is down.
    pub async fn addresses_of(&self, access: &Access) -> Vec<IpAddr> {
        self.connector.addresses_of(access).await
    }

    /// Resolves a name, on this machine or on a bastion.
    pub async fn look_up(&self, name: &str) -> Vec<IpAddr> {
        self.connector.look_up(name).await
    }

    /// Forgets the failed connections, so that unreachable hosts and their bastions are tried again.
    pub fn forget_failures(&self) {
        self.connector.forget_failures();
        self.attempts.borrow_mut().retain(|_, attempt| attempt.get().is_some_and(Result::is_ok));
    }

    /// Treats the host as unreachable from now on.
    pub fn give_up(&self, name: &str, problem: Problem) {
        self.attempts.borrow_mut().insert(name.to_owned(), Rc::new(OnceCell::from(Err(problem.at(name)))));
    }

    /// Forgets the failed connections and each host's lock claim. This is for a run that is waiting and holds no lock.
    pub fn start_afresh(&self) {
        self.forget_failures();
        let attempts = self.attempts.borrow();
        attempts.values().filter_map(|attempt| attempt.get()?.as_ref().ok()).for_each(|host| drop(host.claim.take()));
    }

    /// The total number of times that a connection has dropped so far.
    fn drops(&self) -> usize {
        let drops = |attempt: &Attempt| Some(attempt.get()?.as_ref().ok()?.shell.drops());
        self.attempts.borrow().values().filter_map(drops).sum()
    }

    /// Retries `work` if it fails while any connection drops. `work` must be safe to repeat.
    pub async fn despite_drops<T, E>(&self, work: impl AsyncFnMut() -> Result<T, E>) -> Result<T, E> {
        despite_drops(|| self.drops(), work).await
    }

    /// Runs `look` a second time if a connection dropped during the first. This is for an observation that would not
    /// fail in that case, but would report the cut-off answer as a finding.
    pub async fn again_if_dropped<T>(&self, look: impl AsyncFn() -> T) -> T {
        let before = self.drops();
        let seen = look().await;
        if self.drops() == before { seen } else { look().await }
    }
}

/// Runs `work` again, up to `MOST_REPEATS` times, if it failed while a connection dropped.
pub async fn despite_drops<T, E>(
    drops: impl Fn() -> usize,
    mut work: impl AsyncFnMut() -> Result<T, E>,
) -> Result<T, E> {
    for _ in 0..MOST_REPEATS {
        let before = drops();
        match work().await {
            Err(_) if drops() > before => {}
            result => return result,
        }
    }
    work().await
}
