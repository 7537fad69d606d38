//! The protocol between a run and the lock.sh on one host.

use std::rc::Rc;
use std::time::Duration;

use crate::host::exec::Script;
use crate::host::facts::not_root;
use crate::host::{Host, last_lines};
use crate::model::Holder;
use crate::pki;
use crate::problem::{Problem, Result};
use crate::ssh::Exec;

/// A host frees its lock after hearing nothing from the run for this long.
pub const LEASE: Duration = Duration::from_secs(45);
const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
/// The script is declared as reading because it must run before there is a plan. It writes only under /run.
const LOCK: Script = Script::reading(source!("lock.sh"), ANSWER_DEADLINE.as_secs());

#[derive(Clone, Copy)]
pub enum Order {
    /// Takes the lock, and waits briefly if it is busy.
    Take,
    /// Releases the lock that `open_trying` took.
    Yield,
    /// Stops earlier runs from starting more scripts, and checks whether any of theirs is still running.
    Claim,
    Renew,
    /// Takes the lock again after a dropped connection, unless another run has claimed the host in the meantime.
    Retake,
}

pub enum Answer {
    Taken,
    Free,
    Held { claim: String },
    Working,
    Busy { holder: String },
    Superseded { holder: String },
}

/// How a run identifies itself to a host's lock.sh.
pub struct LockOwner {
    id: String,
    description: String,
}

impl LockOwner {
    pub fn new() -> Result<Self> {
        let description = serde_json::to_string(&Holder::this_run()).map_err(Problem::new)?;
        Ok(Self { id: pki::random_hex(16)?, description })
    }
}

pub struct LockSession {
    exec: Exec,
    /// Identifies the machine. It is the same for every operator, whatever an inventory calls the host.
    pub machine: String,
}

impl LockSession {
    pub async fn open(host: &Rc<Host>, owner: &LockOwner) -> Result<Self> {
        Self::start(host, owner, "").await
    }

    /// Opens a session, and takes the lock if it is free. The boolean is true if the lock was taken.
    pub async fn open_trying(host: &Rc<Host>, owner: &LockOwner) -> Result<(Self, bool)> {
        let mut session = Self::start(host, owner, "try").await?;
        let is_taken = session.exchange(None).await? == "taken";
        Ok((session, is_taken))
    }

    async fn start(host: &Rc<Host>, owner: &LockOwner, first_order: &str) -> Result<Self> {
        let exec =
            host.start(LOCK, &[&owner.id, &owner.description, &LEASE.as_secs().to_string(), first_order]).await?;
        let mut session = Self { exec, machine: String::new() };
        session.machine = session.exchange(None).await?.strip_prefix("machine ").ok_or_else(not_root)?.to_owned();
        Ok(session)
    }

    pub async fn ask(&mut self, order: Order) -> Result<Answer> {
        let word = match order {
            Order::Take => "take",
            Order::Yield => "yield",
            Order::Claim => "claim",
            Order::Renew => "renew",
            Order::Retake => "retake",
        };
        let line = self.exchange(Some(word)).await?;
        Ok(match line.split_once(' ').unwrap_or((&line, "")) {
            ("taken", _) => Answer::Taken,
            ("yielded", _) => Answer::Free,
            ("held", claim) => Answer::Held { claim: claim.to_owned() },
            ("working", _) => Answer::Working,
            ("busy", holder) => Answer::Busy { holder: Holder::describe(holder) },
            ("superseded", holder) => Answer::Superseded { holder: Holder::describe(holder) },
            _ => return Err(unlockable("the lock script gave an unexpected answer")),
        })
    }

    /// Returns once the host has released the lock.
    pub async fn release(mut self) {
        self.exchange(Some("release")).await.ok();
    }

    async fn exchange(&mut self, order: Option<&str>) -> Result<String> {
        let exchanging = async {
            if let Some(order) = order {
                self.exec.send_line(order).await?;
            }
            self.exec.read_until(b"\n").await
        };
        let answer =
            tokio::time::timeout(ANSWER_DEADLINE, exchanging).await.map_err(|_| unlockable("no answer came"))?;
        let line =
            answer?.ok_or_else(|| unlockable("the lock script exited").evidence(last_lines(self.exec.errors())))?;
        Ok(String::from_utf8_lossy(&line).into_owned())
    }
}

fn unlockable(why: &str) -> Problem {
    Problem::new(format!("this host can't be locked: {why}"))
        .remedy("Check that the host has flock, and free space in /run.")
}

#[cfg(test)]
mod tests {
    use crate::surface_tests::marks::output_of;

    #[test]
    fn yielding_ends_what_a_dropped_connection_left_of_this_run_and_no_other() {
        for (holder, outcome) in [("ours", "free"), ("theirs", "held")] {
            let before = format!(
                r#"(exec 5>>run/scaleup/run.lock; flock 5; exec sleep 60) >/dev/null 2>&1 &
                timeout 60 sh -c 'while flock -n run/scaleup/run.lock true; do :; done'
                echo "{holder} $!" >run/scaleup/run.lock
                trap 'flock -w 2 run.lock echo free || {{ echo held; kill $!; }}' EXIT
                set -- ours me 60 yield"#
            );
            let said = output_of(include_str!("lock.sh"), &before);
            assert!(said.ends_with(&format!("yielded\n{outcome}\n")), "{said}");
        }
    }
}
