//! What a plan is made of. Each operation is a playbook, so these names are public.

use std::fmt;

use serde::Serialize;

use super::{
    AuthSwitch, Conversion, Defragmentation, Disarming, Downgrade, Founder, Join, KeyCopy, KeyDeletion, KubeadmUpdate,
    MemberConfig, Pods, Removal, Repointing, Restoration, Retirement, Roll, Secession, Settlement, Start, Trust,
    UserChanges,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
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

impl Operation {
    pub const ALL: [Self; 30] = {
        use Operation::*;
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

impl fmt::Display for Operation {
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

serialize_as_text!(Operation);

/// One operation on one host. Its playbook sees it as `operation`.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Job {
    /// Of a blank host that is to be restored onto. A join brings its own.
    Prepare(Join),
    Create(Founder),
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
    Stop(Errand),
    Recover(Secession),
    Unpack(Restoration),
    Restore(Restoration),
    Repoint(Repointing),
    Kubeadm(KubeadmUpdate),
    Users(UserChanges),
    Auth(AuthSwitch),
    Stage(Roll),
    /// On every member whose log needs one before the upgrade to the version in its config.
    RaftSnapshot(Errand),
    Downgrade(Downgrade),
    /// Gives the stopped host that is restored onto another series of etcd.
    Reinstall(Roll),
    Roll(Roll),
    Settle(Settlement),
    /// A renewal on all members at once, where none can wait for another.
    Revive(Roll),
    Compact(Errand),
    Defrag(Defragmentation),
}

/// A job with nothing to it but its host.
#[derive(Clone, Debug, Serialize)]
pub struct Errand {
    #[serde(skip)]
    pub config: MemberConfig,
}

impl Job {
    pub fn operation(&self) -> Operation {
        match self {
            Self::Prepare(_) => Operation::Prepare,
            Self::Create(_) => Operation::Create,
            Self::PlacePods(_) => Operation::PlacePods,
            Self::Convert(_) => Operation::Convert,
            Self::Join(_) => Operation::Join,
            Self::Start(_) => Operation::Start,
            Self::Remove(_) => Operation::Remove,
            Self::Retire(_) => Operation::Retire,
            Self::CopyCa(_) => Operation::CopyCa,
            Self::DeleteCa(_) => Operation::DeleteCa,
            Self::Trust(_) => Operation::Trust,
            Self::Disarm(_) => Operation::Disarm,
            Self::Stop(_) => Operation::Stop,
            Self::Recover(_) => Operation::Recover,
            Self::Unpack(_) => Operation::Unpack,
            Self::Restore(_) => Operation::Restore,
            Self::Repoint(_) => Operation::Repoint,
            Self::Kubeadm(_) => Operation::Kubeadm,
            Self::Users(_) => Operation::Users,
            Self::Auth(_) => Operation::Auth,
            Self::Stage(_) => Operation::Stage,
            Self::RaftSnapshot(_) => Operation::RaftSnapshot,
            Self::Downgrade(_) => Operation::Downgrade,
            Self::Reinstall(_) => Operation::Reinstall,
            Self::Roll(_) => Operation::Roll,
            Self::Settle(_) => Operation::Settle,
            Self::Revive(_) => Operation::Revive,
            Self::Compact(_) => Operation::Compact,
            Self::Defrag(_) => Operation::Defrag,
        }
    }

    /// Of the host that its playbook runs on.
    pub fn config(&self) -> &MemberConfig {
        match self {
            Self::Prepare(Join { config, .. })
            | Self::Create(Founder { join: Join { config, .. }, .. })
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
            | Self::RaftSnapshot(Errand { config })
            | Self::Downgrade(Downgrade { config, .. })
            | Self::Reinstall(Roll { config, .. })
            | Self::Roll(Roll { config, .. })
            | Self::Revive(Roll { config, .. })
            | Self::Settle(Settlement { config, .. })
            | Self::Compact(Errand { config })
            | Self::Defrag(Defragmentation { config, .. })
            | Self::Stop(Errand { config })
            | Self::Recover(Secession { config, .. })
            | Self::Repoint(Repointing { config, .. })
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
        if let Self::Repoint(repointing) = self { repointing.turn } else { 0 }
    }

    /// Whether it gives its host a member's config anew, by a join of any kind or by a conversion.
    pub fn sets_up_member(&self) -> bool {
        self.join().is_some() || matches!(self, Self::Convert(_))
    }

    /// Whether it is one of those that follow the changes of membership: a roll with what goes with it, or a login.
    pub fn is_upkeep(&self) -> bool {
        use Operation::*;
        matches!(self.operation(), Stage | RaftSnapshot | Downgrade | Roll | Users | Auth)
    }

    pub fn roll(&self) -> Option<&Roll> {
        if let Self::Stage(roll) | Self::Reinstall(roll) | Self::Roll(roll) | Self::Revive(roll) = self {
            Some(roll)
        } else {
            None
        }
    }

    pub fn join(&self) -> Option<&Join> {
        if let Self::Join(join) | Self::Prepare(join) | Self::Create(Founder { join, .. }) = self {
            Some(join)
        } else {
            None
        }
    }
}
