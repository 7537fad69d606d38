//! A host that a run works on, with what the run has done there so far.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, Serde};
use serde_json::json;
use tokio::sync::OnceCell;

use super::Inputs;
use crate::etcd::{ClusterId, Member, MemberId, Reign};
use crate::host::Host;
use crate::inventory::HostScope;
use crate::observe::HostFacts;
use crate::pki::Identity;
use crate::plan::{Conversion, Job, Join, MemberConfig};
use crate::problem::{Problem, Result};

pub struct Target<'a> {
    pub job: &'a Job,
    pub config: &'a MemberConfig,
    pub host: Rc<Host>,
    pub facts: &'a HostFacts,
    variables: HostScope,
    cluster: ClusterId,
    opens_ports: bool,
    pub progress: Progress,
}

#[derive(Default)]
pub struct Progress {
    pub registered: RefCell<BTreeMap<String, Value>>,
    pub written_files: RefCell<BTreeSet<String>>,
    pub has_announced_backups: Cell<bool>,
    pub has_old_files_back: Cell<bool>,
    /// The server's and the peer's, once chosen or issued.
    pub identities: [OnceCell<Option<Identity>>; 2],
    /// Foreseen at first, then as the cluster lists it.
    pub initial_cluster: RefCell<String>,
    pub member_id: Cell<Option<MemberId>>,
    /// Its ID before a failed join was undone.
    pub former_id: Cell<Option<MemberId>>,
    /// A member at its peer URL is this run's to finish or to remove.
    pub owns_registration: Cell<bool>,
    /// When the sole member was last seen to lead, in a join that costs it quorum.
    pub sole_members_reign: RefCell<Option<Reign>>,
    pub is_on_trial: Cell<bool>,
    pub has_failed: Cell<bool>,
    pub has_restarted: Cell<bool>,
    pub is_stopped_for_good: Cell<bool>,
    /// Set by a snapshot. The store must never be seen below it.
    pub snapshot_revision: Cell<Option<i64>>,
    /// The host's time when etcd was last started for real, or on trial.
    pub started_at: Cell<Option<i64>>,
    pub has_started: Cell<bool>,
}

/// What a config is rendered for: the real thing, or a trial.
pub struct Start<'c> {
    pub config: &'c MemberConfig,
    pub initial_cluster: String,
    pub state: &'static str,
}

impl<'a> Target<'a> {
    pub fn all(inputs: &Inputs<'a>) -> Result<Vec<Self>> {
        let mut members: Vec<Member> = inputs.cluster.seats.iter().map(|seat| seat.member.clone()).collect();
        let mut targets = Vec::new();
        for job in &inputs.plan.jobs {
            let config = job.config();
            let is_new = job.join().is_some_and(|join| !join.is_registered) || matches!(job, Job::Restore(_));
            let seat = inputs.cluster.seat_of(&config.host).map(|seat| seat.member.id).filter(|_| !is_new);
            let id = seat.unwrap_or(MemberId(targets.len() as u64));
            let own = Member {
                id,
                name: config.name.clone(),
                peer_urls: vec![config.peer.url.to_string()],
                ..Member::default()
            };
            match job {
                Job::Remove(removal) => members.retain(|member| member.id != removal.member_id),
                Job::Prepare(_) | Job::Restore(_) => members = vec![own],
                Job::Convert(_) | Job::Join(_) => {
                    members.retain(|member| member.id != id);
                    members.push(own);
                }
                _ => {}
            }
            let progress = Progress {
                initial_cluster: initial_cluster(&members, id, &config.name).into(),
                member_id: seat.into(),
                owns_registration: job.join().is_some_and(|join| join.is_registered).into(),
                ..Progress::default()
            };
            let name = &config.host;
            let found = inputs
                .sighting
                .hosts
                .get(name)
                .zip(inputs.sighting.observation.host(name))
                .zip(HostScope::new(inputs.inventory, name));
            let ((host, facts), variables) =
                found.ok_or_else(|| Problem::new("this host was not observed").at(name))?;
            targets.push(Self {
                job,
                config,
                host: host.clone(),
                facts,
                variables,
                cluster: inputs.cluster.id,
                opens_ports: inputs.plan.opens_ports_in(job),
                progress,
            });
        }
        Ok(targets)
    }

    pub fn host_name(&self) -> &'a str {
        &self.config.host
    }

    pub fn join(&self) -> Option<&'a Join> {
        self.job.join()
    }

    pub fn conversion(&self) -> Option<&'a Conversion> {
        if let Job::Convert(conversion) = self.job { Some(conversion) } else { None }
    }

    pub fn has_snapshot(&self) -> bool {
        self.progress.snapshot_revision.get().is_some()
    }

    /// `existing` even for a converted member, so that with its data lost it can't found an empty cluster.
    pub fn start(&self) -> Start<'a> {
        Start {
            config: self.config,
            initial_cluster: self.progress.initial_cluster.borrow().clone(),
            state: "existing",
        }
    }

    pub fn scope(&self) -> Value {
        self.scope_for(&self.start())
    }

    pub fn scope_for(&self, start: &Start<'_>) -> Value {
        let (mut operation, mut member) = (json!(self.job), json!(start.config));
        operation["has_restarted"] = self.progress.has_restarted.get().into();
        operation["opens_ports"] = self.opens_ports.into();
        member["id"] = json!(self.progress.member_id.get());
        let cluster = json!({ "id": self.cluster, "initial_cluster": start.initial_cluster, "initial_cluster_state": start.state });
        let mut own = self.progress.registered.borrow().clone();
        own.extend(
            [("member", member), ("cluster", cluster), ("operation", operation)]
                .map(|(name, value)| (name.to_owned(), Value::from(Serde(value)))),
        );
        Value::from_object(Scope { own, inventory: self.variables.to_jinja() })
    }
}

/// Every registered member, started or not, under distinct names and with its URLs as stored.
pub fn initial_cluster(members: &[Member], own: MemberId, own_name: &str) -> String {
    let mut taken = BTreeSet::from([own_name.to_owned()]);
    let mut entries = Vec::new();
    for member in members {
        let name = match member.label() {
            _ if member.id == own => own_name.to_owned(),
            label if !label.contains([',', '=', '&', ';', '%', '+']) && taken.insert(label.clone()) => label,
            _ => member.id.to_string(),
        };
        entries.extend(member.peer_urls.iter().map(|url| format!("{name}={url}")));
    }
    entries.sort();
    entries.join(",")
}

/// The run's own names, and behind them the inventory's, still unexpanded.
#[derive(Debug)]
struct Scope {
    own: BTreeMap<String, Value>,
    inventory: Value,
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.own.get(key.as_str()?).cloned().or_else(|| self.inventory.as_object()?.get_value(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_initial_cluster_lists_unnamed_and_like_named_members() {
        let member = |id: u64, name: &str| Member {
            id: MemberId(id),
            name: name.into(),
            peer_urls: vec![format!("http://192.0.2.{id}:2380")],
            client_urls: Vec::new(),
            is_learner: false,
        };
        let members = [member(1, "default"), member(2, "default"), member(3, ""), member(4, "")];
        assert_eq!(
            initial_cluster(&members, MemberId(4), "new"),
            "2=http://192.0.2.2:2380,3=http://192.0.2.3:2380,default=http://192.0.2.1:2380,new=http://192.0.2.4:2380"
        );
    }
}
