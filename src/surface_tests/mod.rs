//! Holds the fixtures in tests/surface against what no command shows without hosts. tests/cli/surface.rs has the rest.

mod events;
mod facts;
mod flags;
pub mod marks;
#[path = "../../tests/cli/pinned.rs"]
pub mod pinned;
mod playbooks;
mod variables;

use std::sync::Arc;

use serde_json::Value;

use crate::inventory::{self, Inventory};
use crate::observe::{Observation, record};
use crate::spec::{self, Wish};

fn wish_of(inventory: &str) -> (Arc<Inventory>, Wish) {
    let inventory = inventory::from_text(inventory).unwrap();
    let wish = spec::read(&inventory).unwrap();
    (inventory, wish)
}

fn observation_of(facts: &Value, wish: &Wish) -> Observation {
    record::read(facts.to_string().as_bytes(), wish).unwrap()
}
