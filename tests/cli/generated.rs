//! Tests that scaleup and Ansible list seeded random inventories alike. Ansible is slow to start, so each run reads
//! many inventories.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::Workdir;
use super::ansible::has_ansible;

const GROUPS: usize = 6;

struct Site<'a> {
    rng: &'a mut Rng,
    /// This prefix keeps the site's host and group names distinct from those of the other sites.
    prefix: String,
}

impl Site<'_> {
    /// Returns a group's name. The names are chosen so that their alphabetical order differs from their order of depth.
    fn group(&self, number: usize) -> String {
        format!("{}_{}", self.prefix, ["m", "z", "a", "q", "B", "c"][number])
    }

    fn hosts(&mut self, has_patterns: bool) -> Vec<String> {
        let names = ["1", "2", "3", "4", "[1:3]", "[2:6:2]:2200", "5:2201", "[08:10]"];
        let choices = &names[..if has_patterns { names.len() } else { 4 }];
        (0..self.rng.usize(..4)).map(|_| format!("{}-{}", self.prefix, self.rng.choice(choices).unwrap())).collect()
    }

    /// Returns variables with few distinct names and random values, so that a value shows which definition took
    /// precedence.
    fn variables(&mut self) -> Map<String, Value> {
        (0..self.rng.usize(..3)).map(|_| (format!("v{}", self.rng.u8(..4)), self.rng.u32(..).into())).collect()
    }

    fn group_variables(&mut self) -> Map<String, Value> {
        let mut variables = self.variables();
        variables.extend((self.rng.u8(..4) == 0).then(|| ("ansible_group_priority".into(), self.rng.i8(-1..4).into())));
        variables
    }

    fn children(&mut self, parent: usize) -> Vec<String> {
        let numbers: Vec<usize> = (parent + 1..GROUPS).filter(|_| self.rng.u8(..5) == 0).collect();
        numbers.into_iter().map(|child| self.group(child)).collect()
    }

    fn order(&mut self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..GROUPS).collect();
        self.rng.shuffle(&mut order);
        order
    }

    fn ini(&mut self) -> String {
        let written = |variables: Map<String, Value>, gap: &str| -> String {
            variables.iter().map(|(name, value)| format!("{gap}{name}={value}")).collect()
        };
        let mut text = self.hosts(true).join("\n");
        for number in self.order() {
            let group = self.group(number);
            text += &format!("\n[{group}]");
            for host in self.hosts(true) {
                text += &format!("\n{host}{}", written(self.variables(), " "));
            }
            text += &format!("\n[{group}:children]\n{}", self.children(number).join("\n"));
            text += &format!("\n[{group}:vars]{}", written(self.group_variables(), "\n"));
        }
        text
    }

    fn yaml(&mut self) -> String {
        let mut text = String::new();
        for number in self.order() {
            let hosts: Map<_, _> = self.hosts(true).into_iter().map(|host| (host, self.variables().into())).collect();
            let children: Map<_, _> = self.children(number).into_iter().map(|child| (child, Value::Null)).collect();
            let (group, variables) = (self.group(number), self.group_variables());
            text += &format!(
                "{group}:\n  hosts: {}\n  vars: {}\n  children: {}\n",
                json!(hosts),
                json!(variables),
                json!(children)
            );
        }
        text
    }

    fn program(&mut self) -> String {
        let mut answer = json!({ "_meta": { "hostvars": {} } });
        for number in self.order() {
            let hosts = self.hosts(false);
            hosts.iter().for_each(|host| answer["_meta"]["hostvars"][host] = self.variables().into());
            let group = self.group(number);
            answer[group] =
                json!({ "hosts": hosts, "vars": self.group_variables(), "children": self.children(number) });
        }
        format!("#!/bin/sh\necho '{answer}'\n")
    }

    fn write(&mut self, workdir: &Workdir, folder: &str) {
        let file = format!("{folder}/{}", self.prefix);
        match self.rng.u8(..5) {
            0 | 1 => workdir.write(&file, self.ini()),
            2 | 3 => workdir.write(&file, self.yaml()),
            _ => workdir.write_program(&file, &self.program()),
        }
        let groups = self.order()[..3].iter().map(|number| format!("group_vars/{}", self.group(*number))).collect();
        let hosts = self.hosts(false).iter().map(|host| format!("host_vars/{host}")).collect();
        for name in [groups, hosts, vec!["group_vars/all".to_owned()]].concat::<String>() {
            let ending = self.rng.choice([".yml", ".yaml", ".json", "/a", "/b.yml"]).unwrap();
            workdir.write(&format!("{folder}/{name}{ending}"), json!(self.variables()).to_string());
        }
    }
}

#[test]
fn generated_inventories_are_listed_as_ansible_lists_them() {
    if !has_ansible() {
        return;
    }
    for seed in 0..4 {
        let (workdir, rng) = (Workdir::with(&[]), &mut Rng::with_seed(seed));
        for site in 0..25 {
            ["one", "two"].iter().for_each(|folder| Site { rng, prefix: format!("s{site}") }.write(&workdir, folder));
        }
        workdir.assert_agrees_with_ansible("--list -i two -i one");
    }
}

fn jumbles(rng: &mut Rng, pieces: &str, is_fit: impl Fn(&str) -> bool) -> Vec<String> {
    let pieces: Vec<&str> = pieces.split('|').collect();
    let jumble = |_| (0..rng.usize(1..7)).map(|_| *rng.choice(&pieces).unwrap()).collect::<String>();
    (0..3000).map(jumble).filter(|text| is_fit(text)).collect()
}

#[test]
fn generated_values_have_the_types_that_ansible_gives_them() {
    if !has_ansible() {
        return;
    }
    let rng = &mut Rng::with_seed(2379);
    // Leave out the values that make Ansible fail, or print something that is not JSON.
    let is_finite = |text: &str| !text.contains("...") && !text.split(|c| ",()[] #".contains(c)).any(is_infinite);
    let numbers = jumbles(rng, "0|0|1|7|9|_|.|e|-|+|x|o|b|,| |#|(|)", is_finite);
    let literals = jumbles(rng, r#"'|'|"|\|n|x41|7|r|u|[|]|,| |#|True|None|'a'|{'k':|}|()"#, |_| true);
    let words = jumbles(rng, r#"'a b'|"c#"|#|\\|\'|"\x"|''|1|.|=|;|$|é|"'1'""#, |_| true);
    let is_plain = |text: &str| text != "-" && !text.ends_with(':') && !text.contains("x_") && !text.contains("b_");
    let scalars = jumbles(rng, "0|0|1|5|7|9|_|.|e+|e|-|+|x|b|o|:", |text| is_plain(text) && is_finite(text));

    let lines = |texts: &[String], line: fn(usize, &str) -> String| -> String {
        texts.iter().enumerate().map(|(number, text)| line(number, text)).collect()
    };
    let on_hosts = lines(&words, |number, text| format!("h w{number}={text}\n"));
    let under_vars = lines(&[numbers, literals].concat(), |number, text| format!("p{number}={text}\n"));
    let workdir = Workdir::with(&[
        ("hosts", &format!("{on_hosts}[all:vars]\n{under_vars}")),
        ("host_vars/h.yml", &lines(&scalars, |number, text| format!("y{number}: {text}\n"))),
    ]);
    workdir.assert_agrees_with_ansible("--host h -i hosts");
}

fn is_infinite(word: &str) -> bool {
    word.replace('_', "").parse().is_ok_and(f64::is_infinite)
}
