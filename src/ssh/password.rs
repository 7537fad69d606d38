//! A password, and what hosts have made of it. Failures count against an account, which several hosts may share.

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
    is_proven: bool,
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
        Some(self.floor.lock().await).filter(|_| !locked(&self.record).is_proven)
    }

    /// The host whose refusal is the reason not to send it to `host`: that one itself, or any if none has accepted it.
    pub fn refuser(&self, host: &str) -> Option<String> {
        let record = locked(&self.record);
        record.refusers.iter().find(|refuser| *refuser == host || !record.is_proven).cloned()
    }

    pub fn note_accepted(&self) {
        locked(&self.record).is_proven = true;
    }

    pub fn note_refused(&self, host: &str) {
        locked(&self.record).refusers.push(host.to_owned());
    }
}
