//! The open TCP connections that a host has with etcd's client ports, at either end.

use std::net::{IpAddr, SocketAddr};

use crate::host::Host;
use crate::host::exec::Script;
use crate::problem::Result;

const CONNECTIONS: Script = Script::reading(source!("sockets.sh"), 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// The name of the process that holds the socket.
    pub program: Option<String>,
}

impl Host {
    pub async fn sockets(&self, ports: &[u16]) -> Result<Vec<Socket>> {
        let ports: Vec<String> = ports.iter().map(u16::to_string).collect();
        let records = self.run(CONNECTIONS, &ports.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        let socket = |line: &str| {
            let (local, remote, pid) = parse_line(line)?;
            let program = pid.and_then(|pid| records.get(&format!("program:{pid}"))).map(str::to_owned);
            Some(Socket { local, remote, program })
        };
        Ok(records.text("sockets").lines().filter_map(socket).collect())
    }
}

/// Parses a line of `ss`, which has two queue sizes, the local and remote addresses, and the processes.
fn parse_line(line: &str) -> Option<(SocketAddr, SocketAddr, Option<&str>)> {
    let mut ends = line.split_whitespace().skip(2).map(|end| {
        let (address, port) = end.rsplit_once(':')?;
        let address: IpAddr = address.split('%').next()?.trim_matches(['[', ']']).parse().ok()?;
        Some(SocketAddr::new(address.to_canonical(), port.parse().ok()?))
    });
    let pid = line.split_once("pid=").and_then(|(_, rest)| rest.split(',').next());
    Some((ends.next()??, ends.next()??, pid))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wildcard_listeners_addresses_are_read_as_ipv4() {
        let line = r#"0 0 [::ffff:192.0.2.1]:2379 ::ffff:192.0.2.9:4000 users:(("etcd",pid=7,fd=3))"#;
        let [local, remote] = ["192.0.2.1:2379", "192.0.2.9:4000"].map(|end| end.parse().unwrap());
        assert_eq!(super::parse_line(line), Some((local, remote, Some("7"))));
        assert_eq!(super::parse_line("Recv-Q Send-Q Local Address:Port Peer Address:Port Process"), None);
    }
}
