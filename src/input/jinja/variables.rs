//! The worker's view of the variables. Each is fetched from scaleup, and expanded, only when something uses it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use minijinja::Error;
use minijinja::value::{Enumerator, Object};

use super::protocol::{Entry, MapPath, Question};
use super::worker::ask;
use super::{error, evaluation, is_template, step_limit};
use crate::input::{Node, Value, usable};
use crate::problem::Result;

/// A longer chain of variables is taken for a loop.
const MAX_INDIRECTION: usize = 24;

/// What the current evaluation has fetched from scaleup, and what it has noted so far.
#[derive(Default)]
struct Fetched {
    entries: HashMap<(MapPath, String), Rc<Entry>>,
    names: HashMap<MapPath, Vec<minijinja::Value>>,
    /// How often decrypted text has been used.
    secret_uses: u64,
    derived_secrets: BTreeSet<String>,
    /// The error of the first variable that failed to expand.
    fault: Option<String>,
}

thread_local! {
    static FETCHED: RefCell<Fetched> = RefCell::default();
}

/// Clears the cache, and returns the texts that were derived from decrypted text.
pub fn finish() -> Vec<String> {
    FETCHED.take().derived_secrets.into_iter().collect()
}

pub fn secret_uses() -> u64 {
    FETCHED.with_borrow(|fetched| fetched.secret_uses)
}

pub fn note_derived_secret(text: &str) {
    FETCHED.with_borrow_mut(|fetched| fetched.derived_secrets.insert(text.to_owned()));
}

/// Fails if any variable failed to expand. A filter would treat such a variable as text, and so hide the error.
pub fn check_none_failed() -> Result<(), Error> {
    FETCHED.with_borrow(|fetched| fetched.fault.clone()).map_or(Ok(()), |cause| Err(error(cause)))
}

fn failed(fault: Error) -> minijinja::Value {
    let cause = evaluation::explain(&fault).cause;
    FETCHED.with_borrow_mut(|fetched| _ = fetched.fault.get_or_insert(cause));
    fault.into()
}

fn decrypt(text: &str) -> Result<String, Error> {
    let plain = ask::<Result<String>>(Question::Decrypt(text.to_owned()))?.map_err(|problem| error(problem.cause))?;
    FETCHED.with_borrow_mut(|fetched| fetched.secret_uses += 1);
    usable(&plain).map(str::to_owned)
}

/// A map whose entries are fetched on first use. The default one is the scope of the request.
#[derive(Clone, Debug, Default)]
pub struct LazyMap {
    path: MapPath,
    /// How many variables are being expanded, one inside another.
    depth: usize,
}

impl LazyMap {
    pub fn to_jinja(&self) -> minijinja::Value {
        minijinja::Value::from_object(self.clone())
    }

    /// Expands a variable and keeps the spelling of its scalars. Returns `None` if `name` is not a variable.
    pub fn spelled(&self, name: &str) -> Result<Option<Value>, Error> {
        let Entry::Variable { value, scope, is_secret, .. } = &*self.entry(name)? else { return Ok(None) };
        self.enter(name, value, scope, *is_secret)?.expand_spelled(value).map(Some)
    }

    fn entry(&self, name: &str) -> Result<Rc<Entry>, Error> {
        let key = (self.path.clone(), name.to_owned());
        let known = || FETCHED.with_borrow(|fetched| fetched.entries.get(&key).cloned());
        if let Some(entry) = known() {
            return Ok(entry);
        }
        let entries: Vec<(MapPath, String, Entry)> = ask(Question::Entry(self.path.clone(), name.to_owned()))?;
        let entries = entries.into_iter().map(|(map, name, entry)| ((map, name), Rc::new(entry)));
        FETCHED.with_borrow_mut(|fetched| fetched.entries.extend(entries));
        Ok(known().unwrap_or_else(|| Rc::new(Entry::Undefined)))
    }

    /// Checks the limits, and returns the scope in which a variable's own value is expanded.
    fn enter(&self, name: &str, value: &Value, scope: &MapPath, is_secret: bool) -> Result<Self, Error> {
        if self.depth > MAX_INDIRECTION {
            return Err(error(format!("{name} is defined in terms of itself, or through more than 24 others")));
        }
        step_limit::spend(value.size())?;
        FETCHED.with_borrow_mut(|fetched| fetched.secret_uses += u64::from(is_secret));
        Ok(Self { path: scope.clone(), depth: self.depth + 1 })
    }

    fn expand_spelled(&self, value: &Value) -> Result<Value, Error> {
        let node = |node: &Node| self.expand_spelled(&node.value).map(|value| Node { line: 0, value });
        Ok(match value {
            Value::Text(text) if is_template(text) => self.expand_template(usable(text)?)?,
            Value::Text(text) | Value::Verbatim(text) => Value::Text(usable(text)?.to_owned()),
            Value::Encrypted(text) => Value::Text(decrypt(text)?),
            Value::List(items) => Value::List(items.iter().map(node).collect::<Result<_, _>>()?),
            Value::Map(entries) => {
                let entry = |(key, value): &(String, Node)| node(value).map(|value| (key.clone(), value));
                Value::Map(entries.iter().map(entry).collect::<Result<_, _>>()?)
            }
            Value::Null | Value::Bool { .. } | Value::Number { .. } => value.clone(),
        })
    }

    fn expand_template(&self, text: &str) -> Result<Value, Error> {
        let sole = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).map(str::trim);
        if let Some(name) = sole.filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'))
            && let Some(value) = self.spelled(name)?
        {
            return Ok(value);
        }
        Value::from_jinja(&evaluation::expand(text, &self.to_jinja())?)
    }

    fn get(&self, name: &str) -> Result<Option<minijinja::Value>, Error> {
        Ok(Some(match &*self.entry(name)? {
            Entry::Undefined => return Ok(None),
            Entry::Unknown(cause) => return Err(error(cause.clone())),
            Entry::Data(value) => value.clone(),
            Entry::Map(path) => Self { path: path.clone(), depth: self.depth }.to_jinja(),
            Entry::Variable { value, scope, is_secret, .. } => {
                let scope = self.enter(name, value, scope, *is_secret)?.to_jinja();
                value.to_jinja(&|text| evaluation::expand(text, &scope), &|text| decrypt(text).map(Into::into))?
            }
        }))
    }

    fn names(&self) -> Result<Vec<minijinja::Value>, Error> {
        if let Some(names) = FETCHED.with_borrow(|fetched| fetched.names.get(&self.path).cloned()) {
            return Ok(names);
        }
        let names: Vec<minijinja::Value> = ask(Question::Names(self.path.clone()))?;
        FETCHED.with_borrow_mut(|fetched| fetched.names.insert(self.path.clone(), names.clone()));
        Ok(names)
    }
}

impl Object for LazyMap {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        self.get(key.as_str()?).unwrap_or_else(|fault| Some(failed(fault)))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.names().unwrap_or_else(|fault| vec![failed(fault)]))
    }
}
