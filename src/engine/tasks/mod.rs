//! What each task does. There is a folder for each topic, and `dispatch` finds the function for a task.

pub mod arguments;
pub mod begin_roll;
pub mod clients;
pub mod command;
pub mod data;
pub mod decommission;
pub mod dispatch;
pub mod files;
pub mod install;
pub mod member;
pub mod outcome;
pub mod restart;
pub mod rolling;
pub mod service;
pub mod tls;
pub mod users;
pub mod verify_unit;
pub mod watch;
