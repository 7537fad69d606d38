//! Plans certificates and CAs: where they come from, and how they are renewed or replaced.

pub mod add_ca;
pub mod alt_names;
pub mod blocker;
pub mod ca_key;
pub mod certificate_source;
pub mod enable;
pub mod key_deletion;
pub mod policy;
pub mod renew;
pub mod rotate_ca;
pub mod trusted_files;
