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
        why: String,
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
            Self::HostUnknown(problem) | Self::UnsafeData(problem) | Self::CertificateExpired(problem) | Self::Authentication(problem) => problem.clone(),
            Self::HiddenCluster => anywhere(
                "no cluster can be seen, but one may be running where scaleup can't look".into(),
                "Mend what keeps scaleup out, and run this again.",
            ),
            Self::NoCluster(NoCluster::NoneRunning) => anywhere(
                "no established host that can be seen runs an etcd cluster, or has its data".into(),
                "List a member under [etcd], and check that its data volume is mounted. If its data is gone, restore a backup with `scaleup recover --from-snapshot BACKUP`.",
            ),
            Self::NoCluster(NoCluster::Several(hosts)) => anywhere(
                format!("these hosts run separate etcd clusters: {}", hosts.join("; ")),
                "Decide which to keep. Name each of the other hosts with --replace to give up its data, or drop it from the inventory. An unused localhost etcd only needs to be under [new_etcd].",
            ),
            Self::MemberUnhealthy { host, unhealthy_reason, is_damaged } => on(
                host,
                format!("this member is unhealthy: {unhealthy_reason}"),
                &match is_damaged {
                    true => format!("Don't start it on that data. Rebuild it from the others with --replace {host}."),
                    false => format!("Bring it back to health, or rebuild it from the others with --replace {host}."),
                },
            ),
            Self::MissingMember(problem) => Problem {
                remedy: Some(format!(
                    "{} If it is gone for good, list it under [old_etcd]. A member that is still wanted is never removed.",
                    problem.remedy.as_deref().unwrap_or("Bring it back.")
                )),
                ..problem.clone()
            },
            Self::NoSpace => anywhere(
                "the NOSPACE alarm is active".into(),
                "Run `scaleup defrag`. It needs every member, so first remove a dead one: list it under [old_etcd], and run scaleup with no newcomer listed.",
            ),
            Self::Corrupt { suspects, .. } if suspects.is_empty() => anywhere(
                "the CORRUPT alarm is active, and the members' data doesn't show who is right".into(),
                "Restore a backup with `scaleup recover --from-snapshot BACKUP`, or if the data is sound, run `etcdctl alarm disarm`.",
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
                "Decide whose data to keep, and name each of the others with --replace.",
            ),
            Self::UnlistedMember(member) => anywhere(
                format!("member {} is none of the wanted hosts", described(member)),
                "Add its host to [etcd]. If it should leave, list it under [old_etcd], or add --prune. If it is listed and down, give it its etcd_ip.",
            ),
            Self::UnknownPendingMember(member) => anywhere(
                format!("member {} was added but has not finished joining, and matches no newcomer", described(member)),
                "Finish that join, or remove it with --prune.",
            ),
            Self::ForceNewClusterIsSet { host } => on(
                host,
                "force-new-cluster is set, so its next start would eject every other member".into(),
                "Remove that setting from its config.",
            ),
            Self::CannotBeUndone { host, why } => on(
                host,
                format!("before 3.4 a failed second member is undone by restarting this one, but {why}"),
                "Have it run from a unit's environment file as that stands, with its data on the host; or upgrade to 3.4.",
            ),
            Self::NoQuorum { voters } if voters.len() == 1 => anywhere(
                "the cluster has NO QUORUM: its only voter can't be started".into(),
                "Run `scaleup recover` to see what can be saved.",
            )
            .evidence(voters.clone()),
            Self::NoQuorum { voters } => anywhere(
                format!("the cluster has NO QUORUM: too few of its {} can be started", count(voters.len(), "voter")),
                "Bring back the hosts that are down, and run this again. If members are lost or damaged, run `scaleup recover`.",
            )
            .evidence(voters.clone()),
            Self::UnknownQuorum { voters } => anywhere(
                "most of the voters can't be asked, so it is unknown whether the cluster has quorum".into(),
                "Bring back the hosts that are down, or mend what keeps scaleup from them, and run this again. An etcd that \
                 was started without quorum answers nobody. Only if most voters are lost, run `scaleup recover`.",
            )
            .evidence(voters.clone()),
            Self::UnsafeStart { danger, voters } => anywhere(
                format!("the cluster has NO QUORUM, and starting its members is not safe: {danger}"),
                "Run `scaleup recover`, which compares their data and keeps the newest.",
            )
            .evidence(voters.clone()),
            Self::HiddenQuorum { voters, remedies } if remedies.is_empty() => anywhere(
                "most members are running, but none serves scaleup, so it can't tell whether there is quorum".into(),
                "Check their certificate files, the network between them, and their logs. Then run this again.",
            )
            .evidence(voters.clone()),
            Self::HiddenQuorum { voters, remedies } => anywhere(
                "most members are running, but none lets scaleup in, so it can't tell whether there is quorum".into(),
                &remedies.join(" "),
            )
            .evidence(voters.clone()),
            Self::OtherInstance { host, other_instance, what } => on(
                host,
                format!("another etcd, {other_instance}, uses {what} too"),
                "Give the newcomer other ports, folders or another etcd_runtime, or choose another host.",
            ),
            Self::DuplicateManifests { host, manifests } => on(
                host,
                format!("{} define the same pod, and the kubelet may run either", enumerated(manifests)),
                "Move all but one out of that folder.",
            ),
            Self::TooLittleDisk { host, path, free, needed } => on(
                host,
                format!(
                    "too little disk for {path}: {} free, {} needed",
                    free.map_or("an unknown amount".into(), bytes),
                    bytes(*needed)
                ),
                "Free some space there.",
            ),
            Self::VersionTooOld { host, version } => {
                on(host, format!("etcd {version} is too old to grow"), "Upgrade to 3.2 or later first.")
            }
            Self::SameName { hosts: [first, second], name } => {
                on(second, format!("the member name {name} is also {first}'s"), "Give each host its own etcd_hostname.")
            }
            Self::SameAddress { hosts: [first, second], address } => on(
                second,
                format!("the address {address} is also {first}'s"),
                "List each machine once, with its own etcd_ip.",
            ),
        }
    }
}

fn described(member: &Member) -> String {
    format!("{} at {}", member.label(), member.peer_urls.join(","))
}
