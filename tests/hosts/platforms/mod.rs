//! Tests other installers' layouts, the runtimes, and unusual hosts.

mod containers;
mod current_tools;
mod hardened;
mod layouts;
mod network;
mod runtimes;
