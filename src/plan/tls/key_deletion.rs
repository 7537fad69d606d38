//! Deletes a CA's key from a host that leaves, so that it can't be used to get back in.

use crate::model::{BACKUP_ROOT, CaKeyFile, EtcdInstance, KnownAuthority, Observed};
use crate::pki::Certificate;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::tls::ca_key::is_live;
use crate::plan::{MemberConfig, Operation};
use crate::problem::Problem;

/// The deletion of CA keys from one host. The field names are public.
#[derive(Clone, Debug)]
pub struct KeyDeletion {
    pub config: MemberConfig,
    pub paths: Vec<String>,
    /// Each of these keys must be found on a member before anything is deleted.
    pub kept_keys: Vec<KeptKey>,
}

#[derive(Clone, Debug)]
pub struct KeptKey {
    pub authority: Certificate,
    /// The hosts and paths where the key is expected.
    pub places: Vec<(String, String)>,
}

/// Returns the deletions that follow `operations`, which remove the members and may copy the keys to those that
/// stay.
pub fn plan_key_deletions(inputs: &Inputs<'_>, findings: &mut Findings, operations: &[Operation]) -> Vec<Operation> {
    let has = |host: &str, is_it: fn(&Operation) -> bool| {
        operations.iter().any(|operation| is_it(operation) && operation.subject() == host)
    };
    let mut deletions = Vec::new();
    for host in inputs.reachable_hosts() {
        let stays = inputs.cluster.member_on(host.name).is_some()
            && !has(host.name, |operation| matches!(operation, Operation::Remove(_)));
        if inputs.is_wanted(host.name) || stays {
            continue;
        }
        let is_retired = has(host.name, |operation| matches!(operation, Operation::Retire(_)));
        // An etcd that is stopped and disabled has been retired, as the host's other cluster does before this one.
        let may_run = |other: &EtcdInstance| other.process.is_some() || other.unit.iter().any(|unit| unit.is_enabled);
        let has_other_etcd =
            host.facts.basic_facts.other_instances.iter().any(may_run) || host.facts.runs_etcd() && !is_retired;
        deletions.extend(plan_key_deletion(inputs, findings, host, has_other_etcd, operations));
    }
    deletions
}

fn plan_key_deletion(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    host: ReachableHost<'_>,
    has_other_etcd: bool,
    operations: &[Operation],
) -> Option<Operation> {
    let files: &[CaKeyFile] = match host.facts.ca_key_files.as_ref()? {
        Observed::Known(files) => files,
        Observed::Unknown(problem) => {
            findings.warn(
                problem
                    .clone()
                    .context("this host may still have the key of the cluster's CA")
                    .remedy("Run this again."),
            );
            return None;
        }
    };
    let mut deletion = KeyDeletion { config: MemberConfig::as_found(host), paths: Vec::new(), kept_keys: Vec::new() };
    for file in files {
        let known = inputs.observation.authorities.iter().find(|known| known.certificate == file.authority);
        let Some(known) = known.filter(|known| is_live(inputs, known)) else {
            // Some client may still trust a CA that the members have dropped.
            if file.authority.is_scaleup_ca() && file.path.starts_with(BACKUP_ROOT) && !has_other_etcd {
                deletion.paths.push(file.path.clone());
            }
            continue;
        };
        let places = places_of_key(inputs, known, operations);
        let why_it_stays = if !file.is_scaleups {
            "scaleup didn't put it there"
        } else if has_other_etcd {
            "another etcd on this host may need it"
        } else if places.is_empty() {
            "no member has it"
        } else {
            deletion.paths.push(file.path.clone());
            deletion.kept_keys.push(KeptKey { authority: file.authority.clone(), places });
            continue;
        };
        let cause = format!("the key of the cluster's CA stays in {}, because {why_it_stays}", file.path);
        let remedy = "Anyone who has this key can get into the cluster. Delete it once nothing on this host needs it.";
        findings.warn(Problem::new(cause).at(host.name).remedy(remedy));
    }
    if deletion.paths.is_empty() { None } else { Some(Operation::DeleteCa(deletion)) }
}

/// Returns the hosts and paths where the wanted members have a CA's key once `operations` are done.
fn places_of_key(inputs: &Inputs<'_>, known: &KnownAuthority, operations: &[Operation]) -> Vec<(String, String)> {
    let mut places = Vec::new();
    for host in known.key_hosts().into_iter().filter(|host| inputs.is_wanted(host)) {
        if inputs.cluster.member_on(host).is_some() {
            places.extend(known.key_files_on(host).into_iter().map(|path| (host.to_owned(), path)));
        }
    }
    for operation in operations {
        let path = match operation {
            Operation::CopyCa(copy) if *copy.authority == known.certificate => copy.path.clone(),
            Operation::Join(join)
                if let Some(kept) = join.config.kept_cas.iter().find(|ca| ca.certificate == known.certificate) =>
            {
                kept.key_file.clone()
            }
            _ => continue,
        };
        places.push((operation.subject().to_owned(), path));
    }
    places
}
