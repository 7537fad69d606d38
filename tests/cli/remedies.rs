//! Each test provokes a message that names a command, runs that command, and checks that the inventory can then be
//! read.

use serde_json::json;

use super::Workdir;
use super::ansible::has_ansible;

impl Workdir {
    #[track_caller]
    fn shell(&self, script: &str) {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    #[track_caller]
    fn assert_lists_e1(&self, arguments: &str) {
        assert_eq!(self.json(&format!("{arguments} inventory --list"))["etcd"]["hosts"], json!(["e1"]));
    }
}

#[test]
fn chmod_makes_a_program_of_a_script_and_a_file_of_what_is_no_program() {
    let workdir = Workdir::with(&[("script", "#!/bin/sh\necho '{\"etcd\": [\"e1\"], \"_meta\": {\"hostvars\": {}}}'")]);
    workdir.rejects("-i script inventory --list", &["Run `chmod +x` on it"]);
    workdir.shell("chmod +x script");
    workdir.assert_lists_e1("-i script");

    workdir.write_program("hosts", "#!/bin/echo\n[etcd]\ne1\n");
    workdir.rejects("-i hosts inventory --list", &["run `chmod -x`"]);
    workdir.shell("chmod -x hosts");
    workdir.rejects("-i hosts inventory --list", &["or remove its first line"]);
    workdir.shell("sed -i 1d hosts");
    workdir.assert_lists_e1("-i hosts");
}

#[test]
fn ansible_cfg_is_read_once_its_folder_is_closed_to_others() {
    let workdir = Workdir::with(&[("ansible.cfg", "[defaults]\ninventory = hosts\n"), ("hosts", "[etcd]\ne1\n")]);
    workdir.shell("chmod o+w .");
    assert!(workdir.run("inventory --list").2.contains("Run `chmod o-w .`"));
    workdir.shell("chmod o-w .");
    workdir.assert_lists_e1("");
}

#[test]
fn ansible_inventory_exports_a_format_that_is_not_supported() {
    if !has_ansible() {
        return;
    }
    let workdir = Workdir::with(&[("hosts.toml", "[etcd.hosts]\ne1 = {}\n")]);
    let [export, wrapper] = ["ansible-inventory -i SOURCE --list --yaml", r#"ansible-inventory -i SOURCE "$@""#];
    workdir.rejects("-i hosts.toml inventory --list", &[export, wrapper]);

    workdir.shell(&format!("{} >exported.yml", export.replace("SOURCE", "hosts.toml")));
    workdir.assert_lists_e1("-i exported.yml");
    workdir.write_program("wrapper", &format!("#!/bin/sh\n{}\n", wrapper.replace("SOURCE", "hosts.toml")));
    workdir.assert_lists_e1("-i wrapper");
}

#[test]
fn the_listing_shows_the_names_that_a_limit_can_use() {
    let workdir = Workdir::with(&[("hosts", "[etcd]\ne1 ansible_ssh_private_key_file=/nonexistent\n")]);
    workdir.rejects("-i hosts --limit nothing-like-it", &["`scaleup inventory --list` shows them"]);
    workdir.assert_lists_e1("-i hosts");
}
