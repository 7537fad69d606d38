//! Times `status` on many clusters.

use crate::measure::{heading, row, side_by_side, target};
use crate::support::{ETCD, Lab, eventually, ip};

const CLUSTERS: usize = 30;
const HOSTS: &str = "h1 h2 h3 h4 h5 h6 h7 h8 h9";

fn hosts_of(cluster: usize) -> [String; 3] {
    [1, 2, 3].map(|member| format!("h{}", cluster % 3 * 3 + member))
}

fn ports_of(cluster: usize) -> [usize; 2] {
    [3000 + 2 * cluster, 3001 + 2 * cluster]
}

/// The lab has only nine hosts, so each runs a member of ten clusters, and is listed under ten names. scaleup logs in to
/// and inspects each name separately.
pub fn status() {
    let lab = Lab::boot(HOSTS);
    let mut inventory = "[all:vars]\nansible_user=root\n[etcd]\n".to_owned();
    for cluster in 0..CLUSTERS {
        let [client, peer] = ports_of(cluster);
        let peers = hosts_of(cluster).map(|host| format!("{host}=http://{}:{peer}", ip(&host))).join(",");
        for host in hosts_of(cluster) {
            let at = ip(&host);
            let unit = format!(
                "[Service]\nExecStart=/lab/bin/{ETCD}/etcd --name {host} --data-dir /var/lib/c{cluster} \
                 --listen-client-urls http://{at}:{client} --advertise-client-urls http://{at}:{client} \
                 --listen-peer-urls http://{at}:{peer} --initial-advertise-peer-urls http://{at}:{peer} \
                 --initial-cluster {peers} --heartbeat-interval 1000 --election-timeout 10000\n"
            );
            lab.put(&host, &format!("/etc/systemd/system/etcd-{cluster}.service"), &unit);
            inventory += &format!(
                "c{cluster}-{host} ansible_host={host} etcd_cluster_name=c{cluster} etcd_client_port={client} \
                 etcd_peer_port={peer}\n"
            );
        }
    }
    lab.on_each(HOSTS, "cd /etc/systemd/system; systemctl start etcd-*.service");
    lab.write("hosts", &inventory);
    eventually("every cluster is healthy", || lab.scaleup("status").succeeded());

    let names: Vec<String> = (0..CLUSTERS).flat_map(hosts_of).collect();
    let logins = format!("printf '%s\\n' {} | xargs -P {} -I HOST ssh HOST true", names.join(" "), names.len());
    heading("Looking at 30 clusters of three");
    let [logins, status] = side_by_side(&lab, [&logins, &Lab::scaleup_line("status")]);
    let (logins, status) = (row("90 `ssh host true`", &logins), row("status", &status));
    target("status, times the logins", status.seconds / logins.seconds, 2.0);
}
