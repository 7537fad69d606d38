//! Command lines.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgMatches, Command, CommandFactory, Parser};

use super::pinned;
use crate::cli::Cli;

/// The value of each argument, whether it was given or is a default.
fn values(command: &Command, matches: &ArgMatches) -> BTreeMap<String, String> {
    let value = |id: &str| match matches.try_get_one::<Duration>(id) {
        Ok(duration) => format!("{duration:?}"),
        Err(_) => format!("{:?}", matches.try_get_raw(id).ok().flatten().map(Iterator::collect::<Vec<_>>)),
    };
    let ids = command.get_arguments().map(|argument| argument.get_id().as_str());
    let mut all: BTreeMap<String, String> = ids.map(|id| (id.to_owned(), value(id))).collect();
    if let Some((name, matches)) = matches.subcommand() {
        let own = values(command.find_subcommand(name).unwrap(), matches);
        all.extend(own.into_iter().map(|(id, value)| (format!("{name} {id}"), value)));
    }
    all
}

fn meaning(line: &str) -> Result<BTreeMap<String, String>, ErrorKind> {
    let words = shlex::split(&format!("scaleup {line}")).unwrap();
    match Cli::try_parse_from(&words) {
        Ok(_) => Ok(values(&Cli::command(), &Cli::command().get_matches_from(&words))),
        Err(error) if error.exit_code() == 0 => Err(error.kind()),
        Err(error) => panic!("scaleup {line}\n{error}"),
    }
}

#[test]
fn every_command_line_parses_and_its_other_forms_mean_the_same() {
    for line in pinned::lines("command-lines.txt") {
        let meanings: Vec<_> = line.split(" == ").map(meaning).collect();
        meanings.iter().for_each(|other| assert_eq!(*other, meanings[0], "{line}"));
    }
}
