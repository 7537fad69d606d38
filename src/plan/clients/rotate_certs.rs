//! The clients' share of `rotate-certs`. Their lists stay as they are.

use super::client_state::Follower;
use super::projected_members::{Post, Posts};
use super::restriction::Restriction;
use super::tls::Grant;
use super::update::Occasion;
use super::{Repointing, Setting};
use crate::model::clients::ProgramKind;
use crate::model::{CaRotation, KnownAuthority, Observation, Observed};
use crate::pki::Certificate;
use crate::plan::{Blocker, Job, Plan};
use crate::problem::Problem;
use crate::spec::Wish;

pub enum Turnover<'a> {
    /// Certificates that expire within so many seconds, or all.
    Renew { margin: Option<i64> },
    /// Trust the new CA too, and have a certificate from it.
    Adopt(&'a CaRotation),
    /// Stop trusting the old CAs.
    Drop(&'a CaRotation),
}

/// What clients must trust afterwards. Unlike Go, OpenSSL accepts a chain only if it trusts the root.
pub fn new_ca_with_issuers(rotation: &CaRotation, known: &[KnownAuthority]) -> Vec<Certificate> {
    let known = known.iter().map(|known| &known.certificate).chain(&rotation.old);
    rotation.new.with_issuers(known).into_iter().cloned().collect()
}

impl Turnover<'_> {
    /// Adds to `grant` for a client that has these. Fails with what stands in the way.
    pub(super) fn extend(
        &self,
        grant: &mut Grant,
        (chain, trust): (&[Certificate], &[Certificate]),
        known: &[KnownAuthority],
        now: i64,
    ) -> Result<(), String> {
        let signer = match (self, chain) {
            (Self::Drop(rotation), _) => {
                let needed = new_ca_with_issuers(rotation, known);
                let is_dropped = |ca: &&Certificate| rotation.old.contains(ca) && !needed.contains(ca);
                grant.dropped = trust.iter().filter(is_dropped).cloned().collect();
                return Ok(());
            }
            (Self::Adopt(rotation), [leaf, ..]) if !rotation.new_authorities().any(|new| leaf.was_issued_by(new)) => {
                // A CA that issues only clients' certificates is not replaced.
                let old = chain.iter().find_map(|link| rotation.old.iter().find(|ca| link.was_issued_by(ca)));
                let Some(old) = old else { return Ok(()) };
                grant.sponsor = rotation.is_old_shared.then(|| old.clone().into());
                &rotation.new
            }
            (Self::Renew { margin }, [leaf, ..])
                if margin.is_none_or(|one| leaf.not_after <= now.saturating_add(one)) =>
            {
                let issuer =
                    known.iter().find(|known| !known.keys.is_empty() && leaf.was_issued_by(&known.certificate));
                &issuer.ok_or("no listed host has the key of its certificate's CA")?.certificate
            }
            _ => return Ok(()),
        };
        // One that is to be replaced anyway keeps none of its names.
        (grant.renews, grant.signer) = (grant.signer.is_none(), Some(signer.clone().into()));
        Ok(())
    }
}

fn setting_for<'a>(wish: &'a Wish, observation: &'a Observation, turnover: &'a Turnover<'a>) -> (Setting<'a>, Posts) {
    let adopted = match turnover {
        Turnover::Adopt(rotation) => Some(new_ca_with_issuers(rotation, &observation.authorities)),
        _ => None,
    };
    let plan = Plan { client_bundle: adopted, ..Plan::default() };
    let setting = Setting { turnover: Some(turnover), ..Setting::new(wish, observation, &plan) };
    let posts = Posts::new(&setting, &plan.cluster_in(observation), &[]);
    (setting, posts)
}

/// For the clients outside the inventory that may still depend on the old CA.
pub fn unlisted_with_old_ca(wish: &Wish, observation: &Observation, rotation: &CaRotation) -> Vec<Blocker> {
    let (turnover, restriction) = (Turnover::Adopt(rotation), Restriction::DropsOldCa);
    let (setting, posts) = setting_for(wish, observation, &turnover);
    let mut blockers = setting.connections_hit_by(restriction, posts.demands_login);
    for mut follower in setting.unlisted_followers(&posts) {
        if !matches!(follower.turn(None, &posts, &setting, Occasion::Any), Ok(None)) {
            blockers.push(restriction.waits_for(follower.host, &follower.program.kind.to_string()));
        }
    }
    blockers
}

/// The turns, and why any client can have none.
pub fn turn_over(wish: &Wish, observation: &Observation, turnover: &Turnover<'_>) -> (Vec<Job>, Vec<Problem>) {
    let (setting, posts) = setting_for(wish, observation, turnover);
    let members: Vec<&Post> = posts.all.iter().filter(|post| post.votes).collect();
    let changes_ca = !matches!(turnover, Turnover::Renew { .. });
    let (mut followers, mut obstacles) = (Vec::new(), Vec::new());
    let mut object = |host: &str, why: &str| {
        let problem = Problem::new(format!("this client's certificates can't be seen to: {why}")).at(host);
        obstacles.push(problem.remedy(format!("Mend that, or go ahead without it: add --limit '!{host}'.")));
    };
    for (host, client) in wish.clients.iter().filter(|(host, _)| !wish.orders.spared_clients.contains(*host)) {
        let facts = match observation.clients.get(host) {
            Some(Observed::Known(facts)) => facts,
            Some(Observed::Unknown(problem)) => {
                object(host, &problem.cause);
                continue;
            }
            None => continue,
        };
        for program in facts.programs.iter().filter(|program| program.kind != ProgramKind::Kubeadm) {
            let follower = Follower::new(host, client, facts, program, &posts);
            match &program.obstacle {
                Some(why) => object(host, why),
                None if follower.credentials.trusts_only_others(&members) => {}
                None if let Some(sign) = follower.sign_of_another_cluster(&posts, &members, false) => {
                    object(host, &format!("it {sign}"));
                }
                None if changes_ca && program.tls_files.ca.is_none() && !follower.is_plain() => {
                    object(host, "it names no CA file");
                }
                None => followers.push(follower),
            }
        }
    }
    followers.sort_by_key(Follower::rank);
    // Within a plan, a host's turns must be told apart by their numbers.
    let first = if matches!(turnover, Turnover::Drop(_)) { followers.len() } else { 0 };
    let mut turns = Vec::new();
    for follower in &mut followers {
        match follower.turn(None, &posts, &setting, Occasion::Any) {
            Ok(turn) => {
                turns.extend(turn.map(|turn| Job::Repoint(Repointing { turn: first + turns.len() + 1, ..turn })))
            }
            Err(why) => object(follower.host, &why),
        }
    }
    (turns, obstacles)
}
