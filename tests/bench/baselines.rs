//! Defines the three ways to change a cluster's members that are compared: a bare script, scaleup and Ansible.

use crate::support::{Lab, V3_5, ip};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench");
const SHARED_LOGIN: &str = "-o ControlMaster=auto -o ControlPersist=120 -o ControlPath=/run/login-%h";

#[derive(Clone, Copy)]
pub enum Method {
    Floor,
    Scaleup,
    Ansible,
}

#[derive(Clone, Copy)]
pub struct Change {
    /// The members that stay in the cluster. The first of them is the leader.
    pub members: &'static str,
    pub new_members: &'static str,
    pub dead: Option<&'static str>,
}

impl Change {
    pub fn voters_after(self) -> String {
        format!("{} {}", self.members, self.new_members)
    }

    fn write_inventory(self, lab: &Lab) {
        let lines = |hosts: &str| -> String {
            hosts.split_whitespace().map(|host| format!("{host} ansible_host={}\n", ip(host))).collect()
        };
        let [members, new_members, dead] = [self.members, self.new_members, self.dead.unwrap_or_default()].map(lines);
        lab.write("hosts", &format!("[etcd]\n{members}[new_etcd]\n{new_members}[old_etcd]\n{dead}"));
    }
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Floor, Self::Scaleup, Self::Ansible];

    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "the floor",
            Self::Scaleup => "scaleup",
            Self::Ansible => "Ansible",
        }
    }

    /// Does the preparation that is not timed, and returns the script to time.
    pub fn ready(self, lab: &Lab, change: Change, more_settings: &str) -> String {
        change.write_inventory(lab);
        match self {
            Self::Floor => stage(lab, change, more_settings),
            Self::Scaleup => Lab::scaleup_line("--yes"),
            Self::Ansible => format!(
                "LC_ALL=C.UTF-8 ANSIBLE_PIPELINING=true ANSIBLE_FORKS=20 \
                 ansible-playbook -i hosts -e ansible_python_interpreter=/usr/bin/python3 -e pki=$PWD/pki {HERE}/baseline.yml"
            ),
        }
    }
}

pub fn install_package(lab: &Lab, hosts: &str) {
    lab.on_each(hosts, &format!("rpm -i --nodeps /lab/rpm/etcd-{V3_5}.rpm; systemctl daemon-reload"));
}

/// Puts certificates, config and even the SSH logins in place, so that the time of floor.sh includes none of them.
/// Returns the command line that runs floor.sh.
fn stage(lab: &Lab, change: Change, more_settings: &str) -> String {
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint(&change.members[..2]));
    let mut script = format!("ETCDCTL='{etcdctl}' SSH='ssh {SHARED_LOGIN}' {HERE}/floor.sh");
    let mut members = change.members.to_owned();
    for host in change.new_members.split(' ') {
        members = format!("{members} {host}");
        lab.place_certificates(host, &format!("IP:{},DNS:{host}", ip(host)));
        let config = Lab::member_config(host, &members, ip) + "ETCD_INITIAL_CLUSTER_STATE=existing\n" + more_settings;
        lab.put(host, "/etc/etcd/etcd.conf", &config);
        lab.sh(&format!("ssh {SHARED_LOGIN} {host} true >/dev/null 2>&1")).exits(0);
    }
    script.extend(change.dead.map(|host| format!(" remove={}", lab.member_id(host))));
    script.extend(change.new_members.split(' ').map(|host| format!(" {host}={}", ip(host))));
    script
}
