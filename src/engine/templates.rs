//! Renders templates. Its helpers quote a value, so that an env file or a unit reads it as plain text.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use minijinja::{Environment, Error, State, Value};

use super::playbook::builtin::FileSource;
use crate::etcd::settings::variable_name;
use crate::input::jinja;
use crate::input::jinja::{Scope, Template};
use crate::model::config_format::flags;
use crate::model::env_file::{CARRIED, Dialect};
use crate::problem::{Problem, Result};

const REMEDY: &str = "Correct the template, or define the variables that it uses.";
/// The limit on the cache of templates. An include's name can be computed, so one file could be cached without end as
/// `./a`, `././a` and so on.
const MAX_KEPT_BYTES: usize = 64 << 20;

pub struct Templates {
    file_source: FileSource,
    /// Each file is read once, so that a run renders what was checked even if the file is edited meanwhile.
    kept: RefCell<BTreeMap<String, Template>>,
}

impl Templates {
    pub fn new(file_source: FileSource) -> Self {
        Self { file_source, kept: RefCell::default() }
    }

    pub fn check(&self, name: &str) -> Result<()> {
        jinja::check_template(&self.load(name)?).map_err(|problem| problem.remedy(REMEDY))
    }

    pub fn source(&self, name: &str) -> Option<String> {
        self.load(name).ok().map(|template| template.text)
    }

    pub fn render(&self, name: &str, scope: &Scope) -> Result<String> {
        self.render_template(&self.load(name)?, scope)
    }

    /// Renders an operator's template that has already been read, such as a bootstrap manifest. `source` names it in
    /// errors.
    pub fn render_text(&self, source: &Path, text: &str, scope: &Scope) -> Result<String> {
        self.render_template(&Template { origin: source.display().to_string(), text: text.to_owned() }, scope)
    }

    fn render_template(&self, template: &Template, scope: &Scope) -> Result<String> {
        jinja::render(template, scope, Some(&|name| self.load(name))).map_err(|problem| problem.remedy(REMEDY))
    }

    fn load(&self, name: &str) -> Result<Template> {
        let mut kept = self.kept.borrow_mut();
        if let Some(template) = kept.get(name) {
            return Ok(template.clone());
        }
        let (text, origin) = self.file_source.read(name)?;
        if text.len() + kept.values().map(|template| template.text.len()).sum::<usize>() > MAX_KEPT_BYTES {
            let problem = Problem::new("the templates are larger than 64 MiB together").at(origin);
            return Err(problem.remedy("Put large files on the hosts yourself."));
        }
        Ok(kept.entry(name.to_owned()).or_insert(Template { origin: origin.to_string(), text }).clone())
    }
}

/// Adds the function and the filters that templates use. This runs in the worker process that evaluates Jinja.
pub fn add_template_helpers(environment: &mut Environment<'static>) {
    environment.add_function("env", env_line);
    environment.add_filter("variable_name", |flag: &str| variable_name(flag));
    environment.add_filter("unit_word", unit_word);
}

fn env_line(state: &State<'_, '_>, name: &str, value: Value) -> Result<String, Error> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)) {
        return Err(jinja::error(format!("`{}` is not a valid name for an environment variable", name.escape_debug())));
    }
    let format = state.lookup("member").unwrap_or_default().get_attr("config_format")?;
    let dialect = if format.as_str() == Some("container_environment") { Dialect::Container } else { Dialect::Systemd };
    let text = crate::input::Value::from_jinja(&value)?;
    let spelled = text.spelling().and_then(|text| dialect.spell(text));
    let spelled =
        spelled.ok_or_else(|| jinja::error(format!("the value of {name} is undefined, or is not {CARRIED}")))?;
    Ok(format!("{name}={spelled}"))
}

fn unit_word(word: &str) -> Result<String, Error> {
    flags::unit_word(word).ok_or_else(|| jinja::error(format!("a word in a unit must be {CARRIED}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_word_expands_nothing() {
        assert_eq!(unit_word("/a:b").unwrap(), "/a:b");
        assert_eq!(unit_word("a \"%h\" $X").unwrap(), r#""a \"%%h\" $$X""#);
        assert!(unit_word("a\nUser=x").is_err());
    }

    #[test]
    fn a_template_that_runs_away_or_smuggles_a_line_is_refused() {
        const FILES: &[(&str, &str)] = &[
            ("includes", "{% include 'includes' %}"),
            ("outer", "{% include 'repeats' %}"),
            ("repeats", "\n{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}"),
            ("smuggles", "{{ env('A=1\\nB', 2) }}"),
        ];
        let templates = Templates::new(FileSource::new(FILES, None).unwrap());
        for (name, complaint) in [
            ("includes", "built-in includes:1: macros, includes or loops are nested too deeply"),
            ("outer", "built-in repeats:2: this takes too many steps"),
            ("smuggles", "built-in smuggles:1: `A=1\\nB` is not a valid name for an environment variable"),
        ] {
            let problem = templates.render(name, &Scope::default()).unwrap_err().to_string();
            assert!(problem.starts_with(complaint), "{problem}");
        }
    }
}
