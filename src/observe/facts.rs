//! What was seen. Plain data, with no secrets and no connections.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::address::Address;
use crate::etcd::{Alarm, Answer, ClusterId, Member, MemberId, Role, Status};
use crate::host::{DataFolder, Inspection, Installation, Survey};
use crate::pki::Certificate;
use crate::problem::{Problem, Result};

/// What could not be learned is a state of its own, never taken for "empty" or "dead".
#[derive(Clone, Debug)]
pub enum Observed<T> {
    Known(T),
    Unknown(Problem),
}

impl<T> Observed<T> {
    pub fn known(&self) -> Option<&T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    pub fn why_unknown(&self) -> Option<&Problem> {
        if let Self::Unknown(problem) = self { Some(problem) } else { None }
    }
}

impl<T> From<Result<T>> for Observed<T> {
    fn from(result: Result<T>) -> Self {
        result.map_or_else(Self::Unknown, Self::Known)
    }
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub hosts: BTreeMap<String, Observed<HostFacts>>,
    pub cluster: Result<Cluster, NoCluster>,
    pub authorities: Vec<KnownAuthority>,
}

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    pub ssh_address: Option<IpAddr>,
    pub survey: Survey,
    pub client: RoleCertificates,
    pub peer: RoleCertificates,
    /// Nothing if no etcd is running.
    pub answer: Option<Observed<Answer>>,
    /// Nothing for a voter among others.
    pub inspection: Option<Inspection>,
}

#[derive(Clone, Debug, Default)]
pub struct RoleCertificates {
    pub chain: Vec<Certificate>,
    pub trust: Vec<Certificate>,
}

#[derive(Clone, Debug)]
pub struct KnownAuthority {
    pub certificate: Certificate,
    /// Everywhere that its key was found.
    pub keys: Vec<KeyPlace>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyPlace {
    Operator,
    Host {
        host: String,
        path: String,
    },
    /// Made for this run, in case the plan needs a new CA.
    Spare,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoCluster {
    NoneRunning,
    /// One host of each, and nothing to choose between them.
    Several(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: ClusterId,
    pub seats: Vec<Seat>,
    /// Nothing if they were not asked for.
    pub alarms: Option<Observed<BTreeSet<Alarm>>>,
}

/// A registered member, and the inventory host that it belongs to.
#[derive(Clone, Debug)]
pub struct Seat {
    pub member: Member,
    pub host: Option<String>,
    pub answer: Observed<Answer>,
}

impl Observation {
    pub fn host(&self, name: &str) -> Option<&HostFacts> {
        self.hosts.get(name)?.known()
    }

    pub fn known_hosts(&self) -> impl Iterator<Item = (&str, &HostFacts)> {
        self.hosts.iter().filter_map(|(name, facts)| Some((name.as_str(), facts.known()?)))
    }
}

impl HostFacts {
    pub fn installation(&self) -> Option<&Installation> {
        self.survey.installation.as_ref()
    }

    pub fn answer(&self) -> Option<&Answer> {
        self.answer.as_ref()?.known()
    }

    pub fn certificates(&self, role: Role) -> &RoleCertificates {
        role.pick(&self.client, &self.peer)
    }

    pub fn data(&self) -> &[DataFolder] {
        self.inspection.as_ref().map(|inspection| &inspection.data[..]).unwrap_or_default()
    }

    pub fn owns(&self, address: &Address) -> bool {
        address.ip().is_some_and(|ip| self.survey.system.addresses.contains(&ip))
    }

    /// Whether it has anything but the data of a package's auto-started, untouched instance.
    pub fn holds_used_data(&self) -> bool {
        self.inspection.is_none()
            || self.data().iter().any(|folder| !folder.is_unused)
            || self.answer.is_some() && self.data().is_empty()
    }
}

impl Cluster {
    pub fn voters(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| !seat.member.is_learner)
    }

    pub fn seat_of(&self, host: &str) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.host.as_deref() == Some(host))
    }

    pub fn host_of(&self, id: MemberId) -> Option<&str> {
        self.seats.iter().find(|seat| seat.member.id == id)?.host.as_deref()
    }

    pub fn db_bytes(&self) -> u64 {
        self.seats.iter().filter_map(Seat::status).map(|status| status.db_bytes).max().unwrap_or(0)
    }
}

impl Seat {
    pub fn status(&self) -> Option<&Status> {
        self.answer.known().map(|answer| &answer.status)
    }

    pub fn is_healthy(&self) -> bool {
        self.ailment().is_none()
    }

    pub fn ailment(&self) -> Option<String> {
        match &self.answer {
            Observed::Known(answer) => answer.ailment.clone(),
            Observed::Unknown(problem) => Some(problem.cause.clone()),
        }
    }

    /// The name that the operator knows it by.
    pub fn label(&self) -> String {
        self.host.clone().unwrap_or_else(|| format!("member {}", self.member.label()))
    }
}
