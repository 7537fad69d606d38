//! `snapshot`: a verified copy of the data, on the operator's machine.

use std::path::{Path, PathBuf};

use futures::{Stream, StreamExt, TryStreamExt};

use super::local_file::{self, Draft};
use super::{Exit, Stop, dry_exit, load_wish};
use crate::cli::{Options, Sources};
use crate::etcd::snapshot::{Verifier, starts_like_database};
use crate::etcd::{Admission, Client, Feature, Role};
use crate::observe::{Cluster, Observation, Seat, Sighting, Trace, observe};
use crate::pki::to_pem;
use crate::plan::{Blocker, signing_for};
use crate::problem::{Problem, Result};
use crate::report::{Report, SavedSnapshot};
use crate::spec::SnapshotFile;

const PRIVATE: u32 = 0o600;

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    file: &Path,
    with_ca: bool,
    report: &Report,
) -> Result<Exit, Stop> {
    let bad_file = |problem: Problem| Stop::mistaken(problem.remedy("Choose another file."));
    local_file::check_replaceable(file, starts_like_database, "a snapshot").map_err(bad_file)?;
    let (_, wish) = load_wish(sources, report)?;
    let fleet = super::passwords::fleet(options, report).await?;
    let looking = observe(&wish, &fleet, report, Trace::Forbidden);
    let sighting = report.looking(wish.hosts().count(), looking).await.map_err(Stop::refused)?;
    let observation = &sighting.observation;
    let cluster = observation.cluster.as_ref().map_err(|_| Stop::blocked(Blocker::for_no_cluster(observation)))?;
    let source = source(observation, cluster).map_err(Stop::refused)?;
    if let (Admission::Denied(denial), true) = (observation.admission(source), cluster.has_quorum()) {
        return Err(Stop::refused(denial.clone()));
    }

    let mut saved = SavedSnapshot {
        path: file.display().to_string(),
        host: source.name(),
        revision: source.status().map(|status| status.revision),
        possibly_stale: !cluster.has_quorum(),
        bytes: None,
    };
    if !options.dry_run {
        let draft = Draft::new(file, PRIVATE).map_err(bad_file)?;
        // The last good backup may be all that is left, if this comes from a lone survivor or a rebuilt host.
        let is_unused = observation.host(&saved.host).is_some_and(|facts| !facts.holds_used_data());
        if (saved.possibly_stale || is_unused) && file.exists() {
            let kept = keep_earlier(file).map_err(bad_file)?;
            report.warnings(&[Problem::new(format!(
                "the earlier snapshot may be the better one, and is kept as {}",
                kept.display()
            ))]);
        }
        let saving = save(&sighting, cluster, source, draft, report).await;
        saved.bytes = Some(saving.map_err(|problem| Stop {
            epilogue: Some(format!("{} is as it was.", file.display())),
            ..Stop::new(Exit::Failed, problem.at(source.label()).remedy("Run this again."))
        })?);
    }
    report.snapshot(&saved);
    if with_ca {
        save_authorities(&sighting, cluster, file, options.dry_run, report)
            .map_err(|problem| Stop::new(Exit::Failed, problem))?;
    }
    Ok(dry_exit(options, true))
}

/// With its CA, which a restore looks for under the new name.
fn keep_earlier(file: &Path) -> Result<PathBuf> {
    let kept = local_file::keep_old(file)?;
    let [old, new] = [file, &kept].map(|name| SnapshotFile::authority_files(name).concat());
    for (old, new) in old.iter().zip(&new).filter(|(old, _)| old.exists()) {
        std::fs::copy(old, new).map_err(|error| local_file::unwritable(new, error))?;
    }
    Ok(kept)
}

