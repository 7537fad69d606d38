//! The calls that read from a member. Those that change anything are private to `gate`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use prost::Message;
use tokio::time::timeout;

use super::channel::decode;
use super::channel::{AuthedChannel, CallError, READ_DEADLINE};
use super::network::Replies;
use super::proto;
use crate::etcd::{Alarm, Answer, ClusterId, Credentials, Feature, Member, MemberId, Password, Route, Status, Version};
use crate::problem::Result;
use futures::TryStreamExt;

/// This is short, because without quorum a linearizable read waits until it times out.
const HEALTH_DEADLINE: Duration = Duration::from_secs(3);
/// The deadline for calls that read the whole database.
const SCAN_DEADLINE: Duration = Duration::from_secs(120);

/// A client of one member. Dropping the last clone closes the connection.
#[derive(Clone)]
pub struct Client {
    /// The connection that uses the route's own certificate, and no token.
    pub home: AuthedChannel,
    /// The connection that calls try first. It is replaced when another credential gets past a denial.
    current: Rc<RefCell<AuthedChannel>>,
    credentials: Option<Arc<Credentials>>,
    may_log_in: bool,
    /// Whether etcd's own authentication has denied any call, even one that then succeeded with another credential.
    pub was_denied: Rc<Cell<bool>>,
}

impl Client {
    pub fn new(route: Route) -> Self {
        let (credentials, home) = (route.credentials.clone(), AuthedChannel::new(route));
        Self { current: Rc::new(home.clone().into()), home, credentials, may_log_in: true, was_denied: Rc::default() }
    }

    pub fn without_password(&self) -> Self {
        Self { may_log_in: false, ..self.clone() }
    }

    pub fn password(&self) -> Option<&Password> {
        self.credentials.as_ref()?.password().filter(|_| self.may_log_in)
    }

    /// Makes a call, and if it is denied, repeats it with each credential in turn. That is safe because a denied call
    /// has changed nothing. It also covers a token that has expired, or was lost in a restart. Certificates are tried
    /// before the password, as they need no quorum.
    pub(super) async fn admitted<T>(
        &self,
        attempt: impl AsyncFn(&AuthedChannel) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let is_denied = |result: &Result<T, CallError>| result.as_ref().is_err_and(CallError::is_denial);
        let current = self.current.borrow().clone();
        let mut result = attempt(&current).await;
        self.was_denied.set(self.was_denied.get() || is_denied(&result));
        let Some(credentials) = self.credentials.as_ref().filter(|_| is_denied(&result)) else { return result };
        for channel in credentials.certified_channels().await {
            result = attempt(&channel).await;
            if !is_denied(&result) {
                self.current.replace(channel);
                return result;
            }
        }
        let Some(password) = self.password() else { return result };
        let channel = password.log_in(&self.home).await?;
        self.current.replace(channel.clone());
        attempt(&channel).await
    }

    pub async fn call<Q, R>(&self, path: &'static str, request: Q, deadline: Duration) -> Result<R, CallError>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        // Without the box, every future that makes a call would contain the state of all the retries.
        Box::pin(self.admitted(async |channel: &AuthedChannel| channel.call(path, request.clone(), deadline).await))
            .await
    }

