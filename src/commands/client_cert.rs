//! `client-cert`: issues a certificate with which an application can use the cluster.

use std::path::{Path, PathBuf};

use super::atomic_file::{AtomicFile, unwritable};
use super::{Exit, Stop, dry_exit};
use crate::cli::{Options, Sources};
use crate::commands::clusters::Selection;
use crate::etcd::Feature;
use crate::model::{Cluster, HostFacts, Observation};
use crate::observe::{RaftWrites, observe};
use crate::pki;
use crate::pki::{Certificate, Request, to_pem};
use crate::plan::{Blocker, signing_for};
use crate::problem::Problem;
use crate::reconcile::Ending;
use crate::report::Report;
use crate::wording::{joined, shell_word};

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    (name, omits_common_name): (&str, bool),
    folder: &Path,
    report: &Report,
) -> Result<Exit, Stop> {
    let [ca_file, certificate_file, key_file] = file_names(name, folder).map_err(Stop::mistaken)?;
    let spec = Selection::load(sources, report)?.only_with_its_events("`client-cert`")?;
    let connections = super::ask_pass::connections(options, report).await?;
    let connected = report
        .looking(spec.hosts().count(), observe(&spec, &connections, report, RaftWrites::Forbidden))
        .await
        .map_err(Stop::refused)?;
    let observation = &connected.observation;
    let cluster = observation.cluster.as_ref().map_err(|_| Stop::blocked(Blocker::for_no_cluster(observation)))?;
    let member = tls_member(observation, cluster)?;

    // Members may trust one CA for clients, and have their own certificates from another.
    let for_servers = signing_for(&observation.authorities, &member.client.trust, &member.client.chain);
    let for_clients = signing_for(&observation.authorities, &member.client.trust, &[]);
    let signer = for_servers
        .signer
        .filter(|known| known.is_accepted_by(&member.client.trust, &observation.authorities))
        .or(for_clients.signer.clone());
    let signer = signer.ok_or_else(|| {
        Stop::blocked(Blocker::for_unseen(observation).chain([Blocker::missing_ca_key(&for_clients)]).collect())
    })?;
    let request = Request { omits_common_name, ..connected.keyring.client_request(name) };
    if observation.has_authentication(cluster) && !omits_common_name {
        let cause = format!("etcd's own authentication is on, so this certificate has the rights of the user {name}");
        let remedy = if member.version().is_some_and(|version| version.has(Feature::UsersWithoutPassword)) {
            format!("If that user does not exist, run `etcdctl user add {name} --no-password`, and grant it a role.")
        } else {
            format!(
                "If that user does not exist, run `etcdctl user add {name}`, give it a long random password, and \
                 grant it a role."
            )
        };
        report.warnings(&[Problem::new(cause).remedy(format!("{remedy} For Patroni, add --no-common-name."))]);
    }
    let identity = connected
        .keyring
        .authority(&signer.certificate)
        .and_then(|authority| authority.issue(&request, pki::now()))
        .map_err(Stop::refused)?;

    let (chain, key) = identity.expose_pem();
    let mut files = vec![(certificate_file.clone(), chain, 0o644), (key_file.clone(), key, 0o600)];
    let trusted = with_roots(&for_servers.anchors, observation);
    match std::fs::read(&ca_file) {
        Ok(present)
            if Certificate::parse_all(&present).is_ok_and(|held| [&trusted, &for_servers.anchors].contains(&&held)) => {
        }
        Ok(_) => {
            return Err(Stop::new(
                Exit::BadInput,
                Problem::new("already holds another CA").at(ca_file.display()).remedy("Choose another --dest-dir."),
            ));
        }
        Err(_) => files.insert(0, (ca_file.clone(), to_pem(&trusted).into_bytes(), 0o644)),
    }
    let paths: Vec<PathBuf> = files.iter().map(|(path, ..)| path.clone()).collect();
    if options.dry_run || spec.is_unmanaged {
        report.files(&paths, true, None);
        spec.is_unmanaged.then(|| report.ending(Ending::Unmanaged, dry_exit(options, true).status()));
        return Ok(dry_exit(options, true));
    }
    let bad_folder = |problem: Problem| Stop::mistaken(problem.remedy("Choose another --dest-dir."));
    std::fs::create_dir_all(folder).map_err(|error| bad_folder(unwritable(folder, error)))?;
    for (path, content, mode) in &files {
        AtomicFile::with(path, content, *mode).and_then(|draft| draft.keep(false)).map_err(bad_folder)?;
    }
    report.files(&paths, false, Some(&etcdctl_line(cluster, [&ca_file, &certificate_file, &key_file])));
    Ok(Exit::Done)
}

/// Adds the known CAs above any intermediate, since OpenSSL accepts a chain only if it trusts the root.
fn with_roots(anchors: &[Certificate], observation: &Observation) -> Vec<Certificate> {
    let known = observation.authorities.iter().map(|known| &known.certificate);
    let mut trusted = anchors.to_vec();
    for issuer in anchors.iter().flat_map(|anchor| anchor.with_issuers(known.clone())) {
        if !trusted.contains(issuer) {
            trusted.push(issuer.clone());
        }
    }
    trusted
}

fn file_names(name: &str, folder: &Path) -> Result<[PathBuf; 3], Problem> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c));
    if !is_plain || name.len() > 64 || name == "ca" {
        return Err(Problem::new(format!("`{}` is not a valid certificate name", name.escape_debug()))
            .remedy("Use up to 64 letters, digits and ._-:@, other than `ca`."));
    }
    let folder =
        std::path::absolute(folder).map_err(|error| Problem::new(error).at("--dest-dir").remedy("Name a folder."))?;
    let files = ["ca.crt".to_owned(), format!("{name}.crt"), format!("{name}.key")].map(|file| folder.join(file));
    match files[1..].iter().find(|file| file.exists()) {
        Some(taken) => Err(Problem::new("already exists")
            .at(taken.display())
            .remedy("Move it away, or choose another name or --dest-dir.")),
        None => Ok(files),
    }
}

fn tls_member<'a>(observation: &'a Observation, cluster: &Cluster) -> Result<&'a HostFacts, Stop> {
    let mut members = cluster
        .members
        .iter()
        .filter(|observed| observed.status().is_some())
        .filter_map(|observed| observation.host(observed.host.as_deref()?));
    members.find(|facts| !facts.client.trust.is_empty() && !facts.client.chain.is_empty()).ok_or_else(|| {
        Stop::refused(
            Problem::new("the members trust no CA for clients, so a certificate would be of no use")
                .remedy("Connect without a client certificate."),
        )
    })
}

fn etcdctl_line(cluster: &Cluster, [ca, certificate, key]: [&PathBuf; 3]) -> String {
    let endpoint = |observed: &crate::model::ObservedMember| {
        observed
            .member
            .routable_client_url()
            .map(|url| url.to_string())
            .or_else(|| observed.member.client_urls.first().cloned())
    };
    let mut endpoints: Vec<String> = cluster.voters().filter_map(endpoint).collect();
    endpoints.sort();
    let word = |text: &str| {
        if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:,@".contains(c)) {
            text.to_owned()
        } else {
            shell_word(text).unwrap_or_default()
        }
    };
    let files = [("cacert", ca), ("cert", certificate), ("key", key)]
        .map(|(flag, path)| format!("--{flag} {}", word(&path.to_string_lossy())));
    format!("ETCDCTL_API=3 etcdctl --endpoints {} {} endpoint health", word(&endpoints.join(",")), joined(files, " "))
}
