//! A password, and which hosts have accepted or refused it. Failures count against an account, which
//! several hosts may share.

use std::collections::BTreeSet;
use std::sync::Mutex;

use secrecy::SecretString;

use super::locked;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Login,
    Sudo,
}

pub struct Password {
    text: SecretString,
    record: Mutex<Record>,
    floor: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Record {
    acceptors: BTreeSet<String>,
    /// One entry for each refusal. A host's entries are removed when it accepts the password.
    refusers: Vec<String>,
}

impl Password {
    pub(super) fn new(text: SecretString) -> Self {
        Self { text, record: Mutex::default(), floor: Default::default() }
    }

    pub fn text(&self) -> &SecretString {
        &self.text
    }

    /// Returns a guard to hold while trying the password, so that hosts try it one at a time. Returns `None` once any
    /// host has accepted it.
    pub async fn wait_for_turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(self.floor.lock().await).filter(|_| locked(&self.record).acceptors.is_empty())
    }

    /// Returns the host whose refusal is a reason not to send the password to `host`. That is `host` itself, or any
    /// host if none has accepted the password yet.
    pub fn refuser(&self, host: &str) -> Option<String> {
        let record = locked(&self.record);
        // A host that has accepted the password before gets a second try. Its directory service may have been down for
        // a moment, and a rollback may depend on this host.
        let forgiven = usize::from(record.acceptors.contains(host));
        record.refusers.iter().filter(|refuser| *refuser == host || record.acceptors.is_empty()).nth(forgiven).cloned()
    }

    pub fn note_accepted(&self, host: &str) {
        let mut record = locked(&self.record);
        record.acceptors.insert(host.to_owned());
        record.refusers.retain(|refuser| refuser != host);
    }

    pub fn note_refused(&self, host: &str) {
        locked(&self.record).refusers.push(host.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_has_accepted_it_gets_a_second_try() {
        let password = Password::new("x".into());
        password.note_refused("a");
        assert_eq!(password.refuser("b").as_deref(), Some("a"));
        password.note_accepted("b");
        password.note_refused("b");
        assert_eq!(["a", "b", "c"].map(|host| password.refuser(host).is_some()), [true, false, false]);
        password.note_refused("b");
        assert_eq!(password.refuser("b").as_deref(), Some("b"));
    }
}
