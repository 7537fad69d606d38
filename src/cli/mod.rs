//! The command line.

mod backup;
mod examples;
mod usage;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

pub use self::backup::{BackupCommand, PointInTime};
pub use self::usage::UsageOptions;
use crate::report::Format;
use crate::spec::{OperationFilter, parse_duration};

/// Create, grow, repair or recover an etcd cluster over SSH, until it matches an Ansible inventory.
#[derive(Parser)]
#[command(version, after_help = examples::MAIN)]
pub struct Cli {
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub changes: Changes,
    #[command(subcommand)]
    pub command: Option<Command>,
}

/// Declared on each subcommand too, because clap lets a global list after it replace the one before.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Inventory")]
pub struct Sources {
    /// An Ansible inventory: a file, a folder, a program, or a comma-separated list of hosts; may be repeated
    #[arg(short, long, value_name = "SOURCE")]
    pub inventory: Vec<PathBuf>,
    /// Override variables: NAME=VALUE, a YAML map, or @FILE
    #[arg(short, long, value_name = "VARS")]
    pub extra_vars: Vec<String>,
    /// A file with the vault's password, or a program that prints it; may be repeated
    #[arg(long, alias = "vault-pass-file", value_name = "FILE")]
    pub vault_password_file: Vec<PathBuf>,
    /// Ask for the vault's password
    #[arg(short = 'J', long, alias = "ask-vault-password")]
    pub ask_vault_pass: bool,
    /// Change only the hosts that match this Ansible pattern. All hosts are still observed
    #[arg(short, long, value_name = "PATTERN")]
    pub limit: Option<String>,
    /// Work on only this one of the inventory's clusters
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
}

