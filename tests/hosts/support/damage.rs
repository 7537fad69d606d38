//! Writes and reads numbered keys, and damages the files of a Debian member that holds them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Lab, eventually};

pub const MEMBER: &str = "/var/lib/etcd/member";
const DATABASE: &str = "/var/lib/etcd/member/snap/db";
const LOG: &str = "/var/lib/etcd/member/wal/0000000000000000-0000000000000000.wal";

pub fn numbered_value(number: usize) -> String {
    format!("value-{number:04}-{}", "x".repeat(40))
}

/// Returns a shell expression for the offset in the log at which the value with this number begins.
fn offset_in_log(number: usize) -> String {
    format!("$(grep -abo -m 1 value-{number:04} {LOG} | head -n 1 | cut -d : -f 1)")
}

impl Lab {
    /// Writes a key for each number, and returns once etcd has acknowledged them all. One curl process sends every
    /// write, because starting etcdctl for each would be slow.
    #[track_caller]
    pub fn put_numbered(&self, host: &str, numbers: RangeInclusive<usize>) {
        let request = |number| {
            let [key, value] =
                [format!("key-{number:04}"), numbered_value(number)].map(|text| BASE64_STANDARD.encode(text));
            format!(
                "url {}/v3/kv/put\ncacert pki/ca.crt\ncert pki/app.crt\nkey pki/app.key\nnoproxy *\nfail\nmax-time 20\n\
                 data {{\"key\":\"{key}\",\"value\":\"{value}\"}}\n",
                Self::endpoint(host)
            )
        };
        self.write("puts.curl", &numbers.map(request).collect::<Vec<_>>().join("next\n"));
        self.sh("curl --silent --show-error --fail-early --config puts.curl").exits(0);
    }

    /// Returns the values that this member has, by the numbers in their keys. Any other key counts as number 0.
    #[track_caller]
    pub fn numbered(&self, host: &str) -> BTreeMap<usize, String> {
        let reply = self.etcdctl(host, "get '' --prefix -w json").exits(0).json_lines().remove(0);
        let text = |field: &serde_json::Value| {
            String::from_utf8_lossy(&BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).unwrap()).into_owned()
        };
        let pair = |stored: &serde_json::Value| {
            (
                text(&stored["key"]).strip_prefix("key-").and_then(|digits| digits.parse().ok()).unwrap_or(0),
                text(&stored["value"]),
            )
        };
        reply["kvs"].as_array().into_iter().flatten().map(pair).collect()
    }

    #[track_caller]
    pub fn assert_has_numbered(&self, hosts: &str, last: usize) {
        let expected: BTreeMap<usize, String> = (1..=last).map(|number| (number, numbered_value(number))).collect();
        hosts.split(' ').for_each(|host| assert_eq!(self.numbered(host), expected, "on {host}"));
    }

    /// Waits until the value with this number is in each host's database file. etcd writes its database a moment after
    /// it has acknowledged a write.
    pub fn await_in_database(&self, hosts: &str, number: usize) {
        for host in hosts.split(' ') {
            // The value reaches the file before the page that commits it, so also wait until the file stops changing.
            let script = format!(
                "grep -q value-{number:04} {DATABASE}; before=$(stat -c %y {DATABASE}); sleep 0.2; test \"$before\" = \"$(stat -c %y {DATABASE})\""
            );
            eventually("the database has the last write", || self.try_on(host, &script).succeeded());
        }
    }

    /// Kills etcd as a crash would, and keeps systemd from starting it again.
    pub fn kill_etcd(&self, hosts: &str) {
        self.on_each(hosts, "pkill -STOP -x etcd || true; systemctl stop --no-block etcd; pkill -KILL -x etcd || true; systemctl stop etcd");
    }

    /// Zeroes 1 KiB of the log, starting at the sector that holds the value with this number.
    pub fn punch_hole_in_log(&self, host: &str, number: usize) {
        let offset = offset_in_log(number);
        self.on(host, &format!("dd if=/dev/zero of={LOG} bs=512 seek=$(({offset} / 512)) count=2 conv=notrunc"));
    }

    /// Zeroes the log from the sector that holds this value to the end. The result looks like a log that ends normally.
    pub fn zero_log_tail(&self, host: &str, number: usize) {
        let offset = offset_in_log(number);
        self.on(host, &format!("truncate -s $(({offset} / 512 * 512)) {LOG}; truncate -s 64000000 {LOG}"));
    }

    /// Returns the offset at which the last record ends, in a log of under 1 MiB. etcd pads each record to a multiple
    /// of 8 bytes.
    pub fn end_of_log(&self, host: &str) -> u64 {
        let last_used = self.on(host, &format!("{{ cmp -l -n 1M {LOG} /dev/zero || true; }} | tail -n 1"));
        last_used.split_whitespace().next().unwrap().parse::<u64>().unwrap().next_multiple_of(8)
    }

    /// Truncates the log file in the middle of the record that holds the value with this number.
    pub fn truncate_log(&self, host: &str, number: usize) {
        self.on(host, &format!("truncate -s {} {LOG}", offset_in_log(number)));
    }

    /// Changes one byte of a value in a stopped member's database.
    pub fn corrupt_value(&self, host: &str, number: usize) {
        self.on(host, &format!("LC_ALL=C sed -i s/value-{number:04}/VALUE-{number:04}/g {DATABASE}"));
    }

    /// Like `corrupt_value`, but it writes into the file that a running etcd has open.
    pub fn corrupt_value_in_place(&self, host: &str, number: usize) {
        let offsets = format!("grep -abo value-{number:04} {DATABASE} | cut -d : -f 1");
        self.on(
            host,
            &format!("for at in $({offsets}); do printf V | dd of={DATABASE} bs=1 seek=$at conv=notrunc; done"),
        );
    }
}
