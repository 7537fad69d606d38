//! A password, and what hosts have made of it. Failures count against an account, which several hosts may share.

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
    /// Since each last accepted it.
    refusers: Vec<String>,
}

impl Password {
    pub(super) fn new(text: SecretString) -> Self {
        Self { text, record: Mutex::default(), floor: Default::default() }
    }

    pub fn text(&self) -> &SecretString {
        &self.text
    }

    /// To be held while it is tried: until one host has accepted it, they try one at a time.
    pub async fn turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(self.floor.lock().await).filter(|_| locked(&self.record).acceptors.is_empty())
    }

    /// The host whose refusal is the reason not to send it to `host`: that one itself, or any if none has accepted it.
    pub fn refuser(&self, host: &str) -> Option<String> {
        let record = locked(&self.record);
        // Its directory may have been down for a moment, and an undo may depend on this host.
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
