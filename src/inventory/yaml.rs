//! The YAML format.

use super::model::{Inventory, Variable, Variables};
use crate::input::{Mistakes, Node, Origin, Value, yaml};
use crate::problem::{Problem, Result};
use crate::wording::choices;

pub const EXPORT: &str = "Pass a file made with `ansible-inventory -i SOURCE --list --yaml`, or a script that runs \
                          `ansible-inventory -i SOURCE \"$@\"`.";

struct Reader<'a> {
    inventory: &'a mut Inventory,
    file: &'a Origin,
    mistakes: &'a mut Mistakes,
}

pub fn read(inventory: &mut Inventory, text: &str, file: &Origin, mistakes: &mut Mistakes) {
    let mut reader = Reader { inventory, file, mistakes };
    match yaml::parse(text, file) {
        Ok(root) => match plugin(&root) {
            Some(name) => {
                let cause = format!("this configures the inventory plugin {name}, and scaleup runs no plugins");
                reader.mistakes.note(Problem::new(cause).at(file).remedy(EXPORT));
            }
            None => reader.each(&root, "the inventory", |reader, name, group| reader.group(name, group)),
        },
        Err(problem) => reader.mistakes.note(problem),
    }
}

fn plugin(root: &Node) -> Option<&str> {
    let Value::Map(entries) = &root.value else { return None };
    entries.iter().find(|(key, _)| key == "plugin")?.1.value.spelling()
}

impl Reader<'_> {
    /// Visits a map's entries, noting each problem with its line.
    fn each(&mut self, map: &Node, what: &str, visit: impl Fn(&mut Self, &str, &Node) -> Result<()>) {
        match entries(map, what, self.file) {
            Ok(entries) => {
                for (key, node) in entries {
                    if self.mistakes.has_stopped() {
                        return;
                    }
                    let (visited, origin) = (visit(self, key, node), self.file.line(node.line));
                    match (self.inventory.check_size(), visited) {
                        (Err(excess), _) => self.mistakes.stop(excess.at(origin)),
                        (_, Err(problem)) => self.mistakes.note(problem.at(origin)),
                        _ => {}
                    }
                }
            }
            Err(problem) => self.mistakes.note(problem),
        }
    }

    fn group(&mut self, name: &str, body: &Node) -> Result<()> {
        self.inventory.add_group(name)?;
        self.each(body, &format!("group {name}"), |reader, key, node| reader.section(name, key, node));
        Ok(())
    }

    fn section(&mut self, group: &str, key: &str, node: &Node) -> Result<()> {
        match (key, &node.value) {
            ("hosts", Value::Text(sole)) => {
                self.inventory.add_hosts(group, sole, Variables::new(), &self.file.line(node.line))?
            }
            ("hosts", _) => self.each(node, "hosts", |reader, pattern, host| {
                let variables = variables(host, pattern, reader.file)?;
                reader.inventory.add_hosts(group, pattern, variables, &reader.file.line(host.line))
            }),
            ("children", Value::Text(sole)) => self.inventory.add_child(group, sole, &self.file.line(node.line))?,
            ("children", _) => self.each(node, "children", |reader, child, body| {
                reader.inventory.add_child(group, child, &reader.file.line(body.line))?;
                reader.group(child, body)
            }),
            ("vars", _) => self.inventory.add_variables(group, variables(node, "vars", self.file)?)?,
            _ => {
                let cause = format!("group {group} has an unknown key, `{key}`");
                return Err(Problem::new(cause).remedy(choices(key, &["hosts", "vars", "children"])));
            }
        }
        Ok(())
    }
}

pub(super) fn entries<'a>(node: &'a Node, what: &str, file: &Origin) -> Result<&'a [(String, Node)]> {
    match &node.value {
        Value::Map(entries) => Ok(entries),
        Value::Null => Ok(&[]),
        _ => Err(Problem::new(format!("{what} must be a map"))
            .at(file.line(node.line))
            .remedy("Write each entry as `NAME:` on a line of its own, without a dash.")),
    }
}

pub(super) fn variables(node: &Node, what: &str, file: &Origin) -> Result<Variables> {
    let variable = |node: &Node| Variable { value: node.value.clone(), origin: file.line(node.line) };
    Ok(entries(node, what, file)?.iter().map(|(name, node)| (name.clone(), variable(node))).collect())
}
