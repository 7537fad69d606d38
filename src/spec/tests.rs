use std::path::Path;

use super::*;
use crate::model::Runtime;
use crate::pki::{Authority, to_pem};
use crate::wording::joined;

fn spec(text: &str) -> Result<ClusterSpec, Vec<Problem>> {
    read(&crate::inventory::from_text(text)?)
}

/// Describes each host with whatever is set for it. The hosts are separated by semicolons.
fn summary(spec: &ClusterSpec) -> String {
    let line = |(name, member): (&String, &MemberSpec)| {
        let ssh = &member.access.destination;
        let parts = [
            Some(name.trim_end_matches(".example.com").to_owned()),
            member.is_only_new.then(|| "new".into()),
            member.is_broken.then(|| "broken".into()),
            spec.leaving.contains_key(name).then(|| "old".into()),
            ssh.user.as_ref().map(|user| format!("{user}{}", if member.access.sudo { "+sudo" } else { "" })),
            ssh.port.map(|port| format!("{}:{port}", ssh.host)),
            member.runtime.map(|runtime| format!("{runtime:?}")),
            member.name.clone(),
            member.ip.map(|ip| ip.to_string()),
            member.access_address.as_ref().map(|address| format!("as {address}")),
            member.settings.iter().next().map(|(key, value)| format!("{key}={value}")),
            member.certificates.as_ref().map(|_| "certs".into()),
            spec.authority.key.as_ref().map(|_| "ca".into()),
        ];
        joined(parts.into_iter().flatten(), " ")
    };
    joined(spec.hosts().map(line), "; ")
}

#[test]
fn every_example_inventory_means_what_it_says() {
    let folder = tempfile::tempdir().unwrap();
    let ca = Authority::generate(0).unwrap();
    ["pki", "certs"].iter().for_each(|name| std::fs::create_dir(folder.path().join(name)).unwrap());
    std::fs::write(folder.path().join("pki/ca.crt"), to_pem(&[ca.certificate])).unwrap();
    std::fs::write(folder.path().join("pki/ca.key"), ca.key.expose_pem()).unwrap();

    for example in Path::new(env!("CARGO_MANIFEST_DIR")).join("inventories").read_dir().unwrap().flatten() {
        let expected = match example.file_name().to_str().unwrap() {
            "bare-list.ini" => "etcd-1; etcd-2; etcd-3",
            "behind-nat.ini" => "etcd-1; etcd-2; etcd-3 new gateway.example.com:2203 192.0.2.133 as 192.0.2.13",
            "bootstrap.ini" => {
                "etcd-1 Exactly(StaticPod); etcd-2 Exactly(StaticPod); etcd-3 Exactly(StaticPod); bootstrap old Exactly(StaticPod)"
            }
            "ca-on-your-machine.ini" => "etcd-1 ca; etcd-2 ca; etcd-3 ca",
            "grow-to-three.ini" => "etcd-1 admin+sudo; etcd-2 new admin+sudo; etcd-3 new admin+sudo",
            "grow-to-five.yml" => {
                "etcd-1 admin+sudo; etcd-2 admin+sudo; etcd-3 admin+sudo; \
                 etcd-4 new admin+sudo 192.0.2.14 snapshot-count=10000; \
                 etcd-5 new admin+sudo 192.0.2.15 snapshot-count=10000"
            }
            "mixed-runtimes.ini" => "etcd-1; etcd-2 new Exactly(Docker); etcd-3 new Exactly(Podman)",
            "openshift.ini" => {
                "master-1 root AnyContainer; \
                 master-2 new root AnyContainer master-2.internal.example.com 192.0.2.12; \
                 master-3 new root AnyContainer master-3.internal.example.com 192.0.2.13"
            }
            "rebuild-a-damaged-member.ini" => "etcd-1; etcd-2 broken; etcd-3",
            "replace-a-dead-master.ini" => "etcd-2; etcd-3; etcd-4 new; etcd-1 old",
            "ready-made-certificates.ini" => "etcd-1; etcd-2 new certs; etcd-3 new certs",
            "several-clusters.ini" => "etcd1; etcd2; etcd3 | staging-etcd1; staging-etcd2; staging-etcd3",
            other => panic!("{other} has no expectation here"),
        };
        let copy = folder.path().join(example.file_name());
        std::fs::copy(example.path(), &copy).unwrap();
        let inventory = crate::inventory::load(&[copy], &[], &Default::default(), Default::default(), &[]).unwrap();
        let specs: Vec<ClusterSpec> =
            read_clusters(&inventory).unwrap().into_iter().map(|one| one.spec.unwrap()).collect();
        assert_eq!(joined(specs.iter().map(summary), " | "), expected);
        assert!(specs.iter().all(|spec| spec.warnings.is_empty()) && inventory_warnings(&inventory).is_empty());
    }
}

