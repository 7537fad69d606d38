//! The names that an evaluation can use.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use serde::Serialize;

use super::{Entry, MapPath};
use crate::problem::{Problem, Result};

/// A source of variables that the worker fetches on demand, since there are too many to send at once.
pub trait Variables: Debug + Send + Sync {
    /// The map whose entries can be used by their bare names.
    fn root(&self) -> MapPath;

    fn entry(&self, map: &[String], name: &str) -> Entry;

    /// Small entries that a loop is likely to ask for after this one. None of them may be a secret.
    fn entries_after(&self, map: &[String], name: &str) -> Vec<(MapPath, String, Entry)>;

    fn names(&self, map: &[String]) -> Vec<String>;

    fn decrypt(&self, text: &str) -> Result<String>;
}

/// The names that scaleup itself defines, and the operator's variables. scaleup's own names take precedence.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    own: BTreeMap<String, minijinja::Value>,
    variables: Option<Arc<dyn Variables>>,
}

impl Scope {
    pub fn new(variables: impl Variables + 'static) -> Self {
        Self { own: BTreeMap::new(), variables: Some(Arc::new(variables)) }
    }

    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.own.insert(name.to_owned(), minijinja::value::Serde(value).into());
        self
    }

    #[cfg(test)]
    pub fn own(&self, name: &str) -> Option<&minijinja::Value> {
        self.own.get(name)
    }

    pub(super) fn entry(&self, map: &[String], name: &str) -> Entry {
        match (map, self.own.get(name), &self.variables) {
            ([], Some(value), _) => Entry::Data(value.clone()),
            ([], None, Some(variables)) => variables.entry(&variables.root(), name),
            (_, _, Some(variables)) => variables.entry(map, name),
            (_, _, None) => Entry::Undefined,
        }
    }

    pub(super) fn entries_after(&self, map: &[String], name: &str) -> Vec<(MapPath, String, Entry)> {
        self.variables.as_ref().map(|variables| variables.entries_after(map, name)).unwrap_or_default()
    }

    pub(super) fn names(&self, map: &[String]) -> Vec<String> {
        self.variables.as_ref().map(|variables| variables.names(map)).unwrap_or_default()
    }

    pub(super) fn decrypt(&self, text: &str) -> Result<String> {
        self.variables.as_ref().ok_or_else(|| Problem::new("there is no vault here"))?.decrypt(text)
    }
}
