//! `recover`: plans making the most advanced survivor a cluster of one.

use serde::Serialize;

use super::quorum::quorum;
use super::roster::Candidate;
use super::way_back::BACKUP_MARGIN;
use super::{Blocker, Job, MemberConfig, Plan, Planner, restart_notice};
use crate::etcd::wal::{Log, Position};
use crate::etcd::{Alarm, Member};
use crate::host::BACKUP_ROOT;
use crate::observe::Seat;

#[derive(Clone, Debug, Serialize)]
pub struct Secession {
    #[serde(skip)]
    pub config: MemberConfig,
    /// Every member, the chosen one first.
    pub members: Vec<Standing>,
    /// A majority may have acknowledged a write that no survivor holds.
    pub may_lose_writes: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    pub host: String,
    pub position: Option<Position>,
    /// Why it can't be chosen.
    pub drawback: Option<String>,
}

struct Survivor<'a> {
    host: Candidate<'a>,
    seat: &'a Seat,
    log: &'a Log,
}

impl<'a> Planner<'a> {
    pub(super) fn recover(&mut self) -> Option<Plan> {
        let (cluster, roster) = (self.cluster, self.roster());
        if cluster.has_quorum() {
            return self.block(Blocker::HasQuorum);
        }
        if roster.gains_by_starting(cluster) {
            return self.block(Blocker::OnlyStopped(roster.stopped().map(|one| one.host.name.to_owned()).collect()));
        }
        self.require_unseen_minority();

        let mut survivors: Vec<Survivor<'a>> =
            cluster.seats.iter().filter_map(|seat| self.survivor(seat).ok()).collect();
        let is_accused = |survivor: &Survivor<'_>| cluster.is_accused(survivor.seat.member.id);
        let has_innocent = !survivors.iter().all(is_accused);
        survivors.retain(|survivor| !(has_innocent && is_accused(survivor)));
        let mut members: Vec<Standing> = cluster.seats.iter().map(|seat| self.standing(seat, &survivors)).collect();
        members.sort_by_key(|one| {
            (one.drawback.is_some(), std::cmp::Reverse(one.position), !self.is_wanted(&one.host), one.host.clone())
        });
        let chosen = members.first().and_then(|first| survivors.iter().find(|one| one.host.name == first.host));
        let Some(Survivor { host, seat, .. }) = chosen else {
            let line = |one: &Standing| format!("{}: {}", one.host, one.drawback.as_deref().unwrap_or_default());
            return self.block(Blocker::NoSurvivor(members.iter().map(line).collect()));
        };
        self.refuse_force_flag(&host.settled_as(seat)?);
        self.require_space(*host, BACKUP_ROOT, host.facts.data_bytes().saturating_add(BACKUP_MARGIN));

        // Every acknowledged write is on a majority, so enough survivors include one that has it.
        let voters = cluster.voters().count();
        let may_lose_writes = survivors.len() + quorum(voters) <= voters;
        if may_lose_writes {
            self.warn(restart_notice(self.wish));
        }
        let old_members: Vec<_> =
            self.candidates().into_iter().filter(|one| one.facts.holds_used_data() && self.is_kin(*one)).collect();
        let mut jobs = self.stops(old_members);
        jobs.push(Job::Recover(Secession { config: MemberConfig::as_found(*host), members, may_lose_writes }));
        let published = Member { name: MemberConfig::as_found(*host).name, ..seat.member.clone() };
        Some(self.followed_by(jobs, 1, self.regrowth(*host, published, cluster.has_alarm(Alarm::Corrupt))))
    }

    fn survivor(&self, seat: &'a Seat) -> Result<Survivor<'a>, String> {
        let host = self.host_of(seat).ok_or("it can't be seen")?;
        if self.is_to_be_rebuilt(host) {
            return Err("it is to be rebuilt".into());
        }
        match &host.facts.log {
            Some(Ok(log)) if self.has_intact_data(host, seat) && log.can_secede() => Ok(Survivor { host, seat, log }),
            Some(Ok(_)) if self.has_intact_data(host, seat) => Err("it is not a voter".into()),
            Some(Err(damage)) => Err(format!("its data is damaged: {damage}")),
            _ if host.facts.holds_used_data() => Err("no unit on its host would start with this member's data".into()),
            _ => Err("its host has no data".into()),
        }
    }

    fn standing(&self, seat: &'a Seat, survivors: &[Survivor<'_>]) -> Standing {
        let survivor = survivors.iter().find(|survivor| survivor.seat.member.id == seat.member.id);
        let own_log = || self.host_of(seat).filter(|host| self.has_intact_data(*host, seat))?.facts.log();
        let drawback = || self.survivor(seat).err().unwrap_or_else(|| "the CORRUPT alarm names it".into());
        Standing {
            host: seat.name(),
            position: survivor.map(|survivor| survivor.log).or_else(own_log).map(|log| log.position),
            drawback: survivor.is_none().then(drawback),
        }
    }
}
