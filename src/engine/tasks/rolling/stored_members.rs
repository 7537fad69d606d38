//! Brings the list of members in the databases up to date, before a member starts etcd 3.6.
//!
//! From 3.5.1 to 3.5.19, etcd never changes a member's record in the database once it is there. So the record may lack
//! the client URLs, or have a former peer URL. 3.5 doesn't read that record, but 3.6 takes its members from it. A later
//! 3.5 rewrites the whole record when a member is updated, so this module updates each member to the peer URLs that it
//! already has.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::etcd::Feature;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::poll;
use crate::plan::{Operation, Roll};
use crate::problem::Result;

pub async fn refresh(run: &Run<'_>, target: &Target<'_>, roll: &Roll) -> Result<()> {
    let versions = [roll.before.etcd_version, target.config.version];
    let is_due = versions.map(|version| version.has(Feature::MembersFromDatabase)) == [false, true];
    // A member whose expired certificates are being renewed, or whose roll can't be undone, is not serving.
    if !is_due || roll.is_forward_only || !matches!(target.operation, Operation::Roll(_)) {
        return Ok(());
    }
    let own = run.gate.live.client(target.member_id()?)?;
    // `ask` makes a linearizable read, which finishes only once the member has applied all earlier changes.
    let current_members = async || {
        let answer = own.ask().await.map_err(PollError::not_yet)?;
        answer.unhealthy_reason.map_or(Ok(answer.members), |unhealthy_reason| Err(PollError::not_yet(unhealthy_reason)))
    };
    let refreshing = poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        view.require_leader()?;
        for member in current_members().await? {
            run.gate.send(&view, Request::SetPeerUrls(member.id, &member.peer_urls)).await?;
        }
        current_members().await.map(drop)
    });
    refreshing
        .await
        .map_err(|problem| problem.context("can't update the member list that is stored in this member's database"))
}
