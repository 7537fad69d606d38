//! Updates kubeadm's stored configuration.

use crate::engine::Event;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::tls::key_files::PRIVATE;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::poll;
use crate::model::{File, StoredFile};
use crate::plan::KubeadmUpdate;
use crate::problem::{Problem, Result};

pub async fn update(run: &Run<'_>, target: &Target<'_>, update: &KubeadmUpdate) -> Result<bool> {
    let path = format!("{}/kubeadm-config.yaml", run.backups);
    let updating = poll(CHANGE_TIMEOUT, async || {
        let stored = target.host.kubeadm_config().await.map_err(PollError::NotYet)?;
        let stored = stored.ok_or_else(|| Problem::new("the ConfigMap kubeadm-config no longer exists"))?;
        let text = update.change.applied_to(stored.text())?;
        if text == stored.text() {
            return Ok(false);
        }
        let old = StoredFile { content: stored.text().into(), owner: "root".into(), mode: PRIVATE };
        target.host.put_files(&[File { path: path.clone(), stored: old }], &run.backup_folder()).await?;
        stored.replace(&text).await.map_err(PollError::NotYet)?;
        run.inputs.listener.on_event(&Event::Saved {
            host: target.host_name(),
            what: "old configuration",
            path: &path,
        });
        Ok(true)
    });
    updating.await.map_err(|problem| problem.remedy("Run this again once the API server answers."))
}
