//! The gate for keys that are put back from a backup. Writing a key can't cost quorum, so only the approval and the lock
//! are checked.

use super::key_calls::KeyWrite;
use crate::etcd::Client;
use crate::host::{Approval, Lock};
use crate::model::Cluster;
use crate::problem::{Problem, Result};

pub struct KeyWriter<'a> {
    client: Client,
    approval: Approval,
    lock: &'a Lock,
    voter_hosts: Vec<&'a str>,
}

impl<'a> KeyWriter<'a> {
    pub fn new(client: Client, cluster: &'a Cluster, lock: &'a Lock, approval: &Approval) -> Self {
        let voter_hosts = cluster.voters().filter_map(|observed| observed.host.as_deref()).collect();
        Self { client, approval: approval.clone(), lock, voter_hosts }
    }

    async fn check(&self) -> Result<()> {
        self.approval.require()?;
        if !self.lock.is_confirmed(&self.voter_hosts).await {
            return Err(Problem::new("too few hosts confirm that this run holds the lock"));
        }
        Ok(())
    }

    /// Grants a lease again under its old ID, unless it still exists.
    pub async fn ensure_lease(&self, id: i64, ttl: i64) -> Result<()> {
        self.check().await?;
        self.client.grant_lease(id, ttl).await
    }

    /// Writes the keys in one transaction, unless a client has written any of them since it was read.
    pub async fn put(&self, keys: Vec<KeyWrite>) -> Result<()> {
        self.check().await?;
        if !self.client.put_unless_changed(keys).await? {
            return Err(Problem::new(
                "a client has changed one of the keys since the plan was made, so it was not replaced",
            ));
        }
        Ok(())
    }
}
