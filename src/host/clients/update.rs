//! Updating a client: replacing its files, restarting it, and checking its health. A marker records the update.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Bytes;
use serde::{Deserialize, Serialize};

use crate::etcd::{ConnectError, Route};
use crate::host::Host;
use crate::host::exec::Script;
use crate::model::clients::{Program, ProgramKind, Runner};
use crate::model::path::beneath;
use crate::model::{BACKUP_ROOT, File};
use crate::pki::tls::any_server_config;
use crate::problem::{Problem, Result};

const FILES: Script = Script::changing(source!("files.sh"), 60);
/// systemd gives a unit 90 s to stop and 90 s to start, and OpenShift has two units.
const RESTART: Script = Script::changing(source!("restart.sh"), 420);
/// The timeout for a request to a client. It is short so that a hung program does not hold up an observation.
const PROBE_DEADLINE: Duration = Duration::from_secs(5);

/// The marker of a client update in progress. It is written before the client's files change, and removed once the
/// client is healthy with the new files or has its old ones back.
#[derive(Serialize, Deserialize)]
pub struct ClientUpdate {
    version: u32,
    backups: String,
    /// The config file of the program being updated. It is set for Patroni, since a host may run several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

#[derive(Clone, Copy)]
pub enum PatroniSignal {
    Reload,
    /// Only for a paused Patroni. One that is not paused stops PostgreSQL as it exits.
    Restart,
    /// For a Patroni that can't learn of a pause, because it is cut off from etcd.
    KillAndRestart,
}

impl ClientUpdate {
    pub fn path(kind: ProgramKind) -> String {
        format!("/var/lib/scaleup/repointing-{kind}.json")
    }

    pub fn text(backups: &str, program: &Program) -> String {
        let file = program.patroni.as_ref().map(|_| program.file.clone());
        serde_json::to_string(&Self { version: 1, backups: backups.to_owned(), file }).unwrap_or_default()
    }

    pub fn may_be_for(text: &str, program: &Program) -> bool {
        serde_json::from_str::<Self>(text).is_ok_and(|mark| mark.file.is_none_or(|file| file == program.file))
    }

    pub fn backups_in(text: &str) -> Option<String> {
        let mark: Self = serde_json::from_str(text).ok()?;
        beneath(&mark.backups, BACKUP_ROOT).is_some().then_some(mark.backups)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A file of trusted CAs. It is never rolled back, since CAs are only added to it and a member may use it too.
    Trust,
    Identity,
    Config,
    /// A config that gains a password. From then on, only its owner and the program may read it.
    Password,
}

pub struct ClientFile {
    /// The owner and mode apply only if the file is new.
    pub file: File,
    pub purpose: Purpose,
}

impl Host {
    /// Writes a client's files and the update marker. The marker is written even if `files` is empty, because a restart
    /// follows.
    pub async fn put_client_files(&self, program: &Program, files: &[ClientFile], backups: &str) -> Result<()> {
        let mut arguments =
            vec!["put".into(), backups.into(), ClientUpdate::path(program.kind), ClientUpdate::text(backups, program)];
        for ClientFile { file, purpose } in files {
            let purpose = match purpose {
                Purpose::Trust => "trust",
                Purpose::Identity => "identity",
                Purpose::Config => "config",
                Purpose::Password => "password",
            };
            let mode = format!("{:o}", file.stored.mode);
            arguments.extend([file.path.clone(), purpose.into(), file.stored.owner.clone(), mode]);
        }
        let lines: String = files.iter().map(|one| BASE64_STANDARD.encode(&one.file.stored.content) + "\n").collect();
        let arguments: Vec<&str> =
            [manifest_of(program)].into_iter().chain(arguments.iter().map(String::as_str)).collect();
        self.feed(FILES, &arguments, lines.as_bytes()).await.map(drop)
    }

    /// Restores a client's files from `backups`. Returns the paths that this changed.
    pub async fn restore_client_files(&self, program: &Program, backups: &str) -> Result<Vec<String>> {
        let records = self.run(FILES, &[manifest_of(program), "restore", backups]).await?;
        Ok(records.all("restored").map(str::to_owned).collect())
    }

