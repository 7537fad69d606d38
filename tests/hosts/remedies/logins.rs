//! Tests the remedies for bastions that scaleup can't get through as they are configured.

use super::{assert_healthy_with_data, cluster};

#[test]
fn a_circle_of_bastions_is_broken_with_proxyjump_none() {
    let lab = cluster("h1 h2 h3", "h1");
    lab.give_ca_key("h1");
    lab.list_as_root("h1, h2");
    let through_h3 = "Host h1 h2\n ProxyJump root@h3\n";

    lab.write("lab-home/.ssh/config", &format!("Host h3\n ProxyJump root@h1\n{through_h3}"));
    lab.scaleup("--yes").exits(3).says("in a circle").says("Give the first bastion `ProxyJump none`");
    lab.write("lab-home/.ssh/config", &format!("Host h3\n ProxyJump none\n{through_h3}"));
    lab.scaleup("--yes").exits(0);

    assert_healthy_with_data(&lab, "h1 h2");
    assert!(lab.logged("h2", "Accepted publickey for root from 10.77.0.13") > 0);
}

#[test]
fn a_bastion_that_wants_a_second_proof_is_passed_with_ssh_as_the_proxy_command() {
    let lab = cluster("h1 h3", "h1");
    lab.set_password("h3", "gate-word");
    lab.sshd("h3", "AuthenticationMethods password,publickey");
    let status = |setting: &str| {
        lab.write("lab-home/.ssh/config", &format!("Host h1\n {setting}\n"));
        lab.answering("status", &[("assword", "gate-word")])
    };

    status("ProxyJump admin@h3")
        .exits(3)
        .says("another authentication method")
        .says("use `ssh -W %h:%p` as the ProxyCommand");
    status("ProxyCommand ssh -W %h:%p admin@h3").exits(0).says("1 voter");
    assert_eq!(lab.logged("h1", "Accepted publickey for root from 10.77.0.13"), 1);
}
