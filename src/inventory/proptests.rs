//! Generates an inventory, writes it in each format, and compares what is read with a naive account of it.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::{btree_map, btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, Value as Json, json};

use super::{HostScope, extra_vars, from_text};
use crate::input::Value;
use crate::input::proptest_support::{awkward, block, check, damaged, flow, quoted, value};
use crate::wording::shell_word;

/// Not in alphabetical order, so that names don't happen to sort as depths do.
const GROUPS: [&str; 5] = ["site", "etcd", "rack_1", "new_etcd", "a"];

type Variables = Map<String, Json>;

#[derive(Clone, Debug)]
struct Hosts {
    /// The first number, how many more follow, and the width.
    range: Option<(u32, u32, usize)>,
    port: Option<u16>,
    groups: BTreeSet<usize>,
    variables: Variables,
}

#[derive(Clone, Debug)]
struct Model {
    hosts: Vec<Hosts>,
    /// A parent, and a child that comes later in `GROUPS`.
    links: BTreeSet<(usize, usize)>,
    /// For each of `GROUPS`, and last for `all`.
    variables: Vec<Variables>,
}

fn model() -> impl Strategy<Value = Model> {
    let name = select(&["x", "y", "etcd_z"][..]).prop_map(str::to_owned);
    let variables = btree_map(name, value(), 0..3).prop_map(Variables::from_iter);
    let group = 0..GROUPS.len();
    let range = option::of((0..12_u32, 0..3_u32, select(&[0, 3][..])));
    let hosts = (range, option::of(1..=u16::MAX), btree_set(group.clone(), 0..3), variables.clone())
        .prop_map(|(range, port, groups, variables)| Hosts { range, port, groups, variables });
    (vec(hosts, 1..4), vec((group.clone(), group), 0..12), vec(variables, GROUPS.len() + 1)).prop_map(
        |(hosts, links, variables)| Model {
            hosts,
            links: links.into_iter().filter(|(a, b)| a < b).collect(),
            variables,
        },
    )
}

impl Hosts {
    fn pattern(&self, index: usize) -> String {
        let range = self.range.map(|(first, more, width)| format!("[{first:0width$}:{:0width$}]", first + more));
        let port = self.port.map(|port| format!(":{port}"));
        format!("h{index}-{}.example.com{}", range.unwrap_or_default(), port.unwrap_or_default())
    }

    fn names(&self, index: usize) -> Vec<String> {
        let Some((first, more, width)) = self.range else { return vec![format!("h{index}-.example.com")] };
        (first..=first + more).map(|number| format!("h{index}-{number:0width$}.example.com")).collect()
    }
}

impl Model {
    /// With `None`, those in no group.
    fn hosts_of(&self, group: Option<usize>) -> impl Iterator<Item = (String, &Variables)> {
        (self.hosts.iter().enumerate())
            .filter(move |(_, hosts)| group.map_or(hosts.groups.is_empty(), |group| hosts.groups.contains(&group)))
            .map(|(index, hosts)| (hosts.pattern(index), &hosts.variables))
    }

    fn children(&self, group: usize) -> impl Iterator<Item = &str> {
        self.links.iter().filter(move |(parent, _)| *parent == group).map(|(_, child)| GROUPS[*child])
    }

    fn parents(&self, group: usize) -> impl Iterator<Item = usize> {
        self.links.iter().filter(move |(_, child)| *child == group).map(|(parent, _)| *parent)
    }

    fn depth(&self, group: usize) -> usize {
        self.parents(group).map(|parent| 1 + self.depth(parent)).max().unwrap_or(0)
    }

    fn contains(&self, outer: usize, inner: usize) -> bool {
        outer == inner || self.parents(inner).any(|parent| self.contains(outer, parent))
    }

    fn ini(&self) -> String {
        let assignments = |variables: &Variables, spell: fn(&str) -> String| -> String {
            variables.iter().map(|(name, value)| spell(&format!("{name}={}", flow(value, "None")))).collect()
        };
        let on_host = |assignment: &str| format!(" {}", shell_word(assignment).unwrap());
        let line = |(pattern, variables)| format!("{pattern}{} # note\n", assignments(variables, on_host));
        let mut text: String = self.hosts_of(None).map(line).collect();
        for (name, variables) in GROUPS.iter().chain(&["all"]).zip(&self.variables) {
            text += &format!("[{name}:vars]\n{}", assignments(variables, |line| line.replacen('=', " = ", 1) + "\n"));
        }
        for (group, name) in GROUPS.iter().enumerate() {
            text += &format!("; note\n[{name}]\n{}", self.hosts_of(Some(group)).map(line).collect::<String>());
            text += &format!("[{name}:children]\n{}\n", self.children(group).collect::<Vec<_>>().join("\n"));
        }
        text
    }

