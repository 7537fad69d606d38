//! The facts file.

use serde_json::{Value, json};

use super::{observation_of, pinned, spec_of};
use crate::formats::facts_file;

#[track_caller]
fn assert_opens_whole(what: &str, facts: &Value) {
    let names = |part: &str| {
        let hosts = facts["observation"][part].as_object().unwrap();
        hosts.keys().map(|name| format!("{name}\n")).collect::<String>()
    };
    let (_, spec) = spec_of(&format!("[etcd]\n{}[masters]\n{}", names("hosts"), names("clients")));
    // Not through `record::write`, whose redaction may grow stricter.
    let observation = observation_of(facts, &spec);
    pinned::assert_keeps(what, &facts["observation"], &json!(observation));
    observation_of(&facts_file::write(&observation).unwrap().parse().unwrap(), &spec);
}

#[test]
fn every_value_of_a_real_facts_file_is_read() {
    assert_opens_whole("lab.json", &pinned::facts(&json!([])));
}

#[test]
fn so_is_every_field_and_variant_that_the_real_one_lacks() {
    for name in pinned::json("facts/edits.json").as_object().unwrap().keys() {
        assert_opens_whole(name, &pinned::facts(&json!([name])));
    }
    for (pointer, variants) in pinned::json("facts/variants.json").as_object().unwrap() {
        for variant in variants.as_array().unwrap() {
            let mut facts = pinned::facts(&json!([]));
            *facts["observation"].pointer_mut(pointer).unwrap() = variant.clone();
            assert_opens_whole(pointer, &facts);
        }
    }
}
