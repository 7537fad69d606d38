//! `gather`: writes one archive for troubleshooting. It holds no private keys, passwords or values stored in etcd.

use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use futures::future::join_all;

use super::atomic_file::AtomicFile;
use super::clusters::{Outcomes, SelectedCluster, Selection};
use super::{Exit, Stop, atomic_file, dry_exit};
use crate::cli::{Options, Sources};
use crate::etcd::Role;
use crate::formats::facts_file;
use crate::host::{Connections, Host};
use crate::input::vault_mask::masked;
use crate::model::redaction::{without_credentials, without_requests};
use crate::model::{HostFacts, Observed};
use crate::observe::{ConnectedCluster, RaftWrites, observe_for_plan};
use crate::pki;
use crate::pki::Certificate;
use crate::plan::Blocker;
use crate::problem::{Problem, Result};
use crate::report::{Report, Status};
use crate::spec::ClusterSpec;
use crate::wording::{date, joined};

pub(super) const FACTS_FILE: &str = "facts.json";
pub(super) const FOLDER: &str = "etcd-gather";

/// A path in the archive, and its text.
type Page = (String, String);

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    file: Option<&Path>,
    report: &Report,
) -> Result<Exit, Stop> {
    let now = pki::now();
    let file = file.map_or_else(|| PathBuf::from(format!("{FOLDER}-{now}.tar.gz")), Path::to_owned);
    let bad_file = |problem: Problem| Stop::mistaken(problem.remedy("Choose another file."));
    atomic_file::check_replaceable(&file, |_| false, "empty").map_err(bad_file)?;
    let selection = Selection::load(sources, report)?;
    if options.dry_run {
        report.files(&[file], true, None);
        return Ok(dry_exit(options, true));
    }
    let shared = selection.connections(options, report).await?;
    let gather = async |cluster: &SelectedCluster| {
        let pages = pages_of_cluster(cluster.valid_spec()?, &shared.for_cluster(), &cluster.report, now).await;
        let folder = if selection.listed.len() > 1 { format!("{}/", cluster.name) } else { String::new() };
        let in_folder = |(path, text): Page| (format!("{folder}{path}"), text);
        Ok::<Vec<Page>, _>(pages.map_err(Stop::refused)?.into_iter().map(in_folder).collect())
    };
    let (mut pages, mut outcomes) = (Vec::new(), Outcomes::default());
    if let [only] = &selection.clusters[..] {
        pages = gather(only).await?;
    } else {
        for (cluster, result) in selection.clusters.iter().zip(selection.results_in_order(report, gather).await) {
            outcomes.note(cluster, result.map(|own| pages.extend(own)).map(|()| Exit::Done));
        }
    }
    let archive = packed(&pages, now).map_err(|error| bad_file(atomic_file::unwritable(&file, error)))?;
    AtomicFile::with(&file, &archive, 0o600).and_then(|draft| draft.keep(true)).map_err(bad_file)?;
    report.files(&[file], false, None);
    outcomes.conclusion()
}

async fn pages_of_cluster(
    mut spec: ClusterSpec,
    connections: &Connections,
    report: &Report,
    now: i64,
) -> Result<Vec<Page>> {
    (spec.observe_options.inspects_all, spec.observe_options.reads_metrics) = (true, true);
    (spec.observe_options.reads_databases, spec.observe_options.looks_for_copies) = (true, true);
    let raft_writes = if spec.is_unmanaged { RaftWrites::Forbidden } else { RaftWrites::Allowed };
    let gathering = async {
        let connected = observe_for_plan(&spec, connections, report, raft_writes).await?;
        report.warnings(&Blocker::for_unseen(&connected.observation).map(|one| one.explain()).collect::<Vec<_>>());
        pages(&spec, &connected, now).await
    };
    report.looking(spec.accesses().len(), Box::pin(gathering)).await
}

async fn pages(spec: &ClusterSpec, connected: &ConnectedCluster, now: i64) -> Result<Vec<Page>> {
    let observation = &connected.observation;
    let described = |problem: &Problem| {
        format!(
            "{problem}\n{}",
            joined(problem.evidence.iter().chain(&problem.remedy).map(|line| format!("  {line}\n")), "")
        )
    };
    let status = match &observation.cluster {
        Ok(cluster) => {
            let status = Status::of(spec, observation, cluster, now);
            let table = console::strip_ansi_codes(&status.human()).into_owned();
            format!("{table}\n\n{}", joined(status.warnings.iter().map(described), ""))
        }
        Err(_) => Blocker::for_no_cluster(observation).iter().map(|blocker| described(&blocker.explain())).collect(),
    };
    let of_host = async |(name, facts): (&String, &Observed<HostFacts>)| {
        let pages = match (facts, connected.hosts.get(name)) {
            (Observed::Known(facts), Some(host)) => pages_of(host, facts).await,
            _ => Err(facts.why_unknown().cloned().unwrap_or_default()),
        };
        let pages = pages.unwrap_or_else(|problem| vec![("unseen.txt".into(), described(&problem))]);
        pages.into_iter().map(|(path, text)| (format!("hosts/{name}/{path}"), masked(&text))).collect::<Vec<_>>()
    };
    let hosts = join_all(observation.hosts.iter().map(of_host)).await.into_iter().flatten();
    Ok([(FACTS_FILE.into(), facts_file::write(observation)?), ("status.txt".into(), masked(&status))]
        .into_iter()
        .chain(hosts)
        .collect())
}

async fn pages_of(host: &Host, facts: &HostFacts) -> Result<Vec<Page>> {
    let unit = facts.instance().and_then(|found| found.unit.as_ref());
    let journal = host.whole_journal(unit.map_or("etcd.service", |unit| &unit.name)).await?;
    let mut pages = vec![
        ("journal.txt".to_owned(), journal.lines().map(|line| without_requests(line) + "\n").collect()),
        ("certificates.txt".to_owned(), certificates(facts)),
    ];
    let config = unit.filter(|unit| unit.frame().is_none()).and_then(|unit| unit.config_file.as_deref());
    let configs = host.read_files(config.as_slice()).await?.into_iter().map(|(path, file)| (path, file.content));
    let own =
        unit.iter().flat_map(|unit| &unit.own_files).map(|file| (file.path.clone(), file.text.clone().into_bytes()));
    for (path, content) in configs.chain(own) {
        let parts = path.split('/').filter(|part| !["", ".", ".."].contains(part));
        pages.push((format!("files/{}", joined(parts, "/")), without_credentials(&content)));
    }
    Ok(pages)
}

fn certificates(facts: &HostFacts) -> String {
    let line = |what: &str, one: &Certificate| {
        let (from, until, names) = (date(one.not_before), date(one.not_after), joined(&one.names, " "));
        format!("{what}: {}\n  valid from {from} until {until}\n  names: {names}\n", one.subject)
    };
    let mut text = String::new();
    for role in Role::BOTH {
        let (own, port) = (facts.certificates(role), role.port_name());
        text.extend(own.chain.iter().map(|one| line(&format!("the {port} port shows"), one)));
        text.extend(own.trust.iter().map(|one| line(&format!("the {port} port trusts"), one)));
    }
    text.extend(facts.installer_files.certificates.iter().map(|(one, [path, _])| line(path, one)));
    text
}

fn packed(pages: &[Page], now: i64) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, text) in pages {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(now.unsigned_abs());
        archive.append_data(&mut header, format!("{FOLDER}/{path}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()
}
