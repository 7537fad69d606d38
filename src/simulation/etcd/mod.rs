//! A model of etcd. It shares no protocol or file format code with the scaleup that it tests.

pub mod api;
mod auth;
pub mod database_file;
pub mod process;
mod protobuf;
pub mod raft;
pub mod state;
pub mod tls;
pub mod wal_file;
