//! The command that would undo an upgrade.

use crate::cli::{Options, Sources};
use crate::etcd::Feature;
use crate::plan::{Job, Plan, Roll};
use crate::spec::Wish;
use crate::wording::shell_word;

const CONNECTION_VARIABLES: [&str; 5] =
    ["ansible_user", "ansible_become", "ansible_port", "ansible_connection", "ansible_ssh_private_key_file"];

pub(super) struct Undo {
    pub command: String,
    /// It restores a snapshot, and so loses the writes since.
    pub loses_writes: bool,
}

/// Files, and the variables that say how to reach the hosts. Any other may hold a password, or be for the new version.
fn is_repeated(extra_vars: &str) -> bool {
    let is_harmless = |pair: &str| pair.split_once('=').is_some_and(|(name, _)| CONNECTION_VARIABLES.contains(&name));
    extra_vars.starts_with('@') || extra_vars.split_whitespace().all(is_harmless)
}

/// `snapshot` is the first that the run took, as `HOST:PATH`. Returns `None` if the plan upgraded no member.
pub(super) fn undo(
    plan: &Plan,
    wish: &Wish,
    (sources, options): (&Sources, &Options),
    snapshot: Option<&str>,
) -> Option<Undo> {
    let rolls = plan.jobs.iter().filter(|job| matches!(job, Job::Roll(_))).filter_map(Job::roll);
    let upgrades: Vec<&Roll> = rolls.filter(|roll| roll.config.version > roll.before.etcd_version).collect();
    let newest = upgrades.iter().max_by_key(|roll| roll.before.etcd_version)?;
    let loses_writes =
        upgrades.iter().any(|roll| roll.raises_cluster_version && !roll.config.version.has(Feature::Downgrade));

    let mut words = vec!["scaleup".to_owned()];
    let mut add = |flag: &str, value: &str| words.extend([flag.to_owned(), value.to_owned()]);
    sources.inventory.iter().for_each(|source| add("-i", &source.to_string_lossy()));
    sources.vault_password_file.iter().for_each(|file| add("--vault-password-file", &file.to_string_lossy()));
    sources.extra_vars.iter().filter(|vars| is_repeated(vars)).for_each(|vars| add("-e", vars));
    add("-e", &format!("etcd_version={}", newest.before.etcd_version));
    let names_an_image = |roll: &&&Roll| wish.host(&roll.config.host).is_some_and(|host| host.image.is_some());
    if let Some(image) = upgrades.iter().filter(names_an_image).find_map(|roll| roll.image_before.as_ref()) {
        add("-e", &format!("etcd_image={image}"));
    }
    let asks = [(sources.ask_vault_pass, "-J"), (options.ask_pass, "-k"), (options.ask_become_pass, "-K")];
    words.extend(asks.into_iter().filter(|(is_given, _)| *is_given).map(|(_, flag)| flag.to_owned()));
    if loses_writes {
        words.extend(["recover", "--from-snapshot", snapshot?].map(str::to_owned));
    }
    let quoted: Option<Vec<String>> = words.iter().map(|word| shell_word(word)).collect();
    Some(Undo { command: quoted?.join(" "), loses_writes })
}
