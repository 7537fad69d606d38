//! Tests that input past the limits in docs/inventory.md is refused, and that large realistic input is accepted.

use super::{HOST_WITHOUT_KEY, Workdir};

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

#[track_caller]
fn is_not_listed(inventory: &str, complaint: &str) {
    Workdir::with(&[("hosts", inventory)]).rejects("-i hosts inventory --list", &[complaint]);
}

/// Asserts that scaleup rejects `variables`. The host's runtime is invalid too, so that the run can never reach a
/// connection.
#[track_caller]
fn is_not_expanded(variables: &str, complaint: &str) {
    let inventory = format!("a.example.com etcd_runtime=none\n[all:vars]\n{variables}");
    Workdir::with(&[("hosts", &inventory)]).rejects("-i hosts status", &[complaint]);
}

/// Asserts that scaleup rejects `tasks`. Another playbook is empty, so that the run can never reach a connection.
#[track_caller]
fn is_not_played(tasks: &str, imported: &str, complaint: &str) {
    let join = format!("- tasks: {tasks}");
    let files =
        [("hosts", HOST_WITHOUT_KEY), ("own/stop.yml", ""), ("own/join.yml", &join), ("own/more.yml", imported)];
    Workdir::with(&files).rejects("-i hosts --playbooks own", &[complaint]);
}

#[test]
fn ten_thousand_hosts_in_hundreds_of_groups_are_read() {
    let racks = lines(500, |rack| format!("[site:children]\nr{rack}\n[r{rack}]\nh{rack}-[01:20] rack={rack}"));
    let listing = Workdir::with(&[("hosts", &(racks + "[site:vars]\nx=1"))]).json("-i hosts inventory --list");
    assert_eq!(listing["_meta"]["hostvars"].as_object().unwrap().len(), 10_000);
    assert_eq!(listing["_meta"]["hostvars"]["h499-20"], serde_json::json!({ "rack": 499, "x": 1 }));
}

#[test]
fn an_expression_may_loop_over_ten_thousand_hosts() {
    let sum = "{% for h in groups.web if hostvars[h].name == 'w10000' %}found-{{ h }}{% endfor %}";
    let web = "[web]\nw[1:10000] name='{{ inventory_hostname }}'";
    is_not_expanded(&format!("etcd_version={sum}\n{web}"), "`found-w10000` is not a full version");
}

#[test]
fn ranges_add_up() {
    is_not_listed("a[1:60000]\nb[1:60000]", "hosts:2: the inventory has more than 100,000 hosts");
    is_not_listed("h[1:999][1:999]", "stands for more than 100,000 hosts");
    is_not_listed(&format!("h[1:99999] x={}", "y".repeat(9999)), "expands to more than 2,000,000 values");
    is_not_listed(&format!("h[{}1:2]", "0".repeat(70_000)), "longer than 255 bytes");
    is_not_listed(&format!("h[1:9999]\n[all:vars]\nx={}", "y".repeat(99_999)), "more than 10,000,000 values");
}

#[test]
fn an_alias_counts_for_all_that_it_repeats() {
    let large = format!("a: &a {}\nb: [{}]", "x".repeat(640_000), "*a,".repeat(9999));
    is_not_listed(&large, "hosts:2: expands to more than 2,000,000 values");
    let doubling = lines(40, |level| format!("a{}: &a{0} [*a{level}, *a{level}]", level + 1));
    is_not_listed(&format!("a0: &a0 {}\n{doubling}", "x".repeat(999)), "expands to more than 2,000,000 values");
    is_not_listed(&format!("h x={}{}", "[".repeat(65), "]".repeat(65)), "nested more than 64 levels deep");
}

#[test]
fn files_of_variables_count_like_the_inventory() {
    let large = format!("a: &a {}\nb: [{}]", "x".repeat(64_000), "*a,".repeat(1200));
    let workdir = Workdir::with(&[("hosts", "a\nb"), ("host_vars/a", &large), ("host_vars/b", &large)]);
    workdir.rejects("-i hosts inventory --list", &["host_vars/b: the inventory expands to more than 2,000,000 values"]);
    let workdir = Workdir::with(&[("hosts", "h[1:9999]"), ("group_vars/all", &format!("x: {}", "y".repeat(99_999)))]);
    workdir.rejects("-i hosts inventory --list", &["more than 10,000,000 values"]);
}

