//! `snapshot`: saves a verified copy of the data on the operator's machine.

pub mod authorities;
mod destination;
mod source;

use std::io::{IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};

use self::destination::{NewSnapshot, Succession};
pub use self::destination::{check_replaceable, keep_earlier, keep_with_cluster_file};
pub use self::source::Source;
use super::atomic_file::AtomicFile;
use super::{Exit, Stop, dry_exit};
use crate::cli::{Options, Sources};
use crate::commands::clusters::Selection;
use crate::etcd::integrity::Damage;
use crate::etcd::spool;
use crate::etcd::spool::Spool;
use crate::model::{Cluster, NoCluster};
use crate::observe::{RaftWrites, observe};
use crate::plan::Blocker;
use crate::problem::{Problem, Result};
use crate::report::{Format, Report, SavedSnapshot};
use crate::spec::DataCheck;
use crate::wording::choices;

pub const PRIVATE: u32 = 0o600;

pub(super) struct Request<'a> {
    pub file: &'a Path,
    pub with_ca: bool,
    pub from: Option<&'a str>,
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    request: &Request<'_>,
    report: &Report,
) -> Result<Exit, Stop> {
    request.check(options).map_err(Stop::mistaken)?;
    let mut spec = Selection::load(sources, report)?.only("`snapshot`")?;
    if let Some(host) = request.from.filter(|host| spec.host(host).is_none()) {
        let listed: Vec<&str> = spec.hosts().map(|(name, _)| name.as_str()).collect();
        let problem = Problem::new(format!("--from names {host}, which is not one of the etcd hosts"));
        return Err(Stop::mistaken(problem.remedy(choices(host, &listed))));
    }
    let connections = super::ask_pass::connections(options, report).await?;
    spec.observe_options.data_check = DataCheck::IfQuick;
    let look = async |spec| observe(spec, &connections, report, RaftWrites::Forbidden).await.map_err(Stop::refused);
    let mut connected = report.looking(spec.hosts().count(), look(&spec)).await?;
    // Without quorum, the databases on disk decide which member has the most data. They are read only in that case.
    let mut closer = spec.clone();
    closer.observe_options.reads_databases = true;
    if !connected.observation.cluster.as_ref().is_ok_and(Cluster::has_quorum) {
        connected = report.looking(spec.hosts().count(), look(&closer)).await?;
    }
    let (observation, nothing) = (&connected.observation, Cluster::default());
    let has_damage = observation.known_hosts().any(|(_, facts)| facts.damage().is_some());
    let cluster = match &observation.cluster {
        Ok(cluster) => cluster,
        Err(reason) if request.from.is_some() || has_damage && *reason == NoCluster::NoneRunning => &nothing,
        Err(_) => return Err(Stop::blocked(Blocker::for_no_cluster(observation))),
    };
    let source = Source::choose(&spec, &connected, cluster, request.from).map_err(Stop::refused)?;
    if cluster.has_different_data() {
        let problem =
            Problem::new(format!("the members' data differs, and this snapshot has the data of {}", source.name));
        report.warnings(&[problem.remedy("`scaleup status` shows how it differs.")]);
    }

    let mut saved = SavedSnapshot {
        path: request.file.display().to_string(),
        host: source.name.clone(),
        revision: source.status().map(|status| status.revision),
        possibly_stale: !source.is_current(),
        bytes: None,
    };
    let (path, displaced) = match (options.dry_run, request.is_for_stdout()) {
        (true, _) => Ok((request.file.to_owned(), None)),
        (false, true) => send_to_stdout(&source, &mut saved, report).await.map(|()| (PathBuf::new(), None)),
        (false, false) => save(&source, request.file, &mut saved, report).await,
    }?;
    report.snapshot(&saved);
    if request.with_ca {
        authorities::save(&connected, cluster, &path, options.dry_run, report)
            .map_err(|problem| Stop::new(Exit::Failed, problem))?;
    }
    let incomplete = source.facts().is_none().then(|| {
        let problem = Problem::new(
            "scaleup can't read this member's host, so the snapshot is missing the member's settings and any v2 keys",
        );
        problem.at(&source.name).remedy("Give scaleup SSH access to the host, or name another host with --from.")
    });
    displaced.or(incomplete).map_or(Ok(dry_exit(options, true)), |problem| Err(Stop::new(Exit::Failed, problem)))
}

impl Request<'_> {
    fn is_for_stdout(&self) -> bool {
        self.file == Path::new("-")
    }

    fn check(&self, options: &Options) -> Result<()> {
        let refuse = |cause: &str, remedy: &str| Err(Problem::new(cause).remedy(remedy));
        if !self.is_for_stdout() {
            check_replaceable(self.file)
        } else if self.with_ca || options.output == Format::Json {
            refuse(
                "standard output can hold only the snapshot itself",
                "Name a file, or leave out --with-ca and --output.",
            )
        } else if std::io::stdout().is_terminal() {
            refuse("a snapshot is not written to a terminal", "Name a file, or send the output to a pipe.")
        } else {
            Ok(())
        }
    }
}

