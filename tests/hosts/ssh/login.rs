//! Tests logging in. `status` exits 0 only if scaleup logged in, became root and reached etcd.

use crate::support::*;

fn lab() -> Lab {
    let lab = Lab::boot("h1");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.inventory("h1", "");
    lab
}

fn with_options(options: &str) -> String {
    format!("status -e \"ansible_ssh_common_args='{options}'\"")
}

#[test]
fn host_keys_are_verified() {
    let lab = lab();
    let forget = || lab.sh("rm -f ~/.ssh/known_hosts").exits(0);
    let openssh_knows_it = || lab.sh("ssh -o BatchMode=yes h1 true").succeeded();

    lab.sh("ssh-keygen -H").exits(0);
    lab.scaleup("status").exits(0);

    forget();
    lab.scaleup("status").exits(3).says("the host key of h1 is unknown (ssh-ed25519 SHA256:");
    lab.on_terminal("status", "no").exits(3).says("Trust it?");
    lab.on_terminal(&with_options("-o StrictHostKeyChecking=yes"), "yes").exits(3).never_says("Trust it?");
    assert!(!openssh_knows_it());
    lab.on_terminal("status", "yes").exits(0);
    assert!(openssh_knows_it());

    forget();
    lab.scaleup(&with_options("-o StrictHostKeyChecking=accept-new")).exits(0);
    assert!(openssh_knows_it());

    lab.on("h1", "cd /etc/ssh; rm ssh_host_ed25519_key; ssh-keygen -q -t ed25519 -N '' -f ssh_host_ed25519_key; systemctl restart ssh");
    let refusal = lab.scaleup(&with_options("-o StrictHostKeyChecking=no")).exits(3).says("has changed");
    let remedy = &refusal.stderr[refusal.stderr.find("ssh-keygen -f").unwrap()..];
    lab.sh(remedy.lines().next().unwrap()).exits(0);
    lab.scaleup(&with_options("-o StrictHostKeyChecking=no")).exits(0);
}

#[test]
fn keys_come_from_files_and_from_the_agent() {
    let lab = lab();
    lab.sh("ssh-keygen -q -t rsa -N '' -f rsa; ssh-keygen -q -t ecdsa -N '' -f locked; cp locked ecdsa; ssh-keygen -qp -N secret -f locked").exits(0);
    lab.put("h1", "/home/admin/.ssh/authorized_keys", &(lab.read("rsa.pub") + &lab.read("locked.pub")));
    let with_agent = |key: &str, arguments: &str| {
        lab.sh(&format!("ssh-agent bash -ec \"ssh-add -q {key}; {}\"", Lab::scaleup_line(arguments)))
    };

    lab.scaleup("status").exits(3).says("no SSH key was accepted as admin").says("id_ed25519: refused");
    lab.scaleup("status -e ansible_ssh_private_key_file=rsa").exits(0);
    lab.scaleup("status -e ansible_ssh_private_key_file=typo").exits(3).says("typo does not exist");
    lab.scaleup("status -e ansible_ssh_private_key_file=locked").exits(3).says("encrypted");
    with_agent("rsa", "status").exits(0);
    with_agent("ecdsa", "status -e ansible_ssh_private_key_file=locked").exits(0);
}

#[test]
fn the_inventory_and_the_ssh_config_both_say_how_to_connect() {
    let lab = lab();
    lab.on("h1", "echo 'Port 2222' >/etc/ssh/sshd_config.d/port.conf; systemctl restart ssh");
    lab.sh("sed -i 's/^h1,10.77.0.11/[10.77.0.11]:2222/' ~/.ssh/known_hosts").exits(0);
    let status = |line: &str| {
        lab.write("hosts", line);
        lab.scaleup("status")
    };

    status("member ansible_host=10.77.0.11 ansible_port=2222 ansible_user=root").exits(0);
    status("10.77.0.11 ansible_ssh_common_args='-o Port=2222'").exits(0);
    status("10.77.0.11:2222 ansible_user=admin").exits(3).says("Set ansible_become=true");

    lab.sh(r"printf 'Host alias\n HostName 10.77.0.11\n Port 2222\n User admin\n' >~/.ssh/config").exits(0);
    lab.on("h1", "echo 'echo Welcome' >/home/admin/.bashrc");
    let logins =
        || lab.on("h1", "journalctl --sync; journalctl -q -u ssh | grep -c Accepted").parse::<usize>().unwrap();
    let before = logins();
    status("alias ansible_become=yes").exits(0);
    assert_eq!(logins(), before + 1, "one connection a host");

    lab.on("h1", "echo 'admin ALL=(ALL) ALL' >/etc/sudoers.d/admin");
    status("alias ansible_become=yes").exits(3).says("sudo failed").says("a password is required");
}

