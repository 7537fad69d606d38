use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::*;
use crate::input::{Origin, Value, read_text, yaml};
use crate::wording::joined;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inventories").join(name)
}

fn load_sample(name: &str, extra_vars: &[String], vault: Vault) -> Arc<Inventory> {
    load(&[sample(name)], extra_vars, &Config::default(), vault, &[]).unwrap()
}

fn spelling(inventory: &Arc<Inventory>, host: &str, name: &str) -> String {
    HostScope::new(inventory, host).unwrap().get(name).unwrap().unwrap().spelling().unwrap().to_owned()
}

/// `tests/cli/ansible.rs` holds Ansible to the same table.
#[test]
fn expressions_come_to_what_they_do_in_ansible() {
    let inventory = load_sample("expressions/hosts.yml", &[], Vault::default());
    let table = HostScope::new(&inventory, "e2.example.com").unwrap().get("expressions").unwrap().unwrap().to_json();
    let wrong: Vec<_> = table.as_array().unwrap().iter().filter(|row| row[0] != row[1]).collect();
    assert!(wrong.is_empty(), "{}", joined(wrong, "\n"));
}

#[test]
fn patterns_choose_the_hosts_that_they_do_in_ansible() {
    let inventory = load_sample("expressions/hosts.yml", &[], Vault::default());
    let table = yaml::parse(&read_text(&sample("expressions/patterns.yml")).unwrap(), &Origin::new("")).unwrap();
    for (pattern, expected) in table.value.to_json()["patterns"].as_object().unwrap() {
        let chosen = joined(inventory.select(pattern).unwrap(), " ").replace(".example.com", "");
        assert_eq!(chosen, *expected, "{pattern}");
    }
    for pattern in ["etcd:!e1.exmaple.com", "etcd[3]", "etcd[-4]", "etcd[2:1]", "~(", "e[", "!", ",", "@/nonexistent"] {
        assert!(inventory.select(pattern).unwrap_err().remedy.is_some(), "{pattern}");
    }
}

#[test]
fn a_version_or_a_password_keeps_its_text_however_it_is_written() {
    for text in ["3.10", "0123", "1234.", "1e3", "0x1F", "1_000", "12:30", "00", "false", "False", "no"] {
        for inventory in [
            format!("h own={text} alias='{{{{ own }}}}'"),
            format!("h own='{text}' alias='{{{{ own }}}}'"),
            format!("h\n[all:vars]\nown = {text}\nalias={{{{ own }}}}"),
            format!("all:\n  hosts:\n    h:\n      own: {text}\n      alias: '{{{{own}}}}'"),
        ] {
            let read = from_text(&inventory).unwrap();
            assert_eq!(["own", "alias"].map(|name| spelling(&read, "h", name)), [text; 2], "{inventory}");
        }
    }
    let read =
        from_text("h a='1 #2'\n[all:vars]\nb=1#2\nc=1 # note\nv=3.10\nd=v{{ v }}\nn=1_000\ne={{ n * 2 }}").unwrap();
    assert_eq!(["a", "b", "c", "d", "e"].map(|name| spelling(&read, "h", name)), ["1 #2", "1#2", "1", "v3.10", "2000"]);
}

#[test]
fn a_variable_that_fails_does_not_pass_through_a_filter_as_text() {
    for filters in ["map('extract', hostvars, 'ip')", "map('extract', hostvars) | map(attribute='ip')"] {
        let inventory =
            from_text(&format!("h ip={{{{nowhere}}}} x=\"{{{{ groups.all | {filters} | join }}}}\"")).unwrap();
        assert_eq!(HostScope::new(&inventory, "h").unwrap().get("x").unwrap_err().cause, "x: `nowhere` is undefined");
    }
}

#[test]
fn both_vault_formats_and_whole_files_are_opened_by_any_of_the_passwords() {
    let mut vault = Vault::default();
    vault.add_password(Ok(b"another".to_vec()));
    vault.add_password_file(&sample("vault/password"));
    let extra_vars =
        [format!("@{}", sample("vault/sealed-vars.yml").display()), "both={{ labelled }}/{{ hidden }}".into()];
    let inventory = load_sample("vault/hosts.yml", &extra_vars, vault);
    assert_eq!(
        ["old_format", "number", "both"].map(|name| spelling(&inventory, "a.example.com", name)),
        ["open-sesame", "1234.", "0123/swordfish-42"]
    );
}

#[test]
fn a_missing_vault_password_is_not_taken_for_an_undefined_variable() {
    let inventory = load_sample("vault/hosts.yml", &["x={{ labelled | default('a') }}".into()], Vault::default());
    let scope = HostScope::new(&inventory, "a.example.com").unwrap();
    assert_eq!(scope.get("x").unwrap_err().cause, "x: can't decrypt: no vault password was given");
    assert_eq!(scope.get("unset").unwrap(), None::<Value>);
}
