//! Turns a playbook file into steps, collecting every mistake.

use super::builtin::FileSource;
use super::fields::Fields;
use crate::engine::playbook::modules::Action;
use crate::engine::playbook::modules::MODULES;
use crate::engine::playbook::step::Body;
use crate::engine::playbook::step::Step;
use crate::engine::playbook::step::Task;
use crate::engine::templates::Templates;
use crate::input::{Mistakes, Node, Origin, Value, jinja, yaml};
use crate::plan::OperationKind;
use crate::problem::{Problem, Result};
use crate::wording::joined;

/// Imports are limited because nested ones can multiply, as YAML aliases can.
const MAX_IMPORTS: usize = 100;
const MAX_TASKS: usize = 10_000;
const MAX_COMMAND_WORDS: usize = 1_000_000;
/// The limit on the depth of blocks and imports together. Both reading and running a playbook recurse that deep.
const MAX_NESTING: usize = 64;
/// The variables that a run itself defines, which `register` may not replace.
const RESERVED_NAMES: [&str; 3] = ["member", "cluster", "operation"];

struct Reader<'a> {
    operation_kind: OperationKind,
    file_source: &'a FileSource,
    templates: &'a Templates,
    importing: Vec<String>,
    imports: usize,
    tasks: usize,
    command_words: usize,
    nesting: usize,
    /// The size so far of the playbook and its imports, which `yaml::parse_part` limits.
    size: usize,
    mistakes: Mistakes,
}

pub fn read(
    operation_kind: OperationKind,
    file_source: &FileSource,
    templates: &Templates,
) -> Result<Vec<Step>, Vec<Problem>> {
    let (importing, mistakes) = (Vec::new(), Mistakes::default());
    let mut reader = Reader {
        operation_kind,
        file_source,
        templates,
        importing,
        imports: 0,
        tasks: 0,
        command_words: 0,
        nesting: 0,
        size: 0,
        mistakes,
    };
    // All expressions share one limit, since a YAML alias can repeat an expression that is slow to compile.
    let steps = jinja::with_shared_limit(|| reader.play());
    let steps = steps.map_err(|problem| reader.mistakes.note(problem)).unwrap_or_default();
    reader.mistakes.finish(steps)
}

