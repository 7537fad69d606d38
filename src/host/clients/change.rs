//! Changing a client's files under a mark, restarting it, and asking how it is.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{Program, ProgramKind, Runner};
use crate::etcd::Route;
use crate::host::path::beneath;
use crate::host::script::Script;
use crate::host::{BACKUP_ROOT, File, Host};
use crate::pki::tls::any_server_config;
use crate::problem::{Problem, Result};

const FILES: Script = Script::changing(include_str!("../scripts/client_files.sh"), 60);
/// systemd gives a unit 90 s to stop and as long to start, and OpenShift has two.
const RESTART: Script = Script::changing(include_str!("../scripts/client_restart.sh"), 420);
/// What a look at a host can spare for a program that hangs.
const PROBE_DEADLINE: Duration = Duration::from_secs(5);

/// On a host from before a client's files change until it is healthy with them, or has its old ones back.
#[derive(Serialize, Deserialize)]
pub struct Repointing {
    version: u32,
    backups: String,
}

impl Repointing {
    pub fn path(kind: ProgramKind) -> String {
        format!("/var/lib/scaleup/repointing-{kind}.json")
    }

    pub(super) fn text(backups: &str) -> String {
        serde_json::to_string(&Self { version: 1, backups: backups.to_owned() }).unwrap_or_default()
    }

    pub fn backups_in(text: &str) -> Option<String> {
        let mark: Self = serde_json::from_str(text).ok()?;
        beneath(&mark.backups, BACKUP_ROOT).is_some().then_some(mark.backups)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Only ever added to, and perhaps a member's too, so it is never put back.
    Trust,
    Identity,
    Config,
}

pub struct ClientFile {
    /// Its owner and mode count only if it is new.
    pub file: File,
    pub purpose: Purpose,
}

impl Host {
    /// Leaves the mark even if there are no files, as a restart is to follow.
    pub async fn put_client_files(&self, program: &Program, files: &[ClientFile], backups: &str) -> Result<()> {
        let mut arguments =
            vec!["put".into(), backups.into(), Repointing::path(program.kind), Repointing::text(backups)];
        for ClientFile { file, purpose } in files {
            let purpose = match purpose {
                Purpose::Trust => "trust",
                Purpose::Identity => "identity",
                Purpose::Config => "config",
            };
            let mode = format!("{:o}", file.stored.mode);
            arguments.extend([file.path.clone(), purpose.into(), file.stored.owner.clone(), mode]);
        }
        let lines: String = files.iter().map(|one| BASE64_STANDARD.encode(&one.file.stored.content) + "\n").collect();
        let arguments: Vec<&str> =
            [manifest_of(program)].into_iter().chain(arguments.iter().map(String::as_str)).collect();
        self.feed(FILES, &arguments, lines.as_bytes()).await.map(drop)
    }

    /// Gives the files that differed.
    pub async fn restore_client_files(&self, program: &Program, backups: &str) -> Result<Vec<String>> {
        let records = self.run(FILES, &[manifest_of(program), "restore", backups]).await?;
        Ok(records.all("restored").map(str::to_owned).collect())
    }

    pub async fn unmark_client(&self, kind: ProgramKind) -> Result<()> {
        self.unmark(&Repointing::path(kind)).await
    }

    /// The kubelet restarts a pod whose manifest has changed. If it hasn't, name the pod's processes.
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

    /// Passes for a program that has no port to ask.
    pub async fn check_client(&self, program: &Program) -> Result<()> {
        let Some((url, path)) = &program.health else { return Ok(()) };
        let status = match self.status_of(program, path).await? {
            // Before Kubernetes 1.16.
            404 if program.kind == ProgramKind::ApiServer => self.status_of(program, "/healthz").await?,
            status => status,
        };
        match status {
            200 => Ok(()),
            // It takes no anonymous request. An API server that can't use etcd exits before it serves any.
            401 | 403 if program.kind != ProgramKind::Patroni => Ok(()),
            _ => Err(Problem::new(format!("{url}{path} answers with status {status}"))),
        }
    }

    /// Whether restarting it would cause a failover.
    pub async fn client_leads(&self, program: &Program) -> bool {
        program.kind == ProgramKind::Patroni && self.status_of(program, "/leader").await == Ok(200)
    }

    async fn status_of(&self, program: &Program, path: &str) -> Result<u16> {
        let (url, _) = program.health.as_ref().ok_or_else(|| Problem::new("it has no port to ask"))?;
        let route =
            Route { from: self.connection.clone(), url: url.clone(), tls: any_server_config()?, credentials: None };
        let answer = tokio::time::timeout(PROBE_DEADLINE, route.http_status(path)).await;
        let answer = answer.map_err(|_| Problem::new("there was no answer")).and_then(|got| got.map_err(Problem::new));
        answer.map_err(|problem| problem.context(format!("{url}{path}")))
    }
}

/// Empty unless it is a static pod.
fn manifest_of(program: &Program) -> &str {
    if program.runner == Runner::Pod { &program.file } else { "" }
}
