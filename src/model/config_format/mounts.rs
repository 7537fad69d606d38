//! Adds mounts to a container's unit, or to a static pod's manifest, that a template has made.

use yaml_serde::{Mapping, Value};

use super::flags::unit_word;
use super::{manifest, yaml};
use crate::problem::{Problem, Result};

/// A host path that is mounted at the same path in the container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub path: String,
    pub is_read_only: bool,
}

fn no_place_for(mounts: &[Mount]) -> Problem {
    let paths = crate::wording::enumerated(mounts.iter().map(|mount| &mount.path));
    Problem::new(format!("its unit or manifest has no place for a mount of {paths}"))
        .remedy("In your own template, run etcd directly: with `docker run` or `podman run`, or as a pod's command.")
}

pub fn add_to_unit(unit: String, mounts: &[Mount]) -> Result<String> {
    // An engine refuses two mounts at one place.
    let is_mounted = |path: &str| {
        let mut words = unit.split(|c: char| c.is_whitespace() || c == '"');
        words.any(|word| word.split(':').nth(1).is_some_and(|inside| inside.trim_end_matches('/') == path))
    };
    let option = |Mount { path, is_read_only }: &Mount| {
        Some(format!(
            "--volume {} \\\n    ",
            unit_word(&format!("{path}:{path}{}", if *is_read_only { ":ro" } else { "" }))?
        ))
    };
    let options: Option<String> = mounts.iter().filter(|mount| !is_mounted(&mount.path)).map(option).collect();
    if options.as_ref().is_some_and(String::is_empty) {
        return Ok(unit);
    }
    let command = unit.rfind("\nExecStart=");
    let place = command.and_then(|start| Some(start + unit[start..].find(" run ")? + " run ".len()));
    let (place, options) = place.zip(options).ok_or_else(|| no_place_for(mounts))?;
    Ok([&unit[..place], &options, &unit[place..]].concat())
}

pub fn add_to_manifest(manifest: String, mounts: &[Mount]) -> Result<String> {
    if mounts.is_empty() {
        return Ok(manifest);
    }
    with_volumes(&manifest, mounts).ok_or_else(|| no_place_for(mounts))
}

fn with_volumes(manifest: &str, mounts: &[Mount]) -> Option<String> {
    let map = |pairs: &[(&str, Value)]| -> Value {
        pairs.iter().map(|(key, value)| (Value::from(*key), value.clone())).collect::<Mapping>().into()
    };
    let mut pod: Value = yaml_serde::from_str(manifest).ok()?;
    let spec = pod.get_mut("spec")?;
    for (number, Mount { path, is_read_only }) in mounts.iter().enumerate() {
        let container =
            spec.get_mut("containers")?.as_sequence_mut()?.iter_mut().find(|one| manifest::runs_etcd(one))?;
        let present = container.get_mut("volumeMounts")?.as_sequence_mut()?;
        if present.iter().any(|mount| mount["mountPath"].as_str().is_some_and(|at| at.trim_end_matches('/') == path)) {
            continue;
        }
        let (name, path) = (Value::from(format!("scaleup-{number}")), Value::from(path.as_str()));
        present.push(map(&[("name", name.clone()), ("mountPath", path.clone()), ("readOnly", (*is_read_only).into())]));
        spec.get_mut("volumes")?.as_sequence_mut()?.push(map(&[("name", name), ("hostPath", map(&[("path", path)]))]));
    }
    yaml::emit(&pod)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mounts() -> [Mount; 2] {
        [("/log", false), ("/crl", true)].map(|(path, is_read_only)| Mount { path: path.into(), is_read_only })
    }

    #[test]
    fn a_unit_gets_each_mount_once() {
        let unit = "[Service]\nExecStart=/bin/podman run -v /disk:/log image\n";
        let added = add_to_unit(unit.into(), &mounts()).unwrap();
        assert_eq!(added, "[Service]\nExecStart=/bin/podman run --volume /crl:/crl:ro \\\n    -v /disk:/log image\n");
        assert_eq!(add_to_unit(added.clone(), &mounts()).unwrap(), added);
        assert!(add_to_unit("[Service]\nExecStart=/opt/start\n".into(), &mounts()).is_err());
    }

    #[test]
    fn a_manifest_gets_each_mount_once() {
        let pod = "spec: {volumes: [], containers: [{command: [etcd], volumeMounts: []}]}";
        let added = add_to_manifest(pod.into(), &mounts()).unwrap();
        assert!(added.contains("mountPath: /crl\n      readOnly: true\n") && added.contains("path: /log\n"), "{added}");
        assert_eq!(add_to_manifest(added.clone(), &mounts()).unwrap(), added);
        assert!(add_to_manifest("spec: 1".into(), &mounts()).is_err());
    }
}
