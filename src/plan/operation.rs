//! What a plan is made of. Each operation is a playbook, so these names are public.

use std::fmt;

use serde::Serialize;

use super::{
    AuthSwitch, ClientUpdate, Conversion, Defragmentation, Disarming, Downgrade, ForceSingleMember, InitialMember,
    Join, KeyCopy, KeyDeletion, KubeadmUpdate, MemberConfig, Pods, Removal, Restoration, ResumedRoll, Retirement, Roll,
    Start, Trust, UserChanges,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OperationKind {
    Fetch,
    Prepare,
    Create,
    PlacePods,
    Convert,
    Join,
    Start,
    Remove,
    Retire,
    CopyCa,
    DeleteCa,
    Trust,
    Disarm,
    Stop,
    Recover,
    Unpack,
    Restore,
    Repoint,
    Kubeadm,
    Users,
    Auth,
    Stage,
    RaftSnapshot,
    Downgrade,
    Reinstall,
    Roll,
    Settle,
    Revive,
    Compact,
    Defrag,
}

impl OperationKind {
    pub const ALL: [Self; 30] = {
        use OperationKind::*;
        [
            Fetch,
            Prepare,
            Create,
            PlacePods,
            Convert,
            Join,
            Start,
            Remove,
            Retire,
            CopyCa,
            DeleteCa,
            Trust,
            Disarm,
            Stop,
            Recover,
            Unpack,
            Restore,
            Repoint,
            Kubeadm,
            Users,
            Auth,
            Stage,
            RaftSnapshot,
            Downgrade,
            Reinstall,
            Roll,
            Settle,
            Revive,
            Compact,
            Defrag,
        ]
    };
}

impl fmt::Display for OperationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fetch => "fetch",
            Self::Prepare => "prepare",
            Self::Create => "create",
            Self::PlacePods => "place_pods",
            Self::Convert => "convert",
            Self::Join => "join",
            Self::Start => "start",
            Self::Remove => "remove",
            Self::Retire => "retire",
            Self::CopyCa => "copy_ca",
            Self::DeleteCa => "delete_ca",
            Self::Trust => "trust",
            Self::Disarm => "disarm",
            Self::Stop => "stop",
            Self::Recover => "recover",
            Self::Unpack => "unpack",
            Self::Restore => "restore",
            Self::Repoint => "repoint",
            Self::Kubeadm => "kubeadm",
            Self::Users => "users",
            Self::Auth => "auth",
            Self::Stage => "stage",
            Self::RaftSnapshot => "raft_snapshot",
            Self::Downgrade => "downgrade",
            Self::Reinstall => "reinstall",
            Self::Roll => "roll",
            Self::Settle => "settle",
            Self::Revive => "revive",
            Self::Compact => "compact",
            Self::Defrag => "defrag",
        })
    }
}

serialize_as_text!(OperationKind);

/// One operation on one host. Its playbook sees it as `operation`.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Operation {
    /// Of a blank host that is to be restored onto. A join brings its own.
    Prepare(Join),
    Create(InitialMember),
    PlacePods(Pods),
    Convert(Conversion),
    Join(Join),
    Start(Start),
    Remove(Removal),
    Retire(Retirement),
    CopyCa(KeyCopy),
    DeleteCa(KeyDeletion),
    Trust(Trust),
    Disarm(Disarming),
    Stop(HostOnly),
    Recover(ForceSingleMember),
    Unpack(Restoration),
    Restore(Restoration),
    Repoint(ClientUpdate),
    Kubeadm(KubeadmUpdate),
    Users(UserChanges),
    Auth(AuthSwitch),
    Stage(Roll),
    /// On every member whose log needs one before the upgrade to the version in its config.
    RaftSnapshot(HostOnly),
    Downgrade(Downgrade),
    /// Gives the stopped host that is restored onto another series of etcd.
    Reinstall(Roll),
    Roll(Roll),
    Settle(ResumedRoll),
    /// A renewal on all members at once, where none can wait for another.
    Revive(Roll),
    Compact(HostOnly),
    Defrag(Defragmentation),
}