#[test]
fn the_operators_machine_needs_no_route_to_etcd() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.sh("nft 'add table inet wall; add chain inet wall out { type filter hook output priority 0; }; add rule inet wall out tcp dport != 22 reject'").exits(0);
    assert!(!lab.etcdctl("h1", "--command-timeout 1s get x").succeeded());
    lab.inventory("h1", "h2");

    lab.scaleup("--yes").exits(0);
    assert_eq!(lab.members("h2").len(), 2);
}

#[test]
fn a_host_grows_its_own_cluster_with_a_local_connection() {
    let lab = Lab::boot("h1 h2");
    lab.seed_out_of_the_box("h2", Deb, ETCD);
    lab.set_password("h2", "0123");
    lab.sudoers("h2", "admin ALL=(ALL) ALL");
    lab.set_password("h1", "0123");
    lab.sudoers("h1", "Defaults requiretty\nadmin ALL=(ALL) ALL");
    lab.on("h1", "systemctl stop ssh");
    // The inventory gives no address, so scaleup must find h1's own, and the address of h2 that has a route to it.
    lab.inventory("h2", "h1 ansible_connection=local");
    lab.add_group("all:vars", "ansible_become_password=0123");
    lab.sh(&format!(
        "home=/run/lab-disks/h1/root/home/admin; cp {} hosts $home/; cp ~/.ssh/* $home/.ssh/",
        env!("CARGO_BIN_EXE_scaleup")
    ))
    .exits(0);

    let on_h1 = |arguments: &str| {
        lab.try_on("h1", &format!("chown -R admin /home/admin; su - admin -c './scaleup -i hosts {arguments}'"))
    };
    on_h1("--yes").exits(0);
    on_h1("client-cert app --dest-dir pki").exits(0);
    lab.sh("cp -r /run/lab-disks/h1/root/home/admin/pki .").exits(0);
    lab.assert_voters("h1 h2");
}

#[test]
fn each_relay_carries_etcd_and_tells_why_a_port_is_blocked() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    lab.on_each("h1 h2", "usermod -s /bin/sh admin");
    lab.sshd("h1", "DisableForwarding yes");
    lab.sshd("h2", "PermitOpen 10.77.0.11:1");
    let block = |host: &str, rules: &str| {
        lab.on(
            host,
            &format!(
                "echo 'table inet wall {{ chain in {{ type filter hook input priority 0; {rules}; }}; }}' | nft -f -"
            ),
        )
    };
    block("h1", "ip saddr 10.77.0.12 tcp dport 2379 reject with icmp type host-unreachable");
    block("h2", "ip saddr 10.77.0.11 tcp dport 2379 reject with tcp reset; ip saddr 10.77.0.11 tcp dport 2380 drop");

    // The relay runs as the SSH user. Each round takes one more of the programs that can relay away from that user.
    for tool in ["bash", "python3", "perl", "socat", "nc"] {
        let refusal = lab.scaleup("--yes").exits(3);
        refusal
            .says("2379 from h2 to h1 (10.77.0.11) is blocked: there is no route")
            .says("2379 from h1 to h2 (10.77.0.12) is blocked: the connection was refused")
            .says("2380 from h1 to h2 (10.77.0.12) is blocked: there was no answer")
            .never_says("2380 from h2");
        eventually(&format!("no {tool} is left"), || !lab.try_on("h1", "pgrep -u admin").succeeded());
        lab.on_each("h1 h2", &format!("chmod o= $(command -v {tool})"));
    }
    lab.scaleup("status").exits(3).says("AllowTcpForwarding").says("none of bash, python3, perl, socat and nc");
    lab.assert_voters("h1");
}
