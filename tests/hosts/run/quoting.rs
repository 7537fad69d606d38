//! Tests that text from the inventory passes unchanged through a real shell, systemd, podman and docker.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::support::*;

#[rustfmt::skip]
const ONE_LINE: &[&str] = &[
    "it's", "\"a b\"", "'a", "\"", "$(touch /tmp/injected)", "`touch /tmp/injected`", "$HOME", "${HOME}", "$$", "%h",
    "%", "100%%", "-n", "--help", "-", ";", "a ; b", "\\;", "\\", "a\\", "\\n", "\\x41", " a ", "a #b", "#", "a=b",
    "*", "~", "{{ 7 * 7 }}", "{% raw %}", "no", "007", "é✓😀", "\u{a0}a\u{2028}", "\u{feff}",
];
/// These values can be passed to a command, but can't be written to a unit or an environment file.
const UNCARRIED: &[&str] = &["a\nExecStartPost=/bin/touch /tmp/injected", "a\n", "a\r", "\t", "\u{1b}[0m", "\u{ffff}"];

const RECORD: &str = "file=$1; shift; printf '%s\\0' \"$@\" >\"$file\"\n";
const UNIT: &str = "[Service]\nType=oneshot\n\
                    ExecStart=/bin/sh /opt/record /tmp/unit {{ one_line | map('unit_word') | join(' ') }}\n";

fn generated(pattern: &str, count: usize) -> Vec<String> {
    let mut runner = TestRunner::deterministic();
    (0..count).map(|_| pattern.new_tree(&mut runner).unwrap().current()).collect()
}

fn write_values(lab: &Lab, settings: &[String], one_line: &[String], any: &[String]) {
    let spell = |text: &String| {
        let escaped: String = text.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect();
        format!("!unsafe \"{escaped}\"")
    };
    let list = |texts: &[String]| texts.iter().map(spell).collect::<Vec<_>>().join(", ");
    let settings: String = settings.iter().enumerate().map(|(n, text)| format!("odd-{n}: {}, ", spell(text))).collect();
    let variables = format!("etcd_settings: {{{settings}}}, one_line: [{}], any: [{}]", list(one_line), list(any));
    lab.write("values.yml", &format!("new_etcd: {{vars: {{{variables}}}}}"));
}

/// Writes a playbook that passes the values in `any` to a program on h2 in every possible way, and those in `one_line`
/// to a unit.
fn write_playbook(lab: &Lab, count: usize) {
    let words: Vec<String> = (0..count).map(|n| format!("{{{{ any[{n}] }}}}")).collect();
    let mut tasks = format!(
        "- command: sh /opt/record /tmp/line {}\n- command: {{argv: [sh, /opt/record, /tmp/argv, '{}']}}\n",
        words.join(" "),
        words.join("', '")
    );
    tasks += "- command: sh -c \"sh /opt/record /tmp/quote {{ any | map('quote') | join(' ') }}\"\n";
    for word in words {
        tasks += &format!("- command: {{argv: [sh, -c, '(cat; printf \"\\0\") >>/tmp/stdin'], stdin: '{word}'}}\n");
    }
    tasks += "- command: {argv: [dd, of=/tmp/large], stdin: \"{{ 'x' * 5000000 }}\"}\n\
              - template: {src: odd.service.j2, dest: /etc/systemd/system/odd.service}\n";
    lab.write("playbooks/odd.yml", &tasks);
    lab.write("templates/odd.service.j2", UNIT);
    lab.insert_task("join.yml", "Add the member", "- import_tasks: odd.yml\n  when: member.host == 'h2'");
}

/// Returns the NUL-terminated fields of a file. Unlike `Lab::on`, this doesn't trim whitespace.
fn fields(lab: &Lab, host: &str, file: &str) -> Vec<String> {
    lab.try_on(host, &format!("cat {file}")).exits(0).stdout.split_terminator('\0').map(str::to_owned).collect()
}

#[test]
fn awkward_values_arrive_as_they_are_or_are_refused_before_any_change() {
    const RUN: &str = "--yes --skip roll -i values.yml --playbooks playbooks --templates templates";
    let owned = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect::<Vec<_>>();
    let mut one_line = [owned(ONE_LINE), generated(r#"(['"\\$%`;#= (){}!&|<>*~-]|[a-c]|é){1,10}"#, 40)].concat();
    let any =
        [one_line.clone(), owned(UNCARRIED), owned(&[""]), generated(r#"['"\\$\n\t\x01\x7f a]{1,8}"#, 10)].concat();
    one_line.push("x".repeat(60_000));

    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.install("h3", Podman, ETCD);
    lab.install("h4", Docker, ETCD);
    lab.put("h2", "/opt/record", RECORD);
    lab.inventory("h1", "h2, h3 etcd_runtime=podman, h4 etcd_runtime=docker");
    lab.write("hosts", &format!("{}etcd_image={}\n", lab.read("hosts"), image(ETCD)));
    write_playbook(&lab, any.len());

    let before = lab.disks("h1 h2");
    for refused in [owned(UNCARRIED), vec!["x".repeat(60_001)]].concat().chunks(1) {
        write_values(&lab, refused, &[], &any);
        lab.scaleup(RUN).exits(2).says("values.yml:1: etcd_settings: odd-0").says("one line of text");
        write_values(&lab, &[], refused, &any);
        lab.scaleup(RUN).exits(2).says("a word in a unit must be one line of text");
    }
    write_values(&lab, &[], &[], &vec!["a\0b".to_owned(); any.len()]);
    lab.scaleup(RUN).exits(2).says("can't hold a NUL");
    assert_eq!(lab.disks("h1 h2"), before);

    write_values(&lab, &one_line, &one_line, &any);
    lab.scaleup(RUN).exits(0);

    lab.assert_voters("h1 h2 h3 h4");
    for file in ["/tmp/line", "/tmp/argv", "/tmp/quote", "/tmp/stdin"] {
        assert_eq!(fields(&lab, "h2", file), any, "{file}");
    }
    assert_eq!(lab.on("h2", "wc -c </tmp/large"), "5000000");
    lab.on("h2", "systemctl daemon-reload; systemctl start odd");
    assert_eq!(fields(&lab, "h2", "/tmp/unit"), one_line);
    for host in ["h2", "h3", "h4"] {
        let environment = fields(&lab, host, "/proc/$(pgrep -x etcd)/environ");
        for (number, value) in one_line.iter().enumerate() {
            let name = format!("ETCD_ODD_{number}=");
            assert_eq!(environment.iter().find_map(|entry| entry.strip_prefix(&name)), Some(value.as_str()), "{host}");
        }
        lab.on(host, "test ! -e /tmp/injected");
    }
    lab.scaleup(RUN).exits(0).says("Nothing to do");
}
