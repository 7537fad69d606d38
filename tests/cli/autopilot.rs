//! Tests that `autopilot` refuses a mistake when it starts, while somebody is still watching.

use super::Workdir;

/// The host's runtime is invalid too, so that the run can never reach a connection.
const HOSTS: &str = "[etcd]\na.example.com etcd_runtime=none\n";

#[test]
fn a_grace_period_that_is_no_time_or_too_short_is_refused() {
    for grace in ["soon", "0s", "4"] {
        Workdir::with(&[("hosts", HOSTS)]).rejects(
            &format!("-i hosts autopilot -e etcd_autopilot_grace={grace}"),
            &["etcd_autopilot_grace", "is not a time of 5s or more"],
        );
    }
}

#[test]
fn a_port_without_an_address_is_refused() {
    Workdir::with(&[("hosts", HOSTS)]).rejects("-i hosts autopilot --listen 9379", &["'9379' for '--listen"]);
}
