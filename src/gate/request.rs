//! Every change that scaleup can ask etcd for, what each means for quorum, and the call that makes it.

use std::time::Duration;

use secrecy::SecretString;

use super::live_cluster::View;
use crate::etcd::rpc::channel::CHANGE_DEADLINE;
use crate::etcd::rpc::proto;
use crate::etcd::{Alarm, CallError, Client, MemberId, Permission, Url, Version};
use crate::plan::quorum::Change;

/// The deadline for calls that rewrite the database.
const REWRITE_DEADLINE: Duration = Duration::from_secs(900);
const DOWNGRADE_CALL: &str = "/etcdserverpb.Maintenance/Downgrade";

#[derive(Clone, Copy)]
pub enum Request<'a> {
    AddLearner(&'a Url),
    AddVoter {
        peer_url: &'a Url,
        has_snapshot: bool,
    },
    Promote(MemberId),
    Remove(MemberId),
    SetPeerUrls(MemberId, &'a [String]),
    /// Makes this member the leader. The request must go to the present leader.
    MoveLeader(MemberId),
    Disarm(MemberId, Alarm),
    /// Compacts the history up to a revision. The member replies once it has freed the space.
    Compact(i64),
    /// Rewrites the database of the member that is asked. It serves nothing meanwhile, and carries on to the end even if
    /// the call is dropped.
    Defragment {
        member: MemberId,
        has_snapshot: bool,
    },
    /// Lowers the cluster's version to this one's series. No member can join until that is cancelled.
    EnableDowngrade(Version),
    CancelDowngrade,
    AddUser {
        user: &'a str,
        password: Option<&'a SecretString>,
    },
    DeleteUser(&'a str),
    SetPassword {
        user: &'a str,
        password: &'a SecretString,
    },
    GiveRole {
        user: &'a str,
        role: &'a str,
    },
    Grant {
        role: &'a str,
        permission: &'a Permission,
    },
    Revoke {
        role: &'a str,
        permission: &'a Permission,
    },
    SetAuthentication(bool),
}

impl Request<'_> {
    /// Returns what the request does to the voters, or `None` if it can't cost quorum. The second value is true if a
    /// snapshot has been taken for it.
    pub(super) fn quorum_change(self, view: &View) -> Option<(Change, bool)> {
        match self {
            Self::AddLearner(_) => Some((Change::AddLearner, false)),
            Self::AddVoter { has_snapshot, .. } => Some((Change::AddVoter, has_snapshot)),
            Self::Promote(_) => Some((Change::Promote, false)),
            Self::Remove(id) if view.member(id).is_some_and(|member| member.is_learner) => None,
            Self::Remove(id) => Some((Change::RemoveVoter { is_healthy: view.is_healthy(id) }, false)),
            Self::Defragment { member, has_snapshot } => {
                Some((Change::RestartVoter { is_healthy: view.is_healthy(member) }, has_snapshot))
            }
            Self::SetPeerUrls(..)
            | Self::MoveLeader(_)
            | Self::Disarm(..)
            | Self::Compact(_)
            | Self::EnableDowngrade(_)
            | Self::CancelDowngrade
            | Self::AddUser { .. }
            | Self::DeleteUser(_)
            | Self::SetPassword { .. }
            | Self::GiveRole { .. }
            | Self::Grant { .. }
            | Self::Revoke { .. }
            | Self::SetAuthentication(_) => None,
        }
    }

    /// Makes the call. A compaction or a cancellation that is not needed counts as a success.
    pub(super) async fn call(self, client: &Client) -> Result<(), CallError> {
        match self {
            Self::AddLearner(peer_url) => add(client, peer_url, true).await,
            Self::AddVoter { peer_url, .. } => add(client, peer_url, false).await,
            Self::Promote(id) => about_member(client, "/etcdserverpb.Cluster/MemberPromote", id, &[]).await,
            Self::Remove(id) => about_member(client, "/etcdserverpb.Cluster/MemberRemove", id, &[]).await,
            Self::SetPeerUrls(id, urls) => about_member(client, "/etcdserverpb.Cluster/MemberUpdate", id, urls).await,
            Self::MoveLeader(id) => about_member(client, "/etcdserverpb.Maintenance/MoveLeader", id, &[]).await,
            Self::Disarm(member, alarm) => {
                let alarm = if alarm == Alarm::Corrupt { proto::CORRUPT_ALARM } else { proto::NO_SPACE_ALARM };
                let request = proto::AlarmRequest { action: proto::CLEAR_ALARM, member: member.0, alarm };
                change(client, proto::ALARM_CALL, request, CHANGE_DEADLINE).await
            }
            Self::Compact(revision) => {
                let request = proto::CompactionRequest { revision, physical: true };
                match change(client, "/etcdserverpb.KV/Compact", request, REWRITE_DEADLINE).await {
                    Err(error) if error.is_compacted() => Ok(()),
                    result => result,
                }
            }
            Self::Defragment { .. } => {
                change(client, "/etcdserverpb.Maintenance/Defragment", proto::Empty {}, REWRITE_DEADLINE).await
            }
            Self::EnableDowngrade(target) => {
                let request = proto::DowngradeRequest { action: proto::ENABLE_DOWNGRADE, version: target.series() };
                change(client, DOWNGRADE_CALL, request, CHANGE_DEADLINE).await
            }
            Self::CancelDowngrade => {
                let request = proto::DowngradeRequest { action: proto::CANCEL_DOWNGRADE, version: String::new() };
                match change(client, DOWNGRADE_CALL, request, CHANGE_DEADLINE).await {
                    Err(error) if error.says(&["no inflight downgrade"]) => Ok(()),
                    result => result,
                }
            }
            Self::AddUser { user, password } => client.add_user(user, password).await,
            Self::DeleteUser(user) => client.delete_user(user).await,
            Self::SetPassword { user, password } => client.set_password(user, password).await,
            Self::GiveRole { user, role } => client.give_role(user, role).await,
            Self::Grant { role, permission } => client.grant(role, permission).await,
            Self::Revoke { role, permission } => client.revoke(role, permission).await,
            Self::SetAuthentication(is_on) => client.set_authentication(is_on).await,
        }
    }
}

async fn change(
    client: &Client,
    path: &'static str,
    request: impl prost::Message + Clone + 'static,
    deadline: Duration,
) -> Result<(), CallError> {
    client.call(path, request, deadline).await.map(|_: proto::Empty| ())
}

async fn add(client: &Client, peer_url: &Url, is_learner: bool) -> Result<(), CallError> {
    let request = proto::MemberAddRequest { peer_urls: vec![peer_url.to_string()], is_learner };
    change(client, "/etcdserverpb.Cluster/MemberAdd", request, CHANGE_DEADLINE).await
}

async fn about_member(client: &Client, path: &'static str, id: MemberId, urls: &[String]) -> Result<(), CallError> {
    change(client, path, proto::MemberRequest { id: id.0, peer_urls: urls.to_vec() }, CHANGE_DEADLINE).await
}
