//! Tests templates, playbooks and facts files in the encodings that editors save, and with bytes that are not UTF-8.
//! `sources.rs` has the same tests for the inventory.

use super::{Workdir, pinned};

const HOSTS: &str = "[etcd]\na.example.com etcd_ip=192.0.2.1\n";
const SAVINGS: [fn(&str) -> Vec<u8>; 4] = [
    |text| text.into(),
    |text| format!("\u{feff}{text}").into(),
    |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
];

#[test]
fn a_playbook_and_a_template_give_the_same_file_however_they_were_saved() {
    for save in SAVINGS {
        let workdir = Workdir::with(&[("hosts", HOSTS)]);
        workdir.write("own/create.yml", save("- tasks:\n  - template: {src: note.j2, dest: /etc/note}\n"));
        workdir.write("own/note.j2", save("café\n{{ inventory_hostname }}\n"));
        let (status, _, stderr) = workdir.run("-i hosts render --dest-dir site --playbooks own --templates own");
        assert_eq!(status, 0, "{stderr}");
        let note = std::fs::read_to_string(workdir.0.path().join("site/a.example.com/etc/note")).unwrap();
        assert_eq!(note, "café\na.example.com\n");
    }
}

#[test]
fn facts_give_the_same_plan_however_they_were_saved() {
    let plans = SAVINGS.map(|save| {
        let workdir = Workdir::with(&[("hosts", "[etcd]\nh1\nh2\n[old_etcd]\nh3")]);
        workdir.write("facts", save(&pinned::text("facts/lab.json")));
        workdir.run("-i hosts --dry-run --facts facts")
    });
    assert!(plans.iter().all(|plan| plan.0 == 0 && *plan == plans[0]), "{plans:?}");
}

#[test]
fn bytes_that_are_not_utf_8_are_named_wherever_they_would_be_used() {
    const LIST: &str = "-i hosts inventory --list";
    const RENDER: &str = "-i hosts render --dest-dir site --playbooks own --templates own";
    for (file, content, arguments, place) in [
        ("hosts", &b"a x=caf\xe9"[..], LIST, "hosts:1: x"),
        ("hosts", b"[caf\xe9]\na", LIST, "hosts:1"),
        ("group_vars/all", b"x: {y: [caf\xe9]}", LIST, "group_vars/all:1: x"),
        ("own/etcd.conf.j2", b"A=1\nB=caf\xe9\n", RENDER, "own/etcd.conf.j2:2"),
        ("own/join.yml", b"- tasks:\n  - command: echo caf\xe9", RENDER, "own/join.yml:2"),
    ] {
        let workdir = Workdir::with(&[("hosts", HOSTS), ("own/unused", "")]);
        workdir.write(file, content);
        workdir
            .rejects(arguments, &[&format!("{place}: this has bytes that are not UTF-8\n  Save the file as UTF-8.")]);
    }
    let workdir = Workdir::with(&[]);
    workdir.write("hosts", HOSTS.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    workdir.rejects(LIST, &["hosts: is not a text file", "UTF-16 is read only with a byte order mark"]);
}

#[test]
fn a_comment_that_becomes_part_of_a_value_gets_a_warning() {
    let stderr_for = |line: &str| {
        let (status, _, stderr) =
            Workdir::with(&[("hosts", &format!("a\n[all:vars]\n{line}"))]).run("-i hosts inventory --list");
        assert_eq!(status, 0, "{stderr}");
        stderr
    };
    assert!(stderr_for("x=admin  # checked").contains("hosts:3: the comment on this line is part of the value"));
    assert_eq!(["x='a # b'", "x='admin' # checked", "x=1 # checked", "x=a#b"].map(stderr_for), [""; 4]);
}
