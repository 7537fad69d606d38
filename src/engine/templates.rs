//! Renders templates, with the helpers that keep a value text in an env file or a unit.

use std::path::Path;

use minijinja::{Environment, Error, State, Value};

use super::library::Shelf;
use crate::etcd::settings::variable_name;
use crate::host::config_format::flags;
use crate::host::env_file::{CARRIED, Dialect};
use crate::input::{Origin, budget, jinja};
use crate::problem::{Problem, Result};

const REMEDY: &str = "Correct the template, or define what it needs.";

pub struct Templates {
    environment: Environment<'static>,
    shelf: Shelf,
}

impl Templates {
    pub fn new(shelf: Shelf) -> Self {
        let mut environment = jinja::environment();
        let source = shelf.clone();
        environment.set_loader(move |name| {
            let (text, _) = source.read(name).map_err(|problem| jinja::error(problem.to_string()))?;
            jinja::admit(&text).map(|()| Some(text))
        });
        environment.add_function("env", env_line);
        environment.add_filter("variable_name", |flag: &str| variable_name(flag));
        environment.add_filter("unit_word", unit_word);
        Self { environment, shelf }
    }

    pub fn check(&self, name: &str) -> Result<()> {
        let explain = |error| self.shelf.read(name).err().unwrap_or_else(|| self.explain(name, error));
        self.environment.get_template(name).map(drop).map_err(explain)
    }

    pub fn source(&self, name: &str) -> Option<String> {
        self.shelf.read(name).ok().map(|(text, _)| text)
    }

    pub fn render(&self, name: &str, scope: &Value) -> Result<String> {
        self.environment
            .get_template(name)
            .and_then(|template| jinja::render(&template, scope))
            .map_err(|error| self.explain(name, error))
    }

    /// One of the operator's that is on no shelf.
    pub fn render_text(&self, source: &Path, text: &str, scope: &Value) -> Result<String> {
        let name = source.display().to_string();
        let template = jinja::admit(text).and_then(|()| self.environment.template_from_named_str(&name, text));
        template.and_then(|template| jinja::render(&template, scope)).map_err(|error| {
            let line = jinja::innermost(&error).line().unwrap_or(0);
            jinja::problem(error).at(Origin::new(&name).line(line)).remedy(REMEDY)
        })
    }

    fn explain(&self, name: &str, error: Error) -> Problem {
        let root = jinja::innermost(&error);
        let origin =
            self.shelf.read(root.name().unwrap_or(name)).map(|(_, origin)| origin.line(root.line().unwrap_or(0)));
        jinja::problem(error).at(origin.map_or_else(|_| name.to_owned(), |origin| origin.to_string())).remedy(REMEDY)
    }
}

fn env_line(state: &State<'_, '_>, name: &str, value: Value) -> Result<String, Error> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)) {
        return Err(jinja::error(format!("`{}` can't name an environment variable", name.escape_debug())));
    }
    budget::spend_on(&value)?;
    let format = state.lookup("member").unwrap_or_default().get_attr("config_format")?;
    let dialect = if format.as_str() == Some("container_environment") { Dialect::Container } else { Dialect::Systemd };
    let text = crate::input::Value::from_jinja(&value);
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
        let templates = Templates::new(Shelf::new(FILES, None).unwrap());
        for (name, complaint) in [
            ("includes", "built-in includes:1: macros, includes or loops are nested too deeply"),
            ("outer", "built-in repeats:2: this takes too many steps"),
            ("smuggles", "built-in smuggles:1: `A=1\\nB` can't name an environment variable"),
        ] {
            let problem = templates.render(name, &minijinja::context! {}).unwrap_err().to_string();
            assert!(problem.starts_with(complaint), "{problem}");
        }
    }
}
