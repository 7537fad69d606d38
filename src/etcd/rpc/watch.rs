//! Watches every key, and yields whole revisions.

use futures::{Stream, TryStreamExt, stream};
use prost::Message;
use tokio::time::timeout;

use super::channel::{AuthedChannel, CallError, READ_DEADLINE, decode};
use super::network::Replies;
use crate::etcd::Client;
use crate::etcd::database::{Event, Revision};

const DELETE: i32 = 1;

#[derive(Message)]
struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    create: Option<CreateRequest>,
}

#[derive(Message)]
struct CreateRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    start_revision: i64,
    /// Without this, a watch that catches up gets 1,000 revisions in one message, however large they are.
    #[prost(bool, tag = "8")]
    fragment: bool,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(bool, tag = "4")]
    is_canceled: bool,
    #[prost(int64, tag = "5")]
    compact_revision: i64,
    #[prost(string, tag = "6")]
    cancel_reason: String,
    /// Whether the next message continues this one, perhaps in the middle of a revision.
    #[prost(bool, tag = "7")]
    is_fragment: bool,
    #[prost(message, repeated, tag = "11")]
    events: Vec<WatchEvent>,
}

#[derive(Message)]
struct WatchEvent {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(bytes, tag = "2")]
    record: Vec<u8>,
}

async fn next_response(replies: &mut Replies) -> Result<WatchResponse, CallError> {
    let reply = replies.try_next().await?.ok_or_else(|| CallError::Unknown("etcd ended the watch".into()))?;
    let response: WatchResponse = decode(reply)?;
    if response.compact_revision > 0 {
        Err(CallError::Refused("the next revision has been compacted".into()))
    } else if response.is_canceled {
        Err(CallError::Refused(format!("etcd canceled the watch: {}", response.cancel_reason)))
    } else {
        Ok(response)
    }
}

/// Adds a response's events to `revisions`, and takes out the revisions that are complete.
fn complete_revisions(revisions: &mut Vec<Revision>, response: WatchResponse) -> Result<Vec<Revision>, CallError> {
    for WatchEvent { kind, record } in response.events {
        let garbled = || CallError::Unknown("an event of the watch is unreadable".into());
        let (number, event) = Event::of_watch(kind == DELETE, record).ok_or_else(garbled)?;
        match revisions.last_mut() {
            Some(last) if last.number == number => last.events.push(event),
            _ => revisions.push(Revision { number, events: vec![event], ..Revision::default() }),
        }
    }
    let complete = revisions.len().saturating_sub(response.is_fragment.into());
    Ok(revisions.drain(..complete).collect())
}

impl Client {
    /// Yields the revisions from `start_revision` on, a few at a time. They have no times and no TTLs yet.
    pub async fn watch(
        &self,
        start_revision: i64,
    ) -> Result<impl Stream<Item = Result<Vec<Revision>, CallError>> + use<>, CallError> {
        let create = CreateRequest { key: vec![0], range_end: vec![0], start_revision, fragment: true };
        let request = WatchRequest { create: Some(create) }.encode_to_vec();
        // etcd's first response has no events. It says whether the watch is allowed.
        let open = async |channel: &AuthedChannel| {
            let mut replies = channel.open_stream("/etcdserverpb.Watch/Watch", request.clone()).await?;
            timeout(READ_DEADLINE, next_response(&mut replies)).await.map_err(|_| CallError::timed_out())??;
            Ok(replies)
        };
        let replies = self.admitted(open).await?;
        Ok(stream::try_unfold((replies, Vec::new()), async |(mut replies, mut unfinished)| {
            let revisions = complete_revisions(&mut unfinished, next_response(&mut replies).await?)?;
            Ok(Some((revisions, (replies, unfinished))))
        }))
    }
}