#[test]
fn groups_nest_only_so_far() {
    let chain = |length| lines(length, |n| format!("[g{n}:children]\ng{}", n + 1)) + &format!("[g{length}]\nh");
    assert_eq!(Workdir::with(&[("hosts", &chain(63))]).run("-i hosts inventory --host h").0, 0);
    is_not_listed(&chain(64), "groups are nested more than 64 levels deep");
    is_not_listed(&chain(9999), "groups are nested more than 64 levels deep");
    is_not_listed("[a:children]\nb\n[b:children]\na", "hosts:2: group b can't be a child of a");
    is_not_listed(&lines(100_001, |n| format!("[g{n}]")), "more than 100,000 groups");
}

#[test]
fn a_file_of_mistakes_gets_a_short_answer() {
    let workdir = Workdir::with(&[("hosts", &format!("[{} x]\n[a]\n{}", "y".repeat(99_999), "a b\n".repeat(9999)))]);
    let (status, _, stderr) = workdir.run("-i hosts inventory --list");
    assert!(status == 2 && stderr.contains("more than 100 errors") && stderr.len() < 20_000, "{stderr}");
}

#[test]
fn an_expansion_has_one_budget_for_all_that_it_draws_in() {
    const TOO_MUCH: &str = "etcd_image: this takes too many steps to expand";
    let doubling = lines(22, |n| format!("v{n}={{{{ v{0} }}}}{{{{ v{0} }}}}", n + 1));
    is_not_expanded(&format!("etcd_image={{{{ v0 }}}}\n{doubling}v22="), TOO_MUCH);
    is_not_expanded("etcd_image={% for a in range(99) if x %}{% endfor %}\nx={{ ('y' * 9999999) | length }}", TOO_MUCH);
    for expression in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 'x' * 99999999 }}",
        "{{ [['x' * 99999] * 9999] * 9999 }}",
        "{{ '{:9999999999}'.format(1) }}",
        "{{ ('x' * 9999) | regex_replace('', 'y' * 99999) }}",
        "{{ ([['x' * 99999] * 9999] * 9999) | flatten | length }}",
    ] {
        is_not_expanded(&format!("etcd_image={expression}"), TOO_MUCH);
    }
    let many = "etcd_image={{ ('x' * 9999999) | length }}\n[ungrouped]\nh[1:999]";
    is_not_expanded(many, "more than 10,000,000 steps");
}

#[test]
fn jinja_does_not_overflow_the_stack() {
    for (expression, complaint) in [
        (format!("{{{{ a{} }}}}", " ~ a".repeat(99_999)), "more than 500 operators"),
        (format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(20_000)), "more than 500 elifs"),
        ("{{ a }}".repeat(40_000), "more than 100,000 tokens"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".into(), "nested too deeply"),
        (
            "{% macro m(n) %}{{ m(n - 1) if n else etcd_image }}{% endmacro %}{{ m(14) }}".into(),
            "defined in terms of itself",
        ),
    ] {
        is_not_expanded(&format!("etcd_image={expression}"), complaint);
    }
}

#[test]
fn a_playbook_and_its_imports_share_their_limits() {
    let nested = |inner| format!("{}[{inner}]{}", "[{block: ".repeat(25), "}]".repeat(25));
    let join = format!("- tasks: {}", nested("import_tasks: a.yml"));
    let [a, b] = ["import_tasks: b.yml", "command: x"].map(nested);
    Workdir::with(&[
        ("hosts", HOST_WITHOUT_KEY),
        ("own/stop.yml", ""),
        ("own/join.yml", &join),
        ("own/a.yml", &a),
        ("own/b.yml", &b),
    ])
    .rejects("-i hosts --playbooks own", &["own/b.yml:1: blocks and imports are nested more than 64 levels deep"]);

    let imports = |count| format!("[{}]", "import_tasks: more.yml,".repeat(count));
    is_not_played(&imports(101), "", "more than 100 imports");
    is_not_played(&imports(99), &"- member_add:\n".repeat(200), "more than 10,000 tasks");
    let wordy = format!("- command: {{argv: [&a {}, {}]}}", "x".repeat(64_000), "*a,".repeat(99));
    is_not_played(&imports(99), &wordy, "expands to more than 2,000,000 values");
}
