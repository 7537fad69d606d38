//! Each test provokes a message that names a command, runs that command, and sees the inventory read.

use serde_json::json;

use super::Desk;
use super::ansible::has_ansible;

impl Desk {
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
    let desk = Desk::with(&[("script", "#!/bin/sh\necho '{\"etcd\": [\"e1\"], \"_meta\": {\"hostvars\": {}}}'")]);
    desk.rejects("-i script inventory --list", &["Run `chmod +x` on it"]);
    desk.shell("chmod +x script");
    desk.assert_lists_e1("-i script");

    desk.write_program("hosts", "#!/bin/echo\n[etcd]\ne1\n");
    desk.rejects("-i hosts inventory --list", &["run `chmod -x`"]);
    desk.shell("chmod -x hosts");
    desk.rejects("-i hosts inventory --list", &["or remove its first line"]);
    desk.shell("sed -i 1d hosts");
    desk.assert_lists_e1("-i hosts");
}

#[test]
fn ansible_cfg_is_read_once_its_folder_is_closed_to_others() {
    let desk = Desk::with(&[("ansible.cfg", "[defaults]\ninventory = hosts\n"), ("hosts", "[etcd]\ne1\n")]);
    desk.shell("chmod o+w .");
    assert!(desk.run("inventory --list").2.contains("Run `chmod o-w .`"));
    desk.shell("chmod o-w .");
    desk.assert_lists_e1("");
}

#[test]
fn ansible_inventory_exports_a_format_that_is_not_supported() {
    if !has_ansible() {
        return;
    }
    let desk = Desk::with(&[("hosts.toml", "[etcd.hosts]\ne1 = {}\n")]);
    let [export, wrapper] = ["ansible-inventory -i SOURCE --list --yaml", r#"ansible-inventory -i SOURCE "$@""#];
    desk.rejects("-i hosts.toml inventory --list", &[export, wrapper]);

    desk.shell(&format!("{} >exported.yml", export.replace("SOURCE", "hosts.toml")));
    desk.assert_lists_e1("-i exported.yml");
    desk.write_program("wrapper", &format!("#!/bin/sh\n{}\n", wrapper.replace("SOURCE", "hosts.toml")));
    desk.assert_lists_e1("-i wrapper");
}

#[test]
fn the_listing_shows_the_names_that_a_limit_can_use() {
    let desk = Desk::with(&[("hosts", "[etcd]\ne1 ansible_ssh_private_key_file=/nonexistent\n")]);
    desk.rejects("-i hosts --limit nothing-like-it", &["`scaleup inventory --list` shows them"]);
    desk.assert_lists_e1("-i hosts");
}