/// A job with nothing to it but its host.
#[derive(Clone, Debug, Serialize)]
pub struct HostOnly {
    #[serde(skip)]
    pub config: MemberConfig,
}

impl Operation {
    pub fn kind(&self) -> OperationKind {
        match self {
            Self::Prepare(_) => OperationKind::Prepare,
            Self::Create(_) => OperationKind::Create,
            Self::PlacePods(_) => OperationKind::PlacePods,
            Self::Convert(_) => OperationKind::Convert,
            Self::Join(_) => OperationKind::Join,
            Self::Start(_) => OperationKind::Start,
            Self::Remove(_) => OperationKind::Remove,
            Self::Retire(_) => OperationKind::Retire,
            Self::CopyCa(_) => OperationKind::CopyCa,
            Self::DeleteCa(_) => OperationKind::DeleteCa,
            Self::Trust(_) => OperationKind::Trust,
            Self::Disarm(_) => OperationKind::Disarm,
            Self::Stop(_) => OperationKind::Stop,
            Self::Recover(_) => OperationKind::Recover,
            Self::Unpack(_) => OperationKind::Unpack,
            Self::Restore(_) => OperationKind::Restore,
            Self::Repoint(_) => OperationKind::Repoint,
            Self::Kubeadm(_) => OperationKind::Kubeadm,
            Self::Users(_) => OperationKind::Users,
            Self::Auth(_) => OperationKind::Auth,
            Self::Stage(_) => OperationKind::Stage,
            Self::RaftSnapshot(_) => OperationKind::RaftSnapshot,
            Self::Downgrade(_) => OperationKind::Downgrade,
            Self::Reinstall(_) => OperationKind::Reinstall,
            Self::Roll(_) => OperationKind::Roll,
            Self::Settle(_) => OperationKind::Settle,
            Self::Revive(_) => OperationKind::Revive,
            Self::Compact(_) => OperationKind::Compact,
            Self::Defrag(_) => OperationKind::Defrag,
        }
    }

    /// Of the host that its playbook runs on.
    pub fn config(&self) -> &MemberConfig {
        match self {
            Self::Prepare(Join { config, .. })
            | Self::Create(InitialMember { join: Join { config, .. }, .. })
            | Self::PlacePods(Pods { config, .. })
            | Self::Convert(Conversion { config, .. })
            | Self::Join(Join { config, .. })
            | Self::Start(Start { config, .. })
            | Self::Remove(Removal { config, .. })
            | Self::Retire(Retirement { config, .. })
            | Self::CopyCa(KeyCopy { config, .. })
            | Self::DeleteCa(KeyDeletion { config, .. })
            | Self::Trust(Trust { config, .. })
            | Self::Disarm(Disarming { config, .. })
            | Self::Stage(Roll { config, .. })
            | Self::RaftSnapshot(HostOnly { config })
            | Self::Downgrade(Downgrade { config, .. })
            | Self::Reinstall(Roll { config, .. })
            | Self::Roll(Roll { config, .. })
            | Self::Revive(Roll { config, .. })
            | Self::Settle(ResumedRoll { config, .. })
            | Self::Compact(HostOnly { config })
            | Self::Defrag(Defragmentation { config, .. })
            | Self::Stop(HostOnly { config })
            | Self::Recover(ForceSingleMember { config, .. })
            | Self::Repoint(ClientUpdate { config, .. })
            | Self::Kubeadm(KubeadmUpdate { config, .. })
            | Self::Users(UserChanges { config, .. })
            | Self::Auth(AuthSwitch { config, .. })
            | Self::Unpack(Restoration { config, .. })
            | Self::Restore(Restoration { config, .. }) => config,
        }
    }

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
