//! Sets up a backup store, runs a follower, and reads an export with a stock etcd on the operator's machine.

use serde_json::Value;

use crate::support::*;

/// The store's objects, if it is the folder that `back_up_to` is usually given.
pub const OBJECTS: &str = "store/default";
const SCRATCH: &str = "etcdctl --endpoints http://127.0.0.1:3379";

/// What a cluster holds at a revision, as etcdctl shows it.
#[derive(Debug, PartialEq)]
pub struct Contents {
    pub revision: i64,
    pub hash: Value,
    /// Each key with its value, version, revisions and lease.
    pub keys: Value,
}

pub fn tool(name: &str) -> String {
    cache().join("share/backup").join(name).display().to_string()
}

impl Lab {
    /// Names a store in the inventory, and makes an age key in `identity` that backups are encrypted to.
    pub fn back_up_to(&self, store: &str) {
        let keygen = tool("age-keygen");
        let recipient = self.sh(&format!("{keygen} -o identity 2>/dev/null; {keygen} -y identity")).exits(0).stdout;
        let variables = format!(
            "etcd_backup_to: {store}\netcd_backup_identity_file: identity\netcd_backup_recipients: {recipient}"
        );
        self.write("group_vars/all/backup.yml", &variables);
    }

    /// Starts `backup --follow`, after the shell commands in `environment`. Its output goes to `NAME.log`.
    pub fn follow<'a>(&'a self, name: &'a str, environment: &str) -> Daemon<'a> {
        let follower = self.start_daemon(name, environment, "backup --follow");
        follower.await_saying("Saving every change");
        follower
    }

    pub fn revision(&self, host: &str) -> i64 {
        let read = self.etcdctl(host, "get nothing -w json").exits(0).json_lines();
        read[0]["header"]["revision"].as_i64().unwrap()
    }

    pub fn timelines(&self, environment: &str) -> Vec<Value> {
        let listing = self.sh(&format!("{environment}\n{}", Self::scaleup_line("backup list --output json")));
        listing.exits(0).json_lines()[0]["timelines"].as_array().unwrap().clone()
    }

    /// Waits until the newest timeline reaches the cluster's revision, and returns that.
    #[track_caller]
    pub fn await_saved(&self, host: &str, environment: &str) -> i64 {
        let revision = self.revision(host);
        eventually(&format!("revision {revision} is saved"), || {
            let timeline = self.timelines(environment).pop().unwrap_or_default();
            let last = |list: &str, field: &str| timeline[list].as_array()?.last()?[field].as_i64();
            last("spans", "last_revision").max(last("snapshots", "revision")) >= Some(revision)
        });
        revision
    }

    /// Waits until a follower has saved the cluster's hash of its current revision in the folder store, and returns that.
    #[track_caller]
    pub fn await_hashed(&self, host: &str) -> i64 {
        let revision = self.revision(host);
        let hash = format!("ls {OBJECTS}/timelines/*/hashes/{revision:020}.json");
        eventually(&format!("revision {revision} is compared with etcd's hash"), || self.sh(&hash).succeeded());
        revision
    }

    pub fn contents(&self, host: &str, revision: i64) -> Contents {
        self.read_contents(&Self::etcdctl_line(&Self::endpoint(host)), revision)
    }

    fn read_contents(&self, etcdctl: &str, revision: i64) -> Contents {
        let script = format!(
            "{etcdctl} endpoint hashkv --rev {revision} -w json; {etcdctl} get '' --from-key --rev {revision} -w json"
        );
        let answers = self.sh(&script).exits(0).json_lines();
        Contents { revision, hash: answers[0][0]["HashKV"]["hash"].clone(), keys: answers[1]["kvs"].clone() }
    }

    /// Restores a snapshot with the stock tool of `version`, starts that etcd on it, and passes `read` the command line
    /// of an etcdctl for it.
    pub fn with_stock_etcd<T>(&self, file: &str, version: &str, read: impl FnOnce(&str) -> T) -> T {
        let path = format!("export PATH={}/share/bin/{version}:$PATH", cache().display());
        let restore = if version == V3_4 { "etcdctl" } else { "etcdutl" };
        self.sh(&format!("{path}; rm -rf stock; {restore} snapshot restore {file} --data-dir stock")).exits(0);
        let etcd = self.in_background(&format!(
            "{path}; echo $$ >stock.pid; exec etcd --data-dir stock --heartbeat-interval 20 --election-timeout 100 \
             --listen-client-urls http://127.0.0.1:3379 --advertise-client-urls http://127.0.0.1:3379 >stock.log 2>&1"
        ));
        eventually("the stock etcd serves", || {
            self.sh("curl -fs --noproxy '*' http://127.0.0.1:3379/version").succeeded()
        });
        let result = read(SCRATCH);
        self.sh(&signal("stock", "KILL")).exits(0);
        etcd.end();
        result
    }

    /// Asserts that an export equals `expected`, once it is compacted as far as the cluster was.
    #[track_caller]
    pub fn assert_exports(&self, export: &str, version: &str, expected: &Contents, compacted: i64) {
        self.sh(&format!("rm -f export.db*\n{export}")).exits(0);
        let (contents, revision) = self.with_stock_etcd("export.db", version, |etcdctl| {
            self.sh(&format!("[ {compacted} = 0 ] || {etcdctl} compact --physical {compacted}"));
            let revision = self.sh(&format!("{etcdctl} get nothing -w json")).exits(0).json_lines();
            (self.read_contents(etcdctl, expected.revision), revision[0]["header"]["revision"].clone())
        });
        assert_eq!((&contents, revision), (expected, expected.revision.into()));
    }

    /// Returns the first and the last revision of each segment in the folder store, from its header.
    pub fn segments(&self) -> Vec<(i64, i64)> {
        let headers = self.sh(&format!("for file in {OBJECTS}/timelines/*/changes/*[0-9]; do head -n 1 $file; done"));
        let range = |header: &Value| (header["first"].as_i64().unwrap(), header["last"].as_i64().unwrap());
        headers.exits(0).json_lines().iter().map(range).collect()
    }
}

pub fn export_line(arguments: &str) -> String {
    Lab::scaleup_line(&format!("backup export export.db {arguments}"))
}
