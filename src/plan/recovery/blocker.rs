//! The reasons for refusing a recovery or a restore, with their messages.

use crate::address::Address;
use crate::plan::blocker::{anywhere, on};
use crate::problem::Problem;
use crate::wording::{enumerated, joined};

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum RecoveryBlocker {
    CannotRestore(Problem),
    HasQuorum,
    MembersOnlyStopped {
        stopped: Vec<String>,
        /// The hosts that `--replace` names.
        given_up: Vec<String>,
    },
    MajorityUnknown {
        unseen: Vec<String>,
        reasons: Vec<String>,
    },
    NotDead {
        host: String,
    },
    UnknownDead {
        name: String,
    },
    BrokenButAhead {
        host: String,
    },
    NoVersion,
    AddressesChanged {
        /// A line for each host, with its old address.
        hosts: Vec<String>,
        /// The unreachable members that would bring quorum back.
        awaited: Vec<String>,
    },
    MayBeCopy {
        host: String,
        address: Address,
    },
    OriginalStillRuns {
        /// Each copied host, with the address of its original.
        copies: Vec<(String, Address)>,
        /// True if other listed hosts are not copies.
        has_originals: bool,
        /// True if the inventory gives a copy the address of its original, as `etcd_access_address`.
        states_old_address: bool,
    },
}

impl RecoveryBlocker {
    pub fn message(&self) -> Problem {
        match self {
            Self::CannotRestore(problem) => problem.clone(),
            Self::HasQuorum => anywhere(
                "the cluster has quorum, so there is nothing to recover".into(),
                "To repair the cluster, run `scaleup` without `recover`. To go back to a snapshot, add \
                 --from-snapshot FILE.",
            ),
            Self::MembersOnlyStopped { stopped, given_up } if given_up.is_empty() => anywhere(
                format!("starting {} would bring quorum back, with nothing lost", enumerated(stopped)),
                "Run `scaleup` without `recover`. If one of them can't start, name it here with --replace.",
            ),
            Self::MembersOnlyStopped { stopped, given_up } => anywhere(
                format!(
                    "starting {} would bring quorum back, without the data of {}",
                    enumerated(stopped),
                    enumerated(given_up)
                ),
                &format!("Run `scaleup --replace {}`, without `recover`.", given_up.join(",")),
            ),
            Self::MajorityUnknown { unseen, reasons } => anywhere(
                format!(
                    "{} can't be reached, and could still be running as a majority behind a network partition",
                    enumerated(unseen)
                ),
                &format!(
                    "Make sure that they are off and stay off. Then add --assume-dead {}.",
                    unseen.join(" --assume-dead ")
                ),
            )
            .evidence(reasons.clone()),
            Self::NotDead { host } => on(
                host,
                "--assume-dead names this host, but its etcd answers".into(),
                "Stop etcd on this host, or give scaleup SSH access to the host.",
            ),
            Self::UnknownDead { name } => anywhere(
                format!("--assume-dead names {name}, which is neither a listed host nor a member"),
                "Correct the name; `scaleup status` shows every member.",
            ),
            Self::BrokenButAhead { host } => on(
                host,
                "this host is in [broken_etcd], but its log is intact and goes further than any other".into(),
                &format!(
                    "To recover from this host, take it out of that group. To give its writes up, add --replace {host}."
                ),
            ),
            Self::AddressesChanged { hosts, awaited } if !awaited.is_empty() => anywhere(
                format!(
                    "the cluster has no quorum, because members have lost their addresses and {} can't be reached",
                    enumerated(awaited)
                ),
                &format!(
                    "Bring {} back, or correct the inventory's address for it, and run this again. If that can't be \
                     done, run `scaleup recover`.",
                    enumerated(awaited)
                ),
            )
            .evidence(hosts.clone()),
            Self::AddressesChanged { hosts, .. } => anywhere(
                "the cluster has no quorum, because members have lost their addresses".into(),
                "To bring the cluster back at the new addresses, with its data, run `scaleup recover`. If the old \
                 addresses still lead to the hosts through NAT, set etcd_access_address for each.",
            )
            .evidence(hosts.clone()),
            Self::MayBeCopy { host, address } => on(
                host,
                format!(
                    "the cluster knows this member at {address}, which its host doesn't have, and scaleup can't tell \
                     whether what answers there is this member or its original"
                ),
                &format!(
                    "If {address} leads to this host through NAT, set etcd_access_address to it, or open etcd's client \
                     port there. If this host is a copy, stop etcd on it and run `scaleup recover`."
                ),
            ),
            Self::OriginalStillRuns { copies, has_originals, states_old_address } => {
                let hosts = || copies.iter().map(|(host, _)| host);
                let way_on = if *has_originals {
                    format!(
                        "List either the originals or their copies, not some of each. To move a member to its copy, \
                         stop the original first, and add --replace {}.",
                        joined(hosts(), ",")
                    )
                } else if *states_old_address {
                    "etcd_access_address leads to the original. To make the copies a cluster of their own, set it to each \
                     copy's own address, and run `scaleup recover`."
                        .to_owned()
                } else {
                    "To make the copies a cluster of their own, run `scaleup recover`.".to_owned()
                };
                let for_nat = if *states_old_address {
                    ""
                } else {
                    " If that address leads to the host itself, through NAT or a proxy, set etcd_access_address to it."
                };
                anywhere(
                    format!("the data on {} is a copy from a cluster that still runs", enumerated(hosts())),
                    &format!("{way_on}{for_nat}"),
                )
                .evidence(copies.iter().map(|(host, old)| format!("{host}: its original is at {old}")))
            }
            Self::NoVersion => anywhere(
                "no host shows which etcd version to restore into".into(),
                "Set etcd_version to the version that the snapshot came from.",
            ),
        }
    }
}
