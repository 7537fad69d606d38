//! The words for what a plan does to clients, and for what it holds back.

use super::text::{Words, printable};
use crate::host::clients::ProgramKind;
use crate::plan::{Plan, Repointing};
use crate::wording::joined;

pub fn repointing(job: &Repointing) -> Words {
    let effect = match (job.program, job.restarts) {
        (ProgramKind::Kubeadm, _) => "no restart",
        (_, false) => "is stopped, and stays so",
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
        (job.program == ProgramKind::Patroni && job.restarts)
            .then(|| "a restart of Patroni stops its PostgreSQL too, so a leader goes last".to_owned()),
    ];
    (job.program.to_string(), effect.to_owned(), notes.into_iter().flatten().collect())
}

/// With an empty line after them, if there are any.
pub fn held_lines(plan: &Plan) -> impl Iterator<Item = String> {
    let lines = plan
        .held_clients
        .iter()
        .map(|held| printable(&format!("Held: {} on {}: {}.", held.program, held.host, held.why)));
    lines.chain((!plan.held_clients.is_empty()).then(String::new))
}
