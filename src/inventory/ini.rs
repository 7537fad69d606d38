//! The INI format.

use indexmap::IndexMap;

use super::ini_tokens;
use super::ini_tokens::Line;
use super::model::{Inventory, UNGROUPED, Variable, Variables};
use crate::input::{Mistakes, Origin, Value, python_literal};
use crate::problem::{Problem, Result};
use crate::wording::choices;

enum Section {
    Hosts(String),
    Vars(String),
    Children(String),
    /// The lines under a malformed header are skipped, since more errors would only be noise.
    Skipped,
}

struct Reader<'a> {
    inventory: &'a mut Inventory,
    section: Section,
    /// The first variable that has what looks like a comment in its value.
    commented: Option<Origin>,
    /// Groups that have been named but have no section yet. Each mention has the parent group, if any, and its line.
    awaited: IndexMap<String, Vec<(Option<String>, Origin)>>,
}

pub fn read(inventory: &mut Inventory, text: &str, file: &Origin, mistakes: &mut Mistakes) {
    let mut reader =
        Reader { inventory, section: Section::Hosts(UNGROUPED.into()), commented: None, awaited: IndexMap::new() };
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
    if let Some(origin) = &reader.commented {
        let warning = Problem::new("the comment on this line is part of the value, as it is in Ansible").at(origin);
        reader
            .inventory
            .warnings
            .push(warning.remedy("Move the comment to a line of its own, or put the value in quotes."));
    }
    for (group, origin) in reader.awaited.iter().filter_map(|(group, mentions)| Some((group, &mentions.first()?.1))) {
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
                let words = ini_tokens::split(line, Line::Host)?;
                let Some((pattern, assignments)) = words.split_first() else { return Ok(()) };
                let variables = (assignments.iter())
                    .map(|word| {
                        ini_tokens::assignment(word).and_then(|(name, text)| variable(name, text, text, origin))
                    })
                    .collect::<Result<Variables>>()?;
                self.inventory.add_hosts(group, pattern, variables, origin)
            }
            Section::Vars(group) => {
                let (name, text) = ini_tokens::assignment(line)?;
                let comment = text.match_indices('#').find(|(at, _)| text[..*at].ends_with(char::is_whitespace));
                let spelling = comment.map_or(text, |(at, _)| &text[..at]);
                let (name, variable) = variable(name, text.trim(), spelling.trim(), origin)?;
                if comment.is_some() && variable.value.spelling() == Some(text.trim()) {
                    self.commented.get_or_insert_with(|| origin.clone());
                }
                self.inventory.add_variables(group, [(name, variable)].into())
            }
            Section::Children(parent) if self.inventory.has_group(bare) => {
                self.inventory.add_child(parent, bare, origin)
            }
            // As in Ansible, a child that has no section yet is added to its parent only when its section is reached.
            Section::Children(parent) => {
                let mentions = self.awaited.entry(group_name(bare)?.to_owned()).or_default();
                mentions.push((Some(parent.clone()), origin.clone()));
                self.inventory.grow(1)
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
        let is_new = !self.inventory.has_group(&group);
        self.inventory.add_group(&group)?;
        self.section = section;
        if kind == "vars" {
            if is_new {
                self.awaited.entry(group).or_default().push((None, origin.clone()));
            }
            return Ok(());
        }
        for (parent, origin) in self.awaited.swap_remove(&group).unwrap_or_default() {
            parent.map(|parent| self.inventory.add_child(&parent, &group, &origin)).transpose()?;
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

/// Ansible reads a value as a Python literal if it is one, and otherwise as text, with any comment after it.
fn variable(name: &str, text: &str, spelling: &str, origin: &Origin) -> Result<(String, Variable)> {
    let value = match python_literal::parse(text)? {
        Some(Value::Number { value, .. }) => Value::Number { value, spelling: spelling.to_owned() },
        Some(Value::Bool { value, .. }) => Value::Bool { value, spelling: spelling.to_owned() },
        Some(other) => other,
        None => Value::Text(text.to_owned()),
    };
    Ok((name.to_owned(), Variable { value, origin: origin.clone() }))
}
