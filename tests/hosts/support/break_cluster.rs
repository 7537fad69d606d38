//! Things that happen to a cluster before scaleup is called.

use super::{ETCD, Lab, Ran, eventually, until_file};

pub const CHECK_FOR_CORRUPTION: &str = match ETCD.as_bytes() {
    [b'3', b'.', b'5' | b'6', ..] => "ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=3s\n",
    _ => "ETCD_CORRUPT_CHECK_TIME=3s\n",
};

impl Lab {
    /// Destroys a host such as `h1:rpm`, and boots a blank one at its address.
    pub fn rebuild(&self, host: &str) {
        self.call(&["wipe", &host[..2]]).exits(0);
        self.power_on(host);
    }

    /// etcd 3.5 can hang as it stops without quorum.
    pub fn stop_etcd(&self, hosts: &str) {
        let stop = "systemctl stop 'etcd*.service'";
        self.on_each(hosts, &format!("timeout 5 {stop} || pkill -KILL -x etcd || true; {stop}"));
    }

    /// Kills scaleup as it reaches a task.
    pub fn kill_before(&self, playbook: &str, task: &str, arguments: &str) {
        self.sh("rm -rf playbooks").exits(0);
        self.insert_task(playbook, task, &self.operator_task("kill -9 $PPID"));
        let line = Self::scaleup_line(&format!("--yes --playbooks playbooks {arguments}"));
        self.sh(&format!("{line} || exit $?")).exits(137);
    }

    /// Before 3.3 the only way is to restart each other leader, which hands over as it stops.
    pub fn make_leader(&self, host: &str) {
        let id = self.member_id(host);
        eventually(&format!("{host} leads"), || {
            let status = self.status(host);
            let members = self.etcdctl(host, "member list").stdout;
            let leading = format!("{:x}", status["leader"].as_u64().unwrap_or(0));
            let Some(line) = members.lines().find(|line| line.starts_with(&format!("{leading},"))) else {
                return false;
            };
            let leader = line.split(", ").nth(2).unwrap();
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

    /// Makes each of a member's syncs take 50 ms until `status` warns of that, and gives what it said. It needs a writer.
    pub fn status_with_a_slow_disk(&self, host: &str) -> Ran {
        let slow = "timeout 120 strace -qfo /dev/null -e trace=fdatasync -e inject=fdatasync:delay_enter=50ms";
        let tracer = self.in_background(&format!(
            "{slow} -p $(pgrep -x etcd | while read -r pid; do grep -qa NAME={host} /proc/$pid/environ && echo $pid; done) &
             {}; kill $!",
            until_file("done")
        ));
        let warning = format!("{host}: its disk is slow: more than 1% of its log's syncs");
        let mut said = None;
        eventually("the disk is found slow", || said.insert(self.scaleup("status")).stderr.contains(&warning));
        self.write("done", "");
        tracer.end();
        said.unwrap()
    }

    /// Makes `date` 15 minutes slow there.
    pub fn set_date_back(&self, host: &str) {
        let fake =
            "#!/bin/sh\nLD_PRELOAD=$(ls /usr/lib/*/faketime/libfaketime.so.1) FAKETIME=-15m exec /bin/date \"$@\"";
        self.put(host, "/usr/local/bin/date", fake);
        self.on(host, "chmod +x /usr/local/bin/date");
    }

    /// Changes a value in one Debian member's database, and waits for the leader to notice.
    pub fn corrupt(&self, host: &str, leader: &str) {
        self.make_leader(leader);
        self.etcdctl(host, "put canary genuine").exits(0);
        self.on(host, "systemctl stop etcd; LC_ALL=C sed -i s/genuine/spoiled/g /var/lib/etcd/member/snap/db; systemctl start etcd");
        eventually("the alarm is raised", || self.etcdctl(leader, "alarm list").stdout.contains("CORRUPT"));
    }
}
