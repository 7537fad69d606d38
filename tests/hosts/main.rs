//! scaleup on real hosts. Each test has a lab of its own, and etcdctl is the judge.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[macro_use]
mod support;

mod certificates;
mod convert;
mod grow;
mod identity;
mod network;
mod new_ca;
mod output;
mod playbooks;
mod rebuild;
mod recover;
mod refusals;
mod remove;
mod restore;
mod resume;
mod snapshot;
mod ssh;
mod start;
mod undo;
