//! The planner: a pure function from a spec and an observation to a list of operations, or to the blockers that refuse
//! them.

pub mod autopilot;
mod blocker;
mod clients;
mod create;
mod filter;
mod findings;
mod goal;
mod guard;
mod inputs;
mod member_config;
mod membership;
mod operation;
mod order;
mod preflight;
pub mod quorum;
mod recovery;
mod renumber;
mod result;
mod resume;
mod rolling;
mod space;
mod spares;
mod status_warnings;
#[cfg(test)]
mod tests;
mod tls;
mod users;

pub use self::blocker::Blocker;
#[cfg(test)]
pub use self::blocker::codes as blocker_codes;
pub use self::clients::{ClientStatus, ClientUpdate, DeferredClient, KubeadmUpdate, client_statuses, managed_patronis};
pub use self::create::InitialMember;
use self::create::bootstrap_host::BootstrapPhase;
pub use self::create::bootstrap_host::Pods;
use self::filter::limit::{self, Limit};
use self::filter::only_skip;
pub use self::guard::holds::{Awaited, Hold, Holds, awaited, release_command, respect_holds};
pub use self::guard::pdb::{DrainGuard, drain_guard};
pub use self::guard::{GuardVerdict, Request, decide, is_majority};
pub use self::member_config::blocker::ConfigBlocker;
pub use self::member_config::firewall::Opening;
pub use self::member_config::substitute::Substitutions;
pub use self::member_config::{Endpoint, FileSource, MemberConfig, ProgramSource, Provision, Tls};
pub use self::membership::Start;
pub use self::membership::blocker::MembershipBlocker;
pub use self::membership::convert_localhost::{Conversion, Fallback};
pub use self::membership::join::Join;
pub use self::membership::remove::{Removal, Retirement};
pub use self::operation::{HostOnly, Operation, OperationKind};
pub use self::order::Batch;
pub use self::preflight::blocker::PreflightBlocker;
pub use self::preflight::etcd_auth::token_key_place;
use self::preflight::hidden_data::HiddenHosts;
pub use self::recovery::from_database::{best_database, restore_from};
pub use self::recovery::from_snapshot::Restoration;
pub use self::recovery::from_survivor::{ForceSingleMember, SurvivorRank};
pub use self::recovery::restart_notice;
pub use self::renumber::operations::Renumbering;
pub use self::renumber::without_quorum::NewIdentity;
pub use self::result::Plan;
pub use self::resume::resume;
pub use self::rolling::{
    Defragmentation, Disarming, Downgrade, Renewal, ResumedRoll, Roll, SettingChange, Source, reclaimable,
};
pub use self::space::is_full;
pub use self::spares::settle_spares;
pub use self::status_warnings::{diagnose, split_off_hosts};
pub use self::tls::ca_key::{KeyCopy, key_warning};
pub use self::tls::key_deletion::{KeptKey, KeyDeletion};
pub use self::tls::policy::{Signing, signing_for};
pub use self::users::{AuthSwitch, UserChange, UserChanges};
use crate::model::Observation;
use crate::spec::ClusterSpec;

/// A plan, or every reason for refusing one.
pub type Planned = Result<Plan, Vec<Blocker>>;

/// Runs the planner's stages in order. `Plan::batches` then says which playbook runs when, and on which hosts at once.
pub fn plan(spec: &ClusterSpec, observation: &Observation) -> Planned {
    // 1. Copied hosts are kept from their original, an interrupted roll is finished, and members move to their new
    //    addresses, each in a plan of its own. `restart`, `defrag` and `rotate-certs` also end here, because they don't
    //    change the membership.
    let first = renumber::copies::check(spec, observation)
        .or_else(|| rolling::plan_unfinished_roll_or_maintenance(spec, observation))
        .or_else(|| renumber::plan_moves(spec, observation));
    if let Some(plan) = first {
        return renumber::copies::refuse_changes_through_a_copy(
            observation,
            clients::add_patroni_pauses(spec, observation, plan?),
        );
    }

    // 2. Narrow the inputs to what this run can do about the membership now.
    let membership_spec = &rolling::spec_for_new_members(spec, observation);
    let hidden = HiddenHosts::new(membership_spec, observation);
    let bootstrap = BootstrapPhase::new(membership_spec, &hidden.observation);
    let limit = Limit::new(&bootstrap.spec, &bootstrap.observation);

    // 3. Create the cluster, or else grow, repair, shrink, recover or restore it. Check that the narrowing was safe.
    let planned = match create::plan(membership_spec, &hidden.observation) {
        Some(creation) => creation.and_then(|plan| limit::refuse_partial_creation(membership_spec, plan)),
        None => {
            let planned = goal::plan_for_goal(&limit.spec, &limit.observation);
            limit.check(planned).and_then(|plan| bootstrap.complete(plan))
        }
    };
    let planned = hidden.check(planned);

    // 4. Apply `--only` and `--skip`. If the membership is refused, the clients may still be updated.
    let plan = planned
        .and_then(|plan| only_skip::apply(membership_spec, observation, plan))
        .map(goal::warn_of_even_size)
        .or_else(|blockers| clients::allow_clients_only(blockers, spec, observation))?;
    let plan = rolling::allow_joins_during_downgrade(plan, observation)?;

    // 5. Change the members that stay, and then etcd's users.
    let plan = rolling::add_rolls(spec, observation, plan)?;
    let plan = users::add_user_changes(spec, observation, plan)?;

    // 6. Fit each client's update in where it is needed.
    let plan = clients::schedule_clients(spec, observation, plan)?;
    let plan = rolling::prepend_alt_name_renewals(spec, observation, plan)?;
    let plan = renumber::postpone_moves(spec, observation, plan);
    renumber::copies::refuse_changes_through_a_copy(observation, clients::add_patroni_pauses(spec, observation, plan))
}
