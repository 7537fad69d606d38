//! Tests the sources of an inventory: `ansible.cfg`, programs, folders, and files in the encodings that editors save.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{HOST_WITHOUT_KEY, Workdir};

#[test]
fn the_config_is_found_where_ansible_looks() {
    let workdir = Workdir::with(&[]);
    for (folder, file) in [("", ".ansible.cfg"), ("", "ansible.cfg"), ("named/", "ansible.cfg")] {
        workdir.write(&format!("{folder}{file}"), format!("[defaults]\ninventory = of{file}\n"));
        workdir.write(&format!("{folder}of{file}"), format!("h from={folder}{file}"));
    }
    workdir.write("exported", "h from=environment");
    let source = |workdir: &Workdir| workdir.json("inventory --host h")["from"].clone();
    assert_eq!(source(&workdir), "ansible.cfg");

    std::fs::set_permissions(workdir.0.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(source(&workdir), ".ansible.cfg");
    assert!(
        workdir.run("inventory --list").2.contains("ansible.cfg: is ignored, because anyone can write to this folder")
    );

    let workdir = workdir.exporting("ANSIBLE_CONFIG", "named");
    assert_eq!(source(&workdir), "named/ansible.cfg");
    let workdir = workdir.exporting("ANSIBLE_INVENTORY", "$HOME/exported");
    assert_eq!(source(&workdir), "environment");
    assert_eq!(workdir.json("-i h, inventory --host h"), json!({}));
}

/// Each run stops at a deliberate mistake, and so connects to nothing.
#[test]
fn the_config_stands_in_for_connection_variables_that_are_unset() {
    let config = "[defaults]\nremote_user = no one\nremote_port = 0\n[privilege_escalation]\nbecome = perhaps\n";
    let workdir = Workdir::with(&[("ansible.cfg", config), ("hosts", HOST_WITHOUT_KEY)]);
    workdir.rejects(
        "-i hosts status",
        &[
            "ansible.cfg:2: ansible_user: `no one`",
            "ansible.cfg:3: ansible_port: `0`",
            "ansible.cfg:5: ansible_become:",
        ],
    );
    let workdir = workdir.exporting("ANSIBLE_REMOTE_PORT", "x");
    let (_, _, stderr) = workdir.run("-i hosts status -e ansible_ssh_user=admin");
    assert!(stderr.contains("ANSIBLE_REMOTE_PORT: ansible_port: `x`") && !stderr.contains("no one"), "{stderr}");

    Workdir::with(&[("ansible.cfg", "inventory = hosts")])
        .rejects("inventory --list", &["ansible.cfg:1: expected [SECTION]"]);
}

#[test]
fn a_program_that_misbehaves_is_named_with_the_cause() {
    let workdir = Workdir::with(&[]);
    for (program, complaint) in [
        ("#!/bin/sh\necho token expired >&2; exit 3", "p: failed (exit status: 3)\n  | token expired"),
        ("#!/bin/sh\necho Loading; echo {}", "p --list: the answer must be a JSON object"),
        ("#!/bin/sh\n", "p --list: the answer must be a JSON object"),
        ("#!/bin/sh\nexec yes", "p: prints more than 64 MiB"),
        ("#!/bin/sh\r\necho {}\r\n", "Unix line endings"),
        ("#!/bin/sh\necho '{\"etcd\": {\"hosts\": \"a\"}}'", "p --list:1: hosts must be a list of names"),
        ("#!/bin/sh\necho '{\"etcd\": [\"-oX\"]}'", "`-oX` is not a host name"),
        ("#!/bin/sh\n[ $1 = --list ] && echo '{\"etcd\": [\"a\"]}'", "Run it yourself to see why: p --host a"),
    ] {
        workdir.write_program("p", program);
        workdir.rejects("-i p inventory --list", &[complaint]);
    }
    workdir.write_program("p", "#!/bin/sh\necho '{\"etcd\": [\"a b\"], \"_meta\": {\"hostvars\": {}}}'");
    workdir.rejects("-i p status -e etcd_runtime=none", &["`a b` is not a valid name for an etcd host"]);

    workdir.write_program("marked-executable", "h x=1");
    assert_eq!(workdir.json("-i marked-executable inventory --host h"), json!({ "x": 1 }));
}

#[test]
fn what_is_not_read_is_said() {
    let workdir = Workdir::with(&[
        ("aws_ec2.yml", "plugin: amazon.aws.aws_ec2\nregions: [eu-west-1]"),
        ("hosts.toml", "[etcd.hosts.a]"),
        ("script.py", "#!/usr/bin/python3\nprint()"),
        ("site/hosts", "a"),
        ("group_vars/all.yml", "x: 1"),
        ("ini/hosts", "a"),
        ("ini/host_vars/a", "x=1"),
        ("loop/hosts", "a"),
    ]);
    std::os::unix::fs::symlink(".", workdir.0.path().join("loop/again")).unwrap();
    workdir.rejects("-i aws_ec2.yml", &["configures the inventory plugin amazon.aws.aws_ec2", "ansible-inventory -i"]);
    workdir.rejects("-i hosts.toml", &["TOML inventories are not supported"]);
    workdir.rejects("-i script.py", &["is not executable", "chmod +x"]);
    let (_, _, warnings) = workdir.run("-i site inventory --list");
    assert!(warnings.contains("group_vars: this folder is not read"), "{warnings}");
    workdir.rejects("-i ini inventory --list", &["ini/host_vars/a:1: a file of variables must be a map"]);
    workdir.rejects("-i loop inventory --list", &["nested more than 16 levels deep"]);
    workdir.rejects("-i absent/a,b", &["`absent/a` is not a host name", "Give a file that exists"]);
}

#[test]
fn a_listing_shows_what_a_limit_chooses() {
    let workdir = Workdir::with(&[("hosts", "[etcd]\ne[1:3]"), ("retry", "e3\r\n\r\ne1\r\n")]);
    assert_eq!(workdir.json("-i hosts inventory --list --limit @retry")["etcd"], json!({ "hosts": ["e1", "e3"] }));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let files = [
        ("ansible.cfg", "# café\n[defaults]\ninventory = one, two\n"),
        ("one", "# café\n[etcd]\na x=1 # café\n[etcd:vars]\ny='b'\n"),
        ("two", "# café\nweb:\n  hosts:\n    a: {z: 3.10} # café\n"),
        ("group_vars/all", "# café\nw: yes\n"),
    ];
    let clean = Workdir::with(&files).json("inventory --list");
    assert_eq!(clean["_meta"]["hostvars"]["a"], json!({ "w": true, "x": 1, "y": "b", "z": 3.1 }));
    let savings: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| text.chars().map(|latin_1| latin_1 as u8).collect(),
        |text| format!("\n\n{}", text.replace('\n', " \t\n")).trim_end().into(),
        |text| text.replace(" x=", "\tx=").replace(" #", "\t#").replace("y=", "\ty\t=\t").into(),
    ];
    for save in savings {
        let workdir = Workdir::with(&[]);
        files.iter().for_each(|(name, text)| workdir.write(name, save(text)));
        assert_eq!(workdir.json("inventory --list"), clean);
    }

    let workdir = Workdir::with(&[("tabs.yml", "etcd:\n\thosts:\n\t\ta:\n")]);
    workdir.rejects("-i tabs.yml inventory --list", &["tabs.yml:2: ", "tab"]);
    workdir.write("pasted.yml", "etcd:\u{a0}\n  hosts:\n    a:\n");
    workdir.rejects("-i pasted.yml inventory --list", &["Line 1 has a no-break space"]);
    workdir.write("latin-1", b"a.example.com etcd_hostname=caf\xe9");
    workdir.rejects("-i latin-1 status", &["latin-1:1: etcd_hostname: the value has bytes that are not UTF-8"]);
}
