//! `--only` and `--skip`: the kinds of operation that a run may be narrowed to.

use std::collections::BTreeSet;
use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum OperationFilter {
    Create,
    Start,
    Convert,
    Join,
    Remove,
    Trust,
    Disarm,
    Clients,
    Roll,
    ClosePlaintext,
    Auth,
}

impl OperationFilter {
    /// Returns the kinds that `--only` and `--skip` exclude. An empty `only` excludes none.
    pub fn left_out(only: &[Self], skip: &[Self]) -> BTreeSet<Self> {
        let is_left_out = |kind: &Self| skip.contains(kind) || !only.is_empty() && !only.contains(kind);
        Self::value_variants().iter().copied().filter(is_left_out).collect()
    }
}

impl fmt::Display for OperationFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}
