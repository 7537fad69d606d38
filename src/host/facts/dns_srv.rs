//! Looks up DNS SRV records with a host's own name servers. Hosts may lack `dig`, so queries go through an SSH tunnel.

use std::net::IpAddr;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::address::Address;
use crate::host::Host;
use crate::host::exec::Script;
use crate::model::ServiceRecord;
use crate::problem::{Problem, Result};

const LOOK_UP: Script = Script::reading(source!("nameservers.sh"), 120);
const DNS_PORT: u16 = 53;
const ANSWER_DEADLINE: Duration = Duration::from_secs(8);
/// The system's resolver uses at most this many name servers.
const MOST_NAME_SERVERS: usize = 3;
/// This is far more members than any cluster has.
const MOST_RECORDS: usize = 20;

impl Host {
    pub async fn service_records(&self, services: &[String]) -> Result<Vec<ServiceRecord>> {
        let listed = self.run(LOOK_UP, &[]).await?;
        let mut servers: Vec<Address> =
            listed.text("servers").lines().filter_map(|line| line.parse().ok()).take(MOST_NAME_SERVERS).collect();
        servers.extend(servers.is_empty().then(|| IpAddr::from([127, 0, 0, 1]).into()));
        let mut records = Vec::new();
        for service in services {
            records.extend(self.ask_any(&servers, service).await?);
        }
        records.truncate(MOST_RECORDS);
        let targets: Vec<String> = records.iter().map(|record| record.target.to_string()).collect();
        let resolved = self.run(LOOK_UP, &targets.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        for (record, target) in records.iter_mut().zip(targets) {
            let lines = resolved.text(&format!("name:{target}")).lines();
            record.addresses = lines.filter_map(|line| line.parse().ok()).collect();
        }
        Ok(records)
    }

    async fn ask_any(&self, servers: &[Address], service: &str) -> Result<Vec<ServiceRecord>> {
        let mut failures = Vec::new();
        for server in servers {
            let asked = tokio::time::timeout(ANSWER_DEADLINE, self.ask(server, service)).await;
            match asked.unwrap_or_else(|_| Err(Problem::new("no answer"))) {
                Ok(records) => return Ok(records),
                Err(problem) => failures.push(format!("{server}: {problem}")),
            }
        }
        Err(Problem::new(format!("no name server answers the query for {service}"))
            .at(&self.name)
            .evidence(failures)
            .remedy("Check the host's /etc/resolv.conf, and that the name servers accept queries over TCP."))
    }

    async fn ask(&self, server: &Address, service: &str) -> Result<Vec<ServiceRecord>> {
        let mut query = Packet::new_query(1);
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        let name = Name::new(service).map_err(Problem::new)?;
        query.questions.push(Question::new(name, TYPE::SRV.into(), CLASS::IN.into(), false));
        let query = query.build_bytes_vec().map_err(Problem::new)?;
        let length = u16::try_from(query.len()).map_err(Problem::new)?;

        let mut tunnel = self.network.dial(server, DNS_PORT).await.map_err(Problem::new)?;
        let exchange = async {
            tunnel.write_all(&[&length.to_be_bytes()[..], &query].concat()).await?;
            let mut reply = vec![0; tunnel.read_u16().await?.into()];
            tunnel.read_exact(&mut reply).await.map(|_| reply)
        };
        records_in(&exchange.await.map_err(Problem::new)?, service)
    }
}

fn records_in(reply: &[u8], service: &str) -> Result<Vec<ServiceRecord>> {
    let reply =
        Packet::parse(reply).map_err(|error| Problem::new(format!("the name server's answer is garbled: {error}")))?;
    if ![RCODE::NoError, RCODE::NameError].contains(&reply.rcode()) {
        return Err(Problem::new(format!("the name server answers {:?}", reply.rcode())));
    }
    let record = |answer: &simple_dns::ResourceRecord<'_>| {
        let RData::SRV(record) = &answer.rdata else { return None };
        let target = record.target.to_string().parse().ok()?;
        Some(ServiceRecord { service: service.to_owned(), target, port: record.port, addresses: Vec::new() })
    };
    let mut records: Vec<ServiceRecord> = reply.answers.iter().filter_map(record).collect();
    records.sort_by_key(|record| (record.target.clone(), record.port));
    Ok(records)
}
