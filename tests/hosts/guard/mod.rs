//! The `guard` command.

mod holds;
mod manifests;
