//! The forms of `-e`: `NAME=VALUE ...`, a YAML or JSON map, and `@FILE`.

use super::file::Document;
use super::ini_tokens;
use super::ini_tokens::Line;
use super::model::{Variable, Variables};
use super::vault::Vault;
use crate::input;
use crate::input::{Origin, Value, yaml};
use crate::problem::Result;

pub fn parse(argument: &str, vault: &Vault) -> Result<Variables> {
    let flag = Origin::new("--extra-vars");
    if let Some(path) = argument.strip_prefix('@') {
        return Document::read(&input::with_home(path))?.decrypted(vault)?.variables();
    }
    if argument.trim_start().starts_with('{') {
        return super::yaml::variables(&yaml::parse(argument, &flag)?, "extra variables", &flag);
    }
    let variable = |word: &String| {
        let (name, text) = ini_tokens::assignment(word)?;
        Ok((name.to_owned(), Variable { value: Value::Text(text.to_owned()), origin: flag.clone() }))
    };
    let words = ini_tokens::split(argument, Line::ExtraVars);
    words.and_then(|words| words.iter().map(variable).collect()).map_err(|problem| problem.at(&flag))
}
