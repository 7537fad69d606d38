//! Reads one key or its lease.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;

use super::channel::READ_DEADLINE;
use super::proto;
use crate::etcd::{Client, Route};
use crate::problem::{Problem, Result};

pub const ALL_BUT_SLASHES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

#[derive(Clone, Message)]
pub struct StoredValue {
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
        Ok(stored.map(|(revision, value)| StoredValue { revision, value: value.into(), lease: 0 }))
    }
}
