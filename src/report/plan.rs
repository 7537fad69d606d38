//! The plan, for people and as JSON.

use console::style;
use serde_json::{Value, json};

use super::text::{self, printable};
use crate::engine::{FileChange, Operation, Preview};
use crate::etcd::Url;
use crate::observe::{Cluster, KeyPlace, KnownAuthority};
use crate::plan::quorum::Tally;
use crate::plan::{Conversion, Join, MemberConfig, Plan};
use crate::wording::joined;

struct Entry<'a> {
    config: &'a MemberConfig,
    cells: Vec<String>,
    notes: Vec<String>,
}

pub fn human(cluster: &Cluster, plan: &Plan, previews: &[Preview], verbose: bool) -> String {
    let mut lines = vec![style(text::headline(cluster)).bold().to_string(), String::new()];
    if plan.is_empty() {
        return lines.join("\n");
    }
    let joins = text::table(
        &plan
            .joins
            .iter()
            .map(|join| vec![join.config.peer.url.address.to_string(), software(&join.config)])
            .collect::<Vec<_>>(),
    );
    let entries: Vec<Entry<'_>> = plan
        .conversion
        .iter()
        .map(conversion)
        .chain(plan.joins.iter().zip(joins).map(|(one, what)| join(one, what)))
        .collect();
    let rows = text::table(&entries.iter().map(|entry| entry.cells.clone()).collect::<Vec<_>>());
    for (entry, row) in entries.iter().zip(rows) {
        lines.push(format!("  {row}"));
        lines.extend(entry.notes.iter().map(|note| format!("      {}", printable(note))));
        let own = || previews.iter().filter(|preview| preview.host == entry.config.host);
        lines.extend(
            own()
                .filter(|_| verbose)
                .flat_map(|preview| &preview.tasks)
                .map(|task| style(format!("      · {task}")).dim().to_string()),
        );
        lines.extend(own().flat_map(|preview| &preview.files).flat_map(file_change));
    }
    lines.push(String::new());
    lines.extend(plan.signers.iter().map(|signer| printable(&format!("Certificates: {}.", signer_phrase(signer)))));
    lines.push(format!("Afterwards: {}.\n", text::tally(Tally::all_healthy(plan.voters_after), ", ")));
    lines.join("\n")
}

fn software(config: &MemberConfig) -> String {
    format!("{:7} {}", config.runtime, config.version)
}

fn conversion(conversion: &Conversion) -> Entry<'_> {
    let config = &conversion.config;
    let stored = conversion.stored_peer_url.parse::<Url>().ok().filter(|url| !url.address.is_loopback());
    let change = match stored {
        Some(stored) if stored != config.peer.url => format!("{stored} → {}", config.peer.url),
        _ => format!("localhost → {}", config.peer.url.address),
    };
    let cost = if conversion.needs_restart { "restarts etcd once" } else { "no restart" };
    let mut notes =
        vec![format!("takes a snapshot first{}", if conversion.needs_restart { "; writes pause briefly" } else { "" })];
    notes.extend(
        (conversion.has_v2_keys && conversion.needs_restart).then(|| "copies the data folder, for v2 keys".to_owned()),
    );
    match config.client.listen_urls.iter().find(|url| url.starts_with("http://")) {
        Some(plain) if config.client.url.tls => notes.push(format!("keeps {plain} for existing clients")),
        Some(_) => notes.push("serves clients on the network without TLS".to_owned()),
        None => {}
    }
    Entry {
        config,
        cells: vec![style("~ convert").yellow().to_string(), config.host.clone(), change, cost.to_owned()],
        notes,
    }
}

fn join(join: &Join, what: String) -> Entry<'_> {
    let config = &join.config;
    let notes = [
        (config.name != config.host).then(|| format!("named {}", config.name)),
        (config.peer.url != config.peer.local_url).then(|| format!("listens on {}", config.peer.local_url.address)),
        config.image.as_ref().map(|image| format!("runs {image}")),
        join.is_registered.then(|| "resumes an unfinished join".to_owned()),
        (!join.unused_data.is_empty())
            .then(|| format!("sets aside the unused etcd in {}", join.unused_data.join(" and "))),
        (join.costs_quorum && !join.is_registered)
            .then(|| "no learners before 3.4: writes stop until it is up; takes a snapshot first".to_owned()),
    ];
    let voters = format!("voters {} → {}", join.voters_before, join.voters_before + 1);
    Entry {
        config,
        cells: vec![style("+ join").green().to_string(), config.host.clone(), what, voters],
        notes: notes.into_iter().flatten().collect(),
    }
}

fn file_change(file: &FileChange) -> Vec<String> {
    let title = format!("      {} {}", if file.is_new { "create" } else { "change" }, printable(&file.path));
    let coloured = |line: &str| match line.chars().next() {
        Some('+') => style(printable(line)).green(),
        Some('-') => style(printable(line)).red(),
        _ => style(printable(line)).dim(),
    };
    let diff = file.diff.iter().flat_map(|diff| diff.lines()).map(|line| format!("        {}", coloured(line)));
    [style(title).bold().to_string()].into_iter().chain(diff).collect()
}

fn key_hosts(signer: &KnownAuthority) -> Vec<&str> {
    let mut hosts: Vec<&str> = signer
        .keys
        .iter()
        .filter_map(|place| if let KeyPlace::Host { host, .. } = place { Some(host.as_str()) } else { None })
        .collect();
    hosts.dedup();
    hosts
}

fn signer_phrase(signer: &KnownAuthority) -> String {
    match signer.keys.first() {
        Some(KeyPlace::Spare) => "from a new CA, whose key every member keeps".to_owned(),
        Some(KeyPlace::Operator) => "from the CA whose key is on this machine, and stays here".to_owned(),
        _ => format!("from the CA whose key is on {}", joined(key_hosts(signer), ", ")),
    }
}

pub fn json(cluster: &Cluster, plan: &Plan, previews: &[Preview]) -> Value {
    let described = |operation: Operation, config: &MemberConfig, mut fields: Value| {
        let own = || previews.iter().filter(|preview| preview.host == config.host);
        let common = json!({
            "operation": operation,
            "host": config.host,
            "name": config.name,
            "runtime": config.runtime,
            "etcd_version": config.version,
            "image": config.image,
            "peer_url": config.peer.url,
            "client_url": config.client.url,
            "tasks": own().flat_map(|preview| &preview.tasks).collect::<Vec<_>>(),
            "files": own().flat_map(|preview| &preview.files).collect::<Vec<_>>(),
        });
        common.as_object().into_iter().flatten().for_each(|(key, value)| fields[key] = value.clone());
        fields
    };
    let conversions =
        plan.conversion.iter().map(|conversion| described(Operation::Convert, &conversion.config, json!(conversion)));
    let operations: Vec<Value> = conversions
        .chain(plan.joins.iter().map(|join| described(Operation::Join, &join.config, json!(join))))
        .collect();
    json!({
        "cluster_id": cluster.id,
        "voters": Tally::of(cluster).voters,
        "voters_after": plan.voters_after,
        "creates_ca": plan.signers.iter().any(|signer| signer.keys.contains(&KeyPlace::Spare)),
        "operations": operations,
    })
}
