//! Runs a real Patroni with PostgreSQL, and an application that keeps inserting rows.

use std::process::{Child, Stdio};

use super::{CommandOutput, Lab, eventually, ip};

pub const PATRONI_CONFIG: &str = "/etc/patroni/config.yml";
/// At five inserts a second, this many outlast the longest test.
const MOST_INSERTS: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Patroni {
    Debians,
    /// Patroni from PyPI, under a typical hand-written unit. Such a unit keeps systemd's default of killing all its
    /// processes when it stops.
    Current,
}

/// Returns Patroni's config for `host`. `store` is the section for etcd, or is empty if the file should have none.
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
    /// Starts Patroni on `host`, and waits until it runs PostgreSQL. The first host to start becomes the primary.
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

    pub fn sql(&self, host: &str, query: &str) -> CommandOutput {
        self.try_on(host, &format!("psql -h {} -U postgres -Atc \"{query}\"", ip(host)))
    }

    /// Returns Patroni's PID on each host. Compare two results to see whether any Patroni restarted.
    pub fn patroni_processes(&self, hosts: &str) -> Vec<String> {
        hosts.split(' ').map(|host| self.on(host, "systemctl show patroni -p MainPID")).collect()
    }

    pub fn patronis_status(&self, host: &str) -> serde_json::Value {
        self.sh(&format!("curl -s http://{host}:8008/patroni")).exits(0).json_lines().remove(0)
    }

    /// Starts inserting rows on the first of `hosts`. All inserts share one connection, so they fail if PostgreSQL is
    /// ever restarted or demoted.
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
    /// Asserts that no insert has failed, that no PostgreSQL has restarted or changed its role, and that each Patroni
    /// reads etcd, sees a leader and is not paused.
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

    /// Waits until Patroni has fetched etcd's member list again, since only then can it switch to a URL that doesn't
    /// work. Patroni does that at intervals of ten times its `ttl`, so this lowers `ttl` to the minimum of 20 s during
    /// the wait.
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
