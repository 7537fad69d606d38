//! Deletes a former member's copies of a CA's key.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::pki::PrivateKey;
use crate::plan::{KeptKey, KeyDeletion};
use crate::problem::{Problem, Result};

pub async fn delete(run: &Run<'_>, target: &Target<'_>, deletion: &KeyDeletion) -> Result<bool> {
    for kept in &deletion.kept_keys {
        if !is_on_a_member(run, kept).await {
            let cause = format!("no member is confirmed to have the key of the CA {}", kept.authority.subject);
            return Err(Problem::new(cause).remedy("Nothing was deleted. Run this again to copy the key to a member."));
        }
    }
    target.host.delete_files(&deletion.paths.iter().map(String::as_str).collect::<Vec<_>>()).await
}

async fn is_on_a_member(run: &Run<'_>, kept: &KeptKey) -> bool {
    for (name, path) in &kept.places {
        let Some(host) = run.inputs.connected.hosts.get(name) else { continue };
        let files = host.read_files(&[path]).await.unwrap_or_default();
        let key = files.get(path).and_then(|file| PrivateKey::parse(&file.content).ok());
        if key.is_some_and(|key| key.belongs_to(&kept.authority)) {
            return true;
        }
    }
    false
}
