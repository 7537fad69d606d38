//! Reads the etcd users that matter to a plan: root, those in the inventory, and those of API servers' certificates.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use secrecy::ExposeSecret;

use crate::etcd::{Client, ROOT_USER};
use crate::model::{Cluster, User, Users, role_for};
use crate::observe::ConnectedCluster;
use crate::problem::{Problem, Result};
use crate::spec::ClusterSpec;

impl ConnectedCluster {
    pub async fn read_users(&mut self, spec: &ClusterSpec) {
        let is_due = spec.auth.is_stated() && spec.run_options.maintenance.is_none();
        let Some(cluster) = self.observation.cluster.as_ref().ok().filter(|cluster| is_due && cluster.has_quorum())
        else {
            return;
        };
        let users = self.users(spec, cluster).await.map_err(|problem| problem.context("etcd's users can't be read"));
        if let Ok(cluster) = &mut self.observation.cluster {
            cluster.users = Some(users.into());
        }
    }

    async fn users(&self, spec: &ClusterSpec, cluster: &Cluster) -> Result<Users> {
        let observed = cluster
            .voters()
            .find(|observed| observed.is_healthy())
            .ok_or_else(|| Problem::new("there is no quorum"))?;
        let client = &Client::new(self.route_to(cluster, observed)?);
        let has_authentication = client.accepts_password("", "").await?.is_some();
        let by_certificate = self.observation.certificate_users().into_keys();
        let names: BTreeSet<String> =
            spec.auth.users.keys().cloned().chain(by_certificate).chain([ROOT_USER.into()]).collect();
        let read = async |name: String| {
            let Some(roles) = client.roles_of(&name).await? else { return Ok::<_, Problem>(None) };
            let permissions = client.permissions_of(&role_for(&name)).await?;
            let of_user = spec.auth.users.get(&name).and_then(|user| user.password.as_ref());
            let password = if name == ROOT_USER { spec.root.password.as_ref() } else { of_user };
            let has_requested_password = match password {
                Some(password) if has_authentication => {
                    client.accepts_password(&name, password.expose_secret()).await?
                }
                _ => None,
            };
            Ok(Some((name, User { roles, permissions, has_requested_password })))
        };
        let mut by_name = BTreeMap::new();
        // Read a few users at a time, since checking each password keeps one of etcd's cores busy.
        for some in Vec::from_iter(names).chunks(4) {
            by_name.extend(try_join_all(some.iter().cloned().map(read)).await?.into_iter().flatten());
        }
        Ok(Users { has_authentication, by_name })
    }
}
