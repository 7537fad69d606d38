//! Tests scaleup on real hosts. Each test has a lab of its own, and checks the outcome with etcdctl.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[macro_use]
mod support;

mod addresses;
mod auth;
mod autopilot;
mod backup;
mod clients;
mod clusters;
mod create;
mod every_playbook;
mod faults;
mod guard;
mod manual;
mod membership;
mod platforms;
mod recovery;
mod remedies;
mod rolling;
mod run;
mod space;
mod ssh;
mod tls;
