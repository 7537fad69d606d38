//! The calls that write keys, with compare-and-swap.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;

use crate::etcd::rpc::channel::CHANGE_DEADLINE;
use crate::etcd::rpc::keys::{ALL_BUT_SLASHES, StoredValue};
use crate::etcd::rpc::proto;
use crate::etcd::{Client, Route};
use crate::problem::{Problem, Result};

/// etcd's number for a comparison of a key's modification revision.
const MOD_REVISION: i32 = 2;

#[derive(Clone, Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes, tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "6")]
    revision: Option<i64>,
}

#[derive(Clone, Message)]
struct PutRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Clone, Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<PutRequest>,
}

#[derive(Clone, Message)]
struct TxnRequest {
    #[prost(message, repeated, tag = "1")]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
}

#[derive(Clone, Message)]
struct TxnResponse {
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

#[derive(Clone, Message)]
struct GrantRequest {
    #[prost(int64, tag = "1")]
    ttl: i64,
    #[prost(int64, tag = "2")]
    id: i64,
}

pub struct KeyWrite {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub lease: i64,
    /// The revision of the key's last change when it was read, or zero if it was missing.
    pub live_revision: i64,
}

impl Client {
    /// Replaces a key's value. Returns false, and writes nothing, if the key has changed since it was `read`.
    pub(super) async fn replace(&self, key: &str, read: &StoredValue, value: &str) -> Result<bool> {
        let key = KeyWrite { key: key.into(), value: value.into(), lease: 0, live_revision: read.revision };
        self.put_unless_changed(vec![key]).await
    }

    pub(super) async fn grant_lease(&self, id: i64, ttl: i64) -> Result<()> {
        match self.call("/etcdserverpb.Lease/LeaseGrant", GrantRequest { ttl, id }, CHANGE_DEADLINE).await {
            Err(error) if error.says(&["lease already exists"]) => Ok(()),
            reply => Ok(reply.map(|_: proto::Empty| ())?),
        }
    }

    /// Writes all of the keys and returns true, or none of them if any has changed.
    pub(super) async fn put_unless_changed(&self, keys: Vec<KeyWrite>) -> Result<bool> {
        let parts = |KeyWrite { key, value, lease, live_revision }| {
            let compare = Compare { target: MOD_REVISION, key: key.clone(), revision: Some(live_revision) };
            (compare, Operation { put: Some(PutRequest { key, value, lease }) })
        };
        let (compare, success) = keys.into_iter().map(parts).unzip();
        let request = TxnRequest { compare, success };
        let reply: TxnResponse = self.call("/etcdserverpb.KV/Txn", request, CHANGE_DEADLINE).await?;
        Ok(reply.succeeded)
    }
}

impl Route {
    /// Replaces a v2 key's value. Returns false, and writes nothing, if the key has changed since it was `read`.
    pub(super) async fn replace_v2(&self, key: &str, read: &StoredValue, value: &str) -> Result<bool> {
        let path = format!("/v2/keys{}?prevIndex={}", utf8_percent_encode(key, ALL_BUT_SLASHES), read.revision);
        let request = http::Request::put(path).header("content-type", "application/x-www-form-urlencoded");
        let form = format!("value={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        match self.send(request, form.into_bytes()).await.map_err(Problem::new)?.0 {
            200 => Ok(true),
            412 => Ok(false),
            status => Err(Problem::new(format!("etcd's v2 API answers with status {status}"))),
        }
    }
}
