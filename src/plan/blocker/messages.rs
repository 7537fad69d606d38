//! The message for each blocker: its cause, and what to do next.

use crate::etcd::Member;
use crate::model::{NoCluster, Runtime};
use crate::plan::Blocker;
use crate::problem::Problem;
use crate::wording::{bytes, count, enumerated, joined};

impl Blocker {
    pub fn explain(&self) -> Problem {
        self.message().with_code(self.into())
    }

    fn message(&self) -> Problem {
        let on = |host: &str, cause: String, remedy: &str| Problem::new(cause).at(host).remedy(remedy);
        let anywhere = |cause: String, remedy: &str| Problem::new(cause).remedy(remedy);
        let described = |member: &Member| format!("{} at {}", member.label(), member.peer_urls.join(","));
        match self {
            Self::HostUnknown(problem) | Self::UnsafeToNarrow(problem) | Self::CannotCreate(problem) => problem.clone(),
            Self::UnsafeData(problem) | Self::CertificateExpired(problem) | Self::CannotRestore(problem) => problem.clone(),
            Self::HiddenCluster => anywhere(
                "no cluster can be seen, but one may be running where scaleup can't look".into(),
                "Mend what keeps scaleup out, and run this again.",
            ),
            Self::MemberOfAnotherCluster { host, peers } => on(
                host,
                format!("its etcd is a member of another cluster, with {}", enumerated(peers)),
                &format!(
                    "If it belongs there, take it out of this inventory. Only if that cluster can do without it, add --replace {host}."
                ),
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
            Self::Authentication(problem) | Self::HeldByGuard(problem) | Self::ClientAtRisk(problem) | Self::CannotUpdateMember(problem) => problem.clone(),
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
            Self::VoterNeverStarted { host } => on(
                host,
                "the cluster has NO QUORUM until this host finishes joining".into(),
                "List it as the only newcomer for now, mend any other fault, and run this again. If it is gone for good, run `scaleup recover`.",
            ),
            Self::UnsafeRemoval { member, violation } => on(
                member,
                format!("it can't be removed now: {violation}"),
                "Bring another member back first; `scaleup status` shows every member.",
            ),
            Self::LastMember { host } => on(
                host,
                "it is the only member on a listed host, so there is none to rebuild it from".into(),
                "List another host first. Or run `scaleup snapshot FILE`, and then `scaleup recover --from-snapshot FILE`.",
            ),
            Self::NoReferenceMember => anywhere(
                "no healthy member can be reached over SSH, for the newcomers to take after".into(),
                "List the host of one, under [etcd] or [old_etcd].",
            ),
            Self::CannotStop { host } => on(
                host,
                "its etcd must be stopped, but it was started by hand, or in a container that a stop would delete".into(),
                "Stop it yourself, so that it stays stopped, and run this again.",
            ),
            Self::CannotRestart { host, why } => on(
                host,
                format!("it must restart, but {why}"),
                "Have it run from a unit's environment file as that stands, with its files on the host.",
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
            Self::HasQuorum => anywhere(
                "the cluster has quorum, so there is nothing to recover".into(),
                "To repair it, run `scaleup` without `recover`. To go back to a snapshot, add --from-snapshot FILE.",
            ),
            Self::MembersOnlyStopped { stopped, given_up } if given_up.is_empty() => anywhere(
                format!("starting {} would bring quorum back, with nothing lost", enumerated(stopped)),
                "Run `scaleup` without `recover`. If one of them can't start, name it here with --replace.",
            ),
            Self::MembersOnlyStopped { stopped, given_up } => anywhere(
                format!("starting {} would bring quorum back, without the data of {}", enumerated(stopped), enumerated(given_up)),
                &format!("Run `scaleup --replace {}`, without `recover`.", given_up.join(",")),
            ),
            Self::MajorityUnknown { unseen, reasons } => anywhere(
                format!(
                    "{} can't be seen, and could still be running as a majority behind a partition",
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
                "--assume-dead names it, but its etcd answers".into(),
                "Stop it, or give scaleup SSH access to it.",
            ),
            Self::UnknownDead { name } => anywhere(
                format!("--assume-dead names {name}, which is no listed host and no member"),
                "Correct the name; `scaleup status` shows every member.",
            ),
            Self::BrokenButAhead { host } => on(
                host,
                "it is in [broken_etcd], but its log is intact and goes further than any other".into(),
                &format!("To recover from it, take it out of that group. To give its writes up, add --replace {host}."),
            ),
            Self::NoWantedHost => anywhere(
                "no wanted host can be reached".into(),
                "Bring one up; `scaleup status` says why each is unseen.",
            ),
            Self::NoVersion => anywhere(
                "no host shows which etcd version to restore into".into(),
                "Set etcd_version to the one that the snapshot came from.",
            ),

            Self::OtherData { host, path } => on(
                host,
                format!("{path} holds etcd data that belongs to no member of this cluster, or is too damaged to tell"),
                &format!("If it isn't needed, --replace {host} stops that etcd and sets its data aside."),
            ),
            Self::SharedFolder { host, path, entry } => on(
                host,
                format!("{path} also holds {entry}, and etcd would take the folder over"),
                "Set etcd_data_dir to a folder for etcd alone.",
            ),
            Self::DataOnOtherDisk { host, folder } => on(
                host,
                format!("{folder} is a mount point or a link, so the data can't be set aside in one piece"),
                if folder.ends_with("/wal") {
                    "Stop etcd there. Mount that disk outside the data folder, in /etc/fstab too, and make member/wal a link to it."
                } else {
                    "Stop etcd there, and move its files so that only the data folder itself is a mount point or a link."
                },
            ),
            Self::SamePort { host, port } => on(
                host,
                format!("{port} would be both its client and its peer port"),
                "Correct etcd_client_port or etcd_peer_port.",
            ),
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
            Self::StrayProcess { host } => {
                on(host, "an etcd that scaleup can't account for is running".into(), "Stop it, if it isn't needed.")
            }
            Self::TooLittleDisk { host, path, free, needed } => on(
                host,
                format!(
                    "too little disk for {path}: {} free, {} needed",
                    free.map_or("an unknown amount".into(), bytes),
                    bytes(*needed)
                ),
                "Free some space there.",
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
            Self::FixedSettings { host, unit, keys } => on(
                host,
                format!(
                    "{unit} passes --{} on the command line, where no environment file can change it",
                    keys.join(", --")
                ),
                "Move those flags to the unit's environment file.",
            ),
            Self::CannotConvert { host, why } => on(
                host,
                format!("this localhost member can't be converted: {why}"),
                "Have a unit or a static pod run it, with settings that it has run with; a container needs host networking and mounts for its data and certificates.",
            ),

            Self::VersionTooOld { host, version } => {
                on(host, format!("etcd {version} is too old to grow"), "Upgrade to 3.2 or later first.")
            }
            Self::WrongVersion { host, version, members } => on(
                host,
                format!("etcd {version} can't join members that run {members}"),
                &format!("Give it etcd {}: set etcd_version={members}, and check any etcd_image or etcd_archive.", members.series()),
            ),
            Self::NoContainerEngine { host, runtime: Runtime::StaticPod } => on(
                host,
                "no kubelet with a folder for static pods is running".into(),
                "Start one that has staticPodPath set, or choose another etcd_runtime.",
            ),
            Self::NoProgram { host, version, architecture } => on(
                host,
                format!("it has no etcd, and no member runs {version} on {architecture} to copy it from"),
                "Set etcd_archive to a release archive.",
            ),
            Self::NoContainerEngine { host, runtime } => {
                on(host, format!("{runtime} is not installed"), "Install it, or choose another etcd_runtime.")
            }
            Self::NoPackageManager { host } => {
                on(host, "there is no dnf, yum or apt-get".into(), "Set etcd_runtime to binary, docker or podman.")
            }

            Self::UnclearAddress { host, why } => {
                on(host, format!("its etcd address is unclear: {why}"), "Set etcd_ip for this host.")
            }
            Self::AddressNotLocal { host, address } => on(
                host,
                format!("etcd_ip {address} is on none of its interfaces"),
                "Set etcd_ip to a local address. Behind NAT, put the outside one in etcd_access_address.",
            ),
            Self::SameName { hosts: [first, second], name } => {
                on(second, format!("the member name {name} is also {first}'s"), "Give each host its own etcd_hostname.")
            }
            Self::SameAddress { hosts: [first, second], address } => on(
                second,
                format!("the address {address} is also {first}'s"),
                "List each machine once, with its own etcd_ip.",
            ),

            Self::TlsDiffers { host, role, has_tls } => on(
                host,
                format!(
                    "etcd_tls is {}, but the cluster's {} port {} TLS",
                    !has_tls,
                    role.port_name(),
                    if *has_tls { "uses" } else { "has no" }
                ),
                "Leave etcd_tls unset: newcomers follow the members, and no cluster is taken from TLS to plain text.",
            ),
            Self::WouldExposeWithoutTls { host } => on(
                host,
                "it serves loopback alone and asks for no certificate, so growing would open the data to the network"
                    .into(),
                "Set etcd_tls=false to accept that. On a sole member, etcd_tls=true demands a certificate of every TLS client.",
            ),
            Self::UnreadableCertificates { host, role } => on(
                host,
                format!("its {} port uses TLS, but its certificate or CA file can't be read", role.port_name()),
                "Give it certificate and trusted CA files; auto-tls is not supported.",
            ),
            Self::MissingCaKey { subjects } => anywhere(
                format!(
                    "no listed host has the key of the cluster's CA ({})",
                    if subjects.is_empty() { "whose certificate is missing too".into() } else { subjects.join("; ") }
                ),
                "Supply the key with etcd_ca_key_file, or ready-made certificates with etcd_certs_dir. If it is lost, --new-ca has the members trust a second CA, at one restart each.",
            ),
            Self::NewCaUnfinished => anywhere(
                "a new CA was being rolled out, and not every member trusts it yet".into(),
                "Add --new-ca to finish that.",
            ),
            Self::KeyInTheWay { host, path } => on(
                host,
                format!("the new CA's key belongs in {path}, which holds another CA's"),
                "Move that key beside its trusted CA file, under the same name with the ending .key.",
            ),
            Self::CaNotTrusted => anywhere(
                "the CA in etcd_ca_cert_file or etcd_ca_key_file is not one that the members trust".into(),
                "Supply the cluster's own CA, or unset both. For a member without TLS, set both.",
            ),
            Self::UnfitCa { host, subject, flaw } => {
                on(host, format!("the CA {subject} {flaw}"), "Correct the host's clock, or replace the CA with `scaleup rotate-certs --ca`.")
            }
            Self::CertificateNotSupplied { host, file } => on(
                host,
                format!("{file} is missing"),
                "etcd_certs_dir needs HOST/server.crt, server.key, peer.crt and peer.key.",
            ),
            Self::UnfitCertificate { host, file, flaws } => on(
                host,
                format!("{file} {}", joined(flaws, ", and ")),
                "Reissue it, or unset etcd_certs_dir to have scaleup issue certificates.",
            ),
        }
    }
}
