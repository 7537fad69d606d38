//! The simulation's side of `host::shell`: logins, and scripts as processes with input and output.

use std::cell::Cell;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::LocalBoxFuture;
use russh::ChannelMsg;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, DuplexStream};
use tokio::sync::mpsc::{Sender, channel};
use tokio::time::sleep;

use super::calls::{CallKind, Fault, ROUND_TRIP, Shared};
use super::host::scripts::{Script, ScriptResult};
use super::network::HostNetwork;
use crate::host::shell::{AnyPrompt, Connect, Login, ScriptCall, Shell};
use crate::problem::{Problem, Result};
use crate::spec::Access;
use crate::ssh::{Exec, ExecError};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

async fn no_answer() -> Problem {
    sleep(LOGIN_TIMEOUT).await;
    Problem::new("there was no answer on port 22").remedy("Check that the host is up.")
}

impl Connect for Shared {
    fn log_in<'a>(&'a self, name: &'a str, _: &'a Access, _: &'a dyn AnyPrompt) -> LocalBoxFuture<'a, Result<Login>> {
        Box::pin(async move {
            let host = self.lock().world.host_named(name);
            let fault = self.lock().begin_call(host, "login", CallKind::Reading);
            if fault == Some(Fault::Failure) || !self.lock().world.machines[host].is_reached_by_ssh() {
                return Err(no_answer().await);
            }
            Ok(Login {
                shell: Box::new(HostShell {
                    shared: self.clone(),
                    host,
                    drops: Cell::new(0),
                    is_open: Cell::new(true),
                }),
                network: Arc::new(HostNetwork { shared: self.clone(), host }),
                address: Some(self.lock().world.machines[host].address),
            })
        })
    }

    fn addresses_of<'a>(&'a self, access: &'a Access) -> LocalBoxFuture<'a, Vec<IpAddr>> {
        self.look_up(&access.destination.host)
    }

    fn look_up<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Vec<IpAddr>> {
        Box::pin(async move { Vec::from_iter(name.parse()) })
    }

    fn forget_failures(&self) {}
}

struct HostShell {
    shared: Shared,
    host: usize,
    drops: Cell<usize>,
    is_open: Cell<bool>,
}

impl HostShell {
    fn drop_connection(&self) -> ExecError {
        self.is_open.set(false);
        self.drops.update(|drops| drops + 1);
        ExecError::Disconnected
    }
}

