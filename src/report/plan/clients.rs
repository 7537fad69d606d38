//! The words for what a plan does to clients, and for what it holds back.

use crate::model::clients::ProgramKind;
use crate::plan::{KubeadmUpdate, Plan, Repointing};
use crate::report::text::{Words, printable};
use crate::wording::{enumerated, joined};

pub fn repointing(job: &Repointing) -> Words {
    let effect = match (job.program, job.restarts) {
        (ProgramKind::Kubeadm, _) => "no restart",
        _ if !job.is_running => "is stopped, and stays so",
        _ if job.reloads => "reloads it",
        (_, false) => "no restart",
        (ProgramKind::Patroni, _) => "restarts it, but not PostgreSQL",
        (ProgramKind::Template, _) => "reloads it",
        (_, true) => "restarts it",
    };
    let notes = [
        job.resumes.then(|| "resumes an unfinished change".to_owned()),
        job.changes_list
            .then(|| format!("lists {} in {}", joined(job.members.iter().map(|one| &one.host), ", "), job.file)),
        job.adds_ca.then(|| "adds to the CAs that it trusts".to_owned()),
        job.drops_ca.then(|| "drops the old CA".to_owned()),
        job.issues_certificate.then(|| "gets a client certificate".to_owned()),
        job.adds_tls_settings.then(|| "its config gains the settings for its TLS files".to_owned()),
        job.uses_tls.map(|tls| format!("its protocol becomes {}", if tls { "https" } else { "http" })),
        job.login.as_ref().map(|user| format!("logs in as {user}")),
        job.removes_login.then(|| "loses its login, with which this Patroni would not start on etcd 3.6".to_owned()),
        job.unpauses.then(|| "resumes its cluster, which an earlier run left paused".to_owned()),
    ];
    let mut notes: Vec<String> = notes.into_iter().flatten().collect();
    if notes.is_empty() {
        notes.push("the running process may not know the members, or all that its config says".to_owned());
    }
    (job.program.to_string(), effect.to_owned(), notes)
}

pub fn kubeadm_update(job: &KubeadmUpdate) -> Words {
    let change = &job.change;
    let notes = [
        job.becomes_external.then(|| "etcd is external from now on".to_owned()),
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

/// With an empty line after them, if there are any.
pub fn held_lines(plan: &Plan) -> impl Iterator<Item = String> {
    let lines = plan
        .held_clients
        .iter()
        .map(|held| printable(&format!("Held: {} on {}: {}.", held.program, held.host, held.why)));
    lines.chain((!plan.held_clients.is_empty()).then(String::new))
}
