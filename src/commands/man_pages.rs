//! `manual`: generates the man pages from the help text.

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::atomic_file::{AtomicFile, unwritable};
use super::{Exit, Stop, dry_exit};
use crate::cli::{Cli, Options};
use crate::problem::Result;
use crate::report::Report;

pub(super) fn run(folder: &Path, options: &Options, report: &Report) -> Result<Exit, Stop> {
    let mut main = Cli::command().disable_help_subcommand(true);
    main.build();
    let mut paths: Vec<PathBuf> = Vec::new();
    for command in [&main].into_iter().chain(main.get_subcommands()) {
        let page = Man::new(command.clone().after_help(None::<&str>));
        let page = page.source(concat!("scaleup ", env!("CARGO_PKG_VERSION")));
        let ending = sections(&command.get_after_help().map(ToString::to_string).unwrap_or_default());
        let path = folder.join(page.get_filename());
        if !options.dry_run {
            write(&page, &ending, folder, &path)
                .map_err(|problem| Stop::mistaken(problem.remedy("Choose another folder.")))?;
        }
        paths.push(path);
    }
    report.files(&paths, options.dry_run, None);
    Ok(dry_exit(options, true))
}

/// Turns each paragraph at the end of a command's help into a section. A paragraph is a heading followed by lines whose
/// breaks must be kept.
fn sections(help: &str) -> Roff {
    let mut roff = Roff::new();
    for (heading, body) in help.split("\n\n").filter_map(|paragraph| paragraph.split_once(":\n")) {
        roff.control("SH", [heading.to_uppercase().as_str()]).control("nf", []);
        for line in body.lines() {
            roff.text([roman(line.trim_start())]);
        }
        roff.control("fi", []);
    }
    roff
}

fn write(page: &Man, ending: &Roff, folder: &Path, path: &Path) -> Result<()> {
    let mut text = Vec::new();
    std::fs::create_dir_all(folder).and_then(|()| page.render(&mut text)).map_err(|error| unwritable(path, error))?;
    text.extend(ending.to_roff().bytes());
    AtomicFile::with(path, &text, 0o644)?.keep(true)
}
