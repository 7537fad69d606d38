//! etcd's vocabulary and protocols. Knows nothing of inventories, units or plans.

mod admission;
pub mod catalogue;
mod channel;
mod client;
mod cluster_file;
mod credentials;
pub mod database;
pub mod integrity;
mod keys;
mod member;
mod proto;
pub mod settings;
pub mod snapshot;
pub mod spool;
mod token_keys;
pub mod translation;
mod transport;
pub mod upgrade;
mod url;
mod users;
mod version;
mod vitals;
pub mod wal;

pub use admission::Admission;
pub use channel::{CallError, no_way_in};
pub use client::Client;
pub use cluster_file::ClusterFile;
pub use credentials::{Credentials, Password, ROOT_USER};
pub use member::{Alarm, Answer, ClusterId, Member, MemberId, Status};
pub use settings::{Role, Settings};
pub use transport::{ConnectError, Reign, Route};
pub use url::Url;
pub use users::{Permission, ROOT_ROLE};
pub use version::{Feature, Version};
pub use vitals::Vitals;
