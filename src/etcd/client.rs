//! gRPC calls to one member. Each has a deadline, since membership calls can hang for ever.

use std::time::Duration;

use futures::Stream;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use super::{Alarm, Answer, ClusterId, Feature, Member, MemberId, Route, Status, Url, proto};
use crate::problem::{Problem, Result};

const READ_DEADLINE: Duration = Duration::from_secs(6);
/// A linearizable read waits in vain when there is no quorum.
const HEALTH_DEADLINE: Duration = Duration::from_secs(3);
/// Longer than the server's own timeout of 7 s.
const CHANGE_DEADLINE: Duration = Duration::from_secs(10);
/// For calls that read the whole database.
const SCAN_DEADLINE: Duration = Duration::from_secs(120);

const ALARM_CALL: &str = "/etcdserverpb.Maintenance/Alarm";

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// etcd said no, so nothing changed.
    #[error("{0}")]
    Refused(String),
    /// The call may or may not have taken effect.
    #[error("{0}")]
    Unknown(String),
}

impl CallError {
    /// Matches on text, because the codes vary between versions.
    pub fn is_passing(&self) -> bool {
        let passing = [
            "unhealthy cluster",
            "in sync with leader",
            "no leader",
            "not leader",
            "member not found",
            "already exist",
            "proposal dropped",
            "not capable",
        ];
        match self {
            Self::Refused(text) => passing.iter().any(|phrase| text.contains(phrase)),
            Self::Unknown(_) => true,
        }
    }

    /// etcd checks who is reading only once it has confirmed quorum, so this is a sign of health.
    fn is_denial(&self) -> bool {
        matches!(self, Self::Refused(text) if ["user name is empty", "permission denied"].iter().any(|phrase| text.contains(phrase)))
    }

    fn timed_out() -> Self {
        Self::Unknown("etcd did not answer in time".into())
    }
}

impl From<tonic::Status> for CallError {
    fn from(status: tonic::Status) -> Self {
        match std::error::Error::source(&status) {
            Some(source) => Self::Unknown(Problem::root_cause(source).cause),
            // etcd can say these after it has proposed the change.
            None if ["timed out", "server stopped", "leader changed"]
                .iter()
                .any(|phrase| status.message().contains(phrase))
                || !status.message().starts_with("etcdserver:") =>
            {
                Self::Unknown(status.message().to_owned())
            }
            None => Self::Refused(status.message().to_owned()),
        }
    }
}

impl From<CallError> for Problem {
    fn from(error: CallError) -> Self {
        Self::new(error)
    }
}

/// Connects on first use, and again after a failure. Dropping the last clone hangs up.
#[derive(Clone)]
pub struct Client(Channel);

