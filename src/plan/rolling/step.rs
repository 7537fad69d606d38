//! One member's step in a roll, and the checks that every such step must pass.

use super::Renewal;
use crate::etcd::{Settings, Url, Version};
use crate::model::{CaRotation, ConfigFormat, Setup};
use crate::pki::Certificate;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{CurrentMember, ReachableHost};
use crate::plan::preflight::cluster::refuse_force_flag;
use crate::plan::preflight::disk_space::require_space_for_backups;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::rolling::wanted_members;
use crate::plan::{ConfigBlocker, MemberConfig, Operation};
use crate::problem::Problem;
use crate::spec::Purpose;
use crate::wording::enumerated;

/// A change to one member that stays. Playbooks see the field names, so they are public.
#[derive(Clone, Debug)]
pub struct Roll {
    /// The member's config after the roll.
    pub config: MemberConfig,
    pub purpose: Purpose,
    pub before: Setup,
    pub image_before: Option<String>,
    pub settings: Vec<SettingChange>,
    /// True if the member gets another package, program or image.
    pub changes_software: bool,
    /// True if the member moves to another runtime.
    pub moves: bool,
    pub restarts: bool,
    /// True if writes pause. With one or two voters, there is no quorum while one restarts.
    pub pauses_writes: bool,
    pub takes_snapshot: bool,
    /// The peer URL to store in the cluster's member list, if it changes.
    pub new_peer_url: Option<Url>,
    /// True if all members run the next series once this one does.
    pub raises_cluster_version: bool,
    /// True if the roll can't be undone, because the member can't go back to its old program.
    pub is_forward_only: bool,
    pub renewals: Vec<Renewal>,
    pub authorities: AuthorityChanges,
}

/// A change to one setting. `None` means that the setting is not set.
#[derive(Clone, Debug)]
pub struct SettingChange {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// The changes to a member's CA files. All paths are the host's.
#[derive(Clone, Debug, Default)]
pub struct AuthorityChanges {
    /// The mark of the CA rotation, which is written to the host first.
    pub rotation: Option<Box<CaRotation>>,
    /// Each trusted CA file that changes, and what it is to hold.
    pub bundles: Vec<(String, Vec<Certificate>)>,
    /// Each new CA, with a file that its key goes to.
    pub key_files: Vec<(Certificate, String)>,
    pub obsolete_files: Vec<String>,
}

impl MemberConfig {
    pub fn setup(&self) -> Setup {
        Setup { unit: self.unit.clone(), runtime: self.runtime, etcd_version: self.version, user: self.user.clone() }
    }
}

impl Roll {
    /// Returns a roll that only restarts the member.
    pub fn new(member: &CurrentMember<'_>, purpose: Purpose) -> Self {
        let config = MemberConfig { version: member.version, ..MemberConfig::as_found(member.host) };
        Self {
            purpose,
            before: config.setup(),
            image_before: config.image.clone(),
            settings: Vec::new(),
            changes_software: false,
            moves: false,
            restarts: true,
            pauses_writes: false,
            takes_snapshot: false,
            new_peer_url: None,
            raises_cluster_version: false,
            is_forward_only: false,
            renewals: Vec::new(),
            authorities: AuthorityChanges::default(),
            config,
        }
    }

    /// Returns a roll that applies `wanted` on top of the member's running settings.
    pub fn with_settings(member: &CurrentMember<'_>, purpose: Purpose, wanted: &Settings) -> Self {
        let change = |(key, value): (&str, &str)| {
            let (before, after) = (member.settings.get(key), Some(value).filter(|value| !value.is_empty()));
            let [before, after] = [before, after].map(|value| value.map(str::to_owned));
            (!member.settings.has_value(key, value)).then(|| SettingChange { key: key.to_owned(), before, after })
        };
        let config = member.config_with(member.settings.clone().overlaid_with(wanted), true);
        Self { config, settings: wanted.iter().filter_map(change).collect(), ..Self::new(member, purpose) }
    }

