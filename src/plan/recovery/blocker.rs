//! The reasons for refusing a recovery or a restore, with their messages.

use crate::plan::blocker::{anywhere, on};
use crate::problem::Problem;
use crate::wording::enumerated;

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
            Self::NoVersion => anywhere(
                "no host shows which etcd version to restore into".into(),
                "Set etcd_version to the version that the snapshot came from.",
            ),
        }
    }
}
