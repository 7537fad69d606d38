//! Simulates an application that keeps writing to etcd, and afterwards checks that no acknowledged write was lost.

use std::collections::BTreeSet;
use std::process::{Child, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Lab, eventually};

/// At twenty writes a second, this many outlast the longest test.
const MOST_WRITES: usize = 12_000;
const SECONDS_BETWEEN_WRITES: f64 = 0.05;

struct Outcome {
    key: String,
    seconds: f64,
    failure: Option<String>,
}

pub struct Writer<'a> {
    lab: &'a Lab,
    process: Child,
    /// The number of lines to ignore at the start of the writer's log. `forget_so_far` raises it.
    forgotten: usize,
}

pub struct Writes<'a> {
    lab: &'a Lab,
    acknowledged: BTreeSet<String>,
    pub failures: Vec<String>,
    /// The longest wait in seconds, from sending a write until that write or the next successful one was acknowledged.
    #[allow(dead_code, reason = "only the benchmarks read it")]
    pub longest_stall: f64,
}

impl Lab {
    /// Starts writing to one endpoint from the network namespace of `host`, and returns once writes succeed.
    pub fn keep_writing(&self, host: &str, endpoint: &str) -> Writer<'_> {
        self.start_writer(&["near", host], &[endpoint.to_owned()], None).once_through()
    }

    /// Starts writing to each host in turn from the operator's machine, and returns once writes succeed.
    pub fn keep_writing_to(&self, hosts: &str) -> Writer<'_> {
        self.start_writer(&["run"], &hosts.split(' ').map(Self::endpoint).collect::<Vec<_>>(), None).once_through()
    }

    /// Starts one curl process that sends all the writes through etcd's JSON gateway. Starting etcdctl for each write
    /// would use most of a core. If `version` is `None`, this asks the first endpoint for its etcd version.
    pub fn start_writer(&self, place: &[&str], endpoints: &[String], version: Option<&str>) -> Writer<'_> {
        let ask = || {
            let line = format!("{} endpoint status", Self::etcdctl_line(&endpoints[0]));
            self.call(&[place, &["bash", "-c", &line]].concat()).exits(0).stdout.split(", ").nth(2).unwrap().to_owned()
        };
        let api = if version.map_or_else(ask, str::to_owned).starts_with("3.2") { "v3alpha" } else { "v3beta" };
        let request = |n: usize| {
            let endpoint = &endpoints[n % endpoints.len()];
            let [key, value] = [format!("load/{n}"), n.to_string()].map(|text| BASE64_STANDARD.encode(text));
            let tls =
                if endpoint.starts_with("https") { "cacert pki/ca.crt\ncert pki/app.crt\nkey pki/app.key" } else { "" };
            format!(
                "url {endpoint}/{api}/kv/put\ndata {{\"key\":\"{key}\",\"value\":\"{value}\"}}\n{tls}\nhttp1.1\nmax-time 5\n\
                 output /dev/null\nwrite-out \"%{{stderr}}load/{n} %{{time_total}} %{{http_code}} %{{errormsg}}\\n\"\n"
            )
        };
        self.write("requests", &(1..=MOST_WRITES).map(request).collect::<Vec<_>>().join("next\n"));
        self.write("writes", "");
        let script = "curl --silent --rate 20/s --config requests 2>writes </dev/null & read -r _; kill $!";
        let mut command = self.command(&[place, &["bash", "-c", script]].concat());
        Writer { lab: self, process: command.stdin(Stdio::piped()).spawn().unwrap(), forgotten: 0 }
    }
}

impl<'a> Writer<'a> {
    fn outcomes(&self) -> Vec<Outcome> {
        let log = self.lab.read("writes");
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n')).skip(self.forgotten);
        let outcome = |line: &str| {
            let (key, rest) = line.split_once(' ')?;
            let (seconds, result) = rest.split_once(' ').unwrap();
            let failure = (result.trim() != "200").then(|| result.to_owned());
            Some(Outcome { key: key.to_owned(), seconds: seconds.parse().unwrap(), failure })
        };
        whole_lines.filter_map(outcome).collect()
    }

    fn acknowledged(&self) -> Vec<String> {
        self.outcomes().into_iter().filter(|one| one.failure.is_none()).map(|one| one.key).collect()
    }

    pub fn last_key(&self) -> String {
        self.acknowledged().pop().unwrap()
    }

    #[track_caller]
    fn once_through(self) -> Self {
        self.await_more();
        self
    }

    /// Ignores all the writes so far. Call this after a restore, which discards writes on purpose.
    pub fn forget_so_far(mut self) -> Self {
        self.await_more();
        self.forgotten += self.outcomes().len();
        self
    }

    #[track_caller]
    pub fn await_more(&self) {
        let before = self.acknowledged().len();
        eventually("the writer gets through", || self.acknowledged().len() > before + 1);
    }

    /// Waits until more writes succeed, then stops the writer and returns its results.
    #[track_caller]
    pub fn stop(mut self) -> Writes<'a> {
        self.await_more();
        self.process.wait().unwrap();
        let outcomes = self.outcomes();
        let cost = |one: &Outcome| one.seconds.max(if one.failure.is_some() { SECONDS_BETWEEN_WRITES } else { 0.0 });
        let stalls = outcomes.split_inclusive(|one| one.failure.is_none()).map(|tries| tries.iter().map(cost).sum());
        let longest_stall = stalls.fold(0.0, f64::max);
        let failures = outcomes.into_iter().filter_map(|one| one.failure).collect();
        Writes { lab: self.lab, acknowledged: self.acknowledged().into_iter().collect(), failures, longest_stall }
    }
}

impl Drop for Writer<'_> {
    /// `wait` closes the writer's standard input, which tells it to stop.
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}

impl Writes<'_> {
    #[track_caller]
    pub fn assert_kept_at(self, host: &str, endpoint: &str) -> Self {
        let stored = self.lab.etcdctl_near(host, endpoint, "get load/ --prefix").exits(0).stdout;
        let lines: Vec<&str> = stored.lines().collect();
        let intact = lines
            .chunks(2)
            .filter(|pair| pair[0] == format!("load/{}", pair[1]))
            .map(|pair| pair[0].to_owned())
            .collect();
        assert_eq!(self.acknowledged.difference(&intact).collect::<Vec<_>>(), Vec::<&String>::new(), "lost on {host}");
        self
    }

    #[track_caller]
    pub fn assert_kept_on(self, hosts: &str) -> Self {
        hosts.split(' ').fold(self, |writes, host| writes.assert_kept_at(host, &Lab::endpoint(host)))
    }

    #[track_caller]
    pub fn assert_none_failed(self) {
        assert_eq!(self.failures, Vec::<String>::new());
    }

    pub fn count(&self) -> usize {
        self.acknowledged.len()
    }
}
