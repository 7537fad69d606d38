//! Tests vaulted values and files, with samples that `ansible-vault` made. Every run ends before any connection.

use serde_json::json;

use super::Workdir;

/// The error from this command shows whether `old_format` was decrypted to the right text.
const PROBE: &str =
    "-i hosts.yml status -e \"etcd_runtime={{ 'x' if old_format == 'open-sesame' else [] }}\" -e etcd_tls=x";
const OPENED: &str = "etcd_runtime: the vaulted value is not supported";

#[test]
fn the_password_comes_from_a_file_a_program_the_environment_or_the_config() {
    let workdir = Workdir::with_sample("vault");
    workdir.write("wrong", "battery staple");
    workdir.write("from-windows", "correct horse \r\n");
    workdir.write_program("prints", "#!/bin/sh\necho correct horse");
    workdir.write_program("keyring-client.sh", "#!/bin/sh\n[ \"$*\" = '--vault-id default' ] && echo correct horse");
    workdir.write_program("fails", "#!/bin/sh\necho correct horse; exit 1");
    for (flags, verdict) in [
        ("", "etcd_runtime: can't decrypt: no vault password was given\n  Give the vault's password with"),
        ("--vault-password-file wrong", "the vault password is wrong"),
        ("--vault-password-file absent", "no vault password: absent: can't be read"),
        ("--vault-password-file fails", "no vault password: fails: failed (exit status: 1)"),
        ("--ask-vault-pass", "no terminal to ask for the password"),
        ("--vault-password-file wrong --vault-password-file from-windows", OPENED),
        ("--vault-password-file prints", OPENED),
        ("--vault-password-file keyring-client.sh", OPENED),
    ] {
        workdir.rejects(&format!("{PROBE} {flags}"), &[verdict]);
    }
    workdir.write("ansible.cfg", "[defaults]\nvault_password_file = ~/password");
    workdir.rejects(PROBE, &[OPENED]);
    workdir.exporting("ANSIBLE_VAULT_PASSWORD_FILE", "wrong").rejects(PROBE, &["the vault password is wrong"]);
}

#[test]
fn the_password_can_be_typed() {
    let workdir = Workdir::with_sample("vault");
    workdir.write("run.sh", format!("{} {PROBE} --ask-vault-pass", env!("CARGO_BIN_EXE_scaleup")));
    let mut terminal = workdir.command("script");
    terminal.args(["-qec", "sh run.sh", "/dev/null"]).stdin(std::process::Stdio::piped());
    let mut terminal = terminal.stdout(std::process::Stdio::piped()).spawn().unwrap();
    // Input that is typed before echo is turned off is discarded, so keep typing the password until scaleup exits.
    for _ in 0..600 {
        std::io::Write::write_all(terminal.stdin.as_mut().unwrap(), b"correct horse\n").ok();
        std::thread::sleep(std::time::Duration::from_millis(100));
        if terminal.try_wait().unwrap().is_some() {
            break;
        }
    }
    let screen = String::from_utf8(terminal.wait_with_output().unwrap().stdout).unwrap();
    assert!(screen.contains("Vault password: ") && screen.contains(OPENED), "{screen}");
}

#[test]
fn only_what_is_needed_needs_a_password() {
    let workdir = Workdir::with_sample("vault");
    let sealed = std::fs::read(workdir.0.path().join("sealed-vars.yml")).unwrap();
    workdir.write("more", "[web]\nw");
    workdir.write("group_vars/web/vault.yml", &sealed);
    let (_, _, stderr) = workdir.run("-i hosts.yml -i more status -e etcd_tls=x --vault-password-file absent");
    assert!(stderr.contains("etcd_tls: `x`") && !stderr.contains("decrypt"), "{stderr}");

    let locked = ["can't decrypt", "group_vars/web/vault.yml"];
    workdir.rejects("-i hosts.yml -i more inventory --list", &locked);
    workdir.rejects("-i hosts.yml -i more status -e 'etcd_ip={{ hostvars.w.ip | default(1) }}'", &locked);
    workdir.write("host_vars/a.example.com", &sealed);
    workdir.rejects("-i hosts.yml status -e etcd_tls=x", &["host_vars/a.example.com: can't decrypt"]);

    workdir.write("cut", &sealed[..sealed.len() / 2 - 1]);
    workdir.rejects("-i cut --vault-password-file password", &["cut: can't decrypt"]);
}

#[test]
fn decrypted_text_is_never_shown() {
    let workdir = Workdir::with_sample("vault").exporting("ANSIBLE_VAULT_PASSWORD_FILE", "password");
    assert_eq!(workdir.json("-i sealed-hosts inventory --host sealed.example.com"), json!({ "word": "(vaulted)" }));
    for (arguments, complaint) in [
        ("-i sealed-mistake", "there is an error here"),
        ("-e @sealed-hosts", "sealed-hosts:"),
        ("-e 'etcd_ip={{ old_format }}'", "etcd_ip: the vaulted value is not an IP address"),
        ("-e 'etcd_runtime={{ hidden | upper }}'", "etcd_runtime: the vaulted value is not supported"),
        ("-e 'etcd_ca_key_file={{ hidden[:9] }}'", "etcd_ca_key_file: the vaulted value is not valid"),
        ("-e 'etcd_ip={{ lookup(hidden[:9], 1 | string) }}'", "uses vaulted text"),
        ("-e 'etcd_ip={{ bad_jinja }}'", "uses vaulted text"),
    ] {
        for format in ["human", "json"] {
            let (status, stdout, stderr) = workdir
                .run(&format!("-i hosts.yml -e @sealed-vars.yml -e etcd_tls=x status --output {format} {arguments}"));
            let said = stdout + &stderr;
            assert!(status == 2 && said.contains(complaint), "{said}");
            assert!(!["swordfish", "sesame"].iter().any(|secret| said.to_lowercase().contains(secret)), "{said}");
        }
    }
}
