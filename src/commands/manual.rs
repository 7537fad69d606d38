//! `manual`: the man pages, made from the help.

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use clap_mangen::Man;

use super::local_file::{Draft, unwritable};
use super::{Exit, Stop, dry_exit};
use crate::cli::{Cli, Options};
use crate::problem::Result;
use crate::report::Report;

pub(super) fn run(folder: &Path, options: &Options, report: &Report) -> Result<Exit, Stop> {
    let mut main = Cli::command().disable_help_subcommand(true);
    main.build();
    let mut paths: Vec<PathBuf> = Vec::new();
    for command in [&main].into_iter().chain(main.get_subcommands()) {
        let page = Man::new(command.clone()).source(concat!("scaleup ", env!("CARGO_PKG_VERSION")));
        let path = folder.join(page.get_filename());
        if !options.dry_run {
            write(&page, folder, &path).map_err(|problem| Stop::mistaken(problem.remedy("Choose another folder.")))?;
        }
        paths.push(path);
    }
    report.files(&paths, options.dry_run, None);
    Ok(dry_exit(options, true))
}

fn write(page: &Man, folder: &Path, path: &Path) -> Result<()> {
    let mut text = Vec::new();
    std::fs::create_dir_all(folder).and_then(|()| page.render(&mut text)).map_err(|error| unwritable(path, error))?;
    Draft::with(path, &text, 0o644)?.keep(true)
}
