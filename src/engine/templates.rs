//! Renders templates, with the helpers that keep a value text in an env file or a unit.

use minijinja::{Environment, Error, State, Value};

use super::library::Shelf;
use crate::etcd::settings::variable_name;
use crate::host::env_file::Dialect;
use crate::input::jinja;
use crate::problem::{Problem, Result};

pub struct Templates {
    environment: Environment<'static>,
    shelf: Shelf,
}

impl Templates {
    pub fn new(shelf: Shelf) -> Self {
        let mut environment = jinja::environment();
        let source = shelf.clone();
        environment.set_loader(move |name| {
            source.read(name).map(|(text, _)| Some(text)).map_err(|problem| jinja::error(problem.to_string()))
        });
        environment.add_function("env", env_line);
        environment.add_filter("variable_name", |flag: &str| variable_name(flag));
        environment.add_filter("unit_word", unit_word);
        Self { environment, shelf }
    }

    pub fn check(&self, name: &str) -> Result<()> {
        self.shelf.read(name)?;
        self.environment.get_template(name).map(drop).map_err(|error| self.explain(name, error))
    }

    pub fn source(&self, name: &str) -> Option<String> {
        self.shelf.read(name).ok().map(|(text, _)| text)
    }

    pub fn render(&self, name: &str, scope: &Value) -> Result<String> {
        self.environment
            .get_template(name)
            .and_then(|template| template.render(scope.clone()))
            .map_err(|error| self.explain(name, error))
    }

    fn explain(&self, name: &str, error: Error) -> Problem {
        let origin =
            self.shelf.read(error.name().unwrap_or(name)).map(|(_, origin)| origin.line(error.line().unwrap_or(0)));
        jinja::problem(error)
            .at(origin.map_or_else(|_| name.to_owned(), |origin| origin.to_string()))
            .remedy("Correct the template, or define what it needs.")
    }
}

fn env_line(state: &State<'_, '_>, name: &str, value: Value) -> Result<String, Error> {
    let runtime = state.lookup("member").unwrap_or_default().get_attr("runtime")?;
    let dialect = if runtime.as_str() == Some("package") { Dialect::Systemd } else { Dialect::Container };
    let text = crate::input::Value::from_jinja(&value);
    let spelled = text.spelling().and_then(|text| dialect.spell(text));
    let spelled =
        spelled.ok_or_else(|| jinja::error(format!("the value of {name} is undefined, or is not one line of text")))?;
    Ok(format!("{name}={spelled}"))
}

/// One word of a unit's command line, where `%` and `$` would otherwise expand.
fn unit_word(word: &str) -> Result<String, Error> {
    if word.contains(char::is_control) {
        return Err(jinja::error("a unit can't hold a control character"));
    }
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:@+=,".contains(c)) {
        return Ok(word.to_owned());
    }
    Ok(format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$")))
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
}
