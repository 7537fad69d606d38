//! Tests that absurd input gets exit status 2 and a next step, within a memory limit. No command here connects to a
//! host.

use std::io::Write;

use super::Workdir;

const RENDER: &str = "-i hosts render --dest-dir site";
const LIST: &str = "-i hosts inventory --list";
const ONE_HOST: &str = "[etcd]\na.example.com\n";
const TOO_MUCH: &str = "this takes too many steps to expand, or its result is too large";
const NEXT_STEP: &str = "\n  Look for a long loop";
const HUGE_INDENT: &str = "[1] | tojson(99999999999)";

impl Workdir {
    /// Runs scaleup with 1 GiB of address space. The timeout is only there so that a hang can't hold up the other
    /// tests.
    fn run_capped(&self, arguments: &str, redirection: &str) -> (Option<i32>, String) {
        let script = format!("ulimit -v 1048576 && exec timeout -s KILL 180 \"$0\" \"$@\" {redirection}");
        let mut command = self.command("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_scaleup")]).args(shlex::split(arguments).unwrap());
        let output = command.output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    #[track_caller]
    fn rejects_capped(&self, arguments: &str, complaints: &[&str]) -> String {
        let (status, said) = self.run_capped(arguments, "");
        assert!(status == Some(2) && said.len() < 20_000, "{status:?}: {said:.2000}");
        for complaint in complaints {
            assert!(said.contains(complaint), "expected `{complaint}` in:\n{said}");
        }
        said
    }
}

