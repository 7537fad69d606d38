//! Tests hosts that can be reached only through a bastion.

use crate::support::*;

/// Makes h3 a bastion with its own user and port. Only h3 can resolve the other hosts' names `inner-N`.
fn put_behind_a_bastion(lab: &Lab, hosts: &str) {
    lab.on(
        "h3",
        "useradd -m -p '*' jump; cp -r /home/admin/.ssh /home/jump/; sed -i -E 's/ h([0-9])/& inner-\\1/' /etc/hosts",
    );
    lab.sshd("h3", "Port 2222");
    lab.sh("sed -i -E 's/^h3,[^ ]*/[h3]:2222/; s/^h([0-9]),/inner-\\1,/' ~/.ssh/known_hosts").exits(0);
    for host in hosts.split(' ') {
        lab.sh(&format!(
            "LAB_INSIDE={}/tests/lab/inside.sh; {}",
            env!("CARGO_MANIFEST_DIR"),
            drop_packets(host, "ip saddr 10.77.0.1 tcp dport 22")
        ))
        .exits(0);
    }
}

#[test]
fn a_cluster_grows_through_a_bastion_with_a_sudo_password_and_no_forwarding() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.etcdctl_near("h1", PLAIN_LOCALHOST, "put kept yes").exits(0);
    // These keys make the snapshot larger than SSH's windows. It crosses the bastion in both directions at once.
    let load = "for n in $(seq 12); do head -c 1000000 /dev/urandom | etcdctl put big/$n; done";
    lab.call(&["near", "h1", "bash", "-ec", load]).exits(0);
    put_behind_a_bastion(&lab, "h1 h2 h4");
    for host in ["h1", "h2", "h4"] {
        lab.set_password(host, "open-sesame");
        lab.sudoers(host, "admin ALL=(ALL) ALL");
        lab.sshd(host, "AllowTcpForwarding no\nMaxSessions 2");
    }
    lab.sh("ssh-keygen -qp -a 1 -N abracadabra -f ~/.ssh/id_ed25519").exits(0);
    lab.inventory("h1 ansible_host=inner-1", "h2 ansible_host=inner-2, h4 ansible_host=inner-4");
    lab.add_group("all:vars", "ansible_ssh_common_args='-J jump@h3:2222'");
    let drop_the_bastion = "[ -e dropped ] || $LAB_INSIDE on h3 pkill -KILL -f '^sshd: jump'; touch dropped";
    lab.insert_task("join.yml", "Start etcd", &lab.operator_task(drop_the_bastion));

    let dialogue = [("sudo password", "open-sesame"), ("Passphrase", "abracadabra")];
    let ran = lab.answering("--yes -K --playbooks playbooks", &dialogue).exits(0).never_says("open-sesame");
    assert_eq!(ran.stdout.matches("Passphrase").count(), 1);
    assert_eq!(lab.logged("h3", "Accepted publickey for jump"), 2, "one login, and one after the drop");
    assert_eq!(lab.logged("h1 h2 h4", "open-sesame"), 0);

    lab.answering("client-cert app --dest-dir pki -K", &dialogue).exits(0);
    lab.assert_voters("h1 h2 h4");
    lab.etcdctl("h4", "get kept").says("yes");
}

#[test]
fn bastions_come_from_the_ssh_config_or_the_inventory_and_each_is_verified() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1", Deb, ETCD, "");
    put_behind_a_bastion(&lab, "h1 h2");
    let status = |variables: &str| {
        lab.inventory(&format!("first ansible_host=inner-1 {variables}"), "");
        lab.scaleup("status")
    };
    let jump = "ansible_ssh_args='-o ProxyJump=jump@h3:2222'";
    let command = |user: &str| format!(r#"ansible_ssh_common_args='-o ProxyCommand="ssh -W %h:%p -p 2222 {user}@h3"'"#);

    status("").exits(3).says("unreachable");
    status(jump).exits(0);
    status(&command("jump")).exits(0);
    status(&command("-oBatchMode=yes nobody")).exits(3).says("through the ProxyCommand").says("Permission denied");
    status("ansible_ssh_extra_args='-J jump@h3:2222,root@inner-1:23'")
        .exits(3)
        .says("the bastion inner-1: unreachable");

    lab.on("h2", "echo 10.77.0.11 inner-1 >>/etc/hosts");
    lab.write(
        "site.conf",
        "Host gate\n HostName h3\n Port 2222\n User jump\nHost inner-1\n ProxyJump gate,root@inner-2\n",
    );
    status("ansible_ssh_args='-F site.conf'").exits(0);
    lab.write(
        "lab-home/.ssh/config",
        &lab.read("site.conf").replace("gate,root@inner-2", "root@inner-2\nHost inner-2\n ProxyJump gate"),
    );
    status("").exits(0);
    assert_eq!(lab.logged("h2", "Accepted publickey for root from 10.77.0.13"), 2);
    let known = lab.read("lab-home/.ssh/known_hosts");
    for (name, hop) in [("[h3]:2222", "h3"), ("inner-2", "inner-2")] {
        lab.write(
            "lab-home/.ssh/known_hosts",
            &format!("{name} {}{}", lab.read("lab-home/.ssh/id_ed25519.pub"), known.replace(name, "gone")),
        );
        status("").exits(3).says(&format!("the bastion {hop}: the host key of {name} has changed"));
    }
    lab.write("lab-home/.ssh/known_hosts", &known);
    lab.write("lab-home/.ssh/config", "Host inner-1\n ProxyJump inner-2\nHost inner-2\n ProxyJump inner-1\n");
    status("").exits(3).says("in a circle");
    lab.write("lab-home/.ssh/config", "");

    lab.sshd("h3", "Port 2222\nAllowTcpForwarding no");
    status(jump).exits(0);
    lab.on("h3", "usermod -s /usr/sbin/nologin jump");
    status(jump).exits(3).says("the bastion can't reach inner-1: sshd forbids TCP forwarding");

    lab.sshd("h3", "Port 2222\nPubkeyAuthentication no");
    lab.on("h3", "usermod -s /bin/sh jump; echo jump:gate-word | chpasswd");
    lab.answering("status", &[("SSH password for jump@h3", "gate-word")]).exits(0);

    lab.sshd("h3", "Port 2222");
    lab.inventory("first ansible_host=inner-1", "h2 ansible_host=inner-2");
    lab.write("hosts", &format!("{}{}\n", lab.read("hosts"), command("jump").replace('\'', "")));
    let drop = "$LAB_INSIDE on h3 pkill -KILL -f '^sshd: jump'";
    lab.run_with_fault(Moment::Text(r#""task":"Start etcd""#), drop, "").exits(0);
    lab.assert_voters("h1 h2");

    // When a host is down, scaleup can match it to its member only by having the bastion resolve its name.
    lab.cut_power("h2");
    lab.inventory(&format!("first ansible_host=inner-1 {jump}, second ansible_host=inner-2 {jump}"), "");
    let events = lab.scaleup("status --output json").json_lines();
    let members = events[0]["members"].as_array().unwrap();
    assert!(members.iter().any(|member| member["name"] == "h2" && member["host"] == "second"), "{events:?}");
}