impl Client {
    pub fn new(route: Route) -> Self {
        let connector = tower::service_fn(move |_: http::Uri| {
            let route = route.clone();
            async move { route.connect(Some(b"h2")).await.map(TokioIo::new) }
        });
        // The connector does the dialling and the TLS, so this name is never looked up.
        Self(Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector))
    }

    async fn ready(&self) -> Result<Grpc<Channel>, CallError> {
        let mut grpc = Grpc::new(self.0.clone());
        grpc.ready().await.map_err(|error| CallError::Unknown(Problem::root_cause(&error).cause))?;
        Ok(grpc)
    }

    async fn call<Q, R>(&self, path: &'static str, request: Q, deadline: Duration) -> Result<R, CallError>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let calling = async {
            let path = PathAndQuery::from_static(path);
            Ok(self.ready().await?.unary(tonic::Request::new(request), path, ProstCodec::default()).await?.into_inner())
        };
        timeout(deadline, calling).await.map_err(|_| CallError::timed_out())?
    }

    pub async fn status(&self) -> Result<Status, CallError> {
        let reply: proto::StatusResponse =
            self.call("/etcdserverpb.Maintenance/Status", proto::Empty {}, READ_DEADLINE).await?;
        let header = reply.header.unwrap_or_default();
        let version: super::Version = reply
            .version
            .parse()
            .map_err(|()| CallError::Refused(format!("unreadable version `{}`", reply.version.escape_debug())))?;
        let is_raised = |alarm: &Alarm| reply.errors.iter().any(|error| error.contains(&alarm.to_string()));
        let accused = |error: &String| {
            let id = error.split_whitespace().find_map(|word| word.strip_prefix("memberID:"))?;
            id.parse().ok().filter(|_| error.contains("CORRUPT")).map(MemberId)
        };
        Ok(Status {
            accused: reply.errors.iter().filter_map(accused).collect(),
            cluster: ClusterId(header.cluster_id),
            member: MemberId(header.member_id),
            version,
            leader: (reply.leader != 0).then_some(MemberId(reply.leader)),
            is_learner: reply.is_learner,
            revision: header.revision,
            db_bytes: reply.db_size.try_into().unwrap_or(0),
            committed_index: reply.raft_index,
            // Before learners there is one index, and it is the applied one.
            applied_index: if version.has(Feature::Learners) { reply.raft_applied_index } else { reply.raft_index },
            alarms: [Alarm::NoSpace, Alarm::Corrupt].into_iter().filter(is_raised).collect(),
        })
    }

    pub async fn members(&self) -> Result<Vec<Member>, CallError> {
        let reply: proto::MemberListResponse =
            self.call("/etcdserverpb.Cluster/MemberList", proto::Empty {}, READ_DEADLINE).await?;
        let member = |record: proto::Member| Member {
            id: MemberId(record.id),
            name: record.name,
            peer_urls: record.peer_urls,
            client_urls: record.client_urls,
            is_learner: record.is_learner,
        };
        Ok(reply.members.into_iter().map(member).collect())
    }

    /// The read comes before the member list, which it thereby brings up to date.
    pub async fn ask(&self) -> Result<Answer, CallError> {
        let status = self.status().await?;
        let probe = proto::RangeRequest {
            key: b"health".to_vec(),
            serializable: status.is_learner,
            count_only: true,
            ..Default::default()
        };
        let mut is_denied = false;
        let ailment = match status.leader {
            // A read sent now would be lost, and hold up every client's reads until it timed out.
            None => Some("it has no leader".to_owned()),
            Some(_) => {
                let read: Result<proto::Empty, _> = self.call("/etcdserverpb.KV/Range", probe, HEALTH_DEADLINE).await;
                is_denied = read.as_ref().is_err_and(CallError::is_denial);
                read.err().filter(|_| !is_denied).map(|error| format!("a read failed: {error}"))
            }
        };
        let members = if status.is_learner { Vec::new() } else { self.members().await? };
        Ok(Answer { status, members, ailment, is_denied })
    }

    /// Needs quorum, and leaves an entry in the raft log.
    pub async fn list_alarms(&self) -> Result<Vec<(MemberId, Alarm)>, CallError> {
        let reply: proto::AlarmResponse = self.call(ALARM_CALL, proto::Empty {}, READ_DEADLINE).await?;
        let kind = |code| if code == proto::CORRUPT_ALARM { Alarm::Corrupt } else { Alarm::NoSpace };
        Ok(reply.alarms.iter().map(|record| (MemberId(record.member), kind(record.alarm))).collect())
    }

    pub async fn disarm_corrupt(&self, accused: MemberId) -> Result<(), CallError> {
        let request =
            proto::AlarmRequest { action: proto::CLEAR_ALARM, member: accused.0, alarm: proto::CORRUPT_ALARM };
        self.call(ALARM_CALL, request, CHANGE_DEADLINE).await.map(|_: proto::Empty| ())
    }

    /// The number of keys in this member's own copy, at a revision.
    pub async fn count_keys(&self, revision: i64) -> Result<i64, CallError> {
        let everything =
            proto::RangeRequest { key: vec![0], range_end: vec![0], revision, serializable: true, count_only: true };
        self.call("/etcdserverpb.KV/Range", everything, SCAN_DEADLINE)
            .await
            .map(|reply: proto::RangeResponse| reply.count)
    }

    /// The hash of the history up to a revision, and the compaction it starts from.
    pub async fn hash(&self, revision: i64) -> Result<(u32, i64), CallError> {
        let reply: proto::HashKvResponse =
            self.call("/etcdserverpb.Maintenance/HashKV", proto::HashKvRequest { revision }, SCAN_DEADLINE).await?;
        Ok((reply.hash, reply.compact_revision))
    }

    /// The database file followed by its SHA-256.
    pub async fn snapshot(&self) -> Result<impl Stream<Item = Result<Vec<u8>, CallError>> + use<>, CallError> {
        let opening = async {
            let path = PathAndQuery::from_static("/etcdserverpb.Maintenance/Snapshot");
            let codec = ProstCodec::<_, proto::SnapshotResponse>::default();
            Ok::<_, CallError>(
                self.ready().await?.server_streaming(tonic::Request::new(proto::Empty {}), path, codec).await?,
            )
        };
        let messages = timeout(READ_DEADLINE, opening).await.map_err(|_| CallError::timed_out())??.into_inner();
        Ok(futures::stream::try_unfold(messages, |mut messages| async move {
            let message = timeout(SCAN_DEADLINE, messages.message()).await.map_err(|_| CallError::timed_out())??;
            Ok(message.map(|message| (message.blob, messages)))
        }))
    }

    async fn change(&self, path: &'static str, id: MemberId, peer_urls: Vec<String>) -> Result<(), CallError> {
        self.call(path, proto::MemberRequest { id: id.0, peer_urls }, CHANGE_DEADLINE).await.map(|_: proto::Empty| ())
    }

    pub async fn add(&self, peer_url: &Url, is_learner: bool) -> Result<(), CallError> {
        let request = proto::MemberAddRequest { peer_urls: vec![peer_url.to_string()], is_learner };
        self.call("/etcdserverpb.Cluster/MemberAdd", request, CHANGE_DEADLINE).await.map(|_: proto::Empty| ())
    }

    pub async fn promote(&self, id: MemberId) -> Result<(), CallError> {
        self.change("/etcdserverpb.Cluster/MemberPromote", id, Vec::new()).await
    }

    pub async fn remove(&self, id: MemberId) -> Result<(), CallError> {
        self.change("/etcdserverpb.Cluster/MemberRemove", id, Vec::new()).await
    }

    pub async fn update(&self, id: MemberId, peer_url: &Url) -> Result<(), CallError> {
        self.change("/etcdserverpb.Cluster/MemberUpdate", id, vec![peer_url.to_string()]).await
    }

    pub async fn move_leader(&self, to: MemberId) -> Result<(), CallError> {
        self.change("/etcdserverpb.Maintenance/MoveLeader", to, Vec::new()).await
    }
}
