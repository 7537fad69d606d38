//! The connections of one run: one a host, opened on first use.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::Host;
use crate::problem::{Problem, Result};
use crate::ssh::{Connection, Destination, UnknownKeyPrompt};

const MOST_REPEATS: usize = 3;

/// How to log in to a host and become root there.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub destination: Destination,
    pub sudo: bool,
}

type Attempt = Rc<OnceCell<Result<Rc<Host>>>>;

#[derive(Default)]
pub struct Fleet {
    /// A failure is kept too, so that a dead host costs one timeout.
    attempts: RefCell<BTreeMap<String, Attempt>>,
    writable: Rc<Cell<bool>>,
}

impl Fleet {
    pub async fn connect(&self, name: &str, access: &Access, prompt: &impl UnknownKeyPrompt) -> Result<Rc<Host>> {
        let attempt = self.attempts.borrow_mut().entry(name.to_owned()).or_default().clone();
        let opening = || async {
            let connection =
                Arc::new(Connection::open(&access.destination, prompt).await.map_err(|problem| problem.at(name))?);
            Ok(Rc::new(Host {
                name: name.to_owned(),
                connection,
                focus: Default::default(),
                sudo: access.sudo,
                writable: self.writable.clone(),
                claim: RefCell::default(),
                calls: Cell::new(0),
            }))
        };
        attempt.get_or_init(opening).await.clone()
    }

    /// From now on the host counts as unreachable.
    pub(super) fn give_up(&self, name: &str, problem: Problem) {
        self.attempts.borrow_mut().insert(name.to_owned(), Rc::new(OnceCell::from(Err(problem.at(name)))));
    }

    /// How often any connection has dropped so far.
    fn drops(&self) -> usize {
        let drops = |attempt: &Attempt| Some(attempt.get()?.as_ref().ok()?.connection.drops());
        self.attempts.borrow().values().filter_map(drops).sum()
    }

    /// For work that does no harm if it is repeated.
    pub async fn despite_drops<T, E>(&self, work: impl AsyncFnMut() -> Result<T, E>) -> Result<T, E> {
        despite_drops(|| self.drops(), work).await
    }

    /// For a look that would take a cut-off answer for a finding, and so not fail.
    pub async fn again_if_dropped<T>(&self, look: impl AsyncFn() -> T) -> T {
        let before = self.drops();
        let seen = look().await;
        if self.drops() == before { seen } else { look().await }
    }

    /// Until this is called, every script that changes a host is refused.
    pub fn allow_changes(&self) {
        self.writable.set(true);
    }
}

/// Starts over on work that failed while a connection dropped.
pub(super) async fn despite_drops<T, E>(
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