impl Shell for HostShell {
    fn start<'a>(&'a self, call: &'a ScriptCall<'a>) -> LocalBoxFuture<'a, Result<Exec, ExecError>> {
        Box::pin(async move {
            if !self.is_open.get() {
                self.reopen().await?;
            }
            sleep(ROUND_TRIP).await;
            let kind = if call.at_most_once.is_some() { CallKind::Changing } else { CallKind::Reading };
            let fault = self.shared.lock().begin_call(self.host, call.name, kind);
            if !self.shared.lock().world.machines[self.host].is_reached_by_ssh() {
                return Err(self.drop_connection());
            }
            if fault == Some(Fault::LostAnswer) {
                self.drop_connection();
            }
            let ((output, messages), (input, stdin)) = (channel(4), tokio::io::duplex(1 << 20));
            let process = ScriptProcess {
                shared: self.shared.clone(),
                host: self.host,
                name: call.name,
                arguments: call.arguments.iter().map(|argument| (*argument).to_owned()).collect(),
                once: call.at_most_once.as_ref().map(|once| (once.claim.clone(), once.number)),
                is_input_encoded: call.at_most_once.as_ref().is_some_and(|once| once.input_length.is_some()),
                fault,
                output,
            };
            tokio::spawn(process.run(stdin));
            Ok(Exec::of_process(messages, Some(input)))
        })
    }

    fn drops(&self) -> usize {
        self.drops.get()
    }

    fn reopen(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let is_on = self.shared.lock().world.machines[self.host].is_reached_by_ssh();
            self.is_open.set(is_on);
            if is_on { Ok(()) } else { Err(no_answer().await) }
        })
    }

    fn hang_up(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

struct ScriptProcess {
    shared: Shared,
    host: usize,
    name: &'static str,
    arguments: Vec<String>,
    /// The claim and the call's number, if the script changes the host.
    once: Option<(String, u64)>,
    is_input_encoded: bool,
    fault: Option<Fault>,
    output: Sender<ChannelMsg>,
}

impl ScriptProcess {
    async fn run(self, mut stdin: DuplexStream) {
        let result = match self.name {
            _ if self.fault == Some(Fault::Failure) => Err("the simulation has failed this script".into()),
            "lock.sh" => return self.hold_lock(stdin).await,
            "test_listener.sh" => self.hold_ports(stdin).await,
            _ => {
                let mut input = Vec::new();
                if self.once.is_some() {
                    stdin.read_to_end(&mut input).await.unwrap();
                }
                self.run_to_end(&if self.is_input_encoded { BASE64_STANDARD.decode(input).unwrap() } else { input })
            }
        };
        if self.fault == Some(Fault::LostAnswer) {
            return;
        }
        let exit_status = result.is_err().into();
        let printed = match result {
            Ok(data) => ChannelMsg::Data { data: data.into() },
            Err(error) => ChannelMsg::ExtendedData { data: error.into_bytes().into(), ext: 1 },
        };
        self.output.send(printed).await.ok();
        self.output.send(ChannelMsg::ExitStatus { exit_status }).await.ok();
    }

    /// Runs the script. One that changes the host is wrapped, as at_most_once.sh wraps it.
    fn run_to_end(&self, input: &[u8]) -> ScriptResult {
        let (host, name, mut simulation) = (self.host, self.name, self.shared.lock());
        let arguments: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        let script = &Script { host, name, arguments: &arguments, input };
        let Some((claim, number)) = &self.once else { return simulation.world.run_script(script) };
        let machine = &simulation.world.machines[host];
        if machine.claim.as_ref() != Some(claim) {
            return Err("the host has restarted, or another run has taken it over".into());
        }
        if let Some(result) = machine.finished_calls.get(number) {
            return result.clone();
        }
        if simulation.ignored_script == Some(name) {
            return Ok(Vec::new());
        }
        let result = simulation.change(host, name, |world| world.run_script(script));
        simulation.world.machines[host].finished_calls.insert(*number, result.clone());
        result
    }

    async fn print(&self, text: String) {
        self.output.send(ChannelMsg::Data { data: text.into_bytes().into() }).await.ok();
    }

    /// Only one run is simulated at a time, so the lock is always free.
    async fn hold_lock(&self, stdin: DuplexStream) {
        let boot = self.shared.lock().world.machines[self.host].boot_id();
        let claim = format!("{}@{boot}", self.arguments[0]);
        self.print(format!("machine {boot}\n")).await;
        if self.arguments[3] == "try" {
            self.print("taken\n".into()).await;
        }
        let mut orders = BufReader::new(stdin).lines();
        while let Ok(Some(order)) = orders.next_line().await {
            let answer = {
                let machine = &mut self.shared.lock().world.machines[self.host];
                match order.as_str() {
                    _ if machine.boot_id() != boot || !machine.is_reached_by_ssh() => return,
                    "take" => "taken\n".into(),
                    "yield" => "yielded\n".into(),
                    "claim" | "retake" | "renew" => {
                        if machine.claim.replace(claim.clone()).as_ref() != Some(&claim) {
                            machine.finished_calls.clear();
                        }
                        format!("held {claim}\n")
                    }
                    _ => return,
                }
            };
            self.print(answer).await;
        }
    }

    async fn hold_ports(&self, mut stdin: DuplexStream) -> ScriptResult {
        let urls = self.arguments[1..].iter().map(|place| format!("http://{place}").parse().unwrap());
        self.shared.lock().world.machines[self.host].held_ports = urls.collect();
        self.print("listening\0yes\0".into()).await;
        stdin.read_to_end(&mut Vec::new()).await.unwrap();
        self.shared.lock().world.machines[self.host].held_ports.clear();
        Ok(Vec::new())
    }
}
