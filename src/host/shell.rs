//! The interfaces through which scaleup logs in to a host and runs every script there. `over_ssh` implements them, and
//! so does the simulation.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use secrecy::SecretString;

use crate::etcd::Network;
use crate::problem::Result;
use crate::spec::Access;
use crate::ssh::{Exec, ExecError, Prompt};

pub trait Connect {
    fn log_in<'a>(
        &'a self,
        name: &'a str,
        access: &'a Access,
        prompt: &'a dyn AnyPrompt,
    ) -> LocalBoxFuture<'a, Result<Login>>;

    /// Returns the IP addresses at which a host was tried. Nothing more can be learned about a host that is down.
    fn addresses_of<'a>(&'a self, access: &'a Access) -> LocalBoxFuture<'a, Vec<IpAddr>>;

    /// Resolves a name, on this machine or on a bastion.
    fn look_up<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Vec<IpAddr>>;

    /// Forgets which bastions could not be reached, so that they are tried again.
    fn forget_failures(&self);
}

/// What a login gives: a root shell on the host, and the network as the host sees it.
pub struct Login {
    pub shell: Box<dyn Shell>,
    pub network: Arc<dyn Network>,
    /// The address at which the host was reached.
    pub address: Option<IpAddr>,
}

pub trait Shell {
    /// Starts a script as root, and returns once it has begun.
    fn start<'a>(&'a self, call: &'a ScriptCall<'a>) -> LocalBoxFuture<'a, Result<Exec, ExecError>>;

    /// Returns how many times the connection has dropped so far.
    fn drops(&self) -> usize;

    /// Logs in again if the connection is closed, and waits until it is open.
    fn reopen(&self) -> LocalBoxFuture<'_, Result<()>>;

    /// Closes the connection. It is opened again when it is next needed.
    fn hang_up(&self) -> LocalBoxFuture<'_, ()>;
}

pub struct ScriptCall<'a> {
    /// The script's file name, such as `facts.sh`.
    pub name: &'static str,
    pub source: &'static str,
    pub arguments: &'a [&'a str],
    /// This is set for a script that changes the host, which is then safe to send twice.
    pub at_most_once: Option<AtMostOnce>,
    /// How long the script may take to begin.
    pub start_deadline: Duration,
}

/// The arguments of at_most_once.sh.
pub struct AtMostOnce {
    /// The token from the host's lock.
    pub claim: String,
    /// The number of this call among the run's changing calls to the host.
    pub number: u64,
    /// The length of the input, which is in Base64. It is `None` for raw input that is streamed.
    pub input_length: Option<usize>,
    /// Whether the script waits for the run's other changing scripts on the host.
    pub runs_alone: bool,
}

/// `Prompt` in a form that a trait object can take.
pub trait AnyPrompt {
    fn ask_to_trust(&self, question: String) -> LocalBoxFuture<'_, Option<bool>>;
    fn ask_for_secret(&self, question: String) -> LocalBoxFuture<'_, Option<SecretString>>;
}

impl<P: Prompt> AnyPrompt for P {
    fn ask_to_trust(&self, question: String) -> LocalBoxFuture<'_, Option<bool>> {
        Box::pin(self.trust(question))
    }

    fn ask_for_secret(&self, question: String) -> LocalBoxFuture<'_, Option<SecretString>> {
        Box::pin(self.secret(question))
    }
}

impl Prompt for &dyn AnyPrompt {
    async fn trust(&self, question: String) -> Option<bool> {
        (**self).ask_to_trust(question).await
    }

    async fn secret(&self, question: String) -> Option<SecretString> {
        (**self).ask_for_secret(question).await
    }
}
