//! Every reason for refusing to plan, and the words for it.

use super::Signing;
use crate::address::Address;
use crate::etcd::{Alarm, Member, Role, Version};
use crate::host::Runtime;
use crate::observe::{NoCluster, Observation};
use crate::pki::Flaw;
use crate::problem::Problem;
use crate::wording::{bytes, joined, shell_word};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    Unseen(Problem),
    NoCluster(NoCluster),
    Unhealthy { host: String, ailment: String },
    Alarm(Alarm),
    Unlisted(Member),
    ForeignPending(Member),
    ForceFlag { host: String },
    NoWayBack { host: String, why: String },
    AwaitsVoter { host: String },

    OtherData { host: String, path: String },
    StrayProcess { host: String },
    SharedFolder { host: String, path: String, entry: String },
    SamePort { host: String, port: u16 },
    TooLittleDisk { host: String, path: String, free: Option<u64>, needed: u64 },
    ClockSkew { host: String, member: String, lead_seconds: i64 },
    FixedSettings { host: String, unit: String, keys: Vec<String> },
    Unconvertible { host: String, why: String },

    VersionTooOld { host: String, version: Version },
    WrongVersion { host: String, version: Version, members: Version },
    NoEngine { host: String, runtime: Runtime },
    NoPackageManager { host: String },

    UnclearAddress { host: String, why: String },
    NotLocal { host: String, address: Address },
    SameName { hosts: [String; 2], name: String },
    SameAddress { hosts: [String; 2], address: Address },

    TlsDiffers { host: String, role: Role, has_tls: bool },
    WouldExpose { host: String },
    UnreadableCertificates { host: String, role: Role },
    MissingCaKey { subjects: Vec<String> },
    ForeignAuthority,
    UnfitAuthority { host: String, subject: String, flaw: Flaw },
    NotSupplied { host: String, file: String },
    UnfitCertificate { host: String, file: String, flaws: Vec<Flaw> },
}

impl Blocker {
    /// The hosts that could not be looked at, and the want of a cluster.
    pub fn for_unseen(observation: &Observation) -> Vec<Self> {
        let mut problems: Vec<Problem> =
            observation.hosts.values().filter_map(|facts| facts.why_unknown().cloned()).collect();
        let Err(reason) = &observation.cluster else { return problems.into_iter().map(Self::Unseen).collect() };
        let silent = observation.known_hosts().filter_map(|(_, facts)| facts.answer.as_ref()?.why_unknown());
        problems.extend(silent.map(|problem| {
            problem.clone().remedy("See its journal (journalctl -u etcd). It serves no client until it has quorum.")
        }));
        // The cluster may well be where scaleup couldn't look.
        let is_certain = problems.is_empty() || *reason != NoCluster::NoneRunning;
        problems.into_iter().map(Self::Unseen).chain(is_certain.then(|| Self::NoCluster(reason.clone()))).collect()
    }

    pub fn missing_ca_key(signing: &Signing) -> Self {
        Self::MissingCaKey { subjects: signing.anchors.iter().map(|ca| ca.subject.clone()).collect() }
    }

