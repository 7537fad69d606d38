//! Plans each newcomer: what it runs, how it is set up, and what it may find on its host.

use super::addresses::Addresses;
use super::provision::Placement;
use super::roster::{Candidate, Newcomer, Roster, Settled};
use super::security::Security;
use super::{Blocker, Conversion, Endpoint, MemberConfig, Planner};
use crate::address::Address;
use crate::etcd::{Feature, Member, Role, Settings, Url, settings};
use crate::problem::Problem;

/// Two preallocated 64 MB logs, and as much again to grow into.
pub const LOG_SPACE: u64 = 256 << 20;
/// etcd itself complains from one second; leases and certificates start to misbehave well past it.
const TOLERATED_SKEW_MS: i64 = 5000;

#[derive(Clone, Debug, serde::Serialize)]
pub struct Join {
    #[serde(skip)]
    pub config: MemberConfig,
    pub as_learner: bool,
    pub voters_before: usize,
    /// 1 → 2 without learners: writes stop until the newcomer is up.
    pub costs_quorum: bool,
    /// If that join fails, the first member can safely be restarted as a cluster of one.
    #[serde(skip)]
    pub may_force_first_member: bool,
    /// An earlier run got as far as registering it.
    pub is_registered: bool,
    /// An earlier run got as far as starting it, so its files and data stay.
    pub has_own_data: bool,
    /// Folders of a package's auto-started instance, to be set aside.
    pub unused_data: Vec<String>,
}

/// What every newcomer of one plan is measured against.
struct Pattern<'a> {
    roster: &'a Roster<'a>,
    model: &'a Settled<'a>,
    security: &'a Security,
    member_addresses: Vec<Address>,
}

