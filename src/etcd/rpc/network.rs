//! The interface through which every request to etcd, or to a client's API, leaves scaleup. `over_ssh` implements it,
//! and so does the simulation.

use std::rc::Rc;

use futures::future::{BoxFuture, LocalBoxFuture};
use futures::stream::LocalBoxStream;
use hyper::body::Bytes;

use super::channel::CallError;
use super::transport::{ConnectError, Route};
use crate::address::Address;
use crate::ssh::DIAL_DEADLINE;
use crate::ssh::{DialError, Tunnel};
use std::time::Duration;

/// The network as one host sees it.
pub trait Network: Send + Sync {
    /// Opens a TCP connection.
    fn dial<'a>(&'a self, address: &'a Address, port: u16) -> Dialling<'a> {
        self.dial_within(address, port, DIAL_DEADLINE)
    }

    fn dial_within<'a>(&'a self, address: &'a Address, port: u16, deadline: Duration) -> Dialling<'a>;

    /// Sends one HTTP request, and returns the response's status and body.
    fn http<'a>(&'a self, route: &'a Route, request: http::Request<Bytes>) -> HttpResponse<'a>;

    /// Returns a gRPC connection. It connects on first use, and again after a failure.
    fn grpc(&self, route: Route) -> Rc<dyn Grpc>;
}

pub type Dialling<'a> = BoxFuture<'a, Result<Tunnel, DialError>>;
pub type HttpResponse<'a> = LocalBoxFuture<'a, Result<(u16, Bytes), ConnectError>>;
pub type Replies = LocalBoxStream<'static, Result<Bytes, CallError>>;

pub trait Grpc {
    /// Makes a call, and returns its encoded replies. Every call but a snapshot and a watch has exactly one.
    fn call<'a>(&'a self, call: Call<'a>) -> LocalBoxFuture<'a, Result<Replies, CallError>>;
}

pub struct Call<'a> {
    pub path: &'static str,
    /// The token from a login, if there has been one.
    pub token: Option<&'a str>,
    pub request: Vec<u8>,
}
