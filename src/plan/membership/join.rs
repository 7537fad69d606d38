//! Plans how each new member joins, and checks what is already on its host.

use super::classify::{CurrentMember, MembershipDiff, NewMember, ReachableHost};
use crate::address::Address;
use crate::etcd::{Feature, Version};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::new_member::{JoinContext, new_member_config};
use crate::plan::preflight::colocated_etcd::refuse_overlap_with_other_etcd;
use crate::plan::preflight::disk_space::require_space_for_data;
use crate::plan::preflight::etcd_auth::is_authentication_on;
use crate::plan::tls::policy::Security;
use crate::plan::{Conversion, MemberConfig, MembershipBlocker, PreflightBlocker};

/// The most that a new member's clock may differ from the reference member's. etcd itself complains from one second,
/// but leases and certificates misbehave only well past that.
const TOLERATED_SKEW_MS: i64 = 5000;

#[derive(Clone, Debug)]
pub struct Join {
    pub config: MemberConfig,
    pub as_learner: bool,
    pub voters_before: usize,
    /// True when a cluster of one grows to two without a learner. Writes then stop until the new member is up.
    pub costs_quorum: bool,
    /// True if the first member can safely be restarted as a cluster of one, should a join that costs quorum fail.
    pub may_force_first_member: bool,
    /// True if the new member restarts once it has caught up. With simple tokens, it may reject every login until then.
    pub restarts_for_tokens: bool,
    /// True if an earlier run has already added it to the member list.
    pub is_registered: bool,
    /// True if an earlier run has already started it. Its files and data are then kept.
    pub has_own_data: bool,
    /// The data folders of an unused etcd that a package started. They are set aside.
    pub unused_data: Vec<String>,
    /// The version that is installed on the host, if it is of another series and is to be replaced.
    pub replaces_version: Option<Version>,
}

pub fn plan_joins(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    diff: &MembershipDiff<'_>,
    reference_member: &CurrentMember<'_>,
    conversion: Option<&Conversion>,
    security: &Security,
) -> Vec<Join> {
    let member_addresses = match conversion {
        Some(conversion) => vec![conversion.config.peer.url.address.clone()],
        None => diff
            .serving
            .iter()
            .filter_map(|member| member.observed.member.routable_peer_url())
            .map(|url| url.address)
            .collect(),
    };
    let pattern = JoinContext { diff, reference_member, security, member_addresses };
    let mut voters = diff.serving_voters();
    let mut join = |new_member| {
        voters += usize::from(!diff.replaces_one_by_one(new_member));
        plan_join(inputs, findings, new_member, voters.saturating_sub(1), &pattern)
    };
    diff.new_members.iter().filter_map(&mut join).collect()
}

/// Plans the joins of hosts that have no existing member to join. Each host's address is chosen by the addresses of
/// the other new members.
pub fn plan_initial_joins(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    diff: &MembershipDiff<'_>,
    reference_member: &CurrentMember<'_>,
    security: &Security,
) -> Vec<Join> {
    let address =
        |one: &NewMember<'_>| one.host.spec.stated_address().or(one.host.facts.ssh_address.map(Address::from));
    let pattern = JoinContext {
        diff,
        reference_member,
        security,
        member_addresses: diff.new_members.iter().filter_map(address).collect(),
    };
    diff.new_members
        .iter()
        .enumerate()
        .filter_map(|(voters, new_member)| plan_join(inputs, findings, new_member, voters, &pattern))
        .collect()
}