    pub async fn unmark_client(&self, kind: ProgramKind) -> Result<()> {
        self.unmark(&ClientUpdate::path(kind)).await
    }

    /// Restarts a client. The kubelet itself restarts a pod whose manifest has changed. If the manifest has not
    /// changed, pass the IDs of the pod's processes in `processes`.
    pub async fn restart_client(&self, runner: &Runner, processes: &[String]) -> Result<()> {
        let (how, what) = match runner {
            Runner::Nothing => return Ok(()),
            Runner::Units(units) => ("units", &units[..]),
            Runner::Pod => ("processes", processes),
            Runner::MasterRestart => ("master", &[][..]),
        };
        let arguments: Vec<&str> = [how].into_iter().chain(what.iter().map(String::as_str)).collect();
        self.run(RESTART, &arguments).await.map(drop)
    }

    /// Reloads or restarts Patroni. PostgreSQL keeps running, whatever the unit's own settings say.
    pub async fn signal_patroni(&self, unit: &str, signal: PatroniSignal) -> Result<()> {
        let arguments = match signal {
            PatroniSignal::Reload => ["reload", unit, "HUP"],
            PatroniSignal::Restart => ["patroni", unit, "SIGTERM"],
            PatroniSignal::KillAndRestart => ["patroni", unit, "SIGKILL"],
        };
        self.run(RESTART, &arguments).await.map(drop)
    }

    /// Checks a client's health, and records the answer in `program`. Returns an error unless the client is healthy. A
    /// client with no health endpoint passes. `now` is the current Unix time by the host's clock.
    pub async fn ask_how_client_is(&self, program: &mut Program, now: i64) -> Result<()> {
        if program.patroni.is_some() {
            let state = self.ask_patroni(program, now).await;
            let verdict = state.verdict();
            program.reaches_etcd = state.reaches_etcd();
            program.patroni.iter_mut().for_each(|patroni| patroni.state = state.clone());
            return verdict;
        }
        let Some((url, path)) = &program.health else { return Ok(()) };
        let answer = match self.ask_client(program, path).await {
            // Kubernetes has no /readyz before 1.16.
            Ok((404, _)) if program.kind == ProgramKind::ApiServer => self.ask_client(program, "/healthz").await,
            answer => answer,
        };
        let (verdict, reaches_etcd) = match answer {
            // 401 and 403 only mean that anonymous requests are refused. They count as healthy, because an API server
            // that can't use etcd exits before it serves any request.
            Ok((200 | 401 | 403, _)) => (Ok(()), true),
            Ok((status, body)) => {
                let problem = Problem::new(format!("{url}{path} answers with status {status}"));
                (Err(problem), String::from_utf8_lossy(&body).contains("[+]etcd ok"))
            }
            Err(error) => (Err(Problem::new(error).context(format!("{url}{path}"))), false),
        };
        program.reaches_etcd = Some(reaches_etcd);
        verdict
    }

    /// Sends a GET for `path` to the client's health port. Returns the HTTP status and the body.
    pub async fn ask_client(&self, program: &Program, path: &str) -> Result<(u16, Bytes), ConnectError> {
        let failure = |cause: &str| ConnectError::Conversation(cause.to_owned());
        let (url, _) =
            program.health.as_ref().ok_or_else(|| failure("the client's config names no port for a health check"))?;
        let tls = any_server_config().map_err(|problem| failure(&problem.cause))?;
        let route = Route { from: self.network.clone(), url: url.clone(), tls, credentials: None };
        let asking = route.send(http::Request::get(path), Vec::new());
        tokio::time::timeout(PROBE_DEADLINE, asking).await.map_err(|_| failure("there was no answer"))?
    }
}

/// The path of the program's manifest, or an empty string if it is not a static pod.
fn manifest_of(program: &Program) -> &str {
    if program.runner == Runner::Pod { &program.file } else { "" }
}
