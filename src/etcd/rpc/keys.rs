//! Reads keys and their leases.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;

use super::channel::{CHANGE_DEADLINE, CallError, READ_DEADLINE};
use super::proto;
use crate::etcd::{Client, Permission, Route};
use crate::problem::{Problem, Result};

pub const ALL_BUT_SLASHES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');
const KEYS_A_PAGE: i64 = 100;
const MOST_PAGES: usize = 100_000;

#[derive(Clone, Message)]
pub struct StoredValue {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    /// The revision of the key's last change. In the v2 API it is the modified index.
    #[prost(int64, tag = "3")]
    pub revision: i64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    lease: i64,
}

#[derive(Clone, Message)]
struct LeaseRequest {
    #[prost(int64, tag = "1")]
    id: i64,
}

#[derive(Clone, Message)]
struct LeaseResponse {
    #[prost(int64, tag = "3")]
    seconds_left: i64,
    #[prost(int64, tag = "4")]
    seconds_granted: i64,
}

#[derive(Clone, Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    values: Vec<StoredValue>,
    #[prost(bool, tag = "3")]
    has_more: bool,
}

#[derive(Clone, Message)]
struct PageRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    limit: i64,
}

impl Client {
    /// Returns the most seconds that can have passed since a key's lease was renewed, or `None` if the
    /// key has gone or has no lease.
    pub async fn lease_age(&self, key: &str) -> Result<Option<u64>> {
        let Some(stored) = self.get(key).await?.filter(|stored| stored.lease != 0) else { return Ok(None) };
        let request = LeaseRequest { id: stored.lease };
        let lease: LeaseResponse = self.call("/etcdserverpb.Lease/LeaseTimeToLive", request, READ_DEADLINE).await?;
        // A new leader gives each lease a little more than was granted.
        let age = lease.seconds_granted.saturating_sub(lease.seconds_left).try_into().unwrap_or(0);
        Ok((lease.seconds_left >= 0).then_some(age))
    }

    /// Returns the seconds that a lease was granted for, or `None` if it has ended.
    pub async fn granted_ttl(&self, id: i64) -> Result<Option<i64>, CallError> {
        match self.call("/etcdserverpb.Lease/LeaseTimeToLive", LeaseRequest { id }, READ_DEADLINE).await {
            Err(error) if error.says(&["lease not found"]) => Ok(None),
            reply => reply.map(|lease: LeaseResponse| Some(lease.seconds_granted).filter(|seconds| *seconds > 0)),
        }
    }

    /// Passes each key that starts with `prefix` to `take`. The prefix must not be empty.
    pub async fn read_prefix(&self, prefix: &str, mut take: impl FnMut(StoredValue)) -> Result<()> {
        let Permission { mut key, range_end, .. } = Permission::for_prefix(prefix);
        for _ in 0..MOST_PAGES {
            let request = PageRequest { key: key.clone(), range_end: range_end.clone(), limit: KEYS_A_PAGE };
            let page: RangeResponse = self.call(proto::RANGE_CALL, request, CHANGE_DEADLINE).await?;
            key = [page.values.last().map_or(&key[..], |last| &last.key), &[0]].concat();
            page.values.into_iter().for_each(&mut take);
            if !page.has_more {
                return Ok(());
            }
        }
        Err(Problem::new(format!("there are too many keys under {prefix}")).remedy("Give a longer prefix."))
    }

    pub async fn get(&self, key: &str) -> Result<Option<StoredValue>> {
        let request = proto::RangeRequest { key: key.into(), ..proto::RangeRequest::default() };
        let reply: RangeResponse = self.call(proto::RANGE_CALL, request, READ_DEADLINE).await?;
        Ok(reply.values.into_iter().next())
    }
}

impl Route {
    pub async fn get_v2(&self, key: &str) -> Result<Option<StoredValue>> {
        let request = http::Request::get(format!("/v2/keys{}", utf8_percent_encode(key, ALL_BUT_SLASHES)));
        let node = match self.send(request, Vec::new()).await.map_err(Problem::new)? {
            (200, body) => serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default()["node"].clone(),
            (404, _) => return Ok(None),
            (status, _) => return Err(Problem::new(format!("etcd's v2 API answers with status {status}"))),
        };
        let stored = node["modifiedIndex"].as_i64().zip(node["value"].as_str());
        Ok(stored.map(|(revision, value)| StoredValue { key: key.into(), revision, value: value.into(), lease: 0 }))
    }
}
