//! A real Patroni with PostgreSQL, and an application that keeps inserting.

use std::process::{Child, Stdio};

use super::{Lab, Ran, eventually, ip};

pub const PATRONI_CONFIG: &str = "/etc/patroni/config.yml";
/// At five a second, enough for the longest test.
const MOST_INSERTS: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Patroni {
    Debians,
    /// From PyPI, under a unit as people write it: with systemd's default of killing every process as it stops.
    Current,
}

/// `store` is the section for etcd, if the file is to have one.
pub fn patroni_config(host: &str, store: &str) -> String {
    let at = ip(host);
    format!(
        "scope: lab\nname: {host}\n\
         restapi: {{listen: '{at}:8008', connect_address: '{at}:8008', authentication: {{username: ops, password: rest}}}}\n{store}\
         bootstrap:\n  dcs: {{loop_wait: 2}}\n  initdb: [no-sync]\n  pg_hba: [host all all 10.77.0.0/24 trust, host replication all 10.77.0.0/24 trust]\n\
         postgresql:\n  listen: '{at}:5432'\n  connect_address: '{at}:5432'\n  data_dir: /var/lib/postgresql/lab\n  \
         bin_dir: /usr/lib/postgresql/15/bin\n  basebackup: {{checkpoint: fast}}\n  \
         authentication: {{superuser: {{username: postgres}}, replication: {{username: replicator, password: lab}}}}\n"
    )
}

pub struct Inserter<'a> {
    lab: &'a Lab,
    process: Child,
    hosts: &'a str,
    servers: Vec<String>,
}

impl Lab {
    /// The first to start becomes the primary.
    pub fn start_patroni(&self, host: &str, patroni: Patroni, store: &str) {
        self.put(host, PATRONI_CONFIG, &patroni_config(host, store));
        if patroni == Patroni::Current {
            let unit = format!(
                "[Service]\nUser=postgres\nEnvironment=PYTHONPATH=/lab/patroni\nEnvironmentFile=-/etc/patroni_env.conf\n\
                 ExecStart=/usr/bin/python3 /lab/patroni/bin/patroni {PATRONI_CONFIG}\n[Install]\nWantedBy=multi-user.target\n"
            );
            self.put(host, "/etc/systemd/system/patroni.service", &unit);
        }
        self.start_patroni_unit(host, "patroni");
    }

    pub fn start_patroni_unit(&self, host: &str, unit: &str) {
        self.on(host, &format!("systemctl daemon-reload; systemctl enable -q --now {unit}"));
        let is = |role: &str| self.sh(&format!("curl -fs http://{host}:8008/{role}")).succeeded();
        eventually(&format!("Patroni runs PostgreSQL on {host}"), || is("primary") || is("replica"));
    }

    pub fn sql(&self, host: &str, query: &str) -> Ran {
        self.try_on(host, &format!("psql -h {} -U postgres -Atc \"{query}\"", ip(host)))
    }

    /// Changes if Patroni restarts.
    pub fn patroni_processes(&self, hosts: &str) -> Vec<String> {
        hosts.split(' ').map(|host| self.on(host, "systemctl show patroni -p MainPID")).collect()
    }

    pub fn patronis_status(&self, host: &str) -> serde_json::Value {
        self.sh(&format!("curl -s http://{host}:8008/patroni")).exits(0).json_lines().remove(0)
    }

    /// Over one connection to the first of `hosts`, which any restart or demotion of PostgreSQL ends.
    pub fn keep_inserting<'a>(&'a self, hosts: &'a str) -> Inserter<'a> {
        let primary = &hosts[..2];
        self.sql(primary, "create table load (at timestamptz)").exits(0);
        self.put(primary, "/root/insert.sql", "insert into load values (now()) \\watch 0.2\n");
        let script = format!(
            "timeout {} psql -q -h {} -U postgres -f /root/insert.sql >/dev/null 2>/root/insert.errors & read -r _; kill $!",
            MOST_INSERTS / 5,
            ip(primary)
        );
        let process = self.command(&["on", primary, "bash", "-c", &script]).stdin(Stdio::piped()).spawn().unwrap();
        let inserter = Inserter { lab: self, process, hosts, servers: self.postgres_servers(hosts) };
        inserter.assert_undisturbed();
        inserter
    }

    fn postgres_servers(&self, hosts: &str) -> Vec<String> {
        let query = "select pg_postmaster_start_time(), pg_is_in_recovery()";
        hosts.split(' ').map(|host| self.sql(host, query).exits(0).stdout).collect()
    }
}

impl Inserter<'_> {
    /// No insert has failed, no PostgreSQL has restarted or changed its role, and each Patroni is in charge again.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        let (lab, primary) = (self.lab, &self.hosts[..2]);
        let rows = |host: &str| lab.sql(host, "select count(*) from load").stdout.trim().parse().unwrap_or(0_u64);
        let before = rows(primary);
        eventually("an insert gets through, or fails", || {
            rows(primary) > before || !lab.try_on(primary, "cat /root/insert.errors").stdout.is_empty()
        });
        assert_eq!(lab.on(primary, "cat /root/insert.errors"), "");
        assert_eq!(lab.postgres_servers(self.hosts), self.servers);
        for host in self.hosts.split(' ') {
            eventually("each server has the new rows", || rows(host) > before);
            let seen = lab.patronis_status(host)["dcs_last_seen"].as_i64();
            eventually("Patroni reads etcd", || lab.patronis_status(host)["dcs_last_seen"].as_i64() > seen);
            let status = lab.patronis_status(host);
            assert!(status["pause"].is_null() && status["cluster_unlocked"].is_null(), "{status}");
        }
    }

    /// Patroni asks for the members every ten times its `ttl`, and only then may it take to a URL that doesn't work.
    /// For a moment its `ttl` is the least that it allows, which is 20 s.
    pub fn await_discovery(&self) {
        let patch = |ttl: u32, retry: u32| {
            let body = format!(r#"{{"ttl": {ttl}, "retry_timeout": {retry}}}"#);
            self.lab
                .sh(&format!("curl -fs -u ops:rest -X PATCH -d '{body}' http://{}:8008/config", &self.hosts[..2]))
                .exits(0);
        };
        patch(20, 9);
        std::thread::sleep(std::time::Duration::from_secs(10 * 20 + 20));
        patch(30, 10);
        self.assert_undisturbed();
    }
}

impl Drop for Inserter<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for host in self.hosts.split(' ') {
                let journal =
                    "journalctl -q -o short-precise -u patroni | grep -vE 'no action|]:  ' | tail -n 50 | cut -c 8-260";
                eprintln!("--- Patroni on {host}\n{}", self.lab.try_on(host, journal).stdout);
            }
        }
        drop(self.process.stdin.take());
        self.process.wait().ok();
    }
}
