//! Tests that members move to new addresses with their data.

mod copies;
mod networks;
mod with_quorum;
mod without_quorum;

use crate::support::*;

const ALL: &str = "h1 h2 h3";
const QUICK: &str = "ETCD_HEARTBEAT_INTERVAL=100\nETCD_ELECTION_TIMEOUT=1000\n";
const WILDCARDS: &str = "ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379\nETCD_LISTEN_PEER_URLS=https://0.0.0.0:2380\n";

fn at_old_address(lab: &Lab, host: &str, arguments: &str) -> CommandOutput {
    lab.sh(&format!("{} {arguments}", Lab::etcdctl_line(&old_endpoint(host))))
}

/// Returns the cluster's ID and the member's ID, as the member at `endpoint` gives them.
fn ids(lab: &Lab, endpoint: &str) -> [u64; 2] {
    let status = lab.sh(&format!("{} endpoint status -w json", Lab::etcdctl_line(endpoint))).exits(0).json_lines();
    ["cluster_id", "member_id"].map(|key| status[0][0]["Status"]["header"][key].as_u64().unwrap())
}

/// Changes the addresses in the configs by hand, as an operator might try first.
fn edit_configs(lab: &Lab, hosts: &str) {
    lab.on_each(hosts, r"sed -i 's/10\.78\.0\./10.77.0./g' /etc/etcd/etcd.conf");
}

/// Asserts that the hosts are the cluster's voters at their usual addresses, and that nothing is left to do.
#[track_caller]
fn assert_moved(lab: &Lab, hosts: &str) {
    lab.assert_voters(hosts);
    assert!(!lab.etcdctl(&hosts[..2], "member list").exits(0).stdout.contains("10.78."));
    lab.on_each(
        hosts,
        r"if grep 'URLS=.*10\.78\.' /etc/etcd/etcd.conf; then exit 1; fi; test ! -e /var/lib/scaleup/unfinished.json",
    );
    lab.scaleup("--dry-run --exit-code").exits(0);
}
