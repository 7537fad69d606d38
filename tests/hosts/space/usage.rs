//! Tests `usage` against what etcdctl has written.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_live_cluster_its_snapshot_and_its_backup_give_the_same_figures_and_no_value() {
    let lab = Lab::for_guards("h1", ETCD, "");
    for key in
        ["pods/shop/a", "pods/shop/b", "pods/blog/a", "minions/n", "example.com/cakes/shop/c", "events/shop/gone"]
    {
        lab.etcdctl("h1", &format!("put /registry/{key} hush-hush")).exits(0);
    }
    lab.etcdctl("h1", "del /registry/events/shop/gone").exits(0);
    lab.etcdctl("h1", &format!("put /service/{}/leader $(printf %05000d 1)", "längé".repeat(30))).exits(0);
    lab.churn("h1", 3).exits(0);
    lab.scaleup("snapshot saved.db").exits(0);
    lab.scaleup("backup -e etcd_backup_to=store").exits(0);
    let usage = |arguments: &str| {
        let mut event = lab
            .scaleup(&format!("usage --output json {arguments}"))
            .exits(0)
            .never_says("hush")
            .json_lines()
            .pop()
            .unwrap();
        ["source", "file_bytes"].into_iter().for_each(|field| event[field] = Value::Null);
        event
    };
    let keys = |groups: &Value| -> Value {
        groups
            .as_array()
            .unwrap()
            .iter()
            .map(|group| (group["name"].as_str().unwrap(), group["keys"].clone()))
            .collect()
    };

    let live = usage("");

    assert_eq!((&live["total"]["keys"], &live["total"]["history_records"]), (&json!(7), &json!(5)));
    assert_eq!(keys(&live["prefixes"]), json!({"": 1, "/registry/": 5, "/service/": 1}));
    assert_eq!(keys(&live["resources"]), json!({"pods": 3, "minions": 1, "example.com/cakes": 1, "events": 0}));
    assert_eq!(keys(&live["namespaces"]), json!({"shop": 3, "blog": 1}));
    assert!((3_000_000..3_001_000).contains(&live["prefixes"][0]["history_bytes"].as_u64().unwrap()), "{live}");
    assert!(live["largest_keys"][0]["key"].as_str().unwrap().ends_with("längé/leader"));
    assert_eq!(live["most_rewritten_keys"], json!([{"key": "churn", "writes": 4}]));
    assert_eq!(
        keys(&usage("--prefix /registry/pods/")["prefixes"]),
        json!({"/registry/pods/shop/": 2, "/registry/pods/blog/": 1})
    );
    let shown = lab.scaleup("usage").exits(0).never_says("hush").says("░░░").stdout;
    assert!(shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
    lab.cut_power("h1");
    assert_eq!(usage("--from-snapshot saved.db"), live);
    assert_eq!(usage("--from-backup -e etcd_backup_to=store"), live);
}
