//! Gives etcd's user access to folders that a hardened host keeps it out of.

use crate::host::Host;
use crate::host::exec::Script;
use crate::model::Unit;
use crate::problem::{Problem, Result};

const LET_IN: Script = Script::changing(source!("fix_permissions.sh"), 60);

impl Host {
    /// Makes sure that the unit's user can enter every folder above `paths`. Only `own_folder`, the folders in it and
    /// /var/lib/etcd are changed.
    pub async fn grant_access(&self, unit: &Unit, own_folder: &str, paths: &[&str]) -> Result<()> {
        let Some(user) = unit.user.as_deref().filter(|user| *user != "root" && unit.container.is_none()) else {
            return Ok(());
        };
        let records = self.run(LET_IN, &[&[unit.name.as_str(), user, own_folder], paths].concat()).await?;
        records.get("closed").map_or(Ok(()), |folder| {
            Err(Problem::new(format!("etcd runs as {user}, who has no permission to enter {folder}")).remedy(format!(
                "Grant the permission, for example with `setfacl -m u:{user}:x {folder}`, or set etcd_data_dir or \
                 etcd_conf_dir to a folder elsewhere."
            )))
        })
    }
}
