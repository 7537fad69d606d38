//! What a plan is made of. Each operation is a playbook, so these names are public.

use std::fmt;

use serde::Serialize;

use super::{
    AuthSwitch, ClientUpdate, Conversion, Defragmentation, Disarming, Downgrade, ForceSingleMember, InitialMember,
    Join, KeyCopy, KeyDeletion, KubeadmUpdate, MemberConfig, Pods, Removal, Restoration, ResumedRoll, Retirement, Roll,
    Start, Trust, UserChanges,
};

/// Each row gives an operation, the type of its details, its playbook's name, and where the details have the config.
macro_rules! operations {
    ($($(#[$doc:meta])* $variant:ident($details:ty) = $name:literal at $($config:ident).+,)+) => {
        /// One operation on one host. Its playbook sees it as `operation`.
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum Operation {
            $($(#[$doc])* $variant($details),)+
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum OperationKind {
            /// Gets a join's software onto a host that is yet to be retired, so it has no `Operation` of its own.
            Fetch,
            $($variant,)+
        }

        impl OperationKind {
            pub const ALL: &[Self] = &[Self::Fetch, $(Self::$variant,)+];

            /// The built-in playbooks, each with its file name.
            pub const PLAYBOOKS: &[(&str, &str)] = &[playbook!("fetch"), $(playbook!($name),)+];

            fn name(self) -> &'static str {
                match self {
                    Self::Fetch => "fetch",
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl Operation {
            pub fn kind(&self) -> OperationKind {
                match self {
                    $(Self::$variant(_) => OperationKind::$variant,)+
                }
            }

            /// The config of the host that its playbook runs on.
            pub fn config(&self) -> &MemberConfig {
                match self {
                    $(Self::$variant(details) => &details.$($config).+,)+
                }
            }
        }
    };
}

macro_rules! playbook {
    ($name:literal) => {
        (concat!($name, ".yml"), include_str!(concat!("../../playbooks/", $name, ".yml")))
    };
}

operations! {
    /// Of a blank host that is to be restored onto. A join brings its own.
    Prepare(Join) = "prepare" at config,
    Create(InitialMember) = "create" at join.config,
    PlacePods(Pods) = "place_pods" at config,
    Convert(Conversion) = "convert" at config,
    Join(Join) = "join" at config,
    Start(Start) = "start" at config,
    Remove(Removal) = "remove" at config,
    Retire(Retirement) = "retire" at config,
    CopyCa(KeyCopy) = "copy_ca" at config,
    DeleteCa(KeyDeletion) = "delete_ca" at config,
    Trust(Trust) = "trust" at config,
    Disarm(Disarming) = "disarm" at config,
    Stop(HostOnly) = "stop" at config,
    Recover(ForceSingleMember) = "recover" at config,
    Unpack(Restoration) = "unpack" at config,
    Restore(Restoration) = "restore" at config,
    Repoint(ClientUpdate) = "repoint" at config,
    Kubeadm(KubeadmUpdate) = "kubeadm" at config,
    Users(UserChanges) = "users" at config,
    Auth(AuthSwitch) = "auth" at config,
    Stage(Roll) = "stage" at config,
    /// On every member whose log needs one before the upgrade to the version in its config.
    RaftSnapshot(HostOnly) = "raft_snapshot" at config,
    Downgrade(Downgrade) = "downgrade" at config,
    /// Gives the stopped host that is restored onto another series of etcd.
    Reinstall(Roll) = "reinstall" at config,
    Roll(Roll) = "roll" at config,
    Settle(ResumedRoll) = "settle" at config,
    /// A renewal on all members at once, where none can wait for another.
    Revive(Roll) = "revive" at config,
    Compact(HostOnly) = "compact" at config,
    Defrag(Defragmentation) = "defrag" at config,
}

impl fmt::Display for OperationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

serialize_as_text!(OperationKind);

/// A job with nothing to it but its host.
#[derive(Clone, Debug, Serialize)]
pub struct HostOnly {
    #[serde(skip)]
    pub config: MemberConfig,
}

impl Operation {
    /// Whom it is about. A removal runs on another host, since it must not need its own.
    pub fn subject(&self) -> &str {
        if let Self::Remove(removal) = self { &removal.subject } else { &self.config().host }
    }

    /// Tells apart the jobs of one operation on one host.
    pub fn turn(&self) -> usize {
        if let Self::Repoint(client_update) = self { client_update.turn } else { 0 }
    }

    /// Whether it gives its host a member's config anew, by a join of any kind or by a conversion.
    pub fn sets_up_member(&self) -> bool {
        self.join().is_some() || matches!(self, Self::Convert(_))
    }

    /// Whether it is one of those that follow the changes of membership: a roll with what goes with it, or a login.
    pub fn follows_membership_changes(&self) -> bool {
        use OperationKind::*;
        matches!(self.kind(), Stage | RaftSnapshot | Downgrade | Roll | Users | Auth)
    }

    pub fn roll(&self) -> Option<&Roll> {
        if let Self::Stage(roll) | Self::Reinstall(roll) | Self::Roll(roll) | Self::Revive(roll) = self {
            Some(roll)
        } else {
            None
        }
    }

    pub fn join(&self) -> Option<&Join> {
        if let Self::Join(join) | Self::Prepare(join) | Self::Create(InitialMember { join, .. }) = self {
            Some(join)
        } else {
            None
        }
    }
}