    fn yaml(&self) -> String {
        let hosts = |group| self.hosts_of(group).collect::<BTreeMap<_, _>>();
        let mut root = json!({ "all": { "hosts": hosts(None), "vars": self.variables.last() } });
        for (group, name) in GROUPS.iter().enumerate() {
            let children: BTreeMap<&str, ()> = self.children(group).map(|child| (child, ())).collect();
            root["all"]["children"][name] =
                json!({ "hosts": hosts(Some(group)), "vars": self.variables[group], "children": children });
        }
        block(&root, 0)
    }

    /// Each host, with its groups and its variables.
    fn expected(&self) -> BTreeMap<String, (Vec<&str>, Variables)> {
        let mut expected = BTreeMap::new();
        for (index, hosts) in self.hosts.iter().enumerate() {
            let mut groups: Vec<usize> = (0..GROUPS.len())
                .filter(|outer| hosts.groups.iter().any(|inner| self.contains(*outer, *inner)))
                .collect();
            groups.sort_by_key(|group| (self.depth(*group), GROUPS[*group]));
            let inherited = self.variables.last().into_iter().chain(groups.iter().map(|group| &self.variables[*group]));
            let mut variables: Variables = inherited.chain([&hosts.variables]).flat_map(Variables::clone).collect();
            variables.extend(hosts.port.map(|port| ("ansible_port".to_owned(), port.into())));
            let names: Vec<&str> = groups.iter().map(|group| GROUPS[*group]).collect();
            expected.extend(hosts.names(index).into_iter().map(|host| (host, (names.clone(), variables.clone()))));
        }
        expected
    }
}

#[test]
fn an_inventory_reads_back_from_ini_and_from_yaml() {
    check(128, model(), |model| {
        let expected = model.expected();
        for text in [model.ini(), model.yaml()] {
            let inventory =
                from_text(&text).map_err(|problems| TestCaseError::fail(format!("{problems:?}\n{text}")))?;
            prop_assert!(inventory.hosts_in("all").into_iter().eq(expected.keys()), "{}", text);
            for (host, (groups, variables)) in &expected {
                prop_assert_eq!(&inventory.host_json(host).unwrap(), variables, "{}", text);
                let scope = HostScope::new(&inventory, host).unwrap();
                for (name, value) in variables {
                    prop_assert_eq!(&scope.get(name)?.unwrap().to_json(), value);
                }
                for group in GROUPS {
                    prop_assert_eq!(inventory.hosts_in(group).contains(host.as_str()), groups.contains(&group));
                }
                prop_assert_eq!(inventory.hosts_in("ungrouped").contains(host.as_str()), groups.is_empty());
            }
        }
        Ok(())
    });
}

#[test]
fn a_damaged_inventory_is_read_or_its_mistakes_are_placed() {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "[", "]", ":", "\n", "\n  ", "[0:9]", "[a:Z:3]", "[::1]", "[00000:1]", "[1:18446744073709551615]", "&a ", "*a",
        "<<: ", "!vault ", "!unsafe ", "{{ x }}", "{{ hostvars[0] }}", "\n---\n", "\n[a:children]\nsite\n",
        "\n[all:x]\n", "",
    ];
    let intact = (model(), any::<bool>()).prop_map(|(model, ini)| if ini { model.ini() } else { model.yaml() });
    check(384, damaged(intact, WORDS), |text| {
        let problems = from_text(&text).map(|inventory| {
            inventory.list_json(None).unwrap();
            let scopes = inventory.hosts_in("all").into_iter().filter_map(|host| HostScope::new(&inventory, host));
            scopes.filter_map(|scope| scope.get("x").err()).collect()
        });
        for problem in problems.unwrap_or_else(|problems| problems) {
            prop_assert!(problem.place.is_some() && problem.remedy.is_some(), "{:?}", problem);
        }
        Ok(())
    });
}

#[test]
fn quoted_text_on_a_host_line_or_after_e_stays_that_text() {
    check(256, awkward(), |text| {
        let word = shell_word(&text).unwrap();
        prop_assert_eq!(
            &extra_vars::parse(&format!("x={word}"), &Default::default())?["x"].value,
            &Value::Text(text.clone())
        );
        // The letter keeps it from being a Python literal.
        if !text.contains('\n') {
            let inventory = from_text(&format!("h x=t{word}")).unwrap();
            prop_assert_eq!(&inventory.host_json("h").unwrap()["x"], &format!("t{text}"));
        }
        Ok(())
    });
}

#[test]
fn unsafe_text_is_never_expanded() {
    check(64, awkward(), |text| {
        let text = format!("{{{{ {text}");
        let own = format!("a: !unsafe {0}, b: !unsafe [{0}], c: '{{{{ [a, b[0]] }}}}'", quoted(&text));
        let inventory = from_text(&format!("all: {{hosts: {{h: {{{own}}}}}}}")).unwrap();
        prop_assert_eq!(HostScope::new(&inventory, "h").unwrap().get("c")?.unwrap().to_json(), json!([text, text]));
        Ok(())
    });
}
