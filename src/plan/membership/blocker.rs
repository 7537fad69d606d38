//! The reasons for refusing a join, a removal or a conversion, with their messages.

use crate::plan::blocker::{anywhere, on};
use crate::plan::quorum::QuorumViolation;
use crate::problem::Problem;
use crate::wording::enumerated;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum MembershipBlocker {
    ListedInAnotherCluster { host: String, cluster: String },
    MemberOfAnotherCluster { host: String, peers: Vec<String> },
    VoterNeverStarted { host: String },
    UnsafeRemoval { member: String, violation: QuorumViolation },
    LastMember { host: String },
    NoReferenceMember,
    CannotStop { host: String },
    NoWantedHost,
    OtherData { host: String, path: String },
    StrayProcess { host: String },
    DataOnOtherDisk { host: String, folder: String },
    SharedFolder { host: String, path: String, entry: String },
    SamePort { host: String, port: u16 },
    ClockSkew { host: String, member: String, lead_seconds: i64 },
    CannotConvert { host: String, why: Problem },
}

impl MembershipBlocker {
    pub fn message(&self) -> Problem {
        match self {
            Self::ListedInAnotherCluster { host, cluster } => on(
                host,
                format!("this host is a member of this cluster, but its etcd_cluster_name is {cluster}"),
                "Give all the members the same etcd_cluster_name. To take this one out, list it under [old_etcd].",
            ),
            Self::MemberOfAnotherCluster { host, peers } => on(
                host,
                format!("its etcd is a member of another cluster, with {}", enumerated(peers)),
                &format!(
                    "If this host belongs to that cluster, take it out of this inventory. \
                     Only if that cluster can do without this host, add --replace {host}."
                ),
            ),
            Self::VoterNeverStarted { host } => on(
                host,
                "the cluster has NO QUORUM until this host finishes joining".into(),
                "List this host as the only new one for now, fix any other fault, and run this again. If it is \
                 permanently gone, run `scaleup recover`.",
            ),
            Self::UnsafeRemoval { member, violation } => on(
                member,
                format!("this member can't be removed now: {violation}"),
                "Bring another member back first; `scaleup status` shows every member.",
            ),
            Self::LastMember { host } => on(
                host,
                "this is the only member on a listed host, so there is no other member to rebuild it from".into(),
                "List another host first. Or run `scaleup snapshot FILE`, and then `scaleup recover --from-snapshot \
                 FILE`.",
            ),
            Self::NoReferenceMember => anywhere(
                "no healthy member can be reached over SSH, so there are no settings to copy to the new members".into(),
                "List the host of a healthy member under [etcd] or [old_etcd].",
            ),
            Self::CannotStop { host } => on(
                host,
                "its etcd must be stopped, but was started by hand, or runs in a container that stopping would delete"
                    .into(),
                "Stop etcd yourself, make sure that it stays stopped, and run this again.",
            ),
            Self::NoWantedHost => anywhere(
                "no wanted host can be reached".into(),
                "Bring at least one wanted host up. `scaleup status` says why each can't be reached.",
            ),
            Self::OtherData { host, path } => on(
                host,
                format!(
                    "{path} holds etcd data that belongs to no member of this cluster, or is too damaged to identify"
                ),
                &format!("If the data isn't needed, add --replace {host} to stop that etcd and set its data aside."),
            ),
            Self::SharedFolder { host, path, entry } => on(
                host,
                format!("{path} also holds {entry}, and etcd would take the folder over"),
                "Set etcd_data_dir to a folder that only etcd uses.",
            ),
            Self::DataOnOtherDisk { host, folder } => on(
                host,
                format!("{folder} is a mount point or a link, so the data can't be set aside in one piece"),
                if folder.ends_with("/wal") {
                    "Stop etcd there. Mount that disk outside the data folder, in /etc/fstab too, and make member/wal \
                     a link to it."
                } else {
                    "Stop etcd there, and move its files so that only the data folder itself is a mount point or \
                     a link."
                },
            ),
            Self::SamePort { host, port } => on(
                host,
                format!("{port} would be both its client and its peer port"),
                "Correct etcd_client_port or etcd_peer_port.",
            ),
            Self::StrayProcess { host } => on(
                host,
                "an etcd process that scaleup can't identify is running".into(),
                "Stop that process, if it isn't needed.",
            ),
            Self::ClockSkew { host, member, lead_seconds } => on(
                host,
                format!(
                    "its clock is {} s {} {member}'s",
                    lead_seconds.abs(),
                    if *lead_seconds > 0 { "ahead of" } else { "behind" }
                ),
                "Synchronise the clocks, with chrony for instance.",
            ),
            Self::CannotConvert { host, why } => {
                why.clone().context("this localhost member can't be converted").at(host)
            }
        }
    }
}