/// For `scaleup` with no command, and for `recover`.
#[derive(Args, Default, PartialEq, Eq)]
#[command(next_help_heading = "What may change")]
pub struct Changes {
    /// Rebuild this member from the others, and set its data aside; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub replace: Vec<String>,
    /// Remove the members that match no host in the inventory
    #[arg(long)]
    pub prune: bool,
    /// If the CA's key is lost, have the members trust a new CA as well as the old one
    #[arg(long)]
    pub new_ca: bool,
    /// Where --new-ca writes the CAs that clients must trust [default: etcd-ca-bundle.crt]
    #[arg(long, value_name = "FILE")]
    pub ca_bundle: Option<PathBuf>,
    /// Create the cluster even if some hosts can't be reached. You confirm that none of them has a cluster
    #[arg(long)]
    pub bootstrap: bool,
    /// How long a new cluster waits for hosts that can't be reached yet [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub wait: Option<Duration>,
    /// Do only these kinds of operation
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    pub only: Vec<OperationFilter>,
    /// Leave out these kinds of operation
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    pub skip: Vec<OperationFilter>,
    /// Point clients at this cluster even if they now use another cluster
    #[arg(long)]
    pub move_clients: bool,
    /// Confirm that the clients on this host or address will still be able to connect; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub assume_ready: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "General options")]
pub struct Options {
    /// Print the plan and change nothing
    #[arg(long, visible_alias = "check", global = true)]
    pub dry_run: bool,
    /// Show how each file would change
    #[arg(long, global = true)]
    pub diff: bool,
    /// With --dry-run, exit with 4 if changes are pending
    #[arg(long, global = true)]
    pub exit_code: bool,
    /// With --dry-run, plan from an archive that `gather` wrote, without connecting to any host
    #[arg(long, value_name = "FILE", global = true)]
    pub facts: Option<PathBuf>,
    /// Go ahead without asking
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Ask for the SSH password
    #[arg(short = 'k', long, global = true)]
    pub ask_pass: bool,
    /// Ask for the sudo password
    #[arg(short = 'K', long, global = true)]
    pub ask_become_pass: bool,
    /// How many client hosts to observe, or log in to, at once
    #[arg(short, long, value_name = "N", default_value = "20", value_parser = forks, global = true)]
    pub forks: u16,
    /// Print text, one JSON event per line, or Prometheus metrics
    #[arg(long, value_name = "FORMAT", default_value = "human", global = true)]
    pub output: Format,
    /// List each operation's tasks. Twice, also log each script, call and decision
    #[arg(short, long, action = clap::ArgAction::Count, global = true)]
    pub verbose: u8,
    /// Playbooks that replace the built-in ones, file by file
    #[arg(long, value_name = "DIR", global = true)]
    pub playbooks: Option<PathBuf>,
    /// Templates that replace the built-in ones, file by file
    #[arg(long, value_name = "DIR", global = true)]
    pub templates: Option<PathBuf>,
}

// clap would name its group as it names the subcommand's.
#[derive(Args)]
#[group(skip)]
pub struct Guard {
    /// The host that is to go down, by its inventory name
    #[arg(required_unless_present = "manifests")]
    pub host: Option<String>,
    /// Run this on your machine while HOST is held, and exit with its status
    #[arg(last = true)]
    pub command: Vec<OsString>,
    /// Keep the hold until HOST has rebooted. With no command, also reboot HOST
    #[arg(long)]
    pub reboot: bool,
    /// Wait until HOST can safely go down, for 1h unless a time is given
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "1h", value_parser = duration)]
    pub wait: Option<Duration>,
    /// How long to wait for HOST to be healthy again after the command has ended
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration)]
    pub timeout: Duration,
    /// Release the holds on HOST that a dead guard left behind
    #[arg(long, conflicts_with_all = ["command", "reboot", "wait", "timeout"])]
    pub release: bool,
    /// Print a Deployment and a PodDisruptionBudget that guard node drains
    #[arg(long, conflicts_with_all = ["host", "command", "reboot", "wait", "timeout", "release"])]
    pub manifests: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show members, health, sizes and alarms, and warn about problems
    #[command(after_help = examples::STATUS)]
    Status {
        /// Compare the members' data too, which reads all of it
        #[arg(long)]
        verify: bool,
        /// Refresh the status until Ctrl-C, every 2s unless a time is given
        #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "2s", value_parser = duration)]
        watch: Option<Duration>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Recover a cluster that has lost quorum, or restore a snapshot or a backup
    #[command(after_help = examples::RECOVER)]
    Recover {
        /// Restore this snapshot, discarding all later writes. HOST:PATH names a file on an etcd host
        #[arg(long, value_name = "FILE")]
        from_snapshot: Option<PathBuf>,
        /// Accept a copy of a member's member/snap/db, which has no hash
        #[arg(long, requires = "from_snapshot")]
        skip_hash_check: bool,
        /// Restore from the store that etcd_backup_to names, discarding all later writes
        #[arg(long, conflicts_with_all = ["from_snapshot", "truncate_log"])]
        from_backup: bool,
        /// Put back only the keys that start with this, into the running cluster; may be repeated
        #[arg(long, value_name = "PREFIX", requires = "from_backup", conflicts_with = "assume_dead")]
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        prefix: Vec<String>,
        /// Confirm that an unreachable host is off, and will stay off; may be repeated
        #[arg(long, value_name = "HOST", value_delimiter = ',')]
        assume_dead: Vec<String>,
        /// Discard the entries that follow the damage in this host's write-ahead log
        #[arg(long, value_name = "HOST", conflicts_with = "from_snapshot")]
        truncate_log: Option<String>,
        #[command(flatten)]
        point: PointInTime,
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        sources: Sources,
    },
    /// Restart the members one at a time, the leader last
    #[command(after_help = examples::RESTART)]
    Restart {
        #[command(flatten)]
        sources: Sources,
    },
    /// Shrink the members' databases one at a time, and clear a NOSPACE alarm
    #[command(after_help = examples::DEFRAG)]
    Defrag {
        /// First discard all history but the latest revision
        #[arg(long)]
        compact: bool,
        #[command(flatten)]
        sources: Sources,
    },
    /// Show which keys and which history fill the database. No value is printed
    #[command(after_help = examples::USAGE)]
    Usage {
        #[command(flatten)]
        usage: UsageOptions,
        #[command(flatten)]
        sources: Sources,
    },
    /// Delete the old data, files and snapshots that scaleup has set aside on the hosts
    #[command(after_help = examples::CLEAN)]
    Clean {
        /// Delete only what was set aside longer ago than this, such as 30d
        #[arg(long, value_name = "DURATION", value_parser = duration_with_unit)]
        older_than: Duration,
        #[command(flatten)]
        sources: Sources,
    },
    /// Keep running, and make the repairs that are safe unattended. Without --yes, only report them
    #[command(after_help = examples::AUTOPILOT)]
    Autopilot {
        /// Serve /metrics and /healthz at this address, such as 127.0.0.1:9379
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Renew the certificates of the members and of managed clients
    #[command(after_help = examples::ROTATE_CERTS)]
    RotateCerts {
        /// Renew only the certificates that expire within this time, such as 30d
        #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with_all = ["ca", "drop_old_ca"])]
        expiring_within: Option<Duration>,
        /// Issue the certificates from a new CA, and keep trusting the old one
        #[arg(long)]
        ca: bool,
        /// Stop trusting the CA that --ca has replaced
        #[arg(long)]
        drop_old_ca: bool,
        /// Where --ca writes the CAs that clients must trust [default: etcd-ca-bundle.crt]
        #[arg(long, value_name = "FILE", requires = "ca")]
        ca_bundle: Option<PathBuf>,
        /// Confirm that the clients on this host or address no longer need the old CA; may be repeated
        #[arg(long, value_name = "HOST", value_delimiter = ',', requires = "drop_old_ca")]
        assume_ready: Vec<String>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Write an archive of logs, configs and facts, without secrets or stored values
    #[command(after_help = examples::GATHER)]
    Gather {
        /// Where to write the archive [default: etcd-gather-TIME.tar.gz]
        file: Option<PathBuf>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Save a verified snapshot on this machine
    #[command(after_help = examples::SNAPSHOT)]
    Snapshot {
        /// Where to save the snapshot, or - for stdout. Replaces an earlier snapshot of the same cluster history
        file: PathBuf,
        /// Take the snapshot from this host, even if its member is stopped or its log is damaged
        #[arg(long, value_name = "HOST")]
        from: Option<String>,
        /// Save the CA next to the snapshot, as FILE.ca.crt and FILE.ca.key
        #[arg(long)]
        with_ca: bool,
        #[command(flatten)]
        sources: Sources,
    },
    /// Save a verified snapshot to the store that etcd_backup_to names, and delete old ones
    #[command(after_help = examples::BACKUP)]
    Backup {
        /// Then keep running, and save every change
        #[arg(long)]
        follow: bool,
        /// Save even if the store has the backups of another cluster, whose place this one has taken
        #[arg(long)]
        take_over: bool,
        #[command(subcommand)]
        command: Option<BackupCommand>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Check whether a host can safely go down now, or make other guards wait while a command takes it down
    #[command(after_help = examples::GUARD)]
    Guard {
        #[command(flatten)]
        guard: Guard,
        #[command(flatten)]
        sources: Sources,
    },
    /// Issue a client certificate for an application
    #[command(after_help = examples::CLIENT_CERT)]
    ClientCert {
        /// The certificate's common name, and the base name of its files
        name: String,
        /// Leave out the common name. With authentication on, Patroni and other JSON gateway clients need this
        #[arg(long)]
        no_common_name: bool,
        /// Where to write NAME.crt, NAME.key and ca.crt
        #[arg(long, value_name = "DIR")]
        dest_dir: PathBuf,
        #[command(flatten)]
        sources: Sources,
    },
    /// Write each host's files for a new cluster, without connecting to any host
    #[command(after_help = examples::RENDER)]
    Render {
        /// Where to write a folder for each host. Rendering into it again keeps the keys
        #[arg(long, value_name = "DIR")]
        dest_dir: PathBuf,
        #[command(flatten)]
        sources: Sources,
    },
    /// Print the parsed inventory as JSON, without connecting to any host
    #[command(after_help = examples::INVENTORY)]
    Inventory {
        /// Print every group and host
        #[arg(long, required_unless_present = "host", conflicts_with = "host")]
        list: bool,
        /// Print one host's variables
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Write an example inventory and the built-in playbooks and templates
    #[command(after_help = examples::INIT)]
    Init {
        /// The folder to write to
        dir: PathBuf,
        #[command(flatten)]
        sources: Sources,
    },
    /// Print a shell's completion script
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
        #[command(flatten)]
        sources: Sources,
    },
    /// Write the man pages
    #[command(after_help = examples::MANUAL)]
    Manual {
        /// Where to write scaleup.1, and a page for each command
        #[arg(long, value_name = "DIR")]
        dest_dir: PathBuf,
        #[command(flatten)]
        sources: Sources,
    },
}

fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).ok_or_else(|| "use a time such as 90s, 2h or 30d".to_owned())
}

/// Someone who types `30` for an age may well mean days. Taking that for seconds would delete what they meant to keep.
fn duration_with_unit(text: &str) -> Result<Duration, String> {
    match text.parse::<u64>() {
        Ok(number) if number > 0 => Err(format!("add a unit, such as {number}d for days or {number}h for hours")),
        _ => duration(text),
    }
}

fn forks(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|forks| *forks > 0).ok_or_else(|| format!("use a number from 1 to {}", u16::MAX))
}

impl Sources {
    fn take_from(&mut self, later: &mut Self) {
        self.inventory.append(&mut later.inventory);
        self.extra_vars.append(&mut later.extra_vars);
        self.vault_password_file.append(&mut later.vault_password_file);
        self.ask_vault_pass |= later.ask_vault_pass;
        self.cluster = later.cluster.take().or(self.cluster.take());
        self.limit = later.limit.take().or(self.limit.take());
    }
}

pub fn parse() -> Cli {
    let mut cli = Cli::parse();
    if let Some(
        Command::Status { sources, .. }
        | Command::Restart { sources }
        | Command::Defrag { sources, .. }
        | Command::Usage { sources, .. }
        | Command::Clean { sources, .. }
        | Command::Autopilot { sources, .. }
        | Command::RotateCerts { sources, .. }
        | Command::Gather { sources, .. }
        | Command::Recover { sources, .. }
        | Command::Snapshot { sources, .. }
        | Command::Backup { sources, .. }
        | Command::Guard { sources, .. }
        | Command::ClientCert { sources, .. }
        | Command::Render { sources, .. }
        | Command::Inventory { sources, .. }
        | Command::Init { sources, .. }
        | Command::Completions { sources, .. }
        | Command::Manual { sources, .. },
    ) = &mut cli.command
    {
        cli.sources.take_from(sources);
    }
    if let Some(Command::Backup { command: Some(command), .. }) = &mut cli.command {
        let (BackupCommand::List { sources }
        | BackupCommand::Verify { sources, .. }
        | BackupCommand::Export { sources, .. }) = command;
        cli.sources.take_from(sources);
    }
    if let Some(Command::Recover { changes, .. }) = &mut cli.command {
        cli.changes.replace.append(&mut changes.replace);
        cli.changes.assume_ready.append(&mut changes.assume_ready);
        cli.changes.prune |= changes.prune;
        cli.changes.move_clients |= changes.move_clients;
        cli.changes.new_ca |= changes.new_ca;
        cli.changes.bootstrap |= changes.bootstrap;
        cli.changes.wait = changes.wait.or(cli.changes.wait);
        cli.changes.only.append(&mut changes.only);
        cli.changes.skip.append(&mut changes.skip);
        cli.changes.ca_bundle = changes.ca_bundle.take().or(cli.changes.ca_bundle);
    }
    cli
}

#[cfg(test)]
mod tests {
    /// clap checks a subcommand only when it is used, and then panics.
    #[test]
    fn every_subcommand_is_well_formed() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn every_command_has_examples_that_parse_and_fit_a_terminal() {
        use clap::{CommandFactory, Parser};
        let main = super::Cli::command();
        for command in main.get_subcommands().chain([&main]) {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.lines().all(|line| line.chars().count() < 80), "{help}");
            let examples: Vec<&str> = help.lines().filter(|line| line.trim().starts_with("scaleup ")).collect();
            assert!(examples.iter().any(|example| example.contains(command.get_name())), "{help}");
            for example in examples {
                let words = shlex::split(example.split(" >").next().unwrap()).unwrap();
                assert!(super::Cli::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }
}
