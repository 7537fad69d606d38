//! The forms of `-e`: `NAME=VALUE ...`, a YAML or JSON map, and `@FILE`.

use std::path::Path;

use super::ini::{split_assignment, split_words};
use super::model::{Variable, Variables};
use crate::input::{self, Origin, Value, yaml};
use crate::problem::Result;

pub fn parse(argument: &str) -> Result<Variables> {
    let flag = Origin::new("--extra-vars");
    if let Some(path) = argument.strip_prefix('@') {
        return from_yaml(&input::read_text(Path::new(path))?, &Origin::new(path));
    }
    if argument.trim_start().starts_with('{') {
        return from_yaml(argument, &flag);
    }
    let variable = |word: &String| {
        let (name, text) = split_assignment(word)?;
        Ok((name.to_owned(), Variable { value: Value::Text(text.to_owned()), origin: flag.clone() }))
    };
    split_words(argument).and_then(|words| words.iter().map(variable).collect()).map_err(|problem| problem.at(&flag))
}

fn from_yaml(text: &str, origin: &Origin) -> Result<Variables> {
    super::yaml::variables(&yaml::parse(text, origin)?, "extra variables", origin)
}
