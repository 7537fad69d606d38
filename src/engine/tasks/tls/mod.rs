//! The tasks that place, renew and delete certificates and keys.

pub mod certificates;
mod jwt_keys;
pub mod key_deletion;
pub mod key_files;
pub mod renew;
