//! Settings on the command line in a static pod's manifest. Its other fields stay, and its comments don't.

use yaml_serde::{Mapping, Value};

use super::{as_flags, must_go, yaml};
use crate::etcd::{Role, Settings};
use crate::model::env_file::Variables;
use crate::model::path::name_of;

/// kubeadm finds the members by this annotation.
pub const CLIENT_URL_ANNOTATION: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

/// This allows over a day, at kubeadm's rate of one probe every 10 s.
const STARTUP_PROBE_FAILURES: u32 = 10_000;

/// A container's command, then its arguments.
pub fn words(container: &Value) -> Vec<String> {
    let lists = ["command", "args"].into_iter().filter_map(|key| container[key].as_sequence());
    lists.flatten().filter_map(|word| word.as_str().map(str::to_owned)).collect()
}

pub fn runs_etcd(container: &Value) -> bool {
    let words = words(container);
    // `etcd gateway` and `etcd grpc-proxy` are not members.
    words.first().is_some_and(|program| name_of(program) == "etcd")
        && words.get(1).is_none_or(|word| word.starts_with('-'))
}

pub fn write(manifest: &str, settings: &Settings, others: &Variables) -> Option<String> {
    let mut pod: Value = yaml_serde::from_str(manifest).ok()?;
    let containers = pod.get_mut("spec")?.get_mut("containers")?.as_sequence_mut()?;
    let container = containers.iter_mut().find(|container| runs_etcd(container))?;
    // The kubelet would expand `$(NAME)`.
    let literal = |word: String| Value::from(word.replace('$', "$$"));
    let is_kept = |entry: &&Value| {
        let (name, value) = (entry["name"].as_str().unwrap_or_default(), entry["value"].as_str());
        !must_go(name, value, settings) && !others.contains_key(name)
    };
    let mut variables: Vec<Value> =
        container["env"].as_sequence().into_iter().flatten().filter(is_kept).cloned().collect();
    let kept: Vec<String> = variables.iter().filter_map(|entry| entry["name"].as_str().map(str::to_owned)).collect();
    let command = words(container).into_iter().take(1).chain(as_flags(settings, &kept)).map(literal).collect();
    variables.extend(others.iter().map(|(name, value)| {
        Value::Mapping(Mapping::from_iter([
            ("name".into(), name.as_str().into()),
            ("value".into(), literal(value.clone())),
        ]))
    }));

    // Relax kubeadm's startup probe for a joining member. The probe asks /readyz, which fails for as long as the member
    // is a learner, and its transfer may take a long time.
    let is_joining = settings.get("initial-cluster-state") == Some("existing");
    if let Some(probe) = container.get_mut("startupProbe").and_then(Value::as_mapping_mut).filter(|_| is_joining) {
        probe.insert("failureThreshold".into(), STARTUP_PROBE_FAILURES.into());
    }

    let container = container.as_mapping_mut()?;
    container.insert("command".into(), command);
    container.shift_remove("args");
    if variables.is_empty() {
        container.shift_remove("env")
    } else {
        container.insert("env".into(), variables.into())
    };
    let annotations = pod.get_mut("metadata").and_then(|metadata| metadata.get_mut("annotations"));
    if let Some(annotation) = annotations.and_then(|annotations| annotations.get_mut(CLIENT_URL_ANNOTATION)) {
        *annotation = settings.get(Role::Client.advertise_key()).unwrap_or_default().into();
    }
    yaml::emit(&pod)
}
