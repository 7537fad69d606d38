//! Runs the real loop, planner, playbooks and tasks against simulated hosts and a simulated etcd, on a paused clock.
//!
//! The simulation stands behind the two interfaces through which scaleup reaches the world: `host::shell` for scripts,
//! and `etcd::Network` for requests. `jobs` lists what is run, `trials` injects a fault at each call in turn, and
//! `invariants` says what must hold. docs/lab.md says what the simulation leaves out.

mod autopilot;
mod calls;
mod etcd;
mod host;
mod invariants;
mod jobs;
mod moves;
mod network;
mod operator;
mod sabotage;
mod scenario;
mod shell;
mod tests;
mod trials;
mod world;
