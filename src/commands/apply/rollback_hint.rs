//! The command that would undo an upgrade.

use crate::cli::{Options, Sources};
use crate::etcd::{Feature, Version};
use crate::model::Observation;
use crate::plan::{Operation, Plan, Roll};
use crate::spec::ClusterSpec;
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

/// What a run has upgraded.
pub struct Upgrade<'a> {
    version_before: Version,
    /// The image before the upgrade. It is set only if the inventory names an image, since that image would otherwise
    /// keep the members on the new version.
    image_before: Option<&'a str>,
    needs_restore: bool,
    /// The snapshot taken by an earlier run that began this upgrade and was killed.
    earlier_snapshot: Option<&'a str>,
}

impl<'a> Upgrade<'a> {
    /// Returns `None` if the plan upgrades no member.
    pub fn in_plan(plan: &'a Plan, spec: &ClusterSpec, observation: &Observation) -> Option<Self> {
        let names_an_image = |host: &str| spec.host(host).is_some_and(|host| host.image.is_some());
        let rolls = plan
            .operations
            .iter()
            .filter(|operation| matches!(operation, Operation::Roll(_)))
            .filter_map(Operation::roll);
        let upgrades: Vec<&Roll> = rolls.filter(|roll| roll.config.version > roll.before.etcd_version).collect();
        if let Some(version_before) = upgrades.iter().map(|roll| roll.before.etcd_version).max() {
            let mut with_image = upgrades.iter().filter(|roll| names_an_image(&roll.config.host));
            let is_final = |roll: &&Roll| roll.raises_cluster_version && !roll.config.version.has(Feature::Downgrade);
            return Some(Self {
                version_before,
                image_before: with_image.find_map(|roll| roll.image_before.as_deref()),
                needs_restore: upgrades.iter().any(is_final),
                earlier_snapshot: None,
            });
        }

        // If a run was killed while it rolled the last member, only that host's mark shows the upgrade.
        let (host, mark) = plan.operations.iter().find_map(|operation| match operation {
            Operation::Settle(one) if !one.puts_back => Some((&one.config.host, &one.mark)),
            _ => None,
        })?;
        let (before, after) = (mark.before.etcd_version, mark.after.etcd_version);
        let is_finished = observation.known_hosts().all(|(_, facts)| facts.version() != Some(before));
        (after > before && is_finished).then(|| Self {
            version_before: before,
            image_before: mark.image_before.as_deref().filter(|_| names_an_image(host)),
            needs_restore: mark.is_to_next_series() && !after.has(Feature::Downgrade),
            earlier_snapshot: mark.snapshot.as_deref(),
        })
    }
}

/// Builds the command that undoes `upgrade`. `snapshot` is the first snapshot that the run took, as `HOST:PATH`.
/// Returns `None` if the undo needs a snapshot and there is none, or if an argument can't be quoted for a shell.
pub fn undo(upgrade: &Upgrade<'_>, (sources, options): (&Sources, &Options), snapshot: Option<&str>) -> Option<Undo> {
    let loses_writes = upgrade.needs_restore;
    let mut words = vec!["scaleup".to_owned()];
    let mut add = |flag: &str, value: &str| words.extend([flag.to_owned(), value.to_owned()]);
    sources.inventory.iter().for_each(|source| add("-i", &source.to_string_lossy()));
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
