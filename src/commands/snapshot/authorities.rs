//! `snapshot --with-ca`: saves the CAs beside the snapshot.

use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;

use super::PRIVATE;
use crate::commands::atomic_file;
use crate::etcd::Role;
use crate::model::Cluster;
use crate::observe::ConnectedCluster;
use crate::pki::to_pem;
use crate::plan::{Blocker, Signing, signing_for};
use crate::problem::{Problem, Result};
use crate::report::Report;
use crate::spec::SnapshotFile;

pub fn save(
    connected: &ConnectedCluster,
    cluster: &Cluster,
    file: &Path,
    is_dry_run: bool,
    report: &Report,
) -> Result<()> {
    let remedy = "Only the CA was not saved. Supply its key with etcd_ca_key_file, or leave out --with-ca.";
    let contents = collect(connected, cluster).map_err(|problem| Problem { remedy: Some(remedy.into()), ..problem })?;
    let files: Vec<(PathBuf, Vec<u8>)> =
        SnapshotFile::authority_files(file).concat().into_iter().zip(contents.concat()).collect();
    if files.is_empty() {
        report.warnings(&[Problem::new("the cluster uses no TLS, so there is no CA to save")]);
        return Ok(());
    }
    for (path, content) in files.iter().filter(|_| !is_dry_run) {
        atomic_file::replace_keeping_old(path, content, PRIVATE)
            .map_err(|problem| problem.remedy("Choose another file."))?;
    }
    report.files(&files.into_iter().map(|(path, _)| path).collect::<Vec<_>>(), is_dry_run, None);
    Ok(())
}

fn signings(connected: &ConnectedCluster, cluster: &Cluster) -> Vec<Signing> {
    let observation = &connected.observation;
    let members = || cluster.members.iter().filter_map(|observed| observation.host(observed.host.as_deref()?));
    let mut signings: Vec<_> = (Role::BOTH.iter())
        .filter_map(|role| members().map(|member| member.certificates(*role)).find(|own| !own.chain.is_empty()))
        .map(|own| signing_for(&observation.authorities, &own.trust, &own.chain))
        .collect();
    signings.dedup_by(|a, b| a.anchors == b.anchors);
    signings
}

/// Returns a hash that tells the cluster's CAs from any others, or `None` if it uses no TLS.
pub fn sha256(connected: &ConnectedCluster, cluster: &Cluster) -> Option<String> {
    let pem: String = signings(connected, cluster).iter().map(|signing| to_pem(&signing.anchors)).collect();
    (!pem.is_empty()).then(|| HEXLOWER.encode(digest(&SHA256, pem.as_bytes()).as_ref()))
}

/// Returns the certificates and the key of the clients' CA in PEM, and then those of the peers' CA if that differs.
pub fn collect(connected: &ConnectedCluster, cluster: &Cluster) -> Result<Vec<[Vec<u8>; 2]>> {
    let mut found = Vec::new();
    for signing in &signings(connected, cluster) {
        let signer = signing.signer.as_ref().ok_or_else(|| Blocker::missing_ca_key(signing).explain())?;
        let authority = connected.keyring.authority(&signer.certificate)?;
        let intermediates = authority.intermediates.iter().filter(|ca| !signing.anchors.contains(ca));
        let certificates: Vec<_> = signing.anchors.iter().chain(intermediates).cloned().collect();
        found.push([to_pem(&certificates).into_bytes(), authority.key.expose_pem().to_vec()]);
    }
    Ok(found)
}
