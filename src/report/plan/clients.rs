//! Describes what a plan does to clients, and which client updates it holds back.

use crate::model::clients::ProgramKind;
use crate::plan::{ClientUpdate, KubeadmUpdate, Plan};
use crate::report::text::{Words, printable};
use crate::wording::{enumerated, joined};

pub fn client_update(operation: &ClientUpdate) -> Words {
    let effect = match (operation.program, operation.restarts) {
        (ProgramKind::Kubeadm, _) => "no restart",
        _ if !operation.is_running => "is stopped, and stays stopped",
        _ if operation.reloads => "reloads it",
        (_, false) => "no restart",
        (ProgramKind::Patroni, _) => "restarts it, but not PostgreSQL",
        (ProgramKind::Template, _) => "reloads it",
        (_, true) => "restarts it",
    };
    let notes = [
        operation.resumes.then(|| "resumes an unfinished change".to_owned()),
        operation.changes_list.then(|| {
            format!("lists {} in {}", joined(operation.members.iter().map(|one| &one.host), ", "), operation.file)
        }),
        operation.adds_ca.then(|| "adds to the CAs that it trusts".to_owned()),
        operation.drops_ca.then(|| "drops the old CA".to_owned()),
        operation.issues_certificate.then(|| "gets a client certificate".to_owned()),
        operation.adds_tls_settings.then(|| "its config gains the settings for its TLS files".to_owned()),
        operation.uses_tls.map(|tls| format!("its protocol becomes {}", if tls { "https" } else { "http" })),
        operation.login.as_ref().map(|user| format!("logs in as {user}")),
        operation
            .removes_login
            .then(|| "loses its login, with which this Patroni would not start on etcd 3.6".to_owned()),
        operation.unpauses.then(|| "resumes its cluster, which an earlier run left paused".to_owned()),
    ];
    let mut notes: Vec<String> = notes.into_iter().flatten().collect();
    if notes.is_empty() {
        notes.push("the running process may have an outdated member list or config".to_owned());
    }
    (operation.program.to_string(), effect.to_owned(), notes)
}

pub fn kubeadm_update(operation: &KubeadmUpdate) -> Words {
    let change = &operation.change;
    let notes = [
        operation.becomes_external.then(|| "etcd is external from now on".to_owned()),
        (!change.endpoints.is_empty()).then(|| format!("lists {}", change.endpoints.join(", "))),
        change.image_repository.as_ref().map(|repository| format!("imageRepository becomes {repository}")),
        change.image_tag.as_ref().map(|tag| format!("imageTag becomes {tag}")),
        change
            .extra_args
            .iter()
            .next()
            .map(|_| format!("extraArgs follow {}", enumerated(change.extra_args.iter().map(|(key, _)| key)))),
    ];
    ("the kubeadm-config ConfigMap".to_owned(), "no restart".to_owned(), notes.into_iter().flatten().collect())
}

pub fn pause_line(plan: &Plan) -> Option<String> {
    let clusters = (!plan.paused_patronis.is_empty()).then(|| enumerated(&plan.paused_patronis))?;
    Some(printable(&format!(
        "Patroni is paused in {clusters} while it or a member restarts, so that PostgreSQL runs on."
    )))
}

/// Returns a line for each client whose update is held back, and then an empty line if there were any.
pub fn held_lines(plan: &Plan) -> impl Iterator<Item = String> {
    let lines = plan
        .held_clients
        .iter()
        .map(|held| printable(&format!("Not updated yet: {} on {}: {}.", held.program, held.host, held.why)));
    lines.chain((!plan.held_clients.is_empty()).then(String::new))
}
