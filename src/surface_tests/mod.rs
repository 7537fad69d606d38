//! Holds the fixtures in tests/surface against what no command shows without hosts. tests/cli/surface.rs has the rest.

mod events;
mod facts;
mod flags;
pub mod marks;
mod playbooks;
mod variables;

#[path = "../../tests/cli/pinned.rs"]
pub mod pinned;

use std::sync::Arc;

use serde_json::Value;

use crate::formats::facts_file;
use crate::inventory::Inventory;
use crate::model::Observation;
use crate::spec::ClusterSpec;
use crate::{inventory, spec};

fn spec_of(inventory: &str) -> (Arc<Inventory>, ClusterSpec) {
    let inventory = inventory::from_text(inventory).unwrap();
    let spec = spec::read(&inventory).unwrap();
    (inventory, spec)
}

fn observation_of(facts: &Value, spec: &ClusterSpec) -> Observation {
    facts_file::read(facts.to_string().as_bytes(), spec).unwrap()
}
