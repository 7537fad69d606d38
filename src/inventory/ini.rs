//! The INI format.

use std::collections::BTreeSet;

use super::model::{ALL, Inventory, UNGROUPED, Variable, Variables};
use crate::input::{Mistakes, Origin, Value, yaml};
use crate::problem::{Problem, Result};
use crate::wording::choices;

enum Section {
    Hosts(String),
    Vars(String),
    Children(String),
    /// Under a malformed header, where more errors would only be noise.
    Skipped,
}

struct Reader<'a> {
    inventory: &'a mut Inventory,
    section: Section,
    declared: BTreeSet<String>,
    mentioned: Vec<(String, Origin)>,
}

pub fn read(inventory: &mut Inventory, text: &str, file: &Origin, mistakes: &mut Mistakes) {
    let declared = inventory.group_names().chain([ALL, UNGROUPED]).map(str::to_owned).collect();
    let mut reader = Reader { inventory, section: Section::Hosts(UNGROUPED.into()), declared, mentioned: Vec::new() };
    for (index, line) in text.lines().enumerate() {
        let origin = file.line(index + 1);
        let read = reader.line(line.trim(), &origin);
        match (reader.inventory.check_size(), read) {
            (Err(excess), _) => mistakes.stop(excess.at(origin)),
            (_, Err(problem)) => mistakes.note(problem.at(origin)),
            _ => {}
        }
        if mistakes.has_stopped() {
            return;
        }
    }
    for (group, origin) in reader.mentioned.iter().filter(|(group, _)| !reader.declared.contains(group)) {
        let problem = Problem::new(format!("there is no group named {group}")).at(origin);
        mistakes.note(problem.remedy(format!("Correct the name, or add a [{group}] section.")));
    }
}

impl Reader<'_> {
    fn line(&mut self, line: &str, origin: &Origin) -> Result<()> {
        if line.is_empty() || line.starts_with(['#', ';']) {
            return Ok(());
        }
        let bare = line.split('#').next().unwrap_or(line).trim_end();
        if is_header(bare) {
            self.section = Section::Skipped;
            return self.header(bare, origin);
        }
        match &self.section {
            Section::Hosts(group) => {
                let words = split_words(line)?;
                let Some((pattern, assignments)) = words.split_first() else { return Ok(()) };
                let variables = (assignments.iter())
                    .map(|word| split_assignment(word).and_then(|(name, text)| variable(name, text, origin)))
                    .collect::<Result<Variables>>()?;
                self.inventory.add_hosts(group, pattern, variables, origin)
            }
            Section::Vars(group) => {
                let (name, text) = split_assignment(line)?;
                self.inventory.add_variables(group, [variable(name, text.trim(), origin)?].into());
                Ok(())
            }
            Section::Children(parent) => {
                self.inventory.add_child(parent, group_name(bare)?, origin)?;
                self.mentioned.push((bare.to_owned(), origin.clone()));
                Ok(())
            }
            Section::Skipped => Ok(()),
        }
    }

    fn header(&mut self, line: &str, origin: &Origin) -> Result<()> {
        let inner = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let inner =
            inner.ok_or_else(|| Problem::new("this section header has no closing ]").remedy("Write it as [GROUP]."))?;
        let (name, kind) = inner.split_once(':').unwrap_or((inner, "hosts"));
        let group = group_name(name)?.to_owned();
        let section = match kind {
            "hosts" => Section::Hosts(group.clone()),
            "children" => Section::Children(group.clone()),
            "vars" => Section::Vars(group.clone()),
            _ => {
                let cause = format!("`{kind}` is not a kind of section");
                return Err(Problem::new(cause).remedy(choices(kind, &["vars", "children"])));
            }
        };
        self.inventory.add_group(&group)?;
        self.section = section;
        if kind == "vars" {
            self.mentioned.push((group, origin.clone()));
        } else {
            self.declared.insert(group);
        }
        Ok(())
    }
}

/// A host line may start with a bracket too: `[a:c].example.com`, `[2001:db8::1]:22`.
fn is_header(line: &str) -> bool {
    line.starts_with('[') && line.find(']').is_none_or(|end| end + 1 == line.len())
}

fn group_name(name: &str) -> Result<&str> {
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || "[]:=".contains(c)) {
        return Err(Problem::new(format!("`{name}` is not a group name")).remedy("Use one word, without spaces."));
    }
    Ok(name)
}

pub(super) fn split_words(line: &str) -> Result<Vec<String>> {
    shlex::split(line)
        .ok_or_else(|| Problem::new("a quote is not closed").remedy("Close it, or quote the whole value."))
}

pub(super) fn split_assignment(text: &str) -> Result<(&str, &str)> {
    text.split_once('=')
        .map(|(name, value)| (name.trim(), value))
        .filter(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)))
        // The text isn't repeated, as it may be half of a password.
        .ok_or_else(|| Problem::new("expected NAME=VALUE").remedy("Put quotes around a value that has spaces."))
}

fn variable(name: &str, text: &str, origin: &Origin) -> Result<(String, Variable)> {
    Ok((name.to_owned(), Variable { value: literal(text)?, origin: origin.clone() }))
}

/// Ansible reads a value as a Python literal if it is one, and otherwise as text.
fn literal(text: &str) -> Result<Value> {
    let before_comment = text.split_once(" #").map_or(text, |(value, _)| value.trim_end());
    match before_comment {
        "True" | "False" => {
            return Ok(Value::Bool { value: before_comment == "True", spelling: before_comment.to_owned() });
        }
        "None" => return Ok(Value::Null),
        _ => {}
    }
    if let number @ Value::Number(_) = Value::number_or_text(before_comment) {
        return Ok(number);
    }
    // Python's strings, lists and dicts are near enough to YAML's flow style.
    let looks_structured = text.starts_with(['"', '\'', '['])
        || text.starts_with('{') && !text.starts_with("{{") && !text.starts_with("{%");
    let parsed = if looks_structured { yaml::parse_literal(text)? } else { None };
    Ok(parsed.unwrap_or_else(|| Value::Text(text.to_owned())))
}