fn plan_join(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    new_member: &NewMember<'_>,
    voters_before: usize,
    pattern: &JoinContext<'_>,
) -> Option<Join> {
    let (host, pending) = (new_member.host, new_member.pending.map(|observed| &observed.member));
    let (has_own_data, unused_data) = check_new_member_data(inputs, findings, new_member);
    require_same_time(findings, host, pattern.reference_member);
    let mut config = new_member_config(inputs, findings, new_member, has_own_data, pattern)?;
    if let Some(member) = pending.filter(|member| !member.is_at(&config.peer.url)) {
        return findings.block(PreflightBlocker::UnknownPendingMember(member.clone()));
    }
    if let Some(instance) = host.facts.instance().filter(|_| has_own_data) {
        config.name = instance.settings().name().to_owned();
        config.data_dir = instance.data_dir();
        if let Some(unit) = &instance.unit {
            (config.unit, config.kept_unit) = (unit.name.clone(), Some(unit.clone()));
        }
    } else {
        refuse_clashes(findings, host, &config);
        refuse_overlap_with_other_etcd(findings, host, &config);
        require_space_for_data(findings, host, &config, inputs.cluster.db_bytes());
    }
    let as_learner =
        pending.map_or(pattern.reference_member.version.has(Feature::Learners), |member| member.is_learner);
    let installed = host.installed(config.runtime, config.program.as_deref());
    Some(Join {
        replaces_version: installed.filter(|installed| !installed.is_same_series(config.version)),
        restarts_for_tokens: is_authentication_on(inputs) && config.settings.has_simple_tokens(),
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

/// Returns whether the host has data from its own unfinished join, and which unused folders may be set aside.
/// Refuses the plan if other data, or a stray etcd, is in the way.
fn check_new_member_data(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    new_member: &NewMember<'_>,
) -> (bool, Vec<String>) {
    let (host, facts) = (new_member.host.name.to_owned(), new_member.host.facts);
    // A pending member's ID comes from its URL and the time of the add, so no default instance has it.
    let own_ids = new_member.pending.map(|observed| (inputs.cluster.id, observed.member.id));
    let (mut has_own_data, mut unused) = (false, Vec::new());
    for folder in facts.data() {
        if own_ids.is_some() && folder.owner_ids() == own_ids {
            has_own_data = true;
        } else if folder.is_unused {
            unused.push(folder.path.clone());
        } else if !new_member.discards.contains(&folder.path) {
            findings.refuse(MembershipBlocker::OtherData { host: host.clone(), path: folder.path.clone() });
        }
    }
    if let Some(found) = facts.instance().filter(|found| found.process.is_some() && !found.is_trial()) {
        let is_accounted_for = !facts.data().is_empty() || new_member.pending.is_some();
        if facts.disk_facts.is_none() {
            findings.refuse(MembershipBlocker::OtherData { host, path: found.host_data_dir() });
        } else if found.unit.is_none() || !is_accounted_for && facts.answer().is_some() {
            findings.refuse(MembershipBlocker::StrayProcess { host });
        }
    }
    (has_own_data, if has_own_data { Vec::new() } else { unused })
}

fn refuse_clashes(findings: &mut Findings, host: ReachableHost<'_>, config: &MemberConfig) {
    let tenant = host.facts.disk_facts.as_ref().and_then(|disk_facts| disk_facts.tenants.get(&config.host_data_dir()));
    if let Some(entry) = tenant.filter(|entry| !config.keeps_log_in(entry)) {
        findings.refuse(MembershipBlocker::SharedFolder {
            host: config.host.clone(),
            path: config.host_data_dir(),
            entry: entry.clone(),
        });
    }
    if config.client.url.port == config.peer.url.port {
        findings.refuse(MembershipBlocker::SamePort { host: config.host.clone(), port: config.peer.url.port });
    }
}

fn require_same_time(findings: &mut Findings, host: ReachableHost<'_>, reference_member: &CurrentMember<'_>) {
    let lead_ms =
        host.facts.basic_facts.system.clock.certain_lead_ms(reference_member.host.facts.basic_facts.system.clock);
    if lead_ms.abs() > TOLERATED_SKEW_MS {
        findings.refuse(MembershipBlocker::ClockSkew {
            host: host.name.to_owned(),
            member: reference_member.host.name.to_owned(),
            lead_seconds: lead_ms / 1000,
        });
    }
}
