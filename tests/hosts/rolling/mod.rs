//! Tests the changes that restart one member at a time.

mod current_etcd;
mod defrag;
mod roll;
mod rollback;
mod setting_values;
mod upgrade;
