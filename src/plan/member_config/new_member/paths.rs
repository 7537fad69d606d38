//! Gives a new member the `wal-dir` and the other files that all members have. A rebuilt member keeps its own.

use super::listeners::Listeners;
use super::reference_member::{ReferenceMember, ReferenceMembers};
use crate::etcd::settings::names_a_file;
use crate::etcd::{ClusterFile, Role, Settings};
use crate::model::Runtime;
use crate::model::path::{beneath, folder_of, name_of};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::copy_layout::{Layout, NewMemberIdentity};
use crate::plan::member_config::{FileCopy, FileSource, is_system_folder, without_trial_folder};
use crate::plan::{Endpoint, PreflightBlocker};
use crate::problem::Problem;

/// Translates `path`, as the reference member's etcd sees it, into the path that the new member's etcd is to use.
/// Returns `None` if that would exist only in a container, and not on the host.
pub fn new_members_path(reference: &ReferenceMember<'_>, path: &str, layout: &Layout<'_>) -> Option<String> {
    let (instance, path) = (reference.instance, without_trial_folder(path));
    let inside = instance.absolute(&path);
    // A folder's name may contain a host's name.
    let renamed =
        |path: &str| path.split('/').map(|part| reference.substitutions.apply(part)).collect::<Vec<_>>().join("/");
    let (data_dir, conf_dir) = (without_trial_folder(&instance.data_dir()), instance.conf_dir());
    // A path that is mounted separately below the data or config folder doesn't count as part of that folder.
    let within = |folder: &str| {
        let rest = beneath(&inside, folder)?;
        (reference.host_path(&inside) == reference.host_path(folder).map(|outside| outside + rest))
            .then(|| renamed(rest))
    };
    if let Some(rest) = within(&data_dir) {
        return Some(format!("{}{rest}", layout.data_dir));
    }
    if let Some(rest) = within(&conf_dir) {
        return Some(format!("{}{rest}", layout.conf_dir));
    }
    match layout.unit.as_ref().filter(|unit| unit.container.is_some()) {
        Some(unit) => Some(renamed(&inside)).filter(|path| unit.host_path(path).is_some()),
        None => reference.host_path(&inside).map(|outside| renamed(&outside)),
    }
}

/// Returns the folders of the files that `log-outputs` names, except those that other programs use too.
pub fn output_folders(settings: &Settings) -> Vec<String> {
    let files = settings.get("log-outputs").unwrap_or_default().split(',').filter(|output| output.starts_with('/'));
    files.map(folder_of).filter(|folder| !is_system_folder(folder) && *folder != "/dev").map(str::to_owned).collect()
}

fn host_path(layout: &Layout<'_>, path: &str) -> String {
    layout.unit.as_ref().and_then(|unit| unit.host_path(path)).unwrap_or_else(|| path.to_owned())
}

/// Whether a rebuilt member will find its own file where the host has it now.
pub fn stays_in_place(own: &ReferenceMember<'_>, path: &str, layout: &Layout<'_>) -> bool {
    new_members_path(own, path, layout).is_some_and(|next| Some(host_path(layout, &next)) == own.host_path(path))
}

/// Whether etcd can create a new log at `planned`. etcd creates it in a new folder beside `wal-dir`, and renames that.
/// So where it can't replace `wal-dir`, it can use a log that was moved there, but can't create one.
fn can_start_log(
    reference: &ReferenceMember<'_>,
    inside: &str,
    planned: &str,
    layout: &Layout<'_>,
    runtime: Runtime,
) -> bool {
    let mounts = reference.instance.unit.iter().flat_map(|unit| &unit.container).flat_map(|one| &one.mounts);
    let is_mount_point = mounts.into_iter().any(|(_, mounted)| mounted == inside);
    let is_run_otherwise =
        reference.instance.runtime() != Some(runtime) || runtime.is_container() && layout.unit.is_none();
    let needs_system_folder = is_run_otherwise && is_system_folder(folder_of(planned));
    !(reference.host.facts.installer_files.has_fixed_log_folder || is_mount_point || needs_system_folder)
}

/// Chooses the new member's `wal-dir`. Returns `None` if it is to keep its log in its data folder.
pub fn choose_log_dir(
    findings: &mut Findings,
    references: &ReferenceMembers<'_>,
    new_member: &NewMemberIdentity<'_>,
    layout: &Layout<'_>,
) -> Option<String> {
    let reference = references.own.as_ref().unwrap_or(&references.like);
    let Some(given) = reference.settings.get("wal-dir").filter(|_| references.all_have("wal-dir")) else {
        return log_dir_in_place_of_link(findings, references, new_member, layout);
    };
    let inside = without_trial_folder(&reference.instance.absolute(given));
    let Some(planned) = new_members_path(reference, given, layout) else {
        let cause =
            format!("its WAL goes into its data folder, since a container would not have {inside} from the host");
        findings.warn(Problem::new(cause).at(new_member.host.name));
        return None;
    };
    if can_start_log(reference, &inside, &planned, layout, new_member.software.runtime) {
        return Some(planned);
    }
    let cause = format!("its WAL goes into {planned}/wal, since etcd can't start a new WAL in {planned} itself");
    findings.warn(Problem::new(cause).at(new_member.host.name));
    Some(format!("{planned}/wal"))
}

