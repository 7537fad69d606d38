//! etcd's vocabulary and protocols. Knows nothing of inventories, units or plans.

mod client;
mod member;
mod proto;
pub mod settings;
pub mod snapshot;
mod transport;
mod url;
mod version;
pub mod wal;

pub use client::{CallError, Client};
pub use member::{Alarm, Answer, ClusterId, Member, MemberId, Status};
pub use settings::{Role, Settings};
pub use transport::{ConnectError, Reign, Route};
pub use url::Url;
pub use version::{Feature, Version};