#[test]
fn old_etcd_wins_over_the_groups_that_want_a_host() {
    assert_eq!(summary(&spec("[etcd]\na\nb\n[new_etcd]\nc\n[old_etcd]\nb\nc").unwrap()), "a; b old; c old");
}

#[test]
fn a_broken_host_is_wanted_and_leaves_a_bare_list_as_it_is() {
    assert_eq!(summary(&spec("a\n[broken_etcd]\nb").unwrap()), "a; b broken");
    assert_eq!(summary(&spec("a\n[etcd]\nb\n[new_etcd]\nc\n[broken_etcd]\nd").unwrap()), "b; c new; d broken");
}

#[test]
fn a_variable_is_expanded_only_when_it_is_needed() {
    let text = "a other='{{ nowhere }}' etcd_runtime='{{ engine | lower }}' engine=PODMAN";
    assert_eq!(spec(text).unwrap().members["a"].runtime, Some(RuntimeSpec::Exactly(Runtime::Podman)));
}

#[test]
fn all_mistakes_are_reported_at_once_with_their_lines() {
    let text = "a etcd_ip=192.0.2.300\nb etcd_runtime=dokcer etcd_version=3.10\nc etcd_hostname='{{ etcd_hostname }}'\n\
                [all:vars]\netcd_data_dir=/var/lib/\nansible_port=22 # usual\netcd_settings={'data-dir': '/x'}";
    let problems = spec(text).unwrap_err();
    for expected in [
        "hosts:1: etcd_ip: `192.0.2.300` is not an IP address",
        "hosts:2: etcd_runtime: `dokcer` is not supported",
        "hosts:2: etcd_version: `3.10` is not a full version",
        "hosts:3: etcd_hostname: etcd_hostname is defined in terms of itself",
        "hosts:5: etcd_data_dir: `/var/lib/` is not an absolute path",
        "hosts:7: etcd_settings: scaleup sets data-dir itself",
    ] {
        assert!(
            problems.iter().any(|problem| problem.to_string().starts_with(expected)),
            "{expected} in {problems:#?}"
        );
    }
    assert_eq!(problems.len(), 6);
}

#[test]
fn a_near_miss_gets_a_warning_and_another_tools_name_none() {
    let text = "[etcd]\na etcd_runtme=docker etcd_memory_limit=5\n[etcd_new]\nd\n[new_ectd]\nb\n[web]\nc";
    let warnings =
        [inventory_warnings(&crate::inventory::from_text(text).unwrap()), spec(text).unwrap().warnings].concat();
    assert_eq!(
        warnings.iter().map(Problem::to_string).collect::<Vec<_>>(),
        [
            "scaleup does not use the group [etcd_new]; did you mean [new_etcd]?",
            "scaleup does not use the group [new_ectd]; did you mean [new_etcd]?",
            "hosts:2: scaleup does not use the variable etcd_runtme; did you mean etcd_runtime?"
        ]
    );
}

#[test]
fn hosts_must_agree_on_a_cluster_wide_variable() {
    assert_eq!(spec("a etcd_tls=yes\nb etcd_tls=True\nc").unwrap().tls, Some(true));
    assert_eq!(spec("a etcd_tls=yes\nb etcd_tls=no").unwrap_err()[0].cause, "etcd_tls differs between a and b");
}

#[test]
fn a_bare_list_does_not_lose_its_members_to_a_new_group() {
    assert_eq!(summary(&spec("a\nb\n[old_etcd]\na").unwrap()), "b; a old");
    assert!(spec("a\nb\n[old_etcd]\na\n[new_etcd]\nc").unwrap_err()[0].cause.ends_with("in no group: b"));
}

#[test]
fn kubesprays_deployment_types_are_followed_or_passed_over() {
    let members = spec("a etcd_deployment_type=host\nb etcd_deployment_type=containerd").unwrap().members;
    assert_eq!((members["a"].runtime, members["b"].runtime), (Some(RuntimeSpec::Exactly(Runtime::Binary)), None));
}
