//! Tests hosts that have a current OpenSSH, or uutils in place of GNU coreutils.

use crate::support::*;

#[test]
fn under_uutils_files_get_etcds_group_and_no_step_syncs_every_disk() {
    let lab = Lab::for_rolls("h1", ETCD, "");
    lab.power_on("h2:rpm");
    lab.list_as_root("h1, h2");
    let uutils = "/lab/uutils/ld-linux-x86-64.so.2 --library-path /lab/uutils /lab/uutils/coreutils";
    lab.put("h2", "/usr/local/bin/chown", &format!("#!/bin/sh\nexec {uutils} chown \"$@\"\n"));
    lab.put(
        "h2",
        "/usr/local/bin/sync",
        &format!("#!/bin/sh\necho \"$*\" >>/root/syncs\n{uutils} sync \"$@\" || echo failed >>/root/syncs\n"),
    );
    lab.on("h2", "chmod +x /usr/local/bin/*");

    lab.scaleup("--yes").exits(0);

    lab.assert_voters("h1 h2");
    assert_eq!(lab.on("h2", "stat -c %U:%G /etc/etcd/peer.key /var/lib/etcd | sort -u"), "etcd:etcd");
    assert_eq!(lab.on("h2", "cut -d ' ' -f 1 /root/syncs | grep -vx -e -f | sort -u"), "-d");
}

#[test]
fn a_penalty_from_sshd_is_waited_out() {
    let lab = Lab::for_rolls("h1", ETCD, "");
    let options = "-f /dev/null -p 2222 -h /etc/ssh/ssh_host_ed25519_key -o PerSourcePenalties=authfail:16";
    lab.on("h1", &format!("mkdir -p /var/empty; systemd-run -q /lab/openssh/bin/sshd -D {options}"));
    let ssh = |user: &str| lab.sh(&format!("ssh -p 2222 -o BatchMode=yes {user}@h1 true"));
    eventually("it listens", || ssh("root").succeeded());
    eventually("it turns this machine away", || ssh("stranger").stderr.contains("kex_exchange_identification"));

    lab.scaleup("status -e ansible_port=2222").exits(0);
}

#[test]
fn host_keys_are_judged_as_a_current_ssh_judges_them() {
    let lab = Lab::for_rolls("h1", ETCD, "");
    let key = lab.on("h1", "cut -d ' ' -f 1,2 /etc/ssh/ssh_host_ed25519_key.pub");
    lab.sh("ssh-keygen -q -N '' -t ed25519 -f other").exits(0);
    // Check that ssh and scaleup agree. Both use the same ssh binary, which scaleup runs to read its SSH options.
    let both = |options: &str, is_trusted: bool| {
        lab.write("config", &format!("BatchMode yes\n{options}\n"));
        let path = format!("PATH={}/share/openssh/bin:$PATH", cache().display());
        assert_eq!(lab.sh(&format!("{path} ssh -F config root@h1 true")).succeeded(), is_trusted, "{options}");
        let status = Lab::scaleup_line("status -e ansible_ssh_args=-Fconfig");
        lab.sh(&format!("{path} {status}")).exits(if is_trusted { 0 } else { 3 })
    };

    lab.write("own.pub", &format!("{key}\n"));
    both("RevokedHostKeys other.pub other.pub", true);
    both("RevokedHostKeys other.pub own.pub", false).says("is revoked in own.pub");

    both(&format!("KnownHostsCommand /bin/echo @revoked %H {key}"), false).says("is revoked");
    both("KnownHostsCommand /bin/false", false).says("the KnownHostsCommand /bin/false failed");
    lab.write("lab-home/.ssh/known_hosts", "");
    both(&format!("KnownHostsCommand /bin/echo %H {key}"), true);
    both("KnownHostsCommand /bin/echo %H %t %K", true);
    both("KnownHostsCommand /bin/true", false).says("is unknown");

    lab.sh("ssh-keygen -q -h -I host -s other own.pub").exits(0);
    lab.put("h1", "/etc/ssh/host-cert.pub", &lab.read("own-cert.pub"));
    lab.sshd("h1", "HostCertificate /etc/ssh/host-cert.pub");
    lab.write("lab-home/.ssh/known_hosts", &format!("@cert-authority h1 {}", lab.read("other.pub")));
    both("", false).says("names no host");
}
