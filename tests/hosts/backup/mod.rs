//! Tests of backups. etcdutl, a stock etcd and etcdctl judge what comes out of the store.

mod damage;
mod exact;
mod follow;
mod points;
mod restore;
mod s3;
mod support;
mod units;
