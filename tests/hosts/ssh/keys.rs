//! Tests SSH keys and certificates, of both users and hosts. `status` exits 0 only if scaleup could log in.

use crate::support::*;

fn lab() -> Lab {
    let lab = Lab::boot("h1");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.inventory("h1", "");
    lab
}

fn with_key(file: &str) -> String {
    format!("status -e ansible_ssh_private_key_file={file}")
}

fn with_agent(lab: &Lab, keys: &str, arguments: &str) -> CommandOutput {
    lab.sh(&format!("ssh-agent bash -ec \"ssh-add -q {keys}; {}\"", Lab::scaleup_line(arguments)))
}

#[test]
fn the_right_key_is_offered_first_and_signs_as_sshd_wants() {
    let lab = lab();
    lab.sh("make() { ssh-keygen -q -N '' \"$@\"; }; rm ~/.ssh/id_*
            make -t rsa -b 2048 -f rsa; make -t ecdsa -b 384 -f ecdsa; make -t ed25519 -f ed25519
            for n in $(seq 8); do make -t ed25519 -f other$n; done
            make -t ed25519 -a 1 -N sesame -f locked; make -t ed25519 -a 1 -N sesame -f stranger
            make -t rsa -b 2048 -m PEM -N sesame -f old")
        .exits(0);
    let keys = ["rsa", "ecdsa", "ed25519", "locked", "old"].map(|name| lab.read(&format!("{name}.pub")));
    lab.put("h1", "/home/admin/.ssh/authorized_keys", &keys.concat());

    for hash in ["rsa-sha2-256", "rsa-sha2-512"] {
        lab.sshd("h1", &format!("PubkeyAcceptedAlgorithms {hash}"));
        lab.scaleup(&with_key("rsa")).exits(0);
        with_agent(&lab, "rsa", "status").exits(0);
    }

    lab.sshd("h1", "MaxAuthTries 2");
    for key in ["ecdsa", "ed25519"] {
        with_agent(&lab, key, "status").exits(0);
        with_agent(&lab, "other?", &with_key(key)).exits(0);
    }
    with_agent(&lab, "other? ecdsa", "status").exits(3).says("agent key SHA256:").says("MaxAuthTries");
    let only = format!("{} -e ansible_ssh_args=-oIdentitiesOnly=yes", with_key("other1"));
    with_agent(&lab, "ecdsa", &only).exits(3).says("other1: refused").never_says("agent key");

    lab.scaleup(&with_key("locked")).exits(3).says("there is no terminal to ask for its passphrase");
    lab.answering(&with_key("locked"), &[("Passphrase for", "typo"), ("Wrong", "sesame")])
        .exits(0)
        .never_says("sesame");
    lab.sh("rm old.pub").exits(0);
    lab.answering(&with_key("old"), &[("Passphrase for", "sesame")]).exits(0);
    let unwanted = format!("{} -e ansible_ssh_args=-ied25519", with_key("stranger"));
    lab.on_terminal(&unwanted, "").exits(0).never_says("Passphrase");
}

#[test]
fn a_user_certificate_comes_from_beside_its_key_from_the_options_or_from_the_agent() {
    let lab = lab();
    lab.sh("rm ~/.ssh/id_*; ssh-keygen -q -N '' -t ed25519 -f ca; ssh-keygen -q -N '' -t rsa -b 2048 -f me").exits(0);
    lab.put("h1", "/etc/ssh/users.pub", &lab.read("ca.pub"));
    lab.sshd("h1", "TrustedUserCAKeys /etc/ssh/users.pub\nAuthorizedKeysFile none");
    let sign = |options: &str| lab.sh(&format!("ssh-keygen -q -s ca -I me {options} me.pub")).exits(0);

    sign("-n admin -V -2d:-1d");
    lab.scaleup(&with_key("me")).exits(3).says("me-cert.pub: refused");
    sign("-n admin");
    lab.scaleup(&with_key("me")).exits(0);
    with_agent(&lab, "me", "status").exits(0);
    lab.sh("mv me-cert.pub elsewhere").exits(0);
    lab.scaleup(&with_key("me")).exits(3);
    lab.scaleup(&format!("{} -e ansible_ssh_extra_args=-oCertificateFile=elsewhere", with_key("me"))).exits(0);
}

#[test]
fn a_host_is_known_by_any_of_its_keys_or_by_its_certificate() {
    let lab = lab();
    lab.on("h1", "cd /etc/ssh; ssh-keygen -q -N '' -t ecdsa -f ssh_host_ecdsa_key; ssh-keygen -q -N '' -t rsa -b 2048 -f ssh_host_rsa_key");
    lab.sshd("h1", "Port 22\nPort 2222");
    let [ed25519, ecdsa, rsa] =
        ["ed25519", "ecdsa", "rsa"].map(|kind| lab.on("h1", &format!("cat /etc/ssh/ssh_host_{kind}_key.pub")));
    let know = |lines: &str| lab.write("lab-home/.ssh/known_hosts", &format!("{lines}\n"));
    // Even with host key checking off, which accepts new keys, scaleup must reject a bad key.
    let lenient = "status -e ansible_host_key_checking=false";

    for keys in [&[&rsa, &ecdsa, &ed25519][..], &[&ecdsa, &ed25519, &rsa], &[&ed25519, &rsa], &[&ecdsa], &[&rsa]] {
        know(&keys.iter().map(|key| format!("h1 {key}\n")).collect::<String>());
        lab.scaleup("status").exits(0);
        lab.sh("sed -i 's/^h1/[h1]:2222/' ~/.ssh/known_hosts; ssh-keygen -H").exits(0);
        lab.scaleup("status -e ansible_port=2222").exits(0);
    }
    lab.scaleup("status").exits(3).says("is unknown");
    know(&format!("h? {ed25519}"));
    lab.scaleup("status").exits(0);
    know(&format!("h?,!h1 {ed25519}"));
    lab.scaleup("status").exits(3).says("is unknown");
    lab.scaleup(lenient).exits(0);
    know(&format!("h1 {ed25519}\n@revoked * {ed25519}"));
    lab.scaleup(lenient).exits(3).says("is revoked");
    know(&format!("h1 {ed25519}"));
    lab.write("revoked", &ed25519);
    lab.scaleup("status -e ansible_ssh_args=-oRevokedHostKeys=revoked").exits(3).says("is revoked in revoked");

    lab.write("host.pub", &ecdsa);
    lab.sh("ssh-keygen -q -N '' -t rsa -b 2048 -f ca; ssh-keygen -q -N '' -t ed25519 -f other").exits(0);
    let certify = |options: &str| {
        lab.sh(&format!("ssh-keygen -q -h -I host {options} host.pub")).exits(0);
        lab.put("h1", "/etc/ssh/host-cert.pub", &lab.read("host-cert.pub"));
        lab.sshd("h1", "Port 22\nPort 2222\nHostCertificate /etc/ssh/host-cert.pub");
    };
    let authority = format!("@cert-authority h* {}", lab.read("ca.pub"));
    know(&authority);
    for (options, defect) in
        [("-n h1 -V -2d:-1d", "expired on"), ("-n h1 -V +1d:+2d", "is not valid before"), ("-n h2", "is for h2")]
    {
        certify(&format!("-s ca {options}"));
        lab.scaleup(lenient).exits(3).says(&format!("the host certificate of h1 {defect}"));
    }
    certify("-s other -n h1");
    lab.scaleup("status").exits(3).says("is unknown");
    certify("-s ca -n h1");
    lab.scaleup("status").exits(0);
    lab.scaleup("status -e ansible_port=2222").exits(0);
    for revoked in [lab.read("ca.pub"), ecdsa.clone()] {
        know(&format!("{authority}@revoked * {revoked}"));
        lab.scaleup(lenient).exits(3).says("is revoked");
    }
}