impl Reader<'_> {
    fn play(&mut self) -> Result<Vec<Step>> {
        let (text, file) = self.file_source.read(&format!("{}.yml", self.operation_kind))?;
        let root = yaml::parse_part(&text, &file, &mut self.size)?;
        let play = match &root.value {
            Value::List(plays) if plays.len() == 1 => &plays[0],
            _ => {
                return Err(Problem::new("a playbook must be a list of exactly one play")
                    .at(&file)
                    .remedy("Start from the file that `scaleup init` writes."));
            }
        };
        let mut fields = Fields::new(play, &file, "a play")?;
        fields.text("name")?;
        let tasks = fields.node("tasks");
        let steps = self.steps(Some(fields.required("tasks", tasks)?), &file);
        fields.finish().map(|()| steps)
    }

    fn steps(&mut self, node: Option<&Node>, file: &Origin) -> Vec<Step> {
        match node.map(|node| (&node.value, node.line)) {
            None | Some((Value::Null, _)) => Vec::new(),
            Some((Value::List(items), _)) => {
                self.nesting += 1;
                let steps = items.iter().filter_map(|item| self.step_within_limits(item, file)).collect();
                self.nesting -= 1;
                steps
            }
            Some((_, line)) => {
                self.mistakes.note(
                    Problem::new("expected a list of tasks").at(file.line(line)).remedy("Start each task with a dash."),
                );
                Vec::new()
            }
        }
    }

    fn step_within_limits(&mut self, node: &Node, file: &Origin) -> Option<Step> {
        self.tasks += 1;
        for (count, limit, excess) in [
            (self.tasks, MAX_TASKS, "the playbook has more than 10,000 tasks"),
            (self.command_words, MAX_COMMAND_WORDS, "the playbook's commands have more than 1,000,000 words"),
            (self.nesting, MAX_NESTING, "blocks and imports are nested more than 64 levels deep"),
        ] {
            if count > limit {
                let remedy = "Move the work into a script, and run that with `command`.";
                self.mistakes.stop(Problem::new(excess).at(file.line(node.line)).remedy(remedy));
            }
        }
        if self.mistakes.has_stopped() {
            return None;
        }
        let step = self.step(node, file);
        step.map_err(|problem| {
            if jinja::is_shared_limit_spent() { self.mistakes.stop(problem) } else { self.mistakes.note(problem) }
        })
        .ok()
    }

    fn step(&mut self, node: &Node, file: &Origin) -> Result<Step> {
        let mut fields = Fields::new(node, file, "a task")?;
        let (origin, name) = (fields.origin.clone(), fields.text("name")?);
        let conditions = fields.list("when")?.unwrap_or_default();
        conditions.iter().try_for_each(|condition| fields.checked(jinja::check_condition(condition)))?;
        let body = if let Some(block) = fields.node("block") {
            let [tasks, rescue, always] =
                [Some(block), fields.node("rescue"), fields.node("always")].map(|node| self.steps(node, file));
            fields.finish().map(|()| Body::Block { tasks, rescue, always })
        } else if let Some(imported) = fields.text("import_tasks")? {
            fields.finish().and_then(|()| self.import(imported))
        } else {
            self.task(name, fields).map(Body::Task)
        };
        Ok(Step { body: body.map_err(|problem| problem.at(&origin))?, origin, conditions })
    }

    fn import(&mut self, name: String) -> Result<Body> {
        self.imports += 1;
        if self.importing.contains(&name) || self.imports > MAX_IMPORTS {
            return Err(Problem::new(format!("{name} imports itself, or there are more than 100 imports"))
                .remedy("Remove the import."));
        }
        let (text, file) = self.file_source.read(&name)?;
        let root = yaml::parse_part(&text, &file, &mut self.size)?;
        self.importing.push(name);
        let tasks = self.steps(Some(&root), &file);
        self.importing.pop();
        Ok(Body::Block { tasks, rescue: Vec::new(), always: Vec::new() })
    }

    fn task(&mut self, name: Option<String>, mut fields: Fields<'_>) -> Result<Task> {
        let is_free_name = |text: &&str| {
            !RESERVED_NAMES.contains(text)
                && text.starts_with(char::is_alphabetic)
                && text.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        let register =
            fields.typed("register", "a variable name other than member, cluster and operation", |value| {
                value.spelling().filter(is_free_name).map(str::to_owned)
            })?;
        let ignore_errors = fields.boolean("ignore_errors")?.unwrap_or(false);
        let delegate_to = fields.template("delegate_to")?;

        let known = |key: &str| {
            MODULES.iter().find(|module| module.name == key.strip_prefix("ansible.builtin.").unwrap_or(key))
        };
        if let Some(entry) = fields.rest().find(|(key, _)| known(key).is_none()) {
            return Err(fields.unknown(entry, &MODULES.iter().map(|module| module.name).collect::<Vec<_>>()));
        }
        let [(module, arguments)] =
            fields.rest().filter_map(|(key, node)| Some((known(key)?, node))).collect::<Vec<_>>()[..]
        else {
            return Err(Problem::new("a task must have exactly one action")
                .remedy("Make each action, such as command or template, a separate task with its own dash."));
        };
        let (kind, allowed) = (module.name, module.playbooks);
        if !allowed.contains(&self.operation_kind) {
            let remedy = format!("Move the task to {}.yml.", joined(allowed, ".yml or "));
            return Err(Problem::new(format!("{kind} can't be used in {}.yml", self.operation_kind)).remedy(remedy));
        }
        let mut action = module.parse(arguments, &fields.origin)?;
        match &mut action {
            Action::Command(command) => {
                command.delegate_to = delegate_to;
                self.command_words += command.words.len();
            }
            _ if delegate_to.is_some() || ignore_errors => {
                return Err(Problem::new("only a `command` task accepts delegate_to or ignore_errors")
                    .remedy("Remove that keyword from the task."));
            }
            _ => {}
        }
        action.template_source().map(|source| self.templates.check(source)).transpose()?;
        Ok(Task { name: name.unwrap_or_else(|| kind.to_owned()), action, register, ignore_errors })
    }
}
