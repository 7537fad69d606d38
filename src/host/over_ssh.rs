//! Logs in to hosts and runs their scripts over SSH, through sudo where that is needed.

use std::net::IpAddr;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use secrecy::SecretString;

use super::exec::PRELUDE;
use super::exec::sudo::Launcher;
use super::shell::{AnyPrompt, AtMostOnce, Connect, Login, ScriptCall, Shell};
use crate::problem::Result;
use crate::spec::Access;
use crate::ssh::{Connection, Connector, Exec, ExecError, Purpose, quote};

const AT_MOST_ONCE: &str = include_str!("exec/at_most_once.sh");

pub struct Ssh {
    connector: Connector,
    ssh_password: Option<SecretString>,
    sudo_password: Option<SecretString>,
}

impl Ssh {
    /// The passwords are for hosts that have none in the inventory.
    pub fn with_passwords(ssh_password: Option<SecretString>, sudo_password: Option<SecretString>) -> Self {
        Self { connector: Connector::default(), ssh_password, sudo_password }
    }
}

impl Connect for Ssh {
    fn log_in<'a>(
        &'a self,
        name: &'a str,
        access: &'a Access,
        prompt: &'a dyn AnyPrompt,
    ) -> LocalBoxFuture<'a, Result<Login>> {
        Box::pin(async move {
            let mut destination = access.destination.clone();
            destination.password = destination.password.or_else(|| self.ssh_password.clone());
            let connection = Arc::new(self.connector.open(&destination, &prompt).await?);
            let sudo_password = (access.sudo_password.as_ref().or(self.sudo_password.as_ref()))
                .map(|text| self.connector.password(Purpose::Sudo, connection.user(), text));
            // As in Ansible, a login as root needs no sudo.
            let sudo = access.sudo && connection.user() != "root";
            let shell = SshShell { connection: connection.clone(), launcher: Launcher::new(name, sudo, sudo_password) };
            Ok(Login { shell: Box::new(shell), address: connection.address(), network: connection })
        })
    }

    fn addresses_of<'a>(&'a self, access: &'a Access) -> LocalBoxFuture<'a, Vec<IpAddr>> {
        Box::pin(self.connector.addresses_of(&access.destination))
    }

    fn look_up<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Vec<IpAddr>> {
        Box::pin(self.connector.look_up(name))
    }

    fn forget_failures(&self) {
        self.connector.forget_failures();
    }
}

struct SshShell {
    connection: Arc<Connection>,
    launcher: Launcher,
}

impl Shell for SshShell {
    fn start<'a>(&'a self, call: &'a ScriptCall<'a>) -> LocalBoxFuture<'a, Result<Exec, ExecError>> {
        Box::pin(async move {
            let (source, leading) = match &call.at_most_once {
                None => (format!("{PRELUDE}{}", call.source), Vec::new()),
                Some(once) => (format!("{PRELUDE}work() {{\n{}}}\n{AT_MOST_ONCE}", call.source), words_of(once)),
            };
            let arguments: Vec<&str> =
                leading.iter().map(String::as_str).chain(call.arguments.iter().copied()).collect();
            self.launcher.launch(&self.connection, &quote::script(&source, &arguments), call.start_deadline).await
        })
    }

    fn drops(&self) -> usize {
        self.connection.drops()
    }

    fn reopen(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(self.connection.reopen())
    }

    fn hang_up(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.connection.hang_up())
    }
}

fn words_of(once: &AtMostOnce) -> Vec<String> {
    let input_length = once.input_length.map_or_else(|| "stream".to_owned(), |length| length.to_string());
    vec![once.claim.clone(), once.number.to_string(), input_length, once.runs_alone.to_string()]
}
