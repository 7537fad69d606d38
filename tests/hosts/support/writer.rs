//! An application that keeps writing, and afterwards looks for every write that was acknowledged.

use std::collections::BTreeSet;
use std::process::{Child, Stdio};

use super::{Lab, eventually};

pub struct Writer<'a> {
    lab: &'a Lab,
    process: Child,
}

pub struct Writes<'a> {
    lab: &'a Lab,
    acknowledged: BTreeSet<String>,
    pub failed: usize,
}

impl Lab {
    /// Writes to one endpoint from its host's network, and starts before this returns.
    pub fn keep_writing(&self, host: &str, endpoint: &str) -> Writer<'_> {
        self.start_writer(&["near", host], &[endpoint.to_owned()])
    }

    /// Writes to each host in turn, from the operator's machine.
    pub fn keep_writing_to(&self, hosts: &str) -> Writer<'_> {
        self.start_writer(&["run"], &hosts.split(' ').map(Self::endpoint).collect::<Vec<_>>())
    }

    fn start_writer(&self, place: &[&str], endpoints: &[String]) -> Writer<'_> {
        let clients: Vec<String> =
            endpoints.iter().map(|endpoint| format!("'{}'", Self::etcdctl_line(endpoint))).collect();
        let script = format!(
            "clients=({})
             for n in $(seq 20000); do
               [ ! -e stop ] || break
               if ${{clients[n % ${{#clients[@]}}]}} put load/$n $n >/dev/null 2>>writer.errors; then echo load/$n; else echo failed; fi >>writes
               sleep 0.05
             done",
            clients.join(" ")
        );
        let process = self.command(&[place, &["bash", "-c", &script]].concat()).stdout(Stdio::null()).spawn().unwrap();
        let writer = Writer { lab: self, process };
        writer.await_more();
        writer
    }
}

impl<'a> Writer<'a> {
    fn acknowledged(&self) -> BTreeSet<String> {
        self.lab.read("writes").lines().filter(|line| line.starts_with("load/")).map(str::to_owned).collect()
    }

    pub fn last_key(&self) -> String {
        self.lab.read("writes").lines().rfind(|line| line.starts_with("load/")).unwrap().to_owned()
    }

    /// For after a restore, which discards writes on purpose.
    pub fn forget_so_far(self) -> Self {
        self.await_more();
        self.lab.write("writes", "");
        self
    }

    #[track_caller]
    pub fn await_more(&self) {
        let before = self.acknowledged().len();
        eventually("the writer gets through", || self.acknowledged().len() > before + 1);
    }

    /// Insists that writes work now, and then stops.
    #[track_caller]
    pub fn stop(mut self) -> Writes<'a> {
        self.await_more();
        self.lab.write("stop", "");
        self.process.wait().unwrap();
        Writes {
            lab: self.lab,
            acknowledged: self.acknowledged(),
            failed: self.lab.read("writes").matches("failed").count(),
        }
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
        assert_eq!(self.failed, 0, "{}", self.lab.read("writer.errors"));
    }
}
