//! scaleup on real hosts. Each test has a lab of its own, and etcdctl is the judge.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[macro_use]
mod support;

mod authentication;
mod blank;
mod bootstrap;
mod certificates;
mod choice;
mod client_programs;
mod clients;
mod connection;
mod containers;
mod convert;
mod create;
mod defrag;
mod diagnosis;
mod encryption;
mod faults;
mod grow;
mod guard;
mod guard_manifests;
mod hardened;
mod identity;
mod interrupt;
mod kept;
mod layouts;
mod limit;
mod lock;
mod network;
mod new_ca;
mod output;
mod playbooks;
mod quoting;
mod rebuild;
mod recover;
mod refusals;
mod remove;
mod render;
mod restore;
mod resume;
mod roll;
mod rotation;
mod runtimes;
mod secrets;
mod setting_values;
mod snapshot;
mod ssh;
mod ssh_bastion;
mod ssh_keys;
mod ssh_site;
mod ssh_sudo;
mod start;
mod transfer;
mod undo;
mod upgrade;