/// Saves the snapshot. Returns the path that it was saved at, and a problem if that is not `file`.
async fn save(
    source: &Source<'_>,
    file: &Path,
    saved: &mut SavedSnapshot,
    report: &Report,
) -> Result<(PathBuf, Option<Problem>), Stop> {
    let mut draft =
        AtomicFile::new(file, PRIVATE).map_err(|problem| Stop::mistaken(problem.remedy("Choose another file.")))?;
    let saving = async {
        let write = async |chunk: &[u8]| {
            draft.write(chunk).map_err(|problem| problem.remedy("Check the free space on this machine."))
        };
        let (bytes, sha256) = source.read(write, report).await?;
        let new = examine(source, draft.reopen()?, sha256, report).await?;
        let (mut path, mut displaced) = (file.to_owned(), None);
        match new.succession(file).await? {
            Succession::Replaces => {}
            Succession::KeepsOld(reason) => {
                let kept = keep_earlier(file)?;
                report.warnings(&[Problem::new(format!(
                    "the earlier snapshot is kept as {}, because {reason}",
                    kept.display()
                ))]);
            }
            Succession::Yields(reason) => {
                path = new.other_name(file).await?;
                let cause = format!("was not replaced, because it {reason}. The new snapshot is {}", path.display());
                displaced = Some(Problem::new(cause).at(file.display()).remedy(
                    "If the cluster has lost data, restore the older file. If not, move that file away, and run this again.",
                ));
            }
        }
        keep_with_cluster_file(draft, &path, &new.cluster_file)?;
        (saved.path, saved.bytes) = (path.display().to_string(), Some(bytes));
        saved.revision = Some(new.contents.1.revision);
        Ok((path, displaced))
    };
    saving.await.map_err(|problem: Problem| Stop {
        epilogue: Some(format!("{} was not changed.", file.display())),
        ..Stop::new(Exit::Failed, problem.at(&source.name).remedy("Run this again."))
    })
}

/// Writes the snapshot to stdout, but only after all of it has been checked.
async fn send_to_stdout(source: &Source<'_>, saved: &mut SavedSnapshot, report: &Report) -> Result<(), Stop> {
    let sending = async {
        let mut copy = Spool::new()?;
        let (bytes, sha256) = source.read(async |chunk: &[u8]| copy.write(chunk), report).await?;
        let mut file = copy.into_file();
        let new = examine(source, file.try_clone().map_err(Spool::problem)?, sha256, report).await?;
        if new.cluster_file.v2_keys.is_some_and(|keys| keys.count() > 0) {
            let problem =
                Problem::new("the cluster has v2 keys, which can only be saved in a file beside the snapshot");
            return Err(problem.remedy("Name a file instead of `-`."));
        }
        let mut stdout = std::io::stdout().lock();
        let sent = file.rewind().and_then(|()| std::io::copy(&mut file, &mut stdout)).and_then(|_| stdout.flush());
        sent.map_err(|error| Problem::new(format!("can't be written: {error}")).at("standard output"))?;
        (saved.bytes, saved.revision) = (Some(bytes), Some(new.contents.1.revision));
        Ok(())
    };
    sending
        .await
        .map_err(|problem: Problem| Stop::new(Exit::Failed, problem.at(&source.name).remedy("Run this again.")))
}

/// Reads the whole database to check it. The hash is not enough, since etcd sends a damaged database with a
/// hash that matches.
async fn examine(source: &Source<'_>, file: std::fs::File, sha256: String, report: &Report) -> Result<NewSnapshot> {
    let contents = spool::read_whole(file).await.map_err(|problem| problem.remedy("Name another host with --from."))?;
    let storage = source.facts().and_then(|facts| facts.storage.as_ref());
    let wrong = storage.filter(|storage| storage.has_wrong_value()).and_then(|storage| storage.database_damage.clone());
    let wrong = wrong.or(contents.1.wrong_revision.map(Damage::WrongRevision));
    if let Some(damage) = &wrong {
        report.warnings(&[Problem::new(format!("the snapshot has a WRONG VALUE: {damage}")).at(&source.name)]);
    }
    let (cluster_file, may_lack_v2_keys) = source.cluster_file(sha256, report).await?;
    let possibly_stale = !source.is_current() || source.is_disputed() || wrong.is_some() || may_lack_v2_keys;
    Ok(NewSnapshot { contents, cluster_file, possibly_stale })
}
