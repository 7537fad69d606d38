//! What an operation has done so far, in one type for each topic. A task reads these to refuse a playbook whose order is
//! unsafe, and `postconditions` reads them to see that no task was left out.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use crate::etcd::{LeadershipEpoch, MemberId, Role};
use crate::model::Rolling;
use crate::pki::{Certificate, Identity};

/// The files that the operation has written.
#[derive(Default)]
pub struct FileProgress {
    pub written: RefCell<BTreeSet<String>>,
    pub has_announced_backups: Cell<bool>,
    pub are_rolled_back: Cell<bool>,
}

/// The member's new certificates.
#[derive(Default)]
pub struct CertificateProgress {
    /// The server certificate and the peer certificate, with their keys, once they have been chosen or issued.
    pub identities: [OnceCell<Option<Identity>>; 2],
    /// The same two certificates while they are being issued in the background, in case the host has no suitable ones.
    pub issuing: [Cell<Option<JoinHandle<Option<Identity>>>>; 2],
}

/// What the cluster knows of the host's member.
#[derive(Default)]
pub struct MemberProgress {
    pub id: Cell<Option<MemberId>>,
    /// The ID that the member had before its failed join was undone.
    pub former_id: Cell<Option<MemberId>>,
    /// True if a member at this host's peer URL was added by this run or an earlier one. This run may then finish that
    /// join, or remove the member.
    pub owns_registration: Cell<bool>,
    /// The value of `initial-cluster`. It is predicted at first, and later built from the cluster's member list.
    pub initial_cluster: RefCell<String>,
    /// The `initial-cluster-token`, which makes a new cluster's IDs unique.
    pub token: Option<String>,
    /// True once this initial member has answered, which shows that the cluster exists.
    pub has_answered: Cell<bool>,
    /// The sole member's epoch when it was last seen to lead. It is set only in a join that costs that member quorum.
    pub sole_members_epoch: RefCell<Option<LeadershipEpoch>>,
    /// The revision at this operation's snapshot. The member must never come back with a lower one.
    pub snapshot_revision: Cell<Option<i64>>,
}

/// What has been done to the host's etcd process.
#[derive(Default)]
pub struct ServiceProgress {
    pub is_on_trial: Cell<bool>,
    pub has_started: Cell<bool>,
    /// The host's time when etcd was last started, which may have been a trial start.
    pub started_at: Cell<Option<i64>>,
    pub has_restarted: Cell<bool>,
    pub has_failed: Cell<bool>,
    pub is_stopped_permanently: Cell<bool>,
}

/// How far a roll has got.
#[derive(Default)]
pub struct RollProgress {
    pub has_begun: Cell<bool>,
    /// The roll's marker. It is set for as long as the host may have it.
    pub mark: RefCell<Option<Rolling>>,
    /// The certificate that each port must present from now on.
    pub renewed: RefCell<Vec<(Role, Certificate)>>,
}

/// How far the update of a client has got.
#[derive(Clone, Default)]
pub struct ClientProgress {
    /// The folder with the client's old files. It is set once the host may have the marker of an unfinished update.
    pub backups: Option<String>,
    /// Whether the program's own config file was changed. If that is a manifest, the kubelet restarts the pod by
    /// itself.
    pub has_new_manifest: bool,
    /// The process IDs of the API servers that have been told to stop, or whose manifest has changed.
    pub stopped: Vec<String>,
    pub restarted_at: Option<i64>,
    /// True once Patroni may have been signalled, and so may be running with the new files.
    pub has_signalled: bool,
    pub is_undone: bool,
    pub is_finished: bool,
}
