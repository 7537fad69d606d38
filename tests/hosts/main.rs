//! scaleup on real hosts. Each test has a lab of its own, and etcdctl is the judge.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[macro_use]
mod support;

mod certificates;
mod convert;
mod grow;
mod network;
mod output;
mod playbooks;
mod refusals;
mod resume;
mod ssh;
mod undo;
