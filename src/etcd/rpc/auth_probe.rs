//! Finds out whether a member will accept scaleup as root, before any change is attempted.

use super::channel::{CallError, READ_DEADLINE};
use super::credentials::request_token;
use super::proto;
use crate::etcd::{Answer, Client, Feature};
use crate::problem::Problem;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AuthStatus {
    /// etcd's own authentication was not seen to be on.
    #[default]
    Open,
    Root,
    /// scaleup's access could not be tested. Logging in needs quorum, and no certificate was seen to work.
    Untested,
    Denied(Problem),
}

impl Client {
    /// Finds out whether authentication is on, and if so whether scaleup can act as root.
    ///
    /// A successful read doesn't show that authentication is off, since the certificate may be allowed to read. With
    /// `thorough`, a call that must fail settles the question. The member counts it as a failed request.
    pub async fn auth_status(&self, answer: &Answer, thorough: bool) -> AuthStatus {
        let has_quorum = answer.unhealthy_reason.is_none();
        let is_on = if has_quorum {
            answer.is_denied || thorough && self.refuses_a_nameless_user().await
        } else {
            self.refuses_a_local_read().await || thorough && self.refuses_a_hash(answer).await
        };
        if !is_on {
            return AuthStatus::Open;
        }
        // Check the password even if a certificate would do: a wrong one may have been meant for another cluster.
        if let Some(password) = self.password().filter(|_| has_quorum)
            && let Err(error) = password.log_in(&self.home).await
        {
            return AuthStatus::Denied(Problem::from(error).remedy("Run this again."));
        }
        let client = if has_quorum { self.clone() } else { self.without_password() };
        match client.call_as_root(answer).await {
            Ok(()) => AuthStatus::Root,
            Err(error) if !has_quorum && (self.password().is_some() || !error.is_denial()) => AuthStatus::Untested,
            Err(error) if error.is_denial() => AuthStatus::Denied(error.into()),
            Err(error) => AuthStatus::Denied(
                Problem::from(error)
                    .context("can't tell whether etcd accepts scaleup as root")
                    .remedy("Run this again."),
            ),
        }
    }

    /// Works out the admission of a member on which `ask` failed with `error`. From 3.4.42, 3.5.28 and 3.6, even the
    /// status call needs a login.
    pub fn auth_status_despite(&self, error: &CallError) -> AuthStatus {
        if error.is_denial() || error.is_wrong_password() {
            AuthStatus::Denied(error.clone().into())
        } else if self.was_denied.get() {
            AuthStatus::Untested
        } else {
            AuthStatus::Open
        }
    }

    async fn refuses_a_nameless_user(&self) -> bool {
        request_token(&self.home, "", "").await.is_err_and(|error| error.is_wrong_password())
    }

    async fn refuses_a_local_read(&self) -> bool {
        let read = self.home.call(proto::RANGE_CALL, proto::RangeRequest::probe(true), READ_DEADLINE).await;
        read.map(|_: proto::Empty| ()).is_err_and(|error| error.is_denial())
    }

    async fn refuses_a_hash(&self, answer: &Answer) -> bool {
        let hash = self.home.call(proto::HASH_CALL, proto::HashKvRequest { revision: i64::MAX }, READ_DEADLINE);
        answer.status.version.has(Feature::HashKv)
            && hash.await.map(|_: proto::Empty| ()).is_err_and(|error| error.is_denial())
    }

    /// Makes a call that needs the root role and changes nothing. It asks for the hash of a future revision, which etcd
    /// refuses without doing any work.
    async fn call_as_root(&self, answer: &Answer) -> Result<(), CallError> {
        if !answer.status.version.has(Feature::HashKv) {
            return self.hash_whole_file().await;
        }
        match self.hash(i64::MAX).await {
            Err(error) if !error.is_future_revision() => Err(error),
            _ => Ok(()),
        }
    }
}
