//! Tests certificates and CAs.

mod ca_keys;
mod certificate_names;
mod certificates;
mod enable_tls;
mod new_ca;
mod other_cas;
mod rotation;
