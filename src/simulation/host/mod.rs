//! A model of a Debian host, and of what each of scaleup's scripts does there.

pub mod client_scripts;
mod data_scripts;
mod file_scripts;
pub mod machine;
pub mod scripts;
mod service_scripts;
