//! The connections of one run: one a host, opened on first use.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::Host;
use crate::problem::Result;
use crate::ssh::{Connection, Destination, UnknownKeyPrompt};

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
            Ok(Rc::new(Host { name: name.to_owned(), connection, sudo: access.sudo, writable: self.writable.clone() }))
        };
        attempt.get_or_init(opening).await.clone()
    }

    /// Until this is called, every script that changes a host is refused.
    pub fn allow_changes(&self) {
        self.writable.set(true);
    }
}
