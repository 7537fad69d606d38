//! The calls that replace one key, with compare-and-swap.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;

use crate::etcd::rpc::channel::CHANGE_DEADLINE;
use crate::etcd::rpc::keys::{ALL_BUT_SLASHES, StoredValue};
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
    #[prost(int64, tag = "6")]
    revision: i64,
}

#[derive(Clone, Message)]
struct PutRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Clone, Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<PutRequest>,
}

#[derive(Clone, Message)]
struct TxnRequest {
    #[prost(message, optional, tag = "1")]
    compare: Option<Compare>,
    #[prost(message, optional, tag = "2")]
    success: Option<Operation>,
}

#[derive(Clone, Message)]
struct TxnResponse {
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

impl Client {
    /// Replaces a key's value. Returns false, and writes nothing, if the key has changed since it was `read`.
    pub(super) async fn replace(&self, key: &str, read: &StoredValue, value: &str) -> Result<bool> {
        let request = TxnRequest {
            compare: Some(Compare { target: MOD_REVISION, key: key.into(), revision: read.revision }),
            success: Some(Operation { put: Some(PutRequest { key: key.into(), value: value.into() }) }),
        };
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
