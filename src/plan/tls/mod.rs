//! Plans certificates and CAs: where they come from, and how they are renewed or replaced.

pub mod add_ca;
mod alt_names;
pub mod ca_key;
pub mod certificate_source;
mod enable;
pub mod key_deletion;
pub mod policy;
pub mod renew;
mod rotate_ca;
mod trusted_files;
