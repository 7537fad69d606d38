//! Tests passwords, and a sudo that requires a terminal.

use crate::support::*;

const FAILURE: &str = "pam_unix.*authentication failure";

#[test]
fn a_password_keeps_its_text_and_a_wrong_one_is_tried_once() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    lab.sh("for n in $(seq 8); do ssh-keygen -q -N '' -t ed25519 -f other$n; done").exits(0);
    for host in ["h1", "h2"] {
        lab.set_password(host, "1234.");
        lab.sudoers(host, "admin ALL=(ALL) ALL");
    }
    let status = |variables: &str| {
        lab.inventory(&format!("h1 {variables}, h2 {variables}"), "");
        lab.scaleup("status")
    };
    let mut failures = 0;
    let mut assert_one_more_failure = || {
        failures += 1;
        assert_eq!(lab.logged("h1 h2", FAILURE), failures);
    };

    status("").exits(3).says("use -K");
    status("ansible_become_password=1234.").exits(0);
    status("ansible_become_pass=1234.0")
        .exits(3)
        .says("sudo refused the password")
        .says("not tried")
        .never_says("1234");
    assert_one_more_failure();
    lab.scaleup("--yes").exits(3).says("sudo refused the password");
    assert_one_more_failure();

    lab.sshd("h1", "AuthenticationMethods publickey,password");
    status("ansible_sudo_pass=1234. ansible_password=1234.").exits(0);
    lab.on_each("h1 h2", "rm /home/admin/.ssh/authorized_keys");
    lab.sshd("h1", "MaxAuthTries 3");
    lab.sshd("h2", "PasswordAuthentication no\nKbdInteractiveAuthentication yes");
    status("ansible_sudo_pass=1234. ansible_ssh_pass=1234.").exits(0);
    lab.sh(&format!("ssh-agent bash -ec 'ssh-add -q other?; {}'", Lab::scaleup_line("status"))).exits(0);
    status("ansible_ssh_password=01234")
        .exits(3)
        .says("password of admin was refused")
        .says("not tried")
        .never_says("1234");
    assert_one_more_failure();

    status("").exits(3).says("give a password with -k");
    lab.scaleup("status -K").exits(2).says("no terminal");
    lab.answering("status -kK", &[("SSH password", "1234."), ("sudo password", "")]).exits(0).never_says("1234.");
    assert_eq!(lab.logged("h1 h2", FAILURE), failures);
}

#[test]
fn data_passes_unharmed_where_sudo_requires_a_terminal() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    lab.add_group("all:vars", "ansible_become_password=0123");
    lab.set_password("h1", "0123");
    lab.sudoers("h1", "Defaults requiretty, use_pty, log_output, lecture=always\nadmin ALL=(ALL) ALL");
    lab.sudoers("h2", "Defaults requiretty, !use_pty\nadmin ALL=(ALL) NOPASSWD: ALL");
    // The shell's trace prints sudo's prompt option, and scaleup must not take that for a password prompt on h2.
    lab.put("h2", "/home/admin/.bashrc", "set -x\n");
    lab.sshd("h2", "PermitTTY no");
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    lab.sh(&format!("head -c 1000000 /dev/urandom >value; {etcdctl} put noise <value")).exits(0);

    let slow = |host: &str| {
        format!(
            "- command: {{cmd: sh -c 'cat >>/root/fed; sleep 2; cat /root/fed; exit 7', stdin: \"a\\r\\x03\\x04\\nb\"}}\n  \
             delegate_to: {host}\n  register: result\n  ignore_errors: true\n\
             - fail:\n  when: result.rc | default(0) != 7 or result.stdout | length != 6\n"
        )
    };
    lab.insert_task("join.yml", "Add the member", &format!("- snapshot:\n{}{}", slow("h1"), slow("h2")));
    let drop_at = |host: &str| {
        format!("until $LAB_INSIDE on {host} test -s /root/fed; do kill -0 $pid; sleep 0.1; done; {}", drop_ssh(host))
    };
    let fault = format!("{}; {}", drop_at("h1"), drop_at("h2"));
    lab.run_with_fault(Moment::Text(r#""task":"snapshot""#), &fault, "--playbooks playbooks").exits(0);
    lab.assert_voters("h1 h2");
    for host in ["h1", "h2"] {
        assert_eq!(lab.on(host, "cat /root/fed"), "a\r\x03\x04\nb", "once, and with no password");
    }

    // These runs download each host's log, whose checksums must still be right, and upload the snapshot.
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.etcdctl("h1", "del noise").exits(0);
    lab.stop_etcd("h1 h2");
    lab.scaleup("--dry-run").exits(0).never_says("damaged");
    lab.scaleup("recover --from-snapshot etcd.db --yes").exits(0);
    lab.assert_voters("h1 h2");
    lab.sh(&format!("{etcdctl} get noise --print-value-only | head -c 1000000 | cmp - value")).exits(0);
    let uploaded = lab.on("h1", "cat /var/backups/scaleup/*/*.db | head -c -32 | sha256sum | cut -c 1-64");
    assert_eq!(uploaded, lab.on("h1", "cat /var/backups/scaleup/*/*.db | tail -c 32 | od -An -v -tx1 | tr -d ' \n'"));

    lab.on("h2", "rm /usr/bin/script");
    lab.scaleup("--dry-run").exits(3).says("requiretty").says("`script`");
}
