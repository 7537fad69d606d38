//! Receives the cluster's revisions from one member at a time, and checks that they continue the chain.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::future::select_ok;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::chain::Chain;
use super::{MOST_ROUNDS, Schedule, TICK, retry};
use crate::backup::{has_lost_majority, now_ms};
use crate::commands::backup::save::{Saver, live_hash};
use crate::etcd::database::Revision;
use crate::etcd::{Answer, CallError, Client, MemberId, Version};
use crate::observe::ConnectedCluster;
use crate::problem::{Problem, Result};

/// A watch that brings nothing for this long, while its member has later revisions, is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
/// A snapshot has just been compared with its member's hash. For this long, the watch can start without another comparison,
/// which takes seconds on a large database.
const FRESH_SNAPSHOT: Duration = Duration::from_secs(5);
/// If the follower has heard nothing for this long, it may have been suspended while revisions were waiting.
const LONGEST_SILENCE_MS: i64 = 5000;
const MOST_KNOWN_LEASES: usize = 100_000;
const LEASES_AT_ONCE: usize = 32;
pub const HASH_MISMATCH: &str = "the saved changes DO NOT MATCH the cluster's hash";

pub struct Member {
    host: String,
    client: Client,
}

/// Why the chain can't be continued without a new snapshot.
pub enum WatchEnd {
    /// The cluster has compacted or skipped a revision that the chain needs.
    MissedRevision(i64),
    OtherHistory(&'static str),
}

impl WatchEnd {
    pub fn warning(&self) -> Problem {
        Problem::new(match self {
            Self::MissedRevision(number) => {
                format!("etcd no longer gives revision {number}, so a new snapshot is taken")
            }
            Self::OtherHistory(sign) => format!("{sign}, so a new timeline is started"),
        })
    }
}

impl Member {
    pub fn all_of(connected: &ConnectedCluster) -> Vec<Self> {
        let Ok(cluster) = &connected.observation.cluster else { return Vec::new() };
        let voters = cluster.voters().filter(|observed| !cluster.is_odd_one_out(observed));
        let member = |observed| Some((connected.route_to(cluster, observed).ok()?, observed));
        voters.filter_map(member).map(|(route, one)| Self { host: one.name(), client: Client::new(route) }).collect()
    }

    async fn healthy_answer(&self) -> Result<Answer> {
        let answer = self.client.ask().await.map_err(|error| Problem::from(error).at(&self.host))?;
        match &answer.unhealthy_reason {
            Some(reason) => Err(Problem::new(reason).at(&self.host)),
            None => Ok(answer),
        }
    }
}

/// Returns the member that is the first to answer that it is healthy.
async fn first_healthy(members: &[Member]) -> Result<(&Member, Answer)> {
    if members.is_empty() {
        return Err(Problem::new("no member can be reached"));
    }
    let asking = members.iter().map(|member| Box::pin(async move { Ok((member, member.healthy_answer().await?)) }));
    select_ok(asking).await.map(|(first, _)| first)
}

fn voters_in(answer: &Answer) -> Vec<MemberId> {
    answer.members.iter().filter(|member| !member.is_learner).map(|member| member.id).collect()
}

pub struct Receiver<'a> {
    saver: &'a Saver<'a>,
    chain: &'a Chain,
    auth_checksum: u32,
    /// No watch shows a change to the users or roles, so only a new snapshot saves it.
    pub has_auth_changed: Cell<bool>,
}

impl<'a> Receiver<'a> {
    pub fn new(saver: &'a Saver<'a>, chain: &'a Chain, auth_checksum: u32) -> Self {
        Self { saver, chain, auth_checksum, has_auth_changed: Cell::new(false) }
    }

    pub async fn run(&self, mut members: Vec<Member>, snapshot_checked: Instant) -> Result<WatchEnd> {
        let mut last_failure = Problem::default();
        for round in 0..MOST_ROUNDS {
            let started = Instant::now();
            let is_fresh = || round == 0 && snapshot_checked.elapsed() < FRESH_SNAPSHOT;
            let failure = match first_healthy(&members).await {
                Ok((member, answer)) => match self.receive_from(member, &answer, is_fresh()).await {
                    Ok(end) => return Ok(end),
                    Err(problem) => problem.at(&member.host),
                },
                Err(problem) => problem,
            };
            if failure != last_failure {
                self.saver.report.retrying("the changes can't be received", &failure);
                last_failure = failure;
            }
            // After a watch that has worked for a while, another member is tried at once. Observing the hosts is slower,
            // above all while one is down, but it finds new members and new credentials.
            if started.elapsed() < 3 * TICK || first_healthy(&members).await.is_err() {
                sleep(TICK).await;
                self.saver.connections.forget_failures();
                let observing = retry(self.saver, "the hosts can't be inspected", async || self.saver.observe().await);
                members = Member::all_of(&observing.await?);
            }
        }
        Err(last_failure)
    }

    async fn receive_from(&self, member: &Member, answer: &Answer, is_fresh: bool) -> Result<WatchEnd> {
        if let Some(sign) = self.sign_of_other_history(&member.client, answer, is_fresh).await? {
            return Ok(WatchEnd::OtherHistory(sign));
        }
        self.saver.report.following(&member.host, self.chain.received.get());
        tokio::select! {
            end = self.watch(&member.client) => end,
            end = self.check_regularly(member, answer.status.version) => end,
            end = self.compare_hashes_regularly(&member.client) => end,
        }
    }

