//! Loads the inventory for every command, and prints it for `inventory`.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use console::Term;

use super::{Exit, Stop};
use crate::cli::Sources;
use crate::inventory;
use crate::inventory::{Config, DerivedGroup, Inventory, Vault};
use crate::problem::Problem;
use crate::report::{Format, Report};

fn bad_input(problem: Problem) -> Stop {
    Stop::mistaken(problem)
}

pub(super) fn load(
    sources: &Sources,
    derived_groups: &[DerivedGroup],
    report: &Report,
) -> Result<Arc<Inventory>, Stop> {
    let config = Config::find().map_err(bad_input)?;
    report.warnings(&config.warnings);
    load_with(&config, sources, derived_groups)
}

/// Loads the inventory for a command that does so again and again, and so can neither ask for a password nor warn.
pub(super) fn load_quietly(sources: &Sources, derived_groups: &[DerivedGroup]) -> Result<Arc<Inventory>, Stop> {
    let config = Config::find().map_err(bad_input)?;
    if sources.ask_vault_pass || config.asks_vault_password() {
        let problem =
            Problem::new("this command reads the inventory again while it runs, so it can't ask for a password");
        return Err(Stop::mistaken(problem.remedy("Give the vault's password with --vault-password-file.")));
    }
    load_with(&config, sources, derived_groups)
}

fn load_with(config: &Config, sources: &Sources, derived_groups: &[DerivedGroup]) -> Result<Arc<Inventory>, Stop> {
    // Get the passwords now, since a prompt in the middle of a run would block the lock's heartbeat.
    let mut vault = Vault::default();
    sources
        .vault_password_file
        .iter()
        .chain(&config.vault_password_file())
        .for_each(|file| vault.add_password_file(file));
    if sources.ask_vault_pass || config.asks_vault_password() {
        vault.add_password(ask_password());
    }
    inventory::load(&sources.inventory, &sources.extra_vars, config, vault, derived_groups).map_err(Stop::bad_input)
}

fn ask_password() -> Result<Vec<u8>, Problem> {
    let terminal = Term::stderr();
    if !terminal.is_term() {
        return Err(Problem::new("there is no terminal to ask for the password on"));
    }
    let typed = terminal.write_str("Vault password: ").and_then(|()| terminal.read_secure_line());
    typed.map(|line| line.trim().into()).map_err(|error| Problem::new(format!("the terminal can't be read: {error}")))
}

pub(super) fn run(sources: &Sources, host: Option<&str>) -> Result<Exit, Stop> {
    // Only the listing may go to stdout, so warnings go to stderr whatever --output says.
    let report = Report::new(Format::Human, 0);
    let inventory = load(sources, &[], &report)?;
    report.warnings(&inventory.warnings);
    let chosen = sources.limit.as_deref().map(|pattern| inventory.select(pattern)).transpose();
    let chosen = chosen.map_err(|problem| bad_input(problem.at("--limit")))?;
    match host {
        Some(host) => print_json(&inventory.host_json(host).map_err(bad_input)?),
        None => print_json(&inventory.list_json(chosen.as_ref()).map_err(bad_input)?),
    }
    Ok(Exit::Done)
}

/// Streams the listing, which can be too large to hold as text. It needs no masking, since it already has `(vaulted)`
/// in place of decrypted values.
fn print_json(listing: &impl serde::Serialize) {
    let mut stdout = BufWriter::new(std::io::stdout().lock());
    // A reader that has gone away, such as `head`, is no error.
    if serde_json::to_writer_pretty(&mut stdout, listing).is_ok() {
        writeln!(stdout).and_then(|()| stdout.flush()).ok();
    }
}
