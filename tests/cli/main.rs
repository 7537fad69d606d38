//! Tests everything that scaleup's command line does without connecting to a host.
#![allow(clippy::unwrap_used)]

mod ansible;
mod autopilot;
mod backup;
mod clusters;
mod diagnosis;
mod encodings;
mod extreme_input;
mod generated;
mod limits;
mod pinned;
mod remedies;
mod render;
mod sources;
mod space;
mod surface;
mod users;
mod vault;
mod worker;

use std::process::Command;

use serde_json::{Value, json};

/// A working folder that is also the home folder, and the variables to set in an otherwise cleared environment.
struct Workdir(tempfile::TempDir, Vec<(&'static str, String)>);

impl Workdir {
    fn with(files: &[(&str, &str)]) -> Self {
        let workdir = Self(tempfile::tempdir().unwrap(), Vec::new());
        // An empty config keeps this machine's /etc/ansible/ansible.cfg from being read.
        workdir.write(".ansible.cfg", "");
        files.iter().for_each(|(name, content)| workdir.write(name, content));
        workdir
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Writes an executable file through another process. If this process had the file open for writing while another
    /// test forked, the file couldn't be run.
    fn write_program(&self, name: &str, content: &str) {
        self.write(".program", content);
        assert!(self.command("install").args(["-D", ".program", name]).status().unwrap().success());
    }

    fn exporting(mut self, name: &'static str, value: &str) -> Self {
        self.1.push((name, value.to_owned()));
        self
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.0.path()).env("LC_ALL", "C.UTF-8").envs(self.1.iter().cloned());
        command
    }

    /// Runs scaleup, and returns its exit status, stdout and stderr. scaleup has no network here, so even a faulty test
    /// can't connect to anything.
    fn run(&self, arguments: &str) -> (i32, String, String) {
        let mut command = self.command("unshare");
        command.args(["--net", "--map-current-user", env!("CARGO_BIN_EXE_scaleup")]);
        let output = command.args(shlex::split(arguments).unwrap()).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        let (status, stdout, stderr) = self.run(arguments);
        assert_eq!(status, 0, "{stderr}");
        serde_json::from_str(&stdout).unwrap()
    }

    #[track_caller]
    fn rejects(&self, arguments: &str, complaints: &[&str]) {
        let (status, stdout, stderr) = self.run(arguments);
        assert_eq!((status, stdout.as_str()), (2, ""), "{stderr}");
        for complaint in complaints {
            assert!(stderr.contains(complaint), "expected `{complaint}` in:\n{stderr}");
        }
    }
}

/// This host's key file is missing, so even a run that got past the mistake under test would connect to nothing.
const HOST_WITHOUT_KEY: &str = "a.example.com ansible_ssh_private_key_file=/nonexistent";

#[test]
fn ini_and_yaml_say_the_same() {
    let ini =
        "loner\n[etcd:children]\nsite\n[site]\ne[1:2]:2222 n=1 text='a b' # note\n[etcd:vars]\nmap={'k': [True]}\n";
    let yaml = "all:\n  hosts:\n    loner:\n  children:\n    etcd:\n      vars: {map: {k: [yes]}}\n      children:\n        site:\n          hosts:\n            e[1:2]:2222: {n: 1, text: a b}\n";
    let workdir = Workdir::with(&[("ini", ini), ("yaml", yaml)]);
    let variables = json!({ "ansible_port": 2222, "map": { "k": [true] }, "n": 1, "text": "a b" });
    let expected = json!({
        "_meta": { "hostvars": { "e1": variables, "e2": variables } },
        "all": { "children": ["ungrouped", "etcd"] },
        "etcd": { "children": ["site"] },
        "site": { "hosts": ["e1", "e2"] },
        "ungrouped": { "hosts": ["loner"] },
    });
    assert_eq!(workdir.json("inventory --list -i ini"), expected);
    assert_eq!(workdir.json("-i yaml inventory --list"), expected);
}

#[test]
fn the_more_particular_value_wins_and_extra_vars_win_over_all() {
    let hosts = "[a_child]\nh d=host e=host\n[parent:children]\na_child\n[a_child:vars]\nc=child\nd=child\n\
                 [parent:vars]\nb=parent\nc=parent\n[all:vars]\na=all\nb=all\n";
    let workdir = Workdir::with(&[("hosts", hosts), ("more", "h i=second"), ("vars.yml", "g: file")]);
    assert_eq!(
        workdir.json("-i hosts -e 'e=extra f=\"x y\"' inventory --host h -e @vars.yml -e '{\"h\": 1}' -i more"),
        json!({ "a": "all", "b": "parent", "c": "child", "d": "host", "e": "extra", "f": "x y", "g": "file", "h": 1, "i": "second" })
    );
}

#[test]
fn inventory_mistakes_name_the_file_the_line_and_the_cause() {
    let ini = "[etcd\n[etcd]\ne[3:1]\nh x='open\nh stray\n[etdc:vars]\n[a:child]\n[b:children]\nb\n";
    let workdir = Workdir::with(&[
        ("hosts", ini),
        ("list.yml", "etcd:\n  hosts:\n    - a\n  var: {}\n"),
        ("empty", "[web]\nw\n"),
    ]);
    workdir.rejects(
        "-i hosts inventory --list",
        &[
            "hosts:1: this section header has no closing ]",
            "hosts:3: `e[3:1]` has a malformed range",
            "hosts:4: a quote is not closed",
            "hosts:5: expected NAME=VALUE",
            "hosts:6: there is no group named etdc",
            "hosts:7: `child` is not a kind of section",
            "hosts:9: group b can't be a child of b",
        ],
    );
    workdir.rejects(
        "-i list.yml inventory --list",
        &["list.yml:2: hosts must be a map", "list.yml:4: group etcd has an unknown key", "Did you mean `vars`?"],
    );
    workdir.rejects("-i empty", &["lists no etcd host"]);
    workdir.rejects("-i absent", &["absent: can't be read"]);
    workdir.rejects("-i empty -e novalue", &["--extra-vars: expected NAME=VALUE"]);
    if !std::path::Path::new("/etc/ansible/hosts").exists() {
        workdir.rejects("status", &["no inventory was given"]);
    }
    workdir.rejects("-i empty --exit-code", &["only with --dry-run"]);
    workdir.rejects("-i empty client-cert ../x --dest-dir d", &["is not a valid certificate name"]);
}

#[test]
fn playbooks_are_validated_whole_before_any_connection() {
    let join = "- tasks:\n  - comand: x\n  - member_update:\n  - wait_healthy: {timeuot: 1}\n  - command: x\n    when: a ==\n  \
                - template: {src: none.j2, dest: /x}\n  - import_tasks: loop.yml\n  - member_add:\n    ignore_errors: yes\n";
    let workdir = Workdir::with(&[
        ("hosts", HOST_WITHOUT_KEY),
        ("own/join.yml", join),
        ("own/loop.yml", "- import_tasks: loop.yml"),
        ("broken/etcd.conf.j2", "\n{% if %}"),
    ]);
    workdir.rejects(
        "-i hosts --playbooks own",
        &[
            "own/join.yml:2: `comand` is not known here\n  Did you mean `command`?",
            "own/join.yml:3: member_update can't be used in join.yml",
            "own/join.yml:4: `timeuot` is not known here",
            "own/join.yml:5: syntax error",
            "own/join.yml:7: there is no file named none.j2",
            "own/loop.yml:1: loop.yml imports itself",
            "own/join.yml:9: only a `command` task accepts",
        ],
    );
    workdir.rejects("-i hosts --templates broken", &["broken/etcd.conf.j2:2: syntax error"]);
    workdir.rejects("-i hosts --playbooks typo", &["typo: is not a folder"]);
}

#[test]
fn init_writes_the_real_files_and_keeps_edited_ones() {
    let workdir = Workdir::with(&[("site/hosts", "mine")]);
    assert_eq!(workdir.run("init site --dry-run").0, 0);
    assert!(!workdir.0.path().join("site/playbooks").exists());

    let (status, _, stderr) = workdir.run("init site");
    assert_eq!((status, stderr.trim()), (0, "warning: site/hosts: already exists, and was not overwritten"));
    assert_eq!(std::fs::read_to_string(workdir.0.path().join("site/hosts")).unwrap(), "mine");
    for shelf in ["playbooks", "templates"] {
        for file in std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(shelf).read_dir().unwrap().flatten() {
            let written = workdir.0.path().join("site").join(shelf).join(file.file_name());
            assert_eq!(std::fs::read(written).unwrap(), std::fs::read(file.path()).unwrap());
        }
    }
}

#[test]
fn completions_know_the_commands() {
    assert!(Workdir::with(&[]).run("completions bash").1.contains("client-cert"));
}

#[test]
fn slips_in_repair_and_recovery_are_caught_before_any_connection() {
    let workdir = Workdir::with(&[("hosts", HOST_WITHOUT_KEY), ("empty.db", ""), ("folder/file", "")]);
    workdir.write("more", HOST_WITHOUT_KEY.replacen('a', "b", 1));
    let database = [&[0; 16][..], &0xED0C_DAED_u32.to_le_bytes(), &[0; 4076]].concat();
    std::fs::write(workdir.0.path().join("copy.db"), database).unwrap();
    for (arguments, complaint) in [
        ("--replace a.exmaple.com", "Did you mean `a.example.com`?"),
        ("--replace b recover", "--replace names b"),
        ("--limit a.exmaple.com", "--limit: `a.exmaple.com` matches no host or group\n  Did you mean `a.example.com`?"),
        ("--limit '!a.example.com'", "matches none of the etcd hosts"),
        ("--limit ''", "the pattern is empty"),
        ("-i more --limit a.* recover", "`recover` stops every old member, so it can't leave out b.example.com"),
        ("-i more --limit a.* --prune", "--prune removes members that are not in the inventory"),
        ("-i more -l a.* --replace b.example.com", "leaves out b.example.com, which --replace names"),
        ("--prune status", "can't be used with this command"),
        ("--ca-bundle x", "only with --new-ca"),
        ("--new-ca --ca-bundle hosts", "hosts: already exists, and is not a CA bundle"),
        ("snapshot hosts", "hosts: already exists, and is not a snapshot"),
        ("snapshot folder", "folder: already exists"),
        ("snapshot nowhere/a.db", "is in a folder that does not exist"),
        ("recover --from-snapshot absent.db", "absent.db: can't be read"),
        ("recover --from-snapshot folder", "folder: is not a file"),
        ("recover --from-snapshot empty.db", "empty.db: is not an etcd snapshot"),
        ("recover --from-snapshot copy.db", "copy.db: has no hash at its end"),
    ] {
        workdir.rejects(&format!("-i hosts {arguments}"), &[complaint]);
    }
    assert_eq!(std::fs::read_to_string(workdir.0.path().join("hosts")).unwrap(), HOST_WITHOUT_KEY);
}
