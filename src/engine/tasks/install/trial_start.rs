//! Proves that a new member will start, before the cluster depends on it.
//!
//! The trial is one of two members of a made-up cluster, so it never has quorum and can accept no write.

use crate::engine::tasks::verify_unit::own_data_dir;
use crate::engine::tasks::verify_unit::verified_unit;
use crate::engine::tasks::watch::UNUSED_PEER_PORT;
use crate::engine::tasks::watch::watched;
use std::time::Duration;

use super::copy_layout;
use crate::engine::operation_state::Start;
use crate::engine::target::Target;
use crate::engine::tasks::files;
use crate::engine::{Event, Run};
use crate::etcd::{Role, Url};
use crate::gate::PollError;
use crate::gate::StopReason;
use crate::gate::poll;
use crate::host::Step;
use crate::model::TRIAL_FOLDER;
use crate::problem::{Problem, Result};

const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// etcd's makers ask for a disk that syncs within this time.
const LONGEST_SYNC: Duration = Duration::from_millis(10);

pub fn folder(data_dir: &str) -> String {
    format!("{data_dir}/{TRIAL_FOLDER}")
}

pub async fn start(run: &Run<'_>, target: &Target<'_>, source: &str) -> Result<bool> {
    let (host, mut config) = (&target.host, target.config.clone());
    let urls = Role::BOTH.map(|role| &target.config.endpoint(role).local_url);
    let state = host.service_state(&config.unit).await?;
    if let Some(taken) = urls.iter().find(|url| state.is_listening(url)) {
        return Err(Problem::new(format!("another program already listens on port {}", taken.port))
            .remedy("Stop that program, or set etcd_client_port and etcd_peer_port."));
    }

    host.require_lasting_storage(&config.host_folders()).await?;
    warn_of_a_slow_disk(run, target).await?;

    config.move_log_for_trial();
    config.data_dir = folder(&config.data_dir);
    config.settings.set("initial-cluster-token", TRIAL_FOLDER);
    let initial_cluster = format!(
        "{}={},{TRIAL_FOLDER}={}",
        config.name,
        config.peer.url,
        Url::loopback(config.peer.url.tls, UNUSED_PEER_PORT)
    );
    let start = Start { config: &config, initial_cluster, state: "new", token: None, discovery_srv: None };
    let content = run.inputs.playbooks.templates.render(source, &target.scope_for(&start))?;
    files::write(run, target, files::pending_text(run, target, &config.config_file, content, None).await?).await?;
    host.service(&config.unit, &[Step::Reload]).await?;
    let unit = verified_unit(target, &start).await?;

    host.remove_scratch(&config.host_data_dir()).await?;
    copy_layout::remove_trial_log(target).await?;
    target.progress.service.is_on_trial.set(true);
    let started_at =
        host.service(&config.unit, &[own_data_dir(&unit, &target.config.host_data_dir()), Step::FirstStart]).await?;
    target.progress.service.started_at.set(started_at);
    let listening = poll(CHANGE_TIMEOUT, async || {
        let state = host.service_state(&config.unit).await?;
        let closed = urls.iter().find(|url| !state.is_listening(url));
        closed.map_or(Ok(true), |url| Err(PollError::not_yet(format!("etcd is not listening at {url}"))))
    });
    watched(target, listening).await
}

async fn warn_of_a_slow_disk(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let config = target.config;
    let folder = config.settings.get("wal-dir").map_or_else(|| config.host_data_dir(), |log| config.host_path(log));
    if let Some(time) = target.host.sync_time(&folder).await?.filter(|time| *time > LONGEST_SYNC) {
        let (milliseconds, limit) = (time.as_millis(), LONGEST_SYNC.as_millis());
        let cause =
            format!("its disk is slow: a sync in {folder} takes {milliseconds} ms, and etcd needs under {limit} ms");
        let remedy =
            "It can still be a member, but writes may be slow, and elections frequent. Use a faster disk for etcd.";
        run.inputs.listener.on_event(&Event::Warning(&Problem::new(cause).at(&target.host.name).remedy(remedy)));
    }
    Ok(())
}

pub async fn stop(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    if !target.progress.service.is_on_trial.get() {
        return Ok(false);
    }
    run.gate.stop(&target.host, &target.config.unit, &[Step::Stop], StopReason::NotAMember, || ()).await?;
    target.host.remove_scratch(&folder(&target.config.host_data_dir())).await?;
    copy_layout::remove_trial_log(target).await?;
    target.progress.service.is_on_trial.set(false);
    Ok(true)
}
