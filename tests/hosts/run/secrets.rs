//! Tests that no key or password appears in scaleup's output, in a process list, or in a temporary folder.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

const PASSWORD: &str = "correct-horse-battery-staple";
const TEMPORARY: &str = "/tmp /var/tmp /dev/shm /run/scaleup";

/// This wrapper logs every command that sshd is asked to run, because samples of the process list could miss one. It
/// also records the files in the temporary folders before and after each command.
const SPY: &str = r#"printf '%s\n' "$SSH_ORIGINAL_COMMAND" >>/spy/commands
look() { sudo find /tmp /var/tmp /dev/shm /run/scaleup -type f -exec cat {} + >>/spy/files 2>/dev/null; }
look; (eval "$SSH_ORIGINAL_COMMAND"); status=$?; look; exit $status
"#;

/// Returns the strings to search for: a part of each key, and the password. Each comes as plain text, and encoded once
/// and twice in base64.
fn needles(pem: &str) -> Vec<String> {
    let keys =
        pem.split("PRIVATE KEY-----\n").skip(1).filter_map(|key| key.lines().nth(1).filter(|line| line.len() == 64));
    let mut needles: Vec<String> = keys.chain([PASSWORD]).map(str::to_owned).collect();
    let encoded = |texts: &[String]| -> Vec<String> {
        let at = |text: &String, skip: usize| BASE64_STANDARD.encode(&text.as_bytes()[skip..skip + 24]);
        texts.iter().flat_map(|text| [0, 1, 2].map(|skip| at(text, skip))).collect()
    };
    let once = encoded(&needles);
    needles.extend(encoded(&once).into_iter().chain(once));
    needles
}

#[test]
fn keys_and_passwords_show_nowhere() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_localhost("h1", Deb, ETCD, &format!("BACKUP_PASSWORD={PASSWORD}\n"));
    lab.install("h3", Podman, ETCD);
    lab.inventory("h1", &format!("h2, h3 etcd_runtime=podman etcd_image={}", image(ETCD)));
    lab.add_group("all:vars", &format!("etcd_root_password={PASSWORD}, ansible_become_password={PASSWORD}"));
    let fed = "- command: {cmd: sh -c 'cat >/root/fed', stdin: '{{ etcd_root_password }}'}";
    lab.insert_task("join.yml", "Add the member", fed);
    for host in ["h1", "h2", "h3"] {
        lab.put(host, "/spy/spy.sh", SPY);
        lab.on(host, "chmod 777 /spy; echo 'ForceCommand sh /spy/spy.sh' >/etc/ssh/sshd_config.d/spy.conf; systemctl restart ssh");
    }

    // The lab's process list includes the processes of the operator and of every host.
    let spied = |arguments: &str, status: i32| {
        let sampling = "while [ ! -e ended ]; do ps -eww -o args= >>processes; sleep 0.2; done &";
        let line = Lab::scaleup_line(&format!("-vvv --diff {arguments}"));
        let script = format!(
            "rm -f ended; mkdir -p tmp; {sampling} TMPDIR=tmp RUST_LOG=trace {line} || status=$?; touch ended; wait; exit ${{status-0}}"
        );
        let ran = lab.sh(&script).exits(status);
        ran.stdout + &ran.stderr
    };
    let mut keys = String::new();
    let mut gather_keys = || {
        keys += &["h1", "h2", "h3"]
            .map(|host| lab.on(host, "find /etc/etcd /var/backups -name '*.key' -exec cat {} +") + "\n")
            .concat()
    };
    let mut printed =
        [("--dry-run", 0), ("--dry-run --output json", 0), ("--yes --playbooks playbooks", 0), ("status", 0)]
            .map(|(arguments, status)| spied(arguments, status))
            .concat();
    gather_keys();
    printed += &spied("snapshot etcd.db --with-ca", 0);
    printed += &spied("client-cert other --dest-dir issued", 0);
    lab.on("h1", "rm /etc/etcd/ca/ca.key");
    printed += &spied("--yes --new-ca --replace h2 --output json", 0);
    lab.insert_task("restore.yml", "Start etcd", "- command: truncate -s 100 /etc/etcd/peer.key");
    gather_keys();
    printed += &spied("recover --from-snapshot etcd.db --yes --playbooks playbooks", 1);

    let needles = needles(&(keys + &lab.read("issued/other.key") + &lab.read("lab-home/.ssh/id_ed25519")));
    let on_hosts = |script: &str| ["h1", "h2", "h3"].map(|host| lab.on(host, script)).concat();
    lab.write("needles", &needles.join("\n"));
    let leaks = |text: &str| {
        lab.write("haystack", text);
        lab.sh("grep -acFf needles haystack").stdout.trim().parse::<usize>().unwrap()
    };
    assert!(leaks(&lab.read("etcd.db.ca.key")) > 0 && leaks(&lab.on("h2", "cat /root/fed")) > 0, "the search works");
    for (place, text, landmark) in [
        ("the output", printed, "ETCD_NAME"),
        ("a process list", lab.read("processes"), "/run/scaleup"),
        ("a command line", on_hosts("cat /spy/commands"), "/etc/etcd/peer.key"),
        ("sudo's log", on_hosts("journalctl -q -t sudo"), "COMMAND="),
        (
            "a host's temporary folder",
            on_hosts(&format!("cat /spy/files; find {TEMPORARY} -type f -exec cat {{}} +")),
            "\"since\"",
        ),
        ("the operator's temporary folder", lab.sh("ls -d tmp; find tmp -type f -exec cat {} +").stdout, "tmp"),
    ] {
        assert!(text.contains(landmark), "{place} was not seen");
        assert_eq!(leaks(&text), 0, "in {place}");
    }
}
