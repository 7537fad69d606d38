//! The plan, for people and as JSON.

mod clients;
mod operations;
mod rolling;
mod users;

use console::{Term, style};
use serde_json::{Value, json};

use self::clients::{held_lines, pause_line};
use self::operations::{Entry, entry};
use super::text;
use super::text::printable;
use super::wrap::fold;
use crate::engine::{FileChange, Preview};
use crate::model::{Cluster, KeyPlace, KnownAuthority};
use crate::plan::quorum::Tally;
use crate::plan::{Job, Operation, Plan};
use crate::wording::joined;

pub fn human(cluster: &Cluster, plan: &Plan, previews: &[Preview], verbose: bool) -> String {
    let mut lines = vec![style(text::headline(cluster)).bold().to_string(), String::new()];
    let held = || held_lines(plan).map(|line| fold(&line, "  ", &Term::stdout()));
    if plan.is_empty() {
        lines.extend(held());
        return lines.join("\n");
    }
    let addresses = plan.all_jobs().filter_map(Job::join).map(|join| join.config.peer.url.address.to_string().len());
    let address_width = addresses.max().unwrap_or(0);
    let entries: Vec<Entry> = plan.all_jobs().map(|job| entry(job, address_width)).collect();
    let cells = |(job, entry): (&Job, &Entry)| {
        let words = [job.subject(), &entry.what, &entry.effect].map(printable);
        [entry.mark.clone()].into_iter().chain(words.into_iter().filter(|cell| !cell.is_empty())).collect()
    };
    let rows = text::table(&plan.all_jobs().zip(&entries).map(cells).collect::<Vec<_>>());
    for (index, ((job, entry), row)) in plan.all_jobs().zip(&entries).zip(rows).enumerate() {
        lines.extend((index == plan.jobs.len()).then(|| "\nThen, after another look:".to_owned()));
        lines.push(format!("  {row}"));
        let notes = entry.notes.iter().cloned().chain(plan.opening_for(job).map(|opening| opening.to_string()));
        lines.extend(notes.map(|note| fold(&format!("      {}", printable(&note)), "        ", &Term::stdout())));
        let own = || previews_of(job, previews).filter(|_| index < plan.jobs.len());
        let tasks = own().filter(|_| verbose).flat_map(|preview| &preview.tasks);
        lines.extend(tasks.map(|task| style(format!("      · {task}")).dim().to_string()));
        lines
            .extend(own().flat_map(|preview| &preview.files).flat_map(file_change).map(|line| format!("      {line}")));
    }
    lines.push(String::new());
    lines
        .extend((!plan.awaited.is_empty()).then(|| format!("Then waits for {} to join.", joined(&plan.awaited, ", "))));
    lines.extend(held());
    lines.extend(pause_line(plan).map(|line| fold(&line, "  ", &Term::stdout())));
    lines.extend(plan.signers.iter().map(|signer| printable(&format!("Certificates: {}.", signer_phrase(signer)))));
    if plan.all_jobs().any(|job| job.operation() == Operation::Trust) {
        lines.push("Members and clients keep their certificates; clients get a bundle of both CAs.".into());
    }
    lines.push(match plan.stops_short {
        true => "Afterwards there is quorum, and the rest is blocked: see the warnings.\n".to_owned(),
        false => format!("Afterwards: {}.\n", text::tally(Tally::all_healthy(plan.voters_after), ", ")),
    });
    lines.join("\n")
}

fn previews_of<'a>(job: &'a Job, previews: &'a [Preview]) -> impl Iterator<Item = &'a Preview> {
    let is_part = |operation| operation == job.operation() || operation == Operation::Prepare && job.join().is_some();
    previews.iter().filter(move |preview| {
        preview.host == job.subject() && preview.turn == job.turn() && is_part(preview.operation)
    })
}

pub fn file_change(file: &FileChange) -> Vec<String> {
    let title = format!("{} {}", if file.is_new { "create" } else { "change" }, printable(&file.path));
    let coloured = |line: &str| match line.chars().next() {
        Some('+') => style(printable(line)).green(),
        Some('-') => style(printable(line)).red(),
        _ => style(printable(line)).dim(),
    };
    let diff = file.diff.iter().flat_map(|diff| diff.lines()).map(|line| format!("  {}", coloured(line)));
    [style(title).bold().to_string()].into_iter().chain(diff).collect()
}

fn signer_phrase(signer: &KnownAuthority) -> String {
    match signer.keys.first() {
        Some(KeyPlace::Spare) => "from a new CA, whose key every member keeps".to_owned(),
        Some(KeyPlace::Operator) => "from the CA whose key is on this machine, and stays here".to_owned(),
        _ => format!("from the CA whose key is on {}", joined(signer.key_hosts(), ", ")),
    }
}

pub fn json(cluster: &Cluster, plan: &Plan, previews: &[Preview]) -> Value {
    let described = |job: &Job, previews: &[Preview]| {
        let (mut fields, config, own) = (json!(job), job.config(), || previews_of(job, previews));
        let mut add =
            |more: Value| more.as_object().into_iter().flatten().for_each(|(key, value)| fields[key] = value.clone());
        add(json!({
            "operation": job.operation(),
            "host": job.subject(),
            "tasks": own().flat_map(|preview| &preview.tasks).collect::<Vec<_>>(),
            "files": own().flat_map(|preview| &preview.files).collect::<Vec<_>>(),
        }));
        if matches!(job, Job::Prepare(_) | Job::Create(_) | Job::Convert(_) | Job::Join(_) | Job::Restore(_))
            || job.roll().is_some()
        {
            add(json!({
                "name": config.name,
                "runtime": config.runtime,
                "etcd_version": config.version,
                "image": config.image,
                "peer_url": config.peer.url,
                "client_url": config.client.url,
                "firewall": plan.opening_for(job),
            }));
        }
        fields
    };
    json!({
        "cluster_id": (!cluster.seats.is_empty()).then_some(cluster.id),
        "voters": Tally::of(cluster).voters,
        "voters_after": plan.voters_after,
        "awaited": plan.awaited,
        "creates_ca": plan.signers.iter().any(|signer| signer.keys.contains(&KeyPlace::Spare)),
        "paused_patronis": plan.paused_patronis,
        "held_clients": plan.held_clients,
        "operations": plan.jobs.iter().map(|job| described(job, previews)).collect::<Vec<_>>(),
        "foreseen": plan.sequel.as_ref().map(|jobs| jobs.iter().map(|job| described(job, &[])).collect::<Vec<_>>()),
    })
}
