//! The simulation's side of `etcd::Network`: connections, TLS handshakes and requests from one host.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{LocalBoxFuture, pending};
use futures::{StreamExt, stream};
use hyper::body::Bytes;
use tokio::time::sleep;

use super::calls::{CallKind, Fault, ROUND_TRIP, Shared};
use super::etcd::api::{self, CallFailure};
use super::etcd::process::is_bound;
use super::world::World;
use crate::address::Address;
use crate::etcd::rpc::network::{Call, Dialling, Grpc, HttpResponse, Replies};
use crate::etcd::{CallError, ConnectError, Network, Role, Route, Url};
use crate::ssh::{DIAL_DEADLINE, DialError, Tunnel};

#[derive(Clone)]
pub struct HostNetwork {
    pub shared: Shared,
    pub host: usize,
}

/// An open connection to an etcd process.
#[derive(Clone)]
struct Session {
    host: usize,
    pid: u32,
    role: Role,
    /// The common name in the client's certificate.
    user: Option<String>,
}

impl Session {
    fn is_open(&self, world: &World) -> bool {
        world.machines[self.host].process.as_ref().is_some_and(|process| process.pid == self.pid)
    }
}

impl HostNetwork {
    /// Records a call. It is named after its URL too, unless that is on the host itself.
    fn begin_call(&self, name: &str, url: &Url, kind: CallKind) -> (String, Option<Fault>) {
        let mut simulation = self.shared.lock();
        let is_local = simulation.world.host_at(self.host, url) == Some(self.host);
        let name = if is_local { name.to_owned() } else { format!("{name} to {url}") };
        let fault = simulation.begin_call(self.host, &name, kind);
        (name, fault)
    }

    /// Returns the host that takes a TCP connection to `url`.
    async fn reach(&self, url: &Url, deadline: Duration) -> Result<usize, DialError> {
        let found = {
            let world = &self.shared.lock().world;
            if !world.machines[self.host].is_reached_by_ssh() {
                return Err(DialError::Disconnected);
            }
            world.host_at(self.host, url).map(|host| (host, world.open_ports(host).any(|open| is_bound(open, url))))
        };
        match found {
            Some((host, true)) => Ok(host),
            Some((_, false)) => Err(DialError::Refused),
            None => {
                sleep(deadline).await;
                Err(DialError::Dropped)
            }
        }
    }

    async fn connect(&self, route: &Route) -> Result<Session, ConnectError> {
        let host = self.reach(&route.url, DIAL_DEADLINE).await?;
        let machine = &self.shared.lock().world.machines[host];
        let served = machine.process.as_ref().and_then(|process| Some((process.pid, process.role_at(&route.url)?)));
        let (pid, role) = served.ok_or(ConnectError::Conversation("connection reset".into()))?;
        let mut user = None;
        if route.url.tls {
            let files = machine.tls_files(role).ok_or(ConnectError::Conversation("it has no certificate".into()))?;
            user = files.accept(route.tls.clone(), route.server_name()?).map_err(ConnectError::Conversation)?;
        }
        Ok(Session { host, pid, role, user })
    }

    /// Waits until etcd serves the session's port. It serves its client port only once it has seen quorum.
    async fn await_service(&self, session: &Session) -> Result<(), ConnectError> {
        for _ in 0..100 {
            {
                let world = &self.shared.lock().world;
                if !session.is_open(world) || !world.machines[self.host].is_reached_by_ssh() {
                    return Err(ConnectError::Conversation("connection reset".into()));
                }
                if session.role == Role::Peer || world.process(session.host).is_ready {
                    return Ok(());
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
        Err(ConnectError::silent())
    }
}

impl Network for HostNetwork {
    fn dial_within<'a>(&'a self, address: &'a Address, port: u16, deadline: Duration) -> Dialling<'a> {
        Box::pin(async move {
            let url = Url { tls: false, address: address.clone(), port };
            sleep(ROUND_TRIP).await;
            if self.begin_call("dial", &url, CallKind::Reading).1 == Some(Fault::Failure) {
                return Err(DialError::Dropped);
            }
            self.reach(&url, deadline).await.map(|_| Box::new(tokio::io::empty()) as Tunnel)
        })
    }

    fn http<'a>(&'a self, route: &'a Route, request: http::Request<Bytes>) -> HttpResponse<'a> {
        Box::pin(async move {
            let path = request.uri().path();
            sleep(ROUND_TRIP).await;
            if self.begin_call(path, &route.url, CallKind::Reading).1 == Some(Fault::Failure) {
                return Err(DialError::Dropped.into());
            }
            let session = self.connect(route).await?;
            self.await_service(&session).await?;
            let (status, body) = self.shared.lock().world.answer_request(session.host, path);
            Ok((status, body.into()))
        })
    }

    fn grpc(&self, route: Route) -> Rc<dyn Grpc> {
        Rc::new(Channel { network: self.clone(), route, session: RefCell::default() })
    }
}

struct Channel {
    network: HostNetwork,
    route: Route,
    session: RefCell<Option<Session>>,
}

impl Channel {
    async fn session(&self) -> Result<Session, ConnectError> {
        let open = self.session.borrow().clone().filter(|session| session.is_open(&self.network.shared.lock().world));
        let session = match open {
            Some(session) => session,
            None => self.network.connect(&self.route).await?,
        };
        self.session.replace(Some(session.clone()));
        self.network.await_service(&session).await.map(|()| session)
    }
}

impl Grpc for Channel {
    fn call<'a>(&'a self, call: Call<'a>) -> LocalBoxFuture<'a, Result<Replies, CallError>> {
        Box::pin(async move {
            let lost = || CallError::Unknown("connection reset".into());
            let method = call.path.rsplit('/').next().unwrap();
            let kind = if api::is_change(method, &call.request) { CallKind::Changing } else { CallKind::Reading };
            sleep(ROUND_TRIP).await;
            let (name, fault) = self.network.begin_call(method, &self.route.url, kind);
            if fault == Some(Fault::Failure) {
                return Err(lost());
            }
            let session = self.session().await.map_err(|error| CallError::Unknown(error.to_string()))?;
            let caller = call.token.or(session.user.as_deref());
            let answer = |world: &mut World| world.answer_call(session.host, method, caller, &call.request);
            let reply = if kind == CallKind::Changing {
                self.network.shared.lock().change(self.network.host, &name, |world| {
                    let reply = answer(world);
                    world.checks.has_changed_cluster |= reply.is_ok();
                    reply
                })
            } else {
                answer(&mut self.network.shared.lock().world)
            };
            match reply {
                _ if fault == Some(Fault::LostAnswer) => Err(lost()),
                Ok(reply) => Ok(stream::iter([Ok(reply.finish().into())]).boxed_local()),
                Err(CallFailure::Refused(reason)) => Err(CallError::Refused(format!("etcdserver: {reason}"))),
                Err(CallFailure::NoAnswer) => pending().await,
            }
        })
    }
}
