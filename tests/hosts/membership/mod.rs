//! Tests growing and shrinking a cluster, and starting and rebuilding its members.

mod convert;
mod grow;
mod identity;
mod inherited_settings;
mod large_database;
mod preflight;
mod rebuild;
mod remove;
mod start;
mod undo_join;
mod wrong_members;
