//! Every comparison of a running member's data: with other members', and with a stored database.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::etcd::Version;
use crate::etcd::database::Summary;
use crate::etcd::spool::Spool;
use crate::etcd::{CallError, Client, Feature, Status, spool};
use crate::problem::{Problem, Result};

/// The comparison is retried because a member may be lagging or compacting.
const MOST_TRIES: usize = 10;
/// etcd takes this revision to mean its latest.
const LATEST: i64 = 0;
const PAUSE: Duration = Duration::from_millis(300);

/// The result of comparing the members' data. The serialized field names are public.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    pub revision: i64,
    pub method: Method,
    /// Each host's result. With `records`, members that hold the same data have the same number.
    pub values: BTreeMap<String, i64>,
    pub agree: bool,
    /// Each host's hash. The hashes are equal where the members agree.
    pub kv_hashes: BTreeMap<String, KvHash>,
    /// Which keys differ.
    pub evidence: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvHash {
    pub revision: i64,
    pub hash: u32,
}

/// How data is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// By etcd's own hash of the history since the last compaction.
    #[default]
    Hash,
    /// By the number of keys, which is all that etcd 3.2 and a learner can be asked for.
    KeyCount,
    /// By reading whole snapshots.
    Records,
}

impl Method {
    fn for_versions(mut versions: impl Iterator<Item = Version>) -> Self {
        if versions.all(|version| version.has(Feature::HashKv)) { Self::Hash } else { Self::KeyCount }
    }

    /// Returns a member's hash or key count at a revision, and the compaction that a hash starts from.
    async fn measure(self, client: &Client, revision: i64) -> Result<(i64, i64), CallError> {
        match self {
            Self::Hash => client.hash(revision).await.map(|(hash, compacted)| (i64::from(hash), compacted)),
            Self::KeyCount | Self::Records => Ok((client.count_keys(revision).await?, 0)),
        }
    }
}

/// Returns the hash of all that a member holds. Such hashes can be compared only while nothing is written, as under the
/// CORRUPT alarm. `status` is the member's own.
pub async fn latest_hash(client: &Client, status: &Status) -> Result<KvHash, CallError> {
    Ok(KvHash { revision: status.revision, hash: Method::Hash.measure(client, LATEST).await?.0 as u32 })
}

/// Returns the number of keys that each of two members had at a revision.
pub async fn key_counts(clients: [&Client; 2], revision: i64) -> Result<(i64, i64), CallError> {
    let [first, second] = clients.map(|client| Method::KeyCount.measure(client, revision));
    tokio::try_join!(first, second).map(|((first, _), (second, _))| (first, second))
}

/// Whether a member held the same data as a stored database, at that database's revision. Returns `None` if the two have
/// compacted to different revisions, since their hashes can't be compared then.
pub async fn matches_database(
    client: &Client,
    version: Version,
    database: &Summary,
) -> Result<Option<bool>, CallError> {
    let method = Method::for_versions([version].into_iter());
    let (value, compacted) = method.measure(client, database.revision).await?;
    if method == Method::KeyCount {
        return Ok(Some(value as u64 == database.key_count));
    }
    let is_comparable = [database.compacted, database.finished_compaction] == [compacted.max(0); 2];
    Ok(is_comparable.then_some(value == i64::from(database.hash)))
}

impl Comparison {
    /// `leads` comes from `revision_leads`. For each member, it is how many more revisions that member made of the same
    /// log entries than the others did.
    fn new(revision: i64, method: Method, clients: &Clients, values: &[i64], leads: &[i64]) -> Self {
        let kv_hash =
            |(value, lead): (&i64, &i64)| KvHash { revision: revision.saturating_add(*lead), hash: *value as u32 };
        let kv_hashes: Vec<KvHash> = values.iter().zip(leads).map(kv_hash).collect();
        Self {
            revision,
            method,
            values: clients.keys().cloned().zip(values.iter().copied()).collect(),
            agree: kv_hashes.windows(2).all(|pair| pair[0] == pair[1]),
            kv_hashes: clients.keys().cloned().zip(kv_hashes).collect(),
            evidence: Vec::new(),
        }
    }
}

pub type Clients = BTreeMap<String, Client>;

