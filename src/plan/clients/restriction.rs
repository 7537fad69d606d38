//! The operations that may lock a client out, and the clients outside the inventory that they would affect.

use std::fmt;

use super::Context;
use super::projected_members::ProjectedCluster;
use crate::etcd::{Feature, Version};
use crate::model::Connection;
use crate::plan::{Blocker, Operation, Removal, UserChange};
use crate::problem::Problem;
use crate::spec::Purpose;
use crate::wording::enumerated;

pub const LIST_IT: &str = "If the client is Patroni or an API server, list its host under [etcd_clients].";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// A converted member keeps its plaintext listener, but advertises only a URL with TLS.
    AdvertisesTls,
    DemandsCertificates,
    ClosesPlaintext,
    DemandsLogin,
    /// A user gets another password, or loses a prefix.
    ChangesLogins,
    /// A member gets a version that an old Patroni can't log in to.
    TightensLogins(Version),
    DropsOldCa,
}

impl fmt::Display for Restriction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AdvertisesTls => f.write_str("advertising TLS"),
            Self::DemandsCertificates => f.write_str("requiring client certificates"),
            Self::ClosesPlaintext => f.write_str("closing the plaintext ports"),
            Self::DemandsLogin => f.write_str("turning authentication on"),
            Self::ChangesLogins => f.write_str("changing the users"),
            Self::TightensLogins(version) => write!(f, "moving to etcd {version}"),
            Self::DropsOldCa => f.write_str("dropping the old CA"),
        }
    }
}

impl Restriction {
    /// Returns the restriction that `operation` imposes, given the cluster `before` and `after` it.
    pub fn of(operation: &Operation, before: &ProjectedCluster, after: &ProjectedCluster) -> Option<Self> {
        let gains = |feature| before.newest_version().is_some_and(|old| !old.has(feature)) && after.has(feature);
        match operation {
            Operation::Convert(conversion) => {
                let (old, tls) = (before.find(operation.subject())?, conversion.config.client.tls.as_ref()?);
                if old.chain.is_empty() {
                    Some(Self::AdvertisesTls)
                } else {
                    (tls.client_cert_auth && old.accepts.is_empty()).then_some(Self::DemandsCertificates)
                }
            }
            Operation::Roll(roll) if roll.purpose == Purpose::ClosePlaintext => Some(Self::ClosesPlaintext),
            Operation::Auth(switch) if switch.enables => Some(Self::DemandsLogin),
            Operation::Users(changes) if before.demands_login && changes.users.iter().any(UserChange::takes_away) => {
                Some(Self::ChangesLogins)
            }
            _ if gains(Feature::ErrorsAsMessages) || gains(Feature::LoginForEveryCall) && after.demands_login => {
                after.newest_version().map(Self::TightensLogins)
            }
            _ => None,
        }
    }

    /// Whether the earlier operations should run even if this restriction must wait. They create what a client needs to
    /// get ready: a CA, or its user.
    pub fn is_worth_preparing(self) -> bool {
        matches!(self, Self::ClosesPlaintext | Self::DemandsLogin)
    }

    /// Whether this may lock out a client about which nothing is known but, perhaps, the name of its process.
    pub fn may_hit(self, program: Option<&str>, demands_login: bool) -> bool {
        match self {
            Self::AdvertisesTls => program == Some("patroni"),
            Self::TightensLogins(_) => demands_login && program.is_none_or(|name| name == "patroni"),
            _ => true,
        }
    }

    /// What the operator must do for a client that scaleup doesn't manage.
    fn preparation(self) -> &'static str {
        match self {
            Self::AdvertisesTls => "set `use_proxies: true` in its config and restart it while it is paused",
            Self::DemandsCertificates => "give it a certificate from the members' CA",
            Self::ClosesPlaintext => "make sure that it uses TLS, with a certificate from `scaleup client-cert`",
            Self::DemandsLogin => "give it the login of a user in etcd_users",
            Self::ChangesLogins => "make sure that it needs no password or prefix that is being removed",
            Self::TightensLogins(_) => "make sure that it is not a Patroni older than 4.1.1",
            Self::DropsOldCa => "give it the new CA and a certificate from `scaleup client-cert`",
        }
    }

    pub fn waits_for(self, host: &str, client: &str) -> Blocker {
        let cause = format!("{self} is blocked, because it may lock out {client}, which scaleup doesn't manage");
        Blocker::ClientAtRisk(
            Problem::new(cause)
                .at(host)
                .remedy(format!("{LIST_IT} Otherwise {}, and add --assume-ready {host}.", self.preparation())),
        )
    }
}

pub fn described(connection: &Connection) -> String {
    let program = connection.program.as_deref().unwrap_or("a client");
    format!("{program} (connected to {})", enumerated(&connection.members))
}

impl Context<'_> {
    pub fn is_assumed_ready(&self, host: &str) -> bool {
        self.spec.run_options.assume_ready.contains(host)
    }

    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.others.connections.iter().filter(|connection| !self.is_assumed_ready(&connection.host))
    }

    /// Returns a blocker for each client that is known only by its connection and that `restriction` may lock out, and
    /// for each member's host that could not be searched for clients.
    pub fn connections_hit_by(&self, restriction: Restriction, demands_login: bool) -> Vec<Blocker> {
        let hit = self.connections().filter(|one| restriction.may_hit(one.program.as_deref(), demands_login));
        let mut blockers: Vec<Blocker> = hit.map(|one| restriction.waits_for(&one.host, &described(one))).collect();
        let unsearched = self.others.hosts.values().filter_map(|facts| facts.why_unknown()).chain(&self.others.unknown);
        for problem in unsearched.filter(|_| restriction.may_hit(Some("patroni"), demands_login)) {
            let host = problem.place.as_deref().unwrap_or_default();
            if !self.is_assumed_ready(host) {
                let problem = Problem { remedy: None, ..problem.clone() }.context(format!("{restriction} is blocked"));
                let remedy =
                    format!("Fix that problem. Or, if the clients on this host are ready, add --assume-ready {host}.");
                blockers.push(Blocker::ClientAtRisk(problem.remedy(remedy)));
            }
        }
        blockers
    }

    /// Returns a blocker for each client that is connected to the member being removed, and to no member that stays.
    pub fn connections_lost_by(&self, removal: &Removal) -> Vec<Blocker> {
        // A bootstrap host's own pods leave with it.
        let is_lost = |connection: &&Connection| {
            connection.members.contains(&removal.subject)
                && !connection.members.iter().any(|member| self.spec.members.contains_key(member))
                && !(removal.is_bootstrap && connection.host == removal.subject)
        };
        self.connections().filter(is_lost).map(|one| removal_waits_for(removal, &one.host, &described(one))).collect()
    }
}

pub fn removal_waits_for(removal: &Removal, host: &str, client: &str) -> Blocker {
    let cause = format!(
        "removing {} is blocked, because it may be the only endpoint of {client}, which scaleup doesn't manage",
        removal.subject
    );
    Blocker::ClientAtRisk(Problem::new(cause).at(host).remedy(format!(
        "{LIST_IT} Otherwise give the client the other members as endpoints, or stop it, and add --assume-ready {host}."
    )))
}
