//! Places and withdraws the static pods that a bootstrap host runs besides etcd.

use crate::engine::Event;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::files;
use crate::engine::tasks::files::PendingFile;
use crate::engine::templates::Templates;
use crate::input::jinja::Scope;
use crate::model::{File, StoredFile, waiting_place};
use crate::plan::{Operation, Pods};
use crate::problem::{Problem, Result};
use crate::spec::{Bootstrap, Content, SiteFile};

/// Returns the files to place. The configs come first, since a pod may start as soon as its manifest is there.
pub fn wanted(pods: &Pods, sources: &Bootstrap, templates: &Templates, scope: &Scope) -> Result<Vec<File>> {
    let file = |(path, source): (&String, &SiteFile)| {
        let content = match &source.content {
            Content::Template(text) => templates.render_text(&source.source, text, scope)?.into_bytes(),
            Content::Verbatim(bytes) => bytes.clone(),
        };
        if pods.manifests.contains(path) {
            require_pod(&content).map_err(|problem| problem.at(source.source.display()))?;
        }
        Ok(File { path: path.clone(), stored: StoredFile { content, owner: "root".into(), mode: 0o600 } })
    };
    let configs = pods.configs.iter().zip(&sources.configs);
    configs.chain(pods.manifests.iter().zip(&sources.manifests)).map(file).collect()
}

/// Checks that a manifest is a Pod. The kubelet would skip anything else, with only a line in its log.
fn require_pod(manifest: &[u8]) -> Result<()> {
    let cause = match yaml_serde::from_slice::<yaml_serde::Value>(manifest) {
        Ok(document) if document["kind"].as_str() == Some("Pod") => return Ok(()),
        Ok(_) => "the rendered file is not a manifest of kind Pod".to_owned(),
        Err(error) => format!("the rendered file is not a single YAML document: {error}"),
    };
    Err(Problem::new(cause).remedy("Correct the file, or move it to the folder that etcd_bootstrap_configs names."))
}

pub fn pending_files(run: &Run<'_>, target: &Target<'_>) -> Result<Vec<File>> {
    let Operation::PlacePods(pods) = target.operation else { return Ok(Vec::new()) };
    wanted(pods, &run.inputs.spec.bootstrap, &run.inputs.playbooks.templates, &target.scope())
}

/// Returns the files that differ from the host's. A config may hold secrets, so its diff is never shown.
pub async fn pending(run: &Run<'_>, target: &Target<'_>, pods: &Pods) -> Result<Vec<PendingFile>> {
    let wanted = pending_files(run, target)?;
    let present = target.host.read_files(&wanted.iter().map(|file| file.path.as_str()).collect::<Vec<_>>()).await?;
    let pending = |File { path, stored }: File| {
        let (before, is_hidden) = (present.get(&path), pods.configs.contains(&path));
        PendingFile::unless_present(path, stored, before, is_hidden)
    };
    Ok(wanted.into_iter().filter_map(pending).collect())
}

pub async fn place(run: &Run<'_>, target: &Target<'_>, pods: &Pods) -> Result<bool> {
    let (host, backups) = (&target.host, run.backup_folder());
    let all: Vec<String> = pods.manifests.iter().chain(&pods.configs).cloned().collect();
    // Record the paths first, so that a later run withdraws whatever is placed, even if this run is killed.
    host.note_bootstrap_files(&[&all[..], &pods.outdated].concat()).await?;
    let mut pending = pending(run, target, pods).await?;
    let mut moves: Vec<(String, String)> = pods.outdated.iter().map(|path| (String::new(), path.clone())).collect();
    // Each manifest is written elsewhere and then moved, since no temporary file may ever sit in the kubelet's folder.
    for PendingFile { file, before, .. } in pending.iter_mut().filter(|one| pods.manifests.contains(&one.file.path)) {
        let staged = waiting_place(&file.path);
        moves.push((staged.clone(), std::mem::replace(&mut file.path, staged)));
        *before = None;
    }
    let has_written = files::write(run, target, pending).await?;
    let has_replaced = !moves.is_empty() && host.move_files(&moves, &backups).await?;
    if has_replaced {
        run.inputs.listener.on_event(&Event::Saved { host: &host.name, what: "old bootstrap files", path: &backups });
    }
    if !pods.outdated.is_empty() {
        host.note_bootstrap_files(&all).await?;
    }
    Ok(has_written || has_replaced)
}

pub async fn withdraw(run: &Run<'_>, target: &Target<'_>, paths: &[String]) -> Result<bool> {
    if paths.is_empty() {
        return Ok(false);
    }
    let (host, backups) = (&target.host, run.backup_folder());
    let moves: Vec<(String, String)> = paths.iter().map(|path| (String::new(), path.clone())).collect();
    if host.move_files(&moves, &backups).await? {
        run.inputs.listener.on_event(&Event::Saved { host: &host.name, what: "bootstrap files", path: &backups });
    }
    host.note_bootstrap_files(&[]).await.map(|()| true)
}
