//! Finds the copies of CA keys on the hosts that are leaving.

use futures::future::join_all;

use super::ConnectedCluster;
use crate::host::Host;
use crate::model::{CaKeyFile, KeyPlace, KnownAuthority, Observed, certificate_beside};
use crate::pki::{Certificate, PrivateKey};
use crate::problem::Result;
use crate::spec::ClusterSpec;

impl ConnectedCluster {
    pub async fn find_ca_keys_on_leaving_members(&mut self, spec: &ClusterSpec) {
        let authorities = &self.observation.authorities;
        if authorities.iter().all(|known| known.keys.contains(&KeyPlace::Spare)) {
            return;
        }
        let leaving_members = self.hosts.iter().filter(|(name, _)| spec.leaving.contains_key(*name));
        let found =
            join_all(leaving_members.map(async |(name, host)| (name.clone(), ca_key_files(host, authorities).await)));
        for (name, files) in found.await {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&name) {
                facts.ca_key_files = Some(files.into());
            }
        }
    }
}

async fn ca_key_files(host: &Host, authorities: &[KnownAuthority]) -> Result<Vec<CaKeyFile>> {
    let mut files = Vec::new();
    for known in authorities {
        let file = |path| CaKeyFile { authority: known.certificate.clone(), path, is_scaleups: false };
        files.extend(known.key_files_on(&host.name).into_iter().map(file));
    }
    let paths: Vec<&str> = files.iter().map(|file| file.path.as_str()).collect();
    let [placed, backed_up] = host.keys_written_by_scaleup(&paths).await?;
    for file in &mut files {
        file.is_scaleups = file.authority.is_scaleup_ca() || placed.contains(&file.path);
    }
    if backed_up.is_empty() {
        return Ok(files);
    }
    // A CA that has been dropped can be identified only by the certificate beside its key.
    let beside: Vec<String> = backed_up.iter().filter_map(|path| certificate_beside(path)).collect();
    let backups = host.read_files(&backed_up.iter().chain(&beside).map(String::as_str).collect::<Vec<_>>()).await?;
    let dropped = backups.values().flat_map(|file| Certificate::parse_all(&file.content).unwrap_or_default());
    let mut cas: Vec<Certificate> = authorities.iter().map(|known| known.certificate.clone()).collect();
    cas.extend(dropped.filter(Certificate::is_scaleup_ca));
    for path in backed_up {
        let Some(key) = backups.get(&path).and_then(|file| PrivateKey::parse(&file.content).ok()) else { continue };
        if let Some(ca) = cas.iter().find(|ca| key.belongs_to(ca)) {
            files.push(CaKeyFile { authority: ca.clone(), path, is_scaleups: true });
        }
    }
    Ok(files)
}
