//! `--ask-pass` and `--ask-become-pass`.

use secrecy::ExposeSecret;

use super::Stop;
use crate::cli::Options;
use crate::host::Connections;
use crate::host::Ssh;
use crate::problem::Problem;
use crate::report::Report;

/// Prompts for the passwords that the flags ask for, and returns `Connections` that use them.
pub(super) async fn connections(options: &Options, report: &Report) -> Result<Connections, Stop> {
    let ask = async |is_wanted: bool, question: &str, variable: &str| {
        if !is_wanted {
            return Ok::<_, Stop>(None);
        }
        let no_terminal = || {
            let problem = Problem::new("there is no terminal to ask for a password on");
            Stop::mistaken(problem.remedy(format!("Set {variable} instead.")))
        };
        let typed = report.ask_secret(question).await.ok_or_else(no_terminal)?;
        Ok(Some(typed).filter(|typed| !typed.expose_secret().is_empty()))
    };
    let ssh = ask(options.ask_pass, "SSH password", "ansible_password").await?;
    let question = if ssh.is_some() { "sudo password (Enter for the same)" } else { "sudo password" };
    let sudo = ask(options.ask_become_pass, question, "ansible_become_password").await?;
    let sudo = sudo.or_else(|| ssh.clone().filter(|_| options.ask_become_pass));
    Ok(Connections::new(Ssh::with_passwords(ssh, sudo)))
}
