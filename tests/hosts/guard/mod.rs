//! Tests the `guard` command.

mod holds;
mod manifests;
