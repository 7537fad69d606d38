//! Every reason for refusing to plan.

mod messages;

use super::Signing;
use super::quorum::QuorumViolation;
use crate::address::Address;
use crate::etcd::{Member, Role, Version};
use crate::model::{HostFacts, NoCluster, Observation, Runtime};
use crate::pki::CertificateError;
use crate::problem::Problem;

/// A reason to refuse a plan. A variant's name is its `code` in the JSON, so tests/surface/blocker-codes.txt pins the
/// names.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Blocker {
    HostUnknown(Problem),
    UnsafeToNarrow(Problem),
    CannotCreate(Problem),
    ClientAtRisk(Problem),
    CannotUpdateMember(Problem),
    /// Data that is damaged, or that differs between members.
    UnsafeData(Problem),
    CertificateExpired(Problem),
    CannotRestore(Problem),
    NoCluster(NoCluster),
    /// No cluster was found, but one may be where scaleup can't look.
    HiddenCluster,
    MemberOfAnotherCluster {
        host: String,
        peers: Vec<String>,
    },
    MemberUnhealthy {
        host: String,
        unhealthy_reason: String,
        is_damaged: bool,
    },
    MissingMember(Problem),
    Authentication(Problem),
    HeldByGuard(Problem),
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
    VoterNeverStarted {
        host: String,
    },
    UnsafeRemoval {
        member: String,
        violation: QuorumViolation,
    },
    LastMember {
        host: String,
    },
    NoReferenceMember,
    CannotStop {
        host: String,
    },
    CannotRestart {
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
    NoWantedHost,
    NoVersion,

    OtherData {
        host: String,
        path: String,
    },
    StrayProcess {
        host: String,
    },
    DataOnOtherDisk {
        host: String,
        folder: String,
    },
    SharedFolder {
        host: String,
        path: String,
        entry: String,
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
    SamePort {
        host: String,
        port: u16,
    },
    TooLittleDisk {
        host: String,
        path: String,
        free: Option<u64>,
        needed: u64,
    },
    ClockSkew {
        host: String,
        member: String,
        lead_seconds: i64,
    },
    FixedSettings {
        host: String,
        unit: String,
        keys: Vec<String>,
    },
    CannotConvert {
        host: String,
        why: String,
    },

    VersionTooOld {
        host: String,
        version: Version,
    },
    WrongVersion {
        host: String,
        version: Version,
        members: Version,
    },
    NoContainerEngine {
        host: String,
        runtime: Runtime,
    },
    NoPackageManager {
        host: String,
    },
    NoProgram {
        host: String,
        version: Version,
        architecture: String,
    },

    UnclearAddress {
        host: String,
        why: String,
    },
    AddressNotLocal {
        host: String,
        address: Address,
    },
    SameName {
        hosts: [String; 2],
        name: String,
    },
    SameAddress {
        hosts: [String; 2],
        address: Address,
    },

    TlsDiffers {
        host: String,
        role: Role,
        has_tls: bool,
    },
    WouldExposeWithoutTls {
        host: String,
    },
    UnreadableCertificates {
        host: String,
        role: Role,
    },
    MissingCaKey {
        subjects: Vec<String>,
    },
    NewCaUnfinished,
    KeyInTheWay {
        host: String,
        path: String,
    },
    CaNotTrusted,
    UnfitCa {
        host: String,
        subject: String,
        flaw: CertificateError,
    },
    CertificateNotSupplied {
        host: String,
        file: String,
    },
    UnfitCertificate {
        host: String,
        file: String,
        flaws: Vec<CertificateError>,
    },
}

impl Blocker {
    pub fn for_unseen(observation: &Observation) -> impl Iterator<Item = Self> {
        observation.hosts.values().filter_map(|facts| facts.why_unknown().cloned()).map(Self::HostUnknown)
    }

    /// Returns the blockers for an observation with no cluster. Whatever may be hiding a cluster is listed first.
    pub fn for_no_cluster(observation: &Observation) -> Vec<Self> {
        let reason = observation.cluster.as_ref().err().cloned().unwrap_or(NoCluster::NoneRunning);
        let hidden = |(name, facts): (&str, &HostFacts)| Some(facts.hidden_data()?.problem.clone().at(name));
        let mut problems: Vec<Problem> = observation.known_hosts().filter_map(hidden).collect();
        let silent = observation.known_hosts().filter_map(|(_, facts)| facts.answer.as_ref()?.why_unknown());
        problems.extend(silent.map(|problem| {
            problem.clone().remedy("See its log: journalctl -u etcd, or for a static pod /var/log/pods. It serves no client until it has quorum.")
        }));
        let may_be_hidden = !problems.is_empty() || Self::for_unseen(observation).next().is_some();
        let damaged = observation.known_hosts().filter_map(|(name, facts)| Some((name, facts.damage()?)));
        let remedy = "Run `scaleup recover` to see what can be saved.";
        let damaged: Vec<Problem> = damaged
            .map(|(name, damage)| Problem::new(format!("its data is damaged: {damage}")).at(name).remedy(remedy))
            .collect();
        let conclusion = match reason {
            NoCluster::NoneRunning if !damaged.is_empty() => None,
            NoCluster::NoneRunning if may_be_hidden => Some(Self::HiddenCluster),
            reason => Some(Self::NoCluster(reason)),
        };
        Self::for_unseen(observation)
            .chain(problems.into_iter().map(Self::HostUnknown))
            .chain(observation.known_hosts().filter_map(|(name, facts)| Self::for_duplicate_manifests(name, facts)))
            .chain(damaged.into_iter().map(Self::UnsafeData))
            .chain(conclusion)
            .collect()
    }

    pub fn for_duplicate_manifests(host: &str, facts: &HostFacts) -> Option<Self> {
        let unit = facts.instance()?.unit.as_ref().filter(|unit| !unit.duplicate_manifests.is_empty())?;
        Some(Self::DuplicateManifests {
            host: host.to_owned(),
            manifests: [&unit.name].into_iter().chain(&unit.duplicate_manifests).cloned().collect(),
        })
    }

    pub fn missing_ca_key(signing: &Signing) -> Self {
        Self::MissingCaKey { subjects: signing.anchors.iter().map(|ca| ca.subject.clone()).collect() }
    }
}
