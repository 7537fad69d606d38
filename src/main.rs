//! scaleup grows an etcd cluster over SSH. docs/architecture.md is the map.
#![cfg_attr(not(test), warn(unused_crate_dependencies))]

/// For types whose JSON form is the way they print.
macro_rules! serialize_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

macro_rules! deserialize_from_text {
    ($type:ty) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                text.parse().map_err(|_| serde::de::Error::custom(concat!("this is not a valid ", stringify!($type))))
            }
        }
    };
}

mod address;
mod backup;
mod cli;
mod commands;
mod engine;
mod etcd;
mod formats;
mod gate;
mod host;
#[cfg(test)]
mod import_tests;
mod input;
mod inventory;
mod model;
mod observe;
mod pki;
mod plan;
mod problem;
mod reconcile;
mod report;
#[cfg(test)]
mod simulation;
mod spec;
mod ssh;
#[cfg(test)]
mod surface_tests;
mod wording;

fn main() -> std::process::ExitCode {
    if input::jinja::worker::is_requested() {
        return input::jinja::worker::main(engine::add_template_helpers);
    }
    run_command()
}

#[tokio::main(flavor = "current_thread")]
async fn run_command() -> std::process::ExitCode {
    commands::run(cli::parse()).await
}
