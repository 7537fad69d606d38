//! The operations that a plan is made of. Each has a playbook of the same name, so the names are public.

use std::fmt;

use serde::Serialize;

use super::{
    AuthSwitch, ClientUpdate, Conversion, Defragmentation, Disarming, Downgrade, ForceSingleMember, InitialMember,
    Join, KeyCopy, KeyDeletion, KubeadmUpdate, MemberConfig, Pods, Removal, Renumbering, Restoration, ResumedRoll,
    Retirement, Roll, Start, UserChanges,
};

/// Defines `Operation` and `OperationKind` from a table. Each row gives an operation, the type of its details, the name
/// of its playbook, and the field of the details that holds the `MemberConfig`.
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
            /// Fetches the software for a host that is to be rebuilt, before its old member is removed. `order`
            /// schedules this for a `Join`, so it has no `Operation` of its own.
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
    /// Prepares a blank host that a snapshot is to be restored onto. For a join, `order` schedules this step.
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
    /// The roll that adds the CA of `--new-ca`. Unlike other rolls, it comes before the joins.
    Trust(Roll) = "trust" at config,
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
    /// Takes a raft snapshot on every member whose log needs one before the upgrade to the version in `config`.
    RaftSnapshot(HostOnly) = "raft_snapshot" at config,
    Downgrade(Downgrade) = "downgrade" at config,
    /// Installs another series of etcd on the stopped host that a snapshot is to be restored onto.
    Reinstall(Roll) = "reinstall" at config,
    Roll(Roll) = "roll" at config,
    Renumber(Renumbering) = "renumber" at roll.config,
    Settle(ResumedRoll) = "settle" at config,
    /// Renews expired certificates on all affected members at once, since none of them can wait for another.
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

/// The details of an operation that needs only its host's config.
#[derive(Clone, Debug)]
pub struct HostOnly {
    pub config: MemberConfig,
}

impl Operation {
    /// Returns the host or member that the operation is about. A removal's playbook runs on another host, because it
    /// must work while the removed member's host is down.
    pub fn subject(&self) -> &str {
        if let Self::Remove(removal) = self { &removal.subject } else { &self.config().host }
    }

    /// Returns the number that tells apart several updates of one client host. It is 0 for every other operation.
    pub fn update_number(&self) -> usize {
        if let Self::Repoint(client_update) = self { client_update.update_number } else { 0 }
    }

    /// Whether the operation writes a new member config on its host, as a conversion and every kind of join do.
    pub fn sets_up_member(&self) -> bool {
        self.join().is_some() || matches!(self, Self::Convert(_))
    }

    /// Whether the operation comes after the membership changes. That is true of a roll and its preparations, and of
    /// changes to etcd's users and authentication.
    pub fn follows_membership_changes(&self) -> bool {
        use OperationKind::*;
        matches!(self.kind(), Stage | RaftSnapshot | Downgrade | Roll | Users | Auth)
    }

    /// Returns the operation without the values that change by themselves in a running cluster. An approval holds
    /// whatever becomes of them.
    pub fn without_changing_values(&self) -> Self {
        let mut operation = self.clone();
        match &mut operation {
            Self::Remove(removal) => (removal.is_leader, removal.unhealthy_reason) = (false, None),
            Self::Defrag(defrag) => (defrag.db_bytes, defrag.reclaimable_bytes) = (0, None),
            Self::Unpack(restoration) | Self::Restore(restoration) => restoration.present_revision = None,
            Self::Recover(recovery) => recovery.members.clear(),
            _ => {}
        }
        operation
    }

    /// Returns the roll if the operation marks its host first, so that a later run can finish it or undo it.
    pub fn marked_roll(&self) -> Option<&Roll> {
        match self {
            Self::Roll(roll) | Self::Trust(roll) => Some(roll),
            Self::Renumber(renumbering) if renumbering.can_be_undone => Some(&renumbering.roll),
            _ => None,
        }
    }

    /// Returns the details of a roll that follows the membership changes, of one of its preparations, or of a move to a
    /// new address.
    pub fn roll(&self) -> Option<&Roll> {
        match self {
            Self::Stage(roll) | Self::Reinstall(roll) | Self::Roll(roll) | Self::Revive(roll) => Some(roll),
            Self::Renumber(renumbering) => Some(&renumbering.roll),
            _ => None,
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