    pub async fn status(&self) -> Result<Status, CallError> {
        let reply: proto::StatusResponse = self.call(proto::STATUS_CALL, proto::Empty {}, READ_DEADLINE).await?;
        let header = reply.header.unwrap_or_default();
        let version: Version = reply
            .version
            .parse()
            .map_err(|()| CallError::Refused(format!("unreadable version `{}`", reply.version.escape_debug())))?;
        let is_raised = |alarm: &Alarm| reply.errors.iter().any(|error| error.contains(&alarm.to_string()));
        let corrupt_alarm_members = |error: &String| {
            let id = error.split_whitespace().find_map(|word| word.strip_prefix("memberID:"))?;
            id.parse().ok().filter(|_| error.contains("CORRUPT")).map(MemberId)
        };
        Ok(Status {
            corrupt_alarm_members: reply.errors.iter().filter_map(corrupt_alarm_members).collect(),
            storage_version: reply.storage_version.parse().ok(),
            downgrade_target: reply.downgrade.filter(|one| one.enabled).and_then(|one| one.target_version.parse().ok()),
            cluster: ClusterId(header.cluster_id),
            member: MemberId(header.member_id),
            version,
            leader: (reply.leader != 0).then_some(MemberId(reply.leader)),
            is_learner: reply.is_learner,
            revision: header.revision,
            db_bytes: reply.db_size.try_into().unwrap_or(0),
            db_used_bytes: reply.db_size_in_use.try_into().ok().filter(|bytes| *bytes > 0),
            committed_index: reply.raft_index,
            // Versions without learners report only one index, and it is the applied one.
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

    /// Asks for the member's status, health and member list. The health check's read comes before the member list,
    /// because it brings that list up to date.
    pub async fn ask(&self) -> Result<Answer, CallError> {
        let status = self.status().await?;
        let probe = proto::RangeRequest::probe(status.is_learner);
        let mut is_denied = false;
        let unhealthy_reason = match status.leader {
            // A read sent now would be lost, and hold up every client's reads until it timed out.
            None => Some("it has no leader".to_owned()),
            Some(_) => {
                let read: Result<proto::Empty, _> = self.home.call(proto::RANGE_CALL, probe, HEALTH_DEADLINE).await;
                // etcd checks who is reading only once it has confirmed quorum, so a denial is a sign of health.
                is_denied = read.as_ref().is_err_and(CallError::is_denial);
                read.err().filter(|_| !is_denied).map(|error| format!("a read failed: {error}"))
            }
        };
        let members = if status.is_learner { Vec::new() } else { self.members().await? };
        Ok(Answer { status, members, unhealthy_reason, is_denied })
    }

    /// Lists the active alarms. This needs quorum, and leaves an entry in the raft log.
    pub async fn list_alarms(&self) -> Result<Vec<(MemberId, Alarm)>, CallError> {
        let reply: proto::AlarmResponse = self.call(proto::ALARM_CALL, proto::Empty {}, READ_DEADLINE).await?;
        let kind = |code| if code == proto::CORRUPT_ALARM { Alarm::Corrupt } else { Alarm::NoSpace };
        Ok(reply.alarms.iter().map(|record| (MemberId(record.member), kind(record.alarm))).collect())
    }

    /// Counts the keys in this member's own copy of the data, at a revision.
    pub(in crate::etcd) async fn count_keys(&self, revision: i64) -> Result<i64, CallError> {
        let everything =
            proto::RangeRequest { key: vec![0], range_end: vec![0], revision, serializable: true, count_only: true };
        self.call(proto::RANGE_CALL, everything, SCAN_DEADLINE).await.map(|reply: proto::RangeResponse| reply.count)
    }

    /// Returns the hash of the history up to a revision, and the compaction revision that the hash starts from.
    pub async fn hash(&self, revision: i64) -> Result<(u32, i64), CallError> {
        let reply: proto::HashKvResponse =
            self.call(proto::HASH_CALL, proto::HashKvRequest { revision }, SCAN_DEADLINE).await?;
        Ok((reply.hash, reply.compact_revision))
    }

    /// Makes the only hash call that etcd 3.2 has. The hash says little about the data, and is discarded.
    pub async fn hash_whole_file(&self) -> Result<(), CallError> {
        self.call("/etcdserverpb.Maintenance/Hash", proto::Empty {}, SCAN_DEADLINE).await.map(|_: proto::Empty| ())
    }

    /// Streams a snapshot: the database file, followed by its SHA-256.
    pub async fn snapshot(&self) -> Result<impl Stream<Item = Result<Vec<u8>, CallError>> + use<>, CallError> {
        let next = async |messages: &mut Replies| {
            let message = timeout(SCAN_DEADLINE, messages.try_next()).await.map_err(|_| CallError::timed_out())??;
            message.map(|message| decode(message).map(|reply: proto::SnapshotResponse| reply.blob)).transpose()
        };
        // A denial may arrive in place of the first chunk, so that chunk is read as part of the attempt.
        let open = async |channel: &AuthedChannel| {
            let mut messages = channel.open_stream(proto::SNAPSHOT_CALL, Vec::new()).await?;
            Ok((next(&mut messages).await?, messages))
        };
        let (first, messages) = self.admitted(open).await?;
        let others = stream::try_unfold(messages, move |mut messages| async move {
            Ok(next(&mut messages).await?.map(|blob| (blob, messages)))
        });
        Ok(stream::iter(first.map(Ok)).chain(others))
    }
}
