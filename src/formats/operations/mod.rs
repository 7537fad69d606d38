//! Operations as playbooks see them, in the variable `operation`, and as `--output json` prints them.
//!
//! docs/playbooks.md lists these fields. A field of the planner's that is not named here stays private.

mod clients;
mod member;
mod membership;
mod rolling;
