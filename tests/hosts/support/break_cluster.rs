//! Helpers that break or disturb a cluster before the scaleup run under test.

use super::{CommandOutput, ETCD, Lab, eventually, until_file};

pub const CHECK_FOR_CORRUPTION: &str = match ETCD.as_bytes() {
    [b'3', b'.', b'5' | b'6', ..] => "ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=3s\n",
    _ => "ETCD_CORRUPT_CHECK_TIME=3s\n",
};

impl Lab {
    /// Destroys a host such as `h1:rpm`, and boots a blank one at its address.
    pub fn wipe_and_boot(&self, host: &str) {
        self.call(&["wipe", &host[..2]]).exits(0);
        self.power_on(host);
    }

    /// Stops etcd on the hosts, and kills it after 5 s, because etcd 3.5 can hang when it is stopped without quorum.
    pub fn stop_etcd(&self, hosts: &str) {
        let stop = "systemctl stop 'etcd*.service'";
        self.on_each(hosts, &format!("timeout 5 {stop} || pkill -KILL -x etcd || true; {stop}"));
    }

    /// Runs scaleup, and kills it with SIGKILL just before it starts `task` in `playbook`.
    pub fn kill_before(&self, playbook: &str, task: &str, arguments: &str) {
        self.sh("rm -rf playbooks").exits(0);
        self.insert_task(playbook, task, &self.operator_task("kill -9 $PPID"));
        let line = Self::scaleup_line(&format!("--yes --playbooks playbooks {arguments}"));
        self.sh(&format!("{line} || exit $?")).exits(137);
    }

    /// Makes `host` the leader. etcd before 3.3 has no `move-leader`, so there this restarts whichever member leads
    /// until `host` does. A leader transfers its leadership when it stops.
    pub fn make_leader(&self, host: &str) {
        let id = self.member_id(host);
        eventually(&format!("{host} leads"), || {
            let status = self.status(host);
            let members = self.etcdctl(host, "member list").stdout;
            let leading = format!("{:x}", status["leader"].as_u64().unwrap_or(0));
            let Some(line) = members.lines().find(|line| line.starts_with(&format!("{leading},"))) else {
                return false;
            };
            // The manual's members are named etcd1, etcd2 and so on.
            let leader = &line.split(", ").nth(2).unwrap().replace("etcd", "h");
            if leader != host && status["version"].as_str().unwrap().starts_with("3.2") {
                self.on(leader, "systemctl try-restart --no-block 'etcd*.service'");
                eventually("the leader steps down", || self.term(host) > status["raftTerm"].as_u64().unwrap());
                self.await_serving(leader, &Self::endpoint(leader));
            } else if leader != host {
                self.etcdctl(leader, &format!("move-leader {id}"));
            }
            leader == host
        });
    }

    /// Delays each of a member's `fdatasync` calls by 50 ms until `scaleup status` warns of a slow disk, and returns
    /// that run. The caller must keep a writer running, so that etcd has something to sync.
    pub fn status_with_a_slow_disk(&self, host: &str) -> CommandOutput {
        let slow = "timeout 120 strace -qfo /dev/null -e trace=fdatasync -e inject=fdatasync:delay_enter=50ms";
        let tracer = self.in_background(&format!(
            "{slow} -p $(pgrep -x etcd | while read -r pid; do grep -qa NAME={host} /proc/$pid/environ && echo $pid; done) &
             {}; kill $!",
            until_file("done")
        ));
        let warning = format!("{host}: its disk is slow: more than 1% of its WAL syncs");
        let mut said = None;
        eventually("the disk is found slow", || said.insert(self.scaleup("status")).stderr.contains(&warning));
        self.write("done", "");
        tracer.end();
        said.unwrap()
    }

    /// Makes the `date` command on `host` report a time 15 minutes in the past.
    pub fn set_date_back(&self, host: &str) {
        let fake =
            "#!/bin/sh\nLD_PRELOAD=$(ls /usr/lib/*/faketime/libfaketime.so.1) FAKETIME=-15m exec /bin/date \"$@\"";
        self.put(host, "/usr/local/bin/date", fake);
        self.on(host, "chmod +x /usr/local/bin/date");
    }

    /// Changes a value in the database of the Debian member on `host`, and waits for `leader` to raise the CORRUPT
    /// alarm.
    pub fn corrupt(&self, host: &str, leader: &str) {
        self.make_leader(leader);
        self.etcdctl(host, "put canary genuine").exits(0);
        self.on(host, "systemctl stop etcd; LC_ALL=C sed -i s/genuine/spoiled/g /var/lib/etcd/member/snap/db; systemctl start etcd");
        eventually("the alarm is raised", || self.etcdctl(leader, "alarm list").stdout.contains("CORRUPT"));
    }
}