/// A healthy voter, by choice a follower. Without quorum, the member whose log goes furthest.
fn source<'a>(observation: &Observation, cluster: &'a Cluster) -> Result<&'a Seat> {
    let facts = |seat: &Seat| observation.host(seat.host.as_deref()?);
    let position = |seat: &Seat| {
        let own = facts(seat)
            .filter(|facts| facts.account().is_some_and(|account| account.is_of(cluster.id, &seat.member)))?;
        Some(own.log()?.position)
    };
    let chosen = if cluster.has_quorum() {
        let is_follower = |seat: &Seat| seat.status().is_some_and(|status| !status.is_leader());
        let merit = |seat: &&Seat| {
            (!cluster.is_odd_one_out(seat), observation.is_admitted(seat), facts(seat).is_some(), is_follower(seat))
        };
        cluster.voters().filter(|seat| seat.is_healthy()).max_by_key(merit)
    } else {
        let usable = cluster.seats.iter().filter(|seat| seat.status().is_some() || position(seat).is_some());
        usable.max_by_key(|seat| (!cluster.accused.contains(&seat.member.id), position(seat), seat.status().is_some()))
    };
    chosen.ok_or_else(|| Problem::new("no member's data can be read").remedy("`scaleup status` shows why."))
}

async fn save(sighting: &Sighting, cluster: &Cluster, source: &Seat, draft: Draft<'_>, report: &Report) -> Result<u64> {
    let serves_snapshots =
        |status: &&crate::etcd::Status| !status.is_learner || status.version.has(Feature::LearnerSnapshots);
    if let Some(status) = source.status().filter(serves_snapshots).filter(|_| sighting.observation.is_admitted(source))
    {
        let client = Client::new(sighting.route_to(cluster, source)?);
        return keep_if_whole(client.snapshot().await?.map_err(Problem::from), Some(status.db_bytes), draft, report)
            .await;
    }
    let name = source.name();
    let installation = sighting.observation.host(&name).and_then(|facts| facts.installation());
    let (host, installation) =
        sighting.hosts.get(&name).zip(installation).ok_or_else(|| Problem::new("it can't be reached"))?;
    keep_if_whole(host.copy_database(&installation.host_data_dir()).await?, None, draft, report).await
}

async fn keep_if_whole(
    chunks: impl Stream<Item = Result<Vec<u8>>>,
    expected_bytes: Option<u64>,
    mut draft: Draft<'_>,
    report: &Report,
) -> Result<u64> {
    let (mut chunks, mut verifier, bar) =
        (std::pin::pin!(chunks), Verifier::default(), report.transfer(expected_bytes));
    while let Some(chunk) = chunks.next().await.transpose()? {
        verifier.feed(&chunk);
        draft.write(&chunk).map_err(|problem| problem.remedy("Check the free space on this machine."))?;
        bar.inc(chunk.len() as u64);
    }
    let bytes = verifier.finish().map_err(|fault| Problem::new(format!("what it sent {fault}")))?;
    draft.keep(true).map(|()| bytes)
}

fn save_authorities(
    sighting: &Sighting,
    cluster: &Cluster,
    file: &Path,
    is_dry_run: bool,
    report: &Report,
) -> Result<()> {
    let observation = &sighting.observation;
    let members = || cluster.seats.iter().filter_map(|seat| observation.host(seat.host.as_deref()?));
    let mut signings: Vec<_> = (Role::BOTH.iter())
        .filter_map(|role| members().map(|member| member.certificates(*role)).find(|own| !own.chain.is_empty()))
        .map(|own| signing_for(&observation.authorities, &own.trust, &own.chain))
        .collect();
    signings.dedup_by(|a, b| a.anchors == b.anchors);
    let mut files: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    for (signing, [certificate, key]) in signings.iter().zip(SnapshotFile::authority_files(file)) {
        let signer = signing.signer.as_ref().ok_or_else(|| Problem {
            remedy: Some("Only the CA is left out. Supply its key with etcd_ca_key_file, or drop --with-ca.".into()),
            ..Blocker::missing_ca_key(signing).explain()
        })?;
        let secret = sighting.keyring.authority(&signer.certificate)?.key.expose_pem().to_vec();
        files.extend([(certificate, to_pem(&signing.anchors).into_bytes()), (key, secret)]);
    }
    if files.is_empty() {
        report.warnings(&[Problem::new("the cluster uses no TLS, so there is no CA to save")]);
        return Ok(());
    }
    for (path, content) in files.iter().filter(|_| !is_dry_run) {
        local_file::replace_keeping_old(path, content, PRIVATE)
            .map_err(|problem| problem.remedy("Choose another file."))?;
    }
    report.files(&files.into_iter().map(|(path, _)| path).collect::<Vec<_>>(), is_dry_run, None);
    Ok(())
}