    /// Returns the settings that the roll changes, with an empty value for each one that it removes.
    pub fn changed_settings(&self) -> Settings {
        self.settings.iter().map(|change| (change.key.clone(), change.after.clone().unwrap_or_default())).collect()
    }
}

impl CurrentMember<'_> {
    /// Returns the config that would be observed if the member ran with `settings`.
    pub fn config_with(&self, settings: Settings, keeps_unit: bool) -> MemberConfig {
        let (mut facts, settings) = (self.host.facts.clone(), settings.filtered(|_, value| !value.is_empty()));
        if let Some(found) = &mut facts.basic_facts.instance {
            found.unit.take_if(|_| !keeps_unit);
            found.unit.iter_mut().for_each(|unit| unit.settings = settings.clone());
            found.process.iter_mut().for_each(|process| process.settings = settings.clone());
        }
        MemberConfig { version: self.version, ..MemberConfig::as_found(ReachableHost { facts: &facts, ..self.host }) }
    }

    /// Returns the version that a restart would run, if that is known.
    pub fn installed_version(&self) -> Option<Version> {
        let unit = self.instance.unit.as_ref()?;
        match self.instance.image() {
            Some(image) => Version::of_image(image),
            None => self.host.installed(unit.runtime, unit.program.as_deref()),
        }
    }
}

pub fn restart_pauses_writes(inputs: &Inputs<'_>) -> bool {
    inputs.cluster.voters().count() <= 2
}

/// Requires the space on every wanted member, since a snapshot is saved on the leader's host and any of them may
/// lead by then.
pub fn require_room_for_snapshots(inputs: &Inputs<'_>, findings: &mut Findings, snapshots: usize) {
    let needed = inputs.cluster.db_bytes().saturating_mul(snapshots as u64);
    wanted_members(inputs).iter().for_each(|member| require_space_for_backups(findings, member.host, needed));
}

/// Checks that the member can be rolled and rolled back, and returns the operation.
pub fn checked_roll(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    mut roll: Roll,
) -> Operation {
    let host = member.host.name;
    let violation = member.why_restart_is_unsafe(false).filter(|_| roll.restarts || member.instance.unit.is_none());
    if let Some(why) = violation.filter(|_| !roll.is_forward_only) {
        findings.refuse(RollBlocker::CannotRestart { host: host.to_owned(), why });
    }
    if !roll.restarts {
        return Operation::Roll(roll);
    }
    refuse_force_flag(findings, member.host);
    roll.pauses_writes = restart_pauses_writes(inputs) && member.observed.is_healthy();
    roll.takes_snapshot |= roll.pauses_writes;
    if roll.takes_snapshot {
        require_room_for_snapshots(
            inputs,
            findings,
            if roll.pauses_writes { inputs.cluster.voters().count() } else { 1 },
        );
    }
    let waiting = member.installed_version().filter(|version| *version != member.version && !roll.changes_software);
    if let Some(installed) = waiting {
        let cause = format!("this member runs etcd {}, but a restart would bring up {installed}", member.version);
        match installed.is_same_series(member.version) {
            true if roll.config.runtime.is_container() => {}
            true => findings.warn(Problem::new(cause).at(host)),
            false => findings.refuse_update(host, cause, &format!("To upgrade, set etcd_version={installed}.")),
        }
    }
    require_editable_settings(findings, member, &roll);
    Operation::Roll(roll)
}

/// Refuses a roll that changes a setting which is fixed outside the file that scaleup edits.
pub fn require_editable_settings(findings: &mut Findings, member: &CurrentMember<'_>, roll: &Roll) {
    let host = member.host.name;
    if let Some(unit) = member.instance.unit.as_ref().filter(|_| !roll.moves) {
        let fixed = roll.settings.iter().map(|change| &change.key).filter(|key| unit.fixed_settings.get(key).is_some());
        let keys: Vec<String> = fixed.cloned().collect();
        if !keys.is_empty() && unit.config_format == ConfigFormat::Flags {
            let cause = format!("{} is set outside {}", enumerated(&keys), unit.name);
            findings.refuse_update(
                host,
                cause,
                "Remove the setting from the drop-in, environment file or systemd environment that sets it.",
            );
        } else if !keys.is_empty() {
            findings.refuse(ConfigBlocker::FixedSettings { host: host.to_owned(), unit: unit.name.clone(), keys });
        }
    }
}
