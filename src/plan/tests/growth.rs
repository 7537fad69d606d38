use super::*;

#[test]
fn one_member_without_learners_rules_them_out() {
    let ways = |versions| {
        World::new(versions, 2).joins().iter().map(|join| (join.as_learner, join.costs_quorum)).collect::<Vec<_>>()
    };
    assert_eq!(ways(&["3.4.23"]), [(true, false), (true, false)]);
    assert_eq!(ways(&["3.3.15"]), [(false, true), (false, false)]);
    assert_eq!(ways(&["3.4.23", "3.3.15", "3.4.23"]), [(false, false), (false, false)]);
    assert_eq!(World::new(&["3.1.16"], 1).refusal(), "h1: etcd 3.1.16 is too old for scaleup to add members");
}

#[test]
fn an_unfinished_join_goes_first() {
    let mut world = World::new(&["3.5.16"], 2);
    world.observed(3, "3.5.16");
    world.members[1].member.is_learner = true;
    let order: Vec<_> = world.joins().iter().map(|join| (join.config.host.clone(), join.is_registered)).collect();
    assert_eq!(order, [("h3".to_owned(), true), ("h2".to_owned(), false)]);
}

#[test]
fn a_force_flag_left_in_a_config_blocks_growth() {
    let mut world = World::new(&["3.5.16"], 1);
    world.unit("h1").settings.set("force-new-cluster", "true");
    assert!(world.refusal().starts_with("h1: force-new-cluster is set"));
}

#[test]
fn one_to_two_without_learners_needs_a_way_back() {
    let mut world = World::new(&["3.2.21"], 1);
    world.unit("h1").config_file = None;
    assert!(world.refusal().ends_with("it is not run by a unit or manifest whose settings scaleup can edit"));

    let mut world = World::new(&["3.2.21"], 1);
    world.unit("h1").container = Some(Default::default());
    assert!(world.refusal().ends_with("does not mount /data from the host"));
}

#[test]
fn a_join_that_restores_quorum_goes_ahead_even_without_a_way_back() {
    let mut world = World::new(&["3.2.21"], 1);
    assert!(world.joins()[0].may_force_first_member);
    world.observed(2, "3.2.21");
    world.members[1].member.name.clear();
    world.unit("h1").config_file = None;
    let plan = world.plan().unwrap();
    assert!(!world.joins()[0].may_force_first_member && plan.warnings[0].cause.contains("can't be undone"));
}

#[test]
fn two_routes_to_the_members_need_the_inventorys_word() {
    let mut world = World::new(&["3.5.16", "3.5.16"], 1);
    world.host("h3").disk_facts.as_mut().unwrap().sources.insert(ip(2).into(), ip(33));
    assert_eq!(
        world.refusal(),
        "h3: its etcd address is unclear: it reaches the other hosts from 192.0.2.3 and 192.0.2.33"
    );
    world.spec.members.get_mut("h3").unwrap().ip = Some(ip(3));
    assert_eq!(world.new_member().peer.url.to_string(), "http://192.0.2.3:2380");
}

#[test]
fn a_slow_link_is_not_taken_for_a_skewed_clock() {
    let mut world = World::new(&["3.5.16"], 1);
    let clock = &mut world.host("h2").basic_facts.system.clock;
    (clock.least_lead_ms, clock.most_lead_ms) = (-1_000, 20_000);
    assert!(world.plan().is_ok());
    world.host("h2").basic_facts.system.clock.least_lead_ms = 6_000;
    assert_eq!(world.refusal(), "h2: its clock is 6 s ahead of h1's");
}

#[test]
fn a_new_member_inherits_settings_and_the_log_folder_but_not_discovery() {
    let mut world = World::new(&["3.5.16"], 1);
    for (key, value) in
        [("snapshot-count", "5"), ("max-wals", "9"), ("wal-dir", "/wal"), ("discovery-srv", "example.com")]
    {
        world.unit("h1").settings.set(key, value);
    }
    world.spec.members.get_mut("h2").unwrap().settings.set("max-wals", "3");
    let expected = [("max-wals", "3"), ("snapshot-count", "5"), ("wal-dir", "/wal")];
    assert_eq!(world.new_member().settings.iter().collect::<Vec<_>>(), expected);
}

#[test]
fn an_image_without_a_tag_gets_the_members_version() {
    let mut world = World::new(&["3.5.16"], 1);
    world.host("h2").basic_facts.system.engines = vec![(Runtime::Podman, "/bin/podman".into())];
    for (given, used) in [
        (None, "quay.io/coreos/etcd:v3.5.16"),
        (Some("example.com:5000/etcd"), "example.com:5000/etcd:v3.5.16"),
        (Some("example.com/etcd@sha256:00"), "example.com/etcd@sha256:00"),
    ] {
        let spec = world.spec.members.get_mut("h2").unwrap();
        (spec.runtime, spec.image) = (Some(crate::spec::RuntimeSpec::AnyContainer), given.map(str::to_owned));
        assert_eq!(world.new_member().image.unwrap(), used);
    }
}
