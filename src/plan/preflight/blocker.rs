//! The reasons for refusing to change a cluster in the state that it is in, with their messages.

use crate::address::Address;
use crate::etcd::{Member, Version};
use crate::model::NoCluster;
use crate::plan::blocker::{anywhere, on};
use crate::problem::Problem;
use crate::wording::{bytes, count, enumerated};

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum PreflightBlocker {
    HostUnknown(Problem),
    /// Data that is damaged, or that differs between members.
    UnsafeData(Problem),
    CertificateExpired(Problem),
    NoCluster(NoCluster),
    /// No cluster was found, but one may be where scaleup can't look.
    HiddenCluster,
    MemberUnhealthy {
        host: String,
        unhealthy_reason: String,
        is_damaged: bool,
    },
    MissingMember(Problem),
    Authentication(Problem),
    NoSpace,
    Corrupt {
        suspects: Vec<String>,
        is_outvoted: bool,
    },
    UnlistedMember(Member),
    UnknownPendingMember(Member),
    ForceNewClusterIsSet {
        host: String,
    },
    CannotBeUndone {
        host: String,
        why: Problem,
    },
    NoQuorum {
        voters: Vec<String>,
    },
    UnknownQuorum {
        voters: Vec<String>,
    },
    UnsafeStart {
        danger: String,
        voters: Vec<String>,
    },
    HiddenQuorum {
        voters: Vec<String>,
        remedies: Vec<String>,
    },
    OtherInstance {
        host: String,
        other_instance: String,
        what: String,
    },
    DuplicateManifests {
        host: String,
        manifests: Vec<String>,
    },
    TooLittleDisk {
        host: String,
        path: String,
        free: Option<u64>,
        needed: u64,
    },
    VersionTooOld {
        host: String,
        version: Version,
    },
    SameName {
        hosts: [String; 2],
        name: String,
    },
    SameAddress {
        hosts: [String; 2],
        address: Address,
    },
}

