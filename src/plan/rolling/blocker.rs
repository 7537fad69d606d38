//! The reasons for refusing to restart or reconfigure a member, with their messages.

use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum RollBlocker {
    CannotUpdateMember(Problem),
    CannotRestart { host: String, why: Problem },
}

impl RollBlocker {
    pub fn message(&self) -> Problem {
        match self {
            Self::CannotUpdateMember(problem) => problem.clone(),
            Self::CannotRestart { host, why } => {
                Problem { cause: format!("this member must restart, but {}", why.cause), ..why.clone() }.at(host)
            }
        }
    }
}
