//! The command that would undo an upgrade.

use crate::cli::{Options, Sources};
use crate::reconcile::Upgrade;
use crate::spec::ClusterName;
use crate::wording::shell_word;

const CONNECTION_VARIABLES: [&str; 5] =
    ["ansible_user", "ansible_become", "ansible_port", "ansible_connection", "ansible_ssh_private_key_file"];

pub struct Undo {
    pub command: String,
    /// Whether the command restores a snapshot, which loses every write made since the snapshot.
    pub loses_writes: bool,
}

/// Whether an `-e` argument is repeated in the undo command. Only `@FILE` and the connection variables are, because any
/// other variable may hold a password or apply only to the new version.
fn is_repeated(extra_vars: &str) -> bool {
    let is_harmless = |pair: &str| pair.split_once('=').is_some_and(|(name, _)| CONNECTION_VARIABLES.contains(&name));
    extra_vars.starts_with('@') || extra_vars.split_whitespace().all(is_harmless)
}

/// Builds the command that undoes `upgrade`. `snapshot` is the first snapshot that the run took, as `HOST:PATH`.
/// Returns `None` if the undo needs a snapshot and there is none, or if an argument can't be quoted for a shell.
pub fn undo(
    upgrade: &Upgrade<'_>,
    (sources, options): (&Sources, &Options),
    cluster: Option<&ClusterName>,
    snapshot: Option<&str>,
) -> Option<Undo> {
    let loses_writes = upgrade.needs_restore;
    let mut words = vec!["scaleup".to_owned()];
    let mut add = |flag: &str, value: &str| words.extend([flag.to_owned(), value.to_owned()]);
    sources.inventory.iter().for_each(|source| add("-i", &source.to_string_lossy()));
    cluster.into_iter().for_each(|name| add("--cluster", name.as_str()));
    sources.vault_password_file.iter().for_each(|file| add("--vault-password-file", &file.to_string_lossy()));
    sources.extra_vars.iter().filter(|vars| is_repeated(vars)).for_each(|vars| add("-e", vars));
    add("-e", &format!("etcd_version={}", upgrade.version_before));
    if let Some(image) = upgrade.image_before {
        add("-e", &format!("etcd_image={image}"));
    }
    let asks = [(sources.ask_vault_pass, "-J"), (options.ask_pass, "-k"), (options.ask_become_pass, "-K")];
    words.extend(asks.into_iter().filter(|(is_given, _)| *is_given).map(|(_, flag)| flag.to_owned()));
    if loses_writes {
        words.extend(["recover", "--from-snapshot", upgrade.earlier_snapshot.or(snapshot)?].map(str::to_owned));
    }
    let quoted: Option<Vec<String>> = words.iter().map(|word| shell_word(word)).collect();
    Some(Undo { command: quoted?.join(" "), loses_writes })
}