/// Compares the data of the members in `clients`, which is keyed by host. If `is_thorough` is set and hashes can't
/// settle the question, it compares whole snapshots.
pub async fn compare(clients: &Clients, is_thorough: bool) -> Result<Comparison> {
    let failed = |problem: Problem| {
        let remedy =
            "Run this again. If it keeps failing for one member, rebuild that member with `scaleup --replace HOST`.";
        problem.context("the members' data can't be compared").remedy(remedy)
    };
    let mut quick = compare_hashes(clients).await;
    for _ in 1..MOST_TRIES {
        if quick.as_ref().map_or_else(CallError::is_denial, Option::is_some) {
            break;
        }
        tokio::time::sleep(PAUSE).await;
        quick = compare_hashes(clients).await;
    }
    match quick.map_err(|error| failed(error.into()))? {
        Some(quick) if quick.agree && (quick.method == Method::Hash || !is_thorough) => Ok(quick),
        // The differing keys are only evidence, so the mismatch is reported even if they can't be read.
        Some(quick) if !quick.agree => {
            let evidence = compare_records(clients).await.map(|records| records.evidence).unwrap_or_default();
            Ok(Comparison { evidence, ..quick })
        }
        Some(quick) => compare_records(clients).await.map(|all| if all.agree { quick } else { all }).map_err(failed),
        None if is_thorough => compare_records(clients).await.map_err(failed),
        None => Err(failed(Problem::new("the members have compacted up to different revisions"))),
    }
}

/// Compares the members' hashes, or their key counts if etcd is too old to hash. Returns `None` if the members have
/// compacted to different revisions, since their hashes can't be compared then.
async fn compare_hashes(clients: &Clients) -> Result<Option<Comparison>, CallError> {
    let statuses = try_join_all(clients.values().map(Client::status)).await?;
    let revision = statuses.iter().map(|status| status.revision).min().unwrap_or_default();
    let is_quiet = statuses.iter().all(|status| status.revision == revision);
    let method = Method::for_versions(statuses.iter().map(|status| status.version));
    let take = async |client: &Client| match method.measure(client, revision).await {
        // Before 3.4.27 and 3.5.10, the revision that was compacted can be asked for only as the latest.
        Err(error) if method == Method::Hash && is_quiet && error.is_compacted() => {
            let latest = method.measure(client, LATEST).await?;
            Ok((client.status().await?.revision == revision).then_some(latest))
        }
        Err(error) if method == Method::Hash && error.is_compacted() => Ok(None),
        measured => measured.map(Some),
    };
    let take_on = async |(host, client): (&String, &Client)| take(client).await.map_err(|error| error.on(host));
    let taken: Option<Vec<(i64, i64)>> = try_join_all(clients.iter().map(take_on)).await?.into_iter().collect();
    let Some(taken) = taken.filter(|taken| taken.windows(2).all(|pair| pair[0].1 == pair[1].1)) else {
        return Ok(None);
    };
    let values: Vec<i64> = taken.into_iter().map(|(value, _)| value).collect();
    let leads = revision_leads(clients, &statuses).await?;
    Ok(Some(Comparison::new(revision, method, clients, &values, &leads)))
}

/// Returns, for each member, how many revisions it had in `earlier` that another member still lacks after applying
/// every committed entry. In a sound cluster these are all 0, however busy it is.
pub async fn revision_leads(clients: &Clients, earlier: &[Status]) -> Result<Vec<i64>, CallError> {
    if earlier.windows(2).all(|pair| pair[0].revision == pair[1].revision) {
        return Ok(vec![0; earlier.len()]);
    }
    let caught_up = async |client: &Client| match client.ask().await?.unhealthy_reason {
        Some(unhealthy_reason) => Err(CallError::Unknown(unhealthy_reason)),
        None => Ok(client.status().await?.revision),
    };
    let later = try_join_all(clients.values().map(caught_up)).await?;
    let least = later.iter().copied().min().unwrap_or_default();
    // While writes go on, two members that agree would get different leads, so a lead is then capped at 1.
    let is_quiet = earlier.iter().map(|status| status.revision).eq(later);
    let most = if is_quiet { i64::MAX } else { 1 };
    Ok(earlier.iter().map(|status| status.revision.saturating_sub(least).clamp(0, most)).collect())
}

async fn compare_records(clients: &Clients) -> Result<Comparison> {
    let mut copies = Vec::new();
    for (host, client) in clients {
        let copy = Spool::receive(client.snapshot().await?.map_err(Problem::from)).await;
        copies.push((host, copy.map_err(|problem| problem.at(host))?));
    }
    // Each member gets the index of the first member that has the same data.
    let (mut numbers, mut evidence) = (Vec::<i64>::new(), Vec::new());
    for (at, (host, own)) in copies.iter().enumerate() {
        let mut number = at as i64;
        for (earlier, (other, theirs)) in copies[..at].iter().enumerate().filter(|(at, _)| numbers[*at] == *at as i64) {
            let difference = spool::difference(own, theirs).await?.with_missing_revisions(&own.1, &theirs.1);
            if !difference.is_any() {
                number = earlier as i64;
                break;
            }
            evidence.extend(difference.lines().into_iter().map(|line| format!("{other} and {host}: {line}")));
        }
        numbers.push(number);
    }
    let revision = copies.iter().map(|(_, (_, summary))| summary.revision).min().unwrap_or_default();
    Ok(Comparison {
        evidence,
        ..Comparison::new(revision, Method::Records, clients, &numbers, &vec![0; numbers.len()])
    })
}