    pub fn explain(&self) -> Problem {
        let on = |host: &str, cause: String, remedy: &str| Problem::new(cause).at(host).remedy(remedy);
        let anywhere = |cause: String, remedy: &str| Problem::new(cause).remedy(remedy);
        let described = |member: &Member| format!("{} at {}", member.label(), member.peer_urls.join(","));
        match self {
            Self::Unseen(problem) => problem.clone(),
            Self::NoCluster(NoCluster::NoneRunning) => anywhere(
                "no established host runs an etcd cluster to grow".into(),
                "List a running member under [etcd], or start etcd on the host that has the data.",
            ),
            Self::NoCluster(NoCluster::Several(hosts)) => anywhere(
                format!("{} run separate etcd clusters", hosts.join(" and ")),
                "List the cluster to keep under [etcd], and the other hosts under [new_etcd].",
            ),
            Self::Unhealthy { host, ailment } => on(
                host,
                format!("this member is unhealthy: {ailment}"),
                "Bring it back to health first; `scaleup status` shows every member.",
            ),
            Self::Alarm(Alarm::NoSpace) => anywhere(
                "the NOSPACE alarm is active".into(),
                "Compact and defragment, then run `etcdctl alarm disarm`.",
            ),
            Self::Alarm(Alarm::Corrupt) => anywhere(
                "the CORRUPT alarm is active".into(),
                "Replace the member that `etcdctl alarm list` names, then disarm it.",
            ),
            Self::Unlisted(member) => anywhere(
                format!("member {} is none of the wanted hosts", described(member)),
                &format!("Add its host to [etcd]. If it should leave, run `etcdctl member remove {}`.", member.id),
            ),
            Self::ForeignPending(member) => anywhere(
                format!("member {} was added but has not finished joining, and matches no newcomer", described(member)),
                &format!("Finish that join, or run `etcdctl member remove {}`.", member.id),
            ),
            Self::ForceFlag { host } => on(
                host,
                "force-new-cluster is set, so its next restart would eject every newcomer".into(),
                "Remove that setting from its config.",
            ),
            Self::NoWayBack { host, why } => on(
                host,
                format!("before 3.4 a failed second member is undone by restarting this one, but {why}"),
                "Have it run from a unit's environment file as that stands, with its data on the host; or upgrade to 3.4.",
            ),
            Self::AwaitsVoter { host } => on(
                host,
                "the cluster has NO QUORUM until this host finishes joining".into(),
                "List it as the only newcomer for now, mend any other fault, and run this again.",
            ),

            Self::OtherData { host, path } => {
                let [from, to] =
                    ["member", "member.old"].map(|name| shell_word(&format!("{path}/{name}")).unwrap_or_default());
                on(
                    host,
                    format!("{path} holds etcd data that belongs to no member of this cluster"),
                    &format!("If it isn't needed, stop etcd there and move it aside: mv {from} {to}"),
                )
            }
            Self::SharedFolder { host, path, entry } => on(
                host,
                format!("{path} also holds {entry}, and etcd would take the folder over"),
                "Set etcd_data_dir to a folder for etcd alone.",
            ),
            Self::SamePort { host, port } => on(
                host,
                format!("{port} would be both its client and its peer port"),
                "Correct etcd_client_port or etcd_peer_port.",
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
            Self::Unconvertible { host, why } => on(
                host,
                format!("this localhost member can't be converted: {why}"),
                "Have it run from a unit's environment file, as that stands; a container needs host networking and mounts for its data and certificates.",
            ),

            Self::VersionTooOld { host, version } => {
                on(host, format!("etcd {version} is too old to grow"), "Upgrade to 3.2 or later first.")
            }
            Self::WrongVersion { host, version, members } => on(
                host,
                format!("etcd {version} can't join members that run {members}"),
                &format!("Give it etcd {}: check its package, etcd_version and etcd_image.", members.series()),
            ),
            Self::NoEngine { host, runtime } => {
                on(host, format!("{runtime} is not installed"), "Install it, or choose another etcd_runtime.")
            }
            Self::NoPackageManager { host } => {
                on(host, "there is no dnf, yum or apt-get".into(), "Set etcd_runtime to docker or podman.")
            }

            Self::UnclearAddress { host, why } => {
                on(host, format!("its etcd address is unclear: {why}"), "Set etcd_ip for this host.")
            }
            Self::NotLocal { host, address } => on(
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
                "Leave etcd_tls unset: newcomers follow the members.",
            ),
            Self::WouldExpose { host } => on(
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
                "Supply the CA with etcd_ca_key_file and etcd_ca_cert_file, or ready-made certificates with etcd_certs_dir.",
            ),
            Self::ForeignAuthority => anywhere(
                "the CA in etcd_ca_cert_file or etcd_ca_key_file is not one that the members trust".into(),
                "Supply the cluster's own CA, or unset both. For a member without TLS, set both.",
            ),
            Self::UnfitAuthority { host, subject, flaw } => {
                on(host, format!("the CA {subject} {flaw}"), "Correct the host's clock, or renew the CA.")
            }
            Self::NotSupplied { host, file } => on(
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
