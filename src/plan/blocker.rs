//! The reasons for refusing a plan. A folder of the planner that has several lists them in its own `blocker.rs`.

use crate::model::{HostFacts, NoCluster, Observation};
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::tls::blocker::TlsBlocker;
use crate::plan::{ConfigBlocker, MembershipBlocker, PreflightBlocker, Signing};
use crate::problem::Problem;

/// A reason to refuse a plan. The name of its innermost variant is its `code` in the JSON, so
/// tests/surface/blocker-codes.txt pins those names.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Blocker {
    #[strum(transparent)]
    Preflight(PreflightBlocker),
    #[strum(transparent)]
    Membership(MembershipBlocker),
    #[strum(transparent)]
    Config(ConfigBlocker),
    #[strum(transparent)]
    Recovery(RecoveryBlocker),
    #[strum(transparent)]
    Roll(RollBlocker),
    #[strum(transparent)]
    Tls(TlsBlocker),
    CannotCreate(Problem),
    ClientAtRisk(Problem),
    HeldByGuard(Problem),
    UnsafeToNarrow(Problem),
}

macro_rules! wrap_in_blocker {
    ($($variant:ident($inner:ty)),+) => {
        $(impl From<$inner> for Blocker {
            fn from(inner: $inner) -> Self {
                Self::$variant(inner)
            }
        })+

        /// Returns every code that a blocker can have.
        #[cfg(test)]
        pub fn codes() -> Vec<&'static str> {
            use strum::VariantNames;
            [Blocker::VARIANTS, $(<$inner>::VARIANTS),+].concat()
        }
    };
}

wrap_in_blocker!(
    Preflight(PreflightBlocker),
    Membership(MembershipBlocker),
    Config(ConfigBlocker),
    Recovery(RecoveryBlocker),
    Roll(RollBlocker),
    Tls(TlsBlocker)
);

/// Makes the message of a blocker that is about one host.
pub fn on(host: &str, cause: String, remedy: &str) -> Problem {
    Problem::new(cause).at(host).remedy(remedy)
}

/// Makes the message of a blocker that is about the whole cluster.
pub fn anywhere(cause: String, remedy: &str) -> Problem {
    Problem::new(cause).remedy(remedy)
}

impl Blocker {
    pub fn explain(&self) -> Problem {
        let message = match self {
            Self::Preflight(blocker) => blocker.message(),
            Self::Membership(blocker) => blocker.message(),
            Self::Config(blocker) => blocker.message(),
            Self::Recovery(blocker) => blocker.message(),
            Self::Roll(blocker) => blocker.message(),
            Self::Tls(blocker) => blocker.message(),
            Self::CannotCreate(problem)
            | Self::ClientAtRisk(problem)
            | Self::HeldByGuard(problem)
            | Self::UnsafeToNarrow(problem) => problem.clone(),
        };
        message.with_code(self.into())
    }

    pub fn for_unseen(observation: &Observation) -> impl Iterator<Item = Self> {
        observation
            .hosts
            .values()
            .filter_map(|facts| facts.why_unknown().cloned())
            .map(PreflightBlocker::HostUnknown)
            .map(Blocker::from)
    }

    /// Returns the blockers for an observation with no cluster. Whatever may be hiding a cluster is listed first.
    pub fn for_no_cluster(observation: &Observation) -> Vec<Self> {
        let reason = observation.cluster.as_ref().err().cloned().unwrap_or(NoCluster::NoneRunning);
        let hidden = |(name, facts): (&str, &HostFacts)| Some(facts.hidden_data()?.problem.clone().at(name));
        let mut problems: Vec<Problem> = observation.known_hosts().filter_map(hidden).collect();
        let silent = observation.known_hosts().filter_map(|(_, facts)| facts.answer.as_ref()?.why_unknown());
        problems.extend(silent.map(|problem| {
            problem.clone().remedy(
                "See etcd's log: `journalctl -u etcd`, or /var/log/pods for a static pod. etcd answers no client until \
                 it has quorum.",
            )
        }));
        let may_be_hidden = !problems.is_empty() || Self::for_unseen(observation).next().is_some();
        let damaged = observation.known_hosts().filter_map(|(name, facts)| Some((name, facts.damage()?)));
        let remedy = "Run `scaleup recover` to see what can be saved.";
        let damaged: Vec<Problem> = damaged
            .map(|(name, damage)| Problem::new(format!("its data is damaged: {damage}")).at(name).remedy(remedy))
            .collect();
        let conclusion = match reason {
            NoCluster::NoneRunning if !damaged.is_empty() => None,
            NoCluster::NoneRunning if may_be_hidden => Some(PreflightBlocker::HiddenCluster.into()),
            reason => Some(PreflightBlocker::NoCluster(reason).into()),
        };
        Self::for_unseen(observation)
            .chain(problems.into_iter().map(PreflightBlocker::HostUnknown).map(Blocker::from))
            .chain(observation.known_hosts().filter_map(|(name, facts)| Self::for_duplicate_manifests(name, facts)))
            .chain(damaged.into_iter().map(PreflightBlocker::UnsafeData).map(Blocker::from))
            .chain(conclusion)
            .collect()
    }

    pub fn for_duplicate_manifests(host: &str, facts: &HostFacts) -> Option<Self> {
        let unit = facts.instance()?.unit.as_ref().filter(|unit| !unit.duplicate_manifests.is_empty())?;
        Some(
            PreflightBlocker::DuplicateManifests {
                host: host.to_owned(),
                manifests: [&unit.name].into_iter().chain(&unit.duplicate_manifests).cloned().collect(),
            }
            .into(),
        )
    }

    pub fn missing_ca_key(signing: &Signing) -> Self {
        TlsBlocker::MissingCaKey { subjects: signing.anchors.iter().map(|ca| ca.subject.clone()).collect() }.into()
    }
}