impl PreflightBlocker {
    pub fn message(&self) -> Problem {
        match self {
            Self::HostUnknown(problem)
            | Self::UnsafeData(problem)
            | Self::CertificateExpired(problem)
            | Self::Authentication(problem) => problem.clone(),
            Self::HiddenCluster => anywhere(
                "no cluster was found, but one may be running on a host that scaleup can't fully inspect".into(),
                "Fix the problems reported for those hosts, and run this again.",
            ),
            Self::NoCluster(NoCluster::NoneRunning) => anywhere(
                "no reachable host, apart from the new ones, runs an etcd cluster or has its data".into(),
                "List a member under [etcd], and check that its data volume is mounted. If its data is gone, restore a \
                 backup with `scaleup recover --from-snapshot BACKUP`.",
            ),
            Self::NoCluster(NoCluster::Several(hosts)) => anywhere(
                format!("these hosts run separate etcd clusters: {}", hosts.join("; ")),
                "Decide which cluster to keep. Name each host of the other clusters with --replace to give up its \
                 data, or remove it from the inventory. An unused localhost etcd only needs to be listed under \
                 [new_etcd].",
            ),
            Self::MemberUnhealthy { host, unhealthy_reason, is_damaged } => on(
                host,
                format!("this member is unhealthy: {unhealthy_reason}"),
                &match is_damaged {
                    true => format!(
                        "Don't start etcd on the damaged data. Rebuild this member from the others with --replace \
                         {host}."
                    ),
                    false => format!("Repair this member, or rebuild it from the others with --replace {host}."),
                },
            ),
            Self::MissingMember(problem) => Problem {
                remedy: Some(format!(
                    "{} If the host is permanently gone, list it under [old_etcd]. scaleup never removes a member that \
                     is still wanted.",
                    problem.remedy.as_deref().unwrap_or("Bring the host back.")
                )),
                ..problem.clone()
            },
            Self::NoSpace => anywhere(
                "the NOSPACE alarm is active".into(),
                "Run `scaleup defrag`. That needs every member, so first remove any dead member: list it under \
                 [old_etcd], and run scaleup with no new host listed.",
            ),
            Self::Corrupt { suspects, .. } if suspects.is_empty() => anywhere(
                "the CORRUPT alarm is active, and the members' data doesn't show which member is right".into(),
                "Restore a backup with `scaleup recover --from-snapshot BACKUP`, or if the data is sound, run `etcdctl \
                 alarm disarm`.",
            ),
            Self::Corrupt { suspects, is_outvoted: true } => anywhere(
                format!(
                    "the CORRUPT alarm is active, and the data on {} differs from the others'",
                    enumerated(suspects)
                ),
                &format!("Rebuild from the others with --replace {}.", suspects.join(" --replace ")),
            ),
            Self::Corrupt { suspects, .. } => anywhere(
                format!(
                    "the CORRUPT alarm is active, and {} have no majority with the same data",
                    enumerated(suspects)
                ),
                "Decide which member's data to keep, and name each of the others with --replace.",
            ),
            Self::UnlistedMember(member) => anywhere(
                format!("member {} is not on any of the wanted hosts", described(member)),
                "Add its host to [etcd]. If the member should be removed, list its host under [old_etcd], or add \
                 --prune. If its host is already listed but is down, set that host's etcd_ip.",
            ),
            Self::UnknownPendingMember(member) => anywhere(
                format!(
                    "member {} was added but has not finished joining, and matches no joining host",
                    described(member)
                ),
                "Finish that join, or remove the member with --prune.",
            ),
            Self::ForceNewClusterIsSet { host } => on(
                host,
                "force-new-cluster is set, so this member's next start would remove every other member".into(),
                "Remove that setting from its config.",
            ),
            Self::CannotBeUndone { host, why } => {
                let cause = format!(
                    "before etcd 3.4, undoing a failed join of the second member requires restarting this member, \
                     but {}",
                    why.cause
                );
                Problem { cause, ..why.clone() }.at(host)
            }
            Self::NoQuorum { voters } if voters.len() == 1 => anywhere(
                "the cluster has NO QUORUM: its only voter can't be started".into(),
                "Run `scaleup recover` to see what can be saved.",
            )
            .evidence(voters.clone()),
            Self::NoQuorum { voters } => anywhere(
                format!("the cluster has NO QUORUM: too few of its {} can be started", count(voters.len(), "voter")),
                "Bring back the hosts that are down, and run this again. If members are lost or damaged, run `scaleup \
                 recover`.",
            )
            .evidence(voters.clone()),
            Self::UnknownQuorum { voters } => anywhere(
                "most of the voters can't be queried, so it is unknown whether the cluster has quorum".into(),
                "Bring back the hosts that are down, or fix what keeps scaleup from reaching them, and run this again. \
                 An etcd that was started without quorum answers no requests. Run `scaleup recover` only if most \
                 voters are lost.",
            )
            .evidence(voters.clone()),
            Self::UnsafeStart { danger, voters } => anywhere(
                format!("the cluster has NO QUORUM, and starting its members is not safe: {danger}"),
                "Run `scaleup recover`, which compares their data and keeps the newest.",
            )
            .evidence(voters.clone()),
            Self::HiddenQuorum { voters, remedies } if remedies.is_empty() => anywhere(
                "most members are running, but none answers scaleup, so scaleup can't tell whether there is quorum"
                    .into(),
                "Check their certificate files, the network between them, and their logs. Then run this again.",
            )
            .evidence(voters.clone()),
            Self::HiddenQuorum { voters, remedies } => anywhere(
                "most members are running, but all deny scaleup access, so scaleup can't tell whether there is quorum"
                    .into(),
                &remedies.join(" "),
            )
            .evidence(voters.clone()),
            Self::OtherInstance { host, other_instance, what } => on(
                host,
                format!("another etcd, {other_instance}, uses {what} too"),
                "Give the new member other ports, other folders or another etcd_runtime, or choose another host.",
            ),
            Self::DuplicateManifests { host, manifests } => on(
                host,
                format!("{} define the same pod, and the kubelet may run either", enumerated(manifests)),
                "Move all but one of these manifests out of that folder.",
            ),
            Self::TooLittleDisk { host, path, free, needed } => on(
                host,
                format!(
                    "too little disk space for {path}: {} free, {} needed",
                    free.map_or("an unknown amount".into(), bytes),
                    bytes(*needed)
                ),
                "Free some space there.",
            ),
            Self::VersionTooOld { host, version } => on(
                host,
                format!("etcd {version} is too old for scaleup to add members"),
                "Upgrade to 3.2 or later first.",
            ),
            Self::SameName { hosts: [first, second], name } => on(
                second,
                format!("the member name {name} is also used by {first}"),
                "Give each host its own etcd_hostname.",
            ),
            Self::SameAddress { hosts: [first, second], address } => on(
                second,
                format!("the address {address} is also used by {first}"),
                "List each machine once, with its own etcd_ip.",
            ),
        }
    }
}

fn described(member: &Member) -> String {
    format!("{} at {}", member.label(), member.peer_urls.join(","))
}
