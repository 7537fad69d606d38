//! A dynamic inventory: a program that answers `--list`, and unless that has `_meta`, `--host NAME`.

use std::collections::BTreeSet;
use std::path::Path;

use super::model::{Inventory, Variables};
use super::subprocess::Program;
use super::yaml::{entries, variables};
use crate::input;
use crate::input::{Node, Origin, Value, yaml};
use crate::problem::{Problem, Result};

const SECTIONS: [&str; 3] = ["hosts", "vars", "children"];

pub fn read(inventory: &mut Inventory, path: &Path) -> Result<()> {
    let program = Program::new(path);
    let (listing, origin) = ask(&program, path, &["--list"])?;
    if !matches!(listing.value, Value::Map(_)) {
        return Err(not_json(&origin, "the output contains none"));
    }
    let (mut hosts, mut hostvars) = (BTreeSet::new(), None);
    for (name, node) in entries(&listing, "the answer", &origin)? {
        if name == "_meta" {
            let meta = entries(node, "_meta", &origin)?;
            hostvars = meta.iter().find(|(key, node)| key == "hostvars" && node.value != Value::Null);
        } else {
            let added = add_group(inventory, name, node, &origin);
            hosts.extend(added.map_err(|problem| problem.at(origin.line(node.line)))?);
        }
    }
    if let Some((_, hostvars)) = hostvars {
        let mut listed = entries(hostvars, "hostvars", &origin)?.iter().filter(|(host, _)| hosts.contains(&**host));
        return listed.try_for_each(|(host, node)| inventory.add_host_variables(host, variables(node, host, &origin)?));
    }
    hosts.into_iter().try_for_each(|host| {
        let (answer, origin) = ask(&program, path, &["--host", host])?;
        inventory.add_host_variables(host, variables(&answer, "the answer", &origin)?)
    })
}

fn ask(program: &Program<'_>, path: &Path, arguments: &[&str]) -> Result<(Node, Origin)> {
    let origin = Origin::new(&format!("{} {}", path.display(), arguments.join(" ")));
    let text = input::decode(&program.output(arguments)?).map_err(|problem| not_json(&origin, &problem.cause))?;
    if !text.trim().is_empty() {
        serde_json::from_str::<serde::de::IgnoredAny>(&text).map_err(|error| not_json(&origin, &error.to_string()))?;
    }
    Ok((yaml::parse(&text, &origin)?, origin))
}

fn not_json(origin: &Origin, why: &str) -> Problem {
    Problem::new(format!("the answer must be a JSON object: {why}")).at(origin).remedy(
        "Have the program print only JSON, and anything else to stderr. If the file is not a program, run `chmod -x` \
         on it.",
    )
}

/// Adds a group from the program's answer, and returns the group's hosts.
fn add_group<'a>(inventory: &mut Inventory, group: &'a str, node: &'a Node, origin: &Origin) -> Result<Vec<&'a str>> {
    inventory.add_group(group)?;
    let (mut hosts, mut own) = (Vec::new(), Variables::new());
    match &node.value {
        // An old shorthand for a group with one host of the same name.
        Value::Map(body) if !body.iter().any(|(key, _)| SECTIONS.contains(&key.as_str())) => {
            (hosts, own) = (vec![group], variables(node, group, origin)?);
        }
        Value::Map(body) => {
            for (key, node) in body {
                match key.as_str() {
                    "hosts" => hosts = names(node, key)?,
                    "vars" => own = variables(node, key, origin)?,
                    "children" => {
                        names(node, key)?.iter().try_for_each(|child| inventory.add_child(group, child, origin))?
                    }
                    _ => {}
                }
            }
        }
        _ => hosts = names(node, group)?,
    }
    hosts.iter().try_for_each(|host| inventory.add_host(group, host))?;
    inventory.add_variables(group, own)?;
    inventory.check_size().map(|()| hosts)
}

fn names<'a>(node: &'a Node, what: &str) -> Result<Vec<&'a str>> {
    let names = match &node.value {
        Value::List(items) => items.iter().map(|item| item.value.spelling()).collect(),
        _ => None,
    };
    names.ok_or_else(|| Problem::new(format!("{what} must be a list of names")).remedy("Correct the program."))
}
