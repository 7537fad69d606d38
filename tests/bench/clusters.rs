//! Times `status` on many clusters.

use crate::measure::{heading, row, side_by_side, target};
use crate::support::{ETCD, Lab, eventually, ip};

const CLUSTERS: usize = 30;
const MACHINES: &str = "h1 h2 h3 h4 h5 h6 h7 h8 h9";

/// Starts an sshd for each member of a machine. A login there sees only that member's process and unit, as it would on a
/// host of its own.
const START_SSHDS: &str = r#"
    cd /etc/systemd/system; systemctl start member-*.service
    for unit in member-*.service; do
      number=${unit//[!0-9]/}
      unshare --mount bash -ec '
        for pid in $(pgrep -x etcd | grep -vx "$(systemctl show -P MainPID "$1")"); do mount -t tmpfs hidden "/proc/$pid"; done
        for other in member-*.service; do [ "$other" = "$1" ] || mount --bind /dev/null "$other"; done
        /usr/sbin/sshd -p "$2" -o PidFile=none' - "$unit" $((2200 + number)) </dev/null >/dev/null
    done"#;

fn machines_of(cluster: usize) -> [String; 3] {
    [1, 2, 3].map(|member| format!("h{}", cluster % 3 * 3 + member))
}

/// Starts clusters of three, and lists them. The lab has only nine machines, so each stands for several hosts.
pub fn many_clusters(count: usize) -> Lab {
    let lab = Lab::boot(MACHINES);
    let (mut inventory, mut logins) = ("[all:vars]\nansible_user=root\n[etcd]\n".to_owned(), String::new());
    for cluster in 0..count {
        let (ssh, client, peer) = (2200 + cluster, 3000 + cluster, 4000 + cluster);
        let peers = machines_of(cluster).map(|host| format!("{host}=http://{}:{peer}", ip(&host))).join(",");
        for host in machines_of(cluster) {
            let at = ip(&host);
            let unit = format!(
                "[Service]\nExecStart=/lab/bin/{ETCD}/etcd --name {host} --data-dir /var/lib/c{cluster} \
                 --listen-client-urls http://{at}:{client} --advertise-client-urls http://{at}:{client} \
                 --listen-peer-urls http://{at}:{peer} --initial-advertise-peer-urls http://{at}:{peer} \
                 --initial-cluster {peers} --heartbeat-interval 1000 --election-timeout 10000\n"
            );
            lab.put(&host, &format!("/etc/systemd/system/member-{cluster}.service"), &unit);
            inventory +=
                &format!("c{cluster}-{host} ansible_host={host} ansible_port={ssh} etcd_cluster_name=c{cluster}\n");
            logins += &format!("-p {ssh} {host} true\n");
            lab.sh(&format!("key=$(grep ^{host}, ~/.ssh/known_hosts | cut -d ' ' -f 2-); echo \"[{host}]:{ssh} $key\" >>~/.ssh/known_hosts"))
                .exits(0);
        }
    }
    lab.on_each(MACHINES, START_SSHDS);
    lab.write("hosts", &inventory);
    lab.write("logins", &logins);
    eventually("every cluster is healthy", || lab.scaleup("status").succeeded());
    lab
}

pub fn status() {
    let lab = many_clusters(CLUSTERS);
    heading("Looking at 30 clusters of three");
    let [logins, status] = side_by_side(&lab, ["xargs -P 90 -L 1 ssh <logins", &Lab::scaleup_line("status")]);
    let (logins, status) = (row("90 `ssh host true`", &logins), row("status", &status));
    target("status, times the logins", status.seconds / logins.seconds, 2.0);
}
