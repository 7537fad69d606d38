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
use crate::plan::quorum::VoterCount;
use crate::plan::{Operation, OperationKind, Plan};
use crate::wording::joined;

pub fn human(cluster: &Cluster, plan: &Plan, previews: &[Preview], verbose: bool) -> String {
    let mut lines = vec![style(text::headline(cluster)).bold().to_string(), String::new()];
    let held = || held_lines(plan).map(|line| fold(&line, "  ", &Term::stdout()));
    if plan.is_empty() {
        lines.extend(held());
        return lines.join("\n");
    }
    let addresses =
        plan.all_operations().filter_map(Operation::join).map(|join| join.config.peer.url.address.to_string().len());
    let address_width = addresses.max().unwrap_or(0);
    let entries: Vec<Entry> = plan.all_operations().map(|operation| entry(operation, address_width)).collect();
    let cells = |(operation, entry): (&Operation, &Entry)| {
        let words = [operation.subject(), &entry.what, &entry.effect].map(printable);
        [entry.mark.clone()].into_iter().chain(words.into_iter().filter(|cell| !cell.is_empty())).collect()
    };
    let rows = text::table(&plan.all_operations().zip(&entries).map(cells).collect::<Vec<_>>());
    for (index, ((operation, entry), row)) in plan.all_operations().zip(&entries).zip(rows).enumerate() {
        lines.extend((index == plan.operations.len()).then(|| "\nThen, after checking the cluster again:".to_owned()));
        lines.push(format!("  {row}"));
        let notes = entry.notes.iter().cloned().chain(plan.opening_for(operation).map(|opening| opening.to_string()));
        lines.extend(notes.map(|note| fold(&format!("      {}", printable(&note)), "        ", &Term::stdout())));
        let own = || previews_of(operation, previews).filter(|_| index < plan.operations.len());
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
    if plan.all_operations().any(|operation| operation.kind() == OperationKind::Trust) {
        lines.push("Members and clients keep their certificates; clients get a bundle of both CAs.".into());
    }
    lines.push(if plan.stops_short {
        "Afterwards there is quorum, and the rest is blocked: see the warnings.\n".to_owned()
    } else {
        format!("Afterwards: {}.\n", text::voter_count(VoterCount::all_healthy(plan.voters_after), ", "))
    });
    lines.join("\n")
}

fn previews_of<'a>(operation: &'a Operation, previews: &'a [Preview]) -> impl Iterator<Item = &'a Preview> {
    let is_part = |operation_kind| {
        operation_kind == operation.kind() || operation_kind == OperationKind::Prepare && operation.join().is_some()
    };
    previews.iter().filter(move |preview| {
        preview.host == operation.subject()
            && preview.update_number == operation.update_number()
            && is_part(preview.operation_kind)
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
        Some(KeyPlace::Operator) => "from the CA whose key is on this machine; the key stays here".to_owned(),
        _ => format!("from the CA whose key is on {}", joined(signer.key_hosts(), ", ")),
    }
}

pub fn json(cluster: &Cluster, plan: &Plan, previews: &[Preview]) -> Value {
    let described = |operation: &Operation, previews: &[Preview]| {
        let (mut fields, config, own) = (json!(operation), operation.config(), || previews_of(operation, previews));
        let mut add =
            |more: Value| more.as_object().into_iter().flatten().for_each(|(key, value)| fields[key] = value.clone());
        add(json!({
            "operation": operation.kind(),
            "host": operation.subject(),
            "tasks": own().flat_map(|preview| &preview.tasks).collect::<Vec<_>>(),
            "files": own().flat_map(|preview| &preview.files).collect::<Vec<_>>(),
        }));
        if matches!(
            operation,
            Operation::Prepare(_)
                | Operation::Create(_)
                | Operation::Convert(_)
                | Operation::Join(_)
                | Operation::Restore(_)
        ) || operation.roll().is_some()
        {
            add(json!({
                "name": config.name,
                "runtime": config.runtime,
                "etcd_version": config.version,
                "image": config.image,
                "peer_url": config.peer.url,
                "client_url": config.client.url,
                "firewall": plan.opening_for(operation),
            }));
        }
        fields
    };
    json!({
        "cluster_id": (!cluster.members.is_empty()).then_some(cluster.id),
        "voters": VoterCount::of(cluster).voters,
        "voters_after": plan.voters_after,
        "awaited": plan.awaited,
        "creates_ca": plan.signers.iter().any(|signer| signer.keys.contains(&KeyPlace::Spare)),
        "paused_patronis": plan.paused_patronis,
        "held_clients": plan.held_clients,
        "operations": plan.operations.iter().map(|operation| described(operation, previews)).collect::<Vec<_>>(),
        "foreseen": plan.predicted.as_ref().map(|operations| operations.iter().map(|operation| described(operation, &[])).collect::<Vec<_>>()),
    })
}
