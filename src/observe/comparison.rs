//! Compares the members' data, while they go on serving.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use serde::Serialize;

use super::{Cluster, Seat, Sighting};
use crate::etcd::{Client, Feature};
use crate::problem::{Problem, Result};

/// A member may lag, or be compacting.
const MOST_TRIES: usize = 10;
const PAUSE: Duration = Duration::from_millis(300);

/// The serialized field names are public.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub revision: i64,
    /// `hash`, or on etcd 3.2 `key_count`.
    pub method: &'static str,
    /// By host.
    pub values: BTreeMap<String, i64>,
    pub agree: bool,
}

impl Comparison {
    pub fn discord(&self) -> Option<Problem> {
        let is_odd =
            |value: &i64| 2 * self.values.values().filter(|other| *other == value).count() <= self.values.len();
        let odd: Vec<&str> =
            self.values.iter().filter(|(_, value)| is_odd(value)).map(|(host, _)| host.as_str()).collect();
        let remedy = match odd.len() < self.values.len() {
            true => format!("Rebuild what differs from the majority: `scaleup --replace {}`.", odd.join(",")),
            false => {
                "No majority agrees. Decide whose data is right, and name the others with `scaleup --replace`.".into()
            }
        };
        let lines = self.values.iter().map(|(host, value)| format!("{host}: {value}"));
        let problem = Problem::new(format!("the members' data differs at revision {}", self.revision));
        (!self.agree).then(|| problem.evidence(lines).remedy(remedy))
    }
}

impl Sighting {
    /// Of the healthy voters.
    pub async fn compare(&self, cluster: &Cluster) -> Result<Comparison> {
        let seats: Vec<&Seat> = cluster.voters().filter(|seat| seat.is_healthy()).collect();
        let client = |seat: &&Seat| Ok((seat.name(), Client::new(self.route_to(cluster, seat)?)));
        let clients: BTreeMap<String, Client> = seats.iter().map(client).collect::<Result<_>>()?;
        let can_hash = seats.iter().filter_map(|seat| seat.status()).all(|one| one.version.has(Feature::HashKv));
        let mut compared = compare_once(&clients, can_hash).await;
        for _ in 1..MOST_TRIES {
            if compared.is_ok() || clients.is_empty() {
                break;
            }
            tokio::time::sleep(PAUSE).await;
            compared = compare_once(&clients, can_hash).await;
        }
        compared.map_err(|problem| problem.context("the members' data can't be compared").remedy("Run this again."))
    }
}

async fn compare_once(clients: &BTreeMap<String, Client>, can_hash: bool) -> Result<Comparison> {
    let statuses = try_join_all(clients.values().map(Client::status)).await?;
    let revision = statuses.iter().map(|status| status.revision).min();
    let revision = revision.ok_or_else(|| Problem::new("no voter is healthy"))?;
    let is_quiet = statuses.iter().all(|status| status.revision == revision);
    let take = async |client: &Client| {
        if !can_hash {
            return Ok((client.count_keys(revision).await?, 0));
        }
        // Before 3.4.27 and 3.5.10, the revision that was compacted can be asked for only as the latest.
        let (hash, compacted) = match client.hash(revision).await {
            Err(error) if is_quiet && error.to_string().contains("compacted") => {
                let latest = client.hash(0).await?;
                (client.status().await?.revision == revision).then_some(latest).ok_or(error)?
            }
            hashed => hashed?,
        };
        Ok::<_, Problem>((i64::from(hash), compacted))
    };
    let taken = try_join_all(clients.values().map(take)).await?;
    if taken.windows(2).any(|pair| pair[0].1 != pair[1].1) {
        return Err(Problem::new("they have compacted up to different revisions"));
    }
    Ok(Comparison {
        revision,
        method: if can_hash { "hash" } else { "key_count" },
        agree: taken.windows(2).all(|pair| pair[0] == pair[1]),
        values: clients.keys().cloned().zip(taken.into_iter().map(|(value, _)| value)).collect(),
    })
}
