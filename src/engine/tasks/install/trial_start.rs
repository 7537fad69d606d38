//! Proves that a new member will start, before the cluster depends on it.
//!
//! The trial is one of two members of a made-up cluster, so it never has quorum and can accept no write.

use std::time::Duration;

use super::copy_layout;
use crate::engine::Run;
use crate::engine::live_cluster::{PollError, poll};
use crate::engine::target::{Start, Target};
use crate::engine::tasks::{files, service};
use crate::etcd::{Role, Url};
use crate::host::Step;
use crate::model::TRIAL_FOLDER;
use crate::problem::{Problem, Result};

/// The port of the trial's made-up peer. Nothing listens on it.
const PHANTOM_PORT: u16 = 1;
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);

pub fn folder(data_dir: &str) -> String {
    format!("{data_dir}/{TRIAL_FOLDER}")
}

/// Whether a line of the log is one of the trial's complaints about its missing peer.
pub fn is_noise(line: &str) -> bool {
    let phantom = Url::loopback(false, PHANTOM_PORT).address.with_port(PHANTOM_PORT);
    line.match_indices(&phantom).any(|(at, _)| !line[at + phantom.len()..].starts_with(|c: char| c.is_ascii_digit()))
}

pub async fn start(run: &Run<'_>, target: &Target<'_>, source: &str) -> Result<bool> {
    let (host, mut config) = (&target.host, target.config.clone());
    let urls = Role::BOTH.map(|role| &target.config.endpoint(role).local_url);
    let state = host.service_state(&config.unit).await?;
    if let Some(taken) = urls.iter().find(|url| state.is_listening(url)) {
        return Err(Problem::new(format!("another program already listens on port {}", taken.port))
            .remedy("Stop it, or set etcd_client_port and etcd_peer_port."));
    }

    host.require_lasting_storage(&config.host_folders()).await?;

    config.move_log_for_trial();
    config.data_dir = folder(&config.data_dir);
    config.settings.set("initial-cluster-token", TRIAL_FOLDER);
    let initial_cluster = format!(
        "{}={},{TRIAL_FOLDER}={}",
        config.name,
        config.peer.url,
        Url::loopback(config.peer.url.tls, PHANTOM_PORT)
    );
    let start = Start { config: &config, initial_cluster, state: "new", token: None, discovery_srv: None };
    let content = run.inputs.playbooks.templates.render(source, &target.scope_for(&start))?;
    files::write(run, target, files::pending_text(run, target, &config.config_file, content, None).await?).await?;
    host.service(&config.unit, &[Step::Reload]).await?;
    let unit = service::verified_unit(target, &start).await?;

    host.remove_scratch(&config.host_data_dir()).await?;
    copy_layout::remove_trial_log(target).await?;
    target.progress.is_on_trial.set(true);
    let started_at = host
        .service(&config.unit, &[service::own_data_dir(&unit, &target.config.host_data_dir()), Step::FirstStart])
        .await?;
    target.progress.started_at.set(started_at);
    let listening = poll(CHANGE_TIMEOUT, async || {
        let state = host.service_state(&config.unit).await?;
        let closed = urls.iter().find(|url| !state.is_listening(url));
        closed.map_or(Ok(true), |url| Err(PollError::not_yet(format!("etcd is not listening at {url}"))))
    });
    service::watched(target, listening).await
}

pub async fn stop(target: &Target<'_>) -> Result<bool> {
    if !target.progress.is_on_trial.get() {
        return Ok(false);
    }
    target.host.service(&target.config.unit, &[Step::Stop]).await?;
    target.host.remove_scratch(&folder(&target.config.host_data_dir())).await?;
    copy_layout::remove_trial_log(target).await?;
    target.progress.is_on_trial.set(false);
    Ok(true)
}