    /// The cluster may have been restored or recovered while it was out of reach.
    async fn sign_of_other_history(
        &self,
        client: &Client,
        answer: &Answer,
        is_fresh: bool,
    ) -> Result<Option<&'static str>> {
        Ok(if answer.status.cluster != self.chain.cluster_id {
            Some("the cluster has another ID now")
        } else if has_lost_majority(&self.chain.voters.borrow(), &voters_in(answer)) {
            Some("half or more of the voters are gone, as after a recovery")
        } else if client.status().await?.revision < self.chain.received.get() {
            Some("the cluster's revision has gone back")
        } else if is_fresh {
            None
        } else {
            self.compare_hashes(client).await?
        })
    }

    async fn compare_hashes_regularly(&self, client: &Client) -> Result<WatchEnd> {
        let (mut schedule, mut hashed) = (Schedule::up_to(300), self.chain.received.get());
        for _ in 0..MOST_ROUNDS {
            sleep(TICK).await;
            let received = self.chain.received.get();
            if received != hashed && schedule.is_due() {
                hashed = received;
                if let Some(sign) = self.compare_hashes(client).await? {
                    return Ok(WatchEnd::OtherHistory(sign));
                }
            }
        }
        Err(Problem::new("the watch has run for as long as it may"))
    }

    async fn compare_hashes(&self, client: &Client) -> Result<Option<&'static str>> {
        let Some(live) = live_hash(client, self.chain.received.get()).await? else { return Ok(None) };
        Ok(self.chain.differs_from(live).await?.then_some(HASH_MISMATCH))
    }

    async fn watch(&self, client: &Client) -> Result<WatchEnd> {
        let (next, mut lease_ttls) = (|| self.chain.received.get() + 1, HashMap::new());
        let watching = async {
            let (written_unwatched, caught_up_ms) = (client.status().await?.revision, self.chain.caught_up_ms.get());
            let mut batches = std::pin::pin!(client.watch(next()).await?);
            let mut last_batch_ms = now_ms();
            while let Some(mut revisions) = batches.try_next().await? {
                let (time_ms, current_ms) = (now_ms(), self.chain.caught_up_ms.get());
                let heard_ms = current_ms.max(std::mem::replace(&mut last_batch_ms, time_ms));
                let late_since_ms = if time_ms - heard_ms > LONGEST_SILENCE_MS { heard_ms } else { 0 };
                add_lease_ttls(client, &mut revisions, &mut lease_ttls).await?;
                for revision in revisions {
                    if revision.number > next() {
                        return Ok(Ok(WatchEnd::MissedRevision(next())));
                    }
                    let earliest_ms = if revision.number <= written_unwatched { caught_up_ms } else { late_since_ms };
                    // Some releases of etcd repeat events. The hash shows if a repeated one was not the same.
                    if revision.number == next()
                        && let Err(problem) = self.chain.append(&Revision { time_ms, earliest_ms, ..revision })
                    {
                        return Ok(Err(problem));
                    }
                }
            }
            Ok(Err(Problem::new("etcd ended the watch")))
        };
        match watching.await {
            Err(error) if CallError::is_compacted(&error) => Ok(WatchEnd::MissedRevision(next())),
            ended => ended?,
        }
    }

    /// A watch on a member that is cut off, or whose host has lost power, only falls silent. So the member is asked.
    async fn check_regularly(&self, member: &Member, version: Version) -> Result<WatchEnd> {
        let (chain, client) = (self.chain, &member.client);
        let (mut auth_check, mut progress) = (Schedule::up_to(10), (chain.received.get(), Instant::now()));
        let mut earlier = None;
        for _ in 0..MOST_ROUNDS {
            let (asked_ms, answer) = (now_ms(), member.healthy_answer().await?);
            // A host that has come back may answer on the same connection for a cluster that was restored meanwhile.
            if answer.status.cluster != chain.cluster_id {
                return Err(Problem::new("it is in another cluster now"));
            }
            chain.voters.replace(voters_in(&answer));
            // The answer from one tick ago is the one that has had time to be saved.
            chain.last_seen.set(earlier.replace((asked_ms, answer.status.revision)));
            let received = chain.received.get();
            if received >= answer.status.revision {
                chain.caught_up_ms.set(asked_ms);
            } else if let Some((time_ms, _)) = chain.last_seen.get().filter(|(_, revision)| *revision <= received) {
                chain.caught_up_ms.set(time_ms);
            }
            if received >= answer.status.revision || received != progress.0 {
                progress = (received, Instant::now());
            } else if progress.1.elapsed() > STALL_TIMEOUT {
                return Err(Problem::new("its watch has stalled"));
            }
            if auth_check.is_due() && client.auth_checksum(version).await? != self.auth_checksum {
                self.has_auth_changed.set(true);
            }
            sleep(TICK).await;
        }
        Err(Problem::new("the watch has run for as long as it may"))
    }
}

/// No watch shows a lease being granted, so each new one is asked for its TTL.
async fn add_lease_ttls(
    client: &Client,
    revisions: &mut [Revision],
    known: &mut HashMap<i64, i64>,
) -> Result<(), CallError> {
    if known.len() > MOST_KNOWN_LEASES {
        known.clear();
    }
    let leases = revisions.iter().flat_map(|revision| &revision.events).map(|event| event.lease);
    let new: BTreeSet<i64> = leases.filter(|lease| *lease != 0 && !known.contains_key(lease)).collect();
    let ask = async |lease: i64| client.granted_ttl(lease).await.map(|ttl| (lease, ttl));
    let answers: Vec<_> = stream::iter(new).map(ask).buffer_unordered(LEASES_AT_ONCE).try_collect().await?;
    known.extend(answers.into_iter().filter_map(|(lease, ttl)| Some((lease, ttl?))));
    for event in revisions.iter_mut().flat_map(|revision| &mut revision.events) {
        event.lease_ttl = known.get(&event.lease).copied().unwrap_or_default();
    }
    Ok(())
}