/// Chooses a `wal-dir` where the members' `member/wal` is a symbolic link. etcd replaces such a link when it
/// creates a new log, so only `wal-dir` keeps the new member's log on that disk.
fn log_dir_in_place_of_link(
    findings: &mut Findings,
    references: &ReferenceMembers<'_>,
    new_member: &NewMemberIdentity<'_>,
    layout: &Layout<'_>,
) -> Option<String> {
    if references.sharers().iter().any(|sharer| sharer.host.facts.installer_files.linked_log.is_none()) {
        return None;
    }
    let reference = references.own.as_ref().unwrap_or(&references.like);
    let linked = new_members_path(reference, reference.host.facts.installer_files.linked_log.as_ref()?, layout)?;
    let cause = format!("its WAL goes into {linked}/wal, since etcd can't start a new WAL through a link to {linked}");
    findings.warn(Problem::new(cause).at(new_member.host.name));
    Some(format!("{linked}/wal"))
}

/// Sets each `*-file` setting that the new member inherits, and returns the files that must be copied for them.
pub fn inherit_files(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    settings: &mut Settings,
    Listeners { references, new_member, layout }: &Listeners<'_>,
    saved: Option<&ClusterFile>,
    endpoints: [&Endpoint; 2],
) -> Vec<FileCopy> {
    let reference = references.own.as_ref().unwrap_or(&references.like);
    let is_stated = |key: &str| new_member.host.spec.settings.iter().any(|(stated, _)| stated == key);
    let mut files =
        reference.settings.filtered(|key, _| names_a_file(key) && references.all_have(key) && !is_stated(key));
    for (role, endpoint) in Role::BOTH.into_iter().zip(endpoints) {
        let pair = ["client-cert-file", "client-key-file"].map(|setting| role.key(setting));
        if pair.iter().all(|key| files.get(key).is_some()) && !can_keep_certificate(inputs, references, &pair, endpoint)
        {
            // Another member's certificate names another host, so the new member uses its own for outgoing
            // connections too.
            files = files.filtered(|key, _| !pair.iter().any(|replaced| replaced == key));
            if let Some(tls) = &endpoint.tls {
                settings.set(&pair[0], &tls.cert_file);
                settings.set(&pair[1], &tls.key_file);
            }
        }
    }

    let mut copies = Vec::new();
    for (key, given) in files.iter() {
        let beside_certificates = || format!("{}/{}", layout.conf_dir, name_of(given));
        let path = new_members_path(reference, given, layout).unwrap_or_else(beside_certificates);
        settings.set(key, &path);
        if references.own.is_some() && reference.missing_file(key).is_none() && stays_in_place(reference, given, layout)
        {
            continue;
        }
        if let Some(content) = saved.and_then(|file| file.file(key)) {
            copies.push(FileCopy { source: FileSource::Saved(content), path: host_path(layout, &path) });
            continue;
        }
        let has_it =
            |holder: &&ReferenceMember<'_>| holder.settings.get(key).is_some() && holder.missing_file(key).is_none();
        match [reference].into_iter().chain(&references.members).find(has_it) {
            Some(holder) => copies.push(FileCopy {
                source: FileSource::Member {
                    host: holder.host.name.to_owned(),
                    path: holder.instance.readable_path(holder.settings.get(key).unwrap_or_default()),
                },
                path: host_path(layout, &path),
            }),
            None => {
                let cause = format!("its {key} names {given}, which is missing, and no member has such a file");
                let mut remedy =
                    format!("Restore the file, or remove the setting with etcd_settings={{'{key}': None}}.");
                // A run changes the members' settings only after its joins.
                if key.ends_with("crl-file") {
                    remedy += " A member whose revocation list is missing rejects new members, so first run scaleup \
                               with no new host listed.";
                }
                findings.refuse(PreflightBlocker::Authentication(
                    Problem::new(cause).at(reference.host.name).remedy(remedy),
                ));
            }
        }
    }
    copies
}

/// Whether a rebuilt member still has a valid certificate for its outgoing connections, from a trusted CA.
fn can_keep_certificate(
    inputs: &Inputs<'_>,
    references: &ReferenceMembers<'_>,
    pair: &[String; 2],
    endpoint: &Endpoint,
) -> bool {
    let (Some(own), Some(tls)) = (&references.own, &endpoint.tls) else { return false };
    let path = own.settings.get(&pair[0]).and_then(|path| own.host_path(path));
    let known = own.host.facts.installer_files.certificates.iter().find(|(_, [file, _])| Some(file) == path.as_ref());
    let is_usable = |certificate: &crate::pki::Certificate| {
        certificate.date_defect(own.host.facts.basic_facts.system.clock.now).is_none()
            && tls.bundle.iter().any(|authority| certificate.was_issued_by(authority))
    };
    pair.iter().all(|key| own.missing_file(key).is_none())
        && known.map_or(!inputs.spec.run_options.new_ca, |(certificate, _)| is_usable(certificate))
}
