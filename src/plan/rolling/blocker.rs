//! The reasons for refusing to restart or reconfigure a member, with their messages.

use crate::plan::blocker::on;
use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum RollBlocker {
    CannotUpdateMember(Problem),
    CannotRestart { host: String, why: String },
}

impl RollBlocker {
    pub fn message(&self) -> Problem {
        match self {
            Self::CannotUpdateMember(problem) => problem.clone(),
            Self::CannotRestart { host, why } => on(
                host,
                format!("this member must restart, but {why}"),
                "Run this member from a unit whose environment file has not changed since etcd started, with its files \
                 on the host.",
            ),
        }
    }
}
