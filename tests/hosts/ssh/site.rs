//! Tests a hardened sshd, and login shells that a site has customized.

use crate::support::*;

const HARDENED: &str = "Ciphers aes256-ctr\nMACs hmac-sha2-512\nKexAlgorithms ecdh-sha2-nistp384\nMaxAuthTries 2\n\
                        ClientAliveInterval 1\nClientAliveCountMax 3\nLoginGraceTime 60\nBanner /etc/issue.net\n\
                        DisableForwarding yes\nMaxSessions 2\nLogLevel VERBOSE";

const PROFILE: &str = r#"echo Authorized use only; printf 'no line break'; echo All is logged >&2
trap 'echo Goodbye' EXIT
umask 077; readonly TMOUT=1; set -o noclobber; shopt -s expand_aliases
alias sudo=false cat=false
systemctl() { echo Ask the platform team; false; }; cat() { false; }; printf() { false; }
export -f systemctl cat printf
export TMOUT SHELLOPTS CDPATH=/usr POSIXLY_CORRECT=1 SYSTEMD_COLORS=1 TMPDIR=/nonexistent
export ETCD_NAME=stray ETCD_DATA_DIR=/stray ETCDCTL_API=2 ETCDCTL_ENDPOINTS=http://localhost:1
"#;

#[test]
fn a_hardened_sshd_and_a_meddling_login_shell_change_nothing() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2 ansible_user=root ansible_become=false");
    lab.sshd("h1", &format!("{HARDENED}\nPermitRootLogin no"));
    lab.sudoers("h1", "Defaults use_pty, log_output, umask=077, secure_path=/opt, env_keep+=\"ETCD* TMOUT\"\nadmin ALL=(ALL) NOPASSWD: ALL");
    lab.put("h1", "/home/admin/.bashrc", PROFILE);
    lab.on("h1", "echo ETCDCTL_CACERT=/stray >>/etc/environment");
    // h2 has no sudo in between, and its `sh` is bash as on RHEL, so everything in the profile reaches scaleup's
    // script.
    lab.sshd("h2", HARDENED);
    lab.put("h2", "/root/.bashrc", PROFILE);
    lab.on("h2", "ln -sf bash /bin/sh");
    let record = |host: &str| {
        format!(
            "- command: sh -c 'env >/root/seen; umask >>/root/seen; sleep 2; echo out; echo err >&2'\n  delegate_to: {host}\n  \
             register: result\n- fail:\n  when: result.stdout != 'out' or result.stderr != 'err'\n"
        )
    };
    lab.insert_task("join.yml", "Add the member", &(record("h1") + &record("h2")));

    lab.scaleup("--yes --playbooks playbooks").exits(0);
    lab.assert_voters("h1 h2");
    for seen in ["h1", "h2"].map(|host| lab.on(host, "cat /root/seen")) {
        assert!(["ETCD", "TMOUT", "BASH_FUNC", "noclobber"].iter().all(|stray| !seen.contains(stray)), "{seen}");
        assert!(seen.ends_with("0022"), "{seen}");
    }
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.scaleup("recover --from-snapshot etcd.db --yes").exits(0);
    lab.assert_voters("h1 h2");

    // Another login is under way, and sshd has room for only one. That login ends once sshd has rejected scaleup.
    lab.sshd("h1", "MaxStartups 1");
    let turned_away =
        format!("{}/tests/lab/inside.sh on h1 journalctl -q -u ssh -g MaxStartups", env!("CARGO_MANIFEST_DIR"));
    lab.sh(&format!(
        "exec 3<>/dev/tcp/h1/22; read -r <&3; {} 3<&- & until {turned_away}; do kill -0 $!; done; exec 3<&-; wait $!",
        Lab::scaleup_line("--dry-run")
    ))
    .exits(0);
}

#[test]
fn csh_and_fish_pass_every_value_on_as_it_is() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    let mut tasks = String::new();
    for (host, shell) in [("h1", "tcsh"), ("h2", "fish")] {
        lab.on(host, &format!("usermod -s \"$(command -v {shell})\" admin"));
        lab.sudoers(host, "Defaults requiretty\nadmin ALL=(ALL) NOPASSWD: ALL");
        lab.sshd(host, "AllowTcpForwarding no");
        tasks += &format!(
            "- command: {{argv: [sh, -c, 'printf %s \"$0\" >/root/value', \"it's\\n!1 \\\\\\\\ $a `b` é\\\\\"]}}\n  delegate_to: {host}\n"
        );
    }
    lab.insert_task("join.yml", "Add the member", &tasks);

    lab.scaleup("--yes --playbooks playbooks").exits(0);
    lab.assert_voters("h1 h2");
    for host in ["h1", "h2"] {
        assert_eq!(lab.on(host, "cat /root/value"), "it's\n!1 \\\\ $a `b` é\\");
    }

    lab.on("h2", "usermod -s /usr/sbin/nologin admin");
    lab.scaleup("--dry-run").exits(3).says("the login shell did not run /bin/sh").says("currently not available");
}

#[test]
fn an_abandoned_channel_is_closed_and_its_session_used_again() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    lab.sshd("h1", "AllowTcpForwarding no\nMaxSessions 2");
    // Each port check leaves a relay whose connection etcd doesn't close. The next check waits until that relay has
    // ended, which can take any length of time on a busy machine.
    let relays = "ss -Htn state established dst 10.77.0.12 | grep -q .";
    let closed = lab.operator_task(&format!("timeout 60 $LAB_INSIDE on h1 sh -c 'while {relays}; do sleep 0.1; done'"));
    lab.insert_task("prepare.yml", "Check both ports, both ways", &format!("- check_ports:\n{closed}\n").repeat(12));

    lab.scaleup("--yes --playbooks playbooks").exits(0);
    lab.assert_voters("h1 h2");
    // If their sessions were never freed, the twelve relays would need six more logins.
    let logins = lab.logged("h1", "Accepted publickey");
    assert!(logins < 7, "{logins}");
}