/// Returns Jinja that sets `ns.x` to `start`, and then sets it to `step` repeatedly.
fn repeated(start: &str, step: &str, times: usize) -> String {
    format!(
        "{{% set ns = namespace(x={start}) %}}{{% for i in range({times}) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    )
}

#[track_caller]
fn variable_is_too_much(jinja: &str) {
    let workdir = Workdir::with(&[("hosts", &format!("{ONE_HOST}[etcd:vars]\netcd_image={jinja}"))]);
    workdir.rejects_capped(RENDER, &[&format!("hosts:4: etcd_image: {TOO_MUCH}"), NEXT_STEP]);
}

#[test]
fn a_value_that_doubles_sixty_times_is_refused() {
    variable_is_too_much(&(repeated("[1]", "ns.x + ns.x", 60) + "{{ ns.x }}"));
    variable_is_too_much(&(repeated("'a'", "ns.x + ns.x", 60) + "{{ ns.x }}"));
}

#[test]
fn a_value_that_is_nested_without_end_is_refused() {
    variable_is_too_much(&(repeated("[]", "[ns.x]", 90_000) + "{{ ns.x }}"));
    variable_is_too_much("{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}");
    variable_is_too_much("{% set ns = namespace() %}{% set ns.x = ns %}{{ ns | tojson }}");
}

#[test]
fn a_huge_number_is_refused_in_any_filter_or_method() {
    for expression in [
        HUGE_INDENT,
        "[1] | batch(99999999999, 0) | list",
        "[1] | slice(99999999999) | list",
        "'a' | indent(99999999999)",
        "'%9999999999d' | format(1)",
        "'{:9999999999}'.format(1)",
        "('x' * 99999).replace('x', 'y' * 99999)",
        "('x' * 99999).join(['y'] * 99999)",
        "'a' * 20000000",
    ] {
        variable_is_too_much(&format!("{{{{ {expression} }}}}"));
    }
}

#[test]
fn a_filter_that_is_slow_without_using_memory_is_stopped() {
    variable_is_too_much("{{ ('a' * 9999999) is search('(a?){900}b') }}");
}

#[test]
fn the_limits_hold_wherever_jinja_is_written() {
    let runaway = format!("{{{{ {HUGE_INDENT} }}}}");
    let quoted = format!("\"{runaway}\"");
    let client = "[etcd_clients]\nc etcd_client_template=client.j2 etcd_client_config_file=/c";
    let bootstrap = "[bootstrap_etcd]\nb.example.com etcd_bootstrap_manifests=pods";
    let workdir = Workdir::with(&[
        ("hosts", ONE_HOST),
        ("extra.yml", &format!("etcd_image: {quoted}")),
        ("condition/create.yml", &format!("- tasks:\n  - fail:\n    when: '{HUGE_INDENT}'")),
        ("argument/create.yml", &format!("- tasks:\n  - fail: {{msg: {quoted}}}")),
        ("direct/etcd.conf.j2", &runaway),
        ("indirect/etcd.conf.j2", "{{ mine }}"),
        ("client", client),
        ("client.j2", &runaway),
        ("bootstrap", bootstrap),
        ("pods/pod.yaml", &runaway),
    ]);
    let answer = serde_json::json!({ "etcd": { "vars": { "etcd_image": runaway } }, "_meta": { "hostvars": {} } });
    workdir.write_program("dynamic", &format!("#!/bin/sh\necho '{answer}'"));
    for (arguments, place) in [
        (format!("-e 'etcd_image={runaway}'"), "--extra-vars: etcd_image: "),
        ("-e @extra.yml".into(), "extra.yml:1: etcd_image: "),
        ("-i dynamic".into(), "dynamic --list:1: etcd_image: "),
        ("--playbooks condition".into(), "condition/create.yml:2: "),
        ("--playbooks argument".into(), "argument/create.yml:2: "),
        ("--templates direct".into(), "direct/etcd.conf.j2: "),
        (format!("--templates indirect -e 'mine={runaway}'"), "The last variable it read was mine (--extra-vars)."),
        ("-i client".into(), "client.j2: "),
        ("-i bootstrap".into(), "pods/pod.yaml: "),
    ] {
        workdir.rejects_capped(&format!("{RENDER} {arguments}"), &[place, TOO_MUCH, NEXT_STEP]);
    }
}

#[test]
fn expressions_that_are_slow_only_together_are_refused() {
    let hosts = "[etcd]\ne[1:100]\n[etcd:vars]\netcd_image={{ ('a' * 9999) is search('(a?){900}b') }}";
    // Each host's expression takes a good part of a second. On a slow machine, one alone may exceed its time limit.
    Workdir::with(&[("hosts", hosts)]).rejects_capped(RENDER, &["hosts:4: etcd_image: ", " seconds"]);
}

#[test]
fn a_runaway_expression_does_not_show_the_secret_that_it_uses() {
    let workdir = Workdir::with_sample("vault").exporting("ANSIBLE_VAULT_PASSWORD_FILE", "password");
    let arguments = "-i hosts.yml render --dest-dir site -e 'etcd_image={{ [old_format] | tojson(99999999999) }}'";
    assert!(!workdir.rejects_capped(arguments, &[TOO_MUCH]).contains("sesame"));
}

#[test]
fn there_is_a_limit_on_etcd_hosts_and_on_clients() {
    for (hosts, complaint) in [
        ("[etcd]\ne[1:10000]", "the inventory lists 10000 etcd hosts, and the limit is 100\n  List only the members"),
        ("e[1:101]", "lists 101 etcd hosts"),
        ("[etcd]\na\n[old_etcd]\ne[1:99999]", "lists 100000 etcd hosts"),
        ("[etcd]\na\n[masters]\nm[1:1001]", "more than 1,000 client hosts\n  Check the ranges"),
    ] {
        Workdir::with(&[("hosts", hosts)]).rejects_capped(RENDER, &[complaint]);
    }
    let hosts = "[etcd]\ne[1:100]\n[masters]\nm[1:1000]\nn[1:2000] etcd_client_managed=false";
    let (status, said) = Workdir::with(&[("hosts", hosts)]).run_capped(&format!("{RENDER} --dry-run"), ">/dev/null");
    assert_eq!(status, Some(0), "{said}");
}

#[test]
fn a_file_of_short_words_does_not_fill_the_memory() {
    let words = " a".repeat(20_000_000);
    let section = format!("[{}]\n", "a".repeat(500_000)) + &(0..50_000).map(|n| format!("{n}=\n")).collect::<String>();
    for (file, content, arguments, complaint) in [
        ("hosts", format!("h{words}"), LIST, "hosts:1: this line has more than 10,000 words"),
        ("hosts", format!("h\n[all:vars]\nansible_ssh_args=-a{words}"), RENDER, "more than 250,000 values"),
        ("ansible.cfg", format!("[defaults]\ninventory={words}"), LIST, "ansible.cfg: is larger than 1 MiB"),
        ("ansible.cfg", section, LIST, "ansible.cfg:1: a section's name is longer than 255 bytes"),
        ("retry", words.replace(' ', "\n"), "-i hosts inventory --list -l @retry", "too many terms"),
        (
            "own/join.yml",
            format!("- tasks:\n  - command:{words}"),
            "-i hosts render --dest-dir site --playbooks own",
            "own/join.yml:2: this command is longer than 1 MiB",
        ),
    ] {
        Workdir::with(&[("hosts", ONE_HOST), (file, &content)]).rejects_capped(arguments, &[complaint]);
    }
}

#[test]
fn aliases_and_patterns_do_not_multiply_the_work() {
    let tasks = format!("- tasks:\n  - command: &a{}\n{}", " a".repeat(200_000), "  - command: *a\n".repeat(200));
    let workdir = Workdir::with(&[("hosts", ONE_HOST), ("own/join.yml", &tasks)]);
    workdir.rejects_capped(&format!("{RENDER} --playbooks own"), &["commands have more than 1,000,000 words"]);
    let workdir = Workdir::with(&[("hosts", "h[1:9999]"), ("retry", &"h*\n".repeat(9999))]);
    workdir.rejects_capped(&format!("{LIST} --limit @retry"), &["--limit: the pattern has too many terms"]);
}

#[test]
fn a_file_or_an_answer_without_end_is_refused() {
    let workdir = Workdir::with(&[("hosts", ONE_HOST)]);
    workdir.write_program("endless", "#!/bin/sh\nexec yes");
    for arguments in [
        "-i /dev/zero inventory --list",
        "-i hosts inventory --list -e @/dev/zero",
        "-i hosts --dry-run --facts /dev/zero",
    ] {
        workdir.rejects_capped(arguments, &["/dev/zero: is larger than 64 MiB"]);
    }
    workdir.rejects_capped("-i endless inventory --list", &["endless: prints more than 64 MiB"]);
}

#[test]
fn a_facts_file_does_not_fill_the_memory() {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::GNULongName);
    header.set_size(1 << 40);
    header.set_cksum();
    let mut archive = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    archive.write_all(header.as_bytes()).unwrap();
    let maps = format!("{{\"x\": [{}0]}}", "{\"a\":0},".repeat(2_000_000));
    let workdir = Workdir::with(&[("hosts", ONE_HOST), ("maps", &maps), ("deep", &"[".repeat(999_999))]);
    workdir.write("long-name", archive.finish().unwrap());
    for (file, complaint) in
        [("maps", "is not a facts file"), ("deep", "is not a facts file"), ("long-name", "can't be read")]
    {
        workdir.rejects_capped(&format!("-i hosts --dry-run --facts {file}"), &[&format!("{file}: {complaint}")]);
    }
}

#[test]
fn a_listing_of_millions_of_inherited_values_fits_under_the_cap() {
    let hosts = format!("h[1:6000]\n[all:vars]\nx=[{}]", "{'a':1},".repeat(300));
    assert_eq!(Workdir::with(&[("hosts", &hosts)]).run_capped(LIST, ">/dev/null"), (Some(0), String::new()));
}
