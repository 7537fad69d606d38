//! etcd's types, file formats and protocols. This module knows nothing of inventories, units or plans.

mod cluster_file;
pub mod comparison;
pub mod database;
pub mod integrity;
mod member;
mod metrics;
pub mod rpc;
pub mod settings;
pub mod snapshot;
pub mod spool;
pub mod upgrade;
mod url;
mod version;
pub mod wal;

pub use self::cluster_file::ClusterFile;
pub use self::comparison::{Comparison, KvHash};
pub use self::member::{Alarm, Answer, ClusterId, Member, MemberId, Status};
pub use self::metrics::Metrics;
pub use self::rpc::auth_probe::AuthStatus;
pub use self::rpc::channel::{CallError, no_way_in};
pub use self::rpc::client::Client;
pub use self::rpc::credentials::{Credentials, Password, ROOT_USER};
pub use self::rpc::keys::StoredValue;
pub use self::rpc::network::Network;
pub use self::rpc::transport::{ConnectError, LeadershipEpoch, Route};
pub use self::rpc::users::{Permission, ROOT_ROLE};
pub use self::settings::{Role, Settings};
pub use self::url::Url;
pub use self::version::{Feature, Version};