impl Planner<'_> {
    pub(super) fn joins(
        &mut self,
        roster: &Roster<'_>,
        model: &Settled<'_>,
        conversion: Option<&Conversion>,
        security: &Security,
    ) -> Vec<Join> {
        let member_addresses = match conversion {
            Some(conversion) => vec![conversion.config.peer.url.address.clone()],
            None => roster
                .settled
                .iter()
                .filter_map(|member| member.seat.member.routable_peer_url())
                .map(|url| url.address)
                .collect(),
        };
        let pattern = Pattern { roster, model, security, member_addresses };
        let mut voters = roster.serving_voters();
        let mut join = |newcomer| {
            voters += usize::from(!roster.replaces_in_turn(newcomer));
            self.join(newcomer, voters.saturating_sub(1), &pattern)
        };
        roster.newcomers.iter().filter_map(&mut join).collect()
    }

    /// For hosts that start from nothing, and so must find their addresses by each other.
    pub(super) fn founding_joins(
        &mut self,
        roster: &Roster<'_>,
        model: &Settled<'_>,
        security: &Security,
    ) -> Vec<Join> {
        let address =
            |one: &Newcomer<'_>| one.host.wish.stated_address().or(one.host.facts.ssh_address.map(Address::from));
        let pattern = Pattern {
            roster,
            model,
            security,
            member_addresses: roster.newcomers.iter().filter_map(address).collect(),
        };
        roster
            .newcomers
            .iter()
            .enumerate()
            .filter_map(|(voters, newcomer)| self.join(newcomer, voters, &pattern))
            .collect()
    }

    fn join(&mut self, newcomer: &Newcomer<'_>, voters_before: usize, pattern: &Pattern<'_>) -> Option<Join> {
        let (host, pending) = (newcomer.host, newcomer.pending.map(|seat| &seat.member));
        let (has_own_data, unused_data) = self.judge_data(newcomer);
        self.require_same_time(host, pattern.model);
        let mut config = self.newcomer_config(newcomer, has_own_data, pattern)?;
        if let Some(member) = pending.filter(|member| !member.is_at(&config.peer.url)) {
            return self.block(Blocker::ForeignPending(member.clone()));
        }
        if let Some(installation) = host.facts.installation().filter(|_| has_own_data) {
            config.name = installation.settings().name().to_owned();
            config.data_dir = installation.host_data_dir();
        } else {
            self.refuse_clashes(host, &config);
            // A raft snapshot arrives as a second copy, beside the database.
            self.require_space(
                host,
                &config.data_dir,
                self.cluster.db_bytes().saturating_mul(2).saturating_add(LOG_SPACE),
            );
        }
        let as_learner = pending.map_or(pattern.model.version.has(Feature::Learners), |member| member.is_learner);
        Some(Join {
            config,
            as_learner,
            voters_before,
            costs_quorum: !as_learner && voters_before == 1,
            may_force_first_member: false,
            is_registered: pending.is_some(),
            has_own_data,
            unused_data,
        })
    }

    /// Whether the host has data from its own unfinished join, and which folders may be set aside.
    fn judge_data(&mut self, newcomer: &Newcomer<'_>) -> (bool, Vec<String>) {
        let (host, facts) = (newcomer.host.name.to_owned(), newcomer.host.facts);
        // A pending member's ID comes from its URL and the time of the add, so no default instance has it.
        let own_ids = newcomer.pending.map(|seat| (self.cluster.id, seat.member.id));
        let (mut has_own_data, mut unused) = (false, Vec::new());
        for folder in facts.data() {
            if own_ids.is_some() && folder.owner_ids() == own_ids {
                has_own_data = true;
            } else if folder.is_unused {
                unused.push(folder.path.clone());
            } else if !newcomer.discards.contains(&folder.path) {
                self.refuse(Blocker::OtherData { host: host.clone(), path: folder.path.clone() });
            }
        }
        if let Some(found) = facts.installation().filter(|found| found.process.is_some() && !found.is_trial()) {
            let is_accounted_for = !facts.data().is_empty() || newcomer.pending.is_some();
            if facts.inspection.is_none() {
                self.refuse(Blocker::OtherData { host, path: found.host_data_dir() });
            } else if found.unit.is_none() || !is_accounted_for && facts.answer().is_some() {
                self.refuse(Blocker::StrayProcess { host });
            }
        }
        (has_own_data, if has_own_data { Vec::new() } else { unused })
    }

    fn refuse_clashes(&mut self, host: Candidate<'_>, config: &MemberConfig) {
        let tenant = host.facts.inspection.as_ref().and_then(|inspection| inspection.tenants.get(&config.data_dir));
        if let Some(entry) = tenant {
            self.refuse(Blocker::SharedFolder {
                host: config.host.clone(),
                path: config.data_dir.clone(),
                entry: entry.clone(),
            });
        }
        if config.client.url.port == config.peer.url.port {
            self.refuse(Blocker::SamePort { host: config.host.clone(), port: config.peer.url.port });
        }
    }

    fn require_same_time(&mut self, host: Candidate<'_>, model: &Settled<'_>) {
        let lead_ms = host.facts.survey.system.clock.certain_lead_ms(model.host.facts.survey.system.clock);
        if lead_ms.abs() > TOLERATED_SKEW_MS {
            self.refuse(Blocker::ClockSkew {
                host: host.name.to_owned(),
                member: model.host.name.to_owned(),
                lead_seconds: lead_ms / 1000,
            });
        }
    }

    pub(super) fn require_space(&mut self, host: Candidate<'_>, path: &str, needed: u64) {
        let Some(inspection) = &host.facts.inspection else { return };
        let free = inspection.free_bytes.get(path).copied();
        if free.is_none_or(|free| free < needed) {
            self.refuse(Blocker::TooLittleDisk { host: host.name.to_owned(), path: path.to_owned(), free, needed });
        }
    }

    fn newcomer_config(
        &mut self,
        newcomer: &Newcomer<'_>,
        has_own_data: bool,
        pattern: &Pattern<'_>,
    ) -> Option<MemberConfig> {
        let (host, model, former) = (newcomer.host, pattern.model, newcomer.former.map(|seat| &seat.member));
        let registered = newcomer.pending.and_then(|seat| seat.member.routable_peer_url());
        // Clients may know a rebuilt member by its old address and name.
        let registered =
            registered.or(former.and_then(Member::routable_peer_url).filter(|url| host.facts.answers_to(&url.address)));
        let old_name = former.filter(|member| member.has_started()).map(|member| member.name.clone());
        let software = self.software(host, pattern.roster, model);
        let addresses = self.addresses(host, registered.map(|url| url.address), &pattern.member_addresses)?;
        let name = host.wish.name.clone().or(old_name).unwrap_or_else(|| host.name.to_owned());
        let conf_dir = host.wish.conf_dir.clone().unwrap_or_else(|| model.installation.conf_dir());
        let [client, peer] = Role::BOTH.map(|role| self.endpoint(host, &name, role, &addresses, &conf_dir, pattern));
        let software = software?;
        let unit = host
            .facts
            .survey
            .units
            .iter()
            .find(|unit| unit.name == software.runtime.usual_unit() && !software.runtime.is_container());
        if let Some(unit) = unit.filter(|_| !has_own_data) {
            self.refuse_fixed_settings(host.name, unit);
        }
        let inherited = self.inherited_settings(model, &addresses).overlaid_with(&host.wish.settings);
        let needs_override = host.facts.survey.system.is_arm64 && !software.version.has(Feature::Arm64);
        Some(MemberConfig {
            host: host.name.to_owned(),
            name,
            runtime: software.runtime,
            version: software.version,
            engine: host.facts.survey.system.engine(software.runtime).map(str::to_owned),
            unit: software.runtime.usual_unit().to_owned(),
            config_file: (unit
                .and_then(|unit| unit.config_file.clone())
                .or(software.package_config_file.map(str::to_owned)))
            .unwrap_or_else(|| format!("{conf_dir}/etcd.conf")),
            image: software.image,
            conf_dir,
            data_dir: host.wish.data_dir.clone().unwrap_or_else(|| model.installation.host_data_dir()),
            client,
            peer,
            // From 3.4, a setting given as both a flag and a variable is fatal.
            settings: inherited.filtered(|key, _| unit.is_none_or(|unit| unit.fixed_settings.get(key).is_none())),
            other_variables: needs_override
                .then(|| ("ETCD_UNSUPPORTED_ARCH".to_owned(), "arm64".to_owned()))
                .into_iter()
                .collect(),
            kept_unit: None,
            kept_authority: pattern.security.kept_authority(),
        })
    }

    fn endpoint(
        &mut self,
        host: Candidate<'_>,
        name: &str,
        role: Role,
        addresses: &Addresses,
        conf_dir: &str,
        pattern: &Pattern<'_>,
    ) -> Endpoint {
        let policy = pattern.security.policy(role);
        let port = role.pick(host.wish.client_port, host.wish.peer_port).unwrap_or_else(|| pattern.model.port(role));
        let (url, local_url) = addresses.urls(policy.is_some(), port);
        let mut listen_urls = vec![local_url.to_string()];
        if role == Role::Client && pattern.model.settings.listeners(role).iter().any(|url| !url.address.is_routable()) {
            listen_urls.push(Url::loopback(url.tls, port).to_string());
        }
        let tls = policy.map(|policy| {
            let placement = Placement::usual(role, conf_dir, pattern.security).or_left_on(host, conf_dir, policy);
            self.tls(host, name, addresses, policy, placement)
        });
        Endpoint { advertise_urls: vec![url.to_string()], url, local_url, listen_urls, tls }
    }

    fn inherited_settings(&mut self, model: &Settled<'_>, addresses: &Addresses) -> Settings {
        let mut inherited = Settings::default();
        for (key, value) in model.settings.iter().filter(|(key, _)| settings::is_carried_over(key)) {
            if key.ends_with("-file") || key == "wal-dir" {
                let warning = Problem::new(format!("newcomers don't inherit {key}, which names a path on this host"))
                    .at(model.host.name);
                self.warn(warning);
                continue;
            }
            let rehomed = |text: &str| match text.parse::<Url>() {
                Ok(url) if key.starts_with("listen-") && url.address.is_routable() => {
                    Url { address: addresses.listen.clone(), ..url }.to_string()
                }
                _ => text.to_owned(),
            };
            inherited.set(key, value.split(',').map(rehomed).collect::<Vec<_>>().join(","));
        }
        inherited
    }
}
